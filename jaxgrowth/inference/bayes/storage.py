"""Saved posteriors: the draws as versioned JSON, with no child's data."""

from dataclasses import asdict, replace

import numpy as np

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.errors import DataError
from jaxgrowth.files import PathLike
from jaxgrowth.inference.bayes.diagnostics import Run
from jaxgrowth.inference.bayes.nuts import STATISTICS
from jaxgrowth.inference.bayes.posterior import Posterior
from jaxgrowth.inference.likelihood import population_loglik
from jaxgrowth.inference.sample import Sample, fingerprint
from jaxgrowth.inference.storage import population_from, population_record, write_record
from jaxgrowth.models.base import Model
from jaxgrowth.models.parameters import LEAST_FLOOR
from jaxgrowth.models.specification import Bound, Population, bind


def _loglik_at_mean(posterior: Posterior, bound: Bound) -> float:
    """It tells whether a cohort has the covariates, as well as the visits, that were sampled on."""
    population = Population(posterior.spec, posterior.pooled.mean(axis=0), LEAST_FLOOR)
    return population_loglik(bound, population, "quadrature", posterior.device)


def summary_record(posterior: Posterior) -> dict:
    """What a reader wants of a posterior, without its draws."""
    return {
        "converged": posterior.converged,
        "problems": posterior.problems,
        "divergences": posterior.divergences,
        "summary": posterior.summary().to_dict("index"),
        "priors": posterior.priors,
        "notes": posterior.notes,
        "run": asdict(posterior.run),
        "sample": asdict(posterior.sample),
    }


def posterior_record(posterior: Posterior) -> dict:
    stored = posterior.stored
    entry = None if posterior.failure else posterior.from_entry
    if entry and entry.vector.shape == posterior.pooled.shape:
        entry = entry._replace(vector=entry.vector[:1])  # they are the draws, which stand once
    return summary_record(posterior) | {
        "fingerprint": posterior.fingerprint,
        "loglik_at_mean": stored["loglik"]
        if stored
        else _loglik_at_mean(posterior, posterior.data),
        "draws": population_record(Population(posterior.spec, posterior.vectors, LEAST_FLOOR)),
        "statistics": posterior.statistics,
        "from_entry": entry and population_record(entry),
    }


def posterior_from(record: dict, cohort: Cohort | None, model: Model | None) -> Posterior:
    spec, vectors, _ = population_from(record["draws"], model)
    entry = record["from_entry"] and population_from(record["from_entry"], model)
    if entry and entry.vector.shape[-1] == vectors.shape[-1]:
        entry = entry._replace(vector=vectors.reshape(-1, vectors.shape[-1]))
    fields: dict = {key: np.inf if value is None else value for key, value in record["run"].items()}
    run = Run(**fields)
    statistics = {name: record["statistics"][name] for name in STATISTICS if run.method == "nuts"}
    if vectors.ndim != 3 or any(s.shape != vectors.shape[:2] for s in statistics.values()):
        raise ValueError("its draws are not by chain")
    loglik = np.nan if record["loglik_at_mean"] is None else float(record["loglik_at_mean"])
    posterior = Posterior(
        spec=spec,
        vectors=vectors,
        statistics=statistics,
        run=run,
        priors=dict(record["priors"]),
        notes=tuple(record["notes"]),
        sample=Sample(**record["sample"]),
        stored={"fingerprint": record["fingerprint"], "from_entry": entry, "loglik": loglik},
    )
    means = [record["summary"][label]["mean"] for label in spec.parameters.labels]
    if not np.allclose(means, posterior.params) or not (entry or posterior.failure):
        raise ValueError("its draws were edited")
    if cohort is None:
        return posterior

    bound = bind(spec, cohort)
    if fingerprint(bound.cohort) != posterior.fingerprint or (
        abs(_loglik_at_mean(posterior, bound) - loglik) > 0.05
    ):
        raise DataError(
            "This is not the cohort that the posterior came from: its visits or covariates differ. "
            "Load the posterior without a cohort to apply it to other children."
        )
    return replace(posterior, bound=bound)


def save(posterior: Posterior, path: PathLike) -> None:
    cohort = posterior.bound.cohort if posterior.bound else None
    write_record("posterior", posterior_record(posterior), path, cohort)

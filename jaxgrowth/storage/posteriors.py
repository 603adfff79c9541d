"""A Posterior as a record, and back."""

from typing import Any, TypeVar

from jaxgrowth.files import PathLike
from jaxgrowth.models.base import Model
from jaxgrowth.models.parameterisation import LEAST_FLOOR
from jaxgrowth.models.specification import Population
from jaxgrowth.storage.fits import NOT_SAVED
from jaxgrowth.storage.populations import population_from, population_record
from jaxgrowth.storage.privacy import require_no_rare_levels
from jaxgrowth.storage.records import fields_of, rebuild, write_record

T = TypeVar("T")


def summary_record(posterior: Any) -> dict:
    """What a reader wants of a posterior, without its draws."""
    return {
        "converged": posterior.converged,
        "problems": posterior.problems,
        "divergences": posterior.divergences,
        "summary": posterior.summary().to_dict("index"),
        "priors": posterior.priors,
        "notes": posterior.notes,
        "run": fields_of(posterior.run),
        "sample": fields_of(posterior.sample),
    }


def save_posterior(
    posterior: Any, entry: Population | None, path: PathLike, allow_rare_levels: bool
) -> None:
    if posterior.bound and not allow_rare_levels:
        require_no_rare_levels(posterior.bound)
    if entry and entry.vector.shape == posterior.pooled.shape:
        entry = entry._replace(vector=entry.vector[:1])  # they are the draws, which stand once
    content = fields_of(posterior, *NOT_SAVED, "vectors") | {
        "fingerprint": posterior.fingerprint,
        "loglik_at_mean": posterior.loglik_at_mean,
        "draws": population_record(Population(posterior.spec, posterior.vectors, LEAST_FLOOR)),
        "from_entry": entry and population_record(entry),
    }
    inputs = posterior.bound.cohort.sources if posterior.bound else ()
    write_record("posterior", summary_record(posterior), content, path, inputs)


def posterior_from(cls: type[T], record: dict, model: Model | None) -> T:
    spec, vectors, _ = population_from(record["draws"], model)
    if vectors.ndim != 3 or any(
        s.shape != vectors.shape[:2] for s in record["statistics"].values()
    ):
        raise ValueError("its draws are not by chain")
    entry = record["from_entry"] and population_from(record["from_entry"], model)
    if entry and entry.vector.shape[-1] == vectors.shape[-1]:
        entry = entry._replace(vector=vectors.reshape(-1, vectors.shape[-1]))
    stored = {name: record[name] for name in ("fingerprint", "loglik_at_mean")}
    return rebuild(cls, record, spec=spec, vectors=vectors, stored=stored | {"from_entry": entry})

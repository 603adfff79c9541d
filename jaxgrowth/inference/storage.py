"""Saved fits: versioned JSON that holds no child's data, and from which no code is run."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from jaxgrowth import __version__
from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort
from jaxgrowth.errors import DataError, JaxgrowthError, ModelError
from jaxgrowth.files import PathLike, atomic_output
from jaxgrowth.inference.likelihood import population_loglik
from jaxgrowth.inference.objective import Objective
from jaxgrowth.inference.optimiser import begin, ladder
from jaxgrowth.inference.result import Fit
from jaxgrowth.inference.sample import Sample, fingerprint
from jaxgrowth.inference.summary import model_in_words
from jaxgrowth.models.base import Model
from jaxgrowth.models.formulas import Encoding
from jaxgrowth.models.linear_sde import LinearSDE, StoredSDE
from jaxgrowth.models.lmm import LMM
from jaxgrowth.models.ou import OU
from jaxgrowth.models.polynomial import PolynomialSDE
from jaxgrowth.models.specification import Population, Specification, bind
from jaxgrowth.models.syntax import variables

FORMAT_VERSION = 1
MAX_FILE_BYTES = 2**29
_MODELS: dict[str, Any] = {"OU": OU, "PolynomialSDE": PolynomialSDE, "LMM": LMM}
T = TypeVar("T")


def to_plain(value: Any) -> Any:
    """As strict JSON, which has no arrays, integer keys or NaN of its own."""
    if isinstance(value, np.ndarray):
        return {"@array": to_plain(value.tolist())}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value):
            return {key: to_plain(item) for key, item in value.items()}
        return {"@items": [to_plain(pair) for pair in value.items()]}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not np.isfinite(value) else value


def _from_plain(record: dict) -> Any:
    if "@array" in record:
        return np.array(record["@array"], dtype=float)
    return dict(record["@items"]) if "@items" in record else record


def write_record(kind: str, record: dict, path: PathLike, cohort: Cohort | None) -> None:
    header = {"format": f"jaxgrowth {kind}", "version": FORMAT_VERSION, "written_by": __version__}
    text = json.dumps(to_plain(header | record), indent=1, allow_nan=False)
    with atomic_output(path, cohort.sources if cohort else ()) as partial:
        partial.write_text(text + "\n", encoding="utf-8")


def read_record(path: PathLike, builders: Mapping[str, Callable[[dict], T]]) -> T:
    """Read a file of one of the kinds in `builders`, and build from it."""
    source = Path(path).expanduser()
    if source.stat().st_size > MAX_FILE_BYTES:
        raise DataError(f"{source} is over {MAX_FILE_BYTES >> 20} MB, which no saved fit is.")
    try:
        record = json.loads(source.read_bytes(), object_hook=_from_plain)
        build = builders[record["format"].removeprefix("jaxgrowth ")]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise DataError(
            f"{source} is not a file that jaxgrowth saved, or it is cut short."
        ) from None
    if record.get("version") != FORMAT_VERSION:
        raise DataError(
            f"{source} has format version {record.get('version')!r}, and this jaxgrowth reads "
            f"version {FORMAT_VERSION}. Upgrade jaxgrowth."
        )
    try:
        return build(record)
    except JaxgrowthError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise DataError(f"{source} is damaged: {type(error).__name__} {error}.") from None


def model_record(model: Model) -> dict:
    """A model's options. A LinearSDE's functions are code, so only their roles are kept."""
    options = {f.name: getattr(model, f.name) for f in fields(model)}
    options = {name: value for name, value in options.items() if not callable(value)}
    if isinstance(model, LinearSDE):
        return options | {"kind": "LinearSDE", "stored_roles": model.roles()}
    return options | {"kind": type(model).__name__}


def _model_from(record: dict, given: Model | None) -> Model:
    options = dict(record)
    if (kind := options.pop("kind")) != "LinearSDE":
        if given is not None:
            raise ModelError("`model` is only for a LinearSDE. This file holds its whole model.")
        return _MODELS[kind](**options)
    stored = StoredSDE(**options)
    if given is None:
        return stored
    if not isinstance(given, LinearSDE) or given.roles() != stored.roles():
        raise ModelError("`model` does not have the parameters of the LinearSDE that was saved.")
    del options["stored_roles"]
    return replace(given, **options)


def population_record(population: Population) -> dict:
    spec = population.spec
    return {
        "model": model_record(spec.model),
        "outcome": spec.outcome,
        "age_unit": spec.age_unit,
        "age_range": spec.age_range,
        "entry_day": spec.entry_day,
        "encodings": {role: asdict(encoding) for role, encoding in spec.encodings.items()},
        "vector": population.vector,
        "floor": population.floor,
    }


def population_from(record: dict, model: Model | None) -> Population:
    encodings = {
        role: Encoding(**parts | {"columns": tuple(parts["columns"])})
        for role, parts in record["encodings"].items()
    }
    for encoding in encodings.values():
        variables(encoding.formula)  # refuses anything that is not on the allow-list
    low, high = record["age_range"]
    model = _model_from(record["model"], model)
    unit = record["age_unit"]
    entry = record.get("entry_day", low * DAYS_PER_UNIT[unit])  # format 1: the youngest age
    spec = Specification(model, encodings, record["outcome"], unit, (low, high), entry)
    if record["vector"].shape[-1] != spec.parameters.size:
        raise ValueError("the estimates do not suit the model")
    return Population(spec, record["vector"], float(record["floor"]))


_PLAIN_FIELDS = (
    "vector_covariance",
    "score_outer",
    "failure",
    "integration",
    "nodes",
    "reml",
    "ridge",
)


def summary_record(fit: Fit) -> dict:
    """What a reader wants of a fit."""
    table = fit.table()
    plain = ("converged", "failure", "boundary", "notes", "loglik", "aic", "bic", "half_life")
    return {
        "description": " ".join([f"{fit.model.describe()}.", *model_in_words(fit.spec)]),
        "model": model_record(fit.model),
        **{name: getattr(fit, name) for name in (*plain, "n_children", "n_visits")},
        "half_life_interval": fit.half_life_interval(),
        "params": fit.params.to_dict(),
        **{name: table[name].to_dict() for name in ("se", "lower", "upper", "p")},
        "sandwich_se": fit.sandwich_se.to_dict(),
        "left_out": fit.sample.left_out,
    }


def _entry_record(fit: Fit) -> dict | None:
    """A fit that cannot predict is still worth saving."""
    try:
        return population_record(fit.from_entry)
    except JaxgrowthError:
        return None


def fit_record(fit: Fit) -> dict:
    return {
        **summary_record(fit),
        "sample": asdict(fit.sample),
        "fingerprint": fit.fingerprint,
        "population": population_record(fit.population),
        "from_entry": _entry_record(fit),
        **{name: getattr(fit, name) for name in _PLAIN_FIELDS},
    }


def fit_from(record: dict, cohort: Cohort | None, model: Model | None) -> Fit:
    population = population_from(record["population"], model)
    from_entry = record["from_entry"] and population_from(record["from_entry"], model)
    fit = Fit(
        *population,
        loglik=np.nan if record["loglik"] is None else float(record["loglik"]),
        boundary=tuple(record["boundary"]),
        notes=tuple(record["notes"]),
        sample=Sample(**record["sample"]),
        stored={"fingerprint": record["fingerprint"], "from_entry": from_entry},
        **{name: record[name] for name in _PLAIN_FIELDS if name in record},
    )
    readable = np.array([record["params"][label] for label in fit.params.index], dtype=float)
    if (
        not np.allclose(readable, fit.params, equal_nan=True)
        or fit.converged != record["converged"]
    ):
        raise ValueError("its estimates were edited")
    return fit if cohort is None else _with_cohort(fit, cohort)


def _with_cohort(fit: Fit, cohort: Cohort) -> Fit:
    bound = bind(fit.spec, cohort)
    if fit.reml:
        objective = replace(Objective.build(bound), reml=True)
        found = begin(objective, fit.vector, ladder(0, fit.integration)[0]).loglik
    else:
        found = population_loglik(bound, fit.population, fit.integration, fit.device)
    tolerance = max(0.05, 1e-4 * fit.n_children) if fit.nodes < 14 else 0.02 * fit.n_children**0.5
    differs = fit.converged and not abs(found - fit.loglik) < max(tolerance, 0.05)
    if differs or fingerprint(bound.cohort) != fit.fingerprint:
        raise DataError(
            f"This is not the cohort that was fitted: its log-likelihood is {found:.3f} over "
            f"{bound.cohort.n_visits:,} visits, where the saved fit has {fit.loglik:.3f} over "
            f"{fit.n_visits:,}. Load the fit without a cohort to apply it to other children."
        )
    return replace(fit, bound=bound)


def save(fit: Fit, path: PathLike) -> None:
    write_record("fit", fit_record(fit), path, fit.bound.cohort if fit.bound else None)


def load(path: PathLike, cohort: Cohort | None = None, *, model: Model | None = None) -> Any:
    """Read a saved Fit or Posterior.

    With the `cohort` that was fitted, the log-likelihood is checked and the results for each child
    are available again. A `LinearSDE`'s functions are not saved: pass it as `model` to compute
    anything new from it.
    """

    def posterior(record: dict) -> Any:
        from jaxgrowth.inference.bayes.storage import posterior_from

        return posterior_from(record, cohort, model)

    builders = {"fit": lambda record: fit_from(record, cohort, model), "posterior": posterior}
    return read_record(path, builders)

"""A Fit as a record, and back."""

from typing import Any, TypeVar

from jaxgrowth.files import PathLike
from jaxgrowth.models.base import Model
from jaxgrowth.models.records import model_record
from jaxgrowth.models.specification import Population
from jaxgrowth.storage.populations import population_from, population_record
from jaxgrowth.storage.privacy import require_no_rare_levels
from jaxgrowth.storage.records import fields_of, rebuild, write_record

T = TypeVar("T")
NOT_SAVED = ("spec", "bound", "device", "stored")
"""Fields of any result that are data, a setting, or saved in another form."""


def summary_record(fit: Any) -> dict:
    """What a reader wants of a fit."""
    table = fit.table()
    plain = ("converged", "failure", "boundary", "notes", "loglik", "aic", "bic", "half_life")
    return {
        "description": fit.description,
        "model": model_record(fit.model),
        **{name: getattr(fit, name) for name in (*plain, "n_children", "n_visits")},
        "half_life_interval": fit.half_life_interval(),
        "params": fit.params.to_dict(),
        **{name: table[name].to_dict() for name in ("se", "lower", "upper", "p")},
        "sandwich_se": fit.sandwich_se.to_dict(),
        "left_out": fit.sample.left_out,
    }


def save_fit(
    fit: Any, from_entry: Population | None, path: PathLike, allow_rare_levels: bool
) -> None:
    if fit.bound and not allow_rare_levels:
        require_no_rare_levels(fit.bound)
    content = fields_of(fit, *NOT_SAVED, "vector", "floor") | {
        "fingerprint": fit.fingerprint,
        "population": population_record(fit.population),
        "from_entry": from_entry and population_record(from_entry),
    }
    inputs = fit.bound.cohort.sources if fit.bound else ()
    write_record("fit", summary_record(fit), content, path, inputs)


def fit_from(cls: type[T], record: dict, model: Model | None) -> T:
    population = population_from(record["population"], model)
    from_entry = record["from_entry"] and population_from(record["from_entry"], model)
    stored = {"fingerprint": record["fingerprint"], "from_entry": from_entry}
    return rebuild(cls, record, **population._asdict(), stored=stored)

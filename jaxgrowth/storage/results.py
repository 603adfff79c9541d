"""A Fit or a Posterior as a record, and back."""

from typing import Any, TypeVar

from jaxgrowth.models.base import Model
from jaxgrowth.models.records import model_record
from jaxgrowth.models.specification import Population
from jaxgrowth.storage.populations import population_from, population_record
from jaxgrowth.storage.records import fields_of, rebuild

T = TypeVar("T")
_NOT_SAVED = ("spec", "bound", "device", "stored", "whole")
"""Fields of any result that are data, a setting, or saved in another form."""


def fit_summary(fit: Any) -> dict:
    """What a reader wants of a fit."""
    table = fit.table()
    plain = ("converged", "failure", "boundary", "notes", "misfit", "loglik", "aic", "bic")
    return {
        "description": fit.description,
        "model": model_record(fit.model),
        **{name: getattr(fit, name) for name in (*plain, "half_life", "n_children", "n_visits")},
        "half_life_interval": fit.half_life_interval(),
        "params": fit.params.to_dict(),
        "se": fit.se.to_dict(),
        **{name: table[name].to_dict() for name in ("lower", "upper", "p")},
        "sandwich_se": fit.sandwich_se.to_dict(),
        "df": fit.degrees_of_freedom().to_dict(),
        "left_out": fit.sample.left_out,
        **{name: getattr(fit, name) for name in ("n_clusters", "icc")},
        "icc_interval": fit.icc_interval(),
    }


def posterior_summary(posterior: Any) -> dict:
    """What a reader wants of a posterior, without its draws."""
    plain = ("converged", "problems", "divergences", "priors", "notes")
    parts = {"run": fields_of(posterior.run), "sample": fields_of(posterior.sample)}
    summary = {"summary": posterior.summary().to_dict("index")}
    return {name: getattr(posterior, name) for name in plain} | summary | parts


def fit_record(fit: Any, entry: Population | None) -> tuple[str, dict, dict]:
    """The kind, summary and content that `write_record` takes."""
    content = _content(fit, entry, "vector", "floor") | {"errors": fit.saved_errors}
    return "fit", fit_summary(fit), content | {"population": population_record(fit.population)}


def posterior_record(posterior: Any, entry: Population | None) -> tuple[str, dict, dict]:
    if entry and entry.vector.shape == posterior.pooled.shape:
        entry = entry._replace(vector=entry.vector[:1])  # they are the draws, which stand once
    content = _content(posterior, entry, "vectors") | {"loglik_at_mean": posterior.loglik_at_mean}
    draws = population_record(posterior.population._replace(vector=posterior.vectors))
    return "posterior", posterior_summary(posterior), content | {"draws": draws}


def _content(result: Any, entry: Population | None, *apart: str) -> dict:
    shared = {"fingerprint": result.fingerprint, "from_entry": entry and population_record(entry)}
    if entry:
        shared["results"] = result.results().record()
    if result.has_icc and entry:
        shared["within_clusters"] = result.within_clusters
    return fields_of(result, *_NOT_SAVED, *apart) | shared


def fit_from(cls: type[T], record: dict, model: Model | None) -> T:
    population = population_from(record["population"], model)
    from_entry = record["from_entry"] and population_from(record["from_entry"], model)
    stored = {"fingerprint": record["fingerprint"], "from_entry": from_entry}
    stored["misfit"] = record.get("misfit", ())
    stored |= {name: record.get(name) for name in ("errors", "within_clusters", "results")}
    return rebuild(cls, record, **population._asdict(), stored=stored)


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
    stored |= {name: record.get(name) for name in ("within_clusters", "results")}
    return rebuild(cls, record, spec=spec, vectors=vectors, stored=stored | {"from_entry": entry})

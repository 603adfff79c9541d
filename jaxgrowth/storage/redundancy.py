"""Finding edits to a file of format 1, which has no checksum but says most things twice.

The rules are those by which format 1 was written, and do not follow later changes to a summary.
"""

import math
import re
from statistics import NormalDist
from typing import Any

import numpy as np

from jaxgrowth.storage.records import require_unedited, same

_FIRST_VISIT = {"model": "modelled", "condition": "conditioned on", "drop": "dropped"}


def _close(written: Any, computed: Any) -> np.ndarray:
    """Null stands for anything that is not finite."""
    written, computed = np.array(written, float), np.array(computed, float)
    return np.where(np.isnan(written), ~np.isfinite(computed), np.isclose(written, computed, 1e-7))


def _require_figures(written: dict, computed: dict) -> None:
    for name, values in computed.items():
        found = written[name]
        found = [found[label] for label in values.index] if isinstance(found, dict) else found
        require_unedited(name, _close(found, values).all())


def _check_population(fitted: dict, entry: dict | None) -> None:
    model, encodings = fitted["model"], fitted["encodings"]
    roles = {"fixed": model.get("fixed"), "random": model.get("random")} if "fixed" in model else {}
    for role, encoding in encodings.items():
        formula = roles.get(role, model.get("inputs") if role == "~inputs" else role)
        require_unedited("formula", encoding["formula"] == formula)
    if entry:
        copy = entry | {"model": entry["model"] | {"first_visit": model["first_visit"]}}
        for part in ("model", "outcome", "age_unit", "age_range", "encodings"):
            require_unedited(part, same(copy[part], fitted[part]))
        require_unedited("first_visit", entry["model"]["first_visit"] == "model")


def _check_description(record: dict) -> None:
    model, population, text = record["model"], record["population"], record["description"]
    scale = model["time_scale"]
    unit = "years" if scale == 365.25 else f"units of {scale:g} days"
    require_unedited("time_scale", f"t is age in {unit}." in text)
    require_unedited("first_visit", f"visit is {_FIRST_VISIT[model['first_visit']]}" in text)
    if start := re.search("from a random start at (.*?);", text):
        entry = f"{population['age_range'][0]:g} {population['age_unit']}"
        require_unedited("age_range", start[1] == entry)
    formulas = [model.get("fixed"), model.get("inputs"), *model.get("covariates", {}).values()]
    require_unedited("formula", all(f"~ {formula}" in text for formula in formulas if formula))
    if errors := re.search(r"with (independent|AR|continuous)[^,;]* errors;", text):
        kinds = {"independent": "independent", "AR": "ar1", "continuous": "car1"}
        require_unedited("residual", kinds[errors[1]] == model["residual"])


def _check_intervals(record: dict, fit: Any) -> None:
    estimate, se, lower, upper, p = (
        np.array([record[name][label] for label in fit.params.index], float)
        for name in ("params", "se", "lower", "upper", "p")
    )
    reach = np.array([[-1], [1]]) * NormalDist().inv_cdf(0.975) * se
    plain, share = estimate + reach, reach / estimate
    scales = [plain, np.maximum(plain, 0), np.clip(plain, -1, 1), estimate * np.exp(share)]
    scales += [np.tanh(np.arctanh(estimate) + reach / (1 - estimate**2))]
    scales += [estimate ** np.exp(share / np.log(estimate))]
    on_some_scale = np.any([np.isclose([lower, upper], limits) for limits in scales], axis=0)
    at_edge = np.isin(estimate, (0, 1)) | ~np.isfinite(se)
    require_unedited("interval", (on_some_scale | at_edge).all())
    tests = _close(p, [math.erfc(abs(z) / 2**0.5) for z in estimate / se])
    untested = (fit.spec.parameters.kinds == "sd") | fit.params.index.isin(record["boundary"])
    require_unedited("p", np.where(untested, np.isnan(p), tests).all())


def check_fit(record: dict, fit: Any) -> None:
    """`record` is as it was read, and `fit` was built from it."""
    model, entry = record["model"], fit.stored["from_entry"]
    require_unedited("model", same(model, record["population"]["model"]))
    _check_population(record["population"], record["from_entry"])
    _check_description(record)
    for name in ("n_children", "n_visits", "left_out"):
        require_unedited(name, record[name] == record["sample"][name])
    names = ("params", "se", "sandwich_se", "aic", "bic", "converged")
    _require_figures(record, {name: getattr(fit, name) for name in names})
    with np.errstate(all="ignore"):
        _check_intervals(record, fit)
    if rate := {"OU": ("alpha", 1), "PolynomialSDE": ("a1", -1)}.get(model["kind"]):
        speed = fit.params[rate[0]] * rate[1]
        days = np.log(2) / speed * model["time_scale"] if speed > 0 else np.inf
        _require_figures(record, {"half_life": days})
    if entry:
        # Given its first visits, a fit left an SDE's start or an LMM's mean to be found later.
        held = fit.params
        if model["kind"] == "LMM" and model["first_visit"] == "condition":
            held = held[fit.spec.parameters.kinds != "fixed"]
        parameters = entry.spec.parameters
        copy = dict(zip(parameters.labels, parameters.report(entry.vector, entry.floor)))
        _require_figures({"from_entry": copy}, {"from_entry": held})


def check_posterior(record: dict, posterior: Any) -> None:
    """`record` is as it was read, and `posterior` was built from it."""
    _check_population(record["draws"], entry := record["from_entry"])
    require_unedited("from_entry", entry or posterior.failure)
    if entry and record["draws"]["model"]["first_visit"] == "model":
        require_unedited("from_entry", _close(entry["vector"][0], posterior.pooled[0]).all())
    summary = posterior.summary()[["mean", "sd", "median", "lower", "upper"]]
    for label, row in summary.iterrows():
        _require_figures({"summary": record["summary"][label]}, {"summary": row})
    require_unedited("count of divergences", record["divergences"] == posterior.divergences)
    require_unedited("converged", record["converged"] == (not record["problems"]))

"""The best model of another kind, as a fair rival to a fit."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from jaxgrowth.errors import ModelError, require_choice
from jaxgrowth.inference.maximum_likelihood.fitting import fit_with_normal_errors
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.inference.search.families import written
from jaxgrowth.models.base import Model
from jaxgrowth.models.default import KINDS, LEVELS, default_degree
from jaxgrowth.models.lmm import polynomial_formula
from jaxgrowth.progress import listening, report

Change = Callable[[Any], Model]


def best_rival(kind: str, given: Fit) -> Fit:
    """The best model of a `kind` by AIC, with the rows, covariates and first visits of `given`.

    Each series of changes is followed for as long as it improves on the best model so far.
    """
    model, series = _candidates(kind, given)

    def attempt(model: Model) -> Fit:
        report(f"Trying {model.equation()}")
        with listening(None):
            return fit_with_normal_errors(model, given.data.cohort, given.device)

    best = attempt(model)
    tried = [best.model]
    robust: Change = partial(replace, measurement_error="robust")
    for changes in [*series, [robust]]:
        for change in changes:
            try:
                if (model := change(best.model)) in tried:
                    break
                tried.append(model)
                found = attempt(model)
            except ModelError:  # the data cannot identify it
                break
            if not found.converged or (best.converged and found.aic >= best.aic):
                break
            best = found
    return best


def _candidates(kind: str, given: Fit) -> tuple[Model, Sequence[Sequence[Change]]]:
    require_choice("model to compare", kind, KINDS)
    model, cohort = given.model, given.data.cohort
    if model.first_visit_rule.dropped and kind != "lmm":
        raise ModelError("An SDE cannot drop its first visit. Compare with 'model' or 'given'.")
    columns = model.all_columns()
    varying = [written(name) for name in columns if len(cohort.per_child(name)[1])]
    constant = [written(name) for name in columns if written(name) not in varying]
    degree = max(getattr(model, "degree", 0), default_degree(kind, cohort))
    options: dict = {"first_visit": model.first_visit, "time_scale": model.time_scale}
    options["measurement_error"] = "auto"

    def to(**changes: Any) -> Change:
        return partial(replace, **changes)

    def effect(name: str) -> list[Change]:
        return [lambda model: replace(model, random=[*model.random, name])]

    if kind == "lmm":
        mean, curvier = (
            " + ".join([polynomial_formula(k), *constant, *varying]) for k in (degree, degree + 1)
        )
        slopes = [to(random=polynomial_formula(k)) for k in range(1, min(degree, 3) + 1)]
        series = [[to(residual="car1")], [to(fixed=curvier)], slopes, [to(residual="ar1")]]
        return KINDS[kind](mean, residual="ar1", **options), series
    options["covariates"] = {LEVELS[kind]: " + ".join(constant)} if constant else {}
    options["inputs"] = " + ".join(varying) or None
    if kind == "growth":
        return KINDS[kind](**options | {"measurement_error": "robust"}), [effect("deviation_sd")]
    if kind == "ou":
        return KINDS[kind](**options), [effect("log_sigma"), effect("alpha")]
    noise = [to(diffusion_degree=1), to(diffusion_degree=2)]
    return KINDS[kind](degree, **options), [noise, effect("a3"), effect("log_sigma"), effect("a1")]

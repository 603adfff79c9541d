"""Maximum likelihood: from a model and a cohort to a Fit."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.marginal import Effort
from jaxgrowth.errors import ModelError, require_choice
from jaxgrowth.inference.ascent import newton_step
from jaxgrowth.inference.identifiability import check_design, check_variances
from jaxgrowth.inference.objective import Objective, Point
from jaxgrowth.inference.optimiser import approach, begin, finish, ladder
from jaxgrowth.inference.pilot import run_pilot
from jaxgrowth.inference.result import Fit
from jaxgrowth.inference.uncertainty import conclude
from jaxgrowth.models.base import Model
from jaxgrowth.models.lmm import LMM
from jaxgrowth.models.sde import SDE
from jaxgrowth.models.specification import Bound, bind, check_arguments
from jaxgrowth.progress import report


class _Attempt(NamedTuple):
    """A fit that is near its optimum."""

    objective: Objective
    point: Point
    curvature: np.ndarray
    rungs: list[Effort]


def fit(
    model: Model,
    cohort: Cohort,
    *,
    integration: str = "quadrature",
    reml: bool = False,
    device: str = "auto",
) -> Fit:
    """Fit `model` to `cohort` by maximum likelihood. No starting values are needed.

    `integration` is "quadrature", which is exact, or "laplace", as in SAS and TMB. `reml` is for
    an LMM. `device` is "cpu", "gpu", or "auto" for a GPU if there is one and the cohort is large.
    Look at `converged` before using the result.
    """
    check_options(model, integration, reml)
    check_arguments(model, cohort)
    report("Preparing the data")
    if not (isinstance(model, SDE) and model.measurement_error == "auto"):
        return _complete(_attempt(bind(model, cohort), integration, device), integration, reml)

    bound = bind(replace(model, measurement_error=False), cohort)
    plain = _complete(_attempt(bound, integration, device), integration)
    spec = replace(bound.spec, model=replace(model, measurement_error=True))
    try:
        attempt = _attempt(bound._replace(spec=spec), integration, device)
    except ModelError:
        return plain.noting("These data cannot identify measurement error, so it was left out.")
    # Measurement error is the dearer model, so it is only finished if it might win.
    objective, point, curvature, rungs = attempt
    attempt = attempt._replace(point=(point := objective.at(point.x, rungs[0], point)))
    hope = point.loglik + 2 * newton_step(objective, point, curvature) @ point.gradient
    if plain.converged and hope < plain.loglik + np.log(plain.bic_count) / 4:
        return plain.noting("Measurement error was tried, and left out: it does not improve BIC.")
    noisy = _complete(attempt, integration)
    if plain.converged and not noisy.converged and noisy.bic > plain.bic:
        return plain.noting("Measurement error was tried, and left out: that fit did not converge.")
    # A model that failed with the better BIC is still the better model, and must show as failed.
    best, verb = (noisy, "kept") if noisy.bic < plain.bic else (plain, "left out")
    change = noisy.bic - plain.bic
    return best.noting(f"Measurement error was tried, and {verb}: it changes BIC by {change:+.1f}.")


def check_options(model: Model, integration: str, reml: bool) -> None:
    require_choice("integration", integration, ["quadrature", "laplace"])
    if reml and not isinstance(model, LMM):
        raise ModelError("REML is for an LMM. An SDE's mean is not linear in its parameters.")
    exact = integration == "quadrature"
    if exact and isinstance(model, SDE) and "sigma2" in (model.random or ()):
        raise ModelError(
            "A normal effect on sigma2 can make it negative, so there is no exact likelihood. "
            "Use integration='laplace', or the default noise='log_sigma'."
        )


def _attempt(bound: Bound, integration: str, device: str) -> _Attempt:
    check_design(bound)
    objective = Objective.build(bound, device, tabulate=True)
    rough, *rungs = ladder(bound.spec.layout.n_nonlinear, integration)
    report("Compiling")
    pilot = run_pilot(objective, rough, rungs[0])
    point = begin(objective, pilot.vector, rough)
    check_variances(objective, point)
    return _Attempt(objective, *approach(objective, point, pilot.correction), rungs)


def _complete(attempt: _Attempt, integration: str, reml: bool = False) -> Fit:
    objective, point, curvature, rungs = attempt
    if reml and point.finite:
        objective = replace(objective, reml=True)
        point = objective.at(point.x, point.evaluation.effort, point)
    return conclude(objective, finish(objective, point, curvature, rungs), integration)

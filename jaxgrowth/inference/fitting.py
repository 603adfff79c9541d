"""Maximum likelihood: from a model and a cohort to a Fit."""

from dataclasses import replace

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.errors import ModelError, require_choice
from jaxgrowth.inference.identifiability import check_design, check_variances
from jaxgrowth.inference.objective import Objective, Point
from jaxgrowth.inference.optimiser import approach, begin, finish, ladder
from jaxgrowth.inference.pilot import Pilot, run_pilot
from jaxgrowth.inference.rate_profile import follow_rate
from jaxgrowth.inference.result import Fit
from jaxgrowth.inference.uncertainty import conclude
from jaxgrowth.models.base import Model
from jaxgrowth.models.lmm import LMM
from jaxgrowth.models.specification import Bound, Specification, bind, check_arguments
from jaxgrowth.progress import report

MAX_RESTARTS = 3
NO_ERROR = (
    "These visits cannot tell measurement error from the child's own changes, so it is left out. "
    "If there is any, children revert more slowly than this fit says."
)


def fit(
    model: Model | Specification,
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
    check_arguments(model, cohort)
    check_options(model.model if isinstance(model, Specification) else model, integration, reml)
    report("Preparing the data")
    if isinstance(model, Specification) or model.measurement_error != "auto":
        return _maximise(*_prepare(bind(model, cohort), integration, device), integration, reml)
    bound = bind(replace(model, measurement_error=True), cohort)
    try:
        prepared = _prepare(bound, integration, device)
    except ModelError:
        plain = replace(bound.spec, model=replace(bound.spec.model, measurement_error=False))
        bound = bound._replace(spec=plain, notes=(*bound.notes, NO_ERROR))
        prepared = _prepare(bound, integration, device)
    return _maximise(*prepared, integration, reml)


def check_options(model: Model, integration: str, reml: bool) -> None:
    require_choice("integration", integration, ["quadrature", "laplace"])
    if reml and not isinstance(model, LMM):
        raise ModelError("REML is for an LMM. An SDE's mean is not linear in its parameters.")
    if integration == "quadrature" and isinstance(model, Model) and not model.has_exact_likelihood:
        raise ModelError(
            "A normal effect on sigma2 can make it negative, so there is no exact likelihood. "
            "Use integration='laplace', or the default noise='log_sigma'."
        )


def _prepare(bound: Bound, integration: str, device: str) -> tuple[Objective, Point, Pilot]:
    """Refuse what the data cannot identify, and evaluate the starting values."""
    check_design(bound)
    objective = Objective.build(bound, device, tabulate=True)
    rough, fine, *_ = ladder(bound.spec.layout.n_nonlinear, integration)
    report("Compiling")
    pilot = run_pilot(objective, rough, fine)
    point = begin(objective, pilot.vector, rough)
    check_variances(objective, point)
    return objective, point, pilot


def _maximise(
    objective: Objective, point: Point, pilot: Pilot, integration: str, reml: bool
) -> Fit:
    point, curvature = approach(objective, point, pilot.correction)
    if reml and point.finite:
        objective = replace(objective, reml=True)
        point = objective.at(point.x, point.evaluation.effort, point)
    rungs = ladder(objective.marginal.layout.n_nonlinear, integration)[1:]
    optimum = finish(objective, point, curvature, rungs)
    ridge, higher = follow_rate(objective, optimum)
    for _ in range(MAX_RESTARTS):
        if higher and not (again := finish(objective, *approach(objective, higher), rungs)).failure:
            optimum, (ridge, higher) = again, follow_rate(objective, again)
    return conclude(objective, optimum, integration, ridge)

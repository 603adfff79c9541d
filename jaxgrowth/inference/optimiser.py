"""Maximising on a ladder of ever finer quadrature rules, and judging convergence."""

from typing import NamedTuple

import numpy as np

from jaxgrowth.engine.marginal import LAPLACE, Effort
from jaxgrowth.engine.quadrature import MOST_LEADING
from jaxgrowth.inference.ascent import climb, escape, make_definite, newton_step, nodes_move
from jaxgrowth.inference.objective import Objective, Point
from jaxgrowth.models.specification import Bound
from jaxgrowth.progress import report

MAX_HESSIANS = 12
MOST_WORK = 2e7  # visits and children, each times its nodes: about a second

# A gain is the squared length of the Newton step, in standard errors.
ROUGH_GAIN = 0.5
STEADY_GAIN = 0.01
FINAL_GAIN = 4e-4


class Optimum(NamedTuple):
    x: np.ndarray
    loglik: float
    point: Point
    """The last evaluation, which is one small Newton step short of `x`."""
    curvature: np.ndarray
    failure: str
    """Why it did not converge, or nothing."""
    unsettled: float = 0.0
    """How far the log-likelihood moved between the two finest rules, if that was not negligible."""

    @property
    def effort(self) -> Effort:
        return self.point.evaluation.effort


def ladder(dimensions: int, integration: str) -> list[Effort]:
    """A rough rule to get near, a fine one for the Hessian, and finer ones that check it."""
    if dimensions == 0:
        return [Effort(1)] * 2
    if integration == "laplace":
        return [Effort(LAPLACE, tolerance=1e-3), Effort(LAPLACE, tolerance=1e-12)]
    sizes = {1: (6, 9, 14, 22, 36, 60), 2: (6, 9, 14, 22), 3: (5, 7, 10)}
    return [Effort(3, 5, 0.8), *(Effort(n, 4, 0.3) for n in sizes.get(dimensions, (4, 5, 7)))]


def extended(rungs: list[Effort], bound: Bound) -> list[Effort]:
    """`rungs` and, for awkward posteriors in a small cohort, the finer ones that it can afford."""
    layout, cohort = bound.spec.layout, bound.cohort

    def work(nodes: int) -> int:
        passes = nodes * min(nodes, MOST_LEADING) ** (layout.n_swept - 1) if layout.n_swept else 1
        sums = nodes ** (layout.n_nonlinear - layout.n_swept)
        return passes * (cohort.n_visits + sums * cohort.n_children)

    sizes = (14, 22, 48, 100, 200)
    finer = (n for n in sizes if n > 1.4 * rungs[-1].nodes > 2 and work(n) < MOST_WORK)
    return [*rungs, *(rungs[-1]._replace(nodes=nodes) for nodes in finer)]


def begin(objective: Objective, vector: np.ndarray, effort: Effort) -> Point:
    """The first point, for which the nodes have to find each child's posterior from afar."""
    point = objective.at(objective.chart.coordinates(vector), effort._replace(rounds=30), None)
    return point._replace(evaluation=point.evaluation._replace(effort=effort))


def approach(
    objective: Objective, point: Point, correction: np.ndarray | None = None
) -> tuple[Point, np.ndarray]:
    """Get near the optimum cheaply. With a pilot's `correction`, `point` is near enough already."""
    if not point.finite:
        return point, np.eye(len(point.x))
    if correction is not None:
        curvature = objective.rough_curvature(point) + correction
        return point, make_definite(objective, point, curvature)[0]
    # The rough rule's own bias grows with the cohort, and there is no use in getting closer.
    enough = ROUGH_GAIN * max(1, objective.marginal.n_children / 1000)
    return climb(objective, point, None, enough)[:2]


def maximise(objective: Objective, vector: np.ndarray, integration: str = "quadrature") -> Optimum:
    """The whole ascent, from `vector`."""
    rough, *rungs = ladder(objective.marginal.layout.n_nonlinear, integration)
    return finish(objective, *approach(objective, begin(objective, vector, rough)), rungs)


def finish(
    objective: Objective, point: Point, curvature: np.ndarray, rungs: list[Effort]
) -> Optimum:
    """Converge from near the optimum, and check the answer against finer `rungs`."""
    try:
        return _converge(objective, point, curvature, extended(rungs, objective.bound))
    except np.linalg.LinAlgError:
        return Optimum(point.x, point.loglik, point, curvature, "its curvature is singular")


def _converge(
    objective: Objective, point: Point, curvature: np.ndarray, rungs: list[Effort]
) -> Optimum:
    def failed(why: str) -> Optimum:
        return Optimum(point.x, point.loglik, point, curvature, why)

    if not point.finite:
        return failed("the likelihood is not finite at the starting values")
    # A Hessian taken this near the optimum is good to a fraction of a percent.
    near = min(4e-6 * objective.marginal.n_children, 1.0)
    last_value, rung, unsettled = -np.inf, 0, 0.0
    for _ in range(MAX_HESSIANS):
        if point.evaluation.effort != rungs[rung]:
            point = objective.at(point.x, rungs[rung], point)
        if not point.finite:
            return failed("the likelihood is not finite beside the optimum")
        point, curvature, stalled = climb(objective, point, curvature, near / 2)
        if stalled and nodes_move(point) and rung < len(rungs) - 2:
            rung += 1  # the rule is too coarse to find a way up
            continue

        report("Computing standard errors")
        exact = objective.curvature(point)
        if not np.isfinite(exact).all():
            return failed("the likelihood is not finite beside the optimum")
        curvature, downhill = make_definite(objective, point, exact)
        if downhill is not None and (beyond := escape(objective, point, downhill)):
            point = beyond
            continue
        gain = newton_step(objective, point, curvature) @ point.gradient
        # Along a flat, bending valley the promised gain is never had.
        creeping, last_value = point.value < last_value + 5e-3 and gain < 1, point.value
        if gain > 4 * near and not creeping:
            continue

        optimum = _refine(objective, point, curvature, rungs[rung + 1 :])
        away, point = optimum.x - point.x, optimum.point
        climbed = [effort.nodes for effort in rungs].index(point.evaluation.effort.nodes) - rung
        stale = away @ curvature @ away > max(100 * near, 0.1 * creeping) or climbed > 2
        unsettled = optimum.unsettled if climbed else unsettled
        if optimum.failure or not stale:
            return optimum._replace(unsettled=unsettled)
        # Where even the finest rule moved the answer, going back a rung would only undo that.
        rung += climbed if unsettled else max(climbed - 1, 0)
    return failed("the gradient is not yet zero")


def _refine(
    objective: Objective, point: Point, curvature: np.ndarray, finer: list[Effort]
) -> Optimum:
    """Take Newton steps on finer rules until two agree. The finer is then far closer still."""
    report("Checking the quadrature")
    tolerance = max(0.01, 3e-5 * objective.marginal.n_children)
    gain = change = 0.0
    for effort in finer:
        step = newton_step(objective, point, curvature)
        trial = objective.at(point.x + step, effort, point)
        if not trial.finite:
            why = "the likelihood is not finite beside the optimum"
            return Optimum(point.x, point.loglik, point, curvature, why)
        change = trial.value - point.value - step @ point.gradient / 2
        point = climb(objective, trial, curvature, FINAL_GAIN).point
        # The gain that was had, since along a flat valley noise in the gradient promises more.
        gain = 2 * (point.value - trial.value)
        if gain < STEADY_GAIN and abs(change) < tolerance:
            break
    if not finer:
        enough = FINAL_GAIN if nodes_move(point) else FINAL_GAIN / 1000
        point = climb(objective, point, curvature, enough).point
    step = newton_step(objective, point, curvature)
    left = step @ point.gradient
    moving = gain > 1 and abs(change) > 10 * tolerance
    failure = "the estimates still move when the quadrature is refined" if moving else ""
    failure = "the gradient is not yet zero" if left > 1 else failure
    step *= left < 4 * FINAL_GAIN  # a longer step is not taken on trust
    loglik = point.loglik + step @ point.gradient / 2
    unsettled = abs(change) * (abs(change) > tolerance)
    return Optimum(point.x + step, loglik, point, curvature, failure, unsettled)

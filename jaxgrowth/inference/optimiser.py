"""Quasi-Newton ascent on a ladder of ever finer quadrature rules. Every loop is bounded."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import BFGS

from jaxgrowth.engine.marginal import LAPLACE, Effort
from jaxgrowth.inference.objective import Objective, Point
from jaxgrowth.progress import report

MAX_STEPS = 60  # between one Hessian and the next
MAX_HESSIANS = 12
MAX_HALVINGS = 12
REACH = 4.0  # the longest step in a nonlinear coordinate, in its scale

# A gain is the squared length of the Newton step, in standard errors.
ROUGH_GAIN = 2.0
FINAL_GAIN = 4e-4


class Optimum(NamedTuple):
    x: np.ndarray
    loglik: float
    point: Point
    """The last evaluation, which is one small Newton step short of `x`."""
    curvature: np.ndarray
    failure: str
    """Why it did not converge, or nothing."""


def ladder(dimensions: int, integration: str) -> list[Effort]:
    """A rough rule to get near, a fine one for the Hessian, and finer ones that check it."""
    if dimensions == 0:
        return [Effort(1)] * 2
    if integration == "laplace":
        return [Effort(LAPLACE, tolerance=1e-3), Effort(LAPLACE, tolerance=1e-12)]
    sizes = {1: (6, 9, 14, 22, 36, 60), 2: (6, 9, 14, 22, 32), 3: (5, 7, 10, 14)}
    return [Effort(3, 8, 2.0), *(Effort(n, 6, 0.3) for n in sizes.get(dimensions, (4, 5, 7)))]


def settled(coarse: float, fine: float, n_children: int) -> bool:
    """Whether two rungs agree. The finer is then about ten times closer still to the truth."""
    return abs(fine - coarse) < max(0.01, 3e-5 * n_children)


def newton_step(curvature: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    size = np.sqrt(np.diag(curvature))
    return np.linalg.solve(curvature / np.outer(size, size), gradient / size) / size


def _line_search(objective: Objective, point: Point, step: np.ndarray) -> Point | None:
    """Backtrack from `step`.

    The nodes move with the parameters, so values are noisier than slopes. SciPy's searches give up
    on that, where this one trusts the slopes within the noise.
    """
    effort, chart = point.evaluation.effort, objective.chart
    reach = np.where(objective.linear[chart.elements], np.inf, REACH * chart.scale)
    step = step / max(1.0, np.max(np.abs(step) / (reach + np.abs(point.x) / 8)))
    exact = effort.nodes == 1 or effort.nodes == LAPLACE
    noise = objective.marginal.n_children * (1e-7 if exact else 0.3 / effort.nodes**4)
    for _ in range(MAX_HALVINGS):
        trial = objective.at(point.x + step, effort, point)
        slope, shrink = point.gradient @ step, 0.25
        if trial.finite:
            rise = trial.value - point.value
            if rise > 1e-3 * slope or (rise > -noise and trial.gradient @ step > -0.9 * slope):
                return trial
            shrink = np.clip(slope / (2 * (slope - rise)), 0.1, 0.5)
        step = step * shrink
    return None


def climb(
    objective: Objective, point: Point, curvature: np.ndarray | None, enough: float
) -> tuple[Point, np.ndarray]:
    """Ascend until the gain is `enough`. With no `curvature`, the scores supply one while far."""
    far = curvature is None
    for _ in range(MAX_STEPS):
        report(f"Fitting: log-likelihood {point.loglik:,.2f}")
        if curvature is None or far:
            curvature = objective.rough_curvature(point)
        step = newton_step(curvature, point.gradient)
        gain = step @ point.gradient
        if not gain > enough or (trial := _line_search(objective, point, step)) is None:
            break
        rise, moved = trial.value - point.value, trial.x - point.x
        far = far and rise > max(5.0, 0.01 * objective.marginal.n_children)
        if not far:
            curvature = _updated(curvature, moved, point.gradient - trial.gradient)
        point = trial
    assert curvature is not None
    return point, curvature


def _updated(curvature: np.ndarray, moved: np.ndarray, change: np.ndarray) -> np.ndarray:
    if not change.any():
        return curvature
    update = BFGS("damp_update", init_scale=(curvature + curvature.T) / 2)
    update.initialize(len(moved), "hess")
    update.update(moved, change)
    return update.get_matrix()


def _definite(
    objective: Objective, point: Point, curvature: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """`curvature` made positive definite, and a direction in which it was clearly not."""
    root = np.linalg.cholesky(objective.rough_curvature(point))
    inverse = np.linalg.inv(root)
    values, axes = np.linalg.eigh(inverse @ curvature @ inverse.T)
    mended = (root @ axes * np.maximum(np.abs(values), 1e-7)) @ (root @ axes).T
    return mended, inverse.T @ axes[:, 0] if values[0] < -1e-3 else None


def _escape(objective: Objective, point: Point, direction: np.ndarray) -> Point | None:
    """Leave a saddle. An SD of zero is always stationary, whether or not it is a maximum."""
    direction = direction * np.copysign(1, direction @ point.gradient)
    longest = min(4.0, REACH / np.max(np.abs(direction) / objective.chart.scale))
    for length in longest / 3.0 ** np.arange(4):
        trial = objective.at(point.x + length * direction, point.evaluation.effort, point)
        if trial.finite and trial.value > point.value + 1e-3:
            return trial
    return None


def begin(objective: Objective, vector: np.ndarray, effort: Effort) -> Point:
    """The first point, for which the nodes have to find each child's posterior from afar."""
    point = objective.at(objective.chart.coordinates(vector), effort._replace(rounds=30), None)
    return point._replace(evaluation=point.evaluation._replace(effort=effort))


def approach(objective: Objective, point: Point) -> tuple[Point, np.ndarray]:
    """Get near the optimum cheaply."""
    if not point.finite:
        return point, np.eye(len(point.x))
    return climb(objective, point, None, ROUGH_GAIN)


def maximise(objective: Objective, vector: np.ndarray, integration: str = "quadrature") -> Optimum:
    """The whole ascent, from `vector`."""
    rough, *rungs = ladder(objective.marginal.layout.n_nonlinear, integration)
    return finish(objective, *approach(objective, begin(objective, vector, rough)), rungs)


def finish(
    objective: Objective, point: Point, curvature: np.ndarray, rungs: list[Effort]
) -> Optimum:
    """Converge from near the optimum, and check the answer against finer `rungs`."""
    n_children, rungs = objective.marginal.n_children, list(rungs)

    def on(effort: Effort, x: np.ndarray) -> Point:
        same = effort == point.evaluation.effort and np.array_equal(x, point.x)
        return point if same else objective.at(x, effort, point)

    def result(failure: str) -> Optimum:
        step = 0 * point.x if failure else newton_step(curvature, point.gradient)
        loglik = point.loglik + point.gradient @ step / 2
        return Optimum(point.x + step, loglik, point, curvature, failure)

    if not point.finite:
        return result("the likelihood is not finite at the starting values")
    # A Hessian taken this near the optimum is good to a fraction of a percent.
    near = min(4e-6 * n_children, 1.0)
    point = on(rungs[0], point.x)
    for _ in range(MAX_HESSIANS):
        if not point.finite:
            break
        point, curvature = climb(objective, point, curvature, near / 2)
        report("Computing standard errors")
        exact = objective.curvature(point)
        if not np.isfinite(exact).all():
            break
        curvature, downhill = _definite(objective, point, exact)
        if downhill is not None and (beyond := _escape(objective, point, downhill)):
            point = beyond
            continue
        step = newton_step(curvature, point.gradient)
        if step @ point.gradient > 4 * near:
            continue
        taken_at = point.x
        while True:
            report("Checking the quadrature")
            expected = point.value + step @ point.gradient / 2
            rungs, checking = rungs[len(rungs) > 1 :], len(rungs) > 1
            trial = on(rungs[0], point.x + step)
            if not trial.finite:
                return result("the likelihood is not finite beside the optimum")
            point = climb(objective, trial, curvature, FINAL_GAIN)[0]
            step = newton_step(curvature, point.gradient)
            shift = point.x - trial.x
            steady = shift @ curvature @ shift < 0.01 and settled(expected, trial.value, n_children)
            if steady or len(rungs) == 1:
                break
        if checking and not steady and shift @ curvature @ shift > 1:
            return result("the estimates still move when the quadrature is refined")
        away = point.x - taken_at
        if step @ point.gradient < 25 * FINAL_GAIN and away @ curvature @ away < 100 * near:
            return result("")
    return result("the gradient is not yet zero")

"""Quasi-Newton ascent under one quadrature rule. Every loop is bounded."""

from typing import NamedTuple

import numpy as np

from jaxgrowth.engine.marginal import LAPLACE
from jaxgrowth.inference.objective import Objective, Point
from jaxgrowth.progress import report

MAX_STEPS = 60
MAX_HALVINGS = 10
REACH = 4.0  # the longest step in a nonlinear coordinate, in its scale
DAMPING = 0.01  # keeps steps along a flat valley to a few times the scale


class Ascent(NamedTuple):
    point: Point
    curvature: np.ndarray
    stalled: bool = False
    """No step uphill was found, though the gradient promised one."""


def nodes_move(point: Point) -> bool:
    """Whether evaluations place their nodes afresh, which makes values a little noisy."""
    return point.evaluation.effort.nodes not in (1, LAPLACE)


def newton_step(objective: Objective, point: Point, curvature: np.ndarray) -> np.ndarray:
    """Its product with the gradient, the *gain*, is its squared length in standard errors."""
    nonlinear = ~objective.linear[objective.chart.elements]
    curvature = curvature + np.diag(DAMPING * nonlinear / objective.leeway(point.x) ** 2)
    size, free = np.sqrt(np.abs(np.diag(curvature))), np.arange(len(curvature)) != objective.held
    scaled = np.where(np.outer(free, free), curvature / np.outer(size, size), np.diag(~free))
    return np.linalg.solve(scaled, free * point.gradient / size) / size


def _line_search(objective: Objective, point: Point, step: np.ndarray) -> Point | None:
    """Backtrack from `step`.

    Where the nodes move, values are noisier than slopes. SciPy's searches give up on that, and
    this one trusts the slopes within the noise.
    """
    effort, chart = point.evaluation.effort, objective.chart
    reach = np.where(objective.linear[chart.elements], np.inf, REACH * chart.scale)
    step = step / max(1.0, np.max(np.abs(step) / (reach + np.abs(point.x) / 8)))
    noise = objective.marginal.n_children * (0.3 / effort.nodes**4 if nodes_move(point) else 1e-9)
    for attempt in range(MAX_HALVINGS):
        trial = objective.at(point.x + step, effort, point)
        slope, shrink = point.gradient @ step, 0.25
        if trial.finite:
            rise, end_slope = trial.value - point.value, trial.gradient @ step
            if rise > 1e-3 * slope or (rise > -noise and end_slope > -0.9 * slope):
                return trial
            if nodes_move(point) and attempt > 0 and end_slope > 0:
                break  # slopes and values disagree: the rule is too coarse
            shrink = np.clip(slope / (2 * (slope - rise)), 0.1, 0.5)
        step = step * shrink
    return None


def climb(
    objective: Objective, point: Point, curvature: np.ndarray | None, enough: float
) -> Ascent:
    """Ascend until the gain is `enough`. With no `curvature`, the scores supply one while far."""
    far = curvature is None
    curvature = objective.rough_curvature(point) if curvature is None else curvature
    for _ in range(MAX_STEPS):
        report(f"Fitting: log-likelihood {point.loglik:,.2f}")
        step = newton_step(objective, point, curvature)
        if not step @ point.gradient > enough:
            break
        if (trial := _line_search(objective, point, step)) is None:
            return Ascent(point, curvature, stalled=True)
        far = far and trial.value - point.value > max(5.0, 0.01 * objective.marginal.n_children)
        if far:
            curvature = objective.rough_curvature(trial)
        else:
            curvature = _updated(curvature, trial.x - point.x, point.gradient - trial.gradient)
        point = trial
    return Ascent(point, curvature)


def _updated(curvature: np.ndarray, moved: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The BFGS update with Powell's damping. SciPy's takes as long as a small cohort's pass."""
    curvature = (curvature + curvature.T) / 2
    expected = curvature @ moved
    if not (change.any() and (promised := moved @ expected) > 0):
        return curvature
    if (found := moved @ change) < 0.2 * promised:
        change = expected + 0.8 * promised / (promised - found) * (change - expected)
        found = 0.2 * promised
    return curvature + np.outer(change, change / found) - np.outer(expected, expected / promised)


def make_definite(
    objective: Objective, point: Point, curvature: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """`curvature` made positive definite, and a direction in which it was clearly not."""
    rough = objective.rough_curvature(point)
    size = np.sqrt(np.abs(np.diag(rough)))
    values, axes = np.linalg.eigh(rough / np.outer(size, size))
    lengths = np.sqrt(np.maximum(values, 1e-14))
    root, inverse = size[:, None] * axes * lengths, (axes / lengths).T / size
    values, axes = np.linalg.eigh(inverse @ curvature @ inverse.T)
    mended = (root @ axes * np.maximum(np.abs(values), 1e-7)) @ (root @ axes).T
    return mended, inverse.T @ axes[:, 0] if values[0] < -1e-3 else None


def escape(objective: Objective, point: Point, direction: np.ndarray) -> Point | None:
    """Leave a saddle. An SD of zero is always stationary, whether or not it is a maximum."""
    direction = direction * np.copysign(1, direction @ point.gradient)
    longest = min(4.0, REACH / np.max(np.abs(direction) / objective.chart.scale))
    for length in longest / 3.0 ** np.arange(4):
        trial = objective.at(point.x + length * direction, point.evaluation.effort, point)
        if trial.finite and trial.value > point.value + (5e-3 if nodes_move(point) else 1e-3):
            return trial
    return None

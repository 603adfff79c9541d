"""Quasi-Newton ascent on a batch of problems. Every loop is bounded.

Where quadrature nodes move, values are noisier than slopes, and SciPy's and optimistix's line
searches give up on that. This one trusts the slopes within the noise.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.tree_util import register_dataclass

from jaxgrowth.inference.optimise.batches import apply, diagonal, inner, outer, put, solve, take

MAX_STEPS = 60
MAX_HALVINGS = 10


@register_dataclass
@dataclass(eq=False)
class Points:
    """A problem may have several. Where the surface is not finite, the value is minus infinity."""

    problem: np.ndarray
    x: np.ndarray
    value: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray
    """The present estimate of minus the Hessian."""
    rung: np.ndarray
    """The quadrature rule, as a position in a ladder of ever finer ones."""
    detail: np.ndarray
    """Objects that the surface keeps for itself."""

    @classmethod
    def unevaluated(cls, x: np.ndarray) -> "Points":
        """One for each problem in turn."""
        count, unit = len(x), np.eye(x.shape[1]) * np.ones((len(x), 1, 1))
        rung, detail = np.zeros(count, int), np.full(count, None)
        return cls(np.arange(count), x, np.zeros(count), 0 * x, unit, rung, detail)

    @property
    def finite(self) -> np.ndarray:
        return np.isfinite(self.value)

    def __getitem__(self, who: Any) -> "Points":
        return Points(*(array[who] for array in vars(self).values()))

    def copy(self) -> "Points":
        return Points(*(array.copy() for array in vars(self).values()))

    def replace(self, **changes: np.ndarray) -> "Points":
        return Points(**vars(self) | changes)


class Surface(ABC):
    """What is climbed."""

    held: int | None = None
    """A coordinate that steps leave where it is."""

    @abstractmethod
    def at(self, points: Points, x: np.ndarray) -> Points:
        """`points`, moved to `x`. They keep their curvature and their rung."""

    @abstractmethod
    def reach(self, points: Points) -> np.ndarray:
        """The longest step in each coordinate."""

    def damping(self, points: Points) -> Any:
        """What is added to the curvature's diagonal, to keep steps short along a flat valley."""
        return 0.0

    def noise(self, points: Points) -> tuple[Any, Any]:
        """Of the values, and whether it comes from nodes that move."""
        return 1e-9, False

    def revised(self, before: Points, after: Points, far: np.ndarray) -> np.ndarray:
        """The curvature after a step. A surface may clear `far`, which the ascent keeps for it."""
        return bfgs(before.curvature, after.x - before.x, before.gradient - after.gradient)


def bfgs(curvature: np.ndarray, moved: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The update with Powell's damping. SciPy's takes one problem at a time."""
    curvature = (curvature + curvature.mT) / 2
    expected = apply(curvature, moved)
    promised, found = inner(moved, expected)[:, None], inner(moved, change)[:, None]
    with np.errstate(all="ignore"):
        share = np.where(found < 0.2 * promised, 0.8 * promised / (promised - found), 1)
        usable = change.any(1, keepdims=True) & (promised > 0)
        change, found = expected + share * (change - expected), np.maximum(found, 0.2 * promised)
        update = outer(change, change / found) - outer(expected, expected / promised)
    return curvature + np.where(usable[..., None], update, 0)


def newton_step(surface: Surface, points: Points) -> tuple[np.ndarray, np.ndarray]:
    """The step and its *gain*, which is its squared length in standard errors."""
    curvature, gradient = points.curvature.copy(), points.gradient.copy()
    diagonal(curvature)[:] += surface.damping(points)
    if (held := surface.held) is not None:
        curvature[:, held], curvature[:, :, held], gradient[:, held] = 0, 0, 0
        curvature[:, held, held] = 1
    with np.errstate(all="ignore"):
        return (step := solve(curvature, gradient)), inner(step, gradient)


@np.errstate(all="ignore")
def _line_search(surface: Surface, points: Points, step: np.ndarray) -> tuple[Points, np.ndarray]:
    """Backtrack from `step`. Also where that found a way up; elsewhere the points stay."""
    step = step / np.max(np.abs(step) / surface.reach(points), 1, initial=1)[:, None]
    result, found, who = points.copy(), np.zeros(len(step), bool), np.arange(len(step))
    for attempt in range(MAX_HALVINGS):
        trial, (noise, nodes_move) = surface.at(points, points.x + step), surface.noise(points)
        slope, end_slope = inner(points.gradient, step), inner(trial.gradient, step)
        rise = trial.value - points.value
        good = (rise > 1e-3 * slope) | ((rise > -noise) & (end_slope > -0.9 * slope))
        if attempt == 0 and good.all():
            return trial, good
        put(result, who[good], trial[good])
        found[who[good]] = True
        # Where slopes and values disagree, the rule is too coarse.
        again = ~good & ~(trial.finite & nodes_move & (attempt > 0) & (end_slope > 0))
        shrink = np.where(trial.finite, np.clip(slope / (2 * (slope - rise)), 0.1, 0.5), 0.25)
        who, points, step = who[again], points[again], (step * shrink[:, None])[again]
        if len(who) == 0:
            break
    return result, found


def climb(
    surface: Surface, points: Points, enough: Any, *, far: bool = False
) -> tuple[Points, np.ndarray]:
    """Ascend until each gain is `enough`. Also where no step up was found, though one was promised.

    `far` tells the surface that the points start a long way from their optima.
    """
    result, count = points.copy(), len(points.x)
    who, stalled, distant = np.arange(count), np.zeros(count, bool), np.full(count, far)
    enough, going = np.broadcast_to(enough, count), points.finite
    for _ in range(MAX_STEPS):
        step, gain = newton_step(surface, points)
        if not (going := going & (gain > enough[who])).all():
            who, points, step, distant = take((who, points, step, distant), going)
        if len(who) == 0:
            break
        trial, going = _line_search(surface, points, step)
        points = trial.replace(curvature=surface.revised(points, trial, distant))
        stalled[who] = ~going
        put(result, who, points)
    return result, stalled

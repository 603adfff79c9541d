"""The profile likelihood of the rate of reversion, where Wald intervals would not cover.

With sparse visits, slow reversion with much error fits nearly as well as fast reversion with none.
The likelihood is then a bent ridge, and its curvature at the top says little about its length.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import chdtrc, ndtri

from jaxgrowth.inference.ascent import climb
from jaxgrowth.inference.chart import RateChart
from jaxgrowth.inference.objective import Objective, Point
from jaxgrowth.inference.optimiser import Optimum
from jaxgrowth.models.parameters import jacobian
from jaxgrowth.progress import report

WEAK_RATE = 0.1  # a standard error of the rate's logarithm
CLEAR_ERROR = 4.0  # a measurement SD, in its standard errors
MAX_STRIDES = 8
REACH = 2.6  # the root of the deviance to which the profile is followed
ROOTS = np.linspace(0, 4, 21)[1:]


def follow_rate(objective: Objective, optimum: Optimum) -> tuple[np.ndarray | None, Point | None]:
    """The profile as `Fit.ridge` holds it, and any point on it that is above `optimum`."""
    chart = objective.chart
    if optimum.failure or not isinstance(chart, RateChart):
        return None, None
    rate, covariance = chart.rate, np.linalg.inv(optimum.curvature)
    se, error = np.sqrt(np.diag(covariance)), objective.parameters.error_root
    usual = chart.coordinates(objective.origin)
    is_odd = optimum.x[rate] / usual[rate] < 0.4  # far slower than successive visits suggest
    clear = (np.abs(optimum.x) > CLEAR_ERROR * se)[error].all()
    if se[rate] < WEAK_RATE and clear and not is_odd:
        return None, None

    report("Profiling the rate")
    held = replace(objective, held=rate)
    top = objective.at(optimum.x, optimum.effort, optimum.point)
    walk = partial(_walk, held, top, wary=is_odd or se[rate] > 2 * WEAK_RATE)
    step = 1.5 * covariance[rate] / se[rate]
    points = walk(top, optimum.curvature, -step) + walk(top, optimum.curvature, step)
    reached = [point.x[rate] for point in points]
    if is_odd and not min(reached) < usual[rate] < max(reached):
        outward = np.eye(len(se))[rate] * np.sign(usual - top.x) / 4
        points += walk(*_afresh(held, usual[rate], top), outward)
    points = [point for point in points if point.finite]
    best = max(points, key=lambda point: point.value)
    higher = best if best.value > top.value + 0.05 else None
    return _tabulate(held, top, points, optimum.curvature), higher


def _root(objective: Objective, top: Point, point: Point) -> float:
    """The deviance's root, or the normal quantile with the same tail where that is not normal."""
    deviance, error = 2 * max(top.value - point.value, 0), objective.parameters.error_root
    zero = objective.chart.scale[error] / 3
    if ((np.abs(point.x[error]) < zero) & (zero < np.abs(top.x[error]))).any():
        # Here the error is on its boundary too, which adds a degree of freedom half of the time.
        return float(-ndtri(chdtrc([1, 2], min(deviance, 100)).mean() / 2))
    return float(np.sqrt(deviance))


def _afresh(objective: Objective, rate: float, near: Point) -> tuple[Point, np.ndarray]:
    """The best fit at one rate from the default start, since a ridge can have a second peak."""
    x = objective.chart.coordinates(objective.origin)
    x[objective.held] = rate
    point = objective.at(x, near.evaluation.effort, near)
    return climb(objective, point, None, 0.02)[:2] if point.finite else (point, np.eye(len(x)))


def _walk(
    objective: Objective,
    top: Point,
    point: Point,
    curvature: np.ndarray,
    step: np.ndarray,
    wary: bool,
) -> list[Point]:
    """Step the held coordinate on from `point`, with the others at their best each time."""
    rate, sds, scale = objective.held, objective.parameters.roots, objective.chart.scale
    points, root = [point], partial(_root, objective, top)

    def best_near(x: np.ndarray, near: Point, curvature: np.ndarray) -> tuple[Point, np.ndarray]:
        # An SD of zero is stationary, and would stay there.
        x[sds] = np.copysign(np.maximum(np.abs(x[sds]), scale[sds] / 4), x[sds])
        point = objective.at(x, top.evaluation.effort, near)
        return climb(objective, point, curvature, 0.02)[:2] if point.finite else (point, curvature)

    for stride in range(MAX_STRIDES):
        if not root(last := points[-1]) < REACH:
            break
        x = last.x + step / max(1, abs(step[rate]) / (0.5 + 0.1 * stride))
        point, curvature = best_near(x, last, curvature)
        if not point.finite:
            step = step / 3
            continue
        step = point.x - last.x
        if wary and root(last) < 2 <= root(point):
            other = _afresh(objective, x[rate], point)
            if other[0].value > point.value + 0.1:
                (point, curvature), step = other, step * np.eye(len(x))[rate]
        # The profile bends sharply where an SD reaches zero, so the usual limit is closed in on.
        outer = point
        for _ in range(2):
            if root(points[-1]) < 1.7 and root(outer) > 2.3:
                back = (root(outer) - 2) * root(outer) / abs(outer.gradient[rate] * step[rate])
                x = outer.x + np.clip(back, 0.1, 0.8) * (points[-1].x - outer.x)
                inner = best_near(x, outer, curvature)[0]
                points, outer = ([*points, inner], outer) if root(inner) < 2 else (points, inner)
        points += [outer, point][outer is point :]
        if abs(rise := root(point) - root(last)) < 0.01 and abs(point.x[rate]) > 4:
            break  # reversion is complete between visits, and nothing changes any more
        aim = 2.0 if root(point) < 1.6 else REACH + 0.2
        step *= min((aim - root(point)) / max(rise, 1e-6), 2)
    return points


def _tabulate(
    objective: Objective, top: Point, points: list[Point], curvature: np.ndarray
) -> np.ndarray:
    """At even steps of the deviance's root: that, the parameters, their errors given the rate."""
    chart, rate, floor = objective.chart, objective.held, objective.marginal.floor
    free = np.arange(len(top.x)) != rate

    def reported(x: np.ndarray) -> np.ndarray:
        return objective.parameters.report(chart.vector(x), floor)

    def errors(point: Point, curvature: np.ndarray) -> np.ndarray:
        change = jacobian(reported, point.x)[:, free]
        solved = np.linalg.solve(curvature[np.ix_(free, free)], change.T)
        return np.sqrt(np.abs(np.sum(change * solved.T, axis=1))) + 1e-100

    # The scores show how the errors change along the ridge, and the Hessian gives their size.
    size = errors(top, curvature) / errors(top, objective.rough_curvature(top))

    def row(point: Point) -> np.ndarray:
        se = size * errors(point, objective.rough_curvature(point))
        return np.concatenate([[_root(objective, top, point)], point.x, np.log(se)])

    def tabulated(side: int) -> np.ndarray:
        own = [point for point in points if side * (point.x - top.x)[rate] > 0]
        own = [top, *sorted(own, key=lambda point: side * point.x[rate])]
        rows = np.array([row(point) for point in own])
        # An interval reaches past a dip in the profile, to the last point that is high enough.
        rows[:, 0] = np.minimum.accumulate(rows[::-1, 0])[::-1] + 1e-6 * np.arange(len(rows))
        if rows[-1, 0] >= REACH:  # for levels above 99%, it is taken to go on straight
            slope = (rows[-1] - rows[-2]) / (rows[-1, 0] - rows[-2, 0])
            rows = np.vstack([rows, rows[-1] + slope * ROOTS[-1]])
        roots = np.unique(np.minimum([*ROOTS, *rows[:, 0]], min(rows[-1, 0], ROOTS[-1])))
        even = np.transpose([np.interp(roots, rows[:, 0], column) for column in rows.T[1:]])
        x, log_se = np.split(even, 2, axis=1)
        return np.column_stack([side * roots, reported(x), np.exp(log_se)])

    with np.errstate(all="ignore"):
        return np.nan_to_num(np.vstack([tabulated(-1)[:0:-1], tabulated(1)]))

"""The profile likelihood of the rate of reversion, where Wald intervals would not cover.

With sparse visits, slow reversion with much error fits nearly as well as fast reversion with none.
The likelihood is then a bent ridge, and its curvature at the top says little about its length.
"""

from copy import copy

import numpy as np
from scipy.special import chdtrc, ndtri

from jaxgrowth.inference.optimise.anchors import FAST
from jaxgrowth.inference.optimise.ascent import Points, climb
from jaxgrowth.inference.optimise.batches import diagonal, join, put, take
from jaxgrowth.inference.optimise.convergence import Optima, approach
from jaxgrowth.inference.optimise.objective import Objective
from jaxgrowth.models.parameterisation import jacobian
from jaxgrowth.progress import report

WEAK_RATE = 0.1  # a standard error of the rate's logarithm
CLEAR_ERROR = 4.0  # a measurement SD, in its standard errors
GAIN = 0.02  # at which the other parameters are near enough to their best
MAX_STRIDES = 8
REACH = 2.6  # the root of the deviance to which the profile is followed
ROOTS = np.linspace(0, 4, 21)[1:]


def follow_rates(objective: Objective, optima: Optima) -> tuple[dict[int, np.ndarray], Points]:
    """By problem, the profiles that `Fit.ridge` holds. Also any points found above the optima."""
    tops = optima.points.replace(x=optima.x)[optima.failure == ""]
    if len(tops.x) == 0 or (rate := objective.own(tops)[0].rate) is None:
        return {}, tops[:0]
    covariance, k = np.linalg.inv(tops.curvature), rate.element
    se = np.sqrt(np.abs(diagonal(covariance)))
    # Far slower than successive visits suggest: perhaps only one of two peaks.
    explodes = rate.explosion(tops.x)[:, 0] != 0
    is_odd = (rate.speed(tops.x)[:, 0] < -1.25) | explodes
    # Also within two standard errors of zero, which is a half in the rate's logarithm.
    per_log = np.abs(np.tanh(tops.x[:, k])) if rate.warped else 1
    may_not_revert = explodes | is_odd & (se[:, k] > 0.5 * per_log)
    clear = (np.abs(tops.x) > CLEAR_ERROR * se)[:, objective.parameters.error_root].all(1)
    if not (weak := (se[:, k] >= WEAK_RATE) | ~clear | is_odd).any():
        return {}, tops[:0]

    report("Profiling the rate")
    step, wary = 1.5 * covariance[:, k] / se[:, [k]], is_odd | (se[:, k] > 2 * WEAK_RATE)
    tops, step, is_odd = take((tops, step, is_odd), weak)
    tops = _on_coarser_nodes(objective, tops)
    walk = _Walk(objective, tops, k, wary[weak], may_not_revert[weak])
    found = walk.onward(join([tops, tops]), np.vstack([-step, step]))
    usual = walk.origins[tops.problem, k]
    reached = [found.x[found.problem == problem, k] for problem in tops.problem]
    unseen = is_odd & [not x.min() < own < x.max() for x, own in zip(reached, usual)]
    outward = np.outer(np.sign(usual - tops.x[:, k]), np.eye(len(se.T))[k] / 4)[unseen]
    found = join([found, walk.onward(walk.afresh(tops[unseen], usual[unseen]), outward)])
    own = [found[found.finite & (found.problem == problem)] for problem in tops.problem]
    best = join([points[[points.value.argmax()]] for points in own])
    ridges = {int(p.problem[0]): walk.table(join([tops[[j]], p])) for j, p in enumerate(own)}
    return ridges, best[best.value > tops.value + 0.05]


def _on_coarser_nodes(objective: Objective, tops: Points) -> Points:
    """The finest rule only checked the one before, which is several times quicker to walk on."""
    coarser = objective.noise(tops)[1] & (tops.rung > 1)
    tops = objective.at(tops.replace(rung=tops.rung - coarser), tops.x)
    if coarser.any():
        climbed = climb(objective, tops[coarser], GAIN / 4)[0]
        put(tops, coarser, climbed.replace(curvature=tops.curvature[coarser]))
    return tops


class _Walk:
    """Steps along the rate's coordinate, with the others at their best each time."""

    def __init__(
        self,
        objective: Objective,
        tops: Points,
        rate: int,
        wary: np.ndarray,
        may_not_revert: np.ndarray,
    ) -> None:
        self.objective, self.rate = copy(objective), rate
        self.objective.held = rate
        self.origins = np.array([p.chart.coordinates(p.origin) for p in objective.problems])
        self.place = np.zeros(len(self.origins), int)
        self.place[tops.problem], self.tops, self.wary = np.arange(len(wary)), tops, wary
        self.may_not_revert = may_not_revert

    def root(self, points: Points) -> np.ndarray:
        """The deviance's root, or the normal quantile with its tail where that is not normal."""
        place, error = self.place[points.problem], self.objective.parameters.error_root
        deviance = 2 * np.maximum(self.tops.value[place] - points.value, 0)
        zero = self.objective.own(points)[0].scale[:, error] / 3
        # Where the error reaches its boundary too, it adds a degree of freedom half of the time.
        edge = (np.abs(points.x[:, error]) < zero) & (zero < np.abs(self.tops.x[place][:, error]))
        # A top with no reversion has one more, in the start that its children never forget.
        freedom = 1 + self.may_not_revert[place] + [[0], [1]] * edge.any(1)
        tail = chdtrc(freedom, np.minimum(deviance, 100)).mean(0)
        return np.where(freedom[1] > 1, -ndtri(tail / 2), np.sqrt(deviance))

    def best_near(self, points: Points, x: np.ndarray) -> Points:
        # An SD of zero is stationary, and would stay there.
        sds, least = self.objective.parameters.roots, self.objective.own(points)[0].scale / 4
        x[:, sds] = np.copysign(np.maximum(np.abs(x), least), x)[:, sds]
        return climb(self.objective, self.objective.at(points, x), GAIN)[0]

    def afresh(self, points: Points, rates: np.ndarray) -> Points:
        """The best at `rates` from the default start, since a ridge can have a second peak."""
        x = self.origins[points.problem]
        x[:, self.rate] = rates
        return approach(self.objective, self.objective.at(points, x), GAIN)

    @np.errstate(all="ignore")
    def onward(self, last: Points, step: np.ndarray) -> Points:
        """Every point reached from `last`, until the deviance is large or stands still."""
        k, root, found = self.rate, self.root, [last]
        going = root(last) < REACH
        for stride in range(MAX_STRIDES):
            if not going.any():
                break
            last, step = last[going], step[going]
            x = last.x + step / np.maximum(1, np.abs(step[:, [k]]) / (0.5 + 0.1 * stride))
            point = self.best_near(last, x)
            moved, crossing = point.x - last.x, point.finite & (root(last) < 2) & (root(point) >= 2)
            doubted = np.flatnonzero(crossing & self.wary[self.place[last.problem]])
            other = self.afresh(point[doubted], x[doubted, k])
            better = other.value > point.value[doubted] + 0.1
            put(point, doubted[better], other[better])
            moved[doubted[better]] *= np.arange(len(x.T)) == k
            found += [point, *self._close_in(last[point.finite], point[point.finite])]

            rise, aim = root(point) - root(last), np.where(root(point) < 1.6, 2.0, REACH + 0.2)
            moved *= np.minimum((aim - root(point)) / np.maximum(rise, 1e-6), 2)[:, None]
            step = np.where(point.finite[:, None], moved, step / 3)
            put(last, point.finite, point[point.finite])
            # Once reversion is complete between visits, nothing changes any more.
            speed = self.objective.own(last)[0].rate.speed(last.x)[:, 0]  # type: ignore[union-attr]
            level = (speed > FAST - 1) & (np.abs(rise) < 0.01) | (speed > FAST) & (rise > 0)
            going = (root(last) < REACH) & ~level
        return join(found)

    def _close_in(self, inside: Points, outside: Points) -> list[Points]:
        """Points near the usual limit, since the profile bends sharply where an SD reaches zero."""
        k, root, found = self.rate, self.root, []
        for _ in range(2):
            wide = (root(inside) < 1.7) & (root(outside) > 2.3)
            inside, outside = inside[wide], outside[wide]
            span = inside.x - outside.x
            back = (root(outside) - 2) * root(outside) / np.abs(outside.gradient * span)[:, k]
            point = self.best_near(outside, outside.x + back.clip(0.1, 0.8)[:, None] * span)
            found.append(point)
            within = root(point) < 2
            put(inside, within, point[within])
            put(outside, ~within, point[~within])
        return found

    @np.errstate(all="ignore")
    def table(self, points: Points) -> np.ndarray:
        """From one problem's top and its other points; see `Ridge`."""
        problem, k = self.objective.problems[points.problem[0]], self.rate
        free = np.arange(len(points.x.T)) != k

        def reported(x: np.ndarray) -> np.ndarray:
            return problem.parameters.report(problem.chart.vector(x), problem.marginal.floor)

        def log_errors(x: np.ndarray, curvature: np.ndarray) -> np.ndarray:
            change = jacobian(reported, x)[..., free]
            solved = np.linalg.solve(curvature[:, free][..., free], change.mT)
            return np.log(np.abs(np.sum(change * solved.mT, axis=-1)) + 1e-200) / 2

        # The scores show how the errors change along the ridge, and the Hessian gives their size.
        errors = log_errors(points.x, self.objective.rough_curvature(points))
        errors += log_errors(points.x[:1], points.curvature[:1]) - errors[0]
        every, offset = np.column_stack([self.root(points), points.x, errors]), points.x[:, k]

        def tabulated(side: int) -> np.ndarray:
            order = np.argsort(distance := side * (offset - offset[0]))
            rows = every[[0, *order[distance[order] > 0]]]
            # An interval reaches past a dip in the profile, to the last point that is high enough.
            rows[:, 0] = np.minimum.accumulate(rows[::-1, 0])[::-1] + 1e-6 * np.arange(len(rows))
            if rows[-1, 0] >= REACH:  # for levels above 99%, it is taken to go on straight
                slope = (rows[-1] - rows[-2]) / (rows[-1, 0] - rows[-2, 0])
                rows = np.vstack([rows, rows[-1] + slope * ROOTS[-1]])
            roots = np.unique(np.minimum([*ROOTS, *rows[:, 0]], min(rows[-1, 0], ROOTS[-1])))
            even = np.transpose([np.interp(roots, rows[:, 0], column) for column in rows.T[1:]])
            x, log_se = np.split(even, 2, axis=1)
            return np.column_stack([side * roots, reported(x), np.exp(log_se)])

        return np.nan_to_num(np.vstack([tabulated(-1)[:0:-1], tabulated(1)]))

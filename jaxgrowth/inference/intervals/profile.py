"""Profile-likelihood intervals.

A parameter is not held, but pulled toward a target by a stiff spring. Wherever it comes to rest,
the other parameters are at their best for that value, so the fit is exactly on the profile. That
treats a coefficient, an SD and a correlation alike, in the optimiser's usual coordinates.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from jaxgrowth.errors import JaxgrowthError, ModelError, listing
from jaxgrowth.inference.intervals.limits import normal_quantile
from jaxgrowth.inference.intervals.wald_tests import find_label
from jaxgrowth.inference.optimise.anchors import Anchors
from jaxgrowth.inference.optimise.ascent import Points
from jaxgrowth.inference.optimise.batches import apply
from jaxgrowth.inference.optimise.convergence import maximise
from jaxgrowth.inference.optimise.objective import Objective
from jaxgrowth.inference.optimise.problem import Problem
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.models.parameterisation import jacobian
from jaxgrowth.progress import report

SLACK = 0.1  # the spring's SD, in standard errors
MAX_STRIDES, MAX_RETREATS = 9, 4
_RANGE = {"sd": (0.0, np.inf), "cor": (-1.0, 1.0)}


class _Quantity(NamedTuple):
    """A parameter, on the scale on which it is profiled."""

    of: Callable[[np.ndarray], np.ndarray]
    """From the vector, keeping a last axis of one."""
    step: float
    """About a standard error."""
    ends: tuple[float, float]
    shown: Callable[[np.ndarray], np.ndarray] = np.asarray
    start: Callable[[np.ndarray, float], np.ndarray] = lambda vector, target: vector.copy()
    """Where to begin a refit, from the vector of one nearby."""


class _Pulled(Objective):
    def __init__(self, fit: Fit, problem: Problem, quantity: _Quantity, target: float) -> None:
        super().__init__([problem], fit.integration, fit.reml)
        self.chart, self.quantity, self.target = problem.chart, quantity, target

    def _stretch(self, x: np.ndarray) -> np.ndarray:
        return (self.quantity.of(self.chart.vector(x)) - self.target) / (SLACK * self.quantity.step)

    def _force(self, x: np.ndarray) -> np.ndarray:
        return apply(jacobian(self._stretch, x).mT, self._stretch(x))

    @np.errstate(all="ignore")
    def at(self, points: Points, x: np.ndarray) -> Points:
        points = super().at(points, x)
        value = points.value - self._stretch(x)[:, 0] ** 2 / 2
        value[np.isnan(value)] = -np.inf
        return points.replace(value=value, gradient=points.gradient - self._force(x))

    def rough_curvature(self, points: Points) -> np.ndarray:
        slope = jacobian(self._stretch, points.x)
        return super().rough_curvature(points) + slope.mT @ slope

    def curvature(self, points: Points) -> np.ndarray:
        steps = np.diag(sizes := 1e-7 * self.chart.scale)
        spring = (self._force(points.x + steps) - self._force(points.x - steps)) / sizes[:, None]
        return super().curvature(points) + (spring + spring.T) / 4


class _Lost(Exception):
    """The profile could not be followed."""


def profile_interval(
    fit: Fit, parameters: str | Sequence[str] | None = None, *, level: float = 0.95
) -> pd.DataFrame:
    """Profile-likelihood intervals, which suit SDs, correlations and rates.

    A limit is where the log-likelihood, maximised over the other parameters, has fallen by half the
    chi-squared quantile. Each takes a few refits.

    Parameters
    ----------
    fit : Fit
        With its data. Under REML there is no profile for a fixed effect.
    parameters : str or list of str, optional
        Labels, as in `Fit.params`. The default is all of them.
    level : float
        The probability of each interval.

    Returns
    -------
    DataFrame
        `estimate`, `lower`, `upper` and `note`, by label. If the likelihood never falls far enough,
        the limit is the end of the parameter's range. If a refit fails it is NaN, and `note` says
        why.

    Examples
    --------
    >>> fit = jg.fit(jg.LMM("t + site"), jg.datasets.two_site(200))
    >>> jg.profile_interval(fit, "sd(Intercept)")[["lower", "upper"]].round(2)
                   lower  upper
    sd(Intercept)    0.9    1.1
    """
    fit.require_converged()
    reach, labels = normal_quantile(level), _labels(fit, parameters)
    problem = Problem.of(fit.data, fit.device, fit.floor)

    @cache
    def limit(label: str, side: int) -> tuple[float, str]:
        # An effect that may have no variance may have any correlation.
        if any(limit(sd, -1)[0] == 0 for sd in _sds_behind(fit, label)):
            return side, ""
        report(f"Profiling {label}")
        try:
            return _limit(fit, problem, _quantity(fit, problem, label), side, reach), ""
        except (_Lost, np.linalg.LinAlgError) as reason:
            return np.nan, f"a refit failed: {reason}"

    rows = []
    for label in labels:
        limits, notes = zip(limit(label, -1), limit(label, 1))
        quantity = _quantity(fit, problem, label)
        below, above = quantity.shown(np.array([-1.0, 1.0]))
        lower, upper = quantity.shown(np.array(limits, float))[:: 1 if below < above else -1]
        rows.append((fit.params[label], lower, upper, notes[0] or notes[1]))
    return pd.DataFrame(rows, index=labels, columns=["estimate", "lower", "upper", "note"])


def _labels(fit: Fit, parameters: str | Sequence[str] | None) -> list[str]:
    every = fit.spec.parameters
    barred = [x for x, kind in zip(every.labels, every.kinds) if fit.reml and kind == "fixed"]
    if parameters is None:
        return [label for label in every.labels if label not in barred]
    names = [parameters] if isinstance(parameters, str) else parameters
    labels = [find_label(fit, name) for name in names]
    if refused := [label for label in labels if label in barred]:
        raise ModelError(
            f"REML has no profile for a fixed effect: {listing(refused)}. Refit with reml=False."
        )
    return labels


def _sds_behind(fit: Fit, label: str) -> list[str]:
    """The SDs of a correlation's two effects. Any other parameter has none."""
    structure = fit.spec.structure
    names = [structure.names[p] for p in structure.layout.random]
    pairs = {f"cor({a},{b})": [f"sd({a})", f"sd({b})"] for a in names for b in names}
    return pairs.get(label, [])


def _quantity(fit: Fit, problem: Problem, label: str) -> _Quantity:
    parameters = fit.spec.parameters
    k = parameters.labels.index(label)
    element, kind = parameters.elements[k], parameters.kinds[k]
    if link := parameters.links[element]:
        se = min(np.sqrt(fit.vector_covariance[element, element]), 1.0)
        ends = (-np.inf, np.inf)
        return _Quantity(lambda v: v[..., [element]], se, ends, lambda x: link.report(x, np))
    step, scale = fit.se[label], problem.guess.scale[parameters.owner[element]]
    # On a boundary the standard error says little about the profile's width.
    if kind == "cor":
        step = np.clip(step, 0.02, 0.3)
    elif kind == "sd":
        step = min(step, scale) if step > 0 else scale / 4
    ends = _RANGE.get(kind, (-np.inf, np.inf))
    quantity = _Quantity(lambda v: parameters.report(v, fit.floor)[..., [k]], step, ends)
    return quantity._replace(start=partial(_turned, fit, label)) if kind == "cor" else quantity


def _turned(fit: Fit, label: str, vector: np.ndarray, target: float) -> np.ndarray:
    """With a correlation at its target, or a stretched spring would get there by crushing an SD."""
    parameters = fit.spec.parameters
    values = dict(zip(parameters.labels, parameters.report(vector, fit.floor)))
    try:
        return parameters.vector(values | {label: target})
    except ModelError:  # the other correlations do not allow it
        return vector.copy()


def _limit(fit: Fit, problem: Problem, quantity: _Quantity, side: int, reach: float) -> float:
    """Where the root of the deviance is `reach`, below the estimate (`side` -1) or above it."""
    estimate, end = float(quantity.of(fit.vector)[0]), quantity.ends[side > 0]
    if abs(end - estimate) < 1e-9 * quantity.step:
        return end
    chart, anchors = problem.chart, Anchors.of(problem)

    def penalised(loglik: float, vector: np.ndarray) -> float:
        return loglik - float(anchors.penalty(chart, chart.coordinates(vector), vector).value)

    vectors, profile = {estimate: fit.vector}, [(0.0, estimate)]

    @cache
    def excess(target: float) -> float:
        if target == estimate:
            return -reach
        start = quantity.start(vectors[min(vectors, key=lambda x: abs(x - target))], target)
        # An SD of zero is stationary, and would stay there however hard it was pulled.
        stuck = [k for k in problem.parameters.roots if start[k] == 0]
        start[stuck] = 0.1 * problem.chart.scale[stuck]
        optimum = maximise(_Pulled(fit, problem, quantity, target), [start])
        if optimum.failure[0]:
            raise _Lost(optimum.failure[0])
        (found,) = optimum.points.detail
        vectors[target] = found.evaluation.vector
        fall = penalised(fit.loglik, fit.vector) - penalised(found.loglik, vectors[target])
        if fall < -0.1:
            raise JaxgrowthError(
                f"The profile rises {-fall:.2f} above the fit, which is therefore only a local "
                "maximum. Simplify the model."
            )
        profile.append((np.sqrt(2 * max(fall, 0)), float(quantity.of(vectors[target])[0])))
        miss = profile[-1][0] - reach
        return miss if abs(miss) > 0.02 else 0.0  # near enough to interpolate

    inside, stride, strides, retreats = estimate, (1 + SLACK**2) * reach * quantity.step, 0, 0
    while strides < MAX_STRIDES and inside != end:
        target = float(np.clip(inside + side * stride, *quantity.ends))
        try:
            beyond = excess(target) >= 0
        except _Lost:
            # Far past the limit the model can be degenerate, which need not matter.
            if (retreats := retreats + 1) > MAX_RETREATS:
                raise
            stride = abs(target - inside) / 3
            continue
        if beyond:
            brentq(excess, inside, target, xtol=1e-3 * quantity.step, maxiter=20, disp=False)
            (r0, v0), (r1, v1) = sorted(profile, key=lambda point: abs(point[0] - reach))[:2]
            return float(np.clip(v0 + (v1 - v0) * (reach - r0) / (r1 - r0), *quantity.ends))
        inside, stride, strides = target, stride * (2 if strides else 1), strides + 1
    if retreats and inside != end:
        raise _Lost("the profile could not be followed far enough")
    return end

"""Profile-likelihood intervals.

A parameter is not held, but pulled toward a target by a stiff spring. Wherever it comes to rest,
the other parameters are at their best for that value, so the fit is exactly on the profile. That
treats a coefficient, an SD and a correlation alike, in the optimiser's usual coordinates.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from jaxgrowth.engine.marginal import Effort
from jaxgrowth.errors import JaxgrowthError, ModelError, listing
from jaxgrowth.inference.contrasts import find_label
from jaxgrowth.inference.objective import Objective, Point
from jaxgrowth.inference.optimiser import maximise
from jaxgrowth.inference.result import Fit, normal_quantile
from jaxgrowth.models.parameters import jacobian
from jaxgrowth.progress import report

SLACK = 0.1  # the spring's SD, in standard errors
MAX_DOUBLINGS = 7
_RANGE = {"sd": (0.0, np.inf), "cor": (-1.0, 1.0)}


class _Quantity(NamedTuple):
    """A parameter, on the scale on which it is profiled."""

    of: Callable[[np.ndarray], np.ndarray]
    """From the vector, keeping a last axis of one."""
    step: float
    """About a standard error."""
    ends: tuple[float, float]
    shown: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False, kw_only=True)
class _Pulled(Objective):
    quantity: _Quantity
    target: float

    def _stretch(self, x: np.ndarray) -> np.ndarray:
        return (self.quantity.of(self.chart.vector(x)) - self.target) / (SLACK * self.quantity.step)

    def _force(self, x: np.ndarray) -> np.ndarray:
        return self._stretch(x) @ jacobian(self._stretch, x)

    def at(self, x: np.ndarray, effort: Effort, near: Point | None) -> Point:
        point = super().at(x, effort, near)
        with np.errstate(all="ignore"):
            value = point.value - self._stretch(x)[0] ** 2 / 2
            return point._replace(value=value, gradient=point.gradient - self._force(x))

    def rough_curvature(self, point: Point) -> np.ndarray:
        slope = jacobian(self._stretch, point.x)
        return super().rough_curvature(point) + slope.T @ slope

    def curvature(self, point: Point) -> np.ndarray:
        steps = 1e-7 * self.chart.scale
        changes = [self._force(point.x + d) - self._force(point.x - d) for d in np.diag(steps)]
        spring = np.array(changes) / (2 * steps[:, None])
        return super().curvature(point) + (spring + spring.T) / 2


class _Lost(Exception):
    """The profile could not be followed."""


def profile_interval(
    fit: Fit, parameters: str | Sequence[str] | None = None, *, level: float = 0.95
) -> pd.DataFrame:
    """`estimate, lower, upper, note` for the labelled `parameters`, or for all of them.

    A limit is where the log-likelihood, maximised over the other parameters, has fallen by half
    the chi-squared quantile. If it never falls so far, the limit is the end of the parameter's
    range. If a refit fails, the limit is NaN and `note` says why. Each limit takes a few refits.
    """
    fit.require_converged()
    reach, labels = normal_quantile(level), _labels(fit, parameters)
    objective = replace(Objective.build(fit.data, fit.device, fit.floor), reml=fit.reml)
    rows = []
    for label in labels:
        quantity, limits, notes = _quantity(fit, objective, label), [], []
        for side in (-1, 1):
            report(f"Profiling {label}")
            try:
                limits.append(_limit(fit, objective, quantity, side, reach))
            except _Lost as reason:
                limits.append(np.nan)
                notes.append(str(reason))
        below, above = quantity.shown(np.array([-1.0, 1.0]))
        lower, upper = quantity.shown(np.array(limits))[:: 1 if below < above else -1]
        rows.append((fit.params[label], lower, upper, "; ".join(dict.fromkeys(notes))))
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


def _quantity(fit: Fit, objective: Objective, label: str) -> _Quantity:
    parameters = fit.spec.parameters
    k = parameters.labels.index(label)
    element, kind = parameters.elements[k], parameters.kinds[k]
    if element < parameters.n_terms and (link := fit.spec.structure.terms[element].link):
        se = min(np.sqrt(fit.vector_covariance[element, element]), 1.0)
        ends = (-np.inf, np.inf)
        return _Quantity(lambda v: v[..., [element]], se, ends, lambda x: link.report(x, np))
    step, scale = fit.se[label], objective.guess.scale[parameters.owner[element]]
    # On a boundary the standard error says little about the profile's width.
    if kind == "cor":
        step = np.clip(step, 0.02, 0.3)
    elif kind == "sd":
        step = min(step, scale) if step > 0 else scale / 4
    ends = _RANGE.get(kind, (-np.inf, np.inf))
    return _Quantity(lambda v: parameters.report(v, fit.floor)[..., [k]], step, ends, lambda x: x)


def _limit(fit: Fit, objective: Objective, quantity: _Quantity, side: int, reach: float) -> float:
    """Where the root of the deviance is `reach`, below the estimate (`side` -1) or above it."""
    estimate, end = float(quantity.of(fit.vector)[0]), quantity.ends[side > 0]
    if np.isnan(quantity.step) or abs(end - estimate) < 1e-9 * quantity.step:
        return end  # it is there already, or is a correlation with an effect of no variance
    settings = {field.name: getattr(objective, field.name) for field in fields(objective)}
    vectors, profile = {estimate: fit.vector}, [(0.0, estimate)]

    @cache
    def excess(target: float) -> float:
        if target == estimate:
            return -reach
        start = vectors[min(vectors, key=lambda known: abs(known - target))].copy()
        # An SD of zero is stationary, and would stay there however hard it was pulled.
        stuck = [k for k in objective.parameters.roots if start[k] == 0]
        start[stuck] = 0.1 * objective.chart.scale[stuck]
        pulled = _Pulled(**settings, quantity=quantity, target=target)
        optimum = maximise(pulled, start, fit.integration)
        if optimum.failure:
            raise _Lost(f"a refit failed: {optimum.failure}")
        fall = fit.loglik - optimum.point.loglik
        if fall < -0.1:
            raise JaxgrowthError(
                f"The profile rises {-fall:.2f} above the fit, which is therefore only a local "
                "maximum. Simplify the model."
            )
        vectors[target] = pulled.chart.vector(optimum.point.x)
        profile.append((np.sqrt(2 * max(fall, 0)), float(quantity.of(vectors[target])[0])))
        miss = profile[-1][0] - reach
        return miss if abs(miss) > 0.02 else 0.0  # near enough to interpolate

    inside = estimate
    for doubling in range(MAX_DOUBLINGS):
        distance = (1 + SLACK**2) * reach * quantity.step * 2**doubling
        target = float(np.clip(estimate + side * distance, *quantity.ends))
        if excess(target) >= 0:
            brentq(excess, inside, target, xtol=1e-3 * quantity.step, maxiter=20, disp=False)
            (r0, v0), (r1, v1) = sorted(profile, key=lambda point: abs(point[0] - reach))[:2]
            return float(np.clip(v0 + (v1 - v0) * (reach - r0) / (r1 - r0), *quantity.ends))
        inside = target
    return end

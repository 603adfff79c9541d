"""One model fitted to every child separately."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.blocks import Packed, pack
from jaxgrowth.engine.likelihood.separate import Profile, profile
from jaxgrowth.engine.runtime import devices_for, spread
from jaxgrowth.errors import ModelError, listing
from jaxgrowth.inference.optimise.ascent import Points, Surface, climb, newton_step
from jaxgrowth.inference.optimise.batches import diagonal, stack
from jaxgrowth.models.base import Model
from jaxgrowth.models.specification import Bound, bind, check_arguments

TOO_FEW = "too few visits"
FLAT = 0.01
"""A curvature that leaves the log of a rate with a standard error of 10: it has no upper bound."""
ENOUGH = 1e-10  # the gain at which a child has converged
GRID = 28
DIFFERENCE = 1e-5


def fit_each(model: Model, cohort: Cohort, *, device: str = "auto") -> pd.DataFrame:
    """Fit a model to every child alone, by maximum likelihood.

    Parameters
    ----------
    model : SDE or LMM
        Any but GrowthSDE. Every parameter is the child's own, so `random` adds nothing. An SDE
        conditions on the first visit and has no measurement error, since one child can identify
        neither.
    cohort : Cohort
        The visits.
    device : {"auto", "cpu", "gpu"}
        Where to compute. "auto" takes a GPU if JAX has one and the cohort is large.

    Returns
    -------
    DataFrame
        By id: the parameters, `se(parameter)` for each, `loglik`, `aic`, `bic`, `n_visits`,
        `n_left_out`, `converged` and `status`. A child that cannot be fitted has the reason as its
        status, and no estimates.

    Examples
    --------
    >>> each = jg.fit_each(jg.OU(), jg.datasets.two_site(200))
    >>> each[["alpha", "beta", "status"]].head(2).round(1)
        alpha  beta     status
    id
    1     9.9  -0.5  converged
    2     3.1  -0.6  converged
    """
    check_arguments(model, cohort)
    if model.error_parameters:
        raise ModelError(
            "One child's visits cannot tell measurement error from diffusion. Leave "
            "measurement_error out, or use `fit` on the whole cohort."
        )
    bound = bind(model.for_one_child(), replace(cohort, cluster=None))
    if traits := [term.label for term in bound.spec.structure.terms if term.column]:
        raise ModelError(
            f"One child's visits cannot identify {listing(traits)}, which is constant within a "
            "child. Remove it, and compare the children's estimates afterwards."
        )
    n_terms = bound.cohort.counts - bound.spec.model.first_visit_rule.conditioned
    size = bound.spec.parameters.size
    with np.errstate(all="ignore"):
        found, reasons = _Children(bound, device).maximise()
        status = np.select([n_terms < size, *reasons.values()], [TOO_FEW, *reasons], "converged")  # type: ignore[arg-type]
        fitted, columns = status == "converged", _estimates(bound, found)
        columns["loglik"] = found.loglik
        columns["aic"] = 2 * size - 2 * found.loglik
        columns["bic"] = np.log(n_terms) * size - 2 * found.loglik
    numbers = {name: np.where(fitted, values, np.nan) for name, values in columns.items()}
    frame = pd.DataFrame(numbers, index=bound.cohort.ids).reindex(cohort.ids)

    def for_all(values: np.ndarray, absent: object) -> pd.Series:
        return pd.Series(values, bound.cohort.ids).reindex(cohort.ids, fill_value=absent)

    used = for_all(bound.cohort.counts, 0)
    frame = frame.assign(n_visits=used, n_left_out=cohort.counts - used)
    return frame.assign(converged=for_all(fitted, False), status=for_all(status, TOO_FEW))


class _Children(Surface):
    """Each child is a problem, whose shape parameters are `centre + unit * sinh(x)`."""

    def __init__(self, bound: Bound, device: str) -> None:
        cohort, structure, t = bound.cohort, bound.spec.structure, bound.visits.features[0]
        self.layout, ones = structure.layout, np.ones(cohort.n_children)
        self.free_noise = np.bool_(any(x.parameter == self.layout.noise for x in structure.terms))
        self.blocks = pack(bound.visits, devices_for(device, cohort.n_children))
        self.centre, self.unit = np.zeros((2, len(ones), n_shape := self.layout.n_shape))
        self.span = np.outer([-4, 4], ones)
        if n_shape and cohort.counts.max() > 1:
            guess = bound.spec.model.guess(structure, cohort, bound.visits.features)
            self.centre[:], self.unit[:] = guess.mean[:n_shape], guess.scale[:n_shape]
        if (rate := structure.rate) and rate.sign:
            # From mildly explosive to a rate that forgets everything within the shortest gap.
            gaps, length = np.diff(t, append=np.inf), t[cohort.last] - t[cohort.first]
            gaps[cohort.last] = np.inf
            shortest = np.minimum.reduceat(gaps, cohort.first)
            self.centre[:, 0], self.unit[:, 0] = 0, 1 / (rate.factor * length)
            self.span[0], self.span[1] = -2, np.arcsinh(30 * length / shortest)
        elif rate:
            self.unit[:, 0], self.span = 1, self.span / 2

    def profiles(self, who: np.ndarray, x: np.ndarray) -> Profile:
        """Of the children `who`, at `x` `[point, child, shape]`. Arrays lead with points."""
        place = np.full(len(self.centre), -1)
        place[who], shape = np.arange(len(who)), self.centre[who] + self.unit[who] * np.sinh(x)
        blocks = [packed for packed in self.blocks if (place[packed.children] >= 0).any()]

        def one(packed: Packed) -> Profile:
            own = shape[:, place[packed.children]].mT
            return stack([profile(self.layout, s, packed.block, self.free_noise) for s in own])

        lanes = np.concatenate([packed.children for packed in blocks])
        lane = np.empty(len(place), int)
        lane[lanes] = np.arange(len(lanes))
        return jax.tree.map(lambda *a: np.concatenate(a, -1)[..., lane[who]], *spread(one, blocks))

    def _expand(self, who: np.ndarray, x: np.ndarray) -> tuple[Profile, np.ndarray, np.ndarray]:
        """The profiles at `x` and a small step along each axis, the gradient and the curvature."""
        near = x + DIFFERENCE * np.eye(len(x.T) + 1, len(x.T), -1)[:, None]
        found = self.profiles(who, near)
        gradients = found.gradient.mT * self.unit[who] * np.cosh(near)
        curvature = (gradients[0] - gradients[1:]).swapaxes(0, 1) / DIFFERENCE
        return found, gradients[0], np.nan_to_num(curvature + curvature.mT, posinf=0, neginf=0) / 2

    def at(self, points: Points, x: np.ndarray) -> Points:
        found, gradient, curvature = self._expand(points.problem, x)
        roots, axes = np.linalg.eigh(curvature)
        value = np.where(np.isfinite(found.loglik[0]), found.loglik[0], -np.inf)
        definite = axes * np.maximum(np.abs(roots), 1e-4)[:, None] @ axes.mT
        return points.replace(x=x, value=value, gradient=gradient, curvature=definite)

    def reach(self, points: Points) -> np.ndarray:
        return np.ones_like(points.x)

    def revised(self, before: Points, after: Points, far: np.ndarray) -> np.ndarray:
        return after.curvature

    def maximise(self) -> tuple[Profile, dict[str, np.ndarray]]:
        """Each child's best fit, and by reason those that failed. NaN passes none of the checks."""
        points = Points.unevaluated(np.zeros_like(self.centre))
        if self.layout.n_shape:
            # Irregular visits can give the likelihood several peaks, so the start is from a grid.
            (low, high), first = self.span, np.eye(1, self.layout.n_shape)
            grid = np.linspace(low, high, GRID)[..., None] * first
            values = np.nan_to_num(self.profiles(points.problem, grid).loglik, nan=-np.inf)
            points = climb(self, self.at(points, grid[values.argmax(0), points.problem]), ENOUGH)[0]
        found, _, curvature = self._expand(points.problem, points.x)
        least = np.linalg.eigvalsh(curvature).min(1, initial=np.inf)
        slopes = (found.estimates[1:] - found.estimates[0]).T / DIFFERENCE
        best = jax.tree.map(lambda array: array[0], found)
        from_shape = diagonal(slopes @ np.linalg.solve(points.curvature, slopes.mT)).T
        return replace(best, variances=best.variances + from_shape), {
            "terms are collinear at these visits": ~(best.inflation < 1e11),
            "no variation about the fit": ~(best.unexplained > 1e-12),
            "flat likelihood": points.finite & (np.abs(least) <= FLAT),
            "did not converge": ~((newton_step(self, points)[1] <= ENOUGH) & (least > 0)),
        }


def _estimates(bound: Bound, found: Profile) -> dict[str, np.ndarray]:
    structure, estimates, errors = bound.spec.structure, {}, {}
    for term, link in zip(structure.terms, bound.spec.parameters.links):
        # The complex step carries the error through each change of scale.
        value = found.estimates[term.parameter] + 1e-30j * np.sqrt(found.variances[term.parameter])
        if structure.parameters[term.parameter].link == "square":
            value = np.exp(2 * value)
        value = link.report(value, np) if link else value
        estimates[term.label], errors[f"se({term.label})"] = value.real, np.abs(value.imag) * 1e30
    return estimates | errors

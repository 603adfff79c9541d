"""Priors: defaults that follow the data's scale, and the user's replacements by label.

They are over *elements*: the engine's vector, with each effect's SD in place of its diagonal entry
of the Cholesky factor, and a correlation in place of each other entry.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from equinox import Module, field
from jax import Array

from jaxgrowth.errors import ModelError, unknown
from jaxgrowth.inference.bayes.priors.support import support
from jaxgrowth.inference.optimise.anchors import declared_precision
from jaxgrowth.inference.optimise.batches import inverse
from jaxgrowth.inference.optimise.problem import Problem
from jaxgrowth.models.parameters import Link

# Widths, in units of the model's guess at how far each parameter differs between children.
LINEAR_WIDTH = 4.0
NONLINEAR_WIDTH = 6.0
RATE_EFFECT_WIDTH = 2.0
SD_WIDTH = 2.5
ERROR_WIDTH = 5.0
RATE_SD = 1.25  # on a nearly logarithmic scale
DEGREES_OF_FREEDOM = 3


class Priors(Module):
    """Arrays are by element. Correlations that are not replaced are uniform where possible."""

    normal: Any
    """The elements that are jointly normal, once `warp` has been applied."""
    centre: Any
    whitener: Any
    """The inverse of the Cholesky factor of their covariance."""
    half: Any
    """The elements with a half-t prior."""
    half_scale: Any
    low: Any
    high: Any
    rate_weights: Any
    """These times the elements give the reversion rate at the mean covariates."""
    rate_unit: Any
    replaced: list[Any]
    replaced_at: tuple[tuple[int, Link | None], ...] = field(static=True)
    rate: int | None = field(static=True)
    """The element whose default is on a nearly logarithmic scale, if there is one."""

    def warp(self, elements: Any, xp: Any = np) -> Any:
        """With the mean rate on the scale on which it is normal. It maps over leading axes."""
        if self.rate is None:
            return elements
        rate = xp.arcsinh(elements @ self.rate_weights / self.rate_unit)
        return xp.where(np.arange(len(self.low)) == self.rate, rate[..., None], elements)

    def log_density(self, elements: Array) -> Array:
        """Up to a constant."""
        warped = self.warp(elements, jnp)
        total = -jnp.sum((self.whitener @ (warped[self.normal] - self.centre)) ** 2) / 2
        if self.rate is not None:
            total -= jnp.log(jnp.cosh(warped[self.rate]))
        squares = (elements[self.half] / self.half_scale) ** 2 / DEGREES_OF_FREEDOM
        total -= (DEGREES_OF_FREEDOM + 1) / 2 * jnp.log1p(squares).sum()
        for distribution, (k, link) in zip(self.replaced, self.replaced_at):
            value = elements[k]
            if link:
                value, slope = jax.value_and_grad(link.report)(value, jnp)
                total += jnp.log(jnp.abs(slope))
            total += distribution.log_prob(value)
        return total

    @property
    def covariance(self) -> np.ndarray:
        """Of the `normal` elements."""
        root = np.linalg.inv(self.whitener)
        return root @ root.T


def make_priors(problem: Problem, given: Mapping[str, Any] | None) -> Priors:
    """The defaults, with those in `given` replaced and independent of the rest."""
    parameters, guess, chart = problem.parameters, problem.guess, problem.chart
    structure, size, is_term = parameters.structure, parameters.size, parameters.is_term
    # A rate's own limit is for prediction: the likelihood lets it pass through zero.
    limited = np.array([p.sign > 0 and p.rank > 0 for p in structure.parameters])[parameters.owner]
    positive = limited & is_term & (parameters.slot_map.column == 0)
    positive[parameters.roots] = True
    low, high = np.where(positive, 0.0, -np.inf), np.full(size, np.inf)

    default, replaced, replaced_at = np.ones(size, bool), [], []
    for label, distribution in _checked(given, parameters.labels).items():
        k = int(parameters.elements[parameters.labels.index(label)])
        link = parameters.links[k]
        ends = _support(label, distribution, link)
        low[k], high[k], default[k] = max(low[k], ends[0]), min(high[k], ends[1]), False
        reach = np.inf if is_term[k] or positive[k] else 1
        if not max(low[k], -reach) < min(high[k], reach):
            raise ModelError(f"The prior for {label} rules out every value that it can take.")
        replaced.append(jax.tree.map(_in_float64, distribution))
        replaced_at.append((k, link))

    centre, covariance = problem.origin.copy(), _covariance(problem)
    rate, weights, unit = None, np.zeros(size), 1.0
    if chart.rate and chart.rate.warped and default[chart.rate.element]:
        rate, (unit,) = chart.rate.element, chart.rate.unit
        weights = chart.rate.centring + np.eye(size)[rate]
        covariance[rate] = covariance[:, rate] = 0
        centre[rate], covariance[rate, rate] = np.arcsinh(centre[rate] / unit), RATE_SD**2
    normal, half = np.flatnonzero(default & is_term & ~positive), np.flatnonzero(default & positive)
    return Priors(
        normal=normal,
        centre=centre[normal],
        whitener=np.linalg.inv(np.linalg.cholesky(covariance[np.ix_(normal, normal)])),
        half=half,
        half_scale=(guess.scale[parameters.owner] * np.where(is_term, ERROR_WIDTH, SD_WIDTH))[half],
        low=low,
        high=high,
        rate_weights=weights,
        rate_unit=np.float64(unit),
        replaced=replaced,
        replaced_at=tuple(replaced_at),
        rate=rate,
    )


def _checked(given: Mapping[str, Any] | None, labels: list[str]) -> dict[str, Any]:
    from numpyro.distributions import Distribution

    if not isinstance(given or {}, Mapping):
        raise ModelError("priors maps labels to distributions, as in {'beta': dist.Normal(0, 1)}.")
    for label, distribution in (given or {}).items():
        if label not in labels:
            raise ModelError(unknown("parameter", label, labels))
        if not isinstance(distribution, Distribution):
            raise ModelError(
                f"The prior for {label} must be a NumPyro distribution, as in dist.Normal(0, 1), "
                f"not {type(distribution).__name__}."
            )
        if distribution.shape() or distribution.support.is_discrete:
            raise ModelError(f"The prior for {label} must be for one continuous number.")
    return {label: given[label] for label in labels if given and label in given}


def _in_float64(leaf: Any) -> np.ndarray:
    array = np.asarray(leaf)
    return array.astype(float) if array.dtype.kind in "fiu" else array


def _support(label: str, distribution: Any, link: Link | None) -> np.ndarray:
    """The ends of a prior's support, on the element's scale."""
    try:
        ends = support(distribution)
    except ModelError as fault:
        raise ModelError(f"The prior for {label} {fault}.") from None
    if link is None:
        return np.array(ends, float)
    with np.errstate(all="ignore"):
        possible = np.sort(link.report(np.array([-np.inf, np.inf]), np))
        return np.sort(link.unbound(np.clip(np.array(ends, float), *possible), np))


def _covariance(problem: Problem) -> np.ndarray:
    """Of the terms. Each group's is a multiple of the inverse of its design's mean square.

    That limits what the terms do together to a child, whatever the covariates' units and origins.
    """
    parameters, guess, bound = problem.parameters, problem.guess, problem.bound
    layout, owner = bound.spec.layout, parameters.owner[: parameters.n_terms]
    design = bound.covariates[parameters.slot_map.column[: parameters.n_terms]]
    covariance = np.zeros((parameters.size, parameters.size))
    for parameter in set(owner) - set(layout.linear):
        terms = np.flatnonzero(owner == parameter)
        width = NONLINEAR_WIDTH if parameter < layout.linear.start else LINEAR_WIDTH
        width = RATE_EFFECT_WIDTH if parameter == 0 and layout.rate_sign else width
        square = design[terms] @ design[terms].T / design.shape[1]
        covariance[np.ix_(terms, terms)] = inverse(square / (width * guess.scale[parameter]) ** 2)
    if len(terms := np.flatnonzero(parameters.anchored & parameters.is_term)):
        anchored = np.ix_(terms, terms)  # whose priors are the anchors of a fit
        covariance[anchored] = inverse(declared_precision(problem)[anchored])

    terms = np.flatnonzero(np.isin(owner, layout.linear))
    if len(terms) == 0:
        return covariance
    model, structure, spread = bound.spec.model, bound.spec.structure, np.std(bound.visits.values)
    basis = model.mean_basis(structure, bound.visits.features)
    basis = basis / model.basis_units(basis, guess, structure, float(spread))[:, None]
    square, curve = np.zeros((len(terms), len(terms))), owner[terms] - layout.linear.start
    for k in set(curve):
        by_child = np.add.reduceat(basis * basis[k], bound.cohort.first, axis=1)
        square[curve == k] = design[terms[curve == k]] @ (design[terms] * by_child[curve]).T
    square *= structure.same_outcome(curve)
    block = LINEAR_WIDTH**2 * inverse(square / bound.cohort.n_visits, 1e-13)
    # A drift that holds the data's level grows with the rate, which is only guessed.
    following = 2 * guess.rate_power[owner[terms]] * problem.origin[terms]
    covariance[np.ix_(terms, terms)] = block + np.outer(following, following)
    return covariance


def describe(priors: Priors, problem: Problem) -> dict[str, str]:
    """Each parameter's own prior, in words and by label."""
    parameters = problem.parameters
    words = ["Uniform(-1, 1)"] * parameters.size
    for k, centre, sd in zip(priors.normal, priors.centre, np.sqrt(np.diag(priors.covariance))):
        words[k] = f"Normal({centre + 0:.3g}, {sd:.3g})"
        if k == priors.rate:
            words[k] = f"{priors.rate_unit:.3g} sinh({words[k]}) at the mean covariates"
        elif link := parameters.links[k]:
            low, high = np.sort(link.report(centre + np.array([-1.96, 1.96]) * sd, np))
            words[k] = f"Transformed normal, with 95% from {low:.3g} to {high:.3g}"
    for k, scale in zip(priors.half, priors.half_scale):
        words[k] = f"Half-t({DEGREES_OF_FREEDOM}, {scale:.3g})"
    for distribution, (k, _) in zip(priors.replaced, priors.replaced_at):
        values = (getattr(distribution, name, None) for name in distribution.arg_constraints)
        shown = [f"{float(x):.3g}" for x in values if x is not None and not np.ndim(x)]
        detail = f"({', '.join(shown)})" if shown else " from {:.3g} to {:.3g}"
        words[k] = f"{type(distribution).__name__}{detail.format(*support(distribution))}, as given"
    return {label: words[k] for label, k in zip(parameters.labels, parameters.elements)}


def conflicts(priors: Priors, elements: np.ndarray) -> np.ndarray:
    """The elements that lie far out in their default normal priors."""
    distance = priors.warp(elements)[priors.normal] - priors.centre
    return priors.normal[np.abs(distance) > 3 * np.sqrt(np.diag(priors.covariance))]

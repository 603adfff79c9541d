"""Unbounded coordinates for the sampler, in which the posterior is nearly normal.

Each point stands for one set of labelled values, so the vector's sign symmetries are gone.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from equinox import Module, field
from jax import Array
from scipy.special import expit, logit

from jaxgrowth.inference.bayes.priors.densities import Priors
from jaxgrowth.inference.optimise.problem import Problem
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.models.parameterisation import Parameterisation

Entries = tuple[tuple[int, int], ...]


class Correlations(NamedTuple):
    """Lists are by free entry of the Cholesky factor."""

    factor: list[Any]
    values: list[Any]
    """The correlations, with 1 on the diagonal."""
    log_width: Any
    """Of the intervals in which they were placed: the Jacobian."""


def correlate(
    entries: Entries, shares: Sequence[Any], low: Any, high: Any, xp: Any
) -> Correlations:
    """Place each correlation at a share of the interval that its limits and those before allow."""
    factor: dict[tuple[int, int], Any] = {}
    values, log_width = [], 0.0
    left = dict.fromkeys((i for i, _ in entries), xp.ones_like(shares[0]))
    for k, (i, j) in enumerate(entries):
        if i == j:
            factor[i, i] = xp.sqrt(left[i])
            values.append(xp.ones_like(shares[0]))
            continue
        implied = sum(factor[i, m] * factor[j, m] for m in range(j) if (j, m) in factor)
        reach = factor[j, j] * xp.sqrt(left[i])
        least, most = xp.maximum(implied - reach, low[k]), xp.minimum(implied + reach, high[k])
        values.append(least + (most - least) * shares[k])
        factor[i, j] = (values[-1] - implied) / factor[j, j]
        left[i] = left[i] - factor[i, j] ** 2
        log_width = log_width + xp.log(most - least)
    return Correlations([factor[entry] for entry in entries], values, log_width)


def diagonal_of(entries: Entries) -> np.ndarray:
    """For each entry, the position of the diagonal entry of its row."""
    return np.array([entries.index((i, i)) for i, _ in entries], int)


def is_correlation(entries: Entries, size: int) -> np.ndarray:
    """By element."""
    return np.array([False] * (size - len(entries)) + [i != j for i, j in entries], bool)


class Located(NamedTuple):
    vector: Any
    elements: Any
    log_prior: Any
    """The prior's density over the coordinates."""


class Space(Module):
    """A coordinate is free, or leaves one limit along a softplus, or lies between two.

    As in fitting, the rate is on a nearly logarithmic scale, and what follows it is divided out.
    """

    priors: Priors
    scale: Any
    power: Any
    log_power: Any
    centring: Any
    unit: Any
    reference: Any
    """The rate at which nothing is divided out."""
    entries: Entries = field(static=True)
    rate: int | None = field(static=True)

    def _limits(self, xp: Any) -> tuple[Any, Any, Any, Any]:
        """Which elements are free and which have two limits; their edges, and steps from there."""
        below, above = xp.isfinite(self.priors.low), xp.isfinite(self.priors.high)
        low, high = xp.where(below, self.priors.low, 0), xp.where(above, self.priors.high, 0)
        step = xp.where(above, xp.where(below, high - low, -self.scale), self.scale)
        return ~below & ~above, below & above, xp.where(below, low, high), step

    def _follow(self, rate: Any, free: Any, between: Any, xp: Any) -> tuple[Any, Any]:
        """What the rate adds to each element, and the log of what it multiplies it by."""
        speed = xp.log(xp.hypot(rate, self.unit) / self.reference)
        return self.log_power * speed * free, self.power * speed * ~between

    def locate(self, x: Array) -> Located:
        free, between, edge, step = self._limits(jnp)
        rising, falling = jax.nn.log_sigmoid(x), jax.nn.log_sigmoid(-x)
        moved = step * jnp.where(free, x, jnp.where(between, jnp.exp(rising), -falling))
        log_slope = jnp.where(free, 0, rising + falling * between)
        elements = edge + moved
        if (k := self.rate) is not None:
            rate = jnp.where(free[k], self.unit * jnp.sinh(x[k]), elements[k])
            shift, stretch = self._follow(rate, free, between, jnp)
            elements = edge + moved * jnp.exp(stretch) + shift
            elements = elements.at[k].set(rate - elements @ self.centring)
            log_slope = (log_slope + stretch).at[k].add(jnp.log(jnp.cosh(x[k] * free[k])))
        paired = is_correlation(self.entries, len(x))
        log_prior = jnp.where(paired, rising + falling, log_slope).sum()
        vector = elements
        if paired.any():
            rest = slice(len(x) - len(self.entries), None)
            limits = self.priors.low[rest], self.priors.high[rest]
            placed = correlate(self.entries, list(jnp.exp(rising[rest])), *limits, jnp)
            sds = elements[rest][diagonal_of(self.entries)]
            vector = elements.at[rest].set(sds * jnp.stack(placed.factor))
            elements = jnp.where(paired, elements.at[rest].set(jnp.stack(placed.values)), elements)
            log_prior += placed.log_width
        return Located(vector, elements, log_prior + self.priors.log_density(elements))

    def near(self, vector: np.ndarray, parameters: Parameterisation) -> np.ndarray:
        """Coordinates close to a fit's `vector`, but off any boundary."""
        free, between, edge, step = self._limits(np)
        first = len(vector) - len(self.entries)
        is_error = parameters.with_role("error")
        elements = vector * np.where(is_error & (vector[np.argmax(is_error)] < 0), -1, 1)
        elements[parameters.cluster] = np.abs(elements[parameters.cluster])
        factor = np.zeros((len(self.entries),) * 2)
        for entry, value in zip(self.entries, vector[first:]):
            factor[entry] = value
        factor *= np.where(np.diag(factor) < 0, -1, 1)
        elements[first:] = [np.linalg.norm(factor[i]) for i, _ in self.entries]
        moved = elements - edge
        if (k := self.rate) is not None:
            rate = elements[k] + elements @ self.centring
            rate = np.clip(rate, self.priors.low[k], self.priors.high[k])
            shift, stretch = self._follow(rate, free, between, np)
            moved = (moved - shift) * np.exp(-stretch)
        ratio = moved / step
        clear = np.maximum(ratio, 0.3)
        softplus = clear + np.log(-np.expm1(-clear))
        x = np.where(free, ratio, np.where(between, logit(np.clip(ratio, 1e-4, 0.99)), softplus))
        if k is not None and free[k]:
            x[k] = np.arcsinh(rate / self.unit)
        for position, (i, j) in enumerate(self.entries, first):
            if i != j:
                partial = factor[i, j] / (np.linalg.norm(factor[i, j:]) or 1)
                x[position] = 2 * np.arctanh(np.clip(partial, -0.95, 0.95))
        return self._with_room(x)

    def _with_room(self, x: np.ndarray) -> np.ndarray:
        """`x`, with other correlations if its own leave a later one no value within its limits."""
        paired, first = is_correlation(self.entries, len(x)), len(x) - len(self.entries)
        if not paired.any():
            return x
        others = np.random.default_rng(0).logistic(size=(len(self.entries), 4096))
        tries = np.column_stack([x[first:], others])
        limits = self.priors.low[first:], self.priors.high[first:]
        with np.errstate(all="ignore"):
            room = correlate(self.entries, list(expit(tries)), *limits, np).log_width
        best = 0 if np.isfinite(room[0]) else np.argmax(np.nan_to_num(room, nan=-np.inf))
        return np.where(paired, np.append(x[:first], tries[:, best]), x)


def make_space(problem: Problem, priors: Priors, fit: Fit | None = None) -> Space:
    chart, parameters = problem.chart, problem.parameters
    scale, zero = chart.scale.copy(), np.zeros(parameters.size)
    # An SD's coordinate turns from logarithmic to linear about where the data can tell it from 0.
    se = fit.se.to_numpy()[np.argsort(parameters.elements)] if fit else scale
    roots = parameters.roots[se[parameters.roots] > 0]
    scale[roots] = np.minimum(se[roots], scale[roots])
    entries = parameters.structure.layout.entries
    if not ((rate := chart.rate) and rate.warped):
        return Space(priors, scale, zero, zero, zero, np.float64(1), np.float64(1), entries, None)

    k, unit = rate.element, rate.unit[0]
    free = np.isinf(priors.low[k]) and np.isinf(priors.high[k])
    power, reference = rate.power.copy(), unit * np.cosh(rate.guess[0])
    power[k], scale[k] = 0, reference
    if fit:
        fitted = np.hypot(fit.vector[k] + fit.vector @ rate.centring, unit) / reference
        scale[roots] /= np.clip(fitted, 0.1, 10) ** power[roots]
    centring = rate.centring * free
    return Space(priors, scale, power, rate.log_power, centring, unit, reference, entries, k)

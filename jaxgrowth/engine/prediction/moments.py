"""The moments of measured values in children about whom only the covariates are known."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgrowth.engine.blocks import CPU_WIDTH, in_lanes, round_up
from jaxgrowth.engine.integration.expectation import Nodes, expectation, prior_placement
from jaxgrowth.engine.integration.rules import Effort, make_rule
from jaxgrowth.engine.integration.truncated import rate_rule
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.likelihood.effects import Effects
from jaxgrowth.engine.likelihood.linear_effects import product, transpose
from jaxgrowth.engine.prediction.future import carry_forward, normal_cdf
from jaxgrowth.engine.runtime import kernel, settle
from jaxgrowth.engine.state_space.filter import System
from jaxgrowth.engine.state_space.matrices import apply, dot, times
from jaxgrowth.engine.state_space.transition import State

RATE_NODES, OTHER_NODES = 32, 9
_ROWS = 32  # shapes grow fourfold from here


@kernel
def _means(layout: Layout, slots: Array, nodes: Nodes, visits: Array, count: Array) -> Array:
    """A mean is linear in all but the shape, so only its effects need nodes."""
    effects = settle(Effects.of(layout, slots))

    def at_node(u: list[Array]) -> tuple[Array, Array]:
        system, weights = effects.for_pass(u).system, effects.loadings(u).matrix[:, 0]
        start = system.filled(system.at_entry(visits[0]))
        path = dot(carry_forward(system, start, visits)[0], list(weights))
        return 0 * slots[0] - sum(value**2 for value in u) / 2, path

    return expectation(nodes, sum(p < layout.n_shape for p in layout.random), at_node)[1]


class _Pair(NamedTuple):
    """Two measured values at one node. They are normal, but for each one's chance of an outlier."""

    mean: Array
    covariance: Array
    outlier_share: Any
    outlier_variance: Any


def _over_pairs(
    layout: Layout, slots: Array, nodes: Nodes, visits: Array, count: Array, measure: Callable
) -> Array:
    effects = settle(Effects.of(layout, slots))

    def at_pass(swept: list[Array]) -> tuple[Array, Array]:
        system = effects.for_pass(swept).system

        def leg(state: State, shared: Any, first: Array) -> tuple:
            """`shared` is the state's covariance with the value before this leg."""

            def turn(row: Array, carry: tuple) -> tuple:
                step = system.step(*settle((visits[row - 1], visits[row])))
                state = settle(system.filled(system.propagate(carry[0], step)))
                return state, [x + system.linear.zero for x in apply(step.decay, carry[1])]

            state, shared = lax.fori_loop(first, first + count // 2, turn, (state, shared))
            visit = visits[first + count // 2 - 1]
            return state, system.observe(state, visit), dot(system.measure(visit).loading, shared)

        start = system.filled(system.at_entry(visits[0]))
        state, early, _ = leg(start, list(start.covariance[0]), jnp.ones_like(count))
        _, late, shared = leg(state, early.covariance, 1 + count // 2)

        def at_node(u: list[Array]) -> tuple[Array, Array]:
            both = product(jnp.stack([early.mean, late.mean]), effects.loadings(u).matrix)
            own = jnp.array([[early.variance, shared], [shared, late.variance]])
            own *= (noise := effects.noise_variance(u))
            if len(both[0]) > 1:
                own += product(both[:, 1:], transpose(both[:, 1:]))
            share, extra = layout.outliers(effects.parameters(u))
            extra = times(extra, system.measure(visits[1]).outlier_scale)
            found = measure(_Pair(both[:, 0], own, share, extra))
            prior = jnp.where(noise > 0, 0 * slots[0] - sum(value**2 for value in u) / 2, -jnp.inf)
            return prior, jnp.stack(found)

        return expectation(nodes, layout.n_nonlinear, at_node, swept)

    return expectation(nodes, layout.n_swept, at_pass)[1]


@kernel
def _pairs(layout: Layout, slots: Array, nodes: Nodes, visits: Array, count: Array) -> Array:
    def measure(pair: _Pair) -> list[Array]:
        second = pair.covariance + pair.mean[:, None] * pair.mean
        extra = times(pair.outlier_share, pair.outlier_variance)
        return [*pair.mean, second[0, 0] + extra, second[1, 1] + extra, second[0, 1]]

    return _over_pairs(layout, slots, nodes, visits, count, measure)


@kernel
def _chances(
    layout: Layout, slots: Array, nodes: Nodes, visits: Array, count: Array, values: Array
) -> Array:
    def measure(pair: _Pair) -> list[Array]:
        (early, late), (first, threshold, shared) = pair.mean, values
        covariance = pair.covariance + shared
        # Along a leading axis, a visit is sound or an outlier.
        chance, extra = jnp.ones((1, 1)), jnp.zeros((1, 1))
        if layout.memory:
            chance = jnp.stack([1 - pair.outlier_share, pair.outlier_share])
            extra = jnp.stack([0 * first, pair.outlier_variance])
        sharpness = lax.rsqrt(covariance[0, 0] + extra)
        z, slope = (first - early) * sharpness, covariance[0, 1] * sharpness
        density, mean = chance * sharpness * jnp.exp(-z * z / 2), late + slope * z
        variance = (covariance[1, 1] - slope**2)[:, None] + extra
        above = (chance * normal_cdf((mean - threshold)[:, None] * lax.rsqrt(variance))).sum(1)
        given = [1.0, mean, mean**2 + (chance * variance).sum(1), above]
        below = chance * normal_cdf((threshold - late) * lax.rsqrt(covariance[1, 1] + extra))
        return [below.sum(0), *((density * x).sum(0) for x in given)]

    return _over_pairs(layout, slots, nodes, visits, count, measure)


@kernel
def _decays(layout: Layout, slots: Array, before: Array, visit: Array) -> Array:
    return jnp.array(System.of(layout, slots[: layout.n_parameters]).step(before, visit).decay)


def decays(layout: Layout, slots: np.ndarray, visits: np.ndarray, device: str) -> np.ndarray:
    """`[state, state, case]`: how the state at the later of two `visits` moves with the first."""
    work = partial(_decays, replace(layout, given=False))
    return in_lanes(work, [slots, *visits], 4 * CPU_WIDTH, device)


def _over_prior(
    moments: Callable, layout: Layout, arrays: list[np.ndarray], device: str, typical: bool = False
) -> np.ndarray:
    """`arrays` are the slots, the visits, and whatever else the kernel `moments` takes."""
    layout, capacity = replace(layout, given=False), round_up(count := len(arrays[1]) - 1, _ROWS)
    # A plain pair has so few rows that it can take many more children at a time.
    is_plain = moments is not _means and count == 2
    capacity, width = (2, 4 * CPU_WIDTH) if is_plain else (capacity, CPU_WIDTH)
    cut = replace(layout, rate_sign=0.0) if typical else layout

    def one(slots: np.ndarray, visits: np.ndarray, *rest: np.ndarray) -> Array:
        prior = prior_placement(layout, width)
        sizes = (1, 1) if typical else (RATE_NODES, OTHER_NODES)
        nodes = Nodes(prior, make_rule(Effort(sizes[1])), rate_rule(cut, slots, prior, sizes[0]))
        rows = visits[np.minimum(np.arange(capacity + 1), count)]
        return moments(layout, slots, nodes, rows, count, *rest)

    return in_lanes(one, arrays, width, device)


def mean_paths(
    layout: Layout, slots: np.ndarray, features: np.ndarray, entry: float, device: str
) -> np.ndarray:
    """`[age, child]`, from `features` `[age, feature, child]`."""
    visits = np.concatenate([features[:1], features])
    visits[0, 0] = np.minimum(entry, visits[1, 0])
    return _over_prior(_means, layout, [slots, visits], device)[: len(features)]


def pair_moments(
    layout: Layout, slots: np.ndarray, visits: np.ndarray, device: str, *, typical: bool = False
) -> np.ndarray:
    """`[5, case]`: two values' means, their mean squares, and the mean of their product.

    `visits` is `[row, feature, case]`: the entry, then as many steps to the earlier age as from it
    to the later. With `typical`, the nonlinear effects are zero.
    """
    return _over_prior(_pairs, layout, [slots, visits], device, typical)


def pair_chances(
    layout: Layout, slots: np.ndarray, visits: np.ndarray, values: np.ndarray, device: str
) -> np.ndarray:
    """`[5, case]`, for `visits` as in `pair_moments`. `values` are a first value, a threshold, and
    the variance of any further level that the two visits share.

    The first row is the chance that the later value is under the threshold. The second is in
    proportion to the first value's density. The rest are that, times what is then expected of the
    later value, of its square, and of its being at or over the threshold.
    """
    return _over_prior(_chances, layout, [slots, visits, values], device)

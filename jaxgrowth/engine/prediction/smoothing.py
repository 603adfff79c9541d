"""A child's true value at any age, given all of its visits: its moments, or a draw of its path.

The ages are rows among the visits, whose value is NaN.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgrowth.engine.blocks import Block
from jaxgrowth.engine.integration.expectation import Nodes, expectation
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.likelihood.effects import Effects
from jaxgrowth.engine.likelihood.linear_effects import product, transpose
from jaxgrowth.engine.likelihood.robust import RobustEffects, effects_of
from jaxgrowth.engine.runtime import kernel, settle
from jaxgrowth.engine.state_space import outliers
from jaxgrowth.engine.state_space.filter import System, filter_visits
from jaxgrowth.engine.state_space.gram import Gram
from jaxgrowth.engine.state_space.matrices import dot, total
from jaxgrowth.engine.state_space.simulation import draw_state
from jaxgrowth.engine.state_space.smoother import smooth
from jaxgrowth.engine.state_space.transition import Linear, State

DRAW_MEMORY = 3  # a drawn outlier is judged by this many later visits


class _Smoothed(NamedTuple):
    """With normal errors, at one node of the swept effects. Variances are in the noise's unit."""

    gram: Gram
    n_seen: Array
    columns: list[Array]
    """Of the true value's mean, each `[row, child]`; see `Linear`."""
    variance: Array


def _seen(block: Block) -> Array:
    rows = jnp.arange(len(block.values))[:, None]
    return (rows > 0) & (rows <= block.length) & ~jnp.isnan(block.values)


def _smoothed(system: System, block: Block, errors: Array | None = None) -> _Smoothed:
    seen = _seen(block)
    visits = filter_visits(
        system, replace(block, values=jnp.where(seen, block.values, 0)), seen, errors
    )
    misses = jnp.where(seen[1:, None], visits.innovation, 0)
    matrix = ((misses * visits.precision[:, None])[:, :, None] * misses[:, None]).sum(0)
    gram = Gram(matrix, jnp.log(visits.prediction.variance).sum(0))

    def true(state: State, visit: Array) -> tuple[Array, Array]:
        value = state.observe(system.measure(visit), system.linear, 0.0)
        return value.mean, value.variance

    columns, variance = jax.vmap(true)(smooth(visits), block.features[1:])
    if system.layout.process.is_error:
        variance = 0 * variance
    return settle(_Smoothed(gram, seen.sum(0), list(transpose(columns)), variance))


@kernel
def true_moments(layout: Layout, slots: Array, block: Block, nodes: Nodes) -> Array:
    """`[3, row, child]`: the true value's mean and variance, and the chance of an outlier."""
    effects: Any = settle(effects_of(layout, slots))

    def with_outliers(z: list[Array]) -> tuple[Array, tuple]:
        system = effects.system(u := nodes.effects(z))
        loglik, (odd, mean, square) = outliers.smoothed(system, block)
        variance = square - mean**2 - system.noise * layout.process.is_error
        return effects.log_joint(loglik, u, block.length)[0], (mean, mean**2, variance, odd)

    def at_pass(swept: list[Array]) -> tuple[Array, tuple]:
        found = _smoothed(effects.for_pass(nodes.effects(swept)).system, block)

        def at_node(z: list[Array]) -> tuple[Array, tuple]:
            linear = settle(effects.linear_posterior(found.gram, u := nodes.effects(z), block))
            loadings = effects.loadings(u).matrix
            mean = dot(found.columns, list(product(loadings, linear.mean[:, None])[:, 0]))
            unknown = product(product(loadings, linear.covariance), transpose(loadings))[1:, 1:]
            slopes, own = found.columns[1:], found.variance * effects.noise_variance(u)
            variance = total([own, dot(slopes, [dot(slopes, list(row)) for row in unknown])])
            value = total(effects.log_joint(found.gram, u, found.n_seen))
            return value, (mean, mean**2, variance, 0 * mean)

        return expectation(nodes, layout.n_nonlinear, at_node, swept)

    each = with_outliers if layout.is_joined else at_pass
    mean, square, variance, odd = expectation(nodes, layout.n_swept, each)[1]
    between = square - mean**2 if layout.n_nonlinear else 0.0
    return jnp.stack([mean, jnp.maximum(variance + between, 0), odd])


def _noise_path(system: System, block: Block, normals: Array) -> Array:
    """`[row, child]`: a draw of what the start and the noise add to the values."""
    nothing = Linear(None, system.linear.zero)

    def drawn(state: State, normal: Array) -> list[Array]:
        return [x + nothing.zero for x in draw_state(state, normal).mean]

    def turn(point: list[Array], row: Array) -> tuple[list[Array], Array]:
        known = State(point, [[0.0] * len(point)] * len(point))
        step = system.step(block.features[row - 1], block.features[row])
        point = drawn(known.propagate(step, nothing), normals[row])
        return point, dot(system.measure(block.features[row]).loading, point)

    entry = system.filled(system.at_entry(block.features[0]))
    start = drawn(State([0.0] * len(entry.mean), entry.covariance), normals[0])
    path = lax.scan(turn, start, jnp.arange(1, len(block.values)))[1]
    return jnp.pad(path, [(1, 0), (0, 0)])


@kernel
def draw_path(
    layout: Layout, slots: Array, block: Block, u: Array, normals: Array, uniforms: Any
) -> Array:
    """`[true or measured, row, child]`: one draw, given the nonlinear effects `u`.

    By Durbin and Koopman's simulation smoother: a path is drawn from the prior, and then corrected
    by smoothing its misses. `normals` is `[row, state + 1, child]`, followed by a row for each
    linear effect. `uniforms` is `[row, child]`.
    """
    effects, given, size = settle(Effects.of(layout, slots)), list(u), len(block.values)
    system, noise = effects.for_pass(given).system, effects.noise_variance(given)
    scale = jax.vmap(lambda visit: system.measure(visit).error_scale + 0 * noise)(block.features)
    errors = system.error + 0 * scale
    if layout.memory:
        robust = RobustEffects.of(layout.remembering(DRAW_MEMORY), slots).system(given)
        odd = jnp.pad(outliers.draw_outliers(robust, block, uniforms), [(1, 0), (0, 0)])
        odd |= ~_seen(block) & (uniforms < robust.outlier_share)
        errors += odd * robust.outlier_variance / (noise * scale)
    path = jnp.sqrt(noise) * _noise_path(system, block, normals[:size, 1:])
    error = jnp.sqrt(noise * errors * scale) * normals[:size, 0]

    found = _smoothed(system, replace(block, values=block.values - path - error), errors)
    linear, loadings = effects.linear_posterior(found.gram, given, block), effects.loadings(given)
    drawn = linear.mean[:, None] + product(linear.covariance, normals[size:, :1])
    true = dot(found.columns, list(product(loadings.matrix, drawn)[:, 0]))
    measured = true + path[1:] + error[1:]
    return jnp.stack([true if layout.process.is_error else true + path[1:], measured])

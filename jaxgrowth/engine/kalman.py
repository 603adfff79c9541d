"""One pass over a child's visits: a scalar Kalman filter, run on several columns at once.

Given the nonlinear parameters, each innovation is linear in the linear ones. So the Gram matrix
of the whitened residual and effect columns, with a log-determinant, is all that the likelihood
needs of the data. Variances here are in units of the noise variance.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgrowth.engine.blocks import Block
from jaxgrowth.engine.layout import Layout, Transition
from jaxgrowth.engine.runtime import settle

# The determinant is kept as a product, since a logarithm costs as much as the rest of a visit.
_RESCALE = 2.0**300


class State(NamedTuple):
    """The state after a visit is its value, less `correction` applied to the columns."""

    correction: Array  # [column, child]
    variance: Array


class Table(NamedTuple):
    """The visits after the first. Columns: the residual, then each linear effect."""

    gram: Array  # [column, column, child]
    log_det: Array


def innovate(
    state: State, step: Transition, raw: Array, ratio: Array
) -> tuple[Array, Array, State]:
    """One visit with measurement error: the innovations, their variance and the new state.

    `raw` holds the innovations as if the last visit had been measured exactly, and `ratio` is the
    measurement variance.
    """
    innovation = settle(raw + step.decay * state.correction)
    predicted = step.decay**2 * state.variance + step.variance
    doubt = ratio / (predicted + ratio)
    return innovation, predicted + ratio, State(doubt * innovation, doubt * predicted)


def residual_columns(
    layout: Layout, step: Transition, change: Array, means: Sequence[Array] | Array
) -> list[Array]:
    """A Table's columns at one visit. `change` is the value less the decayed last one."""
    return [change - step.shift(means), *(step.columns[k] for k in layout.random_linear)]


def run_filter(
    layout: Layout, nonlinear: Array, means: Array, block: Block
) -> tuple[Table, tuple[Array, State]]:
    """The Table, its columns' products with those of the fixed parameters, and the last state.

    `nonlinear` holds the shape parameters and then, with measurement error, its variance.
    """
    shape, linear = list(nonlinear[: layout.n_shape]), list(means)
    fixed = [k for k in range(layout.n_linear) if k not in layout.random_linear]
    width = 1 + len(layout.random_linear) + layout.has_first_error
    zero = jnp.zeros_like(block.length)

    def visit(row: Array, carry: tuple) -> tuple:
        gram, cross, product, rescaled, state, fixed_correction = carry
        live = row <= block.length
        before, now = settle((block.features[row - 1], block.features[row]))
        step = layout.process.step(shape, before, now)
        change = block.values[row] - step.decay * block.values[row - 1]
        columns = residual_columns(layout, step, change, linear) + [zero] * layout.has_first_error
        active = jnp.stack(settle(columns))
        passive = lax.stop_gradient(jnp.stack([step.columns[k] for k in fixed] or [zero]))
        variance = step.variance
        if layout.measured:
            passive_state = State(fixed_correction, state.variance)
            passive, _, passive_state = innovate(passive_state, step, passive, nonlinear[-1])
            fixed_correction = lax.stop_gradient(passive_state.correction)
            active, variance, updated = innovate(state, step, active, nonlinear[-1])
            state = jax.tree.map(partial(jnp.where, live), updated, state)
        variance = settle(jnp.where(live, variance, 1.0))
        active, passive = settle((active, passive))
        weighted = settle(active * settle(live / variance))
        product = product * variance
        turn = settle((product < 1 / _RESCALE) * 1.0 - (product > _RESCALE))
        return (
            gram + weighted[:, None] * active,
            cross + lax.stop_gradient(weighted[:, None] * passive),
            product * jnp.where(turn > 0, _RESCALE, jnp.where(turn < 0, 1 / _RESCALE, 1.0)),
            rescaled + turn,
            state,
            fixed_correction,
        )

    def zeros(*leading: int) -> Array:
        return jnp.zeros((*leading, len(zero)))

    state = State(zeros(width), zero)
    if layout.has_first_error:
        state = State(state.correction.at[-1].set(1.0), zero)
    elif layout.measured:
        state = State(state.correction, nonlinear[-1])
    n_fixed = max(len(fixed), 1)
    empty = (zeros(width, width), zeros(width, n_fixed), zero + 1, zero, state, zeros(n_fixed))
    gram, cross, product, rescaled, state, _ = lax.fori_loop(
        jnp.int32(2), block.longest + 1, visit, empty
    )
    products = {k: cross[:, j] for j, k in enumerate(fixed)}
    products |= {k: gram[:, 1 + j] for j, k in enumerate(layout.random_linear)}
    by_mean = jnp.stack([products[k] for k in sorted(products)] or [zeros(width)])
    return Table(gram, jnp.log(product) - rescaled * math.log(_RESCALE)), (by_mean, state)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def sweep(layout: Layout, nonlinear: Array, means: Array, block: Block) -> Table:
    """The Table, with derivatives that reverse mode can use without storing the pass."""
    return run_filter(layout, nonlinear, means, block)[0]


@sweep.defjvp
def _sweep_jvp(layout: Layout, primals: tuple, tangents: tuple) -> tuple[Table, Table]:
    nonlinear, means, block = primals

    def along(direction: Array) -> tuple:
        run = partial(run_filter, layout, means=means, block=block)
        return jax.jvp(run, (nonlinear,), (direction,), has_aux=True)

    # Forward mode carries the few nonlinear derivatives through the pass.
    basis = jnp.eye(len(nonlinear))[:, :, None] + jnp.zeros_like(nonlinear)
    table, slopes, (by_mean, _) = jax.vmap(along, out_axes=(None, 0, None))(basis)
    # A mean moves the residual by its own column, so its derivative is already at hand.
    moved = -(by_mean[: len(means)] * tangents[1][:, None]).sum(0)
    is_residual = jnp.eye(len(moved))[0][:, None]
    gram = is_residual[:, None] * moved + moved[:, None] * is_residual
    gram += (slopes.gram * tangents[0][:, None, None]).sum(0)
    return table, Table(gram, (slopes.log_det * tangents[0]).sum(0))

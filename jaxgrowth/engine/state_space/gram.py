"""One pass of the filter, collapsed into all that the likelihood needs of a child's visits.

Each innovation is linear in the linear parameters. So the Gram matrix of the whitened innovations'
columns, with a log-determinant, gives the likelihood at any values of the random ones. Variances
here are in units of the noise's.
"""

import math
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from equinox import Module
from jax import Array, lax

from jaxgrowth.engine.blocks import Block
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.runtime import settle
from jaxgrowth.engine.state_space.filter import System
from jaxgrowth.engine.state_space.transition import Linear, State

# The determinant is kept as a product, since a logarithm costs as much as the rest of a visit.
_RESCALE = 2.0**300


class Gram(Module):
    """The columns are the innovation, and then its slope in each of `layout.random_linear`."""

    matrix: Array  # [column, column, child]
    log_det: Array


class Pass(Module):
    """The parameters that a pass over the visits depends on."""

    layout: Layout
    nonlinear: Array
    """`[parameter, child]`: the shape and then, with measurement error, its variance."""
    means: Array
    """Of the linear parameters."""
    start_variance: Array

    @property
    def system(self) -> System:
        layout, rows = self.layout, list(self.nonlinear)
        linear = Linear(list(self.means), jnp.zeros_like(self.start_variance), layout.random_linear)
        error = rows[-1] if layout.measured else layout.measurement_sd(rows)
        shape = layout.process.derive(rows[: layout.n_shape])
        return System(layout, shape, linear, 1.0, error, self.start_variance)


def run_filter(given: Pass, block: Block) -> tuple[Gram, tuple[Array, State]]:
    """The Gram matrix, its columns' products with every linear parameter's, and the last state."""
    layout, system = given.layout, given.system
    zero, width = system.linear.zero, 1 + len(layout.random_linear)
    fixed = tuple(k for k in range(len(given.means)) if k not in layout.random_linear)
    # The fixed parameters' columns serve only for the gradient, so they need no derivatives.
    passive = lax.stop_gradient(replace(system, linear=Linear(None, zero, fixed or (0,))))

    is_markov = layout.first_visit == "constant" and not layout.measured  # the state is the value

    def turn(row: Array, carry: tuple) -> tuple:
        gram, cross, product, rescaled, states = carry
        live = row <= block.length
        before, now = settle((block.features[row - 1], block.features[row]))
        step, value = system.step(before, now), block.values[row]
        if is_markov:
            states = [each.at_value(block.values[row - 1]) for each in (system, passive)]
        visit = system.visit(states[0], step, now, value, live)
        other = passive.visit(states[1], lax.stop_gradient(step), now, value, live)
        weighted = settle(visit.innovation * visit.precision)[:, None]
        product = product * visit.prediction.variance
        turned = settle((product < 1 / _RESCALE) * 1.0 - (product > _RESCALE))
        last = jax.tree.map(partial(jnp.where, live), visit.updated, carry[-1][0])
        return (
            gram + weighted * visit.innovation,
            cross + lax.stop_gradient(weighted * other.innovation),
            product * jnp.where(turned > 0, _RESCALE, jnp.where(turned < 0, 1 / _RESCALE, 1.0)),
            rescaled + turned,
            carry[-1] if is_markov else [last, other.updated],
        )

    def zeros(*leading: int) -> Array:
        return jnp.zeros((*leading, len(zero)))

    states = [system.before(block), passive.before(block)]
    empty = (zeros(width, width), zeros(width, len(fixed) or 1), zero + 1, zero, states)
    rows = jnp.int32(layout.first_row), block.longest + 1
    gram, cross, product, rescaled, states = lax.fori_loop(*rows, turn, empty)
    if is_markov:
        last = jnp.take_along_axis(block.values, block.length.astype(int)[None], 0)[0]
        states = [system.filled(system.at_value(last))]
    products = {k: cross[:, j] for j, k in enumerate(fixed)}
    products |= {k: gram[:, j] for j, k in enumerate(layout.random_linear, 1)}
    by_mean = jnp.stack([products[k] for k in sorted(products)] or [zeros(width)])
    return Gram(gram, jnp.log(product) - rescaled * math.log(_RESCALE)), (by_mean, states[0])


@jax.custom_jvp
def collapse(given: Pass, block: Block) -> Gram:
    """The Gram matrix, with derivatives that reverse mode can use without storing the pass."""
    return run_filter(given, block)[0]


@collapse.defjvp
def _collapse_jvp(primals: tuple[Pass, Block], tangents: tuple[Pass, Block]) -> tuple[Gram, Gram]:
    (given, block), change = primals, tangents[0]

    def along(direction: Array) -> tuple:
        def run(nonlinear: Array) -> tuple:
            return run_filter(replace(given, nonlinear=nonlinear), block)

        return jax.jvp(run, (given.nonlinear,), (direction,), has_aux=True)

    # Forward mode carries the few nonlinear derivatives through the pass.
    basis = jnp.eye(len(given.nonlinear))[:, :, None] + jnp.zeros_like(given.nonlinear)
    gram, slopes, (by_mean, _) = jax.vmap(along, out_axes=(None, 0, None))(basis)
    # A mean moves the innovation by its own column, so its derivative is already at hand.
    moved = (by_mean[: len(given.means)] * change.means[:, None]).sum(0)
    is_first = jnp.eye(len(moved))[0][:, None]
    matrix = is_first[:, None] * moved + moved[:, None] * is_first
    matrix += (slopes.matrix * change.nonlinear[:, None, None]).sum(0)
    return gram, Gram(matrix, (slopes.log_det * change.nonlinear).sum(0))

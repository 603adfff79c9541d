"""What a child's visits say about its random effects, and one-step predictions from them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgrowth.engine.blocks import Block
from jaxgrowth.engine.integration.expectation import Nodes, expectation, place
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.likelihood.effects import Effects
from jaxgrowth.engine.likelihood.linear_effects import Solution
from jaxgrowth.engine.runtime import kernel, settle
from jaxgrowth.engine.state_space.filter import System, filter_visits
from jaxgrowth.engine.state_space.gram import collapse, run_filter
from jaxgrowth.engine.state_space.transition import State

Measure = Callable[[list[Array], Solution], Any]
"""From a standard node, and the linear effects' posterior there, to the arrays to be averaged."""


def posterior_mean(
    effects: Effects, block: Block, nodes: Nodes, prepare: Callable[[System, State], Measure]
) -> Any:
    """Of a Measure. `prepare` makes one for each pass, from its System and its last state."""
    layout = effects.layout

    def at_pass(swept: list[Array]) -> tuple:
        given = effects.for_pass(nodes.effects(swept))
        gram, (_, state) = settle(run_filter(given, block))
        measure = prepare(given.system, state)

        def at_node(z: list[Array]) -> tuple:
            u = nodes.effects(z)
            value = sum(effects.log_joint(gram, u, block.length))
            return value, measure(z, settle(effects.linear_posterior(gram, u)))

        return expectation(nodes, layout.n_nonlinear, at_node, swept)

    return expectation(nodes, layout.n_swept, at_pass)[1]


def _standard_effects(effects: Effects, u: list[Array], linear: Solution) -> tuple[Array, Array]:
    """The mean and covariance of the standard normals behind all effects, given `u`.

    They are in the order of `layout.random`. The start's entry of `L` includes its floor.
    """
    mean, covariance = linear.mean[1:], linear.covariance[1:, 1:]
    if (start_sd := effects.loadings(u).start_sd) is not None:
        # The part of the start that stayed in the filter is learnt about in the same proportion.
        unit = jnp.eye(len(mean))[..., None]
        ratio = jnp.where(unit[-1], jnp.sqrt(effects.start_variance) / start_sd, 1)
        mean, covariance = mean * ratio, unit - (unit - covariance) * ratio * ratio[:, None]
    return jnp.vstack([*u, mean]), jnp.pad(covariance, [(len(u), 0), (len(u), 0), (0, 0)])


@kernel
def effect_moments(layout: Layout, slots: Array, block: Block, nodes: Nodes) -> tuple[Array, Array]:
    """The posterior mean `[effect, child]` of the standard normals, and their second moments."""
    effects = settle(Effects.of(layout, slots))

    def measure(z: list[Array], linear: Solution) -> tuple[Array, Array]:
        mean, covariance = settle(_standard_effects(effects, nodes.effects(z), linear))
        return mean, mean[:, None] * mean + covariance

    return posterior_mean(effects, block, nodes, lambda *_: measure)


@kernel
def draw_nonlinear(
    layout: Layout, slots: Array, block: Block, placement: Array, z: Array, log_densities: Array
) -> tuple[Array, Array]:
    """Draw the nonlinear effects, and give the mean and covariance of all effects given them.

    Proposals `z` `[proposal, effect, child]` about the placement are taken by Metropolis's rule.
    `log_densities` holds their own, and then the logs of uniform draws.
    """
    effects, zero = settle(Effects.of(layout, slots)), jnp.zeros_like(block.length)

    def propose(current: tuple, proposal: tuple) -> tuple[tuple, None]:
        point, (log_density, log_uniform) = proposal
        u = settle(place(placement, list(point)))
        gram = settle(collapse(effects.for_pass(u), block))
        weight = sum(effects.log_joint(gram, u, block.length)) - log_density
        new = (weight, *_standard_effects(effects, u, effects.linear_posterior(gram, u)))
        taken = settle(weight - current[0] > log_uniform)
        return jax.tree.map(lambda a, b: jnp.where(taken, a, b), new, current), None

    square = jnp.zeros((len(layout.random), len(layout.random), len(zero)))
    start = zero - jnp.inf, square[0] * jnp.nan, square
    return lax.scan(propose, start, (z, log_densities))[0][1:]


@kernel
def one_step(layout: Layout, parameters: Array, start_variance: Array, block: Block) -> Array:
    """`[mean or variance, visit, child]` of each value given the earlier ones and `parameters`."""
    system = replace(System.of(layout, parameters), start_variance=start_variance)
    found = filter_visits(system, block).prediction
    moments = jnp.stack([found.mean[:, 0], found.variance])
    return jnp.pad(moments, [(0, 0), (layout.first_row - 1, 0), (0, 0)], constant_values=jnp.nan)

"""What a child's visits say about its random effects, and one-step predictions from them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgrowth.engine.blocks import Block
from jaxgrowth.engine.integration.expectation import Nodes, expectation, place
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.likelihood.effects import Effects
from jaxgrowth.engine.likelihood.robust import effects_of
from jaxgrowth.engine.runtime import kernel, settle
from jaxgrowth.engine.state_space import outliers
from jaxgrowth.engine.state_space.filter import System, filter_visits

PROPOSALS = 24
PROPOSAL_FREEDOM = 6  # of a t distribution, whose tails must be the heavier

Measure = Callable[[list[Array], Any], Any]
"""From a standard node, and the summary of its pass, to the arrays to be averaged."""


def posterior_mean(
    effects: Effects, block: Block, nodes: Nodes, prepare: Callable[[System, Any], Measure]
) -> Any:
    """Of a Measure. `prepare` makes one for each pass, from its System and its last state."""
    layout = effects.layout

    def at_pass(swept: list[Array]) -> tuple:
        summary, system, state = effects.filtered(nodes.effects(swept), block)
        measure = prepare(system, state)

        def at_node(z: list[Array]) -> tuple:
            value = sum(effects.log_joint(summary, nodes.effects(z), block.length))
            return value, measure(z, summary)

        return expectation(nodes, layout.n_nonlinear, at_node, swept)

    return expectation(nodes, layout.n_swept, at_pass)[1]


def _standard_effects(effects: Effects, u: list[Array], summary: Any, block: Block) -> tuple:
    """The mean and covariance of the standard normals behind all effects, given `u`.

    They are in the order of `layout.random`. The start's entry of `L` includes its floor.
    """
    linear = settle(effects.linear_posterior(summary, u, block))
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
    effects = settle(effects_of(layout, slots))

    def measure(z: list[Array], summary: Any) -> tuple[Array, Array]:
        mean, covariance = settle(_standard_effects(effects, nodes.effects(z), summary, block))
        return mean, mean[:, None] * mean + covariance

    return posterior_mean(effects, block, nodes, lambda *_: measure)


def proposals(
    layout: Layout, shape: tuple[int, ...], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The `z` and `log_densities` of `draw_nonlinear`, for children in an array of `shape`."""
    count = PROPOSALS if layout.n_nonlinear else 1
    z = rng.standard_t(PROPOSAL_FREEDOM, (count, layout.n_nonlinear, *shape))
    log_density = -(PROPOSAL_FREEDOM + 1) / 2 * np.log1p(z**2 / PROPOSAL_FREEDOM).sum(axis=1)
    return z, np.stack([log_density, -rng.exponential(size=log_density.shape)], axis=1)


@kernel
def draw_nonlinear(
    layout: Layout, slots: Array, block: Block, placement: Array, z: Array, log_densities: Array
) -> tuple[Array, Array]:
    """Draw the nonlinear effects, and give the mean and covariance of all effects given them.

    Proposals `z` `[proposal, effect, child]` about the placement are taken by Metropolis's rule.
    `log_densities` holds their own, and then the logs of uniform draws.
    """
    effects, zero = settle(effects_of(layout, slots)), jnp.zeros_like(block.length)

    def propose(current: tuple, proposal: tuple) -> tuple[tuple, None]:
        point, (log_density, log_uniform) = proposal
        u = settle(place(placement, list(point)))
        summary = settle(effects.summarise(u, block))
        weight = sum(effects.log_joint(summary, u, block.length)) - log_density
        new = (weight, *_standard_effects(effects, u, summary, block))
        taken = settle(weight - current[0] > log_uniform)
        return jax.tree.map(lambda a, b: jnp.where(taken, a, b), new, current), None

    square = jnp.zeros((len(layout.random), len(layout.random), len(zero)))
    start = zero - jnp.inf, square[0] * jnp.nan, square
    return lax.scan(propose, start, (z, log_densities))[0][1:]


@kernel
def one_step(layout: Layout, parameters: Array, start_variance: Array, block: Block) -> Array:
    """`[mean or variance, visit, child]` of each value given the earlier ones and `parameters`."""
    system = replace(System.of(layout, parameters), start_variance=start_variance)
    if layout.is_joined:
        moments = outliers.one_step(system, block)
    else:
        found = filter_visits(system, block).prediction
        moments = jnp.stack([found.mean[:, 0], found.variance])
    return jnp.pad(moments, [(0, 0), (layout.first_row - 1, 0), (0, 0)], constant_values=jnp.nan)

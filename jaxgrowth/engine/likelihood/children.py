"""Each child's marginal log-likelihood, and its gradient in the child's slots."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgrowth.engine.blocks import Block
from jaxgrowth.engine.integration import adaptive
from jaxgrowth.engine.integration import laplace as approximation
from jaxgrowth.engine.integration.adaptive import Attempt, Integral, log_volume
from jaxgrowth.engine.integration.expectation import Nodes, expectation
from jaxgrowth.engine.integration.rules import STENCIL, Rule
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.likelihood.effects import Effects
from jaxgrowth.engine.likelihood.robust import effects_of
from jaxgrowth.engine.runtime import kernel, settle


def _pass(effects: Effects, block: Block, u: list[Array]) -> tuple[Any, Callable]:
    """Its summary, and what carries a gradient in it and in the effects back to the effects."""
    summary, pull_back = jax.vjp(lambda e: settle(e.summarise(u, block)), effects)
    return summary, lambda by_summary, direct: jax.tree.map(
        jnp.add, direct, *pull_back(settle(by_summary))
    )


def by_quadrature(
    layout: Layout, slots: Array, block: Block, nodes: Nodes, effects_of: Callable = effects_of
) -> Attempt:
    effects, to_slots = jax.vjp(partial(effects_of, layout), slots)
    effects, ones = settle(effects), jnp.ones_like(block.length)

    def at_pass(swept: list[Array]) -> tuple:
        summary, pull_back = _pass(effects, block, nodes.effects(swept))

        def at_node(z: list[Array]) -> tuple:
            u, point = nodes.effects(z), jnp.array([1.0, *z])
            parts, back = jax.vjp(lambda s, e: e.log_joint(s, u, block.length), summary, effects)
            return sum(parts), (back((ones, ones)), jnp.outer(point, point)[..., None] * ones)

        value, (gradients, moments) = expectation(nodes, layout.n_nonlinear, at_node, swept)
        return value, (pull_back(*gradients), moments)

    value, (gradient, moments) = expectation(nodes, layout.n_swept, at_pass)
    better = (nodes.placement, 0 * ones)
    if layout.n_nonlinear:
        better = adaptive.match_moments(nodes.placement, settle(moments))
    return value + log_volume(nodes.placement), to_slots(settle(gradient))[0], *better


def _by_laplace(layout: Layout, slots: Array, block: Block, nodes: Nodes) -> Attempt:
    effects, to_slots = jax.vjp(partial(effects_of, layout), slots)
    ones, n_shared = jnp.ones_like(block.length), layout.n_nonlinear - layout.n_swept

    def over_stencil(dimensions: int, term: Callable) -> tuple[Array, Array]:
        indices = jnp.arange(len(STENCIL) ** dimensions, dtype=jnp.int32)
        return lax.map(lambda index: term(nodes.rule.point(index, dimensions)[0]), indices)

    def at_pass(swept: list[Array]) -> tuple[Array, Array]:
        summary, pull_back = _pass(effects, block, nodes.effects(swept))

        def at_node(z: list[Array]) -> tuple[Array, Array]:
            u = nodes.effects(swept + z)
            parts, back = jax.vjp(lambda s, e: e.log_joint(s, u, block.length), summary, effects)

            def gradient(part: Array) -> Array:
                return to_slots(pull_back(*back((part[0] * ones, part[1] * ones))))[0]

            return jnp.stack(parts), lax.map(gradient, jnp.eye(2))

        return over_stencil(n_shared, at_node)

    parts, gradients = (x.reshape(-1, *x.shape[2:]) for x in over_stencil(layout.n_swept, at_pass))
    approximate: Any = partial(approximation.approximate, layout.n_nonlinear)
    value, back, (slope, curvature) = jax.vjp(approximate, parts, has_aux=True)
    score = (back(ones)[0][:, :, None] * gradients).sum((0, 1))
    better = approximation.newton_placement(nodes.placement, slope, curvature)
    return value + log_volume(nodes.placement), score, *better


def _integrate(
    method: Callable, layout: Layout, slots: Array, block: Block, rule: Rule, placement: Array
) -> Integral:
    def over(visits: Block, placement: Array) -> Integral:
        def attempt(used: Array) -> Attempt:
            return method(layout, slots, visits, Nodes(used, rule))

        if layout.n_nonlinear == 0:
            return Integral(*attempt(placement)[:2], placement, placement)
        return adaptive.adapt(rule, placement, slots, attempt)

    return of_counted_visits(layout, block, placement, over)


def of_counted_visits(
    layout: Layout, block: Block, placement: Array, integral: Callable[[Block, Array], Integral]
) -> Integral:
    """The `integral` over a child's visits, less that over the first if it is given."""

    def over(length: Array, placement: Array) -> Integral:
        longest = length.max().astype(jnp.int32)
        return integral(replace(block, length=length, longest=longest), placement)

    if not layout.given:
        return over(block.length, placement)
    # The first visit's own likelihood is the same integral, on nodes of its own.
    lengths = jnp.stack([block.length, jnp.ones_like(block.length)])
    both = lax.map(lambda pair: over(*pair), (lengths, jnp.stack(jnp.split(placement, 2))))
    placements = jnp.concatenate(both.used), jnp.concatenate(both.better)
    return Integral(both.loglik[0] - both.loglik[1], both.score[0] - both.score[1], *placements)


def _checked(layout: Layout, *rest: Any) -> tuple | None:
    """What is found with the shortest memory is always checked with the next."""
    return (layout.remembering(2), *rest) if layout.memory == 1 else None


@partial(kernel, sequel=_checked)
def quadrature(
    layout: Layout, slots: Array, block: Block, rule: Rule, placement: Array
) -> Integral:
    """By adaptive Gauss-Hermite quadrature, from nodes that start at `placement`."""
    return _integrate(by_quadrature, layout, slots, block, rule, placement)


@kernel
def laplace(layout: Layout, slots: Array, block: Block, rule: Rule, placement: Array) -> Integral:
    """By Laplace's approximation. The placement's centre is then the child's mode."""
    return _integrate(_by_laplace, layout, slots, block, rule, placement)

"""The expectation over nodes. Its loops are dynamic, so memory does not grow with their number."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from equinox import Module
from jax import Array, lax

from jaxgrowth.engine.integration.rules import Rule
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.runtime import settle
from jaxgrowth.engine.state_space.matrices import total

Term = Callable[[list[Array]], tuple[Array, Any]]
"""From a standard node to the log density there, and the arrays to be averaged."""


class Nodes(Module):
    """Where to evaluate each child's nonlinear effects."""

    placement: Any
    """`[effect, 1 + effect, child]`: a centre beside a lower-triangular scale."""
    rule: Rule
    rate_rule: Rule | None = None
    """For the first effect, if each child has its own."""

    def effects(self, z: Sequence[Array]) -> list[Array]:
        """The leading effects at the standard node `z`."""
        return settle(place(self.placement, z))


def place(placement: Array, z: Sequence[Array]) -> list[Array]:
    rows = (placement[i] for i in range(len(z)))
    return [row[0] + total(row[1 + j] * z[j] for j in range(i + 1)) for i, row in enumerate(rows)]


def prior_placement(layout: Layout, width: int) -> np.ndarray:
    """For the effects' own standard normal distribution. A given first visit needs a second."""
    size = layout.n_nonlinear
    return np.tile(np.eye(size, size + 1, 1)[:, :, None], (1 + layout.given, 1, width))


def expectation(
    nodes: Nodes, dimensions: int, term: Term, outer: Sequence[Array] = ()
) -> tuple[Array, Any]:
    """The log of the sum of the densities over nodes, and the mean of the arrays under them.

    It runs over the effects from those already at `outer` up to the first `dimensions`, so calls
    nest. A node with no finite density, as on an exploding path, has no weight.
    """
    if (count := dimensions - len(outer)) == 0:
        return term(list(outer))
    rule, inner = nodes.rule, term
    if nodes.rate_rule is not None and not outer:
        rule, count = nodes.rate_rule, 1

        def inner(z: list[Array]) -> tuple[Array, Any]:
            return expectation(nodes, dimensions, term, z)

    @jax.jit  # so that it is traced once, for its shapes and for the loop
    def at_node(index: Array) -> tuple[Array, Any]:
        z, log_weight = rule.point(index, count)
        value, results = inner([*outer, *z])
        return jnp.where(jnp.isfinite(value), value + log_weight, -jnp.inf), results

    def include(index: Array, carry: tuple) -> tuple:
        peak, mass, sums = carry
        value, results = at_node(index)
        value = settle(value)
        small = jnp.exp(-jnp.abs(value - peak))
        old, new = settle((jnp.where(value > peak, small, 1), jnp.where(value > peak, 1, small)))
        # An exploding path's derivatives overflow before its value does.
        results = jax.tree.map(lambda r: jnp.where(jnp.isfinite(r), r, 0), results)
        sums = jax.tree.map(lambda s, r: s * old + r * new, sums, results)
        return jnp.maximum(peak, value), mass * old + new, sums

    zero, sums = jax.tree.map(lambda s: jnp.zeros(s.shape), at_node.eval_shape(jnp.int32(0)))
    size = rule.size * rule.leading ** (count - 1)
    peak, mass, sums = lax.fori_loop(jnp.int32(0), size, include, (zero - 1e300, zero, sums))
    share = 1 / mass
    return peak + jnp.log(mass), jax.tree.map(lambda s: s * share, sums)

"""Each child's own likelihood, with the linear parameters and the noise at their best.

Those have closed forms in the Gram matrix, which leaves a search over the shape parameters only:
one, for an OU process, and none for a regression.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from equinox import Module
from jax import Array

from jaxgrowth.engine.blocks import Block
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.likelihood.effects import LOG_2PI
from jaxgrowth.engine.likelihood.linear_effects import solve
from jaxgrowth.engine.runtime import kernel, settle
from jaxgrowth.engine.state_space.gram import Gram, Pass, collapse


class Profile(Module):
    """Children are on the last axis."""

    loglik: Any
    gradient: Any
    """In the shape parameters."""
    estimates: Any
    """Shape, log sigma, linear."""
    variances: Any
    """Of the estimates, with the shape held fixed."""
    unexplained: Any
    """The residual sum of squares, as a share of the whole."""
    inflation: Any
    """The largest variance inflation factor among the linear parameters."""


@kernel
def profile(layout: Layout, shape: Array, block: Block, free_noise: Array) -> Profile:
    """`layout` has no effects, start or measurement error."""
    # The filter carries a column for each linear parameter that differs between children.
    layout, zero = replace(layout, random=tuple(layout.linear)), jnp.zeros_like(block.length)
    count = block.length + 1 - layout.first_row - layout.given

    def pass_over(shape: Array) -> Gram:
        given = Pass(layout, shape, jnp.zeros((layout.n_linear, len(zero))), zero)
        gram = collapse(given, block)
        if layout.given:
            first = collapse(given, replace(block, length=zero + 1, longest=jnp.int32(1)))
            gram = jax.tree.map(jnp.subtract, gram, first)
        return settle(gram)

    gram, pull_back = jax.vjp(pass_over, shape)
    best, diagonal = solve(gram.matrix), jnp.arange(1, 1 + layout.n_linear)
    noise = jnp.where(free_noise, best.minimum / count, 1.0)
    inverse = best.covariance[diagonal, diagonal]
    return Profile(
        -(gram.log_det + count * (jnp.log(noise) + LOG_2PI) + best.minimum / noise) / 2,
        pull_back(Gram(-best.mean[:, None] * best.mean / (2 * noise), zero - 0.5))[0],
        jnp.vstack([shape, jnp.log(noise) / 2, best.mean[1:]]),
        jnp.vstack([0 * shape, 1 / (2 * count), noise * inverse]),
        best.minimum / gram.matrix[0, 0],
        jnp.abs(inverse * gram.matrix[diagonal, diagonal]).max(0, initial=1),
    )

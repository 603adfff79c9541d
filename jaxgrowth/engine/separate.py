"""Maximum likelihood for each child alone.

The linear parameters and the noise have closed forms in the filter's Gram matrix, which leaves a
search over the shape parameters only: one, for an OU process, and none for a regression.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxgrowth.engine.blocks import Block
from jaxgrowth.engine.conditional import LOG_2PI, solve, summarise
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.runtime import kernel

GRID = 28
MAX_STEPS = 30
ENOUGH = 1e-10
"""The squared Newton step, in standard errors, at which a child has converged."""
_DIFFERENCE = 1e-5


class Axes(NamedTuple):
    """The shape parameters are `centre + unit * sinh(x)`."""

    centre: Array  # [shape, child]
    unit: Array
    span: Array  # [2, child]
    """The range of the first `x` over which to look for a start."""


class Profile(NamedTuple):
    """The best fit at given shape parameters."""

    estimates: Array
    """Shape, log sigma, linear."""
    variances: Array
    """Were the shape known."""
    unexplained: Array
    """The residual sum of squares, as a share of the whole."""
    inflation: Array
    """The largest variance inflation factor among the linear parameters."""


class Solution(NamedTuple):
    loglik: Array
    profile: Profile
    """Its variances allow for the shape."""
    gain: Array
    curvature: Array
    """The least, over directions in `x`."""


class _Local(NamedTuple):
    """The negative log-likelihood about a point. `inverse` is of the Hessian, made definite."""

    loss: Array
    gradient: Array
    inverse: Array
    curvature: Array
    profile: Profile

    @property
    def gain(self) -> Array:
        return self.gradient @ self.inverse @ self.gradient


def _loss(
    layout: Layout, axes: Axes, block: Block, free_noise: Array, x: Array
) -> tuple[Array, Profile]:
    shape = axes.centre + axes.unit * jnp.sinh(x)
    slots = [*shape[:, None], *[jnp.zeros(1)] * (1 + layout.n_linear)]
    gram, log_det, first = summarise(layout, slots, [], block)
    count = block.length - 1
    if layout.first_visit == "stationary" and not layout.given and first is not None:
        row, count = first.columns, block.length
        gram = {(i, j): value + row[i] * row[j] / first.variance for (i, j), value in gram.items()}
        log_det += jnp.log(first.variance)
    squares, _, minus_linear, inverse = solve(gram)
    noise = jnp.where(free_noise, squares / count, 1.0)
    columns = range(1, 1 + layout.n_linear)
    estimates = [shape, jnp.log(noise) / 2, *(-value for value in minus_linear)]
    variances = [0 * shape, 1 / (2 * count), *(noise * inverse[k, k] for k in columns)]
    inflation = jnp.concatenate([jnp.ones(1), *(inverse[k, k] * gram[k, k] for k in columns)])
    profile = Profile(
        jnp.concatenate(estimates),
        jnp.concatenate(variances),
        (squares / gram[0, 0])[0],
        jnp.abs(inflation).max(),
    )
    return (log_det + count * (jnp.log(noise) + LOG_2PI) + squares / noise)[0] / 2, profile


def _expand(loss: Callable[[Array], tuple[Array, Profile]], x: Array) -> _Local:
    """Second derivatives come from differences, which compiles the filter only once."""
    points = x + _DIFFERENCE * jnp.eye(len(x) + 1, len(x), -1)
    (values, profiles), gradients = lax.map(jax.value_and_grad(loss, has_aux=True), points)
    roots, axes = jnp.linalg.eigh((gradients[1:] - gradients[0]) / _DIFFERENCE)
    inverse = axes / jnp.maximum(jnp.abs(roots), 1e-4) @ axes.T
    slopes = (profiles.estimates[1:] - profiles.estimates[0]) / _DIFFERENCE
    profile = jax.tree.map(lambda part: part[0], profiles)
    variances = profile.variances + (slopes * (inverse @ slopes)).sum(0)
    return _Local(values[0], gradients[0], inverse, roots[0], profile._replace(variances=variances))


def _fit_one(layout: Layout, axes: Axes, block: Block, free_noise: Array) -> Solution:
    lane = Block(
        block.features[..., None], block.values[:, None], block.length[None], block.longest
    )
    loss = partial(_loss, layout, axes, lane, free_noise)
    if layout.n_shape == 0:
        value, profile = loss(jnp.zeros(0))
        return Solution(-value, profile, jnp.zeros(()), jnp.ones(()))

    def value_at(x: Array) -> Array:
        return loss(x)[0]

    # Irregular visits can give the likelihood several peaks, so the start comes from a grid.
    grid = jnp.linspace(axes.span[0], axes.span[1], GRID)[:, None] * jnp.eye(1, layout.n_shape)
    values = lax.map(value_at, grid)
    start = grid[jnp.argmin(jnp.where(jnp.isnan(values), jnp.inf, values))]
    search = optax.scale_by_backtracking_linesearch(8, decrease_factor=0.3, atol=1e-9)

    def advance(carry: tuple) -> tuple:
        steps, x, _ = carry
        here = _expand(loss, x)
        step = -here.inverse @ here.gradient
        # Children in a block search in step, so one that has finished must accept at once.
        moving = here.gain > ENOUGH
        step = jnp.where(moving, step / jnp.maximum(1, jnp.abs(step).max()), 0)
        step, _ = search.update(
            step,
            search.init(x),
            x,
            value=jnp.where(moving, here.loss, 1.0),
            grad=jnp.where(moving, here.gradient, 0),
            value_fn=lambda point: jnp.where(moving, value_at(point), 0),
        )
        return steps + 1, optax.apply_updates(x, step), here

    def unfinished(carry: tuple) -> Array:
        steps, _, here = carry
        return (steps == 0) | ((steps < MAX_STEPS) & (here.gain > ENOUGH))

    own = jnp.zeros(layout.n_parameters)
    zero = own[0]
    blank = _Local(zero, start, jnp.eye(len(start)), zero, Profile(own, own, zero, zero))
    end = lax.while_loop(unfinished, advance, (0, start, blank))[2]
    return Solution(-end.loss, end.profile, end.gain, end.curvature)


@kernel
def fit_separately(layout: Layout, axes: Axes, block: Block, free_noise: Array) -> Solution:
    """Each child's fit, on the last axis. `layout` has no effects, start or measurement error."""
    # The filter carries a column for each linear parameter that differs between children.
    layout = replace(layout, random=tuple(layout.linear))
    every = jax.vmap(partial(_fit_one, layout), (-1, Block(-1, -1, -1, None), None), -1)  # type: ignore[arg-type]
    return every(axes, block, free_noise)

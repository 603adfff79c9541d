"""One step of every stream: which child weighs most at each point, and where it goes."""

from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgrowth.engine.layout import Layout, Transition
from jaxgrowth.engine.runtime import kernel, settle

TILE = 8  # XLA's argmax is slow, so it only sees the maximum of each tile of children


class Slices(NamedTuple):
    """Each child's slice density at the present age, from its own first visit."""

    mean: Array
    variance: Array


def _weight(z: Array, mean: Array, curvature: Array, height: Array) -> Array:
    return height - curvature * (z - mean) ** 2


@kernel
def advance(
    layout: Layout,
    parameters: Array,
    first: Array,
    inputs: Array,
    slices: Slices,
    span: Array,
    order: Array,
    z: Array,
) -> tuple[Slices, Array]:
    """The slices at the end of `span`, and the next point `[1 + fold, path]` from each `z`.

    `first` is the time of each child's first visit, and `order` `[tile, member, fold]` deals the
    children who have been seen into folds, with -1 for an empty place.
    """
    child = list(parameters)
    # A child moves only from its first visit, which may fall within this step or after it.
    before, after = (jnp.vstack([jnp.maximum(first, t), inputs]) for t in span)
    step: Transition = layout.process.step(child[: layout.n_shape], before, after)
    decay, shift = settle((step.decay, step.shift([child[p] for p in layout.linear])))
    noise = step.variance * layout.noise_variance(child)
    moved = Slices(decay * slices.mean + shift, decay**2 * slices.variance + noise)

    usable = (slices.variance > 0) & jnp.isfinite(slices.variance + slices.mean)
    parts = (slices.mean, 1 / slices.variance, -jnp.log(slices.variance))
    parts = settle([jnp.where(usable, part, x) for part, x in zip(parts, (0, 0, -jnp.inf))])
    dealt = settle([jnp.where(order < 0, x, p[order]) for p, x in zip(parts, (0, 0, -jnp.inf))])
    weights = (_weight(z, *(part[:, k, :, None] for part in dealt)) for k in range(TILE))
    tile = settle(jnp.argmax(settle(reduce(jnp.maximum, weights)), 0))

    fold = jnp.arange(order.shape[2])[:, None]
    *members, who = jax.tree.map(lambda part: part[tile, :, fold], [*dealt, order])
    weight = _weight(z[:, None], *members)
    pick = partial(jnp.take_along_axis, indices=weight.argmax(2)[:, :, None], axis=2)
    heaviest, weight = pick(who)[:, :, 0], pick(weight)[:, :, 0]
    following = jnp.where(weight > -jnp.inf, decay[heaviest] * z + shift[heaviest], jnp.nan)
    main = jnp.take_along_axis(following, weight.argmax(0)[None], 0)
    return moved, jnp.concatenate([main, following])

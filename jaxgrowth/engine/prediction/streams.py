"""Steps of every stream at once: which child weighs most at each point, and where it goes."""

from functools import reduce
from typing import Any

import jax.numpy as jnp
from equinox import Module
from jax import Array, lax

from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.runtime import kernel, settle
from jaxgrowth.engine.state_space.filter import System
from jaxgrowth.engine.state_space.transition import State

TILE = 24  # children whose weights are compared before any is stored
_NOBODY = -1e300


class Front(Module):
    """At one age: each child's slice density from its own first visit, and each path's point."""

    mean: Array
    variance: Array
    z: Array


class Steps(Module):
    """The first axis is the step."""

    span: Any
    """Its two ends, in model time."""
    features: Any
    """`[step, end, feature, child]`: the others, beside time."""
    order: Any
    """`[step, member, tile, fold]`: the children who have been seen, with -1 in empty places."""
    origin: Any
    """`[step, path]`: where a path starts, at the step when it does, and otherwise NaN."""


def _heaviest(front: Front, order: Array) -> tuple[Array, Array]:
    """`[1 + fold, path]`: the heaviest child of all and of each fold, and whether there is one.

    XLA's argmax is many times slower than its max, so a weight carries its child in its last bits.
    """
    usable = (front.variance > 0) & jnp.isfinite(front.variance + front.mean)
    parts, absent = (front.mean, 1 / front.variance, -jnp.log(front.variance)), (0, 0, _NOBODY)
    own = settle([jnp.where(usable, part, x) for part, x in zip(parts, absent)])
    who, last_bits = jnp.maximum(order, 0), 2 ** order.size.bit_length() - 1
    dealt = [jnp.where(order < 0, x, p.at[who].get(mode="clip")) for p, x in zip(own, absent)]
    mean, curvature, height, who = (x[..., None] for x in settle([*dealt, who.astype(int)]))

    def weight(k: int) -> Array:
        bits = (height[k] - curvature[k] * (front.z - mean[k]) ** 2).view(jnp.int64)
        return (bits & ~last_bits | who[k]).view(jnp.float64)

    tiles = settle(reduce(lambda a, b: jnp.where(a > b, a, b), map(weight, range(TILE))))
    folds = tiles.max(0)
    best = jnp.concatenate([folds.max(0, keepdims=True), folds])
    return best.view(jnp.int64) & last_bits, best > _NOBODY / 2


@kernel
def advance(
    layout: Layout, parameters: Array, first: Array, front: Front, steps: Steps
) -> tuple[Front, Array]:
    """The front after `steps`, and the points `[step, 1 + fold, path]` that each one reaches.

    `first` is the time of each child's first visit.
    """
    system = settle(System.of(layout, parameters))

    def one(front: Front, step: Steps) -> tuple[Front, Array]:
        z = jnp.where(jnp.isnan(step.origin), front.z, step.origin)
        # A child moves only from its first visit, which may fall within this step or after it.
        ends = settle(
            [jnp.vstack([jnp.maximum(first, t), x]) for t, x in zip(step.span, step.features)]
        )
        # The state is what is left of a value, once any mean curve is taken from it.
        before, after = (system.linear.columns(system.measure(end).columns) for end in ends)
        move = settle(system.step(*ends))
        own = settle(system.propagate(State([front.mean - before], [[front.variance]]), move))
        (mean,), ((variance,),), ((decay,),) = own.mean[0] + after, own.covariance, move.decay
        who, found = _heaviest(Front(front.mean, front.variance, settle(z)), step.order)
        points = jnp.where(found, mean[who] + decay[who] * (z - front.mean[who]), jnp.nan)
        return Front(mean, variance, points[0]), points

    return lax.scan(one, front, steps)

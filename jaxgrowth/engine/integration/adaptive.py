"""Moving each child's nodes until they fit its posterior."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgrowth.engine.integration.expectation import place
from jaxgrowth.engine.integration.rules import Rule
from jaxgrowth.engine.runtime import settle
from jaxgrowth.engine.state_space.matrices import total

Attempt = tuple[Array, Array, Array, Array]
"""The log-likelihood, the score, a better placement, and the present one's mismatch."""


class Integral(NamedTuple):
    """Each child's log-likelihood, with the nodes behind it."""

    loglik: Any  # [child]
    score: Any  # [slot, child]
    used: Any
    """The placement behind these figures; see `Nodes`."""
    better: Any
    """The placement that they suggest for next time."""


def log_volume(placement: Array) -> Array | float:
    return sum(jnp.log(placement[i, 1 + i]) for i in range(len(placement)))


def match_moments(placement: Array, moments: Array) -> tuple[Array, Array]:
    """The placement that matches the posterior, and how far the present one is from it.

    `moments` are the posterior's second moments of `(1, z)`, for `z` the standard node.
    Where the weight sits on an outer node the posterior lies beyond the grid, which must then
    widen as it moves. Where it sits on the central node, the grid narrows by a bounded factor.
    """
    size = range(len(placement))
    mean = [moments[1 + i, 0] for i in size]
    shift = total(value**2 for value in mean)
    widen = shift / (1 + shift)
    factor: dict[tuple[int, int], Array] = {}
    mismatch = shift
    for i in size:
        for j in range(i + 1):
            covariance = moments[1 + i, 1 + j] - (1 - widen) * mean[i] * mean[j]
            mismatch += (covariance - (i == j)) ** 2
            rest = covariance - sum(factor[i, k] * factor[j, k] for k in range(j))
            factor[i, j] = jnp.sqrt(jnp.maximum(rest, 0.1)) if i == j else rest / factor[j, j]
    columns = [place(placement, mean)]
    columns += [
        [total(placement[i, 1 + k] * factor[k, j] for k in size[j:]) for i in size] for j in size
    ]
    return jnp.stack([jnp.stack(row) for row in zip(*settle(columns))]), mismatch


def adapt(rule: Rule, placement: Array, slots: Array, attempt: Callable[..., Attempt]) -> Integral:
    """Repeat `attempt` at a placement until the nodes fit.

    A child whose nodes fit keeps them, so its result does not depend on the others in its block.
    """

    def again(carry: tuple) -> tuple:
        done, moving, safe, last = carry
        used = jnp.where(moving, last.better, last.used)
        loglik, score, better, mismatch = attempt(used)
        # Nodes that have strayed to where there is no density retreat toward the last that had.
        lost = ~jnp.isfinite(mismatch)
        safe = jnp.where(lost, safe, used)
        better = jnp.where(lost, (used + safe) / 2, better)
        moving = lost | (mismatch > rule.tolerance)
        return done + 1, moving, safe, Integral(loglik, score, used, better)

    empty = Integral(jnp.zeros_like(slots[0]), jnp.zeros_like(slots), placement, placement)
    start = (jnp.int32(0), jnp.ones(slots.shape[1], bool), placement.at[:, 0].set(0), empty)
    return lax.while_loop(lambda c: (c[0] < rule.rounds) & c[1].any(), again, start)[-1]

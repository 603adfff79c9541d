"""Adaptive Gauss-Hermite quadrature over the nonlinear effects.

The rule is data and the loops over nodes are dynamic, so one compiled kernel serves every number
of nodes, and memory does not grow with it.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial, wraps
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgrowth.engine.blocks import Block
from jaxgrowth.engine.conditional import Symmetric, log_joint, summarise, total
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.runtime import kernel, settle

MAX_NODES = 64
_ROOM = 256
MOST_LEADING = 14
"""A finer rule is finer only in the last dimension. With measurement error that is the noise,
whose posterior can be a narrow peak beside a plateau."""


class Rule(NamedTuple):
    """Nodes for one dimension, and how hard to try at placing them."""

    nodes: Array
    log_weights: Array
    """For integrating against Lebesgue measure."""
    size: Array
    leading: Array
    """The size of the rule for all dimensions but the last. Its nodes are at the arrays' end."""
    rounds: Array
    """The most times that the nodes are placed."""
    tolerance: Array
    """The mismatch with a child's posterior at which its nodes stay where they are."""


class Integral(NamedTuple):
    """A placement is `[effect, 1 + effect, child]`: a centre beside a lower-triangular scale."""

    loglik: Array  # [child]
    score: Array  # [slot, child]
    used: Array
    """The placement behind these figures."""
    better: Array
    """The placement that they suggest for next time."""


def make_rule(last: np.ndarray, leading: np.ndarray, rounds: int, tolerance: float) -> Rule:
    """From the nodes and log weights `[2, node]` of the last dimension, and of the others."""
    sizes = [len(last.T), len(leading.T)]
    joined = np.hstack([last, np.zeros((2, _ROOM - sum(sizes))), leading[:, ::-1]])
    parts: list[Any] = [*joined, *map(np.int32, [*sizes, rounds]), np.float64(tolerance)]
    return Rule(*parts)


def _hermite(size: int) -> np.ndarray:
    nodes, weights = np.polynomial.hermite_e.hermegauss(size)
    return np.array([nodes, np.log(weights) + nodes**2 / 2])


@cache
def hermite_rule(size: int, rounds: int = 1, tolerance: float = 0.0) -> Rule:
    return make_rule(_hermite(size), _hermite(min(size, MOST_LEADING)), rounds, tolerance)


def prior_placement(layout: Layout, width: int) -> np.ndarray:
    """Nodes for the effects' own standard normal distribution."""
    size = layout.n_nonlinear
    return np.tile(np.eye(size, size + 1, 1)[:, :, None], (1 + layout.given, 1, width))


def grid_point(rule: Rule, index: Array, dimensions: int) -> tuple[list[Array], Array | float]:
    """A node of the tensor rule, and its log weight. The first dimension moves slowest."""
    rest, powers = index // rule.size, reversed(range(dimensions - 1))
    digits = [_ROOM - 1 - rest // rule.leading**k % rule.leading for k in powers]
    digits += [index % rule.size] * (dimensions > 0)
    return [rule.nodes[d] for d in digits], sum(rule.log_weights[d] for d in digits)


def place(placement: Array, z: Sequence[Array]) -> list[Array]:
    """The leading effects at the standard node `z`."""
    return [
        placement[i, 0] + total(placement[i, 1 + j] * z[j] for j in range(i + 1))
        for i in range(len(z))
    ]


def log_volume(placement: Array) -> Array | float:
    return sum(jnp.log(placement[i, 1 + i]) for i in range(len(placement)))


def weighted_mean(
    rule: Rule, dimensions: int, term: Callable[[list[Array]], tuple[Array, Any]]
) -> tuple[Array, Any]:
    """The log of the sum over nodes of `exp(term[0])`, and the mean of `term[1]` under it.

    A node with no finite value, as on an exploding path, has no weight.
    """
    if dimensions == 0:
        return term([])

    @jax.jit  # so that it is traced once, for its shapes and for the loop
    def at_node(index: Array) -> tuple[Array, Any]:
        z, log_weight = grid_point(rule, index, dimensions)
        value, results = term(z)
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
    start = (zero - 1e300, zero, sums)
    count = rule.size * rule.leading ** (dimensions - 1)
    peak, mass, sums = lax.fori_loop(jnp.int32(0), count, include, start)
    share = 1 / mass
    return peak + jnp.log(mass), jax.tree.map(lambda s: s * share, sums)


def _integrate_once(
    layout: Layout, slots: list[Array], block: Block, rule: Rule, placement: Array
) -> tuple[Array, Array, Symmetric]:
    """The log-likelihood, its gradient, and the posterior moments of `(1, z)`."""
    ones = jnp.ones_like(block.length)
    n_shared = layout.n_nonlinear - layout.n_swept

    def swept_node(z_swept: list[Array]) -> tuple:
        pass_over = partial(summarise, layout, u=settle(place(placement, z_swept)), block=block)
        summary, pull_back = jax.vjp(pass_over, slots)

        def noise_node(z_noise: list[Array]) -> tuple:
            u = settle(place(placement, z_swept + z_noise))
            value, back = jax.vjp(
                lambda s, p: total(log_joint(layout, s, p, u, block.length)), summary, slots
            )
            return value, (back(ones), [(z * ones, z * z * ones) for z in z_noise])

        value, ((by_summary, by_slots), noise) = weighted_mean(rule, n_shared, noise_node)
        score = jax.tree.map(jnp.add, by_slots, pull_back(settle(by_summary))[0])
        point = [ones, *z_swept, *(mean for mean, _ in noise)]
        pairs = [(i, j) for i in range(1, len(point)) for j in range(i + 1)]
        moments = {(i, j): point[i] * point[j] * ones for i, j in pairs}
        moments |= {(len(point) - 1,) * 2: square for _, square in noise}
        return value, (score, moments)

    value, (score, moments) = weighted_mean(rule, layout.n_swept, swept_node)
    return value + log_volume(placement), jnp.stack(settle(score)), moments


def _match_moments(placement: Array, moments: Symmetric) -> tuple[Array, Array]:
    """The placement that matches the posterior, and how far the present one is from it.

    Where the weight sits on an outer node the posterior lies beyond the grid, which must then
    widen as it moves. Where it sits on the central node, the grid narrows by a bounded factor.
    """
    size = range(len(placement))
    mean = [moments[1 + i, 0] for i in size]
    shift = total(value**2 for value in mean)
    widen = shift / (1 + shift)
    factor: Symmetric = {}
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


def adapt(
    rule: Rule,
    placement: Array,
    slots: Array,
    attempt: Callable[[Array], tuple[Array, Array, Array, Array]],
) -> Integral:
    """Repeat `attempt` (log-likelihood, score, better placement, mismatch) until the nodes fit.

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


def conditioning(integral: Callable[..., Integral]) -> Callable[..., Integral]:
    """Where the first visit is given, subtract the same `integral` over that visit alone.

    The second integral's placement follows the first's, along the leading axis.
    """

    @wraps(integral)
    def run(layout: Layout, slots: Array, block: Block, rule: Rule, placement: Array) -> Integral:
        if not layout.given:
            return integral(layout, slots, block, rule, placement)

        def over(part: tuple) -> Integral:
            length, own = part
            visits = block._replace(length=length, longest=length.max().astype(jnp.int32))
            return integral(layout, slots, visits, rule, own)

        lengths = jnp.stack([block.length, jnp.ones_like(block.length)])
        both = lax.map(over, (lengths, jnp.stack(jnp.split(placement, 2))))
        return Integral(*(x[0] - x[1] for x in both[:2]), *map(jnp.concatenate, both[2:]))

    return run


@kernel
@conditioning
def integrate(layout: Layout, slots: Array, block: Block, rule: Rule, placement: Array) -> Integral:
    """Each child's marginal log-likelihood, and its gradient in the child's slots."""
    rows = settle(list(slots))
    if layout.n_nonlinear == 0:
        loglik, score, _ = _integrate_once(layout, rows, block, rule, placement)
        return Integral(loglik, score, placement, placement)

    def attempt(used: Array) -> tuple[Array, Array, Array, Array]:
        loglik, score, moments = _integrate_once(layout, rows, block, rule, used)
        return loglik, score, *_match_moments(used, settle(moments))

    return adapt(rule, placement, slots, attempt)

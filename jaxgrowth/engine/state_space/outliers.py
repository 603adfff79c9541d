"""The filter for visits of which a few have a further, gross error.

The exact likelihood sums over every set of outliers. This keeps one normal distribution for each
*hypothesis* about the last `layout.memory` visits, and merges those that differ only in an older
visit by their moments. With a memory of 2 the log-likelihood is within about 0.05 of the sum.

Hypotheses travel as one array `[entry, hypothesis, child]`, whose entries are the weight, the
state's mean and the lower half of its covariance. In the odd ones the last visit is an outlier.
With no outliers there is a single hypothesis, and this is the Kalman filter.
"""

import math
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgrowth.engine.blocks import Block
from jaxgrowth.engine.runtime import settle
from jaxgrowth.engine.state_space.filter import System
from jaxgrowth.engine.state_space.matrices import Matrix, symmetric, times, total
from jaxgrowth.engine.state_space.transition import Prediction, State

LEAST_WEIGHT = 1e-100  # so that hypotheses which are all but ruled out can still be merged


def _entries(weight: Any, state: State) -> list[Any]:
    lower = (entry for i, row in enumerate(state.covariance) for entry in row[: i + 1])
    return [weight, *state.mean, *lower]


def unpacked(entries: Any) -> tuple[Any, State]:
    """The weights and the states."""
    size = (math.isqrt(8 * len(entries) + 1) - 3) // 2
    lower = symmetric(size, lambda i, j: entries[1 + size + i * (i + 1) // 2 + j])
    return entries[0], State([entries[1 + i] for i in range(size)], lower)


def _packed(weight: Array, state: State) -> Array:
    return jnp.stack([jnp.broadcast_to(entry, weight.shape) for entry in _entries(weight, state)])


def _chances(system: System) -> Array:
    if not system.layout.memory:
        return 1 + system.linear.zero[None]
    return jnp.stack([1 - system.outlier_share, system.outlier_share])


def _begin(system: System, block: Block) -> Array:
    state, pairs = system.before(block), 2 ** max(system.layout.memory - 1, 0)
    weight = jnp.tile(_chances(system), (pairs, 1)) / pairs
    if system.layout.first_visit == "constant":  # the state is known only from the first value
        covariance, odd = list(map(list, state.covariance)), jnp.arange(2 * pairs)[:, None] % 2
        covariance[-1][-1] += odd * system.outlier_variance
        state = State(state.mean, covariance)
    return _packed(weight, state)


def _split(tree: Any) -> Any:
    return jax.tree.map(lambda x: x[..., None, :] if jnp.ndim(x) else x, tree)


def with_outlier(values: State, outlier: Matrix, is_odd: Any) -> State:
    """From `State.with_readings`, with an outlier's covariance added where `is_odd` is 1."""
    size = len(outlier)

    def covariance(i: int, j: int) -> Any:
        return total([values.covariance[i][j], times(is_odd, outlier[i][j]) if i < size else 0.0])

    return State(values.mean, symmetric(len(values.mean), covariance))


def _merged(weight: Array, state: State) -> tuple[Array, State]:
    """Over the oldest visit remembered. Arrays go from `[hypothesis, 2, child]` to one of each."""
    if weight.shape[1] == 1:
        return jax.tree.map(lambda x: jnp.broadcast_to(x, weight.shape)[:, 0], (weight, state))
    whole = (jnp.broadcast_to(entry, weight.shape) for entry in _entries(weight, state))
    halves = zip(*(jnp.unstack(entry.reshape(2, -1, weight.shape[-1])) for entry in whole))
    (first, one), (second, other) = map(unpacked, halves)
    share = settle(second / (first + second))
    apart = settle([b - a for a, b in zip(one.mean, other.mean)])

    def covariance(i: int, j: int) -> Array:
        between = (1 - share) * apart[i] * apart[j]
        return one.covariance[i][j] + share * (
            other.covariance[i][j] - one.covariance[i][j] + between
        )

    mean = [a + share * gap for a, gap in zip(one.mean, apart)]
    return first + second, State(mean, symmetric(len(mean), covariance))


def _turn(
    system: System, now: Array, block: Block, row: Array, gaps: bool = False
) -> tuple[Array, tuple]:
    """The hypotheses after a visit. Also its log density, its mean and variance beforehand, and
    the weights `[hypothesis, sound or outlier, child]` before they were merged.

    A row with no value, or beyond a child's visits, is stepped through. With `gaps`, visits may
    follow such a row, so it takes no place in the memory.
    """
    weight, state = unpacked(jnp.unstack(now))
    before, visit = settle((block.features[row - 1], block.features[row]))
    readings = system.readings(visit, block.values[row])
    seen = [(row <= block.length) & ~jnp.isnan(value) for value in readings.values]
    state = system.propagate(state, settle(system.step(before, visit)))
    state = unpacked(settle(_entries(weight, state)))[1]

    # From here each hypothesis is two: that this visit is sound, and that it is an outlier.
    updated = _split(state.with_readings(readings, system.linear))
    if system.layout.memory:
        updated = with_outlier(updated, readings.outlier, np.array([[0.0], [1.0]]))
    surprise, height = 0.0, 1.0
    for value, is_seen in zip(readings.values, seen):
        next_value, updated = updated.split_first()
        # With several outcomes XLA would otherwise fuse this into slow, unvectorised sums.
        next_value = settle(next_value) if len(seen) > 1 else next_value
        miss = settle(jnp.where(is_seen, value - next_value.mean, 0))
        sharpness = settle(lax.rsqrt(jnp.where(is_seen, next_value.variance, 1)))
        surprise, height = total([surprise, (miss * sharpness) ** 2 / 2]), times(height, sharpness)
        updated = updated.update(next_value, miss, is_seen * sharpness**2)
    least = settle(lax.stop_gradient(reduce(jnp.minimum, jnp.asarray(surprise)[:, -1])))
    density = height * settle(jnp.exp(least - surprise))
    both = _split(weight) * _chances(system) * density + LEAST_WEIGHT
    new, merged = _merged(both, updated)
    mass = settle(total(new))
    log_density = jnp.log(mass) - least - sum(seen) * math.log(2 * math.pi) / 2
    expected = system.observe(state, visit)
    mean = total(weight * expected.mean)
    variance = total(weight * (expected.variance + (expected.mean - mean) ** 2))
    after = _packed(new / mass, merged)
    if gaps:
        after = jnp.where(reduce(jnp.logical_or, seen), after, _packed(weight / mass, state))
    return after, (log_density, mean, variance, both)


def _forward(system: System, start: Array, block: Block) -> tuple[Array, tuple]:
    def turn(row: Array, carry: tuple) -> tuple:
        after, (log_density, *_) = _turn(system, carry[1], block, row)
        return carry[0] + log_density, after, carry[2].at[row].set(carry[1])

    empty = system.linear.zero, start, jnp.zeros((len(block.values), *start.shape))
    loglik, _, path = lax.fori_loop(
        jnp.int32(system.layout.first_row), block.longest + 1, turn, empty
    )
    return loglik, (system, path, block)


def _backward(saved: tuple, by_loglik: Array) -> tuple:
    """JAX cannot reverse a loop of unknown length, so each turn is taken again from the `path`."""
    system, path, block = saved

    def turn(back: Array, carry: tuple) -> tuple:
        def again(system: System, now: Array) -> tuple[Array, Array]:
            after, (log_density, *_) = _turn(system, now, block, block.longest - back)
            return after, log_density

        pull_back = jax.vjp(again, system, settle(path[block.longest - back]))[1]
        by_system, by_now = pull_back((carry[1], by_loglik))
        return jax.tree.map(jnp.add, carry[0], by_system), by_now

    count, zeros = block.longest + 1 - system.layout.first_row, (system, path[0])
    return *lax.fori_loop(jnp.int32(0), count, turn, jax.tree.map(jnp.zeros_like, zeros)), None


@jax.custom_vjp
def _summed(system: System, start: Array, block: Block) -> Array:
    return _forward(system, start, block)[0]


_summed.defvjp(_forward, _backward)


def log_likelihood(system: System, block: Block) -> Array:
    return _summed(settle(system), _begin(system, block), block)


def after_visits(system: System, block: Block) -> tuple[Array, Array]:
    """The log-likelihood, and the hypotheses at each child's last visit."""

    def turn(row: Array, carry: tuple) -> tuple:
        after, (log_density, *_) = _turn(system, carry[1], block, row)
        return carry[0] + log_density, jnp.where(row <= block.length, after, carry[1])

    rows = jnp.int32(system.layout.first_row), block.longest + 1
    return lax.fori_loop(*rows, turn, (system.linear.zero, _begin(system, block)))


def one_step(system: System, block: Block) -> Array:
    """`[mean or variance, row, child]` of a sound visit, given the earlier ones."""
    rows = jnp.arange(system.layout.first_row, len(block.values))
    turn = partial(_turn, system)
    found = lax.scan(lambda now, row: turn(now, block, row), _begin(system, block), rows)[1]
    return jnp.stack(found[1:3])


def _tilted(system: System, now: Array, visit: Array, centre: Array, tilt: Array) -> Array:
    """The hypotheses times `1 + tilt . (outlier, x, x²)`, for x the true value less `centre`."""
    (weight, state), odd = unpacked(now), jnp.arange(now.shape[1])[:, None] % 2
    true: Prediction = state.observe(system.measure(visit), system.linear, 0.0)
    x, shared = true.mean - centre, true.covariance
    weight *= 1 + tilt[0] * odd + tilt[1] * x + tilt[2] * (x**2 + true.variance)
    mean = [entry + c * (tilt[1] + 2 * tilt[2] * x) for entry, c in zip(state.mean, shared)]

    def covariance(i: int, j: int) -> Array:
        return state.covariance[i][j] + 2 * tilt[2] * shared[i] * shared[j]

    return _packed(weight, State(mean, symmetric(len(mean), covariance)))


def smoothed(system: System, block: Block) -> tuple[Array, Array]:
    """The log-likelihood, and three expectations `[3, row, child]` given all of a child's visits:
    of being an outlier, and of the true value and its square. Values may be missing.

    Each is the log-likelihood's derivative in a tilt toward it, so one pass back gives them all.
    """
    first, centre = system.layout.first_row, jnp.nan_to_num(jnp.nanmean(block.values, 0))

    def loglik(tilts: Array) -> tuple[Array, Array]:
        def turn(now: Array, inputs: tuple) -> tuple[Array, Array]:
            row, tilt = inputs
            after, (log_density, *_) = _turn(system, now, block, row, gaps=True)
            return _tilted(system, after, block.features[row], centre, tilt), log_density

        # Rows beyond every child's visits may hold anything, so the last is taken again.
        rows = jnp.minimum(jnp.arange(first, len(tilts)), block.longest + 1)
        start = _tilted(system, _begin(system, block), block.features[1], centre, tilts[first - 1])
        last, terms = lax.scan(jax.checkpoint(turn), start, (rows, tilts[first:]))
        each = terms.sum(0) + jnp.log(last[0].sum(0))
        return each.sum(), each

    nothing = jnp.zeros((len(block.values), 3, len(centre)))
    slopes, each = jax.grad(loglik, has_aux=True)(nothing)
    outlier, x, square = slopes[1:].swapaxes(0, 1)
    return each, jnp.stack([outlier, centre + x, square + centre * (centre + 2 * x)])


def draw_outliers(system: System, block: Block, uniforms: Array) -> Array:
    """`[row, child]`: a draw of which visits are outliers. `uniforms` has a row for the entry.

    The last hypothesis is drawn first. Going back, each merge is undone by the weights it had.
    """
    rows, half = jnp.arange(1, len(block.values)), 2 ** (system.layout.memory - 1)

    def forward(now: Array, row: Array) -> tuple[Array, Array]:
        after, (*_, both) = _turn(system, now, block, row, gaps=True)
        sound, odd = both.reshape(2, -1, both.shape[-1])
        return after, odd / (sound + odd)

    def back(now: Array, inputs: tuple) -> tuple[Array, Array]:
        oldest_odd, seen, uniform = inputs
        chance = jnp.take_along_axis(oldest_odd, now[None], 0)[0]
        return jnp.where(seen, now // 2 + half * (uniform < chance), now), seen & (now % 2 == 1)

    last, shares = lax.scan(forward, _begin(system, block), rows)
    seen = (rows[:, None] <= block.length) & ~jnp.isnan(block.values[1:])
    drawn = (last[0].cumsum(0)[:-1] < uniforms[0]).sum(0)
    return lax.scan(back, drawn, (shares, seen, uniforms[1:]), reverse=True)[1]

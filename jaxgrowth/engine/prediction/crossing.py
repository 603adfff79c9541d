"""The probability of being below a threshold at any of several visits.

Paths are drawn to stay above it, and weighed by their chance of doing so (the Geweke, Hajivassiliou
and Keane simulator). The filter runs on each path, with the linear effects joined to the state.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.prediction.future import Normal, Question, average, normal_cdf
from jaxgrowth.engine.runtime import kernel, settle
from jaxgrowth.engine.state_space.matrices import block_diagonal, identity, times
from jaxgrowth.engine.state_space.transition import Linear, Measurement, State, Transition


def _stay_above(normal: Normal, room: Array, variance: Array, draw: Array) -> tuple[Array, ...]:
    """The chance of an error above `-room`, one such error, and the variance of its kind."""
    (chance, _), *outlier = normal.kinds
    above = sound = times(chance, settle(normal_cdf(room * lax.rsqrt(variance))))
    level = draw * sound
    for share, extra in outlier:
        above = sound + share * settle(normal_cdf(room * lax.rsqrt(variance + extra)))
        is_odd = draw * above > sound
        level = jnp.where(is_odd, (draw * above - sound) / share, draw * above / chance)
        variance = variance + is_odd * extra
    return above, settle(-jnp.sqrt(variance) * ndtri(jnp.clip(level, 1e-300, 1 - 1e-16))), variance


def _fall(normal: Normal, question: Question, threshold: Array, draws: Array) -> Array:
    """The share of a batch of paths that has fallen below, by row."""
    system, size = normal.system, len(normal.slopes) + 1
    still, nothing = [[0.0] * size] * size, Linear(None, normal.noise)

    def turn(carry: tuple, row: tuple) -> tuple:
        (state, standing), (before, visit, slopes, mean, variance, limit, draw) = carry, row
        move = system.step(before, visit)
        decay = block_diagonal(identity(size), move.decay)
        step = Transition(decay, block_diagonal(still, move.variance))
        state = settle(state.propagate(step, nothing, normal.noise))
        own = system.measure(visit)
        measurement = Measurement([*slopes, *own.loading])
        # Two rows may share their state. A little error keeps the second from dividing by zero.
        error = times(times(system.error, own.error_scale), normal.noise) + 1e-6 * variance
        value = settle(state.observe(measurement, nothing, error))
        above, surprise, spread = _stay_above(
            normal, mean + value.mean - limit, value.variance, draw
        )
        state = state.update(value, surprise, 1 / spread)
        return (state, standing * above), 1 - (standing * above).mean(0)

    own = jax.tree.map(lambda entry: entry * normal.noise, normal.state.covariance)
    covariance = block_diagonal(block_diagonal(list(map(list, normal.covariance)), [[1.0]]), own)
    # With outliers, what a path has learnt depends on which of its visits were sound.
    zero = 0 * (draws[0] if system.layout.memory else normal.noise)
    covariance = jax.tree.map(lambda entry: entry + zero, covariance)
    start = State([jnp.zeros_like(draws[0])] * len(covariance), covariance), jnp.ones_like(draws[0])
    visits = question.ahead[:-1], question.ahead[1:], [*normal.slopes, question.doubt]
    return lax.scan(turn, start, (*visits, normal.mean, normal.variance, threshold, draws))[1]


@kernel
def ever_below(
    layout: Layout, question: Question, threshold: Array, uniforms: Array, batches: Array
) -> Array:
    """`[row, child]`: the probability that some value up to that row is below its `threshold`.

    `uniforms` is `[batch, row, path]`. About `batches` of them are shared out among the nodes by a
    normal density, and each node turns them by its own angle.
    """
    size = question.nodes.rule.size
    turns = jnp.sqrt(2 + 3 * jnp.arange(uniforms.shape[1]))[:, None, None]

    def measure(normal: Normal, z: list[Array]) -> Array:
        zero = jnp.zeros_like(normal.noise)
        share = math.prod(jnp.exp(-(value**2) / 2) * jnp.sqrt(1.5 / size) for value in z)
        count = jnp.clip(jnp.ceil(batches * share + zero), 1, batches)
        # Rounded, so that a child's paths do not hang on the last digits of its nodes.
        angle = 1 + jnp.round(sum((x * (k + 1.618) for k, x in enumerate(z)), zero) % 1, 3) * 1000

        def batch(k: Array, fallen: Array) -> Array:
            draws = (uniforms[k][:, :, None] + turns * angle) % 1
            return fallen + jnp.where(k < count, _fall(normal, question, threshold, draws), 0)

        most = count.max().astype(int)
        return lax.fori_loop(0, most, batch, jnp.zeros_like(normal.mean)) / count

    return average(layout, question, measure)

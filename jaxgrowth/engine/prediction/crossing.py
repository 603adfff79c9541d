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
from jaxgrowth.engine.state_space.matrices import Matrix, times
from jaxgrowth.engine.state_space.transition import Linear, Measurement, State, Transition


def _diagonal(upper: Matrix, lower: Matrix) -> Matrix:
    left, right = [0.0] * len(upper), [0.0] * len(lower)
    return [*([*row, *right] for row in upper), *([*left, *row] for row in lower)]


def _fall(normal: Normal, question: Question, threshold: Array, draws: Array) -> Array:
    """The share of a batch of paths that has fallen below, by row."""
    system, size = normal.system, len(normal.slopes) + 1
    kept = [[float(i == j) for j in range(size)] for i in range(size)]
    still, nothing = [[0.0] * size] * size, Linear(None, normal.noise)

    def turn(carry: tuple, row: tuple) -> tuple:
        (state, standing), (before, visit, slopes, mean, variance, limit, draw) = carry, row
        own = system.step(before, visit)
        step = Transition(_diagonal(kept, own.decay), _diagonal(still, own.variance))
        state = settle(state.propagate(step, nothing, normal.noise))
        measurement = Measurement([*slopes, *system.measure(visit).loading])
        # Two rows may share their state. A little error keeps the second from dividing by zero.
        error = times(system.error, normal.noise) + 1e-6 * variance
        value = settle(state.observe(measurement, nothing, error))
        sd = jnp.sqrt(value.variance)
        above = settle(normal_cdf((mean + value.mean - limit) / sd))
        surprise = settle(-sd * ndtri(jnp.clip(draw * above, 1e-300, 1 - 1e-16)))
        state = state.update(value, surprise, 1 / value.variance)
        return (state, standing * above), 1 - (standing * above).mean(0)

    own = jax.tree.map(lambda entry: entry * normal.noise, normal.state.covariance)
    covariance = _diagonal(_diagonal(list(map(list, normal.covariance)), [[1.0]]), own)
    covariance = jax.tree.map(lambda entry: entry + 0 * normal.noise, covariance)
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

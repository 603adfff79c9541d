"""A child's future values given its history: a normal at each node, and a mixture over nodes.

Nothing is stored by node. Each kernel runs over the nodes and averages what it was asked for.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxgrowth.engine.blocks import Block
from jaxgrowth.engine.conditional import (
    Symmetric,
    along,
    at,
    build_system,
    filter_inputs,
    loadings,
    log_joint,
    solve,
    summarise,
    total,
)
from jaxgrowth.engine.kalman import residual_columns, run_filter
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.quadrature import Rule, place, weighted_mean
from jaxgrowth.engine.runtime import kernel, settle

# Hart's (1968) rational form of the normal tail. It shares its exponential with the density.
_RATIO = (  # numerator and denominator, from the highest power down
    (0.0, 0.0883883476483184),
    (0.0352624965998911, 1.75566716318264),
    (0.700383064443688, 16.064177579207),
    (6.37396220353165, 86.7807322029461),
    (33.912866078383, 296.564248779674),
    (112.079291497871, 637.333633378831),
    (221.213596169931, 793.826512519948),
    (220.206867912376, 440.413735824752),
)
_FARTHEST = 35.0


class Question(NamedTuple):
    """A block of children, the visits to predict, and the nodes to do it on."""

    slots: Array
    history: Block
    ahead: Array
    """`[row, feature, child]`: the last visit, then those to come."""
    placement: Array
    first_rule: Rule
    """For the first swept effect. Each child has its own."""
    rule: Rule
    doubt: Array
    """`[row, child]`: the SD of a further error, one draw of which moves all of a child's rows."""


class Node(NamedTuple):
    """Given the nonlinear effects, a future value is `mean + slopes . v + e`, measured with error.

    `v` is the doubt left in the linear effects, and `e` is a Markov chain. Arrays are
    `[row, child]`, but for `covariance`, which is `v`'s, and `error`.
    """

    log_density: Array
    mean: Array
    slopes: list[Array]
    covariance: Symmetric
    decay: Array
    variance: Array
    """Of `e`."""
    error: Array


def normal(z: Array) -> tuple[Array, Array]:
    """The standard normal distribution function and density."""
    size = jnp.minimum(jnp.abs(z), _FARTHEST)
    bell = settle(jnp.exp(-size * size / 2))
    above, below = (reduce(lambda p, c: p * size + c, side) for side in zip(*_RATIO))
    tail = bell * above / below
    return jnp.where(z < 0, tail, 1 - tail), bell / math.sqrt(2 * math.pi)


def _carry_forward(
    layout: Layout, slots: list[Array], u: list[Array], history: Block, ahead: Array
) -> tuple[Array, Array, Array]:
    """By future row: the state over the filter's columns, the decay, and the state's variance."""
    nonlinear, means = filter_inputs(layout, slots, u)
    last = jnp.take_along_axis(history.values, history.length[None].astype(int), 0)[0]
    columns, variance = jnp.zeros((1 + len(layout.random_linear), len(last))), 0 * last
    if layout.measured:
        state = run_filter(layout, nonlinear, means, history)[1][1]
        columns, variance = -state.correction, state.variance
    shape, linear = list(nonlinear[: layout.n_shape]), list(means)

    def visit(carry: tuple, rows: tuple) -> tuple:
        step = layout.process.step(shape, *settle(rows))
        moves = residual_columns(layout, step, 0 * last, linear)
        moved = jnp.stack(settle(moves + [0 * last] * layout.has_first_error))
        decay = settle(step.decay + 0 * last)
        columns, variance = settle((decay * carry[0] - moved, decay**2 * carry[1] + step.variance))
        return (columns, variance), (columns, decay, variance)

    return lax.scan(visit, (columns.at[0].add(last), variance), (ahead[:-1], ahead[1:]))[1]


def _average(
    layout: Layout, question: Question, measure: Callable[[Node, list[Array]], Any]
) -> tuple[Array, Any]:
    """The log of the history's density, up to a constant, and the posterior mean of `measure`."""
    slots, history, placement = settle(list(question.slots)), question.history, question.placement
    n_first = min(layout.n_swept, 1)

    def swept_node(z_swept: list[Array]) -> tuple:
        swept = settle(place(placement, z_swept))
        summary = summarise(layout, slots, swept, history)
        state, decay, variance = _carry_forward(layout, slots, swept, history, question.ahead)
        columns = settle(list(state.swapaxes(0, 1)))

        def noise_node(z_noise: list[Array]) -> tuple:
            u = settle(place(placement, z_swept + z_noise))
            system = build_system(layout, summary, slots, u, history.length)
            effects, covariance = settle(solve(settle(system.form))[2:])
            child = layout.parameters(slots, u)
            level, *slopes = along(loadings(layout, slots, u), columns)
            size = len(slopes)
            further = {(size, j): jnp.full_like(level[0], j == size) for j in range(size + 1)}
            node = Node(
                total(log_joint(layout, summary, slots, u, history.length)),
                total([level, *(slope * v for slope, v in zip(slopes, effects))]),
                [*slopes, question.doubt],
                {(i - 1, j - 1): value for (i, j), value in covariance.items()} | further,
                decay,
                variance * settle(layout.noise_variance(child)),
                jnp.asarray(layout.measurement_sd(child)) ** 2,
            )
            return node.log_density, measure(node, z_swept + z_noise)

        return weighted_mean(question.rule, layout.n_nonlinear - layout.n_swept, noise_node)

    def first_node(z: list[Array]) -> tuple:
        return weighted_mean(question.rule, layout.n_swept - n_first, lambda r: swept_node(z + r))

    return weighted_mean(question.first_rule, n_first, first_node)


@kernel
def distribution(layout: Layout, question: Question, points: Sequence[Array]) -> list[Array]:
    """Arrays `[row, child]`: the mixture's first two moments, its distribution function at each of
    `points`, and at each but the first its density, then the density's slope."""

    def measure(node: Node, _: list[Array]) -> list[Array]:
        pairs = node.covariance.items()
        doubt = (node.slopes[i] * node.slopes[j] * c * (1 + (i != j)) for (i, j), c in pairs)
        mean, variance = settle((node.mean, total([node.variance + node.error, *doubt])))
        sharpness = settle(lax.rsqrt(variance))
        # A point at a time: XLA would split larger arrays over threads that are already busy.
        z = [(point - mean) * sharpness for point in points]
        below, bells = zip(*map(normal, z))
        density = [bell * sharpness for bell in bells[1:]]
        slope = [-x * height * sharpness for x, height in zip(z[1:], density)]
        return [mean, mean**2 + variance, *below, *density, *slope]

    return _average(layout, question, measure)[1]


@kernel
def ever_below(
    layout: Layout, question: Question, threshold: Array, uniforms: Array, batches: Array
) -> Array:
    """`[row, child]`: the probability that some value up to that row is below its `threshold`.

    Paths are drawn to stay above it, and weighed by their chance of doing so (the Geweke,
    Hajivassiliou and Keane simulator). `uniforms` is `[batch, row, path]`. About `batches` of them
    are shared out among the nodes by a normal density, and each node turns them by its own angle.
    """
    size = question.rule.size
    turns = jnp.sqrt(2 + 3 * jnp.arange(uniforms.shape[1]))[:, None, None]

    def measure(node: Node, z: list[Array]) -> Array:
        zero = jnp.zeros_like(node.log_density)
        gains = _gains(node)
        share = math.prod(jnp.exp(-(value**2) / 2) * jnp.sqrt(1.5 / size) for value in z)
        count = jnp.clip(jnp.ceil(batches * share + zero), 1, batches)
        # Rounded, so that a child's paths do not hang on the last digits of its density.
        angle = 1 + jnp.round(jnp.nan_to_num(node.log_density, neginf=0) % 1, 3) * 1000

        def batch(k: Array, fallen: Array) -> Array:
            draws = (uniforms[k][:, :, None] + turns * angle) % 1
            return fallen + jnp.where(k < count, _fall(node, gains, threshold, draws), 0)

        most = count.max().astype(int)
        return lax.fori_loop(0, most, batch, jnp.zeros_like(node.mean)) / count

    return _average(layout, question, measure)[1]


def _gains(node: Node) -> tuple[Array, Array, Array, Array]:
    """A Kalman filter for `(v, e)`: by row, the decay, loadings, gain and the value's SD."""
    ones, size = jnp.ones_like(node.mean), range(len(node.slopes))
    decays, rows = jnp.stack([*(ones for _ in size), node.decay], 1), [*node.slopes, ones]
    fresh = node.variance.at[1:].add(-(node.decay[1:] ** 2) * node.variance[:-1])
    start = jnp.zeros((len(rows), *decays.shape[1:]))
    known = jnp.array([[at(node.covariance, i, j) for j in size] for i in size])
    start = start.at[:-1, :-1].set(known)

    def visit(covariance: Array, given: tuple) -> tuple:
        decay, row, noise, error = given
        covariance = (covariance * decay * decay[:, None]).at[-1, -1].add(noise)
        shared = (covariance * row).sum(1)
        sd = jnp.sqrt(jnp.maximum((shared * row).sum(0) + error, 1e-20))
        return covariance - shared * shared[:, None] / sd**2, (decay, row, shared / sd, sd)

    # Two rows may share their `e`. A little error keeps the second from dividing by zero.
    errors = node.error + 1e-6 * node.variance
    return lax.scan(visit, start, (decays, jnp.stack(rows, 1), fresh, errors))[1]


def _fall(node: Node, gains: tuple, threshold: Array, draws: Array) -> Array:
    """The share of a batch of paths that has fallen below, by row."""

    def visit(carry: tuple, given: tuple) -> tuple:
        (state, standing), (limit, mean, draw, decay, row, gain, sd) = carry, given
        state = state * decay[:, None]
        value = total([mean, *(part * loading for part, loading in zip(state, row))])
        above = settle(normal(settle((value - limit) / sd))[0])
        surprise = settle(-ndtri(jnp.clip(draw * above, 1e-300, 1 - 1e-16)))
        return (state + gain[:, None] * surprise, standing * above), 1 - (standing * above).mean(0)

    start = (jnp.zeros((len(node.slopes) + 1, *draws.shape[1:])), jnp.ones(draws.shape[1:]))
    return lax.scan(visit, start, (threshold, node.mean, draws, *gains))[1]

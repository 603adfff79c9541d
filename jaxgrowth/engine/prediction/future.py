"""A child's future values given its history: a normal at each node, and a mixture over nodes.

Nothing is stored by node. Each kernel runs over the nodes and averages what it was asked for.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from equinox import Module
from jax import Array, lax

from jaxgrowth.engine.blocks import Block
from jaxgrowth.engine.integration.expectation import Nodes
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.likelihood.linear_effects import product, transpose
from jaxgrowth.engine.likelihood.posterior import Measure, posterior_mean
from jaxgrowth.engine.likelihood.robust import effects_of
from jaxgrowth.engine.runtime import kernel, settle
from jaxgrowth.engine.state_space.filter import System
from jaxgrowth.engine.state_space.matrices import dot, times, total
from jaxgrowth.engine.state_space.outliers import unpacked
from jaxgrowth.engine.state_space.transition import State


class Question(Module):
    """A block of children, the visits to predict, and the nodes to do it on."""

    slots: Any
    history: Block
    ahead: Any
    """`[row, feature, child]`: the last visit, then those to come."""
    nodes: Nodes
    doubt: Any
    """`[row, child]`: the SD of a further error, one draw of which moves all of a child's rows."""


class Normal(Module):
    """The future values at one node, outliers apart. Arrays are `[row, child]` or as they say."""

    system: System
    """In units of `noise`, as is `state`, which is that after the history."""
    state: State
    noise: Array
    mean: Array
    variance: Array
    slopes: list[Array]
    """Of the mean, in each linear effect."""
    covariance: Any
    """`[effect, effect, child]`: what the history leaves unknown of those."""

    @property
    def kinds(self) -> list[tuple[Any, Any]]:
        """The chance of each kind of visit, sound or an outlier, and the variance that it adds."""
        share, extra = self.system.outlier_share, self.system.outlier_variance
        return [(1 - share, 0.0), (share, extra)] if self.system.layout.memory else [(1.0, 0.0)]


def carry_forward(system: System, state: State, visits: Array) -> tuple[list[Array], Array]:
    """From `state` at the first of `visits`: the later values' mean columns, and their variance."""

    def turn(state: State, rows: tuple[Array, Array]) -> tuple[State, tuple[Array, Array]]:
        state = settle(system.filled(system.propagate(state, system.step(*settle(rows)))))
        value = system.observe(state, rows[1])
        return state, (value.mean, value.variance)

    columns, variance = lax.scan(turn, state, (visits[:-1], visits[1:]))[1]
    return settle(list(transpose(columns))), variance


def average(layout: Layout, question: Question, measure: Callable[[Normal, list], Any]) -> Any:
    """The posterior mean of `measure`, which is also given the standard node."""
    effects, nodes = settle(effects_of(layout, question.slots)), question.nodes

    def over_hypotheses(system: System, hypotheses: Array) -> Measure:
        scale = system.measure(question.ahead[1]).outlier_scale
        system = replace(system, outlier_variance=times(system.outlier_variance, scale))

        def under(own: Array, z: list[Array]) -> Any:
            (weight, state), unit = unpacked(own), jnp.ones_like(own[0])
            state = system.filled(state)
            (mean,), variance = carry_forward(system, state, question.ahead)
            normal = Normal(system, state, unit, mean, variance + question.doubt**2, [], [])
            return jax.tree.map(lambda array: array * weight, measure(normal, z))

        def at_node(z: list[Array], _: Any) -> Any:
            each = lax.map(lambda own: under(own, z), transpose(hypotheses))
            return jax.tree.map(total, each)

        return at_node

    def over_linear_effects(system: System, state: State) -> Measure:
        columns, own = carry_forward(system, state, question.ahead)

        def at_node(z: list[Array], gram: Any) -> Any:
            linear = settle(effects.linear_posterior(gram, u := nodes.effects(z), question.history))
            loadings, noise = effects.loadings(u).matrix, settle(effects.noise_variance(u))
            weights = product(loadings, linear.mean[:, None])[:, 0]
            covariance = product(product(loadings, linear.covariance), transpose(loadings))[1:, 1:]
            slopes = columns[1:]
            unknown = dot(slopes, [dot(slopes, list(row)) for row in covariance])
            variance = total([own * noise, unknown, question.doubt**2])
            mean, variance = settle((dot(columns, list(weights)), variance))
            return measure(Normal(system, state, noise, mean, variance, slopes, covariance), z)

        return at_node

    prepare = over_hypotheses if layout.is_joined else over_linear_effects
    return posterior_mean(effects, question.history, nodes, prepare)


def normal_cdf(z: Array) -> Array:
    """`jax.scipy.special.ndtr` evaluates two error functions where one will do."""
    return lax.erfc(-z / math.sqrt(2)) / 2


@kernel
def distribution(layout: Layout, question: Question, points: Sequence[Array]) -> list[Array]:
    """Arrays `[row, child]`: the mixture's first two moments, its distribution function at each of
    `points`, and at each but the first its density, then the density's slope."""

    def of_normal(mean: Array, variance: Array) -> list[Array]:
        sharpness = settle(lax.rsqrt(variance))
        # A point at a time: XLA would split larger arrays over threads that are already busy.
        z = [(point - mean) * sharpness for point in points]
        density = settle([jnp.exp(-x * x / 2) * sharpness / math.sqrt(2 * math.pi) for x in z[1:]])
        slope = [-x * height * sharpness for x, height in zip(z[1:], density)]
        below = settle(list(map(normal_cdf, z)))
        return [mean, mean**2 + variance, *below, *density, *slope]

    def measure(normal: Normal, _: list[Array]) -> list[Array]:
        chances, extras = zip(*normal.kinds)
        each = [of_normal(normal.mean, total([normal.variance, extra])) for extra in extras]
        return [dot(chances, parts) for parts in zip(*each)]

    return average(layout, question, measure)

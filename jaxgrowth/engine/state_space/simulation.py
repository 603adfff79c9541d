"""Children's paths from given parameters and standard normals, by exact transitions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgrowth.engine.blocks import Block, Visits, by_visit, in_lanes, pack
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.runtime import devices_for, kernel, settle
from jaxgrowth.engine.state_space.filter import System
from jaxgrowth.engine.state_space.matrices import Vector, dot, symmetric
from jaxgrowth.engine.state_space.transition import State

_WIDTH = 1024


@kernel
def _first_values(layout: Layout, parameters: Array, entry: Array, visit: Array) -> Array:
    system = System.of(layout, parameters, tuple(range(layout.n_linear + layout.has_start)))
    state = system.propagate(system.at_entry(entry), system.step(entry, visit))
    first = state.observe(measurement := system.measure(visit), system.linear, 0.0)
    return jnp.vstack(
        [measurement.error_scale + 0 * visit[0], first.variance + 0 * visit[0], first.mean]
    )


def first_values(layout: Layout, parameters: np.ndarray, visits: Visits, device: str) -> np.ndarray:
    """Of each child's first visit: the error's scale, and the true value's variance, mean and slope
    in each linear parameter. `parameters` is `[parameter, child]`."""
    visit = np.array([feature[visits.offsets[:-1]] for feature in visits.features])
    entry = np.vstack([np.minimum(visits.entry, visit[0]), visit[1:]])
    return in_lanes(partial(_first_values, layout), [parameters, entry, visit], _WIDTH, device)


def draw_state(state: State, normals: Array) -> State:
    """A point from `state`, by a Cholesky factor that allows for directions with no variance."""
    factor: list[list[Array]] = [[] for _ in state.mean]
    for j, pivot in enumerate(factor):
        column = [row[j] - dot(own, pivot) for row, own in zip(state.covariance[j:], factor[j:])]
        inverse = jnp.where(column[0] > 0, lax.rsqrt(column[0]), 0)
        for own, entry in zip(factor[j:], column):
            own.append(entry * inverse)
    point = [mean + dot(row, list(normals)) for mean, row in zip(state.mean, factor)]
    return State(point, symmetric(len(point), lambda i, j: 0.0))


@kernel
def _paths(layout: Layout, parameters: Array, block: Block) -> Array:
    """The block's last features are the normals, and its first values are the true ones."""
    system = System.of(layout, parameters)
    features, normals = block.features[:, : -layout.n_states], block.features[:, -layout.n_states :]
    entry = system.at_entry(features[0])
    prior = system.propagate(entry, system.step(features[0], features[1]))
    # Matheron's rule turns a draw into one that is conditional on the first value.
    drawn, measurement = draw_state(system.filled(prior), normals[1]), system.measure(features[1])
    first = State(drawn.mean, prior.covariance).observe(measurement, system.linear, 0.0)
    precision = jnp.where(first.variance > 0, 1 / first.variance, 0)
    point = drawn.update(first, block.values[1] - first.mean, precision).mean
    if layout.first_visit == "constant":
        point = system.at_value(block.values[1]).mean

    def record(state: State, row: Array) -> Array:
        value = system.observe(state, features[row]).mean[0]
        return jnp.stack([value, system.measure(features[row]).error_scale + 0 * value])

    first_rows = jnp.stack([block.values, 0 * block.values])
    return walk(system, point, replace(block, features=features), normals, record, first_rows)


def walk(
    system: System, point: Vector, block: Block, normals: Array, record: Callable, into: Array
) -> Array:
    """Draw each state from the last, from `point` at the first visit. `normals` are by row.

    `into`, `[..., row, child]`, gets what `record` makes of each later state and its row.
    """
    certain = symmetric(len(point), lambda i, j: 0.0)

    def visit(row: Array, carry: tuple) -> tuple:
        step = system.step(*settle((block.features[row - 1], block.features[row])))
        state = system.filled(system.propagate(State(carry[0], certain), step))
        state = settle(draw_state(state, normals[row]))
        return state.mean, carry[1].at[:, row].set(record(state, row))

    return lax.fori_loop(jnp.int32(2), block.longest + 1, visit, (point, into))[1][:, 1:]


def paths(
    layout: Layout, parameters: np.ndarray, visits: Visits, normals: np.ndarray, device: str
) -> np.ndarray:
    """The true value and the error's scale at later visits, given the first, which `visits` holds.

    `normals` is `[state, visit]`.
    """
    devices = devices_for(device, parameters.shape[1])
    blocks = pack(visits._replace(features=[*visits.features, *normals]), devices)
    return by_visit(lambda p: _paths(layout, parameters[:, p.children], p.block), blocks, visits)

"""Children's paths from given parameters and innovations, by exact transitions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgrowth.engine.blocks import Block, Packed, Visits, pack
from jaxgrowth.engine.layout import Layout, Process
from jaxgrowth.engine.runtime import devices_for, kernel, settle, spread

_ENTRY_WIDTH = 1024


class Entry(NamedTuple):
    """The state at a first visit is `decay start + offset + columns . linear`, plus noise."""

    decay: np.ndarray
    offset: np.ndarray
    variance: np.ndarray
    """In units of the noise variance."""
    columns: np.ndarray


@kernel
def _walk(process: Process, shape: Array, linear: Array, scale: Array, block: Block) -> Array:
    def visit(row: Array, values: Array) -> Array:
        before, now = settle((block.features[row - 1], block.features[row]))
        step = process.step(list(shape), before, now)
        mean = step.decay * values[row - 1] + step.shift(list(linear))
        return values.at[row].set(settle(mean + scale * jnp.sqrt(step.variance) * values[row]))

    return lax.fori_loop(jnp.int32(2), block.longest + 1, visit, block.values)


@kernel
def _enter(process: Process, shape: Array, before: Array, visit: Array) -> Array:
    step = process.enter(list(shape), before, visit)
    parts = (step.decay, step.offset, step.variance, *step.columns)
    return jnp.stack([jnp.broadcast_to(part, visit[0].shape) for part in parts])


def enter(layout: Layout, parameters: np.ndarray, visits: Visits, device: str) -> Entry:
    """From the cohort's entry to each child's first visit. `parameters` is `[parameter, child]`."""
    visit = np.array([feature[visits.offsets[:-1]] for feature in visits.features])
    before = np.vstack([np.minimum(visits.entry, visit[0]), visit[1:]])
    count = visit.shape[1]
    target = devices_for(device, count)[0]

    def one(first: int) -> np.ndarray:
        lanes = np.minimum(first + np.arange(_ENTRY_WIDTH), count - 1)
        arrays = [array[:, lanes] for array in (parameters[: layout.n_shape], before, visit)]
        return np.asarray(_enter(layout.process, *jax.device_put(arrays, target)))

    table = np.hstack(spread(one, range(0, count, _ENTRY_WIDTH)))[:, :count]
    return Entry(table[0], table[1], table[2], table[3:])


def walk(
    layout: Layout, parameters: np.ndarray, scale: np.ndarray, visits: Visits, device: str
) -> np.ndarray:
    """The state at every visit, for children whose noise has the SD `scale`.

    `visits.values` holds each child's first state, then a standard normal for each later visit.
    """
    states = np.empty(len(visits.values))
    shape, linear = parameters[: layout.n_shape], parameters[list(layout.linear)]

    def one(packed: Packed) -> None:
        own: list[Any] = [array[..., packed.children] for array in (shape, linear, scale)]
        paths = np.asarray(_walk(layout.process, *own, packed.block))[1:, : packed.size]
        children = packed.children[: packed.size]
        rows = visits.offsets[children] + np.arange(len(paths))[:, None]
        live = rows < visits.offsets[children + 1]
        states[rows[live]] = paths[live]

    spread(one, pack(visits, devices_for(device, len(scale))))
    return states

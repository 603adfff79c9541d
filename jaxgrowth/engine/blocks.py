"""Children packed into padded blocks of a fixed shape."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from equinox import Module
from jax import Array

from jaxgrowth.engine.runtime import devices_for, is_host, spread

CPU_WIDTH = 256  # a block's working arrays then stay in a core's cache
LARGE_COHORT = 4096  # from which kernels of its own, as for wider blocks, repay their compiling
SMALLEST_CAPACITY = 32
GPU_BLOCK_BYTES = 2**27
SMALL_COHORT_BYTES = 2**26


class Visits(NamedTuple):
    """A cohort as flat arrays, sorted by child and then by time."""

    features: Sequence[np.ndarray]
    """Model time, then whatever else the process reads."""
    values: np.ndarray
    offsets: np.ndarray
    entry: float
    """The time of the cohort's entry."""


class Block(Module):
    """Row 0 is the cohort's entry, and a child's visits are rows 1 to `length`."""

    features: Array  # [row, feature, child]
    values: Array  # [row, child]
    length: Array  # [child]
    longest: Array  # loops stop here, so spare rows cost memory but no time


class Packed(NamedTuple):
    """A block on its device, and who is in it."""

    block: Block
    children: np.ndarray
    """The child in each lane. Lanes from `size` on repeat the last."""
    size: int
    device: Any


def round_up(least: int, base: int) -> int:
    """Shapes grow fourfold, so that few are ever compiled."""
    while base < least:
        base *= 4
    return base


def pack(visits: Visits, devices: Sequence[Any], cpu_width: int = CPU_WIDTH) -> list[Packed]:
    """Group the children by their number of visits, and deal the blocks out to `devices`."""
    counts = np.diff(visits.offsets)
    waiting = np.argsort(-counts, kind="stable")
    row_bytes = 8 * (len(visits.features) + 1)
    plans: list[tuple[np.ndarray, int, int, Any]] = []
    capacity = round_up(counts[waiting[0]] + 1, SMALLEST_CAPACITY)
    one_shape = capacity * row_bytes * len(counts) < SMALL_COHORT_BYTES
    while len(waiting):
        device = devices[len(plans) % len(devices)]
        if not one_shape:
            capacity = round_up(counts[waiting[0]] + 1, SMALLEST_CAPACITY)
        width = cpu_width
        if not is_host(device):
            most = min(len(counts) // len(devices), GPU_BLOCK_BYTES // (capacity * row_bytes))
            width = round_up(most, 4 * CPU_WIDTH)
        plans.append((waiting[:width], width, capacity, device))
        waiting = waiting[width:]
    return spread(lambda plan: _fill(visits, counts, *plan), plans)


def _fill(
    visits: Visits, counts: np.ndarray, members: np.ndarray, width: int, capacity: int, device: Any
) -> Packed:
    children = members[np.minimum(np.arange(width), len(members) - 1)]
    count = counts[children]
    used = count[0] + 1
    # Padding repeats a child's last visit, so that a model only ever sees real ages.
    rows = visits.offsets[children] + np.clip(np.arange(-1, used - 1)[:, None], 0, count - 1)
    features = np.zeros((capacity, len(visits.features), width))
    for k, feature in enumerate(visits.features):
        features[:used, k] = feature[rows]
    features[0, 0] = np.minimum(visits.entry, features[1, 0])
    values = np.zeros((capacity, width))
    values[:used] = visits.values[rows]
    block = (features, values, count.astype(float), np.int32(count[0]))
    return Packed(Block(*jax.device_put(block, device)), children, len(members), device)


def unpack(blocks: Sequence[Packed], results: Sequence[Any], n_children: int) -> np.ndarray:
    """Gather arrays `[..., lane]`, one a block, into one `[..., child]`."""
    gathered = np.full((*np.shape(results[0])[:-1], n_children), np.nan)
    for packed, result in zip(blocks, results):
        gathered[..., packed.children[: packed.size]] = np.asarray(result)[..., : packed.size]
    return gathered


def by_visit(work: Callable[[Packed], Any], blocks: Sequence[Packed], visits: Visits) -> np.ndarray:
    """Gather the arrays `[..., visit, lane]` that `work` gives into one `[..., cohort's visit]`."""
    counts = np.diff(visits.offsets)

    def one(packed: Packed) -> tuple[np.ndarray, np.ndarray]:
        found, children = np.asarray(work(packed)), packed.children[: packed.size]
        row, lane = np.nonzero(np.arange(found.shape[-2])[:, None] < counts[children])
        return visits.offsets[children[lane]] + row, found[..., row, lane]

    results = spread(one, blocks)
    gathered = np.empty((*results[0][1].shape[:-1], len(visits.values)))
    for rows, found in results:
        gathered[..., rows] = found
    return gathered


def in_lanes(work: Callable, arrays: Sequence[np.ndarray], width: int, device: str) -> np.ndarray:
    """`work` over the arrays' last axis, in pieces of one `width`, so that it is compiled once."""
    count = arrays[0].shape[-1]
    target = devices_for(device, count)[0]

    def one(first: int) -> np.ndarray:
        lanes = np.minimum(first + np.arange(width), count - 1)
        with jax.default_device(target):
            return np.asarray(work(*(array[..., lanes] for array in arrays)))

    return np.concatenate(spread(one, range(0, count, width)), axis=-1)[..., :count]


def spans(first: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Runs of `counts` positions from each of `first`, end to end, and their offsets."""
    offsets = np.concatenate([[0], np.cumsum(counts)])
    return np.arange(offsets[-1]) + np.repeat(first - offsets[:-1], counts), offsets


def evenly(items: np.ndarray, count: int) -> np.ndarray:
    """At most `count` items, from all along the first axis."""
    return items[np.arange(count := min(count, len(items))) * len(items) // count]

"""Kernel calls that the children of several small cohorts share, so that few lanes stand empty."""

from collections.abc import Hashable, Sequence
from typing import Any

import jax
import numpy as np

from jaxgrowth.engine.blocks import CPU_WIDTH, Block, Packed
from jaxgrowth.engine.runtime import is_host

SIDE_BY_SIDE = 128
"""The blocks' worth of children in a call on a GPU, where one costs what hundreds do."""
_KEPT = 4


class Lanes:
    """The children of some blocks of one shape, dealt end to end into pieces of one `width`."""

    def __init__(self, blocks: Sequence[Packed], width: int, device: Any) -> None:
        sizes, own = np.array([packed.size for packed in blocks]), len(blocks[0].children)
        live = np.flatnonzero(np.arange(own) < sizes[:, None])
        self._dealt = np.pad(live, (0, -len(live) % width), "edge").reshape(-1, width)
        first = np.cumsum(sizes) - sizes
        self._returned = first[:, None] + np.minimum(np.arange(own), sizes[:, None] - 1)
        self._sources = blocks  # held, since `Sharing` knows them by their identity
        arrays = zip(*((x.block.features, x.block.values, x.block.length) for x in blocks))
        longest = np.max([np.asarray(packed.block.longest) for packed in blocks])
        pieces = [(*piece, longest) for piece in zip(*map(self.dealt, arrays))]
        self.pieces = [Block(*piece) for piece in jax.device_put(pieces, device)]

    def dealt(self, by_block: Sequence[Any]) -> list[np.ndarray]:
        """Arrays `[..., lane]`, from one for each block to one for each piece."""
        return _regrouped(by_block, self._dealt)

    def returned(self, by_piece: Sequence[Any]) -> list[np.ndarray]:
        """The way back, with each block's padding as it would have been."""
        return _regrouped(by_piece, self._returned)


def _regrouped(arrays: Sequence[Any], lanes: np.ndarray) -> list[np.ndarray]:
    joined = np.concatenate(list(map(np.asarray, arrays)), axis=-1)
    return [joined.take(own, axis=-1) for own in lanes]


class Sharing:
    """For one batch of cohorts, whose blocks stay on the host and go to `device` together.

    On a CPU the pieces have the shape of a block. So they need no kernel of their own, and give a
    child the very result that it has alone.
    """

    def __init__(self, device: Any) -> None:
        self.device, self._on_host = device, is_host(device)
        self._recent: dict[tuple, Lanes] = {}

    def kind(self, packed: Packed) -> Hashable:
        """What blocks must have in common. Rows beyond a child's last move its last digit."""
        return len(packed.block.values), self._on_host and int(np.asarray(packed.block.longest))

    def saves_calls(self, blocks: Sequence[Packed]) -> bool:
        """Or, on a GPU, whether to share them anyway, since that is their only way there."""
        return not self._on_host or sum(x.size for x in blocks) <= CPU_WIDTH * (len(blocks) - 1)

    def lanes(self, blocks: Sequence[Packed]) -> Lanes:
        """Most cohorts take the same steps, so the same blocks are asked for again and again."""
        key, width = tuple(map(id, blocks)), CPU_WIDTH * (1 if self._on_host else SIDE_BY_SIDE)
        found = self._recent.get(key) or Lanes(blocks, width, self.device)
        self._recent = dict([*self._recent.items()][1 - _KEPT :]) | {key: found}
        return found

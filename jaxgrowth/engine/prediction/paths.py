"""Running the smoother over many children, on as many nodes as each turns out to need."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxgrowth.engine.blocks import SMALLEST_CAPACITY, Block, Packed, Visits, by_visit, pack, spans
from jaxgrowth.engine.integration.expectation import Nodes
from jaxgrowth.engine.integration.refinement import refine
from jaxgrowth.engine.integration.rules import Effort, make_rule
from jaxgrowth.engine.integration.truncated import rate_rule
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.prediction.forecasting import LAST_TOLERANCE, ladder_for
from jaxgrowth.engine.prediction.mixture import Mixture, Rung, excerpt
from jaxgrowth.engine.prediction.smoothing import draw_path, true_moments

TOLERANCE = 1e-2  # between two rungs, in SDs. The finer one is several times closer.


@dataclass(frozen=True, eq=False)
class Paths:
    """Children, each under its own population. Rows whose value is NaN are asked for."""

    layout: Layout
    devices: Sequence[Any]
    visits: Visits
    slots: np.ndarray
    """`[slot, child]`."""

    @cached_property
    def _history(self) -> Mixture:
        """The real visits alone, on which the nodes are placed."""
        visits, seen = self.visits, ~np.isnan(self.visits.values)
        offsets = np.append(0, np.cumsum(seen))[visits.offsets]
        real = Visits(
            [x[seen] for x in visits.features], visits.values[seen], offsets, visits.entry
        )
        nothing = np.zeros((0, len(offsets) - 1))
        history = real, offsets[:-1], np.diff(offsets)
        unasked: dict[str, Any] = {"ahead": nothing, "live": nothing, "doubt": nothing}
        return Mixture(self.layout, self.devices, *history, slots=self.slots[:, None], **unasked)

    def _by_row(self, work: Callable[[Packed, Block], Any], visits: Visits) -> np.ndarray:
        def trimmed(packed: Packed) -> Any:
            # These kernels run over every row of a block, so they get no more than they need.
            block = packed.block
            size = max(1 << int(block.longest).bit_length(), SMALLEST_CAPACITY)
            rows: Any = [np.asarray(x)[:size] for x in (block.features, block.values)]
            return work(packed, replace(block, features=rows[0], values=rows[1]))

        return by_visit(trimmed, pack(visits, self.devices), visits)

    def moments(self, nodes: int | None = None) -> np.ndarray:
        """`[3, row]`, as in `true_moments`. NaN where no two rules agreed."""
        ladder, placement = ladder_for(self.layout, nodes)[1:], self._history.placement[..., 0, :]
        first, counts = self.visits.offsets[:-1], np.diff(self.visits.offsets)
        result = np.full((3, len(self.visits.values)), np.nan)

        def attempt(rung: Rung, who: np.ndarray) -> np.ndarray | bool:
            def work(packed: Packed, block: Block) -> Any:
                slots, placed = (x[..., who[packed.children]] for x in (self.slots, placement))
                own = rate_rule(self.layout, slots, placed, rung.first)
                rule = make_rule(Effort(rung.other), packed.device)
                return true_moments(self.layout, slots, block, Nodes(placed, rule, own))

            visits = excerpt(self.visits, first[who], counts[who])
            rows, found = spans(first[who], counts[who])[0], self._by_row(work, visits)
            last, sd = result[:, rows], np.sqrt(found[1])
            moved = np.abs([found[0] - last[0], sd - np.sqrt(last[1])]).max(0) / (sd + 1e-4)
            if rung == ladder[-1] and len(ladder) > 1:
                found[:, ~(moved <= LAST_TOLERANCE)] = np.nan
            result[:, rows] = found
            return np.logical_and.reduceat(moved <= TOLERANCE, visits.offsets[:-1])

        refine(ladder, len(first), attempt)
        return result

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """`[true or measured, row]`: one path for each child."""
        layout, visits, count = self.layout, self.visits, self.slots.shape[1]
        u = self._history.draw_nonlinear(rng)[:, 0]
        # Drawn by row and by child, not by lane, so that a seed gives the same on every device.
        size = len(visits.values) + count
        normals, uniforms = rng.standard_normal((layout.n_states + 1, size)), rng.random(size)
        linear = rng.standard_normal((1 + len(layout.random_linear), 1, count))

        def work(packed: Packed, block: Block) -> Any:
            who = packed.children
            rows = visits.offsets[who] + who + np.arange(len(block.values))[:, None]
            own = normals.take(rows, 1, mode="clip").swapaxes(0, 1)
            own = np.vstack([own, linear[..., who].repeat(len(normals), 1)])
            given = u[:, who], own, uniforms.take(rows, mode="clip")
            return draw_path(layout, self.slots[:, who], block, *given)

        return self._by_row(work, visits)

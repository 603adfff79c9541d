"""Children's predictive mixtures, packed and ready to be evaluated on any rule."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgrowth.engine.blocks import Packed, Visits, pack, spans, unpack
from jaxgrowth.engine.integration.expectation import Nodes, prior_placement
from jaxgrowth.engine.integration.rules import Effort, make_rule
from jaxgrowth.engine.integration.truncated import rate_rule
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.likelihood.children import quadrature
from jaxgrowth.engine.likelihood.posterior import draw_nonlinear, proposals
from jaxgrowth.engine.prediction.crossing import ever_below
from jaxgrowth.engine.prediction.estimation import EstimationError, added_sd
from jaxgrowth.engine.prediction.future import Question, distribution
from jaxgrowth.engine.runtime import spread

PLACING = Effort(3, 30, 0.5)
BATCHES, PATHS = 128, 16
RULED_OUT = 1e3  # in log density. It is finite so that every child gets some draw.


class Rung(NamedTuple):
    """Nodes for the first swept effect, which is usually the rate, and for each other one."""

    first: int
    other: int


class Table(NamedTuple):
    """Moments `[row, child]`, and the rest `[point, row, child]`. Point 0 has no density."""

    mean: np.ndarray
    sd: np.ndarray
    below: np.ndarray
    density: np.ndarray
    slope: np.ndarray


def excerpt(visits: Visits, first: np.ndarray, counts: np.ndarray) -> Visits:
    """Runs of visits, each as a child of its own."""
    rows, offsets = spans(first, counts)
    return Visits([x[rows] for x in visits.features], visits.values[rows], offsets, visits.entry)


@cache
def _uniforms(rows: int) -> np.ndarray:
    from scipy.stats import qmc

    # Unscrambled, a row's points do not depend on the number of rows. Each node shifts them.
    points = qmc.Sobol(rows, scramble=False).random(BATCHES * PATHS)
    return points.reshape(BATCHES, PATHS, rows).swapaxes(1, 2).copy()


@dataclass(frozen=True, eq=False)
class Mixture:
    """Each child under each of some equally likely populations takes one lane of a block."""

    layout: Layout
    devices: Sequence[Any]
    visits: Visits
    first: np.ndarray
    counts: np.ndarray
    """A child's history is `counts` of the `visits`, from `first`."""
    ahead: np.ndarray
    """`[row, feature, child]`: the last visit, then those to come."""
    live: np.ndarray
    """`[row, child]`: which of those to come are asked for, and not padding or steps between."""
    slots: np.ndarray
    """`[slot, population, child]`."""
    doubt: np.ndarray
    """`[row, child]`; see `Question`."""
    placed: np.ndarray | None = None

    def take(self, keep: np.ndarray) -> "Mixture":
        if keep.all():
            return self
        names = ("first", "counts", "ahead", "live", "slots", "doubt")
        kept = {name: getattr(self, name)[..., keep] for name in names}
        return replace(self, placed=self.placement[..., keep], **kept)

    @cached_property
    def blocks(self) -> list[Packed]:
        first, counts = (np.tile(x, self.slots.shape[1]) for x in (self.first, self.counts))
        return pack(excerpt(self.visits, first, counts), self.devices)

    def _each_block(self, work: Callable[[Packed, tuple], Any]) -> np.ndarray:
        """`[..., population, child]`. `work` is given a block, and the index of its lanes."""
        shape = self.slots.shape[1:]

        def one(packed: Packed) -> np.ndarray:
            return np.asarray(work(packed, (..., *np.unravel_index(packed.children, shape))))

        lanes = unpack(self.blocks, spread(one, self.blocks), shape[0] * shape[1])
        return lanes.reshape(*lanes.shape[:-1], *shape)

    @cached_property
    def placement(self) -> np.ndarray:
        """A normal approximation to the posterior of the nonlinear effects, with no cut."""
        if self.placed is not None:
            return self.placed
        if self.layout.n_nonlinear == 0:
            return np.zeros((0, 1, *self.slots.shape[1:]))

        def place(packed: Packed, lanes: tuple) -> Any:
            prior = prior_placement(self.layout, len(packed.children))
            prior, rule = jax.device_put(prior, packed.device), make_rule(PLACING, packed.device)
            return quadrature(self.layout, self.slots[lanes], packed.block, rule, prior).better

        return self._each_block(place)

    def draw_nonlinear(self, rng: np.random.Generator) -> np.ndarray:
        """`[effect, population, child]`: one draw from the posterior, of a child who reverts."""
        layout, shape = self.layout, self.slots.shape[1:]
        if layout.n_nonlinear == 0:
            return np.zeros((0, *shape))
        z, log_densities = proposals(layout, shape, rng)
        if layout.rate_sign and 0 in layout.random:
            u, mean = self.placement[0, 0] + self.placement[0, 1] * z[:, 0], self.slots[0]
            rates = layout.rate_sign * np.array(
                [mean + 0 * u, mean + self.slots[layout.n_parameters] * u]
            )
            log_densities[:, 0] += RULED_OUT * ((rates[0] > 0) & (rates[1] <= 0))

        def work(packed: Packed, lanes: tuple) -> Any:
            given = (x[lanes] for x in (self.placement, z, log_densities))
            return draw_nonlinear(layout, self.slots[lanes], packed.block, *given)[0]

        self.placement  # noqa: B018  # once, before the blocks ask for it at the same time
        return self._each_block(work)[: layout.n_nonlinear]

    def _question(self, rung: Rung, packed: Packed, lanes: tuple) -> Question:
        slots, placement = self.slots[lanes], self.placement[lanes]
        own = rate_rule(self.layout, slots, placement, rung.first)
        rule = make_rule(Effort(rung.other), packed.device)
        ahead, doubt = self.ahead.take(lanes[-1], -1), self.doubt.take(lanes[-1], -1)
        return Question(slots, packed.block, ahead, Nodes(placement, rule, own), doubt)

    def add_error(self, rung: Rung, error: EstimationError, covariates: np.ndarray) -> None:
        """Fill in `doubt`, for one population. `covariates` is `[column, child]`."""
        self.placement  # noqa: B018  # once, before the blocks ask for it at the same time

        def work(packed: Packed, lanes: tuple) -> np.ndarray:
            question = jax.device_put(self._question(rung, packed, lanes), packed.device)
            slots, points = self.slots[lanes], [question.doubt] * 3

            def moments(change: np.ndarray) -> np.ndarray:
                moved = replace(question, slots=slots + change)
                mean, square = map(np.asarray, distribution(self.layout, moved, points)[:2])
                return np.array([mean, np.sqrt(square - mean**2)])

            with np.errstate(all="ignore"):
                return added_sd(error, covariates[:, lanes[-1]], moments)

        self.doubt[:] = self._each_block(work)[:, 0]

    def add_level(self, rung: Rung, slot: int, sd: np.ndarray) -> None:
        """Add to `doubt` the effect of an error in a slot, whose SD is `sd` `[child]`.

        A child's own effects make up for much of an error in its cluster's level.
        """
        step, points = np.eye(len(self.slots))[slot, :, None, None] * sd, np.array([self.doubt] * 3)
        ends = (replace(self, slots=self.slots + x, placed=self.placement) for x in (-step, step))
        low, high = (end.evaluate(rung, points).mean for end in ends)
        self.doubt[:] = np.hypot(self.doubt, (high - low) / 2)

    def evaluate(self, rung: Rung, points: np.ndarray) -> Table:
        """The moments, and the distribution at three `points` for each row and child."""
        self.placement  # noqa: B018  # once, before the blocks ask for it at the same time

        def work(packed: Packed, lanes: tuple) -> Any:
            question = self._question(rung, packed, lanes)
            return distribution(self.layout, question, list(points.take(lanes[-1], -1)))

        table = self._each_block(work)
        table = table.mean(-2) if table.shape[-2] > 1 else table[..., 0, :]
        return Table(table[0], np.sqrt(table[1] - table[0] ** 2), *np.split(table[2:], [3, 5]))

    def ever_below(self, rung: Rung, threshold: float) -> np.ndarray:
        """`[row, child]`: the probability of a value below `threshold` at or before each row."""
        uniforms, batches = _uniforms(len(self.live)), -(-BATCHES // self.slots.shape[1])

        def work(packed: Packed, lanes: tuple) -> Any:
            question = self._question(rung, packed, lanes)
            limits = np.where(self.live.take(lanes[-1], -1), threshold, -np.inf)
            return ever_below(self.layout, question, limits, uniforms, float(batches))

        return self._each_block(work).mean(-2)

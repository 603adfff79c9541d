"""One model and one cohort, ready for their likelihood to be evaluated."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxgrowth.engine.blocks import CPU_WIDTH, LARGE_COHORT, Block, Packed, pack
from jaxgrowth.engine.integration.rules import Effort, ladder, with_levels
from jaxgrowth.engine.likelihood.clusters.marginal import Clustered
from jaxgrowth.engine.likelihood.marginal import Marginal
from jaxgrowth.engine.likelihood.padded import Padded
from jaxgrowth.engine.likelihood.tabulated import can_tabulate, tabulate
from jaxgrowth.engine.runtime import devices_for
from jaxgrowth.engine.sharing import Sharing
from jaxgrowth.inference.optimise.chart import Chart, make_chart
from jaxgrowth.models.parameterisation import Parameterisation
from jaxgrowth.models.specification import Bound
from jaxgrowth.models.starting_values import Guess

GUESS_CHILDREN = 600
START_FLOOR = 0.02
"""In SDs of the outcome. Without it, a start of no variance could make the likelihood infinite."""


def subsample(bound: Bound, size: int) -> Bound:
    """At most `size` of the children, always the same ones."""
    if (n_children := bound.cohort.n_children) <= size:
        return bound
    chosen = np.zeros(n_children, bool)
    chosen[np.random.default_rng(0).choice(n_children, size, replace=False)] = True
    return bound.take(chosen)


def _blocks(bound: Bound, devices: Sequence, centre: Any, is_pilot: bool) -> list[Packed]:
    layout, larger = bound.spec.layout, bound.larger
    if larger and (rows := bound.spec.structure.slots_among(larger.spec.structure)) is not None:
        outer, means = larger.spec.layout, np.zeros(larger.spec.layout.n_slots)
        means[rows[layout.linear]] = 0 if centre is None else centre
        blocks = _blocks(larger, devices, None if centre is None else means[outer.linear], is_pilot)
        return [x._replace(block=Padded(outer, x.block, rows)) for x in blocks]  # type: ignore[arg-type]
    if centre is not None and can_tabulate(layout):
        return tabulate(bound.visits, centre, devices)
    # Wider blocks halve the calls. A larger state would then outgrow a core's cache.
    is_wide = (is_pilot or bound.cohort.n_children >= LARGE_COHORT) and layout.n_states == 1
    return pack(bound.visits, devices, CPU_WIDTH * (1 + is_wide))


def make_marginal(
    bound: Bound,
    floor: float,
    device: str,
    centre: np.ndarray | None = None,
    shared: Sharing | None = None,
    is_pilot: bool = False,
) -> Marginal:
    """With a `centre` near the linear parameters, it may hold tables in place of visits.

    A pilot's blocks are shaped as its large cohort's, so that they need no kernel of their own.
    """
    spec = bound.spec
    blocks = _blocks(bound, devices_for(device, bound.cohort.n_children), centre, is_pilot)
    given = spec.layout, blocks, bound.covariates, spec.parameters.slot_map, floor
    if bound.is_clustered:
        return Clustered(*given, bound.cohort.cluster_codes)
    return Marginal(*given, shared if isinstance(blocks[0].block, Block) else None)


def ladder_for(bound: Bound, integration: str) -> list[Effort]:
    """Ever finer rules for the children's effects, and for any clusters' levels."""
    cohort = bound.cohort
    efforts = ladder(bound.spec.layout, integration, cohort.counts)
    if bound.is_clustered:
        return with_levels(efforts, cohort.n_children / cohort.n_clusters)
    return efforts


@dataclass(frozen=True, eq=False)
class Problem:
    bound: Bound
    marginal: Marginal
    guess: Guess
    chart: Chart

    @classmethod
    def of(
        cls,
        bound: Bound,
        device: str = "auto",
        floor: float | None = None,
        shared: Sharing | None = None,
    ) -> "Problem":
        """With no `floor` it is for fitting alone, and may be tabulated. See `Marginal`."""
        spec, few, centre = bound.spec, subsample(bound, GUESS_CHILDREN), None
        guess = spec.guess(few.cohort, few.visits.features)
        if floor is None:
            floor = START_FLOOR * float(np.std(few.visits.values)) * spec.layout.has_start
            centre = guess.mean[spec.layout.linear]
        marginal = make_marginal(bound, floor, device, centre, shared)
        return cls(bound, marginal, guess, make_chart(spec.parameters, guess, bound.covariates))

    @property
    def parameters(self) -> Parameterisation:
        return self.bound.spec.parameters

    @cached_property
    def stiffness(self) -> np.ndarray:
        """By slot, the least information that the steps of a Hessian take it to have."""
        parameters, scale = self.parameters, np.ones(self.marginal.layout.n_slots)
        own = self.guess.scale[parameters.owner] * np.where(parameters.linear, 300, 1)
        scale[parameters.slot_map.slot] = own
        return scale**-2

    @cached_property
    def origin(self) -> np.ndarray:
        """The default start, as a vector."""
        structure, guess = self.bound.spec.structure, self.guess
        factor = np.diag(guess.scale[list(structure.layout.random)])
        factor = factor if guess.factor is None else guess.factor
        means = [guess.mean[term.parameter] * (term.column == 0) for term in structure.terms]
        level = guess.scale[self.parameters.owner[self.parameters.cluster]] / 3
        return np.array([*means, *level, *(factor[entry] for entry in structure.layout.entries)])

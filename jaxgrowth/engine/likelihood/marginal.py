"""Cohorts' marginal log-likelihoods, and their derivatives in the populations' parameters.

The kernels work on each child's own slots. The covariates are applied out here, so that changing
them compiles nothing.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgrowth.engine.blocks import Packed
from jaxgrowth.engine.integration.adaptive import Integral
from jaxgrowth.engine.integration.expectation import prior_placement
from jaxgrowth.engine.integration.rules import LAPLACE, MEMORIES, Effort, make_rule
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.likelihood.children import laplace, quadrature
from jaxgrowth.engine.likelihood.padded import Padded
from jaxgrowth.engine.likelihood.tabulated import Tables, from_tables
from jaxgrowth.engine.runtime import is_host, kernel, n_cores, spread, tuned
from jaxgrowth.engine.sharing import Sharing

FEW_COLUMNS = 32
_MOST_IN_A_TASK = 16  # so that an interrupt is not kept waiting


class SlotMap(NamedTuple):
    """Element k of the vector, times the covariate `column[k]`, adds to a child's `slot[k]`."""

    slot: np.ndarray
    column: np.ndarray

    def coefficients(self, layout: Layout, n_columns: int, vector: Any, floor: float) -> Any:
        """`[slot, column]`. If the clusters' column is not among them, every level is zero."""
        matrix = np.zeros((layout.n_slots, n_columns + 1))
        matrix[-1, 0] = floor * layout.has_start
        matrix[self.slot, self.column] = vector
        return matrix[:, :n_columns]


class Part(NamedTuple):
    """A block, with what turns its children's scores into the cohort's gradient."""

    packed: Packed
    covariates: Any
    """`[column, lane]`."""
    live: Any
    """1 for each lane that holds a child."""
    elements: np.ndarray
    """Those of the vector that reach any of its children. Among many levels, they are few."""


class Marginal:
    """One cohort, whose data stay on their devices for as long as this lives.

    If it is `shared`, they stay on the host, and go to the kernel beside those of other cohorts.
    """

    def __init__(
        self,
        layout: Layout,
        blocks: Sequence[Packed],
        covariates: np.ndarray,
        slot_map: SlotMap,
        floor: float,
        shared: Sharing | None = None,
    ) -> None:
        self.layout, self.slot_map, self.floor, self.shared = layout, slot_map, floor, shared
        self.layouts = {memory: layout.remembering(memory) for memory in MEMORIES}
        self.n_columns, self.n_children = covariates.shape
        self.on_host, self.parts = is_host(blocks[0].device), []
        for packed in blocks:
            own, elements = covariates[:, packed.children], np.arange(len(slot_map.slot))
            design = own, (np.arange(len(packed.children)) < packed.size).astype(float)
            if not self.on_host:
                with jax.enable_x64(True):
                    design = jax.device_put(design, packed.device)
            elif self.n_columns > FEW_COLUMNS:
                elements = elements[np.count_nonzero(own, axis=1)[slot_map.column] > 0]
            self.parts.append(Part(packed, *design, elements))

    @property
    def device(self) -> str:
        return str(self.parts[0].packed.device.platform)

    def coefficients(self, vector: np.ndarray) -> np.ndarray:
        """`[slot, column]`: the slots are this times the covariates."""
        return self.slot_map.coefficients(self.layout, self.n_columns, vector, self.floor)

    def evaluate(
        self, vector: np.ndarray, effort: Effort, near: "Evaluation | None"
    ) -> "Evaluation":
        return evaluate([self], [vector], [effort], [near])[0]

    def reduce(self, function: Callable, part: Part, *arrays: Any) -> Any:
        """In NumPy on a CPU, where that compiles nothing, and otherwise where the data are."""
        indices = [index[part.elements] for index in self.slot_map]
        if not self.on_host:
            with jax.enable_x64(True):
                compiled = _compiled(function, *map(tuple, indices))
                return jax.device_get(compiled(part.covariates, part.live, *arrays))
        with np.errstate(all="ignore"):
            return function(*indices, part.covariates, part.live, *map(np.asarray, arrays))

    @np.errstate(all="ignore")
    def add_up(self, matrices: Sequence[np.ndarray]) -> np.ndarray:
        """The sum of each part's matrix over its own elements."""
        total = np.zeros((len(self.slot_map.slot),) * 2)
        for (*_, elements), matrix in zip(self.parts, matrices):
            total[np.ix_(elements, elements) if len(matrix) < len(total) else ...] += matrix
        return total


@cache
def _compiled(function: Callable, *indices: tuple) -> Callable:
    return kernel(partial(function, *map(np.array, indices)))


@dataclass(frozen=True, eq=False)
class Evaluation:
    marginal: Marginal
    vector: np.ndarray
    effort: Effort
    loglik: float
    gradient: np.ndarray
    integrals: Sequence[Integral]
    """By block."""

    @cached_property
    def outer(self) -> np.ndarray:
        """The sum of the outer products of the children's gradients."""
        return self.children_outer()

    def children_outer(self) -> np.ndarray:
        marginal, pairs = self.marginal, zip(self.marginal.parts, self.integrals)
        return marginal.add_up([marginal.reduce(_outer, part, x.score) for part, x in pairs])


class Request(NamedTuple):
    """Integrals to be taken over one block, one for each of `matrices` of coefficients.

    Of several, only the scores are sure to come back.
    """

    marginal: Marginal
    part: Part
    matrices: Sequence[Any]
    effort: Effort
    placement: Any
    """With none, the nodes start from the prior."""
    finish: Callable[[Marginal, Part, list[Integral]], Any]


def integrate_block(
    layout: Layout, effort: Effort, device: Any, slots: Any, block: Any, nodes: Any
) -> Any:
    def integral(layout: Layout, slots: Any, block: Any) -> Integral:
        method = laplace if effort.nodes == LAPLACE and layout.n_nonlinear else quadrature
        method = from_tables if isinstance(block, Tables) else method
        return tuned(method, device)(layout, slots, block, make_rule(effort, device), nodes)

    if isinstance(block, Padded):
        return block.integrate(integral, layout.memory, slots)
    return integral(layout, slots, block)


def _placement(request: Request) -> Any:
    if request.placement is None:
        return prior_placement(request.marginal.layout, len(request.part.packed.children))
    return request.placement


def _wait_for(last: Integral) -> None:
    """Calls finish in turn, so waiting for the last wakes this thread once, and not for each."""
    last.loglik.block_until_ready()


def _alone(request: Request) -> Any:
    (marginal, part, matrices, effort, _, finish), placement = request, _placement(request)
    layout, (block, _, _, device) = marginal.layouts[effort.memory], part.packed
    slots = (matrix @ part.covariates for matrix in matrices)
    found = [integrate_block(layout, effort, device, own, block, placement) for own in slots]
    if marginal.on_host and found:
        _wait_for(found[-1])
    return finish(marginal, part, found)


def _together(group: Sequence[Request], shared: Sharing) -> list[Any]:
    effort, lanes = group[0].effort, shared.lanes([request.part.packed for request in group])
    run = partial(integrate_block, group[0].marginal.layouts[effort.memory], effort, shared.device)
    slots = lanes.dealt([np.asarray(r.matrices) @ r.part.covariates for r in group])
    placements = lanes.dealt(list(map(_placement, group)))
    found = [[run(x, *data) for x in own] for own, *data in zip(slots, lanes.pieces, placements)]
    _wait_for(found[-1][-1])
    if len(found[0]) == 1:
        fields = zip(*(integral for (integral,) in found))
        results = [[Integral(*own)] for own in zip(*map(lanes.returned, fields))]
    else:
        scores = lanes.returned([[np.asarray(x.score) for x in own] for own in found])
        results = [[Integral(None, score, None, None) for score in own] for own in scores]
    return [r.finish(r.marginal, r.part, integrals) for r, integrals in zip(group, results)]


def integrate(requests: Sequence[Sequence[Request]]) -> list[list[Any]]:
    """What each request's `finish` makes of its integrals. The cohorts share one Layout."""
    flat, kinds = [request for own in requests for request in own], defaultdict(list)
    for k, (marginal, part, matrices, effort, *_) in enumerate(flat):
        shared = marginal.shared
        kinds[shared, shared and (effort, len(matrices), shared.kind(part.packed))].append(k)
    groups: list[tuple[list[int], Sharing | None]] = []
    for (shared, _), same in kinds.items():
        is_shared = shared and shared.saves_calls([flat[k].part.packed for k in same])
        groups += [(same, shared)] if is_shared else [([k], None) for k in same]

    found: list[Any] = [None] * len(flat)

    def answer(some: Sequence[tuple[list[int], Sharing | None]]) -> None:
        for same, shared in some:
            own = [flat[k] for k in same]
            for k, result in zip(same, _together(own, shared) if shared else map(_alone, own)):
                found[k] = result

    # Handing a task to a thread costs a good part of a pass, so each takes several blocks.
    count = max(min(len(groups), 8 * n_cores()), len(groups) // _MOST_IN_A_TASK)
    spread(answer, [groups[k::count] for k in range(count)])
    in_order = iter(found)
    return [[next(in_order) for _ in own] for own in requests]


def _totals(slot: Any, column: Any, covariates: Any, live: Any, loglik: Any, score: Any) -> tuple:
    return loglik @ live, (score * live) @ covariates.T


def _outer(slot: Any, column: Any, covariates: Any, live: Any, score: Any) -> Any:
    gradients = score[slot] * covariates[column] * live
    return gradients @ gradients.T


def evaluate(
    marginals: Sequence[Marginal], vectors: Any, efforts: Sequence[Effort], nears: Sequence[Any]
) -> list[Evaluation]:
    """Each cohort at its vector, with nodes that start where its `near` Evaluation suggests."""

    def finish(marginal: Marginal, part: Part, found: list[Integral]) -> tuple:
        return found[0], *marginal.reduce(_totals, part, found[0].loglik, found[0].score)

    requests = []
    for marginal, vector, effort, near in zip(marginals, vectors, efforts, nears):
        placements = [x.better for x in near.integrals] if near else [None] * len(marginal.parts)
        matrix, pairs = marginal.coefficients(vector), zip(marginal.parts, placements)
        requests.append([Request(marginal, part, [matrix], effort, x, finish) for part, x in pairs])
    results = []
    for marginal, vector, effort, found in zip(marginals, vectors, efforts, integrate(requests)):
        integrals, logliks, slopes = zip(*found)
        with np.errstate(all="ignore"):
            loglik, gradient = float(sum(logliks)), np.sum(slopes, axis=0)[marginal.slot_map]
        results.append(Evaluation(marginal, vector, effort, loglik, gradient, integrals))
    return results

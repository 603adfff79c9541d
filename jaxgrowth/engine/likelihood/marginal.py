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
from jaxgrowth.engine.likelihood.tabulated import Tables, from_tables
from jaxgrowth.engine.runtime import is_host, kernel, spread, tuned

SIDE_BY_SIDE = 128
"""The blocks of different cohorts that share a call on a GPU, where one costs what hundreds do."""
FEW_COLUMNS = 32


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

    With a `shared` GPU the blocks stay on the host, and go there beside those of other cohorts.
    """

    def __init__(
        self,
        layout: Layout,
        blocks: Sequence[Packed],
        covariates: np.ndarray,
        slot_map: SlotMap,
        floor: float,
        shared: Any = None,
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
    """Integrals to be taken over one block, one for each of `matrices` of coefficients."""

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
    method = laplace if effort.nodes == LAPLACE and layout.n_nonlinear else quadrature
    method = from_tables if isinstance(block, Tables) else method
    return tuned(method, device)(layout, slots, block, make_rule(effort, device), nodes)


def _join(*parts: Any) -> np.ndarray:
    """Always to the same width, so that it is compiled once."""
    if np.ndim(parts[0]) == 0:
        return np.max(parts)
    return np.concatenate([*parts, *parts[-1:] * (SIDE_BY_SIDE - len(parts))], axis=-1)


def _answer(group: Sequence[Request]) -> list[Any]:
    def inputs(request: Request) -> tuple:
        packed, placement = request.part.packed, request.placement
        if placement is None:
            placement = jax.device_put(prior_placement(layout, len(packed.children)), packed.device)
        return packed.block, placement

    (first, *_), layout = group, group[0].marginal.layouts[group[0].effort.memory]
    slots = ([r.matrices[k] @ r.part.covariates for r in group] for k in range(len(first.matrices)))
    if (device := first.marginal.shared) is None:
        device, data = first.part.packed.device, inputs(first)
        found = [integrate_block(layout, first.effort, device, own, *data) for (own,) in slots]
        return [first.finish(first.marginal, first.part, found)]
    data = jax.device_put(jax.tree.map(_join, *map(inputs, group)), device)
    found = [integrate_block(layout, first.effort, device, _join(*s), *data) for s in slots]
    split = jax.tree.map(lambda x: np.stack(np.split(np.asarray(x), SIDE_BY_SIDE, -1)), found)
    own = (jax.tree.map(lambda x, k=k: x[k].copy(), split) for k in range(len(group)))
    return [r.finish(r.marginal, r.part, integrals) for r, integrals in zip(group, own)]


def integrate(requests: Sequence[Sequence[Request]]) -> list[list[Any]]:
    """What each request's `finish` makes of its integrals. The cohorts share one Layout."""
    flat, kinds = [request for own in requests for request in own], defaultdict(list)
    for k, request in enumerate(flat):
        shared = request.marginal.shared
        kinds[(request.effort, len(request.part.packed.block.values)) if shared else k].append(k)
    runs = ((same, range(0, len(same), SIDE_BY_SIDE)) for same in kinds.values())
    groups = [same[k : k + SIDE_BY_SIDE] for same, starts in runs for k in starts]
    answers = spread(lambda group: zip(group, _answer([flat[k] for k in group])), groups)
    found = dict(pair for pairs in answers for pair in pairs)
    in_order = (found[k] for k in range(len(flat)))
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

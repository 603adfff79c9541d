"""A cohort's marginal log-likelihood and its derivatives in the population's parameters.

The kernels work on each child's own slots. The covariates are applied out here, so that changing
them compiles nothing.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgrowth.engine.blocks import Block, Packed, Visits, pack
from jaxgrowth.engine.laplace import laplace, mode_rule
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.quadrature import Integral, Rule, hermite_rule, integrate, prior_placement
from jaxgrowth.engine.runtime import choose_device, find_devices, is_host, spread, tuned
from jaxgrowth.engine.together import Request, assembly

LAPLACE = 0


class Effort(NamedTuple):
    """How to integrate."""

    nodes: int
    """In each dimension, or `LAPLACE`."""
    rounds: int = 1
    """The most times that the nodes are placed."""
    tolerance: float = 0.0


class SlotMap(NamedTuple):
    """Element k of the vector, times the covariate `column[k]`, adds to a child's `slot[k]`."""

    slot: np.ndarray
    column: np.ndarray

    def coefficients(self, layout: Layout, n_columns: int, vector: Any, floor: float) -> Any:
        """`[slot, column]`, for a NumPy or a JAX `vector`."""
        matrix = np.zeros((layout.n_slots, n_columns))
        matrix[-1, 0] = floor * layout.has_start
        if isinstance(vector, Array):
            return jnp.asarray(matrix).at[self.slot, self.column].set(vector)
        matrix[self.slot, self.column] = vector
        return matrix


class Evaluation(NamedTuple):
    vector: np.ndarray
    effort: Effort
    loglik: float
    gradient: np.ndarray
    outer: np.ndarray
    """The sum of the outer products of the children's gradients."""
    integrals: Sequence[Integral]
    """By block."""


class Part(NamedTuple):
    """A block with its children's covariates, and 1 for each lane that holds a child."""

    packed: Packed
    covariates: Any
    live: Any


@cache
def device_rule(effort: Effort, device: Any) -> Rule:
    nodes, rounds, tolerance = effort
    rule = mode_rule(tolerance) if nodes == LAPLACE else hermite_rule(nodes, rounds, tolerance)
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        return jax.device_put(rule, device)


def _run_kernel(
    layout: Layout, effort: Effort, device: Any, slots: Any, block: Block, placement: Any
) -> Integral:
    kernel = laplace if effort.nodes == LAPLACE else integrate
    return tuned(kernel, device)(layout, slots, block, device_rule(effort, device), placement)


def _totals(integral: Any, part: tuple, slot_map: SlotMap) -> tuple:
    (loglik, score), (covariates, live) = integral, part
    gradients = score[slot_map.slot] * covariates[slot_map.column] * live
    return loglik @ live, gradients.sum(1), gradients @ gradients.T


def _second_derivatives(changes: Any, inverse: Any, part: tuple, slot_map: SlotMap) -> Any:
    """Sum the children's Hessians, from their scores' changes `[direction, slot, child]`."""
    covariates, live = part
    right = covariates[slot_map.column]
    left = right * live
    return sum(
        (change[slot_map.slot] * left) @ (weights[slot_map.slot, None] * right).T
        for change, weights in zip(changes, inverse)
    )


_compiled = cache(jax.jit)


class Marginal:
    """The data stay on their devices for as long as this lives."""

    def __init__(
        self,
        layout: Layout,
        visits: Visits,
        covariates: np.ndarray,
        slot_map: SlotMap,
        floor: float,
        device: str = "auto",
    ) -> None:
        self.layout, self.slot_map, self.floor = layout, slot_map, floor
        self.n_columns, self.n_children = covariates.shape
        self.device = choose_device(device, self.n_children)
        devices = find_devices(self.device)
        self.on_host = is_host(devices[0])
        self.parts = []
        for packed in self.pack(visits, devices):
            live = (np.arange(len(packed.children)) < packed.size).astype(float)
            design = (covariates[:, packed.children], live)
            self.parts.append(Part(packed, *self._put(design, packed)))

    def pack(self, visits: Visits, devices: Sequence[Any]) -> list[Packed]:
        return pack(visits, devices)

    def _put(self, arrays: Any, packed: Packed) -> Any:
        with jax.enable_x64(True):
            return arrays if self.on_host else jax.device_put(arrays, packed.device)

    def _reduce(self, function: Callable, arrays: Sequence[Array], *rest: Any) -> Any:
        """In NumPy on a CPU, where that compiles nothing, and otherwise where the data are."""
        if self.on_host:
            with np.errstate(all="ignore"):
                return function([np.asarray(array) for array in arrays], *rest)
        return jax.device_get(_compiled(function)(arrays, *rest))

    def coefficients(self, vector: np.ndarray) -> np.ndarray:
        """`[slot, column]`: the slots are this times the covariates."""
        return self.slot_map.coefficients(self.layout, self.n_columns, vector, self.floor)

    def integrate(self, part: Part, slots: Any, effort: Effort, placement: Any) -> Integral:
        """One block. With no `placement`, the nodes start from the prior."""
        packed = part.packed
        if placement is None:
            prior = prior_placement(self.layout, len(packed.children))
            placement = jax.device_put(prior, packed.device)
        if self.layout.n_nonlinear == 0:
            effort = Effort(1)
        request = Request(slots, packed.block, placement)
        if shared := assembly.get():
            return shared.call(_run_kernel, (self.layout, effort), request)
        return _run_kernel(self.layout, effort, packed.device, *request)

    def evaluate(self, vector: np.ndarray, effort: Effort, near: Evaluation | None) -> Evaluation:
        """At `vector`, with nodes that start from where `near` suggests."""
        matrix = self.coefficients(vector)

        def one(k: int) -> tuple:
            part, placement = self.parts[k], near.integrals[k].better if near else None
            integral = self.integrate(part, matrix @ part.covariates, effort, placement)
            return integral, self._reduce(_totals, integral[:2], part[1:], self.slot_map)

        integrals, totals = zip(*spread(one, range(len(self.parts))))
        with np.errstate(all="ignore"):
            loglik, gradient, outer = (sum(rest, first) for first, *rest in zip(*totals))
        return Evaluation(vector, effort, float(loglik), gradient, outer, integrals)

    def hessian(self, at: Evaluation, stiffness: np.ndarray) -> np.ndarray:
        """By differences of each child's gradient, so the cost does not grow with the covariates.

        The steps are even in the information that a typical child holds on the slots, which keeps
        nearly collinear ones accurate. `stiffness` adds to that, for slots on which it has none.
        """
        free = np.unique(self.slot_map.slot)
        plain = SlotMap(free, np.zeros_like(free))

        def pooled(k: int) -> np.ndarray:
            return self._reduce(_totals, at.integrals[k][:2], self.parts[k][1:], plain)[2]

        information = sum(spread(pooled, range(len(self.parts)))) / self.n_children
        information += np.diag(stiffness[free] + 1e-10 * np.diag(information))
        is_laplace = at.effort.nodes == LAPLACE
        inverse = np.zeros((len(free), self.layout.n_slots))
        inverse[:, free] = np.linalg.cholesky(information).T / (1e-4 if is_laplace else 1e-5)
        steps = np.linalg.inv(inverse[:, free]).T
        effort = at.effort if is_laplace else Effort(at.effort.nodes)
        matrices = np.repeat(self.coefficients(at.vector)[None], len(free), axis=0)
        matrices[:, free, 0] += steps

        def one(k: int) -> np.ndarray:
            part, base = self.parts[k], at.integrals[k]
            moved = (matrix @ part.covariates for matrix in matrices)
            scores = [self.integrate(part, slots, effort, base.used).score for slots in moved]
            rest = (inverse, part[1:], self.slot_map)
            return self._reduce(_from_differences, [base.score, *scores], *rest)

        hessian = np.sum(spread(one, range(len(self.parts))), axis=0)
        return (hessian + hessian.T) / 2


def _from_differences(scores: Sequence[Any], *rest: Any) -> Any:
    return _second_derivatives([score - scores[0] for score in scores[1:]], *rest)

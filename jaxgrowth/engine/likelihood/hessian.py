"""Hessians from differences of each child's score, at a cost that the covariates do not change."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxgrowth.engine.blocks import LARGE_COHORT, Block, unpack
from jaxgrowth.engine.integration.adaptive import Integral
from jaxgrowth.engine.integration.rules import LAPLACE, Effort, make_rule
from jaxgrowth.engine.likelihood.marginal import Evaluation, Marginal, Part, Request, integrate
from jaxgrowth.engine.likelihood.one_pass import moved_scores, outside_the_pass
from jaxgrowth.engine.runtime import tuned


def _information(slot: Any, column: Any, covariates: Any, live: Any, score: Any) -> Any:
    return (score * live) @ score.T


def in_slots(live: Any, inverse: Any, base: Any, *scores: Any) -> Any:
    """`[slot, slot, child]`. `inverse`, `[step, slot]`, turns scores' changes into derivatives."""
    xp = base.__array_namespace__()
    # In small products. One large one wakes BLAS's threads, which then spin beside the kernels.
    return xp.matmul(inverse.T, (xp.stack(scores, 1) - base[:, None]) * live).swapaxes(0, 1)


def in_elements(slot: Any, column: Any, covariates: Any, own: Any) -> Any:
    """The sum over children of their matrices in the slots."""
    xp, count = own.__array_namespace__(), len(covariates)
    if count**2 <= len(slot):  # so few covariates that one product takes every pair of them
        pairs = (covariates[:, None] * covariates).reshape(count**2, -1)
        sums = (own.reshape(-1, own.shape[-1]) @ pairs.T).reshape(len(own), -1, count, count)
        return sums[slot[:, None], slot, column[:, None], column]
    design = covariates[column]
    blocks = [design[slot == k] @ (own[k][slot] * design).T for k in np.unique(slot)]
    return xp.concatenate(blocks)[np.argsort(np.argsort(slot, kind="stable"))]


def _second_derivatives(slot: Any, column: Any, covariates: Any, live: Any, *changes: Any) -> Any:
    return in_elements(slot, column, covariates, in_slots(live, *changes))


def differences(
    marginal: Marginal,
    at: Evaluation,
    stiffness: np.ndarray,
    reduce: Callable = _second_derivatives,
    free: np.ndarray | None = None,
) -> list[Request]:
    """The steps are even in the information that a typical child holds on the slots, which keeps
    nearly collinear ones accurate. `stiffness` adds to that, for slots on which it has none."""
    free = np.unique(marginal.slot_map.slot) if free is None else free
    is_laplace, layout = at.effort.nodes == LAPLACE, marginal.layout
    # Sharing a pass takes one more kernel, which a small cohort would not repay.
    shares = marginal.n_children >= LARGE_COHORT and not is_laplace
    shares &= isinstance(marginal.parts[0].packed.block, Block)
    outside = outside_the_pass(layout) if shares else np.zeros(layout.n_slots, bool)
    # A step moves no slot later than its own, so the first steps leave the pass alone.
    free, n_shared = free[np.argsort(~outside[free], kind="stable")], outside[free].sum()
    pairs = list(zip(marginal.parts, at.integrals))
    parts = [marginal.reduce(_information, part, x.score) for part, x in pairs]
    information = np.sum(parts, axis=0)[np.ix_(free, free)] / marginal.n_children
    information += np.diag(stiffness[free] + 1e-10 * np.diag(information))
    inverse, steps = np.zeros((2, len(free), layout.n_slots))
    inverse[:, free] = np.linalg.cholesky(information).T / (1e-4 if is_laplace else 1e-5)
    steps[:, free] = np.tril(np.linalg.inv(inverse[:, free]).T)
    matrix = marginal.coefficients(at.vector)
    moved = np.repeat(matrix[None], len(free) - n_shared, axis=0)
    moved[..., 0] += steps[n_shared:]
    effort = at.effort if is_laplace else Effort(at.effort.nodes, memory=at.effort.memory)

    def in_one_pass(base: Integral, part: Part, others: list[Any]) -> list[Any]:
        """The first steps' scores. Those in the pass's own slots follow by symmetry."""
        block, _, _, device = part.packed
        padded = np.pad(steps[:n_shared], [(0, outside.sum() - n_shared), (0, 0)])
        given = matrix @ part.covariates, padded, block, make_rule(effort, device), base.used
        scores = tuned(moved_scores, device)(layout, *given)
        xp: Any = np if marginal.on_host else jnp
        centre, scores = xp.asarray(base.score), xp.asarray(scores)[:n_shared]
        changes = xp.stack([*scores, *map(xp.asarray, others)]) - centre
        mirrored = xp.tensordot(xp.matmul(steps[:n_shared], changes), inverse, (0, 0)).mT
        return list(xp.where(outside[:, None], scores, centre + mirrored))

    def finish(base: Integral, marginal: Marginal, part: Part, found: list[Integral]) -> Any:
        scores = [integral.score for integral in found]
        shared = in_one_pass(base, part, scores) if n_shared else []
        return marginal.reduce(reduce, part, inverse, base.score, *shared, *scores)

    return [Request(marginal, p, list(moved), effort, x.used, partial(finish, x)) for p, x in pairs]


def children_information(at: Evaluation, slots: np.ndarray, stiffness: np.ndarray) -> np.ndarray:
    """`[slot, slot, child]`, over some linear `slots`."""
    marginal = at.marginal
    if len(slots) == 0:
        return np.zeros((0, 0, marginal.n_children))

    def reduce(slot: Any, column: Any, covariates: Any, live: Any, *changes: Any) -> Any:
        return -in_slots(live, changes[0][:, slots], *(score[slots] for score in changes[1:]))

    (found,) = integrate([differences(marginal, at, stiffness, reduce, slots)])
    return unpack([part.packed for part in marginal.parts], found, marginal.n_children)


def hessians(marginals: Sequence[Marginal], at: Sequence[Evaluation], stiffness: Any) -> np.ndarray:
    """`[cohort, element, element]`. `stiffness` is `[cohort, slot]`."""
    found = integrate(list(map(differences, marginals, at, stiffness)))
    sums = np.array(list(map(Marginal.add_up, marginals, found)))
    return (sums + sums.mT) / 2

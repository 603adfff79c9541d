"""Hessians from differences of each child's score, at a cost that the covariates do not change."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from jaxgrowth.engine.blocks import unpack
from jaxgrowth.engine.integration.adaptive import Integral
from jaxgrowth.engine.integration.rules import LAPLACE, Effort
from jaxgrowth.engine.likelihood.marginal import Evaluation, Marginal, Part, Request, integrate


def _information(slot: Any, column: Any, covariates: Any, live: Any, score: Any) -> Any:
    return (score * live) @ score.T


def in_slots(live: Any, inverse: Any, base: Any, *scores: Any) -> Any:
    """`[slot, slot, child]`. `inverse`, `[step, slot]`, turns scores' changes into derivatives."""
    xp = base.__array_namespace__()
    return xp.tensordot(inverse.T, (xp.stack(scores) - base) * live, 1)


def in_elements(slot: Any, column: Any, covariates: Any, own: Any) -> Any:
    """The sum over children of their matrices in the slots."""
    design, xp = covariates[column], own.__array_namespace__()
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
    pairs = list(zip(marginal.parts, at.integrals))
    parts = [marginal.reduce(_information, part, x.score) for part, x in pairs]
    information = np.sum(parts, axis=0)[np.ix_(free, free)] / marginal.n_children
    information += np.diag(stiffness[free] + 1e-10 * np.diag(information))
    is_laplace = at.effort.nodes == LAPLACE
    inverse = np.zeros((len(free), marginal.layout.n_slots))
    inverse[:, free] = np.linalg.cholesky(information).T / (1e-4 if is_laplace else 1e-5)
    moved = np.repeat(marginal.coefficients(at.vector)[None], len(free), axis=0)
    moved[:, free, 0] += np.linalg.inv(inverse[:, free]).T
    effort = at.effort if is_laplace else Effort(at.effort.nodes, memory=at.effort.memory)

    def finish(base: Integral, marginal: Marginal, part: Part, found: list[Integral]) -> Any:
        scores = [integral.score for integral in found]
        return marginal.reduce(reduce, part, inverse, base.score, *scores)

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

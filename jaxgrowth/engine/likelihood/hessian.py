"""Hessians from differences of each child's score, at a cost that the covariates do not change."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from jaxgrowth.engine.integration.adaptive import Integral
from jaxgrowth.engine.integration.rules import LAPLACE, Effort
from jaxgrowth.engine.likelihood.marginal import Evaluation, Marginal, Part, Request, integrate


def _information(slot: Any, column: Any, covariates: Any, live: Any, score: Any) -> Any:
    return (score * live) @ score.T


def _second_derivatives(
    slot: Any, column: Any, covariates: Any, live: Any, inverse: Any, base: Any, *scores: Any
) -> Any:
    """`inverse`, `[step, slot]`, turns the scores' changes over the steps into derivatives."""
    design, xp = covariates[column], base.__array_namespace__()
    own = xp.tensordot(inverse.T, (xp.stack(scores) - base) * live, 1)  # [slot, slot, child]
    blocks = [design[slot == k] @ (own[k][slot] * design).T for k in np.unique(slot)]
    return xp.concatenate(blocks)[np.argsort(np.argsort(slot, kind="stable"))]


def _requests(marginal: Marginal, at: Evaluation, stiffness: np.ndarray) -> list[Request]:
    """The steps are even in the information that a typical child holds on the slots, which keeps
    nearly collinear ones accurate. `stiffness` adds to that, for slots on which it has none."""
    free, pairs = np.unique(marginal.slot_map.slot), list(zip(marginal.parts, at.integrals))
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
        return marginal.reduce(_second_derivatives, part, inverse, base.score, *scores)

    return [Request(marginal, p, list(moved), effort, x.used, partial(finish, x)) for p, x in pairs]


def hessians(marginals: Sequence[Marginal], at: Sequence[Evaluation], stiffness: Any) -> np.ndarray:
    """`[cohort, element, element]`. `stiffness` is `[cohort, slot]`."""
    found = integrate(list(map(_requests, marginals, at, stiffness)))
    sums = np.array(list(map(Marginal.add_up, marginals, found)))
    return (sums + sums.mT) / 2

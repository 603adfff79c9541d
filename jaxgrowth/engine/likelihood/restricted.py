"""What REML adds to the log-likelihood: `-log |X'V⁻¹X| / 2` and a constant, with its gradient.

A child's log-likelihood is exactly quadratic in its linear slots, so differences of the kernel's
gradient give both, at any step size and at a cost that does not grow with the covariates.

With clusters, a change in the fixed effects moves each level the other way, so a child's slots
move by less than its covariates say.
"""

import numpy as np

from jaxgrowth.engine.likelihood.clusters.marginal import ClusterEvaluation
from jaxgrowth.engine.likelihood.marginal import Evaluation, Marginal, integrate_block
from jaxgrowth.engine.runtime import spread


def restriction(
    marginal: Marginal, at: Evaluation, fixed: np.ndarray, scale: np.ndarray
) -> tuple[float, np.ndarray]:
    """`fixed` marks the vector's fixed effects, and `scale` is a fair step in each linear slot."""
    slot, column = marginal.slot_map
    moving, clusters = np.unique(slot[fixed]), None
    if isinstance(at, ClusterEvaluation):
        clusters, (z, _, integrals) = at.marginal, at.lowest
        moving, marginal = np.union1d(moving, clusters.slot), clusters.given(z)
    else:
        integrals = at.integrals
    which = np.searchsorted(moving, slot[fixed])
    matrix = marginal.coefficients(at.vector)

    def change(k: int, step: np.ndarray) -> np.ndarray:
        """In block k's scores, with the linear slots moved by `step`."""
        part, base = marginal.parts[k], integrals[k]
        slots = matrix @ np.asarray(part.covariates)
        slots[moving] += step
        given = (part.packed.device, slots, part.packed.block, base.used)
        score = integrate_block(marginal.layout, at.effort, *given).score
        return (np.asarray(score) - np.asarray(base.score)) * np.asarray(part.live)

    def design(k: int) -> np.ndarray:
        """`[linear slot, fixed effect, child]`."""
        covariates = np.asarray(marginal.parts[k].covariates)[column[fixed]]
        return np.equal.outer(np.arange(len(moving)), which)[:, :, None] * covariates

    def information(k: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """Also the children's own, as `[slot, child]` for each linear slot."""
        x, steps = design(k), np.diag(scale[moving])
        own = [-change(k, step[:, None]) / step.sum() for step in steps]
        parts = [(x.sum(0) * row[slot[fixed]]) @ along.T for row, along in zip(own, x)]
        return np.sum(parts, axis=0), own if clusters else []

    blocks = range(len(marginal.parts))
    matrices, by_child = zip(*spread(information, blocks))
    whole = np.sum(matrices, axis=0)
    if clusters:
        level, sd = np.searchsorted(moving, clusters.slot), at.vector[clusters.element]
        shared = clusters.gradients([own[level] for own in by_child])
        shared, variance = shared[fixed], 1 / (1 + sd**2 * shared[clusters.element])
        response = shared * variance * sd**2  # of the levels, to the fixed effects
        whole -= response @ shared.T
    try:
        root = np.linalg.cholesky(whole)
    except np.linalg.LinAlgError:
        return -np.inf, at.gradient
    inverse = np.linalg.inv(root)

    def gradient(k: int) -> np.ndarray:
        x = design(k)
        if clusters:
            x[level] -= response[:, clusters.lane_codes[k]]
        # Steps whose outer products sum to the covariance of the child's estimated slots.
        steps = np.asarray(np.linalg.qr((inverse @ x).T, mode="r"))
        total = np.sum([change(k, s) + change(k, -s) for s in np.moveaxis(steps, 0, -1)], axis=0)
        return (total[slot] * np.asarray(marginal.parts[k].covariates)[column]).sum(1)

    slope = np.sum(spread(gradient, blocks), axis=0) * ~fixed / 2
    if clusters:
        slope[clusters.element] = sd * np.sum((inverse @ shared * variance) ** 2)
    return np.log(np.sqrt(2 * np.pi) / np.diag(root)).sum(), slope

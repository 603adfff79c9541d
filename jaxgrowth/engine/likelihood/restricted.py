"""What REML adds to the log-likelihood: `-log |X'V⁻¹X| / 2` and a constant, with its gradient.

A child's log-likelihood is exactly quadratic in its linear slots, so differences of the kernel's
gradient give both, at any step size and at a cost that does not grow with the covariates.
"""

import numpy as np

from jaxgrowth.engine.likelihood.marginal import Evaluation, Marginal, integrate_block
from jaxgrowth.engine.runtime import spread


def restriction(
    marginal: Marginal, at: Evaluation, fixed: np.ndarray, scale: np.ndarray
) -> tuple[float, np.ndarray]:
    """`fixed` marks the vector's fixed effects, and `scale` is a fair step in each linear slot."""
    slot, column = marginal.slot_map
    moving, which = np.unique(slot[fixed], return_inverse=True)
    matrix = marginal.coefficients(at.vector)

    def change(k: int, step: np.ndarray) -> np.ndarray:
        """In block k's scores, with the linear slots moved by `step`."""
        part, base = marginal.parts[k], at.integrals[k]
        slots = matrix @ np.asarray(part.covariates)
        slots[moving] += step
        given = (part.packed.device, slots, part.packed.block, base.used)
        score = integrate_block(marginal.layout, at.effort, *given).score
        return (np.asarray(score) - np.asarray(base.score)) * np.asarray(part.live)

    def design(k: int) -> np.ndarray:
        """`[linear slot, fixed effect, child]`."""
        covariates = np.asarray(marginal.parts[k].covariates)[column[fixed]]
        return np.equal.outer(np.arange(len(moving)), which)[:, :, None] * covariates

    def information(k: int) -> np.ndarray:
        x, steps = design(k), np.diag(scale[moving])
        own = [-change(k, step[:, None])[slot[fixed]] / step.sum() for step in steps]
        return np.sum([(x.sum(0) * row) @ along.T for row, along in zip(own, x)], axis=0)

    blocks = range(len(marginal.parts))
    try:
        root = np.linalg.cholesky(np.sum(spread(information, blocks), axis=0))
    except np.linalg.LinAlgError:
        return -np.inf, at.gradient
    inverse = np.linalg.inv(root)

    def gradient(k: int) -> np.ndarray:
        # Steps whose outer products sum to the covariance of the child's estimated slots.
        steps = np.asarray(np.linalg.qr((inverse @ design(k)).T, mode="r"))
        total = np.sum([change(k, s) + change(k, -s) for s in np.moveaxis(steps, 0, -1)], axis=0)
        return (total[slot] * np.asarray(marginal.parts[k].covariates)[column]).sum(1)

    value = np.log(np.sqrt(2 * np.pi) / np.diag(root)).sum()
    return value, np.sum(spread(gradient, blocks), axis=0) * ~fixed / 2

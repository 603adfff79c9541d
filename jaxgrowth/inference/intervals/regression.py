"""Least squares on one value a child, with errors that are valid for few children or clusters."""

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from jaxgrowth.errors import DataError

_NEARLY_ONE = 1 - 1e-9


def regress(
    outcome: np.ndarray, matrix: np.ndarray, cluster: np.ndarray | None, level: float
) -> np.ndarray:
    """`[coefficient, (estimate, se, lower, upper, p)]`, for `matrix` `[child, coefficient]`.

    Errors allow for unequal variances (HC2). With each child's `cluster` they are CR2, with Bell
    and McCaffrey's degrees of freedom.
    """
    weights = np.linalg.pinv(matrix)
    leverage = np.einsum("ij,ji->i", matrix, weights)
    if leverage.sum() < matrix.shape[1] - 0.5 or leverage.max() > _NEARLY_ONE:
        raise DataError("Too few children are left to compare the groups.")
    estimate = weights @ outcome
    residual = outcome - matrix @ estimate
    if cluster is None:
        variance, freedom = weights**2 @ (residual**2 / (1 - leverage)), len(outcome) - len(weights)
    else:
        variance, freedom = _by_cluster(matrix, residual, pd.factorize(cluster)[0])
    se = np.sqrt(variance)
    reach = stdtrit(freedom, (1 + level) / 2) * se
    p = 2 * stdtr(freedom, -np.abs(estimate / se))
    return np.column_stack([estimate, se, estimate - reach, estimate + reach, p])


def _by_cluster(matrix: np.ndarray, residual: np.ndarray, cluster: np.ndarray) -> tuple:
    """Each coefficient's variance and degrees of freedom.

    With orthonormal columns `Q`, a cluster's `Q' (I - Q Q')^-½` is `(I - Q' Q)^-½ Q'`. So no matrix
    grows with a cluster's size.
    """
    basis, triangle = np.linalg.qr(matrix)
    count, width = cluster.max() + 1, len(triangle)
    gram, score = np.zeros((count, width, width)), np.zeros((count, width))
    np.add.at(gram, cluster, basis[:, :, None] * basis[:, None])
    np.add.at(score, cluster, basis * residual[:, None])
    shares, axes = np.linalg.eigh(gram)
    if shares.max() > _NEARLY_ONE:
        raise DataError("Too few clusters are left to compare the groups: each needs two.")
    stretch = (axes / np.sqrt(1 - shares)[:, None]) @ axes.mT
    influence = stretch @ np.linalg.inv(triangle).T  # [cluster, column, coefficient]
    variance = np.sum(np.einsum("gic,gi->gc", influence, score) ** 2, axis=0)
    # Satterthwaite's rule for the variance, a quadratic form in errors taken to be independent.
    shared = gram @ influence
    own, overlap = np.sum(influence * shared, axis=1), np.sum(shared**2, axis=1)
    crossed = np.sum(np.einsum("gic,gjc->ijc", shared, shared) ** 2, axis=(0, 1))
    square = np.sum(own**2 - 2 * own * overlap, axis=0) + crossed
    return variance, np.sum(own - overlap, axis=0) ** 2 / square

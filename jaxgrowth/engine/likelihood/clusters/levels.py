"""The integral over each cluster's level, from its children's likelihood at a few nodes.

A level is `sd(cluster)` times a standard normal `z`. The slopes at the nodes give a normal
approximation to the posterior of `z`, which is integrated exactly, and the nodes then correct for
what is left. So where the model is linear, three nodes are exact wherever they are placed.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

LEAST_PRECISION = 0.1  # over the nodes' own, so that they widen by a bounded factor


class Levels(NamedTuple):
    """A normal distribution for each cluster's `z`."""

    mean: np.ndarray
    sd: np.ndarray

    @classmethod
    def prior(cls, count: int) -> "Levels":
        return cls(np.zeros(count), np.ones(count))

    def nodes(self, size: int) -> np.ndarray:
        """`[node, cluster]`, for Gauss-Hermite's rule."""
        return self.mean + self.sd * _rule(size)[0]


class LevelIntegral(NamedTuple):
    loglik: np.ndarray
    """By cluster."""
    weights: np.ndarray
    """`[node, cluster]`, which turn values at the nodes into posterior means."""
    by_sd: np.ndarray
    """The log-likelihood's slope in `sd(cluster)`."""
    posterior: Levels
    mismatch: np.ndarray
    """Between the posterior and the nodes' placement."""


@cache
def _rule(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes and weights, and what turns a distribution's moments into weights for them."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(size)
    return nodes[:, None], weights / weights.sum(), np.linalg.inv(np.vander(nodes, None, True).T)


@np.errstate(all="ignore")
def integrate_levels(
    placed: Levels, sd: float, logliks: np.ndarray, slopes: np.ndarray, is_linear: bool
) -> LevelIntegral:
    """`logliks` and their `slopes` in the level are `[node, cluster]`, at `placed.nodes`."""
    (x, usual, from_moments), z = _rule(size := len(logliks)), placed.nodes(size)
    rises = placed.sd * (sd * slopes - z)
    precision = -usual @ (x * rises)
    precision = np.maximum(precision, placed.sd**2 / 4 if is_linear else LEAST_PRECISION)
    centre, variance = usual @ rises / precision, 1 / precision
    moments = [np.ones_like(centre), centre]
    for k in range(2, size + 1):
        moments.append(centre * moments[-1] + (k - 1) * variance * moments[-2])
    weights = from_moments @ moments[:size]

    left = logliks - z**2 / 2 + precision * (x - centre) ** 2 / 2
    loglik = usual @ left
    if size > 2 and not is_linear:
        weights *= np.exp(left - loglik)
        loglik += np.log(mass := weights.sum(0))
        weights /= mass
    by_sd = np.sum(weights * z * slopes, axis=0)
    if size == 2:  # which cannot match the second moment
        by_sd += (moments[2] - 1) * placed.sd * (usual @ (x * slopes))
    posterior = Levels(placed.mean + placed.sd * centre, placed.sd * np.sqrt(variance))
    mismatch = centre**2 + np.log(precision) ** 2
    return LevelIntegral(loglik + np.log(posterior.sd), weights, by_sd, posterior, mismatch)

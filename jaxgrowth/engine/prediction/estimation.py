"""How much the error in a fit's estimates adds to a forecast's variance, by the delta method.

An error in the forecast's mean adds its own variance, and as much again, because maximum likelihood
measures spread about the fitted mean and so finds it that much too small. An error in the
forecast's SD adds four times its variance, which is what widens a normal to Student's t.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

STEP = 1e-5  # in standard errors
PROBES = 3
NEGLIGIBLE = 2e-3  # of the variance, which is the quadrature's own tolerance of 0.001 SD


class EstimationError(NamedTuple):
    moves: np.ndarray
    """`[move, slot, column]`: changes to the coefficients whose outer products sum to their
    covariance."""
    bias: float
    """The most by which the estimates understate a variance, as a share of it."""
    screen: bool
    """Whether to try a few combinations of the moves first, and stop if they change nothing."""


def added_sd(
    error: EstimationError, covariates: np.ndarray, moments: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """`[row, child]`. `moments` takes a change to the slots, and gives the mean and the SD."""
    moves = np.einsum("msc,ck->msk", error.moves, covariates)
    centre = moments(np.zeros(moves.shape[1:]))

    def slopes(directions: np.ndarray) -> np.ndarray:
        moved = np.array([moments(STEP * direction) for direction in directions])
        return (moved - centre) / STEP * np.array([1, 2])[:, None, None]

    matters = np.ones(centre.shape[1:], bool)
    if error.screen:
        # The square of the slope along a random combination has the whole variance as its mean.
        weights = np.random.default_rng(0).standard_normal((PROBES, len(moves)))
        rough = (slopes(np.einsum("pm,msk->psk", weights, moves)) ** 2).sum((0, 1)) / PROBES
        matters = rough > NEGLIGIBLE * centre[1] ** 2
        if not matters.any():
            return np.zeros(matters.shape)
    # There are few slots however many covariates there are, so the slopes are taken in those.
    uncertain = np.flatnonzero(error.moves.any((0, 2)))
    se = np.sqrt((moves**2).sum(0)) + 1e-300
    by_slot = slopes(np.eye(len(se))[uncertain, :, None] * se)
    by_move = (moves / se)[:, uncertain].transpose(2, 0, 1) @ by_slot.transpose(1, 3, 0, 2)
    of_mean, of_sd = (by_move**2).sum(2).swapaxes(1, 2)
    understated = np.minimum(of_mean, error.bias * centre[1] ** 2)
    return np.where(matters, np.sqrt(of_mean + understated + of_sd), 0)

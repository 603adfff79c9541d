"""How well two metrics agree, with the tests in the footnotes of the paper's Tables 2 and 3."""

import numpy as np
from scipy.special import ndtr, stdtr

from jaxgrowth.errors import DataError
from jaxgrowth.inference.intervals.regression import regress

SLOW_PERCENTILE = 10
COLUMNS = ("r", "kappa", "discordance", "r_p", "kappa_p")


def agree(one: np.ndarray, other: np.ndarray, clusters: np.ndarray | None) -> dict[str, float]:
    if np.isnan(one + other).any():
        return dict.fromkeys(COLUMNS, np.nan)
    slow = [1.0 * (values < np.percentile(values, SLOW_PERCENTILE)) for values in (one, other)]
    discordant, p, q = np.mean(slow[0] != slow[1]), slow[0].mean(), slow[1].mean()
    by_chance, kappa_p = p * (1 - q) + q * (1 - p), np.nan
    kappa = 1 - discordant / by_chance if by_chance else np.nan
    if p and q and clusters is None:
        # With two classes, kappa over its error under independence is phi times the root of n.
        kappa_p = 2 * ndtr(-abs(np.corrcoef(*slow)[0, 1]) * np.sqrt(len(one)))
    elif p and q:
        kappa_p = correlation_p(slow[0], slow[1], clusters)
    figures = np.corrcoef(one, other)[0, 1], kappa, 100 * discordant
    return dict(zip(COLUMNS, (*figures, correlation_p(one, other, clusters), kappa_p)))


@np.errstate(divide="ignore", invalid="ignore")
def correlation_p(one: np.ndarray, other: np.ndarray, clusters: np.ndarray | None) -> float:
    """Pearson's t test. Given each child's cluster, the robust test of one's slope on the other."""
    if np.isnan(one + other).any():
        return np.nan
    if clusters is None:
        r, freedom = np.corrcoef(one, other)[0, 1], len(one) - 2
        return float(2 * stdtr(freedom, -np.sqrt(freedom * r**2 / abs(1 - r**2))))
    try:
        return float(regress(one, np.column_stack([other**0, other]), clusters, 0.95)[1, 4])
    except DataError:  # too few clusters
        return np.nan

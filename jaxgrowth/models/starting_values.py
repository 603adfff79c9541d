"""Simple moments of a cohort, from which fitting starts."""

from typing import NamedTuple

import numpy as np

from jaxgrowth.data.cohort import Cohort

OUTLIER_SHARE = 0.015


class Typical(NamedTuple):
    """A parameter's starting value, as `SDE.typical` gives it.

    Parameters
    ----------
    mean : float
        The value itself.
    scale : float
        How far it might plausibly be from that, or differ between children.
    rate_power : float
        The power of the rate that it follows, if the data's level and spread are to stay.

    Examples
    --------
    >>> jg.Typical(-0.5, scale=1.0)
    Typical(mean=-0.5, scale=1.0, rate_power=0.0)
    """

    mean: float
    scale: float
    rate_power: float = 0.0


class Guess(NamedTuple):
    """Each of a child's parameters' `Typical` values, as arrays."""

    mean: np.ndarray
    scale: np.ndarray
    rate_power: np.ndarray
    factor: np.ndarray | None = None
    """Of the effects' covariance, where independent ones of SD `scale` would be a poor start."""
    anchor_units: np.ndarray | None = None
    """What the parameters' anchors are multiplied by, where they depend on the data's scale."""


def typical_errors(cohort: Cohort, moments: "Moments") -> dict[str, Typical]:
    """For every parameter that `measurement_error` may add. An outlier is about an SD out."""
    jump = float(np.median(np.abs(np.diff(cohort.values))) or np.std(cohort.values))
    return {
        "measurement_sd": Typical(0.4 * jump, 0.2 * jump),
        "outlier_share": Typical(np.log(OUTLIER_SHARE / (1 - OUTLIER_SHARE)), 0.5),
        "outlier_sd": Typical(np.log(np.hypot(moments.between_sd, moments.within_sd)), 0.25),
    }


class Moments(NamedTuple):
    """A rough split of a cohort's variation, for starting values."""

    coefficients: np.ndarray
    between_sd: float
    within_sd: float
    correlation: float
    """Between a child's successive deviations from its own level."""
    residual: np.ndarray
    """By visit, with gross outliers drawn in."""


def rough_moments(cohort: Cohort, basis: np.ndarray) -> Moments:
    """Regress on `basis` `[column, visit]`, and describe what is left."""
    size = np.sqrt(np.mean(basis**2, axis=1)) + 1e-300
    scaled = basis / size[:, None]
    solution = np.linalg.lstsq(scaled @ scaled.T, scaled @ cohort.values, rcond=1e-13)[0]
    residual = cohort.values - solution @ scaled
    # Gross outliers would otherwise decide the start.
    reach = 4 * np.quantile(np.abs(residual), 0.9)
    residual = np.clip(residual, -reach, reach) if reach > 0 else residual
    level = np.add.reduceat(residual, cohort.first) / cohort.counts
    deviation = residual - np.repeat(level, cohort.counts)
    total, pairs = float(np.mean(residual**2)), max(cohort.n_visits - cohort.n_children, 1)
    # Not a dot product, which wakes BLAS's threads; see `hessian.in_slots`.
    within = max(float(np.sum(deviation**2)) / pairs, 0.02 * total)
    lagged = deviation[1:] * deviation[:-1]
    lagged[cohort.last[:-1]] = 0
    correlation = lagged.sum() / pairs / within
    # Taking out each child's mean biases the correlation down, by about (1 + r) / visits.
    correlation += (1 + correlation) * cohort.n_children / pairs
    between = max(total - within, 0.1 * total)
    correlation = np.clip(correlation, 0.1, 0.95)
    return Moments(solution / size, between**0.5, within**0.5, correlation, residual)


def distinct_ages(cohort: Cohort) -> int:
    """How many ages the visits fall on, where a cluster about one planned age counts once."""
    # These are quantiles. For so many, sorting is several times quicker than selecting.
    days = np.sort(cohort.days)
    ages = days[np.rint(np.linspace(0.02, 0.98, 49) * (len(days) - 1)).astype(int)]
    apart, count, last = min(np.ptp(ages) / 10, 45.0), 0, -np.inf
    for age in ages:
        if age > last + apart:
            count, last = count + 1, age
    return count

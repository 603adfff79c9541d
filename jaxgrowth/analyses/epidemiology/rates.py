"""Rates, shares and times to an event, with intervals that allow for a child's several rows.

Each row belongs to one of some `units`, which are taken to be independent.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv

from jaxgrowth.inference.estimands.observed import mean_share, unit_variance, wilson
from jaxgrowth.inference.intervals.limits import central, normal_quantile


class Figure(NamedTuple):
    estimate: float
    se: float
    lower: float
    upper: float
    events: float
    of: float
    """The child-years, children or episodes that they are among."""


def _unknown(events: float, of: float) -> Figure:
    return Figure(np.nan, np.nan, np.nan, np.nan, events, of)


def rate(events: np.ndarray, exposure: np.ndarray, units: np.ndarray, level: float) -> Figure:
    """Jeffreys's limits for a Poisson count, widened as far as the units vary more than one."""
    count, total = events.sum(), exposure.sum()
    if not total > 0:
        return _unknown(count, total)
    excess = unit_variance(events - count / total * exposure, units) / max(count, 1)
    dispersion = max(excess, 1)
    lower, _, upper = gammaincinv(count / dispersion + 0.5, central(level)) * dispersion / total
    se = np.sqrt(count * dispersion) / total
    return Figure(count / total, se, lower * (count > 0), upper, count, total)


def share(shares: np.ndarray, units: np.ndarray, level: float) -> Figure:
    estimate, se, lower, upper = mean_share(1.0 * shares, units, level)
    return Figure(estimate, se, lower, upper, int(np.count_nonzero(shares)), len(shares))


class Curve:
    """Kaplan and Meier's estimate of the share who have had an event by each time."""

    def __init__(self, times: np.ndarray, events: np.ndarray, units: np.ndarray) -> None:
        self.events, self.units = events, units
        self.times, self.rank, counts = np.unique(
            times.round(6), return_inverse=True, return_counts=True
        )
        self.at_risk = counts[::-1].cumsum()[::-1]
        self.failed = np.bincount(self.rank, events, len(counts))
        self.shares = 1 - np.cumprod(1 - self.failed / self.at_risk)

    def by(self, time: float, level: float) -> Figure:
        """Unknown beyond the longest follow-up, unless all have had the event."""
        passed = int(np.searchsorted(self.times, round(time, 6), "right"))
        count, estimate = self.failed[:passed].sum(), self.shares[passed - 1] if passed else 0.0
        if not len(self.rank) or (time > self.times[-1] + 1e-6 and estimate < 1):
            return _unknown(count, len(self.rank))
        # Each row's influence on the logarithm of survival. Unclustered, this gives Greenwood's.
        weight = (np.arange(len(self.times)) < passed) / np.maximum(self.at_risk - self.failed, 1)
        expected = np.cumsum(weight * self.failed / self.at_risk)
        influence = self.events * weight[self.rank] - expected[self.rank]
        influence *= 1 - estimate
        # A few units can agree by chance, so their rows never count as more than independent ones.
        variance = max(unit_variance(influence, self.units), influence @ influence)
        known = self.events | (self.times[self.rank] >= round(time, 6))
        limits = wilson(estimate, variance, len(np.unique(self.units[known])), level)
        return Figure(estimate, np.sqrt(variance), *limits, count, len(self.rank))

    def median(self, level: float) -> Figure:
        """Its limits are where the curve passes those of a share of one half, after Woodruff."""
        if np.isinf(middle := self._time_of(0.5)):
            return _unknown(self.failed.sum(), len(self.rank))
        there = self.by(middle, level)
        lower, upper = (self._time_of(0.5 + x - there.estimate) for x in (there.lower, there.upper))
        if there.estimate == 1:  # the curve has no more to say
            upper = self._time_of(1.5 - there.lower)
        if wilson(1, 0, len(np.unique(self.units)), level)[0] < 0.5:  # too few to rule any time out
            lower, upper = 0.0, np.inf
        se = (upper - lower) / (2 * normal_quantile(level))
        return Figure(middle, se, lower, upper, self.failed.sum(), len(self.rank))

    def _time_of(self, share: float) -> float:
        reached = np.searchsorted(self.shares, max(share - 1e-12, 1e-12))
        return float(np.append(self.times, np.inf)[reached]) if share > 0 else 0.0

"""Intervals and tests from the profile of a weakly identified rate."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtr, stdtrit


class Ridge(NamedTuple):
    """At each point of the profile, the other parameters are taken to be normal given the rate."""

    roots: np.ndarray
    """The deviance's signed root, rising."""
    values: np.ndarray
    """`[point, parameter]`."""
    errors: np.ndarray
    freedom: int
    """Of a t reference, since with few children the deviance runs above chi-squared. Half of
    the spare children keeps the coverage of cohorts of 30."""

    @classmethod
    def of(cls, table: np.ndarray, n_children: int) -> "Ridge":
        values, errors = np.split(table[:, 1:], 2, axis=1)
        return cls(table[:, 0], values, errors, max((n_children - values.shape[1]) // 2, 3))

    def reach(self, quantile: float) -> float:
        """The t quantile that matches a normal one."""
        return float(stdtrit(self.freedom, ndtr(quantile)))

    def limits(self, values: np.ndarray, errors: np.ndarray, reach: float) -> np.ndarray:
        """The least and greatest that a quantity can be, within `reach`."""
        roots = np.clip([-reach, *self.roots, reach], -reach, reach)
        values, errors = (np.interp(roots, self.roots, x) for x in (values, errors))
        room = errors * np.sqrt(reach**2 - roots**2)
        return np.array([np.min(values - room), np.max(values + room)])

    def rate_limits(self, rates: np.ndarray, reach: float) -> np.ndarray:
        """Where the likelihood never falls far enough, the data set no limit on that side."""
        ends = np.interp([-reach, reach], self.roots, rates)
        is_open = np.abs(self.roots[[0, -1]]) < reach
        return np.sort(np.where(is_open, np.copysign(np.inf, ends - ends[::-1]), ends))

    def p_value(self, parameter: int, stretch: float) -> float:
        """For a value of zero, from the least deviance that it needs."""
        roots = np.linspace(self.roots[0], self.roots[-1], 2001)
        values, errors = (np.interp(roots, self.roots, x[:, parameter]) for x in self[1:3])
        errors = np.maximum(errors, np.abs(np.gradient(values)) * 10)  # no finer than the grid
        return float(2 * stdtr(self.freedom, -np.hypot(roots, values / errors).min() / stretch))

"""Intervals and tests from the profile of a weakly identified rate."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, stdtr, stdtrit


class Ridge(NamedTuple):
    """At each point of the profile, the other parameters are taken to be normal given the rate."""

    roots: np.ndarray
    """The deviance's signed root, rising."""
    values: np.ndarray
    """`[point, parameter]`."""
    errors: np.ndarray
    freedom: Any
    """Of a t reference, since with few children the deviance runs above chi-squared. Half of
    the spare children keeps the coverage of cohorts of 30."""

    @classmethod
    def of(cls, table: np.ndarray, n_children: int, most_freedom: Any) -> "Ridge":
        """`most_freedom` is that of the errors: by parameter for `amend`, and else one number."""
        values, errors = np.split(table[:, 1:], 2, axis=1)
        freedom = max((n_children - values.shape[1]) // 2, 3)
        return cls(table[:, 0], values, errors, np.minimum(freedom, most_freedom))

    def reach(self, quantile: float) -> Any:
        """The t quantile that matches a normal one."""
        return stdtrit(self.freedom, ndtr(quantile))

    def amend(
        self, table: dict[str, np.ndarray], fixed: np.ndarray, stretch: np.ndarray, z: float
    ) -> None:
        """Replace the Wald limits and p-values of the `fixed` parameters, and widen the others'.

        `stretch` is each one's error over its model-based error.
        """
        for k, far in enumerate(stretch * self.reach(z)):
            values, errors = self.values[:, k], self.errors[:, k] * fixed[k]
            low, high = self._limits(values, errors, far)
            if not fixed[k]:
                low, high = np.fmin(low, table["lower"][k]), np.fmax(high, table["upper"][k])
            elif (errors < 1e-9 * table["se"][k]).all():  # it is the rate itself
                low, high = self.rate_limits(values, far)
            table["lower"][k], table["upper"][k] = low, high
            table["p"][k] = self._p_value(k, stretch[k]) if fixed[k] else table["p"][k]

    def _limits(self, values: np.ndarray, errors: np.ndarray, reach: float) -> np.ndarray:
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

    def _p_value(self, parameter: int, stretch: float) -> float:
        """For a value of zero, from the least deviance that it needs."""
        points, values = np.arange(len(self.roots)), self.values[:, parameter]
        # Where the parameter passes through zero it needs no error at all.
        before = np.flatnonzero(values[:-1] * values[1:] < 0)
        zeros = before + values[before] / (values[before] - values[before + 1])
        fine = np.linspace(0, points[-1], 50 * len(points))
        roots, z = (np.interp(fine, points, x) for x in (self.roots, values))
        least = np.hypot(roots, z / np.interp(fine, points, self.errors[:, parameter])).min()
        least = np.abs(np.interp(zeros, points, self.roots)).min(initial=least)
        return float(2 * stdtr(self.freedom[parameter], -least / stretch))

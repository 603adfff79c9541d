"""Where a curve of power crosses a target, and where to look next.

A Wald test's power is a straight line, as a probit against the root of the information. That is
the number of children or of clusters, or the square of the effect.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression
from scipy.special import ndtri

from jaxgrowth.analyses.studies.curves.points import Point

AXES = ("n_children", "clusters", "effect")
_WIDEST_STEP = 4.0
_NARROW = 1.7  # the ratio of two amounts of information between which it is safe to interpolate


def held(table: pd.DataFrame, axis: str) -> list[str]:
    """The columns that are the same all along a curve. More clusters bring more children."""
    moving = {axis, "n_children"} if axis == "clusters" else {axis}
    return [name for name in Point._fields if name in table and name not in moving]


class Curve(NamedTuple):
    """Rows of a power table along `axis`, in order of their information."""

    key: dict[str, Any]
    rows: pd.DataFrame
    axis: str

    @classmethod
    def all_in(cls, table: pd.DataFrame, axis: str) -> list["Curve"]:
        """Without the points at which most analyses fail, since those cannot be recommended.

        Effects are those in the direction of the largest.
        """
        curves, names = [], held(table, axis)
        for key, rows in table.groupby(names):
            rows = rows.sort_values(axis, key=abs)
            usable = (rows["used"] > rows["failed"]) & (rows[axis] * rows[axis].iloc[-1] >= 0)
            curves.append(cls(dict(zip(names, key)), rows[usable], axis))
        return curves

    @property
    def information(self) -> np.ndarray:
        return self.rows[self.axis].to_numpy(float) ** (2 if self.axis == "effect" else 1)

    def value(self, information: float) -> float:
        """On the curve's own axis."""
        if self.axis != "effect":
            return information
        return np.sqrt(information) * np.sign(self.rows["effect"].sum())

    def smoothed(self, column: str = "power") -> np.ndarray:
        shares, weights = (self.rows[name].to_numpy(float) for name in (column, "used"))
        return isotonic_regression(shares, weights=weights).x if len(shares) else shares

    def crossing(self, target: float, column: str = "power") -> float:
        """The information at which `column` reaches `target`, if that is among the points."""
        shares = self.smoothed(column)
        above = int(np.searchsorted(shares, target))
        if not 0 < above < len(shares):
            return np.nan
        pair = slice(above - 1, above + 1)
        edge = 0.5 / (self.rows["used"].to_numpy()[pair] + 1)
        probits = ndtri(np.clip(shares[pair], edge, 1 - edge))
        return float(np.interp(ndtri(target), probits, np.sqrt(self.information[pair])) ** 2)

    def next_values(self, target: float, alpha: float) -> list[float]:
        """One on each side of the present best guess, unless those tried are close enough."""
        tried, shares, guess = self.information, self.smoothed(), self.crossing(target)
        if np.isnan(guess):
            end, critical = (0 if shares[0] >= target else -1), -ndtri(alpha / 2)
            strength = max(ndtri(min(shares[end], 1 - 1e-9)) + critical, 1e-3)
            ratio = ((ndtri(target) + critical) / strength) ** 2
            if not 1 / _WIDEST_STEP < ratio < _WIDEST_STEP:
                return [self.value(tried[end] * np.clip(ratio, 1 / _WIDEST_STEP, _WIDEST_STEP))]
            guess = tried[end] * ratio
        sides = {0.78: (guess / _NARROW, 0.85 * guess), 1.28: (1.18 * guess, _NARROW * guess)}
        bare = [k for k, (a, b) in sides.items() if not ((a <= tried) & (tried <= b)).any()]
        return [self.value(guess * k) for k in bare]

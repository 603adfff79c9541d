"""The result of `power`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.analyses.studies.curves.interpolation import Curve
from jaxgrowth.analyses.studies.curves.points import Point
from jaxgrowth.analyses.studies.estimand.target import EFFECT
from jaxgrowth.analyses.studies.performance import failure_remarks
from jaxgrowth.analyses.studies.study import Simulated
from jaxgrowth.errors import require_number
from jaxgrowth.inference.intervals.limits import normal_quantile
from jaxgrowth.inference.results.summary import Summary

CONFIDENCE = 0.95
WORDS = {
    "visits": "{} visits",
    "effect": "an effect of {:g}",
    "clusters": "{:,} clusters",
    "n_children": "{:,} children",
}
_FOUND = {"n_children": "Children", "clusters": "Clusters", "effect": "Smallest effect"}


@dataclass(frozen=True, eq=False, repr=False)
class Power(Simulated):
    """What `power` found. Print it for the curve and the answer.

    Attributes
    ----------
    replicates : DataFrame
        As a Study's, for the tested term, with `visits`, `effect`, `clusters` and `n_children`.
    notes : tuple of str
        What was assumed, and how the trials were analysed.
    term, alpha, target, find
        As `power` was asked.
    """

    replicates: pd.DataFrame
    term: str
    alpha: float
    target: float | None
    notes: Sequence[str] = ()
    find: str = "n_children"

    @property
    def axes(self) -> list[str]:
        """The columns that define a point. `clusters` is one only where the design draws them."""
        return [name for name in Point._fields if name in self.replicates]

    @cached_property
    def table(self) -> pd.DataFrame:
        """At each point: the replicates `used` and `failed`, `power` and Wilson's 95% interval."""
        rows = self.replicates
        counts = {"used": rows["failure"] == "", "failed": rows["failure"] != ""}
        counts["power"] = rows["p"] < self.alpha
        table = pd.DataFrame(counts).groupby([rows[key] for key in self.axes]).sum()
        used, z = table["used"].where(table["used"] > 0), normal_quantile(CONFIDENCE)
        share = table["power"] / used
        centre = (share + z**2 / (2 * used)) / (1 + z**2 / used)
        reach = z * np.sqrt(share * (1 - share) / used + (z / (2 * used)) ** 2) / (1 + z**2 / used)
        lower, upper = (centre - reach).clip(0, share), (centre + reach).clip(share, 1)
        return table.assign(power=share, lower=lower, upper=upper).reset_index()

    def sample_size(self, target: float | None = None) -> pd.DataFrame:
        """The fewest children, or clusters if they were sought, that give a power.

        Parameters
        ----------
        target : float, optional
            The power. The default is the one that `power` was given.

        Returns
        -------
        DataFrame
            A row for each number of visits and effect. `lower` and `upper` carry the Monte Carlo
            error. Each is interpolated between the sizes tried, and is missing outside them.
        """
        axis = "clusters" if self.find == "clusters" else "n_children"
        table, sizes = self._crossings(axis, target), [axis, "lower", "upper"]
        table[sizes] = np.ceil(table[sizes] - 1e-9)
        if axis == "clusters":
            each = self.table["n_children"].sum() / self.table["clusters"].sum()
            table.insert(table.shape[1] - 1, "n_children", np.rint(table["clusters"] * each))
        return table.astype(dict.fromkeys([*sizes, "n_children"], "Int64"))

    def detectable(self, target: float | None = None) -> pd.DataFrame:
        """The smallest effect that is found with a given power.

        Parameters
        ----------
        target : float, optional
            The power. The default is the one that `power` was given.

        Returns
        -------
        DataFrame
            A row for each size of trial: the `effect`, with `lower` and `upper` as in
            `sample_size`.
        """
        return self._crossings("effect", target)

    def _crossings(self, axis: str, target: float | None) -> pd.DataFrame:
        target = require_number("target", self.target if target is None else target, 0, 1)
        rows = []
        for curve in Curve.all_in(self.table, axis):
            columns = {axis: "power", "lower": "upper", "upper": "lower"}
            found = {k: curve.value(curve.crossing(target, x)) for k, x in columns.items()}
            tried, note = curve.rows[axis].tolist(), ""
            if not tried:
                note = "most analyses failed"
            elif np.isnan(found[axis]) and curve.smoothed()[0] >= target:
                note = f"at most {tried[0]:,}"
            elif np.isnan(found[axis]):
                note = f"not reached by {tried[-1]:,}"
            rows.append(curve.key | found | {"note": note})
        return pd.DataFrame(rows)

    def summary(self) -> Summary:
        line = f"Two-sided tests at {100 * self.alpha:g}%, with 95% Monte Carlo intervals."
        remarks = []
        if self.target:
            found = self.detectable() if self.find == "effect" else self.sample_size()
            remarks = [self._in_words(row) for row in found.to_dict("records")]
        remarks += failure_remarks(self.replicates)
        shown = self.table.set_index(self.axes)
        tested = self.replicates["term"].iloc[0] if "term" in self.replicates else self.term
        title = f"Power to detect {'the effect' if self.term == EFFECT else self.term}"
        title += f", tested as {tested}" * (tested != self.term)
        return Summary.of(title, [line, *self.notes], shown, remarks)

    def _in_words(self, row: dict) -> str:
        answer, form = row["note"], "{:.3g}" if self.find == "effect" else "{:,}"
        children = row.pop("n_children") if self.find == "clusters" else None
        if not answer:
            answer = f"{form.format(row[self.find])} ({_span(row['lower'], row['upper'], form)})"
            answer += f", which hold {children:,} children" if children else ""
        *most, last = (
            text.format(row[k]) for k, text in WORDS.items() if k in row.keys() - {self.find}
        )
        case = f"{', '.join(most)} and {last}"
        return f"{_FOUND[self.find]} for {self.target:.0%} power, with {case}: {answer}."


def _span(lower: Any, upper: Any, form: str) -> str:
    low, high = (None if pd.isna(limit) else form.format(limit) for limit in (lower, upper))
    if not high:
        return f"at least {low}" if low else "too few replicates for limits"
    return f"{low} to {high}" if low else f"at most {high}"

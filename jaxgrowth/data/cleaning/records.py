"""A table on its way to a cohort, with what has been decided about its rows."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.data import names
from jaxgrowth.data.cohort import DAYS_PER_UNIT
from jaxgrowth.data.options import ReadOptions
from jaxgrowth.data.values import floats


@dataclass
class Records:
    """The rows in the input's order, and the options with their columns resolved."""

    frame: pd.DataFrame
    options: ReadOptions
    notes: list[str]
    labels: dict[str, dict[Any, str]] = field(default_factory=dict)
    """By column, the names of its codes."""
    marks: list[tuple[str, str, np.ndarray]] = field(default_factory=list)
    """Lines for the audit: an action, its reason, and where it applies. The first one stands."""

    @cached_property
    def days(self) -> np.ndarray:
        """Each row's age in days, once the ages are settled."""
        unit = self.options.age_unit or "days"
        return floats(self.frame[self.options.age]) * DAYS_PER_UNIT[unit]

    @cached_property
    def child(self) -> np.ndarray:
        """Each row's child, numbered in the order of the ids, or -1 where there is no id."""
        if not self.options.id:
            return np.full(len(self.frame), -1)
        groups = self.frame.groupby(list(self.options.id), observed=True).ngroup()
        return groups.fillna(-1).to_numpy(np.int32)

    @cached_property
    def by_visit(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows that have a child and an age, in that order, and each one's visit, from 0."""
        ages = floats(self.frame[self.options.age])
        rows = np.flatnonzero((self.child >= 0) & np.isfinite(ages))
        child, ages = (part[rows] if len(rows) < len(part) else part for part in (self.child, ages))
        if ((step := np.diff(child)) < 0).any() or ((step == 0) & (np.diff(ages) < 0)).any():
            order = np.argsort(ages)
            small = child.astype(np.min_scalar_type(child.max()))  # which NumPy sorts faster
            order = order[np.argsort(small[order], kind="stable")]
            rows, child, ages = rows[order], child[order], ages[order]
        starts = (np.diff(child, prepend=-1) != 0) | (np.diff(ages, prepend=np.nan) != 0)
        return rows, np.cumsum(starts, dtype=np.int32) - 1

    def child_in(self, position: int) -> str:
        """The id in one row, for a message."""
        return "/".join(str(self.frame[name].iloc[position]) for name in self.options.id)

    def mark(self, action: str, reason: str, where: np.ndarray) -> None:
        """Have rows "dropped", "merged" or "noted". `where` is a mask, or positions."""
        rows = np.flatnonzero(where) if where.dtype == bool else where
        if len(rows):
            self.marks.append((action, reason, rows))

    def put(self, name: str, computed: Any) -> None:
        """Add a computed column. One that had its name is kept under another."""
        if name in self.frame.columns:
            kept = names.unused(f"{name}_supplied", self.frame.columns)
            self.frame = self.frame.rename(columns={name: kept})
            self.notes.append(f"The input's own {name!r} is kept as {kept!r}.")
        self.frame[name] = computed

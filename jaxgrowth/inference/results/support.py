"""The ages of which a cohort can speak: those near which enough children were seen."""

from dataclasses import dataclass

import numpy as np

from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort

MONTH = DAYS_PER_UNIT["months"]
MARGIN = 0.2
"""How far from a supported age a prediction may be, as a share of the ages' range."""
_GRID_DAYS = np.array([7, MONTH / 2, MONTH, 3 * MONTH])
_OLDEST_DAYS = 1e5
ENOUGH_CHILDREN = 50_000  # a larger cohort is judged by a sample, which saves time and memory

Spans = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Support:
    """Spans of age, and the usual `gap` between a child's visits, all in `unit`."""

    spans: Spans
    gap: float
    unit: str = "days"

    @classmethod
    def of(cls, cohort: Cohort) -> "Support":
        """In days. The spans end on a coarse grid, so that they give away no child's age."""
        if (share := ENOUGH_CHILDREN / cohort.n_children) < 1:
            chosen = np.random.default_rng(0).random(cohort.n_children) < share
            cohort = cohort.select_children(chosen)
        days, count = cohort.days.clip(-_OLDEST_DAYS, _OLDEST_DAYS), cohort.n_children
        enough = min(count, max(3, min(count // 10, 5), count // 100))
        extent = max(float(np.ptp(np.quantile(days, [0.02, 0.98]))), 1.0)
        gaps = np.delete(np.diff(days), cohort.last[:-1])
        gap = float(f"{np.median(gaps) if len(gaps) else extent:.3g}")
        # An age between two routine visits is near them, unless they are very far apart.
        reach = np.clip(0.55 * gap, extent / 20, extent / 6)
        step = _GRID_DAYS[np.searchsorted(_GRID_DAYS[1:], extent / 40)]
        grid = step * np.arange(np.floor(days.min() / step), np.ceil(days.max() / step) + 1)
        seen = grid[_children_near(cohort, days, grid, max(reach, step)) >= enough]
        if len(seen) == 0:
            seen = grid
        # Nothing lies beyond the two ends to hold a curve, so they get no reach.
        among = (days >= seen[0] - reach - step) & (days <= seen[-1] + reach + step)
        youngest = np.minimum.reduceat(np.where(among, days, np.inf), cohort.first)
        oldest = -np.maximum.reduceat(np.where(among, days, -np.inf), cohort.first)
        low, high = (np.partition(x, enough - 1)[enough - 1] / step for x in (youngest, oldest))
        ends = np.sort([np.floor(low + 1e-9), np.ceil(-high - 1e-9)]) * step + 0.0
        # Schedules thin out with age, so a short hole is only a longer gap between routine visits.
        runs = np.split(seen, np.flatnonzero(np.diff(seen) > max(1.5 * step, extent / 6)) + 1)
        return cls(tuple((float(run[0]), float(run[-1])) for run in runs), gap).within(*ends)

    def within(self, low: float, high: float) -> "Support":
        """The part between two ages."""
        cut = ((float(max(a, low)), float(min(b, high))) for a, b in self.spans)
        spans = tuple((a, b) for a, b in cut if a <= b) or ((float(low), float(high)),)
        return Support(spans, self.gap, self.unit)

    def to(self, unit: str) -> "Support":
        old, new = DAYS_PER_UNIT[self.unit], DAYS_PER_UNIT[unit]
        spans = tuple((a * old / new, b * old / new) for a, b in self.spans)
        return Support(spans, self.gap * old / new, unit)

    @property
    def low(self) -> float:
        return self.spans[0][0]

    @property
    def high(self) -> float:
        return self.spans[-1][1]

    def _distance(self, ages: np.ndarray) -> np.ndarray:
        return np.min([np.maximum(a - ages, ages - b) for a, b in self.spans], axis=0)

    def lacks(self, ages: np.ndarray) -> np.ndarray:
        """Where a prediction is an extrapolation."""
        return self._distance(ages) > 1e-9

    def is_far_from(self, ages: np.ndarray) -> np.ndarray:
        """Where there should be no prediction, unless the user insists."""
        return self._distance(ages) > MARGIN * (self.high - self.low) + 1e-9

    def round_ages(self) -> np.ndarray:
        """Supported ages that are round: months, if the range has from 5 to about 40 of them."""
        for days in (MONTH, 3 * MONTH, 6 * MONTH, 12 * MONTH, 7, 1):
            step = days / DAYS_PER_UNIT[self.unit]
            first, last = np.ceil(self.low / step - 1e-9), np.floor(self.high / step + 1e-9)
            if 4 <= last - first <= 40:
                ages = (np.arange(first, last + 1) * step + 0.0).clip(self.low, self.high)
                if not self.lacks(ages).all():
                    return ages[~self.lacks(ages)]
        return self.even_ages(25)

    def even_ages(self, count: int) -> np.ndarray:
        """Those that are supported, of `count` ages spread over the range."""
        ages = np.unique(np.linspace(self.low, self.high, count))
        return ages[~self.lacks(ages)]

    def __str__(self) -> str:
        return " and ".join(f"{a:.4g} to {b:.4g}" for a, b in self.spans) + f" {self.unit}"


def _children_near(cohort: Cohort, days: np.ndarray, grid: np.ndarray, reach: float) -> np.ndarray:
    """How many children have a visit within `reach` of each age of `grid`."""
    begin, end = np.searchsorted(grid, days - reach), np.searchsorted(grid, days + reach, "right")
    # A visit takes over where the same child's last one left off, so that a child counts once.
    previous = np.roll(end, 1)
    previous[cohort.first] = 0
    opened = np.bincount(np.maximum(begin, previous), minlength=len(grid) + 1)
    return np.cumsum(opened - np.bincount(end, minlength=len(grid) + 1))[:-1]

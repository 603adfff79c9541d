"""Which children and visits a velocity is computed from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from jaxgrowth.analyses.velocity.options import Density, Options
from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort, require_cohort
from jaxgrowth.errors import DataError

SAME_AGE = 1e-9  # in years
FEWEST_CHILDREN = 5
EARLY_END = 0.25  # a last visit this share of the interval before its end is worth a note
MOST_EXTREME = 0.25  # with more of its visits past the limit, an outcome is no z-score


def in_years(cohort: Cohort) -> float:
    """The length of the cohort's unit of age."""
    return DAYS_PER_UNIT[cohort.age_unit] / DAYS_PER_UNIT["years"]


def years_old(years: float, cohort: Cohort) -> float:
    """An age in the cohort's unit."""
    return years * DAYS_PER_UNIT["years"] / DAYS_PER_UNIT[cohort.age_unit]


def plausible(values: np.ndarray, options: Options) -> np.ndarray:
    return np.abs(values) <= (options.z_limit or np.inf)


@dataclass(frozen=True, eq=False)
class Series:
    """The visits in use, sorted by child and then by age."""

    years: np.ndarray
    values: np.ndarray
    counts: np.ndarray

    @cached_property
    def last(self) -> np.ndarray:
        return np.cumsum(self.counts) - 1

    @cached_property
    def first(self) -> np.ndarray:
        return self.last + 1 - self.counts

    def total(self, terms: np.ndarray) -> np.ndarray:
        """Each child's sum over its visits."""
        return np.add.reduceat(terms, self.first)

    def each_visit(self, by_child: np.ndarray) -> np.ndarray:
        return np.repeat(by_child, self.counts)

    def thinned(self, density: int, start: float, end: float) -> "Series":
        """The first and last visits, and the nearest unused one to each inner age, in turn."""
        if density >= self.counts.max():
            return self
        keep = self.each_visit(self.counts <= density)
        keep[self.first] = keep[self.last] = True
        for target in np.linspace(start, end, density)[1:-1]:
            distance = np.where(keep, np.inf, np.abs(self.years - target))
            least = np.minimum.reduceat(distance, self.first)
            nearest = np.flatnonzero(distance <= self.each_visit(least + SAME_AGE))
            keep[nearest[np.searchsorted(nearest, self.first)]] = True
        return Series(self.years[keep], self.values[keep], np.minimum(self.counts, density))


@dataclass(frozen=True, eq=False)
class Selection:
    """The children who qualify, who are the same at every density."""

    cohort: Cohort
    options: Options
    series: Series
    kept: np.ndarray
    """A mask over the cohort's children."""
    reasons: dict[str, np.ndarray]
    """The positions of the other children, by why they were left out."""
    extreme: np.ndarray
    """The positions of the visits in the interval that are past `z_limit`."""

    @cached_property
    def ids(self) -> pd.Index:
        return self.cohort.ids[self.kept]

    def at(self, density: Density) -> Series:
        if density == "all":
            return self.series
        unit = in_years(self.cohort)
        return self.series.thinned(int(density), self.options.start * unit, self.options.end * unit)

    def left_out(self) -> pd.DataFrame:
        reason = np.empty(self.cohort.n_children, object)
        for text, children in self.reasons.items():
            reason[children] = text
        return pd.DataFrame({"reason": reason[~self.kept]}, index=self.cohort.ids[~self.kept])

    def notes(self) -> list[str]:
        notes = [f"Children left out with {why}: {len(x):,}." for why, x in self.reasons.items()]
        if len(self.extreme):
            limit = self.options.z_limit
            notes.append(f"Visits left out for being past ±{limit:g}: {len(self.extreme):,}.")
        options, unit = self.options, self.cohort.age_unit
        early = options.end - EARLY_END * (options.end - options.start)
        count = np.sum(self.series.years[self.series.last] < early * in_years(self.cohort))
        if count and options.follow_up_from is None:
            notes.append(
                f"Children last seen before {early:.4g} {unit}, whose change is over less than the "
                f"interval: {count:,}. follow_up_from (--follow-up-from) leaves them out."
            )
        return notes


def select(cohort: Cohort, options: Options) -> Selection:
    require_cohort(cohort)
    ages, slack = cohort.ages, SAME_AGE / in_years(cohort)
    inside = (ages >= options.start - slack) & (ages <= options.end + slack)
    usable = inside & plausible(cohort.values, options)
    extreme = np.flatnonzero(inside & ~usable)
    if len(extreme) > MOST_EXTREME * np.count_nonzero(inside):
        raise DataError(
            f"{len(extreme):,} of {inside.sum():,} values of {cohort.outcome} in the interval are "
            f"past ±{options.z_limit:g}, so it does not look like a z-score. To use it as it is, "
            "set z_limit=None (--no-z-limit on the command line)."
        )

    interval = f"from {options.start:g} to {options.end:g} {cohort.age_unit}"
    counts = np.add.reduceat(usable, cohort.first, dtype=int)
    failures = {f"fewer than {options.min_visits} visits {interval}": counts < options.min_visits}
    if options.baseline_by is not None:
        early = np.logical_or.reduceat(usable & (ages <= options.baseline_by + slack), cohort.first)
        failures[f"a baseline visit after {options.baseline_by:g} {cohort.age_unit}"] = ~early
    if (least := options.follow_up_from) is not None:
        late = np.logical_or.reduceat(usable & (ages >= least - slack), cohort.first)
        failures[f"a last visit before {least:g} {cohort.age_unit}"] = ~late
    kept, reasons = np.ones(cohort.n_children, bool), {}
    for reason, failed in failures.items():
        if (kept & failed).any():
            reasons[reason] = np.flatnonzero(kept & failed)
        kept &= ~failed
    if kept.sum() < FEWEST_CHILDREN:
        why = "".join(f" {len(who):,} have {reason}." for reason, who in reasons.items())
        raise DataError(
            f"Velocities need {FEWEST_CHILDREN} children or more, and {kept.sum()} of "
            f"{cohort.n_children:,} qualify.{why} The cohort's ages run from {ages.min():g} to "
            f"{ages.max():g} {cohort.age_unit}."
        )
    usable &= np.repeat(kept, cohort.counts)
    series = Series(ages[usable] * in_years(cohort), cohort.values[usable], counts[kept])
    return Selection(cohort, options, series, kept, reasons, extreme)

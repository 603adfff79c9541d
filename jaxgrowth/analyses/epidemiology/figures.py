"""What is reported of episodes, by group and band of age."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxgrowth.analyses.epidemiology import rates
from jaxgrowth.analyses.epidemiology.crossings import Found, Spells, find_episodes, spells_at_risk
from jaxgrowth.analyses.epidemiology.rates import Curve, Figure
from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort
from jaxgrowth.inference.estimands.groups import Groups
from jaxgrowth.inference.estimands.observed import level_for, units_of

RECOVERY_BY = (30, 60, 90)
COLUMNS = ("age_from", "age_to", "measure", *Figure._fields)
NOT_SHARES = ("episodes per child", "incidence", "relapse incidence", "median duration")


class Rules(NamedTuple):
    threshold: float
    recovery_days: float
    edges: np.ndarray
    """Of the bands of age."""
    level: float

    def recovery(self, cohort: Cohort) -> float:
        """In the cohort's unit."""
        return self.recovery_days / DAYS_PER_UNIT[cohort.age_unit]


def figures(cohort: Cohort, groups: Groups, rules: Rules, other: np.ndarray | None) -> pd.DataFrame:
    """Rows for all ages have no `age_from` and `age_to`. `other` is a second score, by visit."""
    found = find_episodes(cohort, rules.threshold, rules.recovery(cohort))
    spells, parts = spells_at_risk(cohort, found, rules.recovery(cohort)), []
    visits = groups.split(cohort.child if other is not None else cohort.child[:0])
    for own, risk, seen in zip(groups.split(found.child), groups.split(spells.child), visits):
        records = Found(*(x[own] for x in found)), Spells(*(x[risk] for x in spells))
        group = _Group(cohort, rules, units_of(cohort), *records, seen, other)
        rows = [(np.nan, np.nan, name, *figure) for name, figure in group.overall()]
        for low, high in zip(rules.edges, rules.edges[1:]):
            rows += [(low, high, name, *figure) for name, figure in group.band(low, high)]
        parts.append(pd.DataFrame(rows, columns=COLUMNS).astype({"events": float, "of": float}))
    return groups.label(parts)


Named = Iterator[tuple[str, Figure]]


class _Group(NamedTuple):
    cohort: Cohort
    rules: Rules
    units: np.ndarray
    found: Found
    spells: Spells
    visits: np.ndarray
    other: np.ndarray | None

    def overall(self) -> Named:
        found, level = self.found, self.rules.level
        children = self.spells.child[~self.spells.after_recovery]
        counts, units = self._count(found.child)[children], self.units[children]
        yield "episodes per child", rates.rate(counts, np.ones(len(counts)), units, self._wider)
        at_entry = self._count(found.child[found.at_entry])[children]
        yield "low at first visit", rates.share(at_entry, units, level)
        yield "ever low", rates.share(counts > 0, units, level)
        yield from self._within(-np.inf, np.inf)
        if self.other is not None:
            child, other = self.cohort.child[self.visits], self.other[self.visits]
            known = self._count(child[~np.isnan(other)])[children] > 0
            both = (counts > 0) & (self._count(child[other < self.rules.threshold])[children] > 0)
            yield "ever low in each", rates.share(both[known], units[known], level)

    def band(self, low: float, high: float) -> Named:
        yield "cumulative incidence", self._cumulative(low, high)
        yield from self._within(
            low, np.nextafter(high, np.inf) if high == self.rules.edges[-1] else high
        )

    @property
    def _wider(self) -> float:
        """The level for rates and curves. A share allows for few clusters by itself."""
        children = self.spells.child[~self.spells.after_recovery]
        return level_for(self.cohort, children, self.rules.level)

    def _cumulative(self, low: float, high: float) -> Figure:
        """The share ever low by the age `high`, among children first seen by then.

        Those low at their first visit count from the start, or late entrants would fall among the
        few who are still followed and weigh too much.
        """
        # A child's first spell ends at its first episode, or else at its last visit.
        spells, cohort = self.spells, self.cohort
        first = ~spells.after_recovery & (spells.begin <= high)
        child = spells.child[first]
        has_episode = self._count(self.found.child)[child] > 0
        ends = np.where(has_episode & ~spells.onset[first], 0, spells.end[first])
        followed = (cohort.ages[cohort.last[child]] > low).any()
        curve = Curve(ends, has_episode, self.units[child])
        return curve.by(min(high, ends.max()) if followed else high, self._wider)

    def _count(self, children: np.ndarray) -> np.ndarray:
        return np.bincount(children, minlength=self.cohort.n_children)

    def _within(self, low: float, high: float) -> Named:
        """An episode belongs to the age of its onset."""
        cohort, found, spells, level = self.cohort, self.found, self.spells, self.rules.level
        days, units = DAYS_PER_UNIT[cohort.age_unit], self.units[spells.child]
        years = np.diff(np.clip([spells.begin, spells.end], low, high), axis=0)[0] * days / 365.25
        onsets, again = (
            spells.onset & (low <= spells.end) & (spells.end < high),
            spells.after_recovery,
        )
        yield "incidence", rates.rate(onsets, years, units, self._wider)
        yield (
            "relapse incidence",
            rates.rate(onsets[again], years[again], units[again], self._wider),
        )

        # A recovery in the last `recovery_days` of follow-up could not have been confirmed, so that
        # stretch says nothing. Nor is the length known of an episode that was under way at entry.
        inside = (low <= found.onset) & (found.onset < high)
        length = (found.end - found.onset) * days - self.rules.recovery_days * ~found.recovered
        timed = inside & ~found.at_entry & (length > 0)
        curve = Curve(length[timed], found.recovered[timed], self.units[found.child[timed]])
        yield "median duration", curve.median(self._wider)
        for time in RECOVERY_BY:
            yield f"recovered within {time} days", curve.by(time, self._wider)

        if self.other is not None:
            rows, threshold = self.visits, self.rules.threshold
            rows = rows[(low <= cohort.ages[rows]) & (cohort.ages[rows] < high)]
            rows = rows[~np.isnan(self.other[rows])]
            both = np.maximum(cohort.values[rows], self.other[rows]) < threshold
            child, own, visits = np.unique(
                cohort.child[rows], return_inverse=True, return_counts=True
            )
            shares = np.bincount(own, both, len(child)) / visits
            yield "low in both at a visit", rates.share(shares, self.units[child], level)
            at_onset = found.visit[inside & ~np.isnan(self.other[found.visit])]
            also = self.other[at_onset] < threshold
            yield (
                "low in both at onset",
                rates.share(also, self.units[cohort.child[at_onset]], level),
            )

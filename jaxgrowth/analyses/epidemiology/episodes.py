"""Episodes of wasting or stunting: how often they begin, how long they last, and who relapses."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from jaxgrowth.analyses.epidemiology.crossings import find_episodes
from jaxgrowth.analyses.epidemiology.figures import COLUMNS, Rules, figures
from jaxgrowth.analyses.epidemiology.implied import implied_figures
from jaxgrowth.analyses.epidemiology.readable import readable
from jaxgrowth.analyses.prediction.arguments import populations_of
from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort
from jaxgrowth.data.limits import require_within
from jaxgrowth.data.standards import words
from jaxgrowth.data.standards.children import score_of
from jaxgrowth.data.values import floats, is_numeric
from jaxgrowth.errors import DataError, JaxgrowthError, require_count, require_number
from jaxgrowth.inference.estimands.groups import By, group_children
from jaxgrowth.inference.estimands.numbers import Numbers, checked_numbers
from jaxgrowth.inference.estimands.visits import regular_visits
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.inference.results.summary import Part, Shown, Summary
from jaxgrowth.inference.results.support import Support

MONTHS = np.array([0, 3, 6, 12, 18, 24, 36, 48, 60])
MOST_BANDS = 100
_PARTNERS = {"zwfl": "zlen", "zlen": "zwfl"}


@dataclass(frozen=True, eq=False, repr=False)
class Episodes(Shown):
    """What `episodes` found. Print it for the tables. Ages are in the cohort's unit.

    Attributes
    ----------
    figures : DataFrame
        A row for each group, band of age and `measure`: its `estimate`, `se`, `lower` and `upper`,
        and the `events` behind it, out `of` so many child-years, children or episodes. Rows for all
        ages have no `age_from` and `age_to`.
    listed, title, remarks, age_unit, gap_days, sources
        For the package's own use.

    Examples
    --------
    >>> figures = jg.episodes(jg.datasets.two_site(200)).figures
    >>> figures.query("measure == 'ever low'")[["estimate", "events", "of"]].round(2)
       estimate  events     of
    2      0.16    33.0  200.0
    """

    figures: pd.DataFrame
    listed: pd.DataFrame | None
    title: str
    remarks: tuple[str, ...]
    age_unit: str
    gap_days: float
    sources: tuple[Path, ...]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each episode: `id`, `onset`, `end` and whether the child `recovered` then.

        `at_entry` marks one that was under way at the first visit, `relapse` one that follows a
        recovery, and `lowest` is the lowest value in it.
        """
        if self.listed is None:
            raise JaxgrowthError("A fit implies figures, but no real child's episodes.")
        return self.listed

    def parts(self) -> dict[str, Part]:
        """The figures as tables for a reader, by name."""
        return readable(self.figures, self.age_unit, self.gap_days)

    def summary(self) -> Summary:
        return Summary.of(
            self.title, [], pd.DataFrame(), list(self.remarks), parts=self.parts().values()
        )


def episodes(
    source: Cohort | Estimate,
    *,
    threshold: float = -2,
    recovery_days: float = 60,
    by: By = None,
    bands: Numbers | None = None,
    other: str | None = "auto",
    schedule: Numbers | None = None,
    level: float = 0.95,
    draws: int = 40,
    seed: int = 0,
) -> Episodes:
    """Episodes of wasting or stunting: their incidence, duration, recovery and relapse.

    A child crosses the threshold midway between two visits on opposite sides of it. An episode
    starts at a downward crossing, or at a first visit that is low. It ends at the first upward
    crossing after which the child is seen to stay up for `recovery_days`, or else is censored.

    Parameters
    ----------
    source : Cohort, Fit or Posterior
        A Cohort gives what was observed. A fit gives what it implies for its children.
    threshold : float
        The value under which a child counts as low.
    recovery_days : float
        How long a child must stay up to have recovered.
    by : str or list of str, optional
        Columns that describe a child. Each of their groups has its own rows.
    bands : list of float, optional
        The ages that bound the bands, in the cohort's unit. The default ones end at 3, 6, 12, 18,
        24, 36, 48 and 60 months, and at the oldest supported age, but none is narrower than the
        usual gap between visits.
    other : str or None
        The column of a second score, whose overlap with the outcome is counted. "auto" is
        length-for-age for weight-for-length and the reverse, where the cohort has it.
    schedule : float or list of float, optional
        For a fit: the gap between visits, or their ages. The default is the children's own.
    level : float
        The probability of each interval.
    draws : int
        For a fit: at how many values of the parameters to simulate.
    seed : int
        For a fit: decides the simulation.

    Returns
    -------
    Episodes
        Print it for the tables. Its `figures` has their numbers, and `table` each episode.

    Examples
    --------
    >>> found = jg.episodes(jg.datasets.two_site(200), by="site")
    >>> found.table[["id", "onset", "end", "recovered"]].head(2)
       id  onset    end  recovered
    0  19    2.0   16.5       True
    1  21  532.0  658.5       True
    """
    fit = None if isinstance(source, Cohort) else source
    if fit is not None:
        populations_of(fit, 1)
        require_count("draws", draws, 10)
        require_count("seed", seed, 0)
    elif schedule is not None:
        raise JaxgrowthError("Another schedule of visits needs a fit, in place of the cohort.")
    cohort = source if isinstance(source, Cohort) else source.data.cohort
    support, unit = Support.of(cohort).to(cohort.age_unit), cohort.age_unit
    rules = Rules(
        require_number("threshold", threshold),
        require_number("recovery_days", recovery_days, 0, ends=True),
        _edges(bands, support),
        require_number("level", level, 0, 1),
    )
    groups = group_children(cohort, by, (*COLUMNS, "months"))
    title = f"Episodes of {words.low_in_words(cohort.outcome, threshold)}"
    ages = None if schedule is None else _visits(schedule, support)
    gap = (support.gap if ages is None else np.median(np.diff(ages))) * DAYS_PER_UNIT[unit]
    remarks = [
        f"An episode is a spell under {threshold:g}, and recovery is {recovery_days:g} days at or "
        f"over it. Brackets hold {100 * level:g}% intervals.",
        "Episodes under way at a first visit count toward neither incidence nor duration.",
        f"Visits are typically {gap:.0f} days apart. Shorter episodes can be missed, and durations "
        "and ages at onset are no finer than that. One mistaken measurement makes an episode too.",
    ]
    if fit is not None:
        when = "their own visits" if ages is None else f"{len(ages):,} visits each"
        title += f" that the model implies, for {cohort.n_children:,} children and {when}"
        table = implied_figures(fit, ages, groups, rules, draws, seed)
        return Episodes(table, None, title, tuple(remarks), unit, gap, cohort.sources)
    name, second = _other(cohort, other)
    if second is not None:
        remarks.append(f"The overlap is with {words.low_in_words(name, threshold)}.")
    title += f" in {cohort.n_children:,} children"
    table = figures(cohort, groups, rules, second)
    return Episodes(table, _listed(cohort, rules), title, tuple(remarks), unit, gap, cohort.sources)


def _listed(cohort: Cohort, rules: Rules) -> pd.DataFrame:
    table = find_episodes(cohort, rules.threshold, rules.recovery(cohort))._asdict()
    # Any visit between one episode and the next is over the threshold, and so is not the lowest.
    table["lowest"] = np.minimum.reduceat(cohort.values, table.pop("visit"))
    return pd.DataFrame({"id": cohort.ids.to_flat_index()[table.pop("child")]} | table)


def _edges(bands: Numbers | None, support: Support) -> np.ndarray:
    if bands is not None:
        if len(edges := checked_numbers(bands, "bands")) < 2:
            raise JaxgrowthError("bands lists the ages that bound them, as in [0, 6, 12].")
        require_within(len(edges) - 1, MOST_BANDS, "The table", "bands", "Widen them.")
        return edges
    usual = MONTHS / words.months_per(support.unit)
    margin = (support.high - support.low) / 20  # so that the last band is no sliver
    first = max(int(np.searchsorted(usual, support.low + margin, "right")) - 1, 0)
    # Onsets are put midway between visits, so narrower bands would show only the schedule.
    least, edges = 0.9 * support.gap, usual[first : first + 1]
    for age in usual[first + 1 :]:
        if edges[-1] + least <= age < support.high - max(margin, least):
            edges = np.append(edges, age)
    return np.append(edges, support.high)


def _visits(schedule: Numbers, support: Support) -> np.ndarray:
    ages = checked_numbers(schedule, "schedule")
    if np.ndim(schedule) == 0:
        ages = regular_visits(support.low, support.high, require_number("schedule", schedule, 0))
    if len(ages) < 2 or ages[0] < 0 or support.is_far_from(ages[[0, -1]]).any():
        raise JaxgrowthError(f"A schedule needs two visits or more, at the ages fitted: {support}.")
    return ages


def _other(cohort: Cohort, other: str | None) -> tuple[str, np.ndarray | None]:
    """The second score's name, and its value at each visit."""
    if other == "auto":
        score = _PARTNERS.get(words.known_score(cohort.outcome) or "", "")
        return score, score_of(cohort, score) if score else None
    if other is None:
        return "", None
    if not is_numeric(column := cohort.column(other)):
        raise DataError(f"The column {other!r} does not hold numbers.")
    return other, floats(column)

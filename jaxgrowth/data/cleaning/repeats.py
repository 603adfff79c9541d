"""Several rows of one child at one age, which are averaged only if they read one thing."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.data import names, values
from jaxgrowth.data.cohort import Cohort, audit_table, changes_within
from jaxgrowth.data.options import MEASUREMENTS, ReadOptions, spelled
from jaxgrowth.errors import DataError, listing

REPEATED = "repeats another row"
AVERAGED = "averaged with another row at the same age"
HOLDS_MEAN = "holds the mean of several rows at this age"
DISAGREES = "disagrees grossly with another row at the same age"
REASONS = (REPEATED, AVERAGED, HOLDS_MEAN, DISAGREES)
GROSS_SDS = 1.5
"""Readings further apart than this many of the children's SDs are not of one thing."""

_GROSS_SHARE = 0.15  # of the value, where there are too few children to give an SD
_FEW_LEVELS = 30
_READING = re.compile(
    r"\b(rep|repeat|replicate|reading|trial|attempt|instance|entry|observer|measurer|rater"
    r"|examiner|enumerator|anthropometrist|nurse|staff|time|timestamp|notes?|comments?|remarks?)\b"
)
_OR_AVERAGE = f"To average repeated measurements, pass {spelled('trust_values', True)}."


def consensus(
    readings: np.ndarray, group: np.ndarray, gross: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """For each reading, its group's median (NaN unless most agree), and whether it is far off.

    `gross` gives, from the medians, how far apart two readings may be.
    """
    grouped = pd.Series(readings).groupby(group)
    median = grouped.transform("median").to_numpy()
    odd = np.abs(readings - median) > gross(median) / 2 + 1e-9
    split = np.bincount(group, odd) * 2 >= np.bincount(group, ~np.isnan(readings))
    return np.where(split[group], np.nan, median), odd


def settle(cohort: Cohort, same_age: np.ndarray, options: ReadOptions) -> Cohort:
    """Leave one row for each child and age, and add the others to the audit.

    `same_age` says where a row's child and age are those of the row before.
    """
    places = np.flatnonzero(same_age | np.append(same_age[1:], False))
    repeats = cohort.visits.iloc[places]
    # Ranking by content makes the row that stands the same, whatever the order of the input.
    table = pd.DataFrame(
        {
            "place": places,
            "visit": np.cumsum(~same_age[places]),
            "gaps": repeats.isna().sum(axis=1).to_numpy(),
            "content": pd.util.hash_pandas_object(repeats.astype(str), index=False).to_numpy(),
            "row": repeats.index,
            "value": cohort.values[places],
        }
    ).sort_values(["visit", "gaps", "content", "row"])
    copied = table.duplicated(["visit", "content"])
    distinct = table[~copied]
    if not options.trust_values:
        _refuse_different_things(cohort, distinct, np.sum(~same_age), options)

    limit = _gross_limit(cohort, distinct["place"].to_numpy())
    median, odd = consensus(distinct["value"].to_numpy(), distinct["visit"].to_numpy(), limit)
    odd |= np.isnan(median)
    agreeing = distinct[~odd]
    merged = agreeing.duplicated("visit")
    by_visit = agreeing.groupby("visit")["value"].agg(["mean", "nunique"])
    standing, averaged = agreeing[~merged], by_visit["nunique"].to_numpy() > 1
    audit = [
        cohort.audit,
        audit_table(table["row"][copied], "dropped", REPEATED),
        audit_table(distinct["row"][odd], "dropped", DISAGREES),
        audit_table(agreeing["row"][merged], "merged", AVERAGED),
        audit_table(standing["row"][averaged], "noted", HOLDS_MEAN),
    ]
    visits = cohort.visits.copy(deep=False)
    if averaged.any():
        outcomes = cohort.values.copy()
        outcomes[standing["place"]] = by_visit["mean"]
        visits[cohort.outcome] = outcomes
    keep = np.ones(cohort.n_visits, dtype=bool)
    keep[places] = False
    keep[standing["place"]] = True
    return replace(cohort, visits=visits, audit=pd.concat(audit)).select(keep)


def _gross_limit(cohort: Cohort, places: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """How far apart the outcomes at these places may be, given their medians."""
    if names.score_in(cohort.outcome) and np.median(np.abs(cohort.values)) < 6:
        return lambda median: np.full(len(median), GROSS_SDS)
    ages, outcomes = cohort.ages, cohort.values
    deviations = np.abs(outcomes - values.usual_at(ages, outcomes))
    sd = values.SD_PER_MAD * values.usual_at(ages, deviations)[places]
    known = (sd > 0) & (cohort.n_children >= values.ENOUGH_TO_JUDGE)
    return lambda median: np.where(
        known, GROSS_SDS * sd, np.maximum(_GROSS_SHARE * np.abs(median), GROSS_SDS)
    )


def _refuse_different_things(
    cohort: Cohort, rows: pd.DataFrame, n_visits: int, options: ReadOptions
) -> None:
    """Refuse rows at one age that another column tells apart, or that are too many for repeats."""
    rows = rows[rows.duplicated("visit", keep=False)]
    places, visit = rows["place"].to_numpy(), rows["visit"].to_numpy()
    clashing = rows.groupby("visit")["value"].transform("nunique").to_numpy() > 1
    measured = {cohort.outcome, *options.columns([*MEASUREMENTS, "age", "visit_date", "position"])}
    measured |= {names.find(options.value, cohort.visits.columns)}
    telling, numbered = {}, False
    for name, column in cohort.visits.items():
        if not len(rows) or name in (*cohort.id, *measured) or not has_levels(column):
            continue
        codes, levels = values.distinct(column)
        known = pd.Series(codes[places]).where(lambda code: code >= 0)
        differs = known.groupby(visit).transform("nunique").to_numpy() > 1
        always = clashing.any() and differs[clashing].mean() >= 0.9
        if _READING.search(re.sub(r"[\d_]", " ", names.key(name))):
            numbered |= always
        elif differs.any() and (_is_own_detail(cohort, codes) or (always and _are_names(levels))):
            telling[name] = len(levels), places[visit == visit[differs.argmax()]]
    if telling:
        name, *others = sorted(telling, key=lambda name: telling[name][0])
        own = telling[name][1]
        column = cohort.visits[name].iloc[own]
        also = f", and in {listing(others)}" if others else ""
        raise DataError(
            f"The rows of {_whose(cohort, own[0])} differ in {name!r} ({listing(column)}; rows "
            f"{listing(column.index)}){also}, so they may not be one child's readings of one "
            f"thing. If {listing(cohort.id)} does not identify a child, pass "
            f"{spelled('id', [*cohort.id, name])}. {by_measure(column, options)} {_OR_AVERAGE}"
        )
    clashes = len(np.unique(visit[clashing]))
    if clashes > max(5, n_visits / 4) and not numbered:
        raise DataError(
            f"{listing(cohort.id)} does not identify a child: {clashes:,} times one id has "
            f"different values at one age, as does {_whose(cohort, places[clashing][0])}. Add the "
            f"column that tells children apart, as in {spelled('id', ['site', *cohort.id])}. "
            + _OR_AVERAGE
        )


def by_measure(column: pd.Series, options: ReadOptions) -> str:
    """How to read a table in which `column` names each row's measure."""
    return (
        f"If it names what was measured, pass {spelled('measure', column.name)}, "
        f"{spelled('value', next(iter(options.columns(MEASUREMENTS)), options.outcome))} and a "
        f"measure, as in {spelled('outcome', values.text_of(column.dropna().iloc[0]))}."
    )


def has_levels(column: pd.Series) -> bool:
    """False for lists and the like, which may ride along."""
    return column.dtype != object or all(map(pd.api.types.is_hashable, column))


def _are_names(levels: list[Any]) -> bool:
    """Whether values are a few words or small numbers, and not measurements."""
    numbers = np.array([x for x in levels if isinstance(x, int | float)], dtype=float)
    return len(levels) <= _FEW_LEVELS and bool(values.is_whole(numbers).all())


def _is_own_detail(cohort: Cohort, codes: np.ndarray) -> bool:
    """Whether a column stays the same within nearly every child, as a birth weight does."""
    known = cohort.select(codes >= 0)
    changes = changes_within(codes[codes >= 0], known.offsets)
    changing = len(np.unique(known.child[changes]))
    return bool(changing <= np.count_nonzero(known.counts > 1) / 4)


def _whose(cohort: Cohort, place: int) -> str:
    return f"child {cohort.ids[cohort.child[place]]} at {cohort.ages[place]:g} {cohort.age_unit}"

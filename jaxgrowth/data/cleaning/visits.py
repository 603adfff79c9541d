"""From a long table to a Cohort: dropping unusable rows, sorting, and settling repeats."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxgrowth.data import limits, names, values
from jaxgrowth.data.cleaning.guards import floats
from jaxgrowth.data.cleaning.preparing import Records
from jaxgrowth.data.cohort import Cohort, audit_table
from jaxgrowth.data.options import OR_TRUST, spelled
from jaxgrowth.data.standards.who import flagged
from jaxgrowth.errors import DataError, listing

REPEATED = "repeats another row"
AVERAGED = "averaged with another row at the same age"
HOLDS_MEAN = "holds the mean of several rows at this age"
FLAGGED = "flagged by WHO as implausible"
_NO_AUDIT = audit_table()


def build_cohort(
    records: Records, unusable: Mapping[str, np.ndarray], set_aside: Mapping[str, list[int]]
) -> Cohort:
    """The cohort of `records`, less the rows that are `unusable` for the reasons given."""
    frame, options = records.frame, records.options
    assert options.age is not None and options.outcome is not None and options.age_unit
    audit = [audit_table(rows, "dropped", reason) for reason, rows in set_aside.items() if rows]
    ages, outcomes = floats(frame[options.age]), floats(frame[options.outcome])
    keys = [_sort_key(frame[name], records.notes) for name in options.id]
    reasons = {
        "missing id": np.logical_or.reduce([missing for _, missing in keys]),
        "missing or infinite age": ~np.isfinite(ages),
        "age before birth": ages < 0,
        **unusable,
        "missing or infinite outcome": ~np.isfinite(outcomes),
    }
    dropped = np.zeros(len(frame), dtype=bool)
    for reason, applies in reasons.items():
        if applies.any() and (new := applies & ~dropped).any():
            audit.append(audit_table(frame.index[new], "dropped", reason))
            dropped |= new
    if dropped.all():
        counts = [f"{len(lines):,} {lines['reason'].iloc[0]}" for lines in audit]
        raise DataError(f"No usable visits: {listing(counts) or 'the table has no rows'}.")

    rows, starts, same_age = _order(_combined([key for key, _ in keys]), ages, dropped)
    visits = frame if rows is None else _taken(frame, rows)
    for name in options.id:
        if visits[name].dtype.kind == "f":
            visits[name] = values.whole_as_integers(visits[name])
        elif visits[name].dtype == "Int64":
            visits[name] = visits[name].astype("int64")
    offsets = np.append(np.flatnonzero(starts), len(visits))
    cohort = Cohort(
        visits, offsets, tuple(options.id), options.age, options.age_unit, options.outcome
    )
    audit += _check_sites(cohort, starts, same_age, options.trust_values)
    if same_age.any():
        cohort = _settle_repeats(cohort, same_age, audit, options.trust_values)
    if (most := int(cohort.counts.max())) > limits.MAX_VISITS_PER_CHILD:
        child = f"Child {cohort.ids[cohort.counts.argmax()]}"
        limits.require_within(most, limits.MAX_VISITS_PER_CHILD, child, "visits", "Check the id.")
    if (score := names.score_in(cohort.outcome)) and (odd := flagged(score, cohort.values)).any():
        audit.append(audit_table(cohort.visits.index[odd], "noted", f"{FLAGGED}, but kept"))
    lines = _NO_AUDIT.copy()
    if audit:
        lines = pd.concat(audit).sort_values("row", kind="stable", ignore_index=True)
    return replace(cohort, audit=lines, notes=tuple(records.notes))


def _taken(frame: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    """`frame.take(rows)`, which waits on memory, with the columns side by side."""
    with ThreadPoolExecutor(2) as pool:
        columns = pool.map(lambda item: (item[0], item[1].array.take(rows)), frame.items())
        return pd.DataFrame(dict(columns), index=frame.index.take(rows), copy=False)


def _sort_key(ids: pd.Series, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Numbers that sort as the ids do, and where the id is missing."""
    if isinstance(ids.dtype, np.dtype) and values.is_numeric(ids):
        return ids.to_numpy(), ~np.isfinite(ids.to_numpy())
    codes, labels = pd.factorize(ids, sort=True)
    if labels.inferred_type == "string" and not labels.str.casefold().is_unique:
        alike = labels[labels.str.casefold().duplicated(keep=False)]
        notes.append(f"Ids that differ only in letter case were kept apart: {listing(alike)}.")
    return codes, np.isinf(floats(ids)) | (codes < 0) if ids.dtype.kind == "f" else codes < 0


def _combined(keys: list[np.ndarray]) -> np.ndarray:
    combined = keys[0]
    for key in keys[1:]:
        major, minor = (pd.factorize(part, sort=True)[0] for part in (combined, key))
        combined = major * (minor.max() + 1) + minor
    return combined


def _sorting(child: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """The order by child and then age, from one key, which is far quicker than a lexical sort."""
    days, room = ages.astype(np.int64), 2**62 // len(ages)
    whole = child.dtype.kind == "i" and child.min() >= 0 and (days == ages).all()
    if whole and (int(child.max()) + 1) * (span := int(days.max()) + 1) < room:
        # With the row in its last digits, the key needs only a plain sort.
        key = (child.astype(np.int64) * span + days) * len(ages) + np.arange(len(ages))
        return np.sort(key) % len(ages)
    return np.argsort(_combined([child, ages]))


def _order(
    child: np.ndarray, ages: np.ndarray, dropped: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
    """The rows to keep, by child and age (None for all, as they are).

    Also, in that order, where a child starts and where a child's age repeats the one before.
    """
    rows = None
    if dropped.any():
        rows = np.flatnonzero(~dropped)
        child, ages = child[rows], ages[rows]
    same_child = child[1:] == child[:-1]
    if (child[1:] < child[:-1]).any() or (same_child & (ages[1:] < ages[:-1])).any():
        order = _sorting(child, ages)
        rows = order if rows is None else rows[order]
        child, ages = child[order], ages[order]
        same_child = child[1:] == child[:-1]
    return (
        rows,
        np.append(True, ~same_child),
        np.append(False, same_child & (ages[1:] == ages[:-1])),
    )


def _check_sites(
    cohort: Cohort, starts: np.ndarray, same_age: np.ndarray, trusted: bool
) -> list[pd.DataFrame]:
    """Refuse an id that two sites use, and note a child who merely moves."""
    audit = []
    for name in cohort.visits.columns:
        if name in cohort.id or not names.is_site(name):
            continue
        sites = cohort.visits[name].array
        differs = sites[1:] != sites[:-1]
        if not isinstance(differs, np.ndarray):
            differs = differs.to_numpy(dtype=bool, na_value=False)
        changes = np.flatnonzero(differs & ~starts[1:]) + 1
        if len(changes):
            changes = changes[~(sites[changes].isna() | sites[changes - 1].isna())]
        if not len(changes):
            continue
        movers, moves = np.unique(cohort.child[changes], return_counts=True)
        # One move is a move and two a slip of the pen, but two children's visits interleave.
        shared = np.union1d(movers[moves > 2], cohort.child[changes[same_age[changes]]])
        if not len(shared) and len(movers) > max(1, cohort.n_children / 4):
            shared = movers
        if len(shared) and not trusted:
            seen = cohort.visits[name][cohort.child == shared[0]].dropna().unique()
            raise DataError(
                f"The id {cohort.ids[shared[0]]} is used in more than one {name} ({listing(seen)}; "
                f"{len(shared):,} such ids). If these are different children, pass "
                f"{spelled('id', [name, *cohort.id])}. {OR_TRUST}"
            )
        audit.append(audit_table(cohort.visits.index[changes], "noted", f"{name} changes"))
    return audit


def _settle_repeats(
    cohort: Cohort, same_age: np.ndarray, audit: list[pd.DataFrame], trusted: bool
) -> Cohort:
    """Leave one row for each child and age: drop exact copies, and average the rest."""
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
    merged = distinct.duplicated("visit")
    by_visit = distinct.groupby("visit")["value"].agg(["mean", "nunique"])
    standing, clashing = distinct[~merged], by_visit["nunique"].to_numpy() > 1
    if clashing.sum() > max(5, np.sum(~same_age) / 4) and not trusted:
        place = standing["place"].to_numpy()[clashing][0]
        raise DataError(
            f"{listing(cohort.id)} does not identify a child: {clashing.sum():,} times one id has "
            f"different values at one age, as {cohort.ids[cohort.child[place]]} has at "
            f"{cohort.ages[place]:g} {cohort.age_unit}. Add the column that tells children apart, "
            f"as in {spelled('id', ['site', *cohort.id])}. To average repeated measurements, pass "
            f"{spelled('trust_values', True)}."
        )
    audit += [
        audit_table(table["row"][copied], "dropped", REPEATED),
        audit_table(distinct["row"][merged], "merged", AVERAGED),
        audit_table(standing["row"][clashing], "noted", HOLDS_MEAN),
    ]
    if clashing.any():
        outcomes = cohort.values.copy()
        outcomes[standing["place"]] = by_visit["mean"]
        visits = cohort.visits.copy(deep=False)
        visits[cohort.outcome] = outcomes
        cohort = replace(cohort, visits=visits)
    keep = np.ones(cohort.n_visits, dtype=bool)
    keep[places] = False
    keep[standing["place"]] = True
    return cohort.select(keep)

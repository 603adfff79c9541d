"""From a long table to a Cohort: dropping unusable rows, sorting, and writing the audit."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxgrowth.data import limits, names, values
from jaxgrowth.data.cleaning import ids, losses, repeats
from jaxgrowth.data.cleaning.records import Records
from jaxgrowth.data.cohort import Cohort, audit_table
from jaxgrowth.data.standards.who import flagged
from jaxgrowth.errors import DataError, listing

FLAGGED = "flagged by WHO as implausible"
OTHER_MEASURE = "holds another measure"


def build_cohort(
    records: Records, unusable: Mapping[str, np.ndarray], set_aside: Mapping[str, list[int]]
) -> Cohort:
    """The cohort of `records`, less the rows that are marked, or `unusable` for a reason."""
    frame, options = records.frame, records.options
    assert options.age is not None and options.outcome is not None and options.age_unit
    ages = values.floats(frame[options.age])
    reasons = {
        "missing id": records.child < 0,
        "missing or infinite age": ~np.isfinite(ages),
        "age before birth": ages < 0,
        **unusable,
        "missing or infinite outcome": ~np.isfinite(values.floats(frame[options.outcome])),
    }
    for reason, applies in reasons.items():
        records.mark("dropped", reason, applies)
    gone, audit, lost = _apply_marks(records, ages)
    audit += [audit_table(rows, "dropped", reason) for reason, rows in set_aside.items()]
    rows, visit = records.by_visit
    if gone.any():
        kept = ~gone[rows]
        rows, visit = rows[kept], visit[kept]

    as_it_is = len(rows) == len(frame) and (np.diff(rows) > 0).all()
    visits = frame if as_it_is else frame.take(rows)
    for name in (*options.id, *options.columns(["cluster"])):
        if visits[name].dtype.kind == "f":
            visits[name] = values.whole_as_integers(visits[name])
        elif visits[name].dtype == "Int64":
            visits[name] = visits[name].astype("int64")
    firsts = np.flatnonzero(np.diff(records.child[rows], prepend=np.int32(-1)) != 0)
    ids.note_letter_case(records, rows[firsts])
    offsets = np.append(firsts, len(rows))
    roles = tuple(options.id), options.age, options.age_unit, options.outcome
    cohort = Cohort(visits, offsets, *roles, cluster=options.cluster)
    if (same_age := np.diff(visit, prepend=np.int32(-1)) == 0).any():
        cohort = repeats.settle(cohort, same_age, options)
        audit.append(cohort.audit)
        if frame.index.is_unique:
            odd = cohort.audit["row"][cohort.audit["reason"] == repeats.DISAGREES]
            lost.append(pd.Series(repeats.DISAGREES, ages[frame.index.get_indexer(odd)], object))
    if (score := names.score_in(cohort.outcome)) and (odd := flagged(score, cohort.values)).any():
        audit.append(audit_table(cohort.visits.index[odd], "noted", f"{FLAGGED}, but kept"))
    lines = pd.concat(audit).sort_values("row", kind="stable", ignore_index=True)
    _require_usable(cohort, lines)
    if lost:
        records.notes += losses.notes(cohort.ages, pd.concat(lost), cohort.age_unit)
    used = replace(options, children=None)
    return replace(cohort, audit=lines, notes=tuple(records.notes), options=used)


def _apply_marks(
    records: Records, ages: np.ndarray
) -> tuple[np.ndarray, list[pd.DataFrame], list[pd.Series]]:
    """Where rows are gone, the audit's lines, and why visits were lost, by their age."""
    index, gone = records.frame.index, np.zeros(len(ages), dtype=bool)
    audit, lost = [audit_table()], []
    for action, reason, rows in sorted(records.marks, key=lambda mark: mark[0] == "noted"):
        rows = rows[~gone[rows]]
        audit.append(audit_table(index[rows], action, reason))
        gone[rows] = action != "noted"
        if action == "dropped" and reason != OTHER_MEASURE and len(rows):
            lost.append(pd.Series(reason, ages[rows], dtype=object))
    return gone, audit, lost


def _require_usable(cohort: Cohort, audit: pd.DataFrame) -> None:
    if not cohort.n_visits:
        counts = [f"{count:,} {why}" for why, count in audit["reason"].value_counts().items()]
        why = listing(counts) or "the table has no rows"
        raise DataError(f"No usable visits of {cohort.outcome}: {why}.")
    if (most := int(cohort.counts.max())) > limits.MAX_VISITS_PER_CHILD:
        child = f"Child {cohort.ids[cohort.counts.argmax()]}"
        limits.require_within(most, limits.MAX_VISITS_PER_CHILD, child, "visits", "Check the id.")

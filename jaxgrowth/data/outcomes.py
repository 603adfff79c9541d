"""Several outcomes: which share a measurement, and one cohort from a cohort of each."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxgrowth.data import names
from jaxgrowth.data.cohort import Cohort, audit_table
from jaxgrowth.data.options import MEASUREMENTS, each
from jaxgrowth.data.standards.who import NEEDS
from jaxgrowth.data.standards.words import known_score
from jaxgrowth.errors import DataError, listing

MOST_OUTCOMES = 3
ANOTHER_OUTCOME = "holds another outcome of the same visit"
_USUAL_NAMES = {
    "weight": ("weight", "wt", "wgt", "kg"),
    "length": ("length", "height", "len", "ht", "hgt"),
    "head": ("head", "hc"),
    "muac": ("muac",),
}


def measurements_in(cohort: Cohort, column: str) -> set[str]:
    """The measurements that a column is made from, as far as its role or its name says."""
    if score := known_score(column):
        return set(NEEDS[score])
    if (key := names.key(column)) == "bmi":
        return set(NEEDS["zbmi"])
    named = cohort.options.named(MEASUREMENTS)
    found = {role for role in named if column in each(named[role])}
    found |= {role for role in MEASUREMENTS if key in names.RECOGNISED[role]}
    found |= {role for role, usual in _USUAL_NAMES.items() if key in usual}
    return {"length" if role == "height" else role for role in found}


def join_outcomes(cohorts: Sequence[Cohort]) -> Cohort:
    """From cohorts of one table. It has each visit at which any of their outcomes was measured."""
    first, outcomes = cohorts[0], tuple(cohort.outcome for cohort in cohorts)
    if len(set(outcomes)) < len(outcomes):
        raise DataError(f"An outcome is named twice among {listing(outcomes)}.")
    made_of = [measurements_in(*pair) for pair in zip(cohorts, outcomes)]
    if all(made_of) and len(used := set().union(*made_of)) < len(outcomes):
        raise DataError(
            f"The outcomes {listing(outcomes)} all come from {' and '.join(sorted(used))}, so one "
            "follows from the rest. Leave one out."
        )
    rows = pd.concat([cohort.visits for cohort in cohorts])
    visit = rows.groupby([*first.id, first.age], observed=True).ngroup().to_numpy()
    standing = np.unique(visit, return_index=True)[1]
    visits, ends = rows.take(standing), np.cumsum([cohort.n_visits for cohort in cohorts])
    for cohort, own in zip(cohorts, np.split(visit, ends[:-1])):
        # Another outcome's rows hold this one's column as it was before cleaning, if at all.
        for name in [cohort.outcome, *(x for x in cohort.visits if x not in first.visits)]:
            cells = cohort.values if name == cohort.outcome else cohort.visits[name].array
            visits[name] = pd.Series(cells, own).reindex(range(len(visits))).array
    child = visits.groupby(list(first.id), observed=True).ngroup().to_numpy()
    roles = {role: name for cohort in cohorts for role, name in cohort.options.named().items()}
    return replace(
        as_joint(first, outcomes),
        visits=visits,
        offsets=np.append(np.flatnonzero(np.diff(child, prepend=-1)), len(visits)),
        audit=_audit(cohorts, visits.index),
        notes=tuple(dict.fromkeys(note for cohort in cohorts for note in cohort.notes)),
        options=replace(first.options, **roles),
    )


def as_joint(cohort: Cohort, outcomes: Sequence[str]) -> Cohort:
    """With these of its columns as its outcomes, if there are any."""
    if not outcomes:
        return cohort
    name = f"{', '.join(outcomes[:-1])} and {outcomes[-1]}"
    return replace(cohort, outcome=name, outcomes=tuple(outcomes))


def _audit(cohorts: Sequence[Cohort], kept: pd.Index) -> pd.DataFrame:
    """A row is gone only if no outcome has a use for it. What one outcome lost is noted."""
    merged = np.setdiff1d(np.concatenate([cohort.visits.index for cohort in cohorts]), kept)
    lines = pd.concat([cohort.audit.assign(outcome=cohort.outcome) for cohort in cohorts])
    is_gone = (lines["action"] != "noted") & ~lines["row"].isin(kept)
    gone = pd.concat([audit_table(merged, "merged", ANOTHER_OUTCOME), lines[is_gone]])
    rest = lines[~is_gone]
    noted = rest.assign(action="noted", reason=rest["outcome"] + ": " + rest["reason"])
    audit = pd.concat([gone.drop_duplicates("row"), noted]).drop(columns="outcome")
    return audit.sort_values("row", kind="stable", ignore_index=True)

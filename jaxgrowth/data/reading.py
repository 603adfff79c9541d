"""From a file or a DataFrame to a Cohort, or to the same rows with their WHO scores."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.data import names
from jaxgrowth.data.cleaning import preparing
from jaxgrowth.data.cleaning.preparing import Records
from jaxgrowth.data.cleaning.visits import FLAGGED, build_cohort
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.data.files.formats import read_table
from jaxgrowth.data.options import DATE_ROLES, MEASUREMENTS, ReadOptions, spelled
from jaxgrowth.data.standards import who
from jaxgrowth.data.standards.measurements import possible_scores, score_columns
from jaxgrowth.data.zscores import flag_name, score_table
from jaxgrowth.errors import DataError, listing, unknown
from jaxgrowth.files import PathLike


def read_cohort(
    source: PathLike | pd.DataFrame,
    *,
    id: str | Sequence[str] | None = None,
    age: str | None = None,
    age_unit: str | None = None,
    outcome: str | None = None,
    **options: Any,
) -> Cohort:
    """Read children's visits from a file or a DataFrame, which is left as it was.

    `id` is the column, or columns, that identify a child. `age_unit` is "days", "weeks", "months"
    or "years". `outcome` is a column, or a WHO score such as "zlen" to compute from the columns
    named by `sex`, `weight`, `length`, `head` and `muac`. The columns of ki and ClinEpiDB exports
    need not be named. `jaxgrowth.data.options.ReadOptions` lists the other `options`.

    Every row that is left out or merged is in the cohort's `audit`. Rows are numbered from 0 in a
    DataFrame, as a spreadsheet shows them in CSV and Excel, and from 1 in other formats.
    """
    given = ReadOptions.of(id=id, age=age, age_unit=age_unit, outcome=outcome, **options)
    table = read_table(source, given)
    records = preparing.tidy(table, _with_id_and_age(given, table.frame, need_id=True))
    set_aside = table.set_aside
    del table  # a large file's raw cells can go
    score = _settle_outcome(records)
    records.notes += names.recognition_note(given, records.options)
    preparing.resolve(records, computed="outcome" if score else None)
    preparing.settle_ages(records, origin_matters=score is not None or given.age is None)
    unusable = _compute_outcome(records, score) if score else {}
    if records.options.outcome in (records.options.age, *records.options.id):
        raise DataError(f"The outcome {records.options.outcome!r} is also the id or the age.")
    cohort = build_cohort(records, unusable, set_aside)
    return replace(
        cohort, sources=tuple(Path(p).expanduser().resolve() for p in given.paths(source))
    )


def score_file(source: PathLike, **options: Any) -> tuple[pd.DataFrame, list[str]]:
    """A file's rows and columns followed by their WHO scores and flags, and notes on the work."""
    given = ReadOptions.of(**options)
    table = read_table(source, given, verbatim=True)
    used = _with_id_and_age(given, table.frame, need_id=given.children is not None)
    columns, records = score_table(table, used, recognise=True)
    result = Records(table.frame.copy(deep=False), used, records.notes)
    result.notes[:0] = names.recognition_note(given, records.options)
    for name, column in table.frame.items():
        if (numbers := preparing.numbers_if_any(column, table, given)) is not None:
            whole = (numbers.dropna() % 1 == 0).all() and not numbers.abs().max() > 2**53
            result.frame[name] = numbers.astype("Int64") if whole else numbers
    if used.named(DATE_ROLES):
        result.put(str(records.options.age), records.frame[records.options.age].to_numpy())
    for name, computed in columns.items():
        result.put(name, computed if name in who.NEEDS else pd.array(computed, "Int8"))
    for score in possible_scores(records.options):
        scored, flagged = np.isfinite(columns[score]).sum(), (columns[flag_name(score)] == 1).sum()
        result.notes.append(
            f"{score}: {scored:,} of {len(table.frame):,} scored, {flagged:,} flagged."
        )
    return result.frame, result.notes


def _with_id_and_age(given: ReadOptions, frame: pd.DataFrame, need_id: bool) -> ReadOptions:
    roles = ["id"] * need_id + ["age"] * (not given.named(DATE_ROLES))
    options = names.with_recognised(given, roles, frame.columns)
    if need_id and not options.id:
        raise DataError(
            f"Name the column that identifies a child, as in {spelled('id', 'child')}. "
            f"The columns are: {listing(frame.columns, 20)}."
        )
    if need_id and not given.id:
        study = names.find("studyid", frame.columns)
        if study is not None and frame[study].nunique() > 1:
            return replace(options, id=(study, *options.id))
    return options


def _settle_outcome(records: Records) -> str | None:
    """Choose the outcome's columns, and return the WHO score to compute, if it is not supplied."""
    options, columns = records.options, records.frame.columns
    if options.outcome is None:
        records.options = options = replace(options, outcome=_obvious_outcome(records))
    score = names.who_score(options.outcome)
    supplied = names.find(options.outcome, columns) is not None
    if score is None:
        if not supplied and options.named(MEASUREMENTS):
            raise DataError(unknown("column or score", options.outcome, [*who.NEEDS, *columns]))
        return None
    roles = [*who.NEEDS[score], *["height"] * ("length" in who.NEEDS[score])]
    if supplied and not options.named(roles):
        return None
    completed = names.with_recognised(options, ["sex", *roles], columns)
    if score in possible_scores(completed) and (completed.sex or not supplied):
        records.options = completed
        return score
    needs = " and ".join(["sex", *who.NEEDS[score]])
    if supplied:
        records.notes.append(f"Used {options.outcome} as supplied. Computing it needs {needs}.")
        return None
    raise DataError(f"{unknown('column', options.outcome, columns)} To compute it, name {needs}.")


def _obvious_outcome(records: Records) -> str:
    """The only score that the named measurements give, or else the only one in the table."""
    options, columns = records.options, records.frame.columns
    choices = possible_scores(options) or [name for name in columns if names.score_in(name)]
    choices = choices or possible_scores(names.with_recognised(options, MEASUREMENTS, columns))
    if len(choices) != 1:
        raise DataError(
            f"Name the outcome, as in {spelled('outcome', (choices or ['zlen'])[0])}. "
            f"Choose from: {listing(choices or columns, 20)}."
        )
    return choices[0]


def _compute_outcome(records: Records, score: str) -> dict[str, np.ndarray]:
    """Add the score as the outcome, and return the rows that cannot be used, by reason."""
    frame, options, days = records.frame, records.options, records.days
    z = score_columns(frame, options, days, [score])[score]
    needs = who.NEEDS[score]
    inputs = options.named(["sex", *needs, *["height"] * ("length" in needs)])
    records.notes.append(f"Computed {options.outcome} (WHO) from {listing(inputs.values())}.")
    unusable = {FLAGGED: who.flagged(score, z)}
    if (unscored := np.isnan(z)).any():
        for role in ("sex", *needs):
            named = options.named([role, "height"] if role == "length" else [role]).values()
            unusable[f"missing {role}"] = frame[list(named)].isna().all(axis=1).to_numpy()
        unusable["no WHO score from 60 months"] = days >= who.END_DAY
        unusable["no WHO score: oedema, unknown sex, or outside WHO's tables"] = unscored
    records.put(str(options.outcome), z)
    return unusable

"""From a file or a frame to a Cohort."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.data import names, preparing, values
from jaxgrowth.data.cleaning import ages, clusters, guards, ids
from jaxgrowth.data.cleaning.layouts import details, measures, readings
from jaxgrowth.data.cleaning.records import Records
from jaxgrowth.data.cleaning.visits import FLAGGED, OTHER_MEASURE, build_cohort
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.data.files.formats import read_table
from jaxgrowth.data.options import MEASUREMENTS, ReadOptions, described, spelled
from jaxgrowth.data.standards import who
from jaxgrowth.data.standards.measurements import measure, possible_scores, roles_of
from jaxgrowth.errors import DataError, listing, unknown
from jaxgrowth.files import PathLike

AS_TERM = "no gestational age, so scored as born at term"


def read_cohort(
    source: PathLike | pd.DataFrame | Any,
    *,
    id: str | Sequence[str] | None = None,
    age: str | None = None,
    age_unit: str | None = None,
    outcome: str | None = None,
    **options: Any,
) -> Cohort:
    """Read children's visits from a file, or a pandas, Polars or Arrow frame, which is left as is.

    `id` is the column, or columns, that identify a child. `age` is the age column, and `age_unit`
    "days", "weeks", "months" or "years". `outcome` is a column, or a WHO score such as "zlen" to
    compute from the columns named by `sex`, `weight`, `length`, `head` and `muac`. The columns of
    ki, ClinEpiDB and DHS exports need not be named. The other `options` are:

    {options}

    Every row that is left out or merged is in the cohort's `audit`. Rows are numbered from 0 in a
    frame, as a spreadsheet shows them in CSV and Excel, and from 1 in other formats.
    """
    given = ReadOptions.of(id=id, age=age, age_unit=age_unit, outcome=outcome, **options)
    table = read_table(source, given)
    used = names.with_id_and_age(given, table.frame)
    if not used.id:
        raise DataError(
            f"Name the column that identifies a child, as in {spelled('id', 'child')}. "
            f"The columns are: {listing(table.frame.columns, 20)}."
        )
    records, set_aside = preparing.tidy(table, used), table.set_aside
    del table  # a large file's raw cells can go
    score = _settle_outcome(records)
    records.notes += names.recognition_note(given, records.options)
    preparing.resolve(records, computed=score is not None)
    measures.refuse_mixed(records)
    roles = roles_of(score) if score else ["outcome"]
    readings.combine(records, roles)
    ages.settle(records, scored=score is not None, recognised=given.age is None)
    if records.options.outcome in (records.options.age, *records.options.id):
        raise DataError(f"The outcome {records.options.outcome!r} is also the id or the age.")
    clusters.settle(records)
    ids.check_shared(records)
    sex = preparing.settle_details(records, scored=score is not None)
    details.spread_baseline(records)
    other = measures.of_other_measures(records, records.options.columns(roles))
    measures.join(records, records.options.columns(["weight"] if "weight" in roles else roles))
    records.mark("dropped", OTHER_MEASURE, other)
    unusable = _compute_outcome(records, score, sex) if score else _supplied_outcome(records)
    cohort = build_cohort(records, unusable, set_aside)
    return replace(
        cohort, sources=tuple(Path(p).expanduser().resolve() for p in given.paths(source))
    )


if read_cohort.__doc__:
    read_cohort.__doc__ = read_cohort.__doc__.format(
        options=described(without=["id", "age", "age_unit", "outcome"])
    )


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
    roles = roles_of(score)
    if supplied and not options.named([*roles, "gestational_age"]):
        return None
    completed = names.with_recognised(
        options, ["sex", *roles, *["position"] * ("length" in roles)], columns
    )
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


def _supplied_outcome(records: Records) -> dict[str, np.ndarray]:
    """Check an outcome that is a column, and return the rows that cannot be used, by reason."""
    frame, options = records.frame, records.options
    if options.gestational_age is not None:
        raise DataError(
            f"gestational_age corrects scores that are computed, but {options.outcome!r} is "
            f"supplied. Name a score and its measurements, as in {spelled('outcome', 'zlen')} and "
            f"{spelled('length', 'length')}, or leave gestational_age out."
        )
    if options.outcome_divisor is not None:
        frame[options.outcome] = values.floats(frame[options.outcome]) / options.outcome_divisor
    if not options.trust_values:
        guards.refuse_scaled_scores(frame[options.outcome])
    score = names.score_in(options.outcome)
    if score and options.flagged == "drop":
        return {FLAGGED: who.flagged(score, values.floats(frame[options.outcome]))}
    return {}


def _compute_outcome(records: Records, score: str, sex: np.ndarray) -> dict[str, np.ndarray]:
    """Add the score as the outcome, and return the rows that cannot be used, by reason."""
    options = records.options
    if options.outcome_divisor is not None:
        raise DataError(f"outcome_divisor is for a supplied outcome, but {score} is computed.")
    measured = measure(records.frame, options, records.days, sex, [score])
    z = measured.zscores([score])[score]
    inputs = listing(options.columns(["sex", *roles_of(score)]))
    records.notes.append(f"Computed {options.outcome} (WHO) from {inputs}.")
    records.notes += measured.preterm_notes(np.isfinite(z))
    if measured.visits.gestation is not None:
        records.mark("noted", AS_TERM, np.isnan(measured.visits.gestation))
    records.put(str(options.outcome), z)
    flagged = {} if options.flagged == "keep" else {FLAGGED: who.flagged(score, z)}
    return flagged | measured.why_unscored(score, z)

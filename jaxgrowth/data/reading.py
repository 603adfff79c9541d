"""From a file or a frame to a Cohort."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.data import limits, names, preparing, values
from jaxgrowth.data.cleaning import ages, clusters, guards, ids
from jaxgrowth.data.cleaning.layouts import details, measures, readings
from jaxgrowth.data.cleaning.records import Records
from jaxgrowth.data.cleaning.visits import FLAGGED, OTHER_MEASURE, build_cohort
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.data.files.formats import read_table
from jaxgrowth.data.options import MEASUREMENTS, Readings, ReadOptions, spelled
from jaxgrowth.data.outcomes import MOST_OUTCOMES, join_outcomes
from jaxgrowth.data.standards import who
from jaxgrowth.data.standards.measurements import measure, possible_scores, roles_of
from jaxgrowth.errors import DataError, listing, unknown
from jaxgrowth.files import PathLike
from jaxgrowth.signatures import passed_on, suggests_options

AS_TERM = "no gestational age, so scored as born at term"


@suggests_options
def read_cohort(
    source: PathLike | pd.DataFrame | Any,
    *,
    id: str | Sequence[str] | None = None,
    age: str | None = None,
    age_unit: str | None = None,
    outcome: str | Sequence[str] | None = None,
    cluster: str | None = None,
    whole_ages: str | None = None,
    outcome_divisor: float | None = None,
    birth_date: str | None = None,
    visit_date: str | None = None,
    birth_day: int | None = None,
    measure: str | None = None,
    value: str | None = None,
    sex: str | None = None,
    male: str | int | None = None,
    weight: Readings = None,
    length: Readings = None,
    height: Readings = None,
    position: str | None = None,
    oedema: str | None = None,
    head: Readings = None,
    muac: Readings = None,
    weight_unit: str = "kg",
    length_unit: str = "cm",
    head_unit: str = "cm",
    muac_unit: str = "cm",
    gestational_age: str | None = None,
    gestational_age_unit: str | None = None,
    flagged: str | None = None,
    children: PathLike | pd.DataFrame | Any = None,
    sheet: str | None = None,
    member: str | None = None,
    missing: Sequence | Mapping = (),
    date_order: str | None = None,
    converted_dates: str | None = None,
    decimal: str | None = None,
    trust_values: bool = False,
) -> Cohort:
    """Read children's visits from a file or a data frame.

    Most files need only `id`, `age`, `age_unit` and `outcome`. The columns of ki, ClinEpiDB and DHS
    exports need not be named. Every row that is left out or merged is in the cohort's `audit`.

    Parameters
    ----------
    source : path or data frame
        Delimited text, or a pandas frame. The extra `formats` adds Excel, Parquet, Feather, Stata,
        SPSS, SAS and R files, and Polars and Arrow frames. A frame is never modified.
    id : str or list of str
        The column, or columns, that identify a child.
    age : str
        The column of ages. In a wide file `*` stands for the visit, as in "age_*", and "*" alone
        takes the age from each header.
    age_unit : {"days", "weeks", "months", "years"}
        A month is 30.4375 days, and a year 365.25. The unit is never guessed from the values.
    outcome : str or list of str
        Any column of numbers, or a WHO score to compute from `sex` and the measurements: "zlen",
        "zwei", "zwfl", "zbmi", "zhc" or "zac". In a wide file, as in "haz_*". Two or three, as in
        `["zlen", "zwfl"]`, are for `JointSDE`: a visit is then kept if it has any of them.
    cluster : str, optional
        The column of villages, clinics or households. Every analysis then allows for them.
    whole_ages : {"completed", "exact"}, optional
        "completed" adds half a unit to ages in completed months, or other units. "exact" takes them
        as they stand, as suits ages that were rounded to the nearest.
    outcome_divisor : float, optional
        Divides a supplied outcome: 100 for z-scores times 100.
    birth_date, visit_date : str, optional
        Columns of dates from which to compute age, in days unless `age_unit` says otherwise. Times
        of day are ignored.
    birth_day : {0, 1}, optional
        The age in days that the study gives to birth. With 1, a day is taken from every age.
    measure, value : str, optional
        With one row a measure, the columns of its name and of its value. The other options then
        name measures, as in `weight="WEIGHTKG"`.
    sex : str, optional
        The column of sex: 1/2 (1 is male), M/F or words.
    male : str or int, optional
        The boys' code or label, where sex is coded in any other way.
    weight, length, head, muac : str or list of str, optional
        Columns of weight, length, head circumference and arm circumference. A list holds repeated
        readings. `length` holds lengths or heights, each in the position usual at its age.
    height : str or list of str, optional
        Standing heights. Where `length` is filled too, it is used before day 731, and height from
        then on.
    position : str, optional
        A column of l or 1 (lying) and h or 2 (standing). "lying" or "standing" says it of every
        row.
    oedema : str, optional
        A column of y/n, 1/0 or 1/2 (1 is oedema).
    weight_unit : {"kg", "g", "lb", "hg"}
        "hg" is tenths of a kilogram.
    length_unit, head_unit, muac_unit : {"cm", "mm", "m", "in"}
        The units of length and height, of the head, and of the arm.
    gestational_age : str, optional
        The column of gestational age at birth. Preterm infants are then scored by
        INTERGROWTH-21st's standards, and later at their corrected age.
    gestational_age_unit : {"days", "weeks"}, optional
        It may be left out, since the two cannot be confused.
    flagged : {"drop", "keep"}, optional
        For scores that WHO flags as implausible. By default computed ones are dropped, and supplied
        ones kept.
    children : path or data frame, optional
        A table with one row a child, joined by `id`. Any option may name its columns.
    sheet : str, optional
        The Excel sheet, or the data frame of an .RData file. The default is the one with most of
        the named columns.
    member : str, optional
        The file in a zip archive, where several could hold the data.
    missing : list or dict, optional
        Codes or labels that mean missing: `[999.9, "refused"]`, or for one column `{"weight": 99}`
        or "weight=99". A code for all columns spares ids, and ages within the study's range.
    date_order : {"dmy", "mdy", "ymd"}, optional
        For dates that could be read in more than one way.
    converted_dates : {"swap", "keep"}, optional
        What to do with the day and month of dates that a spreadsheet half converted.
    decimal : {"point", "comma"}, optional
        The decimal mark, where the file does not show it.
    trust_values : bool
        Accept values that look like missing codes, another unit, or one id for several children.

    Returns
    -------
    Cohort
        One row a visit, sorted by child and age. Its index is the input row: from 0 in a frame, as
        a spreadsheet shows it in text and Excel, and from 1 in other formats.

    Raises
    ------
    DataError
        Where the data are ambiguous or implausible. It names the option that settles the matter.

    Examples
    --------
    >>> import pandas as pd
    >>> visits = pd.DataFrame(
    ...     {"child": [1, 1, 2], "days": [0, 95, 88], "sex": "F", "cm": [49.5, 60.1, 57.8]}
    ... )
    >>> jg.read_cohort(
    ...     visits, id="child", age="days", age_unit="days", outcome="zlen", sex="sex", length="cm"
    ... )
    Cohort(zlen by days in days: 2 children, 3 visits)
    """
    options = passed_on(locals(), "source", "outcome")
    listed = list(outcome) if isinstance(outcome, list | tuple) and outcome else [outcome or None]
    limits.require_within(len(listed), MOST_OUTCOMES, "The cohort", "outcomes", "Choose fewer.")
    each = [_read(source, ReadOptions.of(outcome=name, **options)) for name in listed]
    return join_outcomes(each) if len(each) > 1 else each[0]


def _read(source: Any, given: ReadOptions) -> Cohort:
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
    sexes = preparing.settle_details(records, scored=score is not None)
    details.spread_baseline(records)
    other = measures.of_other_measures(records, records.options.columns(roles))
    measures.join(records, records.options.columns(["weight"] if "weight" in roles else roles))
    records.mark("dropped", OTHER_MEASURE, other)
    unusable = _compute_outcome(records, score, sexes) if score else _supplied_outcome(records)
    cohort = build_cohort(records, unusable, set_aside)
    return replace(
        cohort, sources=tuple(Path(p).expanduser().resolve() for p in given.paths(source))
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

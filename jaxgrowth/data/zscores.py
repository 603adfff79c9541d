"""Z-scores for every row of a table, and measurements from z-scores."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxgrowth.data import names, preparing, values
from jaxgrowth.data.cleaning import ages, cells, ids, labels
from jaxgrowth.data.cleaning.layouts import measures, readings
from jaxgrowth.data.cleaning.records import Records
from jaxgrowth.data.cohort import DAYS_PER_UNIT
from jaxgrowth.data.files.formats import read_table
from jaxgrowth.data.files.table import Table
from jaxgrowth.data.options import (
    DATE_ROLES,
    MEASUREMENTS,
    NUMBER_ROLES,
    Readings,
    ReadOptions,
    is_path,
    spelled,
)
from jaxgrowth.data.standards import codes, scores, who
from jaxgrowth.data.standards.measurements import Measured, measure, possible_scores
from jaxgrowth.errors import DataError, require_choice, unknown
from jaxgrowth.files import PathLike
from jaxgrowth.signatures import passed_on, suggests_options


@suggests_options
def who_zscores(
    frame: pd.DataFrame | Any,
    *,
    sex: str,
    age: str | None = None,
    age_unit: str | None = None,
    weight: Readings = None,
    length: Readings = None,
    position: str | None = None,
    oedema: str | None = None,
    head: Readings = None,
    muac: Readings = None,
    gestational_age: str | None = None,
    gestational_age_unit: str | None = None,
    id: str | Sequence[str] | None = None,
    height: Readings = None,
    male: str | int | None = None,
    weight_unit: str = "kg",
    length_unit: str = "cm",
    head_unit: str = "cm",
    muac_unit: str = "cm",
    birth_date: str | None = None,
    visit_date: str | None = None,
    birth_day: int | None = None,
    whole_ages: str | None = None,
    children: PathLike | pd.DataFrame | Any = None,
    missing: Sequence | Mapping = (),
    date_order: str | None = None,
    converted_dates: str | None = None,
    decimal: str | None = None,
    trust_values: bool = False,
) -> pd.DataFrame:
    """Scores under the WHO Child Growth Standards, as WHO's software gives them but unrounded.

    Parameters
    ----------
    frame : data frame
        One row a visit, in pandas, Polars or Arrow. It is never modified.
    sex : str
        The column of sex: 1/2 (1 is male), M/F or words.
    age : str
        The column of ages.
    age_unit : {"days", "weeks", "months", "years"}
        The unit of those ages.
    weight, length, height, head, muac : str or list of str, optional
        Columns of measurements, of which one is needed. A list holds repeated readings.
    gestational_age : str, optional
        The column of gestational age at birth. Preterm infants are then scored by
        INTERGROWTH-21st's standards, and later at their corrected age.
    id : str or list of str, optional
        With it, a child's details are shared between its rows, and a weight and a length on
        separate rows are joined.
    male, position, oedema, missing, children, trust_values
        As in `read_cohort`: codes and further columns.
    weight_unit, length_unit, head_unit, muac_unit, gestational_age_unit, decimal
        As in `read_cohort`: units.
    birth_date, visit_date, date_order, converted_dates, birth_day, whole_ages
        As in `read_cohort`: dates and ages.

    Returns
    -------
    DataFrame
        On the frame's index, the scores `zlen`, `zwei`, `zwfl`, `zbmi`, `zhc` and `zac`. Then their
        flags `flen` and so on: 1 for implausible, 0 if not, and NaN with no score.

    Examples
    --------
    >>> import pandas as pd
    >>> visits = pd.DataFrame({"sex": ["F", "M"], "days": [95, 400], "kg": [5.2, 7.6]})
    >>> scores = jg.who_zscores(visits, sex="sex", age="days", age_unit="days", weight="kg")
    >>> scores[["zwei", "fwei"]].round(2)
       zwei  fwei
    0 -1.03   0.0
    1 -2.40   0.0
    """
    given = ReadOptions.of(**passed_on(locals(), "frame"))
    if is_path(frame):
        raise DataError("who_zscores takes a DataFrame. For a file, use read_cohort.")
    table = read_table(frame, given)
    columns = _score(preparing.tidy(table, given, covariates=False), table)
    order = [*who.NEEDS, *map(_flag_name, who.NEEDS)]
    index = frame.index if isinstance(frame, pd.DataFrame) else table.frame.index
    return pd.DataFrame({name: columns.get(name, np.nan) for name in order}, index, copy=False)


def score_file(source: PathLike, **options: Any) -> tuple[pd.DataFrame, list[str]]:
    """A file's rows and columns followed by their scores and flags, and an account of the rows."""
    given = ReadOptions.of(**options)
    table = read_table(source, given, verbatim=True)
    records = preparing.tidy(table, names.with_id_and_age(given, table.frame), covariates=False)
    roles = ["sex", *MEASUREMENTS, "position"]
    records.options = names.with_recognised(records.options, roles, records.frame.columns)
    records.notes[:0] = names.recognition_note(given, records.options)
    columns = _score(records, table, account=True)
    result = Records(table.frame.copy(deep=False), records.options, records.notes)
    for name, column in table.frame.items():
        if name not in records.options.id:
            column = _as_shown(column, table, records.options)
        elif values.is_numeric(records.frame[name]):
            column = records.frame[name]
        whole = values.is_numeric(column) and values.is_whole(values.floats(column.dropna())).all()
        result.frame[name] = column.astype("Int64") if whole else column
    for name, computed in columns.items():
        is_flag = name in map(_flag_name, who.NEEDS)
        result.put(name, pd.array(computed, "Int8") if is_flag else computed)
    result.notes += [
        f"Left out {len(rows):,}: {why}." for why, rows in table.set_aside.items() if rows
    ]
    return result.frame, result.notes


def _as_shown(column: pd.Series, table: Table, options: ReadOptions) -> pd.Series:
    """A column to write back: text as numbers where it is numbers, and categories by name."""
    if column.name in table.labels:
        named = labels.named(column, table.labels[column.name])
        is_number = names.key(column.name) in map(names.key, options.columns(NUMBER_ROLES))
        return named if named.dtype == "category" and not is_number else column
    numbers = cells.numbers_if_any(column, table, options)
    return column if numbers is None else numbers


def _flag_name(score: str) -> str:
    return "f" + score.removeprefix("z")


def _score(records: Records, table: Table, *, account: bool = False) -> dict[str, np.ndarray]:
    """The columns that were computed on the way, then each possible score, then the flags."""
    if len(records.frame) != len(table.frame):
        raise DataError("Scores need one row a visit. Read a wide file with read_cohort instead.")
    if not (wanted := possible_scores(records.options)):
        raise DataError(
            f"There is nothing to score. Name a measurement, as in {spelled('weight', 'wt')}."
        )
    records.options = replace(records.options, outcome=None)
    preparing.resolve(records)
    measures.refuse_mixed(records)
    added = readings.combine(records, list(MEASUREMENTS))
    ages.settle(records, scored=True)
    if records.options.named(DATE_ROLES):
        added.insert(0, str(records.options.age))
    if records.options.id:
        ids.check_shared(records)
    sex = preparing.settle_details(records, scored=True)
    columns = {name: records.frame[name].to_numpy() for name in added}

    def measured() -> Measured:
        return measure(records.frame, records.options, records.days, sex, wanted)

    sources = dict.fromkeys(wanted, measured())
    columns |= sources[wanted[0]].zscores(wanted)
    # A length on a row of its own is scored there, and serves the weight's row for the rest.
    if "zwfl" in wanted and measures.join(records, records.options.columns(["weight"])):
        sources |= dict.fromkeys(["zwfl", "zbmi"], measured())
        columns |= sources["zwfl"].zscores(["zwfl", "zbmi"])
    for score in wanted:
        z = columns[score]
        columns[_flag_name(score)] = np.where(np.isnan(z), np.nan, who.flagged(score, z))
    if account:
        _account(records, sources, columns)
    return columns


def _account(
    records: Records, sources: dict[str, Measured], columns: dict[str, np.ndarray]
) -> None:
    """Add notes that say of each score how many rows have it, and why the others do not."""
    notes = records.notes
    notes += [f"{len(rows):,} rows: {reason}." for _, reason, rows in records.marks]
    scored = np.isfinite(np.fmax.reduce([columns[score] for score in sources]))
    notes += next(iter(sources.values())).preterm_notes(scored)
    for score, measured in sources.items():
        z, flagged = columns[score], np.count_nonzero(columns[_flag_name(score)] == 1)
        notes.append(
            f"{score}: {np.isfinite(z).sum():,} of {len(z):,} scored, {flagged:,} flagged."
        )
        reasons = measured.why_unscored(score, z)
        notes += [f"  {len(rows):,} not scored: {why}" for why, rows in reasons.items()]


def who_measurement(
    score: str,
    z: ArrayLike,
    *,
    sex: ArrayLike,
    age: ArrayLike | None = None,
    age_unit: str | None = None,
    length: ArrayLike | None = None,
    gestational_age: ArrayLike | None = None,
    gestational_age_unit: str | None = None,
) -> Any:
    """The measurement that has a given z-score: the inverse of `who_zscores`.

    The arguments are values, not column names, and broadcast together.

    Parameters
    ----------
    score : {"zlen", "zwei", "zwfl", "zbmi", "zhc", "zac"}
        The standard. Synonyms such as "haz" will do.
    z : float or array
        The z-scores.
    sex : str, int or array
        1/2 (1 is male), M/F or words.
    age : float or array, optional
        Only "zwfl" can do without it, and then takes lengths from 87 cm as standing.
    age_unit : {"days", "weeks", "months", "years"}
        The unit of `age`.
    length : float or array, optional
        In cm, for "zwfl". Lengths are lying before day 731, and standing from then on.
    gestational_age : float or array, optional
        At birth, for preterm infants.
    gestational_age_unit : {"days", "weeks"}, optional
        The unit of `gestational_age`.

    Returns
    -------
    float or array
        In kg, cm or kg/m². It is NaN where the standards have no value.

    Examples
    --------
    >>> jg.who_measurement("zwei", [-2, 0, 2], sex="girl", age=12, age_unit="months").round(1)
    array([ 7. ,  8.9, 11.5])
    """
    name = names.who_score(score)
    if name is None:
        raise DataError(unknown("score", score, who.NEEDS))
    if name == "zwfl" and length is None:
        raise DataError(f"{score} needs length.")
    if age is None and (name != "zwfl" or gestational_age is not None):
        raise DataError(f"{score} needs age and age_unit.")
    days = np.asarray(np.nan)
    if age is not None:
        require_choice("age_unit", age_unit, DAYS_PER_UNIT)
        days = np.asarray(age, dtype=float) * DAYS_PER_UNIT[str(age_unit)]
    unit = ReadOptions.of(gestational_age_unit=gestational_age_unit).gestational_age_unit
    gestation = codes.gestation_in_days(np.asarray(gestational_age, float), unit, "gestational_age")
    sexes = codes.read_sex(pd.Series(np.ravel(np.asarray(sex, dtype=object)), name="sex"))
    arrays = np.broadcast_arrays(
        np.asarray(z, float),
        sexes.reshape(np.shape(sex)),
        days,
        np.asarray(length, float),
        gestation,
    )
    wanted, sexes, days, lengths, gestation = (array.ravel() for array in arrays)
    visits = scores.Visits(sexes, days, np.full(len(days), -1), gestation)
    result = scores.measurement(name, wanted, visits, lengths)
    return np.where(result > 0, result, np.nan).reshape(arrays[0].shape)[()]

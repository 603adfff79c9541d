"""WHO z-scores from measurements, and measurements from z-scores."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxgrowth.data import names
from jaxgrowth.data.cleaning import preparing
from jaxgrowth.data.cohort import DAYS_PER_UNIT
from jaxgrowth.data.files.formats import Table, read_table
from jaxgrowth.data.options import ReadOptions, spelled
from jaxgrowth.data.standards import who
from jaxgrowth.data.standards.measurements import possible_scores, read_sex, score_columns
from jaxgrowth.errors import DataError, require_choice, unknown


def who_zscores(
    frame: pd.DataFrame,
    *,
    sex: str,
    age: str | None = None,
    age_unit: str | None = None,
    weight: str | None = None,
    length: str | None = None,
    position: str | None = None,
    oedema: str | None = None,
    head: str | None = None,
    muac: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Scores under the WHO Child Growth Standards, as WHO's software gives them but unrounded.

    The arguments name columns of `frame`. `options` are those of `read_cohort`, for units, dates
    and codes. The result, on the frame's index, has the scores `zlen`, `zwei`, `zwfl`, `zbmi`,
    `zhc` and `zac`, then their flags `flen`, ...: 1 for implausible, 0 if not, NaN with no score.
    """
    if not isinstance(frame, pd.DataFrame):
        raise DataError(f"who_zscores takes a pandas DataFrame, not {type(frame).__name__}.")
    given = ReadOptions.of(
        sex=sex,
        age=age,
        age_unit=age_unit,
        weight=weight,
        length=length,
        position=position,
        oedema=oedema,
        head=head,
        muac=muac,
        **options,
    )
    columns, _ = score_table(read_table(frame, given), given)
    order = [*who.NEEDS, *map(flag_name, who.NEEDS)]
    filled = {name: columns.get(name, np.nan) for name in order}
    return pd.DataFrame(filled, index=frame.index, copy=False)


def flag_name(score: str) -> str:
    return "f" + score.removeprefix("z")


def score_table(
    table: Table, options: ReadOptions, *, recognise: bool = False
) -> tuple[dict[str, np.ndarray], preparing.Records]:
    """Every score and flag that a table's measurements allow, and the rows that they belong to."""
    records = preparing.tidy(table, options, covariates=False)
    if len(records.frame) != len(table.frame):
        raise DataError("Scores need one row a visit. Read a wide file with read_cohort instead.")
    if recognise:
        roles = [role for role in names.RECOGNISED if role not in ("id", "age")]
        records.options = names.with_recognised(records.options, roles, records.frame.columns)
    if not (scores := possible_scores(records.options)):
        raise DataError(
            f"There is nothing to score. Name a measurement, as in {spelled('weight', 'wt')}."
        )
    records.options = replace(records.options, outcome=None)
    preparing.resolve(records)
    preparing.settle_ages(records, origin_matters=True)
    columns = score_columns(records.frame, records.options, records.days, scores)
    for score in scores:
        z = columns[score]
        columns[flag_name(score)] = np.where(np.isnan(z), np.nan, who.flagged(score, z))
    return columns, records


def who_measurement(
    score: str,
    z: ArrayLike,
    *,
    sex: ArrayLike,
    age: ArrayLike | None = None,
    age_unit: str | None = None,
    length: ArrayLike | None = None,
) -> Any:
    """The measurement in kg, cm or kg/m² at which `score` equals `z`: the inverse of a score.

    Arguments are values, not column names, and broadcast together. Lengths are lying before day
    731 and standing from then on. `"zwfl"` needs `length`; without an age it takes lengths from
    87 cm as standing. The result is NaN where the standards have no value.
    """
    name = names.who_score(score)
    if name is None:
        raise DataError(unknown("score", score, who.NEEDS))
    if (length if name == "zwfl" else age) is None:
        raise DataError(f"{score} needs {'length' if name == 'zwfl' else 'age and age_unit'}.")
    days = np.asarray(np.nan)
    if age is not None:
        require_choice("age_unit", age_unit, DAYS_PER_UNIT)
        days = np.asarray(age, dtype=float) * DAYS_PER_UNIT[str(age_unit)]
    sexes = read_sex(pd.Series(np.ravel(np.asarray(sex, dtype=object)), name="sex"))
    arrays = np.broadcast_arrays(
        np.asarray(z, dtype=float), sexes.reshape(np.shape(sex)), days, np.asarray(length, float)
    )
    scores, sexes, days, lengths = (array.ravel() for array in arrays)
    lms = who.Children(sexes, days).lms(name, lengths)
    result = who.measurement(name, scores, lms)
    return np.where(result > 0, result, np.nan).reshape(arrays[0].shape)[()]

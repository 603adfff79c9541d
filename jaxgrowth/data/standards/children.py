"""What the standards need to know of a Cohort's children, and its scores other than the outcome."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jaxgrowth.data import names
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.data.options import ReadOptions, spelled
from jaxgrowth.data.standards import codes, who
from jaxgrowth.data.standards.measurements import measure, possible_scores
from jaxgrowth.data.standards.scores import Visits
from jaxgrowth.data.standards.words import known_score
from jaxgrowth.data.values import floats
from jaxgrowth.errors import DataError


def sex_column(cohort: Cohort) -> str | None:
    named, columns = cohort.options.sex, cohort.visits.columns
    return named if named in columns else names.first_of(["sex", "gender"], columns)


def visits_of(cohort: Cohort, sex: str | None = None, male: str | int | None = None) -> Visits:
    """The cohort's visits in the usual position. `sex` and `male` stand in for its reader's."""
    options, column = cohort.options, sex or sex_column(cohort)
    if column is None:
        raise DataError(
            f"WHO's standards need sex: name its column, as in {spelled('sex', 'sex')}."
        )
    code = options.male if male is None and column == sex_column(cohort) else male
    sexes, gestation = codes.read_sex(cohort.per_child(column)[0], code)[cohort.child], None
    if (name := options.gestational_age) in cohort.visits.columns:
        stated = floats(cohort.per_child(str(name))[0])[cohort.child]
        gestation = codes.gestation_in_days(stated, options.gestational_age_unit, str(name))
    return Visits(sexes, cohort.days, np.full(cohort.n_visits, -1), gestation)


def score_of(
    cohort: Cohort, score: str, sex: str | None = None, male: str | int | None = None
) -> np.ndarray | None:
    """A WHO score at each visit: computed as the outcome was, or else from a column of its own.

    It is NaN where it is missing or implausible, and None if the cohort cannot give it.
    """
    options: ReadOptions = replace(cohort.options, trust_values=True)
    has_columns = set(options.columns(["weight", "length", "height"])) <= set(cohort.visits)
    if score in possible_scores(options) and has_columns and (sex or sex_column(cohort)):
        sexes = visits_of(cohort, sex, male).sex
        z = measure(cohort.visits, options, cohort.days, sexes, [score]).zscores([score])[score]
    elif found := [name for name in cohort.visits if known_score(name) == score]:
        z = floats(pd.to_numeric(cohort.visits[found[0]], errors="coerce"))
        z = z / (options.outcome_divisor or 1)
    else:
        return None
    return np.where(who.flagged(score, z), np.nan, z)

"""From a file or a DataFrame to a Cohort."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort, audit_table
from jaxgrowth.errors import DataError, require_choice, unknown
from jaxgrowth.files import PathLike


def read_cohort(
    source: PathLike | pd.DataFrame,
    *,
    id: str | Sequence[str],
    age: str,
    age_unit: str,
    outcome: str,
) -> Cohort:
    """Read visits into a Cohort."""
    require_choice("age_unit", age_unit, DAYS_PER_UNIT)
    frame = source if isinstance(source, pd.DataFrame) else pd.read_csv(source)
    ids = [id] if isinstance(id, str) else list(id)
    for name in [*ids, age, outcome]:
        if name not in frame.columns:
            raise DataError(unknown("column", name, frame.columns))
    frame = frame.reset_index(drop=True)
    known = np.isfinite(frame[age]) & np.isfinite(frame[outcome]) & frame[ids].notna().all(axis=1)
    visits = frame[known].sort_values([*ids, age])
    repeated = visits.duplicated([*ids, age])
    audit = pd.concat(
        [
            audit_table(frame.index[~known], "dropped", "missing id, age or outcome"),
            audit_table(visits.index[repeated], "dropped", "repeats an age"),
        ]
    )
    visits = visits[~repeated]
    offsets = np.append(np.flatnonzero(~visits.duplicated(ids)), len(visits))
    return Cohort(visits, offsets, tuple(ids), age, age_unit, outcome, audit)

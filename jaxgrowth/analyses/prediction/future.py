"""The user's future values of time-varying columns, as a course for each child."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.errors import DataError, listing, unknown
from jaxgrowth.inference.estimands.visits import varying_columns
from jaxgrowth.models.specification import Bound

Future: TypeAlias = Mapping[str, Any] | pd.DataFrame
NEXT_VISIT = 1.5
"""An age within this many gaps of a child's last visit can be its next visit."""
Asked = tuple[np.ndarray, np.ndarray]
"""The child and the age of each forecast."""


def future_course(
    future: Future | None, bound: Bound, listed: Any, asked: Asked, spacing: float
) -> Cohort | None:
    """Each child's last visit, then the values that follow it. None if the model reads none.

    Lists in `future` follow the ages `listed`.
    """
    (owner, ages), cohort, holds = asked, bound.cohort, bound.spec.model.holds_inputs
    names, start = varying_columns(bound.spec, cohort), cohort.ages[cohort.last]
    if isinstance(future, Mapping) and (extra := [x for x in future if x not in names]):
        raise DataError(unknown("time-varying column in this model", extra[0], names or ["-"]))
    if not names:
        return None
    if future is None and holds and (ages <= start[owner] + NEXT_VISIT * spacing).all():
        return cohort  # an input acts from the earlier visit, so one step needs no more
    future = {} if future is None else future
    if missing := [name for name in names if name not in future]:
        raise DataError(
            f"The forecast needs future values of {listing(missing)}. Give them as in "
            f"future={{{missing[0]!r}: 0}}, or in a table by child and age."
        )
    if isinstance(future, pd.DataFrame):
        owner, ages, values = _from_table(future, names, cohort, asked, holds)
    else:
        owner, ages, values = _from_lists(future, listed, start, asked, holds, spacing)
    for name, column in values.items():
        if len(gaps := np.flatnonzero(column.isna())):
            child, age = cohort.ids[owner[gaps[0]]], ages[gaps[0]]
            raise DataError(f"There is no future value of {name} for child {child} at age {age:g}.")

    owner, ages = np.append(np.arange(len(start)), owner), np.append(start, ages)
    columns = {x: np.append(cohort.column(x).iloc[cohort.last], values[x]) for x in names}
    frame = pd.DataFrame(columns | {cohort.age: ages}).take(np.lexsort((ages, owner)))
    return replace(cohort, visits=frame, offsets=np.append(0, np.cumsum(np.bincount(owner))))


def _from_lists(
    future: Mapping, listed: Any, start: np.ndarray, asked: Asked, holds: bool, spacing: float
) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
    (owner, ages), listed = asked, np.ravel(np.asarray(listed, dtype=float))
    for name, value in future.items():
        if np.ndim(value) and len(value) != len(listed):
            raise DataError(f"{name} has {len(value)} future values for {len(listed)} ages.")
    columns = {x: list(v) if np.ndim(v) else [v] * len(listed) for x, v in future.items()}
    listed, order = np.unique(listed, return_index=True)
    table = pd.DataFrame(columns).take(order)
    if holds:
        # An age that repeats the value before it must change nothing, and nor must the first.
        changes = listed[1:][(table != table.shift()).any(axis=1).to_numpy()[1:]]
        dates = np.column_stack([start + spacing, np.tile(changes, (len(start), 1))])
        owner, column = np.nonzero(dates > start[:, None])
        ages = dates[owner, column]
    return owner, ages, table.take(np.searchsorted(listed, ages, "right").clip(1) - 1)


def _from_table(
    table: pd.DataFrame, names: list[str], cohort: Cohort, asked: Asked, holds: bool
) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
    if absent := [key for key in (*cohort.id, cohort.age) if key not in table]:
        raise DataError(f"The table of future values needs the columns {listing(absent)}.")
    (owner, ages), child = asked, cohort.ids.get_indexer(table.set_index(list(cohort.id)).index)
    table, child = table[child >= 0], child[child >= 0]
    dates = table[cohort.age].to_numpy(dtype=float, na_value=np.nan)
    if np.isnan(dates).any():
        raise DataError(f"Row {table.index[np.isnan(dates)][0]} of the future values has no age.")
    known = pd.MultiIndex.from_arrays([child, dates.round(6)])
    if known.has_duplicates:
        row = table.index[known.duplicated()][0]
        raise DataError(f"Row {row} of the future values repeats a child and an age.")
    if holds:
        # Every row counts, whether or not its age is asked for. A child with none gets an error.
        later = dates > cohort.ages[cohort.last][child]
        lacking = ~np.isin(owner, child[later])
        owner, ages = np.append(child[later], owner[lacking]), np.r_[dates[later], ages[lacking]]
    rows = known.get_indexer(pd.MultiIndex.from_arrays([owner, ages.round(6)]))
    return owner, ages, table[names].reset_index(drop=True).reindex(rows)

"""Visits that have not happened, in a model's terms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort
from jaxgrowth.errors import DataError, JaxgrowthError, listing, unknown
from jaxgrowth.models.sde import SDE
from jaxgrowth.models.specification import Specification

MAX_AGES = 3000

Future: TypeAlias = Mapping[str, Any] | pd.DataFrame


def checked_numbers(values: Any, name: str) -> np.ndarray:
    """One number or several, sorted and without repeats."""
    try:
        numbers = np.unique(np.asarray(values, dtype=float))
    except (TypeError, ValueError):
        raise JaxgrowthError(f"{name} takes numbers, not {values!r}.") from None
    if len(numbers) == 0 or not np.isfinite(numbers).all():
        raise JaxgrowthError(f"{name} takes at least one number, and none may be missing.")
    if len(numbers) > MAX_AGES:
        raise JaxgrowthError(f"{name} has {len(numbers):,} values, and the limit is {MAX_AGES:,}.")
    return numbers


def checked_number(value: Any, name: str) -> float:
    if not (isinstance(value, int | float | np.number) and np.isfinite(value)):
        raise JaxgrowthError(f"{name} is one number, not {value!r}.")
    return float(value)


def fitted_ages(spec: Specification, age_unit: str) -> tuple[float, float]:
    """The youngest and oldest ages that were fitted, in `age_unit`."""
    ratio = DAYS_PER_UNIT[spec.age_unit] / DAYS_PER_UNIT[age_unit]
    return spec.age_range[0] * ratio, spec.age_range[1] * ratio


def default_ages(low: float, high: float, age_unit: str) -> np.ndarray:
    """Round ages within a range: months, if that makes from 5 to about 40 of them."""
    for days in 30.4375 * np.array([1, 3, 6, 12, 7 / 30.4375, 1 / 30.4375]):
        step = days / DAYS_PER_UNIT[age_unit]
        first, last = np.ceil(low / step - 1e-9), np.floor(high / step + 1e-9)
        if 4 <= last - first <= 40:
            return (np.arange(first, last + 1) * step + 0.0).clip(low, high)
    return np.unique(np.linspace(low, high, 25))


def trait_columns(spec: Specification) -> list[str]:
    """The data columns that the model takes to be constant within a child."""
    found = (name for encoding in spec.encodings.values() for name in encoding.child_level)
    return sorted({*spec.model.child_columns(), *found})


def varying_columns(spec: Specification, cohort: Cohort) -> list[str]:
    """The data columns whose later values cannot be told from a history."""
    known = {*trait_columns(spec), cohort.age}
    return [name for name in spec.model.visit_columns() if name not in known]


def features_at(
    spec: Specification,
    cohort: Cohort,
    children: np.ndarray,
    counts: np.ndarray,
    ages: np.ndarray,
    varying: Mapping[str, Any],
) -> Sequence[np.ndarray]:
    """What the process reads at `ages`, which hold `counts` ages for each of `children` in turn.

    `varying` gives the values of `varying_columns` there.
    """
    if isinstance(spec.model, SDE) and not spec.model.inputs:
        return [ages * DAYS_PER_UNIT[cohort.age_unit] / spec.model.time_scale]
    owner = np.repeat(children, counts)
    traits = {name: cohort.per_child(name)[0].array.take(owner) for name in trait_columns(spec)}
    frame = pd.DataFrame({**traits, **varying, cohort.age: ages})
    offsets = np.concatenate([[0], np.cumsum(counts)])
    return spec.model.encode(
        replace(cohort, visits=frame, offsets=offsets), spec.encodings
    ).features


def future_values(
    future: Future | None,
    names: Sequence[str],
    cohort: Cohort,
    ages: Any,
    owner: np.ndarray,
    at: np.ndarray,
) -> dict[str, Any]:
    """The user's values of the columns `names`, for the children `owner` at the ages `at`."""
    future = {} if future is None else future
    if missing := [name for name in names if name not in future]:
        raise DataError(
            f"The forecast needs future values of {listing(missing)}. Give them as in "
            f"future={{{missing[0]!r}: 0}}, or in a table by child and age."
        )
    if isinstance(future, pd.DataFrame):
        values = _from_table(future, names, cohort, owner, at) if names else {}
    else:
        if extra := [name for name in future if name not in names]:
            raise DataError(unknown("time-varying column in this model", extra[0], names or ["-"]))
        given = np.ravel(np.asarray(ages, dtype=float))
        order = np.argsort(given, kind="stable")
        place = order[np.searchsorted(given[order], at)]
        values = {}
        for name, value in future.items():
            if np.ndim(value) and len(value) != len(given):
                raise DataError(f"{name} has {len(value)} future values for {len(given)} ages.")
            values[name] = pd.Series(list(value) if np.ndim(value) else [value] * len(given))
            values[name] = values[name].array.take(place)
    for name, column in values.items():
        if len(gaps := np.flatnonzero(pd.isna(column))):
            child, age = cohort.ids[owner[gaps[0]]], at[gaps[0]]
            raise DataError(f"There is no future value of {name} for child {child} at age {age:g}.")
    return values


def _from_table(
    table: pd.DataFrame, names: Sequence[str], cohort: Cohort, owner: np.ndarray, at: np.ndarray
) -> dict[str, Any]:
    if absent := [key for key in (*cohort.id, cohort.age) if key not in table]:
        raise DataError(f"The table of future values needs the columns {listing(absent)}.")
    child = cohort.ids.get_indexer(table.set_index(list(cohort.id)).index)
    table, child = table[child >= 0], child[child >= 0]
    known = pd.MultiIndex.from_arrays([child, table[cohort.age].astype(float).round(6)])
    if known.has_duplicates:
        row = table.index[known.duplicated()][0]
        raise DataError(f"Row {row} of the future values repeats a child and an age.")
    rows = known.get_indexer(pd.MultiIndex.from_arrays([owner, at.round(6)]))
    return {name: table[name].array.take(rows, allow_fill=True) for name in names}


def latest_visits(cohort: Cohort, children: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """`[child, age]`: the position of the latest visit by each age, or else of the first.

    `ages` are the same for all, or are `[child, age]`.
    """
    lowest, reach = cohort.ages.min(), np.ptp(cohort.ages) + 1
    keys = cohort.child * reach + (cohort.ages - lowest)
    asked = children[:, None] * reach + np.clip(ages - lowest, 0, reach - 1)
    return np.searchsorted(keys, asked, side="right").clip(cohort.first[children, None] + 1) - 1

"""A table's cells read as ids, numbers and levels, less the user's codes for missing."""

import math
import re
from typing import Any

import pandas as pd

from jaxgrowth.data import names, values
from jaxgrowth.data.cleaning import guards, ids
from jaxgrowth.data.cohort import DAYS_PER_UNIT
from jaxgrowth.data.files.table import Table
from jaxgrowth.data.options import DATE_ROLES, NUMBER_ROLES, ReadOptions

_SAS_MISSING = re.compile(r"\s*[A-Z_]\s*")  # SAS exports .A as A
_WEEKS_AND_DAYS = re.compile(r"(\d\d) ?(?:\+|w|weeks) ?([0-6]) ?(?:d|days|/7)?", re.IGNORECASE)


def read(table: Table, options: ReadOptions, *, covariates: bool = True) -> pd.DataFrame:
    """The table's frame. Without `covariates`, the columns that no option names stay as stored."""
    frame = table.frame.copy(deep=False)
    numbers = _columns_for(NUMBER_ROLES, options, frame.columns)
    dates = _columns_for(DATE_ROLES, options, frame.columns)
    clusters = _columns_for(("cluster",), options, frame.columns)
    for name, stored in table.frame.items():
        column = stored
        if name in options.id:
            exact_below = table.exact_below.get(name, math.inf)
            column = ids.tidy(column, not table.typed, exact_below, options.trust_values)
            if (
                len(options.id) > 1
                and names.bare(name) in names.SITE_NAMES
                and column.dtype.kind == "O"
            ):
                column = values.tidy_levels(column, table.typed)
        else:
            if options.missing:
                column = _without_missing(column, table, options)
            if name in numbers:
                column = as_numbers(column, options, table.decimal)
                if not table.typed and options.decimal is None:
                    guards.refuse_thousands_points(column)
            elif name in clusters and name not in table.labels:
                # Labels, like ids: as numbers, villages 1.1 and 1.10 would be one.
                exact_below = table.exact_below.get(name, math.inf)
                column = ids.tidy(column, not table.typed, exact_below, options.trust_values)
                if column.dtype.kind == "O":
                    column = values.tidy_levels(column, table.typed)
            elif covariates and name not in (*dates, *table.labels) and column.dtype.kind == "O":
                parsed = numbers_if_any(column, table, options)
                column = values.tidy_levels(column, table.typed) if parsed is None else parsed
        if column is not stored:
            frame[name] = column
    return frame


def as_numbers(
    column: pd.Series, options: ReadOptions, file_decimal: str | None = None
) -> pd.Series:
    """A column that must hold numbers. An age may also be a duration, and gestation "32+4"."""
    is_gestation = names.key(column.name) == names.key(options.gestational_age)
    if column.dtype.kind == "m" and (
        is_gestation or names.key(column.name) == names.key(options.age)
    ):
        unit = options.gestational_age_unit if is_gestation else options.age_unit
        return column / pd.Timedelta(days=DAYS_PER_UNIT[unit or "days"])
    if column.dtype.kind == "O":
        codes, cells = values.distinct(column)
        letters = [bool(_SAS_MISSING.fullmatch(str(cell))) for cell in cells]
        read = [None if letter and not all(letters) else c for c, letter in zip(cells, letters)]
        if is_gestation:
            weeks = [_WEEKS_AND_DAYS.fullmatch(values.text_of(cell)) for cell in cells]
            read = [int(w[1]) + int(w[2]) / 7 if w else cell for w, cell in zip(weeks, read)]
        column = values.relabelled(column, codes, cells, read, keep_categories=False)
    return values.require_numbers(column, options.decimal, file_decimal)


def numbers_if_any(column: pd.Series, table: Table, options: ReadOptions) -> pd.Series | None:
    """A text file's column as numbers, unless it holds words, or labels such as 007."""
    if table.typed or column.dtype.kind != "O":
        return None
    if len(column) and values.number(values.text_of(column.iloc[0]).lower(), "point") is None:
        return None
    if any(values.LABEL_LIKE.fullmatch(str(cell)) for cell in column.unique().tolist()):
        return None
    return values.read_numbers(column, options.decimal, table.decimal)


def _columns_named(name: Any, columns: pd.Index) -> list[Any]:
    """The column that `name` means, or all those that fit it if it has a *."""
    if "*" in str(name) and name != "*" and name not in columns:
        return list(names.matching(name, columns).values())
    return [names.find(name, columns)]


def _columns_for(roles: tuple[str, ...], options: ReadOptions, columns: pd.Index) -> set[Any]:
    return {found for name in options.columns(roles) for found in _columns_named(name, columns)}


def _without_missing(column: pd.Series, table: Table, options: ReadOptions) -> pd.Series:
    pairs, columns = values.missing_codes(options.missing), table.frame.columns
    own = [code for name, code in pairs if name and column.name in _columns_named(name, columns)]
    general = [code for name, code in pairs if name is None]
    if options.value is not None and column.name in options.columns(NUMBER_ROLES[1:]):
        own += [code for name, code in pairs if names.key(name) == names.key(options.value)]
    words = {values.text_of(code).casefold() for code in (*own, *general)}
    labels = table.labels.get(column.name, {})
    own += [code for code, label in labels.items() if values.text_of(label).casefold() in words]
    if column.name in _columns_for(("age",), options, columns):
        # A child can be 99 or 999 days old: such a code spares ages within the study's range.
        ages = pd.to_numeric(values.without_codes(column, general).astype(object), errors="coerce")
        numbers = {code: values.number(str(code).lower(), "point") for code in general}
        general = [code for code, n in numbers.items() if n is None or not 0 <= n <= ages.max()]
    return values.without_codes(column, [*own, *general])

"""From stored cells to a long table whose named columns hold what they should."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.data import names, values
from jaxgrowth.data.cleaning import guards, wide
from jaxgrowth.data.cleaning.dates import days_between
from jaxgrowth.data.cohort import DAYS_PER_UNIT
from jaxgrowth.data.files.formats import Table, read_table
from jaxgrowth.data.options import DATE_ROLES, NUMBER_ROLES, ReadOptions, spelled
from jaxgrowth.errors import DataError, listing


@dataclass
class Records:
    """A table on its way to a cohort, and the options with their columns resolved."""

    frame: pd.DataFrame
    options: ReadOptions
    notes: list[str]

    @property
    def days(self) -> np.ndarray:
        """Each row's age in days."""
        unit = self.options.age_unit or "days"
        return guards.floats(self.frame[self.options.age]) * DAYS_PER_UNIT[unit]

    def put(self, name: str, computed: np.ndarray) -> None:
        """Add a computed column. One that had its name is kept under another."""
        if name in self.frame.columns:
            kept = f"{name}_supplied"
            while kept in self.frame.columns:
                kept += "_"
            self.frame = self.frame.rename(columns={name: kept})
            self.notes.append(f"The input's own {name!r} is kept as {kept!r}.")
        self.frame[name] = computed


def tidy(table: Table, options: ReadOptions, *, covariates: bool = True) -> Records:
    """Read ids, numbers and levels, join the child-level table, and stack a wide one."""
    if not table.frame.columns.is_unique:
        repeated = table.frame.columns[table.frame.columns.duplicated()]
        raise DataError(f"Several columns are named {listing(repeated.unique())}. Rename them.")
    options = replace(options, id=tuple(names.require(n, table.frame.columns) for n in options.id))
    records = Records(_read_cells(table, options, covariates), options, list(table.notes))
    if options.children is not None:
        _join_children(records)
    for name, _ in values.missing_codes(options.missing):
        if name is not None and "*" not in name:
            names.require(name, records.frame.columns)
    if wide.patterns(options, records.frame.columns):
        records.frame, records.options = wide.stack(records.frame, options)
        records.notes.append(f"Stacked a wide table into {len(records.frame):,} rows.")
    return records


def _columns_named(name: Any, columns: pd.Index) -> list[Any]:
    """The column that `name` means, or all those that fit it if it has a *."""
    if "*" in str(name) and name != "*" and name not in columns:
        return list(wide.matching(name, columns).values())
    return [names.find(name, columns)]


def _columns_for(roles: tuple[str, ...], options: ReadOptions, columns: pd.Index) -> set[Any]:
    named = options.named(roles).values()
    return {found for name in named for found in _columns_named(name, columns)}


def _read_cells(table: Table, options: ReadOptions, covariates: bool) -> pd.DataFrame:
    frame = table.frame.copy(deep=False)
    numbers = _columns_for(NUMBER_ROLES, options, frame.columns)
    dates = _columns_for(DATE_ROLES, options, frame.columns)
    for name, stored in table.frame.items():
        column = stored
        if name in options.id:
            column = values.tidy_ids(column, from_text=not table.typed)
            if len(options.id) > 1 and names.is_site(name) and column.dtype.kind == "O":
                column = values.tidy_levels(column, table.typed)
        else:
            if options.missing:
                column = _without_missing(column, options, frame.columns)
            if name in numbers:
                column = values.require_numbers(column, options.decimal, table.decimal)
                if not table.typed and options.decimal is None:
                    guards.refuse_thousands_points(column)
            elif covariates and name not in dates and column.dtype.kind == "O":
                parsed = numbers_if_any(column, table, options)
                column = values.tidy_levels(column, table.typed) if parsed is None else parsed
        if column is not stored:
            frame[name] = column
    return frame


def numbers_if_any(column: pd.Series, table: Table, options: ReadOptions) -> pd.Series | None:
    """A text file's column as numbers, unless it holds words, or labels such as 007."""
    if table.typed or column.dtype.kind != "O":
        return None
    if any(values.LABEL_LIKE.fullmatch(str(cell)) for cell in column.unique().tolist()):
        return None
    return values.read_numbers(column, options.decimal, table.decimal)


def _without_missing(column: pd.Series, options: ReadOptions, columns: pd.Index) -> pd.Series:
    pairs = values.missing_codes(options.missing)
    own = [code for name, code in pairs if name and column.name in _columns_named(name, columns)]
    general = [code for name, code in pairs if name is None]
    if column.name in _columns_for(("age",), options, columns):
        # A child can be 99 or 999 days old: such a code spares ages within the study's range.
        ages = pd.to_numeric(values.without_codes(column, general).astype(object), errors="coerce")
        numbers = {code: values.number(str(code).lower(), "point") for code in general}
        general = [code for code, n in numbers.items() if n is None or not 0 <= n <= ages.max()]
    return values.without_codes(column, [*own, *general])


def _join_children(records: Records) -> None:
    """Add the child-level table's columns to each of a child's rows."""
    frame, options = records.frame, records.options
    if not options.id:
        raise DataError("Joining a child-level table needs id.")
    table = read_table(options.children, replace(options, sheet=None))
    keys = {name: names.find(name, table.frame.columns) for name in options.id}
    if None in keys.values():
        raise DataError(
            f"The child-level table needs the id column ({listing(options.id)}), "
            f"but has: {listing(table.frame.columns, 20)}."
        )
    children = _read_cells(table, replace(options, id=tuple(keys.values())), covariates=True)
    children = children.dropna(subset=list(keys.values())).drop_duplicates()
    known = _text_keys(children, list(keys.values()))
    if not known.is_unique:
        clash = known.duplicated()
        raise DataError(
            f"The child-level table has different rows for child {listing(known[clash][0])}: "
            f"see its row {children.index[clash][0]}. It needs one row a child."
        )
    match = known.get_indexer(_text_keys(frame, list(keys)))
    if (match < 0).all():
        raise DataError(
            f"No id in the child-level table, such as {listing(children[keys[options.id[0]]], 3)}, "
            f"is among the visits' ids, such as {listing(frame[options.id[0]].unique(), 3)}."
        )
    for name, column in children.drop(columns=list(keys.values())).items():
        joined = pd.Series(column.array.take(match, allow_fill=True), frame.index)
        if (own := names.find(name, frame.columns)) is None:
            frame[name] = joined
            continue
        both = (frame[own].notna() & joined.notna()).to_numpy()
        left, right = (
            side[both].map(values.text_of).str.casefold() for side in (frame[own], joined)
        )
        if (differs := left.to_numpy() != right.to_numpy()).any():
            raise DataError(
                f"The child-level table disagrees with {values.first_row(left, differs)}. "
                "Correct it, or rename one of the two columns."
            )
        frame[own] = frame[own].astype(object).fillna(joined.astype(object)).infer_objects()
    unvisited = len(children) - len(np.unique(match[match >= 0]))
    records.notes.append(
        f"Joined the child-level table: {(match < 0).sum():,} rows found no child in it, "
        f"and {unvisited:,} of its children have no visits."
    )


def _text_keys(frame: pd.DataFrame, columns: list[str]) -> pd.MultiIndex:
    """Ids as text, since one file may store 7 as a number and the other as "7"."""
    parts = (values.distinct(frame[name]) for name in columns)
    return pd.MultiIndex.from_arrays(
        [np.array([*map(values.text_of, cells), ""], dtype=object)[codes] for codes, cells in parts]
    )


def resolve(records: Records, *, computed: str | None = None) -> None:
    """Find each named column, except the one to be `computed`, and check those of numbers."""
    frame, options = records.frame, records.options
    skipped = {computed, "age" if options.named(DATE_ROLES) else None}
    found: dict[str, Any] = {
        role: names.require(name, frame.columns)
        for role, name in options.named().items()
        if role not in skipped
    }
    records.options = replace(options, **found)
    for role in NUMBER_ROLES:
        if role in found:
            if not values.is_numeric(column := frame[found[role]]):
                frame[found[role]] = column = values.require_numbers(column, options.decimal)
            if not options.trust_values:
                guards.refuse_missing_codes(column, scheduled=role == "age")


def settle_ages(records: Records, *, origin_matters: bool) -> None:
    """Leave ages that count from 0 at birth in the age column, computing them if need be."""
    options = records.options
    if options.named(DATE_ROLES):
        _ages_from_dates(records)
    elif options.age is None:
        raise DataError(
            f"Name the age column, as in {spelled('age', 'agedays')}, or birth_date and "
            f"visit_date. The columns are: {listing(records.frame.columns, 20)}."
        )
    elif options.age_unit is None:
        raise DataError(
            f"Say whether {options.age!r} is in days, weeks, months or years, as in "
            f"{spelled('age_unit', 'days')}."
        )
    elif options.birth_day == 1:
        day = 1 if options.age_unit == "days" else 1 / DAYS_PER_UNIT[options.age_unit]
        records.frame[options.age] = records.frame[options.age] - day
        records.notes.append("Took one day from every age, so that birth is day 0.")
    elif options.birth_day is None and _may_count_from_one(records):
        doubt = (
            f"The youngest age in {options.age!r} is day 1, and ki studies often count birth as "
            f"day 1. Pass {spelled('birth_day', 1)} if this one does, or else "
            f"{spelled('birth_day', 0)}."
        )
        if origin_matters:
            raise DataError(doubt)
        records.notes.append(f"{doubt} Ages were used as they stand.")
    options = records.options
    ages = records.frame[options.age]
    records.notes += guards.check_age_range(ages, options.age_unit or "", options.trust_values)


def _may_count_from_one(records: Records) -> bool:
    if names.key(records.options.age) != "agedays":
        return False
    ki_style = any(names.key(name) == "subjid" for name in records.frame.columns)
    return ki_style and np.min(records.days, where=records.days >= 0, initial=np.inf) == 1


def _ages_from_dates(records: Records) -> None:
    frame, options = records.frame, records.options
    if options.birth_date is None or options.visit_date is None:
        raise DataError("Age from dates needs both birth_date and visit_date.")
    if options.birth_day == 1:
        raise DataError("birth_day applies to an age column. Ages from dates start at day 0.")
    days = days_between(frame[options.birth_date], frame[options.visit_date], options.date_order)
    unit = options.age_unit or "days"
    name = options.age or f"age_{unit}"
    records.put(name, days / DAYS_PER_UNIT[unit])
    records.options = replace(options, age=name, age_unit=unit)
    records.notes.append(f"Computed {name} from {options.birth_date} and {options.visit_date}.")

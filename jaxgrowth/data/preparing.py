"""The steps from stored cells to a long table whose named columns hold what they should."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxgrowth.data import names, values
from jaxgrowth.data.cleaning import cells, guards, labels
from jaxgrowth.data.cleaning.layouts import children, details, dhs, measures, wide
from jaxgrowth.data.cleaning.records import Records
from jaxgrowth.data.files.table import Table
from jaxgrowth.data.options import (
    COLUMN_ROLES,
    DATE_ROLES,
    MEASUREMENTS,
    NUMBER_ROLES,
    ReadOptions,
    each,
    spelled,
)
from jaxgrowth.data.standards import codes
from jaxgrowth.errors import DataError, listing


def tidy(table: Table, options: ReadOptions, *, covariates: bool = True) -> Records:
    """Read ids, numbers and levels, join the child-level table, and stack a wide one."""
    columns = table.frame.columns
    if not columns.is_unique:
        repeated = columns[columns.duplicated()]
        raise DataError(f"Several columns are named {listing(repeated.unique())}. Rename them.")
    options = _with_lists(options, columns)
    if options.measure is not None or options.value is not None:
        table = measures.spread(table, options)
    named = {name: dict(known) for name, known in table.labels.items()}
    frame = cells.read(table, options, covariates=covariates)
    records = Records(frame, options, list(table.notes), named)
    if options.children is not None:
        children.join(records)
    for name, _ in values.missing_codes(options.missing):
        if name is not None and "*" not in name:
            names.require(name, records.frame.columns)
    if wide.patterns(options, records.frame.columns):
        wide.stack(records)
    return records


def _with_lists(options: ReadOptions, columns: Any) -> ReadOptions:
    """Find the id's columns, and take "length1,length2" for two readings."""
    lists: dict[str, Any] = {
        role: tuple(part for name in each(named) for part in names.parts(name, columns))
        for role, named in options.named(["id", *MEASUREMENTS]).items()
    }
    ids = tuple(names.require(name, columns) for name in lists.pop("id"))
    readings: dict[str, Any] = {role: found for role, found in lists.items() if len(found) > 1}
    return replace(options, id=ids, **readings)


def resolve(records: Records, *, computed: bool = False) -> None:
    """Find each named column, but for an outcome to be `computed`, and check those of numbers."""
    frame, options = records.frame, records.options
    if options.position in ("lying", "standing") and names.find(options.position, frame) is None:
        records.put("position", options.position)
        frame, options = records.frame, replace(options, position="position")
    skipped = {"outcome" if computed else None, "age" if options.named(DATE_ROLES) else None}
    roles = [role for role in COLUMN_ROLES if role not in skipped]
    records.options = options = options.renamed(lambda n: names.require(n, frame.columns), roles)
    numbers = options.columns([role for role in roles if role in NUMBER_ROLES])
    for name in numbers:
        if not values.is_numeric(frame[name]):
            frame[name] = cells.as_numbers(frame[name], options)
    dhs.decode(records)
    labels.apply(records)
    for name in numbers if not options.trust_values else ():
        guards.refuse_missing_codes(frame[name], scheduled=name == options.age)


def settle_details(records: Records, *, scored: bool) -> np.ndarray:
    """Give each child one sex and one gestational age, and return each row's sex if `scored`."""
    frame, options, days = records.frame, records.options, records.days
    if options.gestational_age is not None:
        stated = values.floats(frame[options.gestational_age])
        details.settle(records, options.gestational_age, stated, days, needed=scored)
    name = options.sex or names.first_of(["sex", "gender"], frame.columns)
    if scored and options.sex is None:
        raise DataError(f"WHO scores need sex: name its column, as in {spelled('sex', 'sex')}.")
    if name is None:
        return np.full(len(frame), -1)
    sex = codes.read_sex(frame[name], options.male) if scored else values.distinct(frame[name])[0]
    settled = details.settle(records, name, np.where(sex < 0, np.nan, sex), days, needed=scored)
    return np.nan_to_num(settled, nan=-1).astype(np.int8)

"""A visit's measurements on separate rows: one row a measure, or one row a form."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from jaxgrowth.data import names, values
from jaxgrowth.data.cleaning import repeats
from jaxgrowth.data.cleaning.layouts import readings
from jaxgrowth.data.cleaning.records import Records
from jaxgrowth.data.files.table import Table
from jaxgrowth.data.options import MEASUREMENTS, OR_TRUST, ReadOptions, spelled
from jaxgrowth.errors import DataError, listing, unknown

JOINED = "joined with another row of the same visit"
_VALUE_NAMES = ("value", "measurement", "result", "aval", "vsstresn", "vsorres")
_KINDS = [re.compile(kind) for kind in ("weight|^wt", "length|height|^ht|^len", "head", "muac")]


def spread(table: Table, options: ReadOptions) -> Table:
    """Give each measure that an option names a column, filled in on its own rows."""
    if options.measure is None or options.value is None:
        raise DataError(
            "One row a measure needs the column that names it and the column of its value, as in "
            f"{spelled('measure', 'param')} and {spelled('value', 'measurement')}."
        )
    frame = table.frame.copy(deep=False)
    measure, value = (names.require(n, frame.columns) for n in (options.measure, options.value))
    codes, stored = values.distinct(frame[measure])
    named = table.labels.get(measure, {})
    spellings = [{names.key(values.text_of(x)) for x in (c, named.get(c, c))} for c in stored]
    cells, wanted = frame[value], []
    for name in options.columns():
        rows = np.array([*(names.key(name) in known for known in spellings), False])[codes]
        if rows.any() and names.find(name, frame.columns) is None:
            frame[name] = cells.where(rows).infer_objects()
            wanted.append(name)
    if not wanted:
        asked = next(iter(options.columns([*MEASUREMENTS, "outcome"])), "")
        choices = [values.text_of(named.get(code, code)) for code in stored]
        raise DataError(
            f"Name a measure as the outcome, the weight or the length. "
            f"{unknown(f'{measure}', asked, choices)}"
        )
    return replace(table, frame=frame)


def of_other_measures(records: Records, wanted: list[str]) -> np.ndarray:
    """Where, with one row a measure, a row has a value but not in one of the `wanted` columns."""
    frame = records.frame
    if records.options.value is None:
        return np.zeros(len(frame), dtype=bool)
    value = names.require(records.options.value, frame.columns)
    return (frame[value].notna() & frame[wanted].isna().all(axis=1)).to_numpy()


def refuse_mixed(records: Records) -> None:
    """Refuse a column such as `value`, if another column says weight here and length there."""
    options = records.options
    used = [c for c in options.columns([*MEASUREMENTS, "outcome"]) if names.key(c) in _VALUE_NAMES]
    if options.trust_values or not used:
        return
    for name, column in records.frame.items():
        if column.dtype.kind == "O" and name not in options.id:
            seen = {names.key(cell) for cell in values.sample(column.to_numpy())}
            if len(seen) < 50 and sum(any(map(kind.search, seen)) for kind in _KINDS) > 1:
                raise DataError(
                    f"{used[0]!r} mixes the measures in {name!r}: "
                    f"{listing(column.dropna().unique())}. {repeats.by_measure(column, options)} "
                    + OR_TRUST
                )


def join(records: Records, leading: list[str]) -> bool:
    """Fill the gaps in the rows that have a `leading` column from their visits' other rows.

    Returns whether any row gave anything. Those that did are merged.
    """
    frame, (rows, visit) = records.frame, records.by_visit
    if not len(rows) or visit[-1] + 1 == len(rows):
        return False
    leads = frame[leading].notna().any(axis=1).to_numpy()[rows]
    takes = leads & np.isin(visit, visit[~leads])
    gives = ~leads & np.isin(visit, visit[leads])
    roles: dict[Any, str] = {c: role for role, c in records.options.named(MEASUREMENTS).items()}
    merged = np.zeros(len(rows), dtype=bool)
    for name, column in frame.items() if takes.any() else ():
        has = column.notna().to_numpy()[rows]
        giving = gives & has & np.isin(visit, visit[takes & ~has])
        if not giving.any():
            continue
        taking = takes & ~has & np.isin(visit, visit[giving])
        giver = visit[giving].searchsorted(visit[taking])
        if name in roles:
            numbers = values.floats(column).copy()
            median, odd = readings.agreed(roles[name], numbers[rows[giving]], visit[giving])
            numbers[rows[taking]] = median[giver]
            frame[name] = numbers
            split = (takes | giving) & np.isin(visit, visit[giving][odd & np.isnan(median)])
            records.mark("dropped", readings.disagreement(roles[name]), rows[split])
        else:
            source = np.arange(len(frame))
            source[rows[taking]] = rows[giving][giver]
            frame[name] = values.copied(column, source)
        merged |= giving
    records.mark("merged", JOINED, rows[merged])
    return bool(merged.any())

"""A second table, with one row a child, joined to the visits."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jaxgrowth.data import names, values
from jaxgrowth.data.cleaning import cells, labels
from jaxgrowth.data.cleaning.records import Records
from jaxgrowth.data.files.formats import read_table
from jaxgrowth.errors import DataError, listing


def join(records: Records) -> None:
    """Add the child-level table's columns to each of a child's rows."""
    frame, options = records.frame, records.options
    if not options.id:
        raise DataError("Joining a child-level table needs id.")
    table = read_table(options.children, replace(options, sheet=None, member=None))
    keys = {name: names.find(name, table.frame.columns) for name in options.id}
    if None in keys.values():
        raise DataError(
            f"The child-level table needs the id column ({listing(options.id)}), "
            f"but has: {listing(table.frame.columns, 20)}."
        )
    children = cells.read(table, replace(options, id=tuple(keys.values())))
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
            if name in table.labels:
                records.labels[name] = dict(table.labels[name])
        else:
            _reconcile(records, own, joined, dict(table.labels.get(name, {})))
    unvisited = len(children) - len(np.unique(match[match >= 0]))
    records.notes.append(
        f"Joined the child-level table: {(match < 0).sum():,} rows found no child in it, "
        f"and {unvisited:,} of its children have no visits."
    )


def _reconcile(records: Records, name: str, joined: pd.Series, named: dict) -> None:
    """Fill the gaps in a column that both tables have, if they agree elsewhere."""
    own, own_named = records.frame[name], records.labels.get(name, {})
    if named and own_named in ({}, named) and values.is_numeric(own):
        records.labels[name] = named
    elif named or (own_named and not values.is_numeric(joined)):  # their codes do not compare
        own = labels.as_categories(own, records.labels.pop(name, {}))
        joined = labels.as_categories(joined, named)
    both = (own.notna() & joined.notna()).to_numpy()
    left, right = (
        side[both].astype(object).map(lambda cell: values.text_of(cell).casefold())
        for side in (own, joined)
    )
    if (differs := left.to_numpy() != right.to_numpy()).any():
        raise DataError(
            f"The child-level table disagrees with {values.first_row(left, differs)}. "
            "Correct it, or rename one of the two columns."
        )
    if (own.isna() & joined.notna()).any():
        own = own.astype(object).where(own.notna(), joined.astype(object)).infer_objects()
    records.frame[name] = own


def _text_keys(frame: pd.DataFrame, columns: list[str]) -> pd.MultiIndex:
    """Ids as text, since one file may store 7 as a number and the other as "7"."""
    parts = (values.distinct(frame[name]) for name in columns)
    return pd.MultiIndex.from_arrays(
        [np.array([*map(values.text_of, ids), ""], dtype=object)[codes] for codes, ids in parts]
    )

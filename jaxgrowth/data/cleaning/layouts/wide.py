"""Wide files, with a column for each visit, stacked into one row a visit."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.data import limits, names
from jaxgrowth.data.cleaning.records import Records
from jaxgrowth.data.options import COLUMN_ROLES, ReadOptions, spelled
from jaxgrowth.errors import DataError, listing


def patterns(options: ReadOptions, columns: pd.Index) -> list[str]:
    """The names with a * that stands for the visit."""
    return [name for name in options.columns() if "*" in str(name) and name not in columns]


def stack(records: Records) -> None:
    """Leave one row for each child and visit, with the visit's label in a column `visit`."""
    frame, options = records.frame, records.options
    wanted = patterns(options, frame.columns)
    age_from_label = options.age == "*"
    if age_from_label:
        wanted.remove("*")
    elif not {options.age, options.visit_date} & set(wanted):
        raise DataError(
            f"Say where a wide file's ages are: in columns, as in {spelled('age', 'age_*')}, "
            f"or in the headers, with {spelled('age', '*')}."
        )
    free = [name for name in frame.columns if name not in options.id]
    groups = {pattern: names.matching(pattern, free) for pattern in wanted}
    for pattern, group in groups.items():
        if not group:
            raise DataError(f"No column fits {pattern!r}. The columns are: {listing(free, 20)}.")
    if not groups:
        raise DataError(
            f"Name a wide file's columns with a *, as in {spelled('outcome', 'haz_*')}."
        )
    labels = list(dict.fromkeys(label for group in groups.values() for label in group))
    limits.require_rows(len(frame) * len(labels), "The stacked table")
    groups = _other_repeated(free, labels, groups) | groups
    repeated = {name for group in groups.values() for name in group.values()}
    long = frame.drop(columns=list(repeated)).take(np.tile(np.arange(len(frame)), len(labels)))
    stems = {}
    for pattern, group in groups.items():
        stems[pattern] = names.unused(
            pattern.replace("*", "").strip(" _.-") or "value", long.columns
        )
        absent = pd.Series(np.nan, frame.index)
        parts = [frame[group[label]] if label in group else absent for label in labels]
        long[stems[pattern]] = _end_to_end(parts)
        for name in group.values():
            if name in records.labels:
                records.labels.setdefault(stems[pattern], {}).update(records.labels[name])
    long[names.unused("visit", long.columns)] = np.repeat(labels, len(frame))
    options = options.renamed(lambda name: stems.get(name, name), COLUMN_ROLES)
    if age_from_label:
        options = replace(options, age=names.unused("age", long.columns))
        long[options.age] = np.repeat([_age_in(label) for label in labels], len(frame))
    records.frame, records.options = long, options
    records.notes.append(f"Stacked a wide table into {len(long):,} rows.")


def _end_to_end(parts: list[pd.Series]) -> Any:
    """Columns as one. Categories keep their order, though each visit has only some of them."""
    if all(part.dtype == "category" for part in parts):
        fullest = sorted((part.cat.categories for part in parts), key=len, reverse=True)
        levels = list(dict.fromkeys(level for found in fullest for level in found))
        parts = [part.cat.set_categories(levels) for part in parts]
    return pd.concat(parts).array


def _other_repeated(columns: list, labels: list[str], groups: dict[str, dict]) -> dict[str, dict]:
    """Further families, such as time-varying covariates, with a column for every visit."""
    taken = {name for group in groups.values() for name in group.values()}
    free = [name for name in columns if name not in taken]
    size = len(labels[0])
    families = (f"{str(name)[:-size]}*" for name in free if names.key(name).endswith(labels[0]))
    found = {pattern: names.matching(pattern, free) for pattern in families}
    return {
        pattern: {label: group[label] for label in labels}
        for pattern, group in found.items()
        if len(labels) > 1 and group.keys() >= set(labels)
    }


def _age_in(label: str) -> float:
    if label.strip(" _.-") == "birth":
        return 0.0
    if not (found := re.fullmatch(r"\D*(\d+(\.\d+)?)\D*", label)):
        raise DataError(f"The visit {label!r} has no age in its header. Rename that column.")
    return float(found[1])

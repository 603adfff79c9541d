"""Wide files, with a column for each visit, stacked into one row a visit."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.data import limits, names
from jaxgrowth.data.options import ReadOptions, spelled
from jaxgrowth.errors import DataError, listing


def patterns(options: ReadOptions, columns: pd.Index) -> dict[str, str]:
    """The roles whose name has a * standing for the visit."""
    named = options.named().items()
    return {role: name for role, name in named if "*" in str(name) and name not in columns}


def matching(pattern: str, columns: Any) -> dict[str, Any]:
    """The columns that fit `pattern`, by what * stands for."""
    before, _, after = names.key(pattern).partition("*")
    form = re.compile(f"{re.escape(before)}(.+){re.escape(after)}")
    return {found[1]: name for name in columns if (found := form.fullmatch(names.key(name)))}


def stack(frame: pd.DataFrame, options: ReadOptions) -> tuple[pd.DataFrame, ReadOptions]:
    """One row for each child and visit, with the visit's label in a column `visit`."""
    wanted = patterns(options, frame.columns)
    age_from_label = wanted.get("age") == "*"
    if age_from_label:
        del wanted["age"]
    elif not {"age", "visit_date"} & wanted.keys():
        raise DataError(
            f"Say where a wide file's ages are: in columns, as in {spelled('age', 'age_*')}, "
            f"or in the headers, with {spelled('age', '*')}."
        )
    free = [name for name in frame.columns if name not in options.id]
    groups = {pattern: matching(pattern, free) for pattern in wanted.values()}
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
        stems[pattern] = _unused(pattern.replace("*", "").strip(" _.-") or "value", long.columns)
        absent = pd.Series(np.nan, frame.index)
        parts = [frame[group[label]] if label in group else absent for label in labels]
        long[stems[pattern]] = pd.concat(parts).array
    long[_unused("visit", long.columns)] = np.repeat(labels, len(frame))
    roles: dict[str, Any] = {role: stems[pattern] for role, pattern in wanted.items()}
    if age_from_label:
        roles["age"] = _unused("age", long.columns)
        long[roles["age"]] = np.repeat([_age_in(label) for label in labels], len(frame))
    return long, replace(options, **roles)


def _other_repeated(columns: list, labels: list[str], groups: dict[str, dict]) -> dict[str, dict]:
    """Further families, such as time-varying covariates, with a column for every visit."""
    taken = {name for group in groups.values() for name in group.values()}
    free = [name for name in columns if name not in taken]
    size = len(labels[0])
    families = (f"{str(name)[:-size]}*" for name in free if names.key(name).endswith(labels[0]))
    found = {pattern: matching(pattern, free) for pattern in families}
    return {
        pattern: {label: group[label] for label in labels}
        for pattern, group in found.items()
        if len(labels) > 1 and group.keys() >= set(labels)
    }


def _unused(name: str, columns: pd.Index) -> str:
    return _unused(f"{name}_", columns) if name in columns else name


def _age_in(label: str) -> float:
    if label.strip(" _.-") == "birth":
        return 0.0
    if not (found := re.fullmatch(r"\D*(\d+(\.\d+)?)\D*", label)):
        raise DataError(f"The visit {label!r} has no age in its header. Rename that column.")
    return float(found[1])

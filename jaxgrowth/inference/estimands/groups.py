"""Children in groups, such as sites."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.data.limits import MAX_LEVELS
from jaxgrowth.errors import DataError, listing
from jaxgrowth.inference.estimands.visits import trait_columns
from jaxgrowth.models.specification import Specification

By = str | Sequence[str] | None
_FACTOR_CALLS = ("C", "factor", "as.factor", "relevel", "relevel(factor", "relevel(as.factor")


class Groups(NamedTuple):
    keys: pd.DataFrame
    """One row a group, in order. It has no columns if all children are together."""
    codes: np.ndarray
    """Each child's group."""

    def name(self, k: int) -> str:
        """Such as "site TZ", or nothing if all children are together."""
        return ", ".join(f"{name} {column.iloc[k]}" for name, column in self.keys.items())

    def split(self, children: np.ndarray) -> list[np.ndarray]:
        """For each group, the positions of its own among `children`."""
        codes = self.codes[children]
        ends = np.bincount(codes, minlength=len(self.keys)).cumsum()
        return np.split(np.argsort(codes, kind="stable"), ends[:-1])

    def label(self, parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
        """Join a table for each group, behind the groups' own columns."""
        table = pd.concat(parts, ignore_index=True)
        for k, (name, column) in enumerate(self.keys.items()):
            table.insert(k, name, column.array.repeat([len(part) for part in parts]))
        return table


TOGETHER = Groups(pd.DataFrame(index=range(1)), np.zeros(1, int))
"""One child who stands for all."""


def group_children(cohort: Cohort, by: By, taken: Collection[str] = ()) -> Groups:
    """By columns that describe a child. Those with no value form a group of their own."""
    columns = [by] if isinstance(by, str) else list(by or ())
    frame = cohort.traits(columns, "Group by a column that describes a child.")
    if clashes := [name for name in columns if name in taken]:
        raise DataError(f"Cannot group by {clashes[0]!r}, a column of the result. Rename it.")
    if not columns:
        return TOGETHER._replace(codes=np.zeros(cohort.n_children, int))
    codes = frame.groupby(list(frame), dropna=False, observed=True).ngroup().to_numpy()
    examples = np.unique(codes, return_index=True)[1]
    if len(examples) > MAX_LEVELS:
        raise DataError(
            f"{listing(columns)} makes {len(examples):,} groups, and the limit is {MAX_LEVELS:,}."
        )
    return Groups(frame.iloc[examples].reset_index(drop=True), codes)


def is_factor(spec: Specification, cohort: Cohort, name: str) -> bool:
    """Whether a column has levels: it is text, the model says so, or it is coded 0/1 or 1/2."""
    column = cohort.column(name)
    wrapped = tuple(f"{call}({name}{end}" for call in _FACTOR_CALLS for end in "),")
    factors = (label for encoding in spec.encodings.values() for label in encoding.levels)
    if column.dtype.kind in "Ob" or any(label.startswith(wrapped) for label in factors):
        return True
    values = column.to_numpy(float, na_value=np.nan)
    low, high = np.nanmin(values), np.nanmax(values)
    return bool(high - low == 1 and not ((low < values) & (values < high)).any())


def model_groups(spec: Specification, cohort: Cohort) -> list[str]:
    """The model's categorical covariates."""
    return [name for name in trait_columns(spec) if is_factor(spec, cohort, name)]


def few_groups(spec: Specification, cohort: Cohort, most: int) -> list[str]:
    """As many of the model's categorical covariates as make at `most` groups."""
    chosen: list[str] = []
    for name in model_groups(spec, cohort):
        if len(group_children(cohort, [*chosen, name]).keys) <= min(most, cohort.n_children / 2):
            chosen.append(name)
    return chosen

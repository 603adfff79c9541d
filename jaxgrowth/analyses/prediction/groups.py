"""Children in groups, such as sites."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxgrowth.analyses.prediction.schedule import trait_columns
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.data.limits import MAX_LEVELS
from jaxgrowth.errors import DataError, listing
from jaxgrowth.models.specification import Specification

By = str | Sequence[str] | None


class Groups(NamedTuple):
    keys: pd.DataFrame
    """One row a group, in order. It has no columns if all children are together."""
    codes: np.ndarray
    """Each child's group."""

    def name(self, k: int) -> str:
        """Such as "site TZ", or nothing if all children are together."""
        return ", ".join(f"{name} {column.iloc[k]}" for name, column in self.keys.items())

    def label(self, parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
        """Join a table for each group, behind the groups' own columns."""
        table = pd.concat(parts, ignore_index=True)
        for k, (name, column) in enumerate(self.keys.items()):
            table.insert(k, name, column.array.repeat([len(part) for part in parts]))
        return table


def group_children(cohort: Cohort, by: By, taken: Collection[str] = ()) -> Groups:
    """By columns that describe a child. Those with no value form a group of their own."""
    columns = [by] if isinstance(by, str) else list(by or ())
    frame = cohort.traits(columns, "Group by a column that describes a child.")
    if clashes := [name for name in columns if name in taken]:
        raise DataError(f"Cannot group by {clashes[0]!r}, a column of the result. Rename it.")
    if not columns:
        return Groups(pd.DataFrame(index=range(1)), np.zeros(cohort.n_children, int))
    codes = frame.groupby(list(frame), dropna=False, observed=True).ngroup().to_numpy()
    examples = np.unique(codes, return_index=True)[1]
    if len(examples) > MAX_LEVELS:
        raise DataError(
            f"{listing(columns)} makes {len(examples):,} groups, and the limit is {MAX_LEVELS:,}."
        )
    return Groups(frame.iloc[examples].reset_index(drop=True), codes)


def model_groups(spec: Specification, cohort: Cohort) -> list[str]:
    """The model's categorical covariates."""
    factors = {name for encoding in spec.encodings.values() for name in encoding.levels}

    def is_categorical(name: str) -> bool:
        calls = ("C", "factor", "as.factor", "relevel", "relevel(factor", "relevel(as.factor")
        wrapped = tuple(f"{call}({name}{end}" for call in calls for end in "),")
        return cohort.column(name).dtype.kind in "Ob" or any(f.startswith(wrapped) for f in factors)

    return [name for name in trait_columns(spec) if is_categorical(name)]

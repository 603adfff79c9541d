"""What a factor computes with: arrays of numbers or conditions, and levels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.errors import DataError, listing


@dataclass(frozen=True)
class Levels:
    """A categorical factor, with its categories in their final order."""

    values: pd.Categorical
    contrasts: Any = None
    spans_intercept: bool = True


def is_text(value: Any) -> bool:
    kind = getattr(getattr(value, "dtype", None), "kind", "")
    return isinstance(value, Levels | str) or kind in ("O", "U")


def plain(value: Any) -> Any:
    return value.values if isinstance(value, Levels) else value


def numbers(value: Any) -> np.ndarray:
    """In float64, where nothing overflows unseen and a condition is 0 or 1."""
    if is_text(value):
        shown = listing(map(repr, pd.unique(np.ravel(plain(value))).tolist()), 3)
        raise DataError(f"it needs numbers, and has the text or levels {shown}.")
    return np.asarray(value, dtype=float)


def conditions(value: Any) -> np.ndarray:
    if not np.isin(values := numbers(value), (0, 1)).all():
        raise DataError("it needs a condition such as x > 0, or a column of 0 and 1.")
    return values == 1


def levels(value: Any, listed: list | None = None) -> Levels:
    """In the order `listed`, or else in a categorical's own order, or else sorted."""
    if isinstance(value, Levels) and listed is None:
        return value
    values = pd.Categorical(plain(value)).remove_unused_categories()
    if listed is None:
        return Levels(values)
    known = set(listed)
    if unlisted := [level for level in values.categories if level not in known]:
        raise DataError(
            f"the data have levels that it does not list: {listing(unlisted)}. "
            "List them, or leave their rows out."
        )
    # Levels match by value, so that a 1 that was listed is the 1.0 or the True in the data.
    position = {level: k for k, level in enumerate(listed)}
    codes = np.array([*map(position.get, values.categories), -1])[values.codes]
    return Levels(pd.Categorical.from_codes(codes, listed))

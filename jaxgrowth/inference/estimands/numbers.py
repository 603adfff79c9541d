"""Ages and values as a user gives them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxgrowth.data.limits import MAX_AGES
from jaxgrowth.errors import JaxgrowthError

Numbers = float | Sequence[float] | np.ndarray


def checked_numbers(values: Any, name: str) -> np.ndarray:
    """One number or several, sorted and without repeats."""
    try:
        numbers = np.unique(np.asarray(values, dtype=float))
    except (TypeError, ValueError):
        raise JaxgrowthError(f"{name} takes numbers, not {values!r}.") from None
    if len(numbers) == 0 or not np.isfinite(numbers).all():
        raise JaxgrowthError(f"{name} takes at least one number, and none may be missing.")
    if len(numbers) > MAX_AGES:
        raise JaxgrowthError(f"{name} has {len(numbers):,} values, and the limit is {MAX_AGES:,}.")
    return numbers

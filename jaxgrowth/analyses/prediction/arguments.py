"""Checks of the arguments that the predictions share."""

from typing import Any

import numpy as np

from jaxgrowth.errors import JaxgrowthError, require_count
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.models.specification import Population

MAX_AGES = 3000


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


def populations_of(fit: Estimate, draws: int) -> list[Population]:
    if not hasattr(fit, "populations"):
        raise JaxgrowthError(f"Expected a Fit or a Posterior first, but got {type(fit).__name__}.")
    require_count("draws", draws)
    return fit.populations(draws)

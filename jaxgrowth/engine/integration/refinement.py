"""Refining a rule until the answer stands still."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

T = TypeVar("T")


def refine(
    ladder: Iterable[T], count: int, attempt: Callable[[T, np.ndarray], np.ndarray | bool]
) -> tuple[np.ndarray, np.ndarray]:
    """Try ever finer rules on `count` cases, each for as long as it has not settled.

    `attempt(rule, cases)` keeps its own results, and says which of `cases` have settled. This gives
    the position in `ladder` that each case reached, and the cases that never settled.
    """
    reached, cases = np.zeros(count, int), np.arange(count)
    for position, rule in enumerate(ladder):
        if len(cases) == 0:
            break
        reached[cases] = position
        cases = cases[~np.broadcast_to(attempt(rule, cases), len(cases))]
    return reached, cases

"""Results of a joint fit or cohort, as those of each outcome in turn."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, ParamSpec

import pandas as pd

P = ParamSpec("P")


def stacked(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Each outcome's table, behind a column `outcome`. Their rows keep their labels."""
    return pd.concat(tables, names=["outcome"]).reset_index(level=0)


def for_each_outcome(function: Callable[P, pd.DataFrame]) -> Callable[P, pd.DataFrame]:
    """Let a function of one outcome take, as its first argument, a fit or a cohort of several."""
    first = next(iter(inspect.signature(function).parameters))
    call: Callable[..., pd.DataFrame] = function

    @wraps(function)
    def run(*arguments: Any, **options: Any) -> pd.DataFrame:
        source: Any = arguments[0] if arguments else options.get(first)
        if not getattr(source, "is_joint", False):
            return call(*arguments, **options)
        options.pop(first, None)
        each = source.each_outcome().items()
        tables = {name: call(own, *arguments[1:], **options) for name, own in each}
        return stacked(tables).reset_index(drop=True)

    return run

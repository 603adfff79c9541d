"""The functions that a formula may call, under their names in R and in formulaic."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.errors import DataError, ModelError, listing
from jaxgrowth.models.formulas import splines, values
from jaxgrowth.models.formulas.splines import Memory
from jaxgrowth.models.formulas.values import Levels, conditions, is_text, numbers, plain


def _of_one(function: Callable) -> Callable:
    """NumPy would take a second argument for a place to write in."""
    return lambda x: function(numbers(x))


def _of_several(function: Callable) -> Callable:
    return lambda x, y, *more: reduce(function, map(numbers, (x, y, *more)))


def _log(x: Any, base: float = np.e) -> np.ndarray:
    return np.log(numbers(x)) / np.log(base)


def _as_numbers(x: Any) -> np.ndarray:
    """The values themselves, and never the levels' positions as in R."""
    return numbers(pd.to_numeric(np.asarray(plain(x))) if is_text(x) else x)


def _if_else(test: Any, yes: Any, no: Any) -> np.ndarray:
    if is_text(yes) != is_text(no):
        raise DataError("its two results must both be numbers, or both be text.")
    return np.where(numbers(test) != 0, plain(yes), plain(no))


def _factor(x: Any, levels: list | None = None, labels: list | None = None) -> Levels:
    factor = values.levels(x, levels)
    if labels is None:
        return factor
    if levels is None:
        raise ModelError("labels need levels, so that they name the same ones in any data.")
    return Levels(factor.values.rename_categories(labels))


def _categorical(
    x: Any, contrasts: Any = None, *, levels: list | None = None, spans_intercept: bool = True
) -> Levels:
    return Levels(values.levels(x, levels).values, contrasts, spans_intercept)


def _relevel(memory: Memory, x: Any, ref: Any) -> Levels:
    factor = values.levels(x)
    found = factor.values.categories.tolist()
    # R's levels are text, so its users write ref="2" for the code 2.
    first = [level for level in found if level == ref or str(level).removesuffix(".0") == ref]
    if not (first or memory.state):
        raise DataError(f"there is no level {ref!r}. Choose from: {listing(found)}.")
    memory.state.setdefault("ref", ref)
    order = [*first, *(level for level in found if level not in first)]
    return replace(factor, values=factor.values.reorder_categories(order))


def _cut(
    x: Any,
    breaks: list,
    labels: list | None = None,
    include_lowest: bool = False,
    right: bool = True,
) -> Levels:
    if not isinstance(breaks, list):
        raise ModelError("list the breaks, as in cut(x, c(0, 20, 35, Inf)).")
    x, edges = numbers(x), np.sort(numbers(breaks))
    pattern = "({:g},{:g}]" if right else "[{:g},{:g})"
    names = labels or list(map(pattern.format, edges[:-1], edges[1:]))
    bands = pd.cut(x, edges, right=right, labels=names)
    if include_lowest:  # in R, the end that the bands would otherwise leave out
        end = 0 if right else -1
        bands[x == edges[end]] = names[end]
    if bands.isna().any():
        outside = listing(f"{value:g}" for value in np.unique(x[bands.isna()]))
        raise DataError(f"no band holds {outside}. Widen the breaks.")
    return Levels(bands)


def _formulaic(name: str, *args: Any, **options: Any) -> Any:
    from formulaic.transforms import TRANSFORMS

    home, _, member = name.partition(".")
    return (getattr(TRANSFORMS[home], member) if member else TRANSFORMS[home])(*args, **options)


def _from_moments(name: str, memory: Memory, x: Any, *args: Any, **options: Any) -> Any:
    """One of formulaic's transforms that keep only means over the rows."""

    def at(rows: Any) -> Any:
        is_basis = isinstance(x, dict)
        return {key: column[rows] for key, column in x.items()} if is_basis else numbers(x)[rows]

    if not memory.state:
        _formulaic(name, at(memory.rows), *args, **options, _state=memory.state)
    return _formulaic(name, at(slice(None)), *args, **options, _state=memory.state)


def _with_r_options(spline: Callable) -> Callable:
    def call(*args: Any, **options: Any) -> Any:
        if "Boundary_knots" in options:
            options["lower_bound"], options["upper_bound"] = options.pop("Boundary_knots")
        if "intercept" in options:
            options["include_intercept"] = options.pop("intercept")
        return spline(*args, **options)

    return call


_OF_ONE = "log1p log2 log10 exp expm1 sqrt abs sign sin cos tan tanh floor ceil"
_MATHS: dict[str, Callable] = {
    **{name: _of_one(getattr(np, name)) for name in _OF_ONE.split()},
    "log": _log,
    "round": lambda x, digits=0: np.round(numbers(x), digits),
    "minimum": _of_several(np.minimum),
    "maximum": _of_several(np.maximum),
    "clip": lambda x, *limits, **named: np.clip(numbers(x), *limits[:2], **named),
    "where": _if_else,
}
CONTRASTS = ("Treatment", "Sum", "contr.treatment", "contr.sum")
BASES: dict[str, Callable] = {
    "bs": _with_r_options(splines.b_spline),
    "ns": _with_r_options(splines.natural_spline),
    "cr": splines.cubic_spline,
    "cs": splines.cubic_spline,
    "cc": partial(splines.cubic_spline, cyclic=True),
    "poly": partial(_from_moments, "poly"),
}
REMEMBERING: dict[str, Callable] = {
    **BASES,
    **{name: partial(_from_moments, name) for name in ("center", "scale", "standardize")},
    "relevel": _relevel,
}
"""These take a Memory first."""
FUNCTIONS: dict[str, Callable] = {
    **REMEMBERING,
    **_MATHS,
    **{f"np.{name}": function for name, function in _MATHS.items()},
    **{name: partial(_formulaic, name) for name in CONTRASTS},
    "I": lambda x: x,
    "C": _categorical,
    "c": lambda *items: list(items),
    "factor": _factor,
    "as.factor": _factor,
    "as.numeric": _as_numbers,
    "as.integer": lambda x: np.trunc(_as_numbers(x)),
    "as.logical": conditions,
    "cut": _cut,
    "ifelse": _if_else,
    "pmin": _MATHS["minimum"],
    "pmax": _MATHS["maximum"],
    "ceiling": _MATHS["ceil"],
}

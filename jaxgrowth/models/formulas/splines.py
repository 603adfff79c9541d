"""Spline bases whose bounds and knots are round numbers, and so no child's own values."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxgrowth.errors import ModelError, listing
from jaxgrowth.models.formulas.values import numbers

MAX_SIZE = 200


class Memory(NamedTuple):
    """What one call of a transform keeps from the data that were fitted."""

    state: dict
    """Empty until the transform has learnt from the data."""
    rows: np.ndarray
    """A transform is given distinct values. Indexing them by this gives one for each row."""


def _step(most: float) -> float:
    """The largest of 1, 2, 5, 10, 20, ... or their tenths that is at most `most`."""
    power = 10.0 ** np.floor(np.log10(most))
    return power * max(k for k in (1, 2, 5) if k == 1 or k * power <= most)


def _rounded(value: float, step: float, rounding: Callable) -> float:
    digits = -int(np.floor(np.log10(step)))
    return round(float(rounding(round(value / step, 9)) * step), digits) + 0.0


def _knots(
    x: np.ndarray, count: int, knots: Any, low: float | None, high: float | None, even: float = 0
) -> dict[str, Any]:
    """Whatever the user left open: bounds just outside `x`, and `count` knots near quantiles."""
    if not np.isfinite(x).all() or np.ptp(x) == 0:
        raise ModelError("a spline needs finite values that vary.")
    step = _step(np.ptp(x) / 10)
    low = _rounded(x.min(), step, np.floor) if low is None else float(low)
    high = _rounded(x.max(), step, np.ceil) if high is None else float(high)
    if knots is None:
        inside, shares = x[(low <= x) & (x <= high)], np.linspace(0, 1, count + 2)
        if len(inside) == 0 or np.ptp(inside) == 0:
            raise ModelError(f"too few values lie between its bounds, {low:g} and {high:g}.")
        points = np.quantile(inside, shares)
        if not np.diff(points).all():  # many rows share a value, such as the age at birth
            points = np.quantile(np.unique(inside), shares)
        points += even * (np.linspace(points[0], points[-1], count + 2) - points)
        gaps = np.minimum(np.diff(points)[:-1], np.diff(points)[1:])
        knots = [_rounded(q, _step(gap / 4), np.round) for q, gap in zip(points[1:-1], gaps)]
    knots = sorted(np.ravel(numbers(knots)).tolist())
    if outside := [knot for knot in knots if not low < knot < high]:
        raise ModelError(
            f"the knots {listing(outside)} are not between {low:g} and {high:g}. "
            "Knots are in the unit of the first argument, and t is by default in years."
        )
    return {"knots": knots, "lower_bound": low, "upper_bound": high}


def _inner_count(df: int | None, knots: Any, least: int) -> int:
    """The knots that `df` asks for, where a basis with none has `least` columns."""
    if df is not None and knots is not None:
        raise ModelError("give df or knots, but not both.")
    if df is not None and df < max(least, 1):
        raise ModelError(f"df must be at least {max(least, 1)}.")
    return (df or least) - least


def b_spline(
    memory: Memory,
    x: Any,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "extend",  # a forecast may ask for ages beyond those fitted
) -> Any:
    from formulaic.transforms import basis_spline

    x, placed = numbers(x), {}
    if degree not in range(MAX_SIZE):
        raise ModelError(f"degree is a whole number under {MAX_SIZE}.")
    if not memory.state:
        count = _inner_count(df, knots, degree + include_intercept)
        placed = _knots(x[memory.rows], count, knots, lower_bound, upper_bound)
    options = {"degree": degree, "include_intercept": include_intercept}
    return basis_spline(x, **placed, **options, extrapolation=extrapolation, _state=memory.state)


def cubic_spline(
    memory: Memory,
    x: Any,
    df: int | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: Any = None,
    cyclic: bool = False,
    extrapolation: str = "extend",
) -> Any:
    """As in mgcv: each column is 1 at one knot or bound, and 0 at the others."""
    from formulaic.transforms import natural_cubic_spline as spline

    x, options = numbers(x), {"extrapolation": extrapolation, "_state": memory.state}
    if not memory.state:
        if cyclic and None in (lower_bound, upper_bound):
            raise ModelError("give the cycle's ends, as in lower_bound=0, upper_bound=12.")
        held = 0 if constraints is None else len(np.atleast_2d(constraints))
        count = _inner_count(df, knots, 2 - held - cyclic)
        placed = _knots(x[memory.rows], count, knots, lower_bound, upper_bound)
        if placed["knots"] or cyclic or held:
            seen = x[memory.rows] if held else x  # only centring depends on each value's count
            spline(seen, **placed, constraints=constraints, cyclic=cyclic, **options)
        else:  # a straight line, which formulaic cannot make
            memory.state["line"] = [placed["lower_bound"], placed["upper_bound"]]
    if "line" in memory.state:
        low, high = memory.state["line"]
        return {1: (high - x) / (high - low), 2: (x - low) / (high - low)}
    return spline(x, **options)


def natural_spline(
    memory: Memory,
    x: Any,
    df: int | None = None,
    knots: Any = None,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    even: float = 0,
) -> dict[int, np.ndarray]:
    """The curves of R's `ns`. A coefficient is the change from the lower bound to a knot.

    The knots move the share `even` of the way from the quantiles to even spacing.
    """
    placed = {}
    if not memory.state:
        count = _inner_count(df, knots, 1 + include_intercept)
        placed = _knots(numbers(x)[memory.rows], count, knots, lower_bound, upper_bound, even)
    columns = list(cubic_spline(memory, x, **placed).values())
    return dict(enumerate(columns[0 if include_intercept else 1 :], 1))

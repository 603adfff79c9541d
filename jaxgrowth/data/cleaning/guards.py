"""Refusing values that are probably not what they claim to be."""

import numpy as np
import pandas as pd

from jaxgrowth.data import limits, names, values
from jaxgrowth.data.cohort import DAYS_PER_UNIT
from jaxgrowth.data.options import OR_TRUST, spelled
from jaxgrowth.data.standards import who
from jaxgrowth.data.values import ENOUGH_TO_JUDGE, floats, sample
from jaxgrowth.errors import DataError

_LARGE_CODES = [
    *(88.8, 88.88, 99, 99.8, 99.9, 99.98, 99.99, 99.999, 777, 777.7, 888, 888.8, 888.88, 997, 998),
    *(
        999,
        999.8,
        999.9,
        999.99,
        7777,
        8888,
        9994,
        9995,
        9996,
        9997,
        9998,
        9999,
        9999.9,
        9999.99,
        88888,
    ),
    *(99998, 99999, 999999, 9999999, 9.99, 88),
]
_CODES = np.sort([*_LARGE_CODES, *(-code for code in (*_LARGE_CODES, 9, 9.9, 77, 98))])
_OLDEST_YEARS = 21
_NEWBORN_DAYS = 62


def _is_code(numbers: np.ndarray) -> np.ndarray:
    rounded = numbers.round(3)
    return _CODES.take(_CODES.searchsorted(rounded), mode="clip") == rounded


def refuse_missing_codes(column: pd.Series, *, scheduled: bool = False) -> None:
    """Refuse values such as 999.9 that stand apart from the rest of their column.

    99.9 is a fair height and 9999 a fair weight in grams, so a code counts only if it lies far
    from the other values, or recurs beyond them all (unless values are `scheduled`, as ages are).
    """
    numbers = floats(column)
    if not len(numbers) or (np.fmax.reduce(numbers) < 9.9 and np.fmin.reduce(numbers) > -9):
        return
    usual = sample(numbers)
    usual = np.sort(usual[np.isfinite(usual) & ~_is_code(usual)])
    few = len(usual) < ENOUGH_TO_JUDGE
    low, high = usual[[len(usual) // 100, -1 - len(usual) // 100]] if len(usual) else (0, 100)
    span = max(high - low, abs(high) / 2, 1)
    tails = numbers[(numbers > high) | (numbers < min(low, 0))]
    coded = _is_code(tails)
    if not coded.any():
        return
    others = np.append(tails[~coded & np.isfinite(tails)], [low, high])
    for code, count in zip(*np.unique(tails[coded].round(3), return_counts=True)):
        far = code > high + 3 * span or code < low - 3 * span or code < 0 <= low
        beyond = code > max(others.max() + span / 20, 0) or code < others.min() - span / 20
        if scheduled and few and 0 < code < 1000:
            continue
        if far or (beyond and count >= 3 and not few and not scheduled):
            shown = int(code) if code.is_integer() else float(code)
            raise DataError(
                f"{shown} in {values.first_row(column, numbers.round(3) == code)} looks like a "
                f"code for missing ({count:,} in all). If it is, pass "
                f"{spelled('missing', [shown])}. {OR_TRUST}"
            )


def refuse_thousands_points(column: pd.Series) -> None:
    """Refuse a column such as 510, 755, 1.006, whose only fractions may really be thousands."""
    if column.dtype.kind != "f":
        return
    numbers = floats(column)
    seen = sample(numbers)
    if np.sum((seen >= 100) & (seen == np.rint(seen)) & ~_is_code(seen)) < 3:
        return
    fractional = np.abs(np.modf(numbers)[0]) > 0
    small = numbers[fractional]
    if len(small) and small.min() > 1 and small.max() < 30 and np.nanmax(numbers) < 1000:
        raise values.unclear_mark(f"{small[0]:.3f} in {values.first_row(column, fractional)}")


def refuse_scaled_scores(column: pd.Series) -> None:
    """Refuse a column that is named as a z-score, if WHO would flag most of it."""
    if (score := names.score_in(column.name)) is None:
        return
    seen = sample(floats(column))
    seen = seen[np.isfinite(seen)]
    odd = who.flagged(score, seen)
    # A bare z is also a name for anything, such as a weight.
    if odd.sum() <= max(len(seen) / 2, 2) or (names.key(column.name) == "z" and seen.min() >= 0):
        return
    advice = "Check the column."
    if who.flagged(score, seen / 100).mean() < 0.1:
        advice = f"If it holds scores times 100, pass {spelled('outcome_divisor', 100)}."
    raise DataError(
        f"{odd.mean():.0%} of the values in {column.name!r}, such as {seen[odd][0]:g}, are past "
        f"WHO's limits, so it does not look like a z-score. {advice} {OR_TRUST}"
    )


def check_age_range(column: pd.Series, unit: str, trusted: bool) -> list[str]:
    """Refuse ages that no study of children has in this unit, and note doubtful ones."""
    ages = sample(floats(column))
    ages = np.sort(ages[np.isfinite(ages)])
    if trusted or not len(ages):
        return []
    days = ages * DAYS_PER_UNIT[unit]
    found = f"The ages in {column.name!r} run to {ages[-1]:g} {unit}"
    advice = f"Check {spelled('age_unit', unit)}."
    if days[len(days) * 19 // 20] > _OLDEST_YEARS * DAYS_PER_UNIT["years"]:
        raise DataError(f"{found}, which is past childhood. {advice} {OR_TRUST}")
    if len(ages) < ENOUGH_TO_JUDGE or days[-1] > _NEWBORN_DAYS:
        return []
    if unit == "days" and (ages.round(6) % 1 > 0).mean() > 0.5:
        raise DataError(f"{found}, with fractions, as months or years would. {advice} {OR_TRUST}")
    return [f"{found} only. {advice}"]


def check_covariate(column: pd.Series) -> None:
    """Refuse a column that a model is about to use, if it cannot be what was meant.

    Reading does not do this, as a fault in a column that no model uses harms nothing.
    """
    if column.dtype.kind != "O":
        return
    cells = column.dropna().unique().tolist()
    numeric = sum(
        values.number(values.text_of(c).lower(), "point") is not None for c in cells[:999]
    )
    if column.dtype != "category" and numeric > max(10, 0.8 * len(cells[:999])):
        values.require_numbers(column)
    subject = f"The covariate {column.name!r}"
    limits.require_within(len(cells), limits.MAX_LEVELS, subject, "levels", "Group them.")

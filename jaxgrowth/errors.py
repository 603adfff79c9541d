"""The errors that a user can put right, and help with wording them."""

import difflib
import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import cast


class JaxgrowthError(ValueError):
    """A problem that you can put right. The command line shows it without a traceback.

    It is a `ValueError`, and the base of `DataError` and `ModelError`.

    Examples
    --------
    >>> try:
    ...     jg.Design(100, [0, 6, 12], "month")
    ... except jg.JaxgrowthError as error:
    ...     print(str(error).partition(" Choose")[0])
    There is no age_unit 'month'. Did you mean 'months'?
    """


class DataError(JaxgrowthError):
    """The data cannot be used as they stand.

    Examples
    --------
    >>> try:
    ...     jg.who_measurement("zwfl", 0, sex="F")
    ... except jg.DataError as error:
    ...     print(error)
    zwfl needs length.
    """


class ModelError(JaxgrowthError):
    """The model is ill-formed, or the data cannot identify it.

    Examples
    --------
    >>> try:
    ...     jg.PolynomialSDE(20)
    ... except jg.ModelError as error:
    ...     print(error)
    degree is a whole number from 0 to 12, not 20.
    """


def listing(items: Iterable[object], limit: int = 8) -> str:
    """The first few items, for a message."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def unknown(kind: str, name: object, known: Iterable[object]) -> str:
    """A message for a name that is not among `known`, with the nearest one."""
    by_lower = {str(item).lower(): item for item in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower, n=1, cutoff=0.5)
    hint = f" Did you mean {by_lower[nearest[0]]!r}?" if nearest else ""
    return f"There is no {kind} {name!r}.{hint} Choose from: {listing(by_lower.values(), 20)}."


def require_choice(option: str, value: object, choices: Iterable[object]) -> None:
    """Refuse a value that `option` does not take."""
    allowed = list(choices)
    if value not in allowed:
        raise JaxgrowthError(unknown(option, value, allowed))


def require_count(name: str, value: object, least: int = 1, most: float = math.inf) -> None:
    """Refuse anything but a whole number in the given range."""
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not (whole and least <= cast(int, value) <= most):
        span = f"of at least {least}" if math.isinf(most) else f"from {least} to {most:,}"
        raise JaxgrowthError(f"{name} is a whole number {span}, not {value!r}.")


def require_number(
    name: str, value: object, above: float = -math.inf, below: float = math.inf, ends: bool = False
) -> float:
    """Refuse anything but one finite number between the limits, or with `ends` at the lower."""
    number = float(value) if isinstance(value, Real) else math.nan
    if not (above < number < below or (ends and number == above)):
        limits = [f" {'of at least' if ends else 'above'} {above:g}"] * (above > -math.inf)
        limits += [f" below {below:g}"] * (below < math.inf)
        raise JaxgrowthError(f"{name} must be a finite number{' and'.join(limits)}, not {value!r}.")
    return number

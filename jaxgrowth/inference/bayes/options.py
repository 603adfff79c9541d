"""Limits on the numbers of draws."""

from numbers import Integral

from jaxgrowth.errors import JaxgrowthError

MAX_DRAWS = 1_000_000


def require_count(name: str, value: object, least: int, most: int = MAX_DRAWS) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        raise JaxgrowthError(f"{name} is a whole number from {least} to {most:,}, not {value!r}.")

"""Reading delimited text quickly, without turning a label such as 007 into a number."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from jaxgrowth.data import values

_PIECE = 2**18  # bytes, so that the scan stays in a core's cache


def has_leading_zero(raw: bytes, separator: str) -> bool:
    """Whether any cell might begin with a zero and another digit."""
    every = np.frombuffer(raw, np.uint8)
    for start in range(0, len(every), _PIECE):
        piece = every[start : start + _PIECE + 2]
        before, zero, digit = piece[:-2], piece[1:-1] == ord("0"), piece[2:] - ord("0") < 10
        if (zero & digit & ((before < ord(".")) | (before == ord(separator)))).any():
            return True
    return False


def read_keeping_text(
    read: Callable[..., pd.DataFrame],
    labels: Sequence[int],
    sample: list[list[str]],
    plain_digits: bool,
) -> pd.DataFrame:
    """The table, with the columns `labels` as categories of their exact text.

    Text costs several times what integers and categories do, so those are tried where the `sample`
    suggests that they lose nothing. With `plain_digits`, a column of integers stays so.
    """
    kinds: dict[int, type | str | None] = {}
    for position in labels:
        cells = {row[position] for row in sample if position < len(row)} - {""}
        if plain_digits and all(map(str.isdigit, cells)):
            kinds[position] = None
        else:
            is_word = any(values.number(cell.lower()) is None for cell in cells)
            kinds[position] = "category" if is_word and len(cells) < len(sample) / 50 else str
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # mixed columns are read later
        body = read(dtype={position: kind for position, kind in kinds.items() if kind})

    def is_exact(position: int) -> bool:
        if kinds[position] == "category":
            return body[position].cat.categories.inferred_type == "string"
        return kinds[position] is str or body[position].dtype == np.int64

    if again := [position for position in kinds if not is_exact(position)]:
        body[again] = read(dtype=str)[again]
    for position in kinds:
        if body[position].dtype not in ("category", np.int64):  # find the distinct cells once
            body[position] = pd.Categorical.from_codes(*pd.factorize(body[position]))
    return body

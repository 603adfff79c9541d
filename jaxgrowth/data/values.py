"""Cells as people type them, read as numbers and levels.

Work is done on a column's distinct values, so its cost hardly depends on the number of rows.
"""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from datetime import date, datetime, time
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.data.options import spelled
from jaxgrowth.errors import DataError

BLANKS = frozenset(
    {"", ".", "na", "n/a", "n.a.", "#n/a", "#na", "nan", "<na>", "null", "#null!"}
    | {f".{letter}" for letter in ascii_lowercase + "_"}  # Stata's and SAS's kinds of missing
)
"""Missing in any column."""
NO_VALUE = BLANKS | {
    *("-", "--", "---", "–", "—", "..", "...", "?", "none", "nil", "nd", "n.d.", "nat", "missing"),
    *("unknown", "#value!", "#div/0!", "#num!", "#ref!", "\\n"),
}
"""Missing among numbers, dates and codes, though they could be a covariate's levels."""

_PLAIN = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_COMMA = re.compile(r"[+-]?(\d*|[1-9]\d{0,2}(\.\d{3})+),\d+(e[+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(([,.' ’])\d{3})(\2\d{3})*(?P<fraction>(?!\2)[.,]\d+)?")
LABEL_LIKE = re.compile(r"0\d+|\d{16,}|\d([.,]\d+)?E\+1[1-9]")
"""Digits that would not survive being read as a number, or that a spreadsheet has rounded."""
ENOUGH_TO_JUDGE = 20
"""The fewest values from which to tell what is usual in a column."""
SD_PER_MAD = 1.4826


def text_of(cell: Any) -> str:
    """A cell as text, without stray spaces, 7.0 as "7", and a date without its midnight."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    elif isinstance(cell, datetime) and cell is not pd.NaT and cell.time() == time():
        cell = cell.date()
    text = str(cell).replace("\0", "")
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\u200b", "").replace("\ufeff", "")
    return " ".join(text.split())


def distinct(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Each row's position among the column's distinct values (-1 if missing), and those values."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.codes.to_numpy(), column.cat.categories.tolist()
    codes, uniques = pd.factorize(column)
    return codes, uniques.tolist()


def first_row(column: pd.Series, where: np.ndarray) -> str:
    """The first place where something holds, for a message."""
    return f"row {column.index[where.argmax()]} of column {column.name!r}"


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def floats(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy(dtype=float)
    return column.to_numpy(dtype=float, na_value=np.nan)


def sample(array: np.ndarray) -> np.ndarray:
    """Up to about a thousand entries, from all over an array."""
    step = len(array) // 1000
    # A plain stride could fall in step with the visit schedule.
    return array if step < 2 else array[np.arange(1000) * step + np.arange(1000) ** 2 % 997 % step]


def usual_at(ages: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """For each amount, the median of those in the same tenth of the ages."""
    tenths = pd.Series(ages).rank(pct=True, method="min") // 0.1001
    return pd.Series(amounts).groupby(tenths).transform("median").to_numpy()


def copied(column: pd.Series, rows: np.ndarray) -> pd.Series:
    """The column with each cell taken from the position in `rows`, where -1 is missing."""
    return pd.Series(column.array.take(rows, allow_fill=True), column.index, name=column.name)


def decimal_mark(texts: Collection[str]) -> str | None:
    """The decimal mark that these cells show beyond doubt, if they agree on one."""
    clear = [text for text in texts if not _EITHER.fullmatch(text)]
    comma = any("," in text and _COMMA.fullmatch(text) for text in clear)
    point = any("." in text and _PLAIN.fullmatch(text) for text in clear)
    return None if comma == point else "comma" if comma else "point"


def number(text: str, decimal: str | None = None) -> float | None:
    """The number that lower-case text spells (NaN if missing), or None if that is not clear."""
    if text in NO_VALUE:
        return np.nan
    text = text.replace("−", "-").removeprefix("'")
    if _EITHER.fullmatch(text):
        if decimal is None and "," in text:
            return None
        return float(text.replace("." if decimal == "comma" else ",", "").replace(",", "."))
    if _PLAIN.fullmatch(text):
        return float(text)
    if _COMMA.fullmatch(text):
        return float(text.replace(".", "").replace(",", "."))
    if grouped := _GROUPED.fullmatch(text):
        return float(text.replace(grouped[2], "").replace(",", "."))
    return None


def read_numbers(
    column: pd.Series, decimal: str | None = None, file_decimal: str | None = None
) -> pd.Series | None:
    """Text as numbers, or None if any of it is something else."""
    codes, cells = distinct(column)
    parsed = _parse(cells, decimal, file_decimal)
    return None if None in parsed else _spread(parsed, codes, column)


def _spread(parsed: list[float | None], codes: np.ndarray, column: pd.Series) -> pd.Series:
    numbers = np.array([*parsed, np.nan], dtype=float)[codes]
    return whole_as_integers(pd.Series(numbers, column.index, name=column.name))


def _parse(cells: list[Any], decimal: str | None, file_decimal: str | None) -> list[float | None]:
    texts = {cell: text_of(cell).lower() for cell in cells if not isinstance(cell, float)}
    mark = decimal or decimal_mark(texts.values()) or file_decimal
    return [cell if isinstance(cell, float) else number(texts[cell], mark) for cell in cells]


def require_numbers(
    column: pd.Series, decimal: str | None = None, file_decimal: str | None = None
) -> pd.Series:
    """A column as numbers, or an error that names the first cell that is not one."""
    if is_numeric(column):
        return column
    if column.dtype.kind != "O":
        raise DataError(f"Column {column.name!r} holds {column.dtype} values, not numbers.")
    codes, cells = distinct(column)
    parsed = _parse(cells, decimal, file_decimal)
    stray = np.array([value is None for value in parsed] + [False])
    if not stray[codes].any():
        return _spread(parsed, codes, column)
    text = text_of(cells[codes[stray[codes].argmax()]])
    place = f"{text!r} in {first_row(column, stray[codes])}"
    if _EITHER.fullmatch(text):
        raise unclear_mark(place)
    raise DataError(
        f"{place} is not a number. Correct it or, if it means missing, "
        f"pass {spelled('missing', [text])}."
    )


def unclear_mark(place: str) -> DataError:
    return DataError(
        f"The mark in {place} could separate decimals or thousands. "
        f"Pass {spelled('decimal', 'comma')} or {spelled('decimal', 'point')}."
    )


def whole_as_integers(column: pd.Series) -> pd.Series:
    """Floats as integers, if all are whole."""
    if column.dtype.kind != "f":
        return column
    return column.astype("int64") if is_whole(floats(column)).all() else column


def integers(whole: list[int | None], codes: np.ndarray, column: pd.Series) -> pd.Series:
    """A column with these integers for its distinct values. A gap does not make them floats."""
    gapless = None not in whole and (codes >= 0).all()
    cells = (
        np.array(whole, int)[codes]
        if gapless
        else pd.array(whole, "Int64").take(codes, allow_fill=True)
    )
    return pd.Series(cells, column.index, name=column.name)


def dates_from_days(days: pd.Series, first_day: date) -> pd.Series:
    """The times that are so many days into a program's calendar."""
    milliseconds = (days.astype(float) * 86_400_000).round()
    spans = milliseconds.where(milliseconds.abs() < 2**53).to_numpy().astype("timedelta64[ms]")
    return pd.Series(np.datetime64(first_day, "ms") + spans, days.index)


def is_whole(numbers: np.ndarray) -> np.ndarray:
    """Where a float is an integer with all of its digits."""
    return (numbers == np.rint(numbers)) & (np.abs(numbers) < 2**53)


def tidy_levels(column: pd.Series, keep_categories: bool) -> pd.Series:
    """Text with one spelling for each level: the commonest, then the first alphabetically."""
    try:
        words = [cell for cell in column.unique().tolist() if isinstance(cell, str)]
    except TypeError:  # lists and the like are no levels, but may ride along
        return column
    tidy = len({word.casefold() for word in words if word == text_of(word)} - BLANKS) == len(words)
    if not words or (tidy and isinstance(column.dtype, pd.StringDtype)):
        return column
    codes, cells = distinct(column)
    texts = [text_of(cell) for cell in cells]
    keys = [text.casefold() for text in texts]
    spelling = dict(zip(keys, texts))
    if len(spelling) < len(keys):
        uses = pd.Series(np.bincount(codes[codes >= 0], minlength=len(texts))).groupby(texts).sum()
        ranked = uses.sort_values(ascending=False, kind="stable").index
        spelling = {text.casefold(): text for text in reversed(ranked)}
    levels = [None if key in BLANKS else spelling[key] for key in keys]
    return relabelled(column, codes, cells, levels, keep_categories)


def relabelled(
    column: pd.Series, codes: np.ndarray, old: list, new: list, keep_categories: bool
) -> pd.Series:
    """The column with each of its distinct values, `old`, replaced by the one in `new`."""
    categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if new == old and (keep_categories or not categorical):
        return column
    if categorical and keep_categories:
        order = [label for label in dict.fromkeys(new) if label is not None]
        labels = pd.Categorical(new, order, ordered=column.cat.ordered)
    else:
        labels = pd.Series(new).array
    return pd.Series(labels.take(codes, allow_fill=True), column.index, name=column.name)


def missing_codes(missing: Sequence | Mapping) -> list[tuple[str | None, Any]]:
    """The `missing` option as (column, code) pairs, where None is any column."""
    if isinstance(missing, Mapping):
        return [(name, code) for name in missing for code in np.ravel(missing[name]).tolist()]
    parts = (str(code).rpartition("=") for code in missing)
    return [(name or None, code) for name, _, code in parts]


def without_codes(column: pd.Series, codes: Sequence[Any]) -> pd.Series:
    """The column with the user's missing codes blanked."""
    words = {text_of(code).casefold() for code in codes}
    numbers = [value for word in words if (value := number(word, "point")) is not None]
    if is_numeric(column):
        # Rounded, since Stata and SAS often store 999.9 in single precision.
        coded = column.astype(float).round(3).isin(numbers)
        return column.mask(coded) if coded.any() else column
    positions, cells = distinct(column)
    texts = (text_of(cell).casefold() for cell in cells)
    hits = np.array([text in words or number(text) in numbers for text in texts] + [False])
    if not hits.any():
        return column
    column = column.mask(hits[positions])
    return column.cat.remove_unused_categories() if column.dtype == "category" else column

"""Cells as people type them, read as numbers, levels and ids.

Work is done on a column's distinct values, so its cost hardly depends on the number of rows.
"""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.data.options import spelled
from jaxgrowth.errors import DataError

BLANKS = frozenset({"", ".", "na", "n/a", "n.a.", "#n/a", "#na", "nan", "<na>", "null", "#null!"})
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
_INTEGER = re.compile(r"(0|-?[1-9]\d{0,17})(\.0)?")
LABEL_LIKE = re.compile(r"0\d+|\d{16,}")
"""Digits that would not survive being read as a number."""


def text_of(cell: Any) -> str:
    """A cell as text, without stray spaces, and 7.0 as "7"."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    text = str(cell)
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
    if cells and number(text_of(cells[0]).lower(), "point") is None and (codes == 0).any():
        return None
    parsed = _parse(cells, decimal, file_decimal)
    if None in parsed:
        return None
    values = np.array([*parsed, np.nan])[codes]
    return whole_as_integers(pd.Series(values, column.index, name=column.name))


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
    if (numbers := read_numbers(column, decimal, file_decimal)) is not None:
        return numbers
    codes, cells = distinct(column)
    stray = np.array([value is None for value in _parse(cells, decimal, file_decimal)] + [False])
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
    values = column.to_numpy(dtype=float, na_value=np.nan)
    whole = ((values == np.rint(values)) & (np.abs(values) < 2**53)).all()
    return column.astype("int64") if whole else column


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
    return _relabelled(column, codes, cells, levels, keep_categories)


def tidy_ids(column: pd.Series, from_text: bool) -> pd.Series:
    """Ids without stray spaces. Those of a text file are integers if all are plainly so."""
    if column.dtype.kind != "O":
        return column
    codes, cells = distinct(column)
    if not from_text and not any(isinstance(cell, str) for cell in cells):
        return column
    labels = [None if (text := text_of(cell)).casefold() in BLANKS else text for cell in cells]
    if from_text and all(label is None or _INTEGER.fullmatch(label) for label in labels):
        integers = pd.array(
            [label and int(label.removesuffix(".0")) for label in labels], dtype="Int64"
        )
        ids = pd.Series(integers.take(codes, allow_fill=True), column.index, name=column.name)
        return ids if ids.hasnans else ids.astype("int64")
    return _relabelled(column, codes, cells, labels, keep_categories=not from_text)


def _relabelled(
    column: pd.Series, codes: np.ndarray, old: list, new: list, keep_categories: bool
) -> pd.Series:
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

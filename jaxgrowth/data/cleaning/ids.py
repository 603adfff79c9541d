"""Ids: every digit kept, and refused where they cannot tell children apart."""

import re
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.data import names, values
from jaxgrowth.data.cleaning.records import Records
from jaxgrowth.data.options import OR_TRUST, spelled
from jaxgrowth.errors import DataError, listing

_INTEGER = re.compile(r"(0|-?[1-9]\d{0,17})(\.0)?")
_SHORT_INTEGER = re.compile(r"[1-9][0-9]{0,14}")
_EXPONENT = re.compile(r"\d([.,]\d+)?[eE]\+\d\d")
_FROM_R = re.compile(r"[1-9]([.,]\d*[1-9])?e\+(0\d|1[0-4])")
_SHOWN_IN_FULL = 11  # digits, beyond which a spreadsheet shows and saves an exponent
_KEPT_DIGITS = 15


def tidy(column: pd.Series, from_text: bool, exact_below: float, trusted: bool) -> pd.Series:
    """Ids without stray spaces. Those of a text file are integers if all are plainly so.

    The file's format rounds numbers from the size `exact_below` on.
    """
    if values.is_numeric(column):
        if column.dtype.kind == "f":
            exact_below = min(exact_below, 2.0 ** (24 if column.dtype.itemsize == 4 else 53))
            column = column.where(np.isfinite(values.floats(column)))
        if not trusted and (long := np.abs(values.floats(column)) >= exact_below).any():
            raise _rounded(column, long)
        return column
    if column.dtype.kind != "O":
        return column
    codes, cells = values.distinct(column)
    if not from_text and not any(isinstance(cell, str) for cell in cells):
        return column
    if from_text and all(map(_SHORT_INTEGER.fullmatch, map(str, cells))):
        return values.integers([*map(int, cells)], codes, column)
    texts = [values.text_of(cell) for cell in cells]
    labels: list[Any] = [None if t.casefold() in values.BLANKS else t for t in _in_full(texts)]
    lost = _lost_digits(cells, labels, min(exact_below, 2**53))
    if not trusted and (rows := np.append(lost, False)[codes]).any():
        raise _rounded(column, rows)
    if from_text and all(label is None or _INTEGER.fullmatch(label) for label in labels):
        return values.integers([x and int(x.removesuffix(".0")) for x in labels], codes, column)
    return values.relabelled(column, codes, cells, labels, keep_categories=not from_text)


def _in_full(texts: list[str]) -> list[str]:
    """R writes 100000 as 1e+05, but only where that is shorter and loses nothing."""
    full = {
        text: str(int(Decimal(text.replace(",", ".")))) for text in filter(_FROM_R.fullmatch, texts)
    }
    # Long ids that mostly have exponents were rounded before R read them.
    longest = _SHOWN_IN_FULL if len(full) > len(texts) / 2 else _KEPT_DIGITS
    exact = {text: digits for text, digits in full.items() if len(text) < len(digits) <= longest}
    return [exact.get(text, text) for text in texts] if exact else texts


def _lost_digits(cells: list[Any], labels: list[str | None], exact_below: float) -> list[bool]:
    """Which ids a spreadsheet has rounded: to an exponent, or to 15 digits and then zeros."""
    tails = [x[_KEPT_DIGITS:] for x in labels if x and len(x) > _KEPT_DIGITS and x.isdigit()]
    zeros = len("".join(tails)) >= 3 and not "".join(tails).strip("0")
    return [
        label is not None
        and (
            (not isinstance(cell, str) and label.isdigit() and int(label) >= exact_below)
            or (zeros and len(label) > _KEPT_DIGITS)
            or _EXPONENT.fullmatch(label) is not None
        )
        for cell, label in zip(cells, labels)
    ]


def _rounded(column: pd.Series, rows: np.ndarray) -> DataError:
    return DataError(
        f"The id {values.text_of(column.iloc[rows.argmax()])} in {values.first_row(column, rows)} "
        "has lost digits, as a long number does in a spreadsheet or a float, so different children "
        f"may share it. Export the ids again from their source, as text. {OR_TRUST}"
    )


def may_identify(header: Any) -> bool:
    """Whether a column's name is that of a site, or of a number within a household."""
    return names.bare(header) in names.SITE_NAMES | names.SIBLING_NAMES


def shared(records: Records, finding: str, column: Any) -> DataError:
    """The refusal of an id that needs `column` beside it."""
    ids = records.options.id
    fuller = [column, *ids] if names.bare(column) in names.SITE_NAMES else [*ids, column]
    return DataError(
        f"{finding} If these are different children, pass {spelled('id', fuller)}. {OR_TRUST}"
    )


def check_shared(records: Records) -> None:
    """Refuse an id that two sites or two siblings use, and note a child who merely moves."""
    for name, column in records.frame.items():
        if name in records.options.id or not may_identify(name):
            continue
        rows, visit = records.by_visit
        places = values.distinct(column)[0][rows]
        if (places < 0).any():
            rows, visit, places = rows[places >= 0], visit[places >= 0], places[places >= 0]
        child = records.child[rows]
        changes = np.flatnonzero((places[1:] != places[:-1]) & (child[1:] == child[:-1])) + 1
        if not len(changes):
            continue
        movers, moves = np.unique(child[changes], return_counts=True)
        # One move is a move and two a slip of the pen, but two children's visits interleave.
        at_once = changes[visit[changes] == visit[changes - 1]]
        several = np.union1d(movers[moves > 2], child[at_once])
        many = len(movers) > max(1, (child[-1] + 1) / 4)
        if names.bare(name) in names.SIBLING_NAMES or (many and not len(several)):
            several = movers
        if len(several) and not records.options.trust_values:
            own = rows[child == several[0]]
            finding = (
                f"The id {records.child_in(own[0])} is used with more than one {name} "
                f"({listing(column.iloc[own].unique())}; {len(several):,} such ids)."
            )
            raise shared(records, finding, name)
        records.mark("noted", f"{name} changes", rows[changes])


def note_letter_case(records: Records, firsts: np.ndarray) -> None:
    """Say so if ids differ only in case. `firsts` holds one row of each child."""
    for name in records.options.id:
        if records.frame[name].dtype.kind != "O":
            continue
        ids = pd.Index(records.frame[name].iloc[firsts].unique().tolist())
        if ids.inferred_type == "string" and not ids.str.casefold().is_unique:
            alike = listing(ids[ids.str.casefold().duplicated(keep=False)])
            records.notes.append(f"Ids that differ only in letter case were kept apart: {alike}.")

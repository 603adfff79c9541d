"""A table of cells as it was stored, and finding its header and its end among other rows."""

import io
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.data import limits, names, values
from jaxgrowth.data.options import ReadOptions, spelled
from jaxgrowth.errors import DataError, listing

SAMPLE_ROWS = 300
_FOOTER_ROWS = 10
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)


@dataclass(frozen=True)
class Stored:
    """A file on the disk, or the contents of one in an archive."""

    name: str
    contents: Path | bytes

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix.lower()

    def source(self) -> str | io.BytesIO:
        """What a library reads, from its start."""
        return io.BytesIO(self.contents) if isinstance(self.contents, bytes) else str(self.contents)

    def read_bytes(self) -> bytes:
        if isinstance(self.contents, bytes):
            return self.contents
        size, advice = self.contents.stat().st_size, "Save it as Parquet."
        limits.require_within(size, limits.MAX_TEXT_BYTES, self.name, "bytes", advice)
        return self.contents.read_bytes()


@dataclass(frozen=True)
class Table:
    """Cells as they were stored, indexed by the row number that the user would look for."""

    frame: pd.DataFrame
    typed: bool = True
    """Whether text is text on purpose. In CSV and Excel it may be numbers."""
    decimal: str | None = None
    labels: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)
    """By column, the name that Stata, SPSS or R gives each code. The frame holds the codes."""
    exact_below: Mapping[str, float] = field(default_factory=dict)
    """By column, the size from which the format rounds whole numbers, if less than a double's."""
    set_aside: dict[str, list[int]] = field(default_factory=dict)
    """The rows under the header that are not data, by reason."""
    notes: tuple[str, ...] = ()


def renumbered(frame: pd.DataFrame, start: int) -> pd.DataFrame:
    """A frame on the same data, whose columns can be replaced without touching `frame`."""
    frame = frame.copy(deep=False)
    frame.index = pd.RangeIndex(start, start + len(frame))
    return frame


def with_tidy_headers(table: Table) -> Table:
    short = [names.shown(header) for header in table.frame.columns]
    uses = Counter(short)
    table.frame.columns = [new if uses[new] == 1 else old for old, new in zip(table.frame, short)]
    return table


def as_text(cells: pd.DataFrame) -> list[list[str]]:
    rows = cells.to_numpy(dtype=object)
    return [["" if pd.isna(cell) else values.text_of(cell) for cell in row] for row in rows]


def find_header(rows: list[list[str]], options: ReadOptions) -> tuple[int, int]:
    """The position of the header among the first rows, and how many expected names it has."""
    filled = [sum(map(bool, row)) for row in rows]
    enough = np.median([count for count in filled if count] or [0]) * 0.75
    expected = names.expected_headers(options)
    matches = [len(expected.intersection(map(names.key, row))) for row in rows]
    best = max(range(len(rows)), key=lambda row: (filled[row] >= enough, matches[row]))
    return best, matches[best]


def only_best(matches: Mapping[str, int], file: str, kind: str, option: str) -> str:
    """The one of a file's several tables that has most of the expected columns."""
    if not matches:
        raise DataError(f"{file} holds no table.")
    name, *others = (name for name, count in matches.items() if count == max(matches.values()))
    if others:
        raise DataError(
            f"{file} has several {kind} that could hold the data: {listing([name, *others])}. "
            f"Choose one, as in {spelled(option, name)}."
        )
    return name


def under_header(body: pd.DataFrame, header: list[str]) -> Table:
    """Name the columns, leaving out those with neither a name nor a value."""
    titles = dict(enumerate(header))
    body = body[[column for column in body if titles.get(column) or body[column].notna().any()]]
    body.columns = [titles.get(column) or f"column {column + 1}" for column in body.columns]
    return Table(body, typed=False)


def without_other_rows(table: Table, keep_footer: bool) -> Table:
    """Set aside empty rows, and totals and footnotes at the end."""
    frame = table.frame
    empty = frame.iloc[:, :1].isna().all(axis=1)
    if empty.any():
        empty = frame.isna().all(axis=1)
    last = frame.tail(0 if keep_footer else _FOOTER_ROWS)
    footer = []
    for row, cells in reversed(list(zip(last.index, as_text(last)))):
        if filled := [cell for cell in cells if cell]:
            footnote = len(filled) == 1 < len(cells) and values.number(filled[0].lower()) is None
            if not (footnote or _SUMMARY.fullmatch(filled[0])):
                break
            footer.append(row)
    set_aside = {"empty row": frame.index[empty].tolist(), "total or footnote": footer}
    if not any(set_aside.values()):
        return table
    frame = frame[~empty].drop(index=footer)
    for position in range(frame.shape[1]):
        frame.isetitem(position, values.whole_as_integers(frame.iloc[:, position]))
    return replace(table, frame=frame, set_aside=set_aside)

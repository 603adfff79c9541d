"""Text files: CSV and its relatives, and what R's `write.table` writes."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from itertools import islice
from typing import Any

import pandas as pd

from jaxgrowth.data import limits, names, values
from jaxgrowth.data.files.frames import with_usual_types
from jaxgrowth.data.files.table import (
    SAMPLE_ROWS,
    Stored,
    Table,
    find_header,
    renumbered,
    under_header,
)
from jaxgrowth.data.options import DATE_ROLES, ReadOptions
from jaxgrowth.errors import DataError

_ENCODINGS = ["utf_16", "utf_8", "cp1252"]  # the last decodes nearly anything, so it comes last
_SEPARATORS = "\t;|, "
_ESCAPED_QUOTE = re.compile(rb'\\"[^,;|\t\r\n]')  # as R writes one, where others double it
_PLAIN_KINDS = ("integer", "floating", "string", "empty")
_COMMON_BLANKS = ["", "NA", "N/A", "NaN", "."]


def read(file: Stored, options: ReadOptions, verbatim: bool) -> Table:
    raw = file.read_bytes()
    encoding = _encoding(raw, file.name)

    def lines() -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(raw), encoding)

    if len(raw) > limits.MAX_ROWS:
        limits.require_rows(sum(1 for _ in lines()) - 1, file.name)
    start = list(islice(opened := lines(), SAMPLE_ROWS))
    escape = "\\" if b'"' in raw and _ESCAPED_QUOTE.search(raw) else None
    separator, rows = _split(start, escape, options, file.name)
    row, _ = find_header(rows, options)
    header, sample = rows[row], rows[row + 1 :]
    if _has_row_names(header, sample):
        header = ["", *header]
    width = max(map(len, [header, *sample]))
    decimal = options.decimal or values.decimal_mark({cell for cells in sample for cell in cells})
    text = (
        range(width) if verbatim or decimal == "comma" else _text_columns(header, sample, options)
    )

    def parse(as_text: Iterable[int]) -> pd.DataFrame:
        body = pd.read_csv(
            # pandas reads a path on all cores, but can lose a cell after an old Mac's line end.
            file.source() if opened.newlines in ("\n", "\r\n") else lines(),
            sep=separator,
            encoding=encoding,
            compression=None,
            escapechar=escape,
            names=range(width),
            dtype=dict.fromkeys(as_text, _text_type()),
            skiprows=row + 1,
            skip_blank_lines=False,
            skipinitialspace=any(" " in line for line in start),
            keep_default_na=False,
            na_values=[""] if verbatim else _COMMON_BLANKS,
        )
        return with_usual_types(body)

    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            body = parse(text)
        # Words among numbers, or TRUE and FALSE, are left as they were written.
        if mixed := [k for k in body if pd.api.types.infer_dtype(body[k]) not in _PLAIN_KINDS]:
            body = parse([*text, *mixed])
    except pd.errors.ParserError:
        _refuse_stray_quotes(lines(), separator, escape, len(header), file.name)
        raise
    if b'"' in raw and row + 1 + len(body) < sum(1 for _ in lines()):
        _refuse_stray_quotes(lines(), separator, escape, len(header), file.name)
    body = renumbered(body, row + 2)
    for position in range(len(header), width):
        if (surplus := body[position].notna()).any():
            raise DataError(
                f"Row {surplus.idxmax()} of {file.name} has more cells than the header. "
                f"Look for a stray {separator!r} in it."
            )
    return replace(under_header(body, header), decimal=decimal)


def _text_type() -> Any:
    """pandas parses Arrow's strings on all cores, and its own on one."""
    return pd.ArrowDtype(import_module("pyarrow").string()) if find_spec("pyarrow") else str


def _encoding(raw: bytes, name: str) -> str:
    from charset_normalizer import from_bytes

    texts = from_bytes(raw, cp_isolation=_ENCODINGS, threshold=1)
    encoding = min((text.encoding for text in texts), key=_ENCODINGS.index, default=None)
    if encoding is None:
        raise DataError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252.")
    return "utf_8_sig" if encoding == "utf_8" else encoding


def _split(
    lines: list[str], escape: str | None, options: ReadOptions, name: str
) -> tuple[str, list[list[str]]]:
    """The separator that gives even rows under the expected header, and those rows."""
    splits = {mark: list(_rows(lines, mark, escape)) for mark in _SEPARATORS}
    # How many rows have the commonest number of cells, of two or more.
    even = {
        mark: max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)
        for mark, rows in splits.items()
    }
    likely = [mark for mark in splits if even[mark] > max(even.values()) / 4]
    if not likely:
        _refuse_stray_quotes(lines, ",", escape, 2, name)
        raise DataError(f"{name} holds no table with commas, semicolons, tabs or spaces.")
    best = max(likely, key=lambda m: (find_header(splits[m], options)[1], m != " ", even[m]))
    return best, splits[best]


def _rows(lines: list[str], separator: str, escape: str | None) -> Iterator[list[str]]:
    with suppress(csv.Error):  # an open quote, which the wrong separator can also leave
        for row in csv.reader(lines, delimiter=separator, escapechar=escape, skipinitialspace=True):
            yield [values.text_of(cell) for cell in row]


def _has_row_names(header: list[str], sample: list[list[str]]) -> bool:
    """Whether each row begins with a name of its own, under no header, as R writes them."""
    rows = [row for row in sample if row]
    longer = all(len(row) == len(header) + 1 for row in rows) and any(row[-1] for row in rows)
    return longer and len({row[0] for row in rows}) == len(rows)


def _text_columns(header: list[str], sample: list[list[str]], options: ReadOptions) -> list[int]:
    """The columns to read as text: ids, dates, and those that begin with labels such as 007."""
    ids = [part for name in options.id for part in (name, *str(name).split(","))]
    labels = options.columns([*DATE_ROLES, "cluster"])
    keys = set(map(names.key, (*ids, *names.RECOGNISED["id"], *labels)))
    return [
        position
        for position, name in enumerate(header)
        if names.key(name) in keys
        or any(values.LABEL_LIKE.fullmatch(row[position]) for row in sample if position < len(row))
    ]


def _refuse_stray_quotes(
    lines: Iterable[str], separator: str, escape: str | None, width: int, name: str
) -> None:
    """Refuse a quote that swallows rows of data. A note may still run over several lines."""
    spanned: list[str] = []
    first = 1

    def refuse_if_data() -> None:
        for cells in (line.split(separator) for line in spanned[1:] if separator in spanned[0]):
            numbers = sum(any(map(str.isdigit, cell)) for cell in cells)
            if len(cells) >= width and numbers > 1 and spanned[0].count(separator) >= width - 1:
                raise DataError(
                    f'A quote (") on line {first} of {name} is not closed there, and would '
                    "swallow the rows after it. Remove it."
                )

    recorded = (spanned.append(line) or line for line in lines)  # type: ignore[func-returns-value]
    try:
        for _ in csv.reader(
            recorded, delimiter=separator, escapechar=escape, skipinitialspace=True
        ):
            refuse_if_data()
            first += len(spanned)
            spanned.clear()
    except csv.Error:  # the cell outgrew the module's limit
        refuse_if_data()

"""Files as tables of cells, each format through its library."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth import progress
from jaxgrowth.data import limits, names, values
from jaxgrowth.data.files.delimited import has_leading_zero, read_keeping_text
from jaxgrowth.data.files.extras import format_library
from jaxgrowth.data.options import DATE_ROLES, ReadOptions, is_path, spelled
from jaxgrowth.errors import DataError, JaxgrowthError, listing, unknown

_SAMPLE_ROWS = 300
_ENCODINGS = ["utf_16", "utf_8", "cp1252"]  # the last decodes nearly anything, so it comes last
_COMMON_BLANKS = ["", "NA", "N/A", "NaN", "."]
_FOOTER_ROWS = 10
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)
_READSTAT = {".dta": "dta", ".sav": "sav", ".zsav": "sav", ".sas7bdat": "sas7bdat", ".xpt": "xport"}


@dataclass(frozen=True)
class Table:
    """Cells as they were stored, indexed by the row number that the user would look for."""

    frame: pd.DataFrame
    typed: bool = True
    """Whether text is text on purpose. In CSV and Excel it may be numbers."""
    decimal: str | None = None
    set_aside: dict[str, list[int]] = field(default_factory=dict)
    """The rows under the header that are not data, by reason."""
    notes: tuple[str, ...] = ()


def read_table(source: Any, options: ReadOptions, *, verbatim: bool = False) -> Table:
    """A DataFrame or a file as a Table. With `verbatim`, CSV stays text and footers stay."""
    if isinstance(source, pd.DataFrame):
        limits.require_rows(len(source), "The table")
        if any(name is not None and name not in source.columns for name in source.index.names):
            return Table(source.reset_index(allow_duplicates=True))
        return Table(renumbered(source, 0))
    if not is_path(source):
        raise JaxgrowthError(f"Expected a path or a pandas DataFrame, not {type(source).__name__}.")
    path = Path(source).expanduser()
    if not path.exists():
        raise DataError(f"There is no file {path}.")
    progress.report(f"Reading {path.name}")
    try:
        table = _read_file(path, options, verbatim)
    except (JaxgrowthError, MemoryError):
        raise
    except Exception as error:  # each library has errors of its own for a damaged file
        raise DataError(f"Cannot read {path}: {str(error).strip()}") from error
    table = replace(table, frame=_with_tidy_headers(table.frame))
    return table if table.typed else _without_other_rows(table, keep_footer=verbatim)


def _read_file(path: Path, options: ReadOptions, verbatim: bool) -> Table:
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
        return _read_excel(path, options)
    if suffix in (".parquet", ".pq"):
        return _read_parquet(path)
    if suffix in _READSTAT:
        return _read_statistical(path)
    return _read_text(path, options, verbatim)


def renumbered(frame: pd.DataFrame, start: int) -> pd.DataFrame:
    """A frame on the same data, whose columns can be replaced without touching `frame`."""
    frame = frame.copy(deep=False)
    frame.index = pd.RangeIndex(start, start + len(frame))
    return frame


def _with_tidy_headers(frame: pd.DataFrame) -> pd.DataFrame:
    short = [names.shown(header) for header in frame.columns]
    uses = Counter(short)
    frame.columns = [new if uses[new] == 1 else old for old, new in zip(frame.columns, short)]
    return frame


def _read_parquet(path: Path) -> Table:
    parquet = format_library("pyarrow.parquet", path.suffix)
    with parquet.ParquetFile(path, pre_buffer=False) as file:
        limits.require_rows(file.metadata.num_rows, path.name)
        # Threads and read-ahead would nearly double the peak memory.
        frame = file.read(use_threads=False).to_pandas(split_blocks=True, self_destruct=True)
    return Table(renumbered(frame.reset_index() if any(frame.index.names) else frame, 1))


def _read_statistical(path: Path) -> Table:
    kind = _READSTAT[path.suffix.lower()]
    read = getattr(format_library("pyreadstat", path.suffix), f"read_{kind}")
    limits.require_rows(read(str(path), metadataonly=True)[1].number_rows or 0, path.name)
    labels = {"apply_value_formats": True, "formats_as_category": False}
    frame, _ = read(str(path), **(labels if kind in ("dta", "sav") else {}))
    return Table(renumbered(frame, 1))


def _read_excel(path: Path, options: ReadOptions) -> Table:
    format_library("python_calamine", path.suffix)
    with pd.ExcelFile(path, engine="calamine") as book:
        if options.sheet is not None and options.sheet not in book.sheet_names:
            raise DataError(unknown("sheet", options.sheet, book.sheet_names))
        chosen = book.sheet_names if options.sheet is None else [options.sheet]
        sheets = pd.read_excel(
            book, chosen, header=None, dtype=object, keep_default_na=False, na_values=[""]
        )
    headers = {
        name: _find_header(_as_text(cells.head(_SAMPLE_ROWS)), options)
        for name, cells in sheets.items()
        if not cells.empty
    }
    if not headers:
        raise DataError(f"{path.name} is empty.")
    most = max(matches for _, matches in headers.values())
    name, *others = (name for name, (_, matches) in headers.items() if matches == most)
    if others:
        raise DataError(
            f"{path.name} has several sheets that could hold the data: {listing([name, *others])}. "
            f"Choose one, as in {spelled('sheet', name)}."
        )
    cells, row = sheets[name], headers[name][0]
    body = renumbered(cells.iloc[row + 1 :].infer_objects(), row + 2)
    table = _under_header(body, _as_text(cells.iloc[[row]])[0])
    return replace(table, notes=(f"Read the sheet {name!r}.",) if len(headers) > 1 else ())


def _as_text(cells: pd.DataFrame) -> list[list[str]]:
    return [[values.text_of(cell) for cell in row] for row in cells.fillna("").to_numpy()]


def _read_text(path: Path, options: ReadOptions, verbatim: bool) -> Table:
    from charset_normalizer import from_bytes

    advice = "Save it as Parquet."
    limits.require_within(path.stat().st_size, limits.MAX_TEXT_BYTES, path.name, "bytes", advice)
    raw = path.read_bytes()
    if len(raw) > limits.MAX_ROWS:
        limits.require_rows(raw.count(b"\n") - 1, path.name)
    texts = from_bytes(raw, cp_isolation=_ENCODINGS, threshold=1)
    encoding = min((text.encoding for text in texts), key=_ENCODINGS.index, default=None)
    del texts  # they hold decoded copies of the file
    if encoding is None:
        raise DataError(f"{path.name} is not text in UTF-8, UTF-16 or Windows-1252.")
    lines = list(islice(io.TextIOWrapper(io.BytesIO(raw), encoding, newline=""), _SAMPLE_ROWS))
    separator, rows = max(
        (
            (mark, list(csv.reader(lines, delimiter=mark, skipinitialspace=True)))
            for mark in "\t;|,"
        ),
        key=lambda split: _regularity(split[1]),
    )
    if not _regularity(rows):
        raise DataError(f"{path.name} holds no table with commas, semicolons or tabs.")
    rows = [[values.text_of(cell) for cell in row] for row in rows]
    row, _ = _find_header(rows, options)
    header, sample = rows[row], rows[row + 1 :]
    width = max(map(len, rows[row:]))
    decimal = options.decimal or values.decimal_mark({cell for cells in sample for cell in cells})
    as_text = range(width) if verbatim or decimal == "comma" else _labels(header, sample, options)
    read = partial(
        pd.read_csv,
        path,
        sep=separator,
        encoding=encoding.replace("_", "-"),
        compression=None,
        names=range(width),
        skiprows=row + 1,
        skip_blank_lines=False,
        skipinitialspace=b" " in raw,
        keep_default_na=False,
        na_values=[""] if verbatim else _COMMON_BLANKS,
    )
    plain_digits = not verbatim and encoding != "utf_16" and not has_leading_zero(raw, separator)
    body = renumbered(read_keeping_text(read, as_text, sample, plain_digits), row + 2)
    for position in range(len(header), width):
        if (surplus := body[position].notna()).any():
            raise DataError(
                f"Row {surplus.idxmax()} of {path.name} has more cells than the header. "
                f"Look for a stray {separator!r} in it."
            )
    return replace(_under_header(body, header), decimal=decimal)


def _regularity(rows: list[list[str]]) -> int:
    """How many rows have the commonest number of cells, of two or more."""
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)


def _find_header(rows: list[list[str]], options: ReadOptions) -> tuple[int, int]:
    """The position of the header among the first rows, and how many expected names it has."""
    expected = names.expected_headers(options)
    filled = [sum(map(bool, row)) for row in rows]
    enough = np.median([count for count in filled if count] or [0]) * 0.75
    matches = [len(expected.intersection(map(names.key, row))) for row in rows]
    best = max(range(len(rows)), key=lambda row: (filled[row] >= enough, matches[row]))
    return best, matches[best]


def _labels(header: list[str], sample: list[list[str]], options: ReadOptions) -> list[int]:
    """The columns to read as text: ids, dates, and those that do not begin with plain numbers."""
    wanted = (*options.id, *names.RECOGNISED["id"], *options.named(DATE_ROLES).values())
    keys = set(map(names.key, wanted))
    return [
        position
        for position, name in enumerate(header)
        if names.key(name) in keys
        or any(
            values.LABEL_LIKE.fullmatch(cell) or values.number(cell.lower()) is None
            for cell in {row[position] for row in sample if position < len(row)}
        )
    ]


def _under_header(body: pd.DataFrame, header: list[str]) -> Table:
    """Name the columns, leaving out those with neither a name nor a value."""
    titles = dict(enumerate(header))
    body = body[[column for column in body if titles.get(column) or body[column].notna().any()]]
    body.columns = [titles.get(column) or f"column {column + 1}" for column in body.columns]
    return Table(body, typed=False)


def _without_other_rows(table: Table, keep_footer: bool) -> Table:
    """Set aside empty rows, and totals and footnotes at the end."""
    frame = table.frame
    empty = frame.iloc[:, :1].isna().all(axis=1)
    if empty.any():
        empty = frame.isna().all(axis=1)
    last = frame.tail(0 if keep_footer else _FOOTER_ROWS).astype(object)
    footer = []
    for row, cells in reversed(list(zip(last.index, _as_text(last)))):
        if filled := [cell for cell in cells if cell]:
            footnote = len(filled) == 1 < len(cells) and values.number(filled[0].lower()) is None
            if not (footnote or _SUMMARY.fullmatch(filled[0])):
                break
            footer.append(row)
    set_aside = {"empty row": frame.index[empty].tolist(), "total or footnote": footer}
    if not any(set_aside.values()):
        return table
    frame = frame[~empty].drop(index=footer)
    for position, dtype in enumerate(frame.dtypes):
        column = frame.iloc[:, position]
        if dtype == "category":
            column = column.cat.remove_unused_categories()
        frame.isetitem(position, values.whole_as_integers(column))
    return replace(table, frame=frame, set_aside=set_aside)

"""Writing a table so that it is whole or absent, and its text stays text in a spreadsheet."""

import math
import re
from collections.abc import Iterable
from numbers import Real
from pathlib import Path
from typing import IO, Any

import pandas as pd

from jaxgrowth.data.files.extras import format_library
from jaxgrowth.data.limits import require_within
from jaxgrowth.errors import require_choice
from jaxgrowth.files import PathLike, atomic_output, check_output

_EXCEL_ROWS = 1_048_575
_LONG = 10**11  # a spreadsheet shows such a number with an exponent, and rounds it past 15 digits
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_HARMLESS = re.compile(r"\s*([+-]?[\d.,]+([eE][+-]?\d+)?|-+)\s*")
_LIBRARIES = {".csv": None, ".tsv": None, ".xlsx": "openpyxl", ".parquet": "pyarrow"}


def check_table_output(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> Path:
    """Refuse, before any long work, a destination that `write_table` would refuse."""
    target = check_output(path, inputs)
    suffix = target.suffix.lower()
    require_choice("output format", suffix, _LIBRARIES)
    if library := _LIBRARIES[suffix]:
        format_library(library, suffix)
    return target


def write_table(
    frame: pd.DataFrame, path: PathLike, inputs: Iterable[PathLike | None] = ()
) -> None:
    """Write CSV, TSV, Excel or Parquet, by the suffix, and never over one of `inputs`.

    A named index becomes the first columns; an unnamed one is left out.
    """
    target = check_table_output(path, inputs)
    suffix = target.suffix.lower()
    with atomic_output(target) as partial:
        if suffix == ".xlsx":
            _write_excel(_flat(frame), partial)
        elif suffix == ".parquet":
            _write_parquet(_flat(frame), partial)
        else:
            write_csv(frame, partial, "\t" if suffix == ".tsv" else ",")


def write_csv(frame: pd.DataFrame, target: Path | IO[str], separator: str = ",") -> None:
    """Write CSV to a file or a stream, with an apostrophe before text that looks like a formula."""
    safe = _flat(frame).rename(columns=_defused)
    for position, dtype in enumerate(safe.dtypes):
        if dtype.kind == "O":
            column = safe.iloc[:, position]
            if any(_defused(text) != text for text in column.dropna().unique()):
                safe.isetitem(position, column.astype(object).map(_defused))
    # With CRLF as the line ending, a cell that holds either character is quoted.
    safe.to_csv(target, index=False, sep=separator, lineterminator="\r\n")


def _flat(frame: pd.DataFrame) -> pd.DataFrame:
    named = any(name is not None and name not in frame.columns for name in frame.index.names)
    return frame.reset_index(drop=not named)


def _defused(cell: Any) -> Any:
    risky = isinstance(cell, str) and _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell)
    return f"'{cell}" if risky else cell


def _write_parquet(frame: pd.DataFrame, path: Path) -> None:
    mixed = [
        name
        for name, column in frame.items()
        if column.dtype == object and pd.api.types.infer_dtype(column).startswith("mixed")
    ]
    frame.astype(dict.fromkeys(mixed, "string")).to_parquet(path, index=False)


def _write_excel(frame: pd.DataFrame, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    require_within(len(frame), _EXCEL_ROWS, "The sheet", "rows", "Write CSV or Parquet instead.")
    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        if isinstance(value, Real) and _LONG <= abs(float(value)) < math.inf and value % 1 == 0:
            value = str(int(value))  # type: ignore[call-overload]
        if isinstance(value, str):
            text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", value))
            text.data_type = "s"  # openpyxl would make a formula of "=..."
            return text
        if pd.isna(value):
            return None
        return value.isoformat() if getattr(value, "tzinfo", None) else value

    sheet.append([cell(str(name)) for name in frame.columns])
    for row in frame.itertuples(index=False, name=None):
        sheet.append([cell(value) for value in row])
    book.save(path)

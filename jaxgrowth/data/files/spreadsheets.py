"""Excel and OpenDocument workbooks."""

from dataclasses import replace

import pandas as pd

from jaxgrowth.data.files.extras import format_library
from jaxgrowth.data.files.table import (
    SAMPLE_ROWS,
    Stored,
    Table,
    as_text,
    find_header,
    only_best,
    renumbered,
    under_header,
)
from jaxgrowth.data.options import ReadOptions
from jaxgrowth.errors import DataError, unknown

EXACT_BELOW = 10**15
"""A spreadsheet keeps 15 digits of a number."""


def read(file: Stored, options: ReadOptions) -> Table:
    format_library("python_calamine", file.suffix)
    with pd.ExcelFile(file.source(), engine="calamine") as book:
        if options.sheet is not None and options.sheet not in book.sheet_names:
            raise DataError(unknown("sheet", options.sheet, book.sheet_names))
        chosen = book.sheet_names if options.sheet is None else [options.sheet]
        sheets = pd.read_excel(
            book, chosen, header=None, dtype=object, keep_default_na=False, na_values=[""]
        )
    headers = {
        name: find_header(as_text(cells.head(SAMPLE_ROWS)), options)
        for name, cells in sheets.items()
        if not cells.empty
    }
    matches = {name: count for name, (_, count) in headers.items()}
    name = only_best(matches, file.name, "sheets", "sheet")
    cells, row = sheets[name], headers[name][0]
    body = renumbered(cells.iloc[row + 1 :].infer_objects(), row + 2)
    table = under_header(body, as_text(cells.iloc[[row]])[0])
    return replace(
        table,
        exact_below=dict.fromkeys(table.frame.columns, EXACT_BELOW),
        notes=(f"Read the sheet {name!r}.",) if len(headers) > 1 else (),
    )

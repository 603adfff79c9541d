"""Stata, SPSS and SAS files: their codes, the labels that name them, and their dates."""

import re
from datetime import date

import numpy as np
import pandas as pd

from jaxgrowth.data import limits, values
from jaxgrowth.data.files.extras import format_library
from jaxgrowth.data.files.table import Stored, Table, renumbered
from jaxgrowth.data.options import ReadOptions

KINDS = {
    ".dta": "dta",
    ".sav": "sav",
    ".zsav": "sav",
    ".por": "por",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
}
_DAY = 86_400
_SAS = [
    (r"DATETIME|DATEAMPM|MDYAMPM|DT|NLDATM|EURDFDT|(E|B|IS)8601(D[NTXZ]|LX)", 1960, _DAY),
    (
        r"DATE|DDMMYY|MMDDYY|YYMM|MMYY|YYMON|YYQ|YYWEEK|MONYY|(E|B|IS)8601DA|WEEKDA|WEEK[UVW]|WORDDAT"
        r"|JUL|NLDATE|EURDF|DAY|DOWNAME|MONNAME|MONTH|QTR|YEAR",
        1960,
        1,
    ),
]
_SPSS = [(r"[AEJS]?DATE|YMDHMS|MOYR|QYR|WKYR", 1582, _DAY)]
_DATE_FORMATS = {
    "dta": [(r"%-?t?d", 1960, 1), (r"%-?t[cC]", 1960, 1000 * _DAY)],
    **dict.fromkeys(["sav", "por"], _SPSS),
    **dict.fromkeys(["sas7bdat", "xport"], _SAS),
}
"""How each family of date formats begins, its calendar's first year, and its counts in a day."""
_FIRST_DAYS = {1960: date(1960, 1, 1), 1582: date(1582, 10, 14)}


def read(file: Stored, options: ReadOptions) -> Table:
    kind = KINDS[file.suffix]
    reader = getattr(format_library("pyreadstat", file.suffix), f"read_{kind}")
    limits.require_rows(reader(file.source(), metadataonly=True)[1].number_rows or 0, file.name)
    # pyreadstat converts the dates of a few formats only, and would leave the rest as counts.
    frame, about = reader(file.source(), disable_datetime_conversion=True)
    single = [name for name, stored in about.readstat_variable_types.items() if stored == "float"]
    for name, column in frame.items():
        if about.readstat_variable_types[name] == "string":
            continue
        column = column.astype(float)  # integers with gaps arrive as objects
        shown = about.original_variable_types.get(name) or ""
        calendar = next(
            (rest for form, *rest in _DATE_FORMATS[kind] if re.match(form, shown)), None
        )
        if calendar:
            frame[name] = values.dates_from_days(column / calendar[1], _FIRST_DAYS[calendar[0]])
        else:
            frame[name] = values.whole_as_integers(_as_typed(column) if name in single else column)
    return Table(
        renumbered(frame, 1),
        labels=about.variable_value_labels,
        exact_below=dict.fromkeys(single, 2**24),
    )


def _as_typed(column: pd.Series) -> pd.Series:
    """Single-precision numbers as they were typed: 75.7, and not 75.69999695."""
    stored, codes = np.unique(column.to_numpy(np.float32), return_inverse=True)
    return pd.Series(stored.astype(str).astype(float)[codes], column.index)

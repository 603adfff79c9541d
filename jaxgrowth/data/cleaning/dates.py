"""Ages from dates, in their usual spellings."""

import calendar
import re
from datetime import date

import numpy as np
import pandas as pd

from jaxgrowth.data.options import spelled
from jaxgrowth.data.values import NO_VALUE, distinct, first_row, text_of
from jaxgrowth.errors import DataError

_ORDERS = ("dmy", "mdy", "ymd")
_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    name[:size]: month for month, name in enumerate(_NAMES.split(), 1) for size in (3, 4, len(name))
}
_LONGEST_STUDY_DAYS = 20 * 365
_TIME = re.compile(r"[ t:,]+\d{1,2}:\d\d.*$")
_DECORATION = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|\bof\b")
_DAY_COUNT = re.compile(r"\d{5}(\.\d+)?")


def days_between(birth: pd.Series, visit: pd.Series, order: str | None) -> np.ndarray:
    """Whole days from birth to each visit, with NaN where either date is missing."""
    columns = [_Dates(birth), _Dates(visit)]
    if columns[0].counted != columns[1].counted:
        counted = birth if columns[0].counted else visit
        raise DataError(
            f"Column {counted.name!r} holds day counts, which Excel starts in 1900 and SAS and "
            "Stata in 1960. Format it as dates and save the file again."
        )
    start, end = (dates.days(order) for dates in columns)
    return end - start


class _Dates:
    """A column's distinct cells, to be read in one order of day, month and year."""

    def __init__(self, column: pd.Series) -> None:
        self.column = column
        self.codes, cells = distinct(
            column.dt.tz_localize(None).dt.floor("D") if column.dtype.kind == "M" else column
        )
        self.texts = [_TIME.sub("", text_of(cell).lower()) for cell in cells]
        known = [text for text in self.texts if text not in NO_VALUE]
        self.counted = bool(known) and all(map(_DAY_COUNT.fullmatch, known))

    def days(self, order: str | None) -> np.ndarray:
        """Each row's date as a number of days, if only one reading fits the whole column."""
        readings = {name: self._reading(name) for name in ([order] if order else _ORDERS)}
        best = min(readings.values(), key=lambda days: np.isinf(days).sum())
        if np.isinf(best).any():
            text, place = self._first(np.isinf(best))
            raise DataError(
                f"{text!r} in {place} is not a date like the others. Correct it or, if it means "
                f"missing, pass {spelled('missing', [text])}."
            )
        possible = {name: days for name, days in readings.items() if not np.isinf(days).any()}
        if len(possible) > 1 and _span(possible.get("ymd", best)) > _LONGEST_STUDY_DAYS:
            possible.pop("ymd", None)  # days of the month, read as years
            best = next(iter(possible.values()))
        differs = np.ptp(list(possible.values()), axis=0) > 0
        if differs.any():
            text, place = self._first(differs)
            choices = " or ".join(spelled("date_order", name) for name in possible)
            raise DataError(
                f"Dates such as {text!r} in {place} are ambiguous: nothing shows whether the day "
                f"or the month comes first. Pass {choices}."
            )
        return best[self.codes]

    def _first(self, cells: np.ndarray) -> tuple[str, str]:
        rows = cells[self.codes]
        return text_of(self.column.iloc[rows.argmax()]), first_row(self.column, rows)

    def _reading(self, order: str) -> np.ndarray:
        days = {text: self._day(text, order) for text in set(self.texts)}
        return np.array([*(days[text] for text in self.texts), np.nan])

    def _day(self, text: str, order: str) -> float:
        if text in NO_VALUE:
            return np.nan
        return np.floor(float(text)) if self.counted else _ordinal(text, order)


def _span(days: np.ndarray) -> float:
    return np.fmax.reduce(days) - np.fmin.reduce(days)


def _ordinal(text: str, order: str) -> float:
    """The day that `text` names when read in `order`, or infinity if it names none."""
    parts = re.findall(r"\d+|[^\W\d_]+", _DECORATION.sub("", text))
    if len(parts) == 1 and len(digits := parts[0]) == 8:
        cuts = (4, 6) if order == "ymd" else (2, 4)
        parts = [digits[: cuts[0]], digits[cuts[0] : cuts[1]], digits[cuts[1] :]]
    if len(parts) != 3:
        return np.inf
    if len(parts[0]) == 4 and parts[0].isdigit():
        order = "ymd"
    elif parts[0] in _MONTHS or parts[1] in _MONTHS:
        order = "mdy" if parts[0] in _MONTHS else "dmy"
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    month = str(_MONTHS.get(month, month))
    if not (year + month + day).isdecimal() or len(year) not in (2, 4) or len(day + month) > 4:
        return np.inf
    full_year = int(year)
    if len(year) == 2:  # the latest such year that is not in the future
        full_year = date.today().year - (date.today().year - full_year) % 100
    if not (1800 < full_year < 2200 and 1 <= int(month) <= 12):
        return np.inf
    if not 1 <= int(day) <= calendar.monthrange(full_year, int(month))[1]:
        return np.inf
    return date(full_year, int(month), int(day)).toordinal()

"""Dates in their usual spellings, as numbers of days."""

from datetime import date

import numpy as np
import pandas as pd

from jaxgrowth.data.options import ReadOptions, spelled
from jaxgrowth.data.values import NO_VALUE, distinct, first_row, text_of
from jaxgrowth.errors import DataError

_PLAIN_FORMATS = ["%Y %m %d", "%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y", "%Y %b %d", "%Y%j"]
"""Of dates whose parts have been set one space apart. These need no order to be given."""
_FORMATS = {
    "dmy": ["%d %m %Y", "%d %m %y", "%d%m%Y"],
    "mdy": ["%m %d %Y", "%m %d %y", "%m%d%Y"],
    "ymd": ["%y %m %d", "%Y%m%d"],
}
_DIGITS = {"%Y%j": 7, "%d%m%Y": 8, "%m%d%Y": 8, "%Y%m%d": 8}
_TIME = r"(?:[ :,]+|(?<=\d)t)\d{1,2}:\d\d.*$"
_DECORATION = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|\bof\b"
_MONTHS = "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
_MONTHS += "|sep(?:tember|t)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
_COUNTS_A_DAY = {5: 1, 10: 86_400, 11: 86_400, 13: 86_400_000}
"""By the digits of a date that was exported as a number: days, seconds or milliseconds."""
_LONGEST_STUDY_DAYS = 20 * 365


def birth_and_visit(
    birth: pd.Series, visit: pd.Series, options: ReadOptions
) -> tuple[np.ndarray, np.ndarray]:
    """Two columns of dates as whole days on one calendar, with NaN where they are missing."""
    columns = _Dates(birth), _Dates(visit)
    if columns[0].digits != columns[1].digits:
        counted = birth if columns[0].digits else visit
        raise DataError(
            f"Column {counted.name!r} holds day counts or seconds, which Excel starts in 1900, SAS "
            "and Stata in 1960 and SPSS in 1582. Format it as dates and save the file again."
        )
    half_converted = _half_converted(*columns)
    if half_converted and options.converted_dates is None:
        text, place = half_converted[0].first(half_converted[0].swappable)
        raise DataError(
            f"A spreadsheet seems to have converted only the dates that it could read in its own "
            f"order, and swapped their day and month: {text!r} in {place} is among dates left as "
            f"text. Pass {spelled('converted_dates', 'swap')} to swap them back, or "
            f"{spelled('converted_dates', 'keep')} if they are right."
        )
    if options.converted_dates == "swap":
        for dates in half_converted:
            dates.swap()
    return columns[0].days(options.date_order), columns[1].days(options.date_order)


class _Dates:
    """A column's distinct cells, to be read in one order of day, month and year."""

    def __init__(self, column: pd.Series) -> None:
        self.column = column
        self.codes, cells = distinct(
            column.dt.tz_localize(None).dt.floor("D") if column.dtype.kind == "M" else column
        )
        texts = pd.Series([text_of(cell).lower() for cell in cells], dtype=object)
        merged, texts = pd.factorize(texts.str.replace(_TIME, "", regex=True))
        self.codes, texts = np.append(merged, -1)[self.codes], pd.Series(texts, dtype=object)
        self.known = ~texts.isin(NO_VALUE).to_numpy()
        sizes = set(texts[self.known].str.extract(r"^(\d+)(?:\.\d+)?$")[0].fillna("").map(len))
        self.digits = sizes.pop() if len(sizes) == 1 and sizes <= _COUNTS_A_DAY.keys() else 0
        self.texts = texts if self.digits else _spaced(texts)
        self.plain = _parsed(self.texts, _PLAIN_FORMATS)

    @property
    def swappable(self) -> np.ndarray:
        """Which plain dates would be other dates with their day and month swapped."""
        return ((self.plain.dt.day <= 12) & (self.plain.dt.day != self.plain.dt.month)).to_numpy()

    @property
    def left_as_text(self) -> pd.DataFrame:
        """The first two numbers of the dates that need an order."""
        return self.texts.str.extract(r"^(\d\d?) (\d\d?) \d+$").dropna().astype(int)

    def swap(self) -> None:
        swapped = _parsed(self.plain.dt.strftime("%Y %d %m").fillna(""), ["%Y %m %d"])
        self.plain = self.plain.mask(self.swappable, swapped)

    def days(self, order: str | None) -> np.ndarray:
        """Each row's date as a number of days, if only one reading fits the whole column."""
        if self.digits:
            counts = np.append(self.texts.where(self.known).astype(float), np.nan)
            return np.floor(counts / _COUNTS_A_DAY[self.digits])[self.codes]
        readings = {name: self._reading(name) for name in ([order] if order else _FORMATS)}
        best = min(readings.values(), key=lambda days: np.isinf(days).sum())
        if np.isinf(best).any():
            text, place = self.first(np.isinf(best))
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
            text, place = self.first(differs)
            choices = " or ".join(spelled("date_order", name) for name in possible)
            raise DataError(
                f"Dates such as {text!r} in {place} are ambiguous: nothing shows whether the day "
                f"or the month comes first. Pass {choices}."
            )
        return np.append(best, np.nan)[self.codes]

    def first(self, cells: np.ndarray) -> tuple[str, str]:
        """The text and the place of the first row that has one of these distinct cells."""
        rows = np.append(cells, False)[self.codes]
        return text_of(self.column.iloc[rows.argmax()]), first_row(self.column, rows)

    def _reading(self, order: str) -> np.ndarray:
        """Each cell's day in this order, or infinity if it names none."""
        dates = self.plain.fillna(_parsed(self.texts, _FORMATS[order]))
        days = (dates - pd.Timestamp(0).as_unit("s")).dt.days.to_numpy(dtype=float)
        return np.where(self.known & np.isnan(days), np.inf, days)


def _half_converted(*columns: _Dates) -> list[_Dates]:
    """The columns whose plain dates seem to be misread text.

    A spreadsheet that expects the month first converts 10/03/2021 wrongly, and leaves 20/03/2021 as
    text. So its dates never pass the 12th, where three in five true ones do.
    """
    text = pd.concat([dates.left_as_text for dates in columns])
    unreadable = len(text) > 0 and (text.max(axis=1) > 12).all()
    return [
        dates
        for dates in columns
        if (unreadable or len(dates.left_as_text))
        and dates.swappable.any()
        and (dates.plain.dropna().dt.day <= 12).mean() > 0.75
    ]


def _spaced(texts: pd.Series) -> pd.Series:
    """Dates as three parts with single spaces, and with months' names cut to three letters."""
    texts = texts.str.replace(_DECORATION, "", regex=True)
    texts = texts.str.replace(_MONTHS, lambda month: f" {month[0][:3]} ", regex=True)
    return texts.str.replace(r"[\W_]+", " ", regex=True).str.strip()


def _parsed(texts: pd.Series, formats: list[str]) -> pd.Series:
    """Each text by the first format that fits it."""
    dates = pd.Series(pd.NaT, texts.index, dtype="datetime64[s]")
    for form in formats:
        fitting = texts.where(texts.str.len() == _DIGITS[form]) if form in _DIGITS else texts
        read = pd.to_datetime(fitting, format=form, errors="coerce").astype("datetime64[s]")
        if "%y" in form:  # the latest such year that is not in the future
            read = read.mask(read.dt.year > date.today().year, read - pd.DateOffset(years=100))
        dates = dates.fillna(read.where(read.dt.year.between(1801, 2199)))
    return dates


def _span(days: np.ndarray) -> float:
    return np.fmax.reduce(days, initial=-np.inf) - np.fmin.reduce(days, initial=np.inf)

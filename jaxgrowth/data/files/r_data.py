"""R's .rds and .RData files. They are parsed, and nothing in them is run."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
from dateutil import tz

from jaxgrowth.data import limits, values
from jaxgrowth.data.files.extras import format_library
from jaxgrowth.data.files.table import Stored, Table, find_header, only_best, renumbered
from jaxgrowth.data.options import ReadOptions
from jaxgrowth.errors import DataError, unknown

_FIRST_DAY = date(1970, 1, 1)
_UNITS = {"secs": "s", "mins": "m", "hours": "h", "days": "D", "weeks": "W"}


def read(file: Stored, options: ReadOptions) -> Table:
    rdata = format_library("rdata", file.suffix)
    classes = rdata.conversion.DEFAULT_CLASS_MAP | _CLASSES

    def convert(item: Any) -> Any:
        return rdata.conversion.convert(item, constructor_dict=classes, default_encoding="utf_8")

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="rdata")  # of each class that it passes over
        saved = rdata.parser.parse_data(file.read_bytes(), extension=file.suffix).object
        # Only data frames are converted: a workspace also holds functions and fitted models.
        tables = {
            convert(tag) if tag else file.name: convert(item)
            for tag, item in _items(saved)
            if item.info.type.name == "VEC"
            and item.info.object
            and "data.frame" in convert(item.attributes)["class"]
        }
    if options.sheet is not None and options.sheet not in tables:
        raise DataError(unknown("data frame", options.sheet, tables))
    matches = {name: find_header([list(t.frame)], options)[1] for name, t in tables.items()}
    name = options.sheet or only_best(matches, file.name, "data frames", "sheet")
    limits.require_rows(len(tables[name].frame), file.name)
    return replace(tables[name], notes=(f"Read the data frame {name!r}.",) * (len(tables) > 1))


def _items(saved: Any) -> Iterator[tuple[Any, Any]]:
    """The name and value of each object of a workspace, or the one object of an .rds file."""
    if saved.info.type.name != "LIST":
        yield None, saved
    while saved.info.type.name == "LIST":
        yield saved.tag, saved.value[0]
        saved = saved.value[1]


def _data_frame(columns: Mapping[str, Any], attributes: Mapping[str, Any]) -> Table:
    cells, labels = {}, {}
    for name, column in columns.items():
        if isinstance(column, tuple):
            column, labels[str(name)] = column
        if isinstance(column, pd.Series | pd.Categorical):
            cells[str(name)] = pd.Series(column)
        elif np.shape(column)[1:] in ((), (1,)) and hasattr(column, "dtype"):  # as `scale` leaves
            cells[str(name)] = _vector(column)
    return Table(renumbered(pd.DataFrame(cells), 1), labels=labels)


def _vector(stored: Any) -> pd.Series:
    """An R vector without its names, and with NA as pandas has it."""
    column = pd.Series(np.ma.ravel(getattr(stored, "values", stored)))
    # R's NA is a NaN that signals, which would make NumPy warn at each use.
    return values.whole_as_integers(column.mask(column.isna())).infer_objects()


def _times(seconds: Any, attributes: Mapping[str, Any]) -> pd.Series:
    times = values.dates_from_days(_vector(seconds) / 86_400, _FIRST_DAY).dt.tz_localize("UTC")
    # A time with no zone is shown by R in the reader's own, so that is where its date falls.
    zone = str(attributes.get("tzone", [""])[0]) or tz.tzlocal()
    return times.dt.tz_convert(zone).dt.tz_localize(None)


def _long_integers(stored: Any, attributes: Mapping[str, Any]) -> pd.Series:
    """bit64's integers, which R keeps in the bits of doubles."""
    whole = np.asarray(stored, dtype=float).view(np.int64)
    return pd.Series(pd.arrays.IntegerArray(whole, whole == np.iinfo(np.int64).min))


def _labelled(stored: Any, attributes: Mapping[str, Any]) -> tuple[pd.Series, dict[Any, str]]:
    """haven's copy of a Stata or SPSS column: the codes, and their labels."""
    column, named = _vector(stored), attributes.get("labels")
    column = column.mask(column.isin(np.ravel(attributes.get("na_values", []))))
    if "na_range" in attributes:
        column = column.mask(column.between(*np.ravel(attributes["na_range"])))
    if named is None or not hasattr(named, "coords"):
        return column, {}
    return column, dict(zip(named.values.tolist(), named.coords[named.dims[0]].values.tolist()))


_CLASSES = {
    "data.frame": _data_frame,
    "Date": lambda days, _: values.dates_from_days(_vector(days), _FIRST_DAY),
    "POSIXct": _times,
    "difftime": lambda spans, about: pd.to_timedelta(_vector(spans), _UNITS[about["units"][0]]),
    "integer64": _long_integers,
    "haven_labelled": _labelled,
}

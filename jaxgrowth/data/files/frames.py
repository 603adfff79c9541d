"""pandas, Polars and Arrow frames, and Arrow's files, with every number kept a number."""

from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.data import limits, values
from jaxgrowth.data.files.extras import format_library
from jaxgrowth.data.files.table import Stored, Table, renumbered
from jaxgrowth.data.options import ReadOptions
from jaxgrowth.errors import JaxgrowthError

R_MISSING = -(2**31)  # how reticulate hands over an NA among integers


def from_frame(source: Any) -> Table:
    """A frame's columns and named index, on rows numbered from 0."""
    if isinstance(source, pd.DataFrame):
        limits.require_rows(len(source), "The table")
        return _table(source, 0)
    if not hasattr(type(source), "__arrow_c_stream__") or isinstance(source, pd.Series):
        raise JaxgrowthError(
            f"Expected a path, or a pandas, Polars or Arrow frame, not {type(source).__name__}."
            + " Call its collect() first." * hasattr(source, "collect")
        )
    table = format_library("pyarrow", "Polars and Arrow").table(source)
    limits.require_rows(table.num_rows, "The table")
    frame = _from_arrow(table)
    if type(source).__module__.startswith("polars"):
        # Only an Enum has an order. That of a Categorical is an accident of the rows' order.
        for name, column in frame.select_dtypes("category").items():
            if type(source.schema[name]).__name__ != "Enum":
                frame[name] = column.cat.reorder_categories(sorted(column.cat.categories))
    return _table(frame, 0)


def read_parquet(file: Stored, options: ReadOptions) -> Table:
    parquet = format_library("pyarrow.parquet", file.suffix)
    with parquet.ParquetFile(file.source(), pre_buffer=False) as opened:
        limits.require_rows(opened.metadata.num_rows, file.name)
        # Threads and read-ahead would nearly double the peak memory.
        return _table(_from_arrow(opened.read(use_threads=False), self_destruct=True), 1)


def read_feather(file: Stored, options: ReadOptions) -> Table:
    table = format_library("pyarrow.feather", file.suffix).read_table(file.source())
    limits.require_rows(table.num_rows, file.name)
    return _table(_from_arrow(table), 1)


def _from_arrow(table: Any, **conversion: Any) -> pd.DataFrame:
    import pyarrow as pa

    # Left alone, integers with gaps would become floats, which round long ids.
    exact = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    gapped = {column.type for column in table.columns if column.null_count}
    kinds = {kind: dtype for kind, dtype in exact.items() if kind in gapped}
    return table.to_pandas(split_blocks=True, types_mapper=kinds.get, **conversion)


def _table(frame: pd.DataFrame, first_row: int) -> Table:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    frame = with_usual_types(renumbered(frame, first_row))
    for position, dtype in enumerate(frame.dtypes):
        if dtype == "object":
            frame.isetitem(position, _boxed_as_numbers(frame.iloc[:, position]))
        elif dtype == "int32" and (missing := frame.iloc[:, position] == R_MISSING).any():
            frame.isetitem(position, frame.iloc[:, position].astype("Int32").mask(missing).array)
    return Table(frame)


def with_usual_types(frame: pd.DataFrame) -> pd.DataFrame:
    """Give the columns that have Arrow's types the ones that pandas would choose."""
    for position, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.ArrowDtype):
            import pyarrow as pa

            cells = pa.table({"cells": frame.iloc[:, position].array})
            frame.isetitem(position, _from_arrow(cells)["cells"].array)
    return frame


def _boxed_as_numbers(column: pd.Series) -> pd.Series:
    """Decimals, and other numbers held as Python objects, as floats or exact integers."""
    kind = pd.api.types.infer_dtype(column)
    if kind not in ("decimal", "integer", "floating", "mixed-integer-float"):
        return column
    codes, cells = values.distinct(column)
    if not all(float(cell).is_integer() and not isinstance(cell, float) for cell in cells):
        return pd.Series(np.array([*map(float, cells), np.nan])[codes], column.index)
    whole: list[Any] = [int(cell) for cell in cells]
    if max(map(abs, whole), default=0) >= 2**63:
        return values.relabelled(column, codes, cells, [*map(str, whole)], keep_categories=False)
    return values.integers(whole, codes, column)

"""A file or a frame as a Table: which reader takes it, once it is out of its archive."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO, Any

from jaxgrowth import progress
from jaxgrowth.data import limits
from jaxgrowth.data.files import delimited, frames, r_data, spreadsheets, statistical
from jaxgrowth.data.files.table import (
    Stored,
    Table,
    only_best,
    with_tidy_headers,
    without_other_rows,
)
from jaxgrowth.data.options import ReadOptions, is_path
from jaxgrowth.errors import DataError, JaxgrowthError, unknown

_READERS: dict[str, Callable[[Stored, ReadOptions], Table]] = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], spreadsheets.read),
    **dict.fromkeys([".parquet", ".pq"], frames.read_parquet),
    **dict.fromkeys([".feather", ".arrow"], frames.read_feather),
    **dict.fromkeys(statistical.KINDS, statistical.read),
    **dict.fromkeys([".rds", ".rdata", ".rda"], r_data.read),
}
_COMPRESSED: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_PIECE = 2**24


def read_table(source: Any, options: ReadOptions, *, verbatim: bool = False) -> Table:
    """A frame or a file as a Table. With `verbatim`, CSV stays text and footers stay."""
    if not is_path(source):
        return frames.from_frame(source)
    path = Path(source).expanduser()
    if not path.exists():
        raise DataError(f"There is no file {path}.")
    progress.report(f"Reading {path.name}")
    try:
        file, notes = _unpacked(path, options)
        if reader := _READERS.get(file.suffix):
            table = reader(file, options)
        else:
            table = delimited.read(file, options, verbatim)
    except (JaxgrowthError, MemoryError):
        raise
    except Exception as error:  # each library has errors of its own for a damaged file
        cause = str(error).strip() or "it is damaged, or not of this format"
        raise DataError(f"Cannot read {path}: {cause}") from error
    table = with_tidy_headers(replace(table, notes=(*notes, *table.notes)))
    return table if table.typed else without_other_rows(table, keep_footer=verbatim)


def _unpacked(path: Path, options: ReadOptions) -> tuple[Stored, list[str]]:
    """The file itself, or else the one inside it, which is kept in memory and off the disk."""
    suffix = path.suffix.lower()
    if suffix in _COMPRESSED:
        with _COMPRESSED[suffix](path) as stream:
            return Stored(path.stem, _contents(stream, path)), []
    if suffix != ".zip":
        return Stored(path.name, path), []
    with zipfile.ZipFile(path) as archive:
        members = [
            item.filename
            for item in archive.infolist()
            if not item.is_dir() and not PurePosixPath(item.filename).name.startswith(".")
        ]
        if options.member is not None and options.member not in members:
            raise DataError(unknown("member", options.member, members))
        promise = {name: _promise(PurePosixPath(name).suffix.lower()) for name in members}
        name = options.member or only_best(promise, path.name, "files", "member")
        with archive.open(name) as stream:
            notes = [f"Read {name} in {path.name}."] if len(members) > 1 else []
            return Stored(name, _contents(stream, path)), notes


def _promise(suffix: str) -> int:
    """How likely a file is to hold the data, and not a readme or a program beside them."""
    return 2 if suffix in (*_READERS, ".csv", ".tsv") else int(suffix in (".txt", ".dat", ".tab"))


def _contents(stream: IO[bytes], path: Path) -> bytes:
    contents = io.BytesIO()
    while piece := stream.read(_PIECE):
        size = contents.tell() + contents.write(piece)
        advice = "Unpack it, and save it as Parquet."
        limits.require_within(size, limits.MAX_TEXT_BYTES, path.name, "bytes or more", advice)
    return contents.getvalue()

"""A study's finished replicates on disk: a header line, then a line for each, only ever added.

Both versions of the format have the same lines. The header of version 2 adds the release, the
methods' names, the seed and the level, and its fingerprint is of the declared inputs alone.
"""

import json
import os
import shutil
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxgrowth import __version__
from jaxgrowth.analyses.studies.job import Outcome, Replicates
from jaxgrowth.analyses.studies.methods import COLUMNS, Answer
from jaxgrowth.errors import JaxgrowthError
from jaxgrowth.files import PathLike, atomic_output, check_output

FORMAT_VERSION = 2
_WRITER = {"kind": "jaxgrowth checkpoint", "version": FORMAT_VERSION, "written_by": __version__}
_LONGEST_HEADER = 1_000_000


def _line(record: Any) -> bytes:
    text = json.dumps(record, separators=(",", ":")).encode()
    return b"%08x %s\n" % (zlib.crc32(text), text)


def _record(line: bytes) -> Any:
    """None for a line that a kill cut short or that was damaged since."""
    check, _, text = line.strip().partition(b" ")
    try:
        return json.loads(text) if check == b"%08x" % zlib.crc32(text) else None
    except (ValueError, RecursionError):
        return None


def _stored(outcome: Outcome) -> list[Any]:
    answer, truth = outcome
    return [answer.terms, answer.values.tolist(), answer.failure, answer.boundary, truth.tolist()]


def _restored(terms: list, values: list, failure: str, boundary: bool, truth: list) -> Outcome:
    table = np.array(values, float).reshape(len(terms), len(COLUMNS))
    answer = Answer(tuple(terms), table, str(failure), bool(boundary))
    return Outcome(answer, np.array(truth, float).reshape(len(terms))).compact()


class Checkpoint:
    """An existing file, of any version so far. Opening it changes nothing."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        with self.path.open("rb") as file:
            self.header = _record(file.readline(_LONGEST_HEADER))
        if not (isinstance(self.header, dict) and self.header.get("kind") == _WRITER["kind"]):
            raise JaxgrowthError(f"{self.path} is not a checkpoint. Give another path.")
        if (version := self.header.get("version")) not in range(1, FORMAT_VERSION + 1):
            raise JaxgrowthError(
                f"{self.path} has format version {version}, which needs a later jaxgrowth."
            )

    @classmethod
    def open_or_begin(cls, path: PathLike, study: Mapping[str, Any]) -> "Checkpoint":
        """The file is made, with `study` in its header, if it is absent or empty."""
        target = check_output(path)
        if not (target.exists() and target.stat().st_size):
            with atomic_output(target) as partial:
                partial.write_bytes(_line({**_WRITER, **study}))
        return cls(target)

    @property
    def is_current(self) -> bool:
        """Whether this release wrote it. Another's fingerprint cannot be compared with ours."""
        return all(self.header.get(key) == value for key, value in _WRITER.items())

    def read(self) -> dict[str, Replicates]:
        """By scenario, replicate and method. A line that is not whole is simply left out."""
        found: dict[str, Replicates] = {}
        with self.path.open("rb") as file:
            file.readline()
            try:
                for name, index, rows in filter(None, map(_record, file)):
                    found.setdefault(name, {})[int(index)] = [_restored(*row) for row in rows]
            except (TypeError, ValueError):
                raise JaxgrowthError(f"{self.path} holds a line that is no result.") from None
        return found

    def migrate(self, study: Mapping[str, Any]) -> None:
        """Give it this release's header, and keep every other line as it is."""
        self.header = {**_WRITER, **study}
        with (
            atomic_output(self.path.resolve()) as partial,
            self.path.open("rb") as old,
            partial.open("wb") as new,
        ):
            old.readline()
            new.write(_line(self.header))
            shutil.copyfileobj(old, new)
            new.flush()
            os.fsync(new.fileno())

    def add(self, name: str, replicates: Iterable[tuple[int, Sequence[Outcome]]]) -> None:
        """They are on the disk when this returns."""
        lines = [_line([name, index, list(map(_stored, row))]) for index, row in replicates]
        with self.path.open("a+b") as file:
            file.seek(-1, os.SEEK_END)
            torn = file.read(1) != b"\n"
            file.write(b"\n" * torn + b"".join(lines))
            file.flush()
            os.fsync(file.fileno())

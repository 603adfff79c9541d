"""A study's finished replicates on disk: a header line, then a line for each, only ever added."""

import json
import os
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from jaxgrowth.errors import JaxgrowthError
from jaxgrowth.files import PathLike, atomic_output, check_output

FORMAT_VERSION = 1
_KIND = "jaxgrowth checkpoint"
_LONGEST_HEADER = 1000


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


class Checkpoint:
    """It is made if it is absent or empty. Any file but this study's is refused, and left alone."""

    def __init__(self, path: PathLike, fingerprint: str) -> None:
        self.path = check_output(path)
        header = {"kind": _KIND, "version": FORMAT_VERSION, "study": fingerprint}
        if not (self.path.exists() and self.path.stat().st_size):
            with atomic_output(self.path) as partial:
                partial.write_bytes(_line(header))
        with self.path.open("rb") as file:
            found = _record(file.readline(_LONGEST_HEADER))
        if found == header:
            return
        if not (isinstance(found, dict) and found.get("kind") == _KIND):
            problem = "is not a checkpoint"
        elif found.get("version") != FORMAT_VERSION:
            problem = f"has format version {found.get('version')}, which needs a later jaxgrowth"
        else:
            problem = (
                "is the checkpoint of a different study: its scenarios, methods or seed differ"
            )
        raise JaxgrowthError(f"{self.path} {problem}. Give another path, or remove the file.")

    def read(self) -> Iterator[Any]:
        """Every whole record. One that is not whole is simply worked out again."""
        with self.path.open("rb") as file:
            file.readline()
            yield from (record for record in map(_record, file) if record is not None)

    def add(self, records: Iterable[Any]) -> None:
        """They are on the disk when this returns."""
        with self.path.open("a+b") as file:
            file.seek(-1, os.SEEK_END)
            torn = file.read(1) != b"\n"
            file.write(b"\n" * torn + b"".join(map(_line, records)))
            file.flush()
            os.fsync(file.fileno())

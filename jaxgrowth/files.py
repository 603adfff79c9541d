"""Writing files so that a failure leaves the old one whole."""

import itertools
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxgrowth.errors import JaxgrowthError

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> Path:
    """Refuse a destination that cannot be written or that is one of `inputs`."""
    target = Path(path).expanduser()
    if not target.parent.is_dir():
        raise JaxgrowthError(f"Cannot write {target}: the folder {target.parent} does not exist.")
    if target.is_dir():
        raise JaxgrowthError(f"Cannot write {target}: it is a folder.")
    existing = (source for source in inputs if source is not None and Path(source).exists())
    if target.exists() and any(target.samefile(source) for source in existing):
        raise JaxgrowthError(f"Will not write over the input {target}. Choose another name.")
    return target


def unused_name(name: str) -> Path:
    """`name`, numbered if need be, for an output that the user did not name."""
    first = Path(name)
    numbered = (first.with_stem(f"{first.stem}-{k}") for k in itertools.count(2))
    return next(path for path in itertools.chain([first], numbered) if not path.exists())


@contextmanager
def atomic_output(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` on success."""
    target = check_output(path, inputs)
    partial = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)

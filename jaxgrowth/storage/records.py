"""Python values as strict JSON, in files that carry a format version and a checksum."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args, get_type_hints

import numpy as np

from jaxgrowth import __version__
from jaxgrowth.errors import DataError, JaxgrowthError
from jaxgrowth.files import PathLike, atomic_output

FORMAT_VERSION = 2
MAX_FILE_BYTES = 2**29
KINDS = {"jaxgrowth fit": "fit", "jaxgrowth posterior": "posterior"}
T = TypeVar("T")


def fields_of(instance: Any, *but: str) -> dict[str, Any]:
    """A dataclass's fields by name."""
    return {f.name: getattr(instance, f.name) for f in fields(instance) if f.name not in but}


def rebuild(cls: type[T], record: Mapping[str, Any], **given: Any) -> T:
    """A dataclass from a record of its fields. One that the record lacks takes its default."""
    hints = get_type_hints(cls)
    for name in {f.name for f in fields(cls)} & record.keys() - given.keys():  # type: ignore[arg-type]
        given[name] = value = record[name]
        for inner in (hints[name], *get_args(hints[name])[:1]):  # the second for `X | None`
            if is_dataclass(inner) and isinstance(value, dict):
                given[name] = rebuild(inner, value)  # type: ignore[arg-type]
    return cls(**given)


def _to_plain(value: Any, exact: bool = True) -> Any:
    """JSON has no arrays, integer keys or NaN. Unless `exact`, a NaN or an infinity is null."""
    if isinstance(value, np.ndarray):
        return {"@array": _to_plain(value.tolist(), exact), "@kind": value.dtype.kind}
    value = fields_of(value) if is_dataclass(value) else value
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value):
            return {key: _to_plain(item, exact) for key, item in value.items()}
        return {"@items": _to_plain(list(value.items()), exact)}
    if isinstance(value, list | tuple):
        return [_to_plain(item, exact) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"@number": str(value)} if exact else None
    return value


def _from_plain(record: dict) -> Any:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    if "@array" in record:
        return np.array(record["@array"], {"b": bool, "i": int}.get(record.get("@kind", ""), float))
    if "@number" in record:
        return float(record["@number"])
    return {key: frozen(value) for key, value in record.get("@items", record.items())}


def _checksum(text: str | bytes) -> str:
    """Of the content, whatever its spacing, line ends, order of keys or spelling of numbers."""
    content = json.loads(text, parse_float=lambda x: int(n) if (n := float(x)).is_integer() else n)
    content.pop("checksum", None)
    canonical = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def write_record(
    kind: str, summary: dict, content: dict, path: PathLike, inputs: Iterable[PathLike]
) -> None:
    """`summary` is for people and other programs, and `content` is what is loaded again."""
    header = {"format": f"jaxgrowth {kind}", "version": FORMAT_VERSION, "written_by": __version__}
    record = header | _to_plain(summary, exact=False) | _to_plain(content)
    record["checksum"] = _checksum(json.dumps(record))
    with atomic_output(path, inputs) as partial:
        partial.write_text(json.dumps(record, indent=1, allow_nan=False) + "\n", encoding="utf-8")


@contextmanager
def read_record(path: PathLike) -> Iterator[tuple[str, dict]]:
    """A file's kind and record. A failure to use the record is reported as damage to the file."""
    source = Path(path).expanduser()
    if source.stat().st_size > MAX_FILE_BYTES:
        raise DataError(f"{source} is over {MAX_FILE_BYTES >> 20} MB, which no saved fit is.")
    try:
        record = json.loads(text := source.read_bytes(), object_hook=_from_plain)
        kind = KINDS[record["format"]]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise DataError(
            f"{source} is not a file that jaxgrowth saved, or it is cut short."
        ) from None
    if record.get("version") not in range(1, FORMAT_VERSION + 1):
        raise DataError(
            f"{source} has format version {record.get('version')!r}, and this jaxgrowth reads "
            f"versions up to {FORMAT_VERSION}. Upgrade jaxgrowth."
        )
    try:
        if record["version"] > 1 or "checksum" in record:
            require_unedited("checksum", record.get("checksum") == _checksum(text))
        yield kind, record
    except _Edited as part:
        raise DataError(
            f"{source} was edited or damaged after it was saved: its {part} does not agree with "
            "the rest. Get the original, or fit the model again."
        ) from None
    except JaxgrowthError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise DataError(f"{source} is damaged: {type(error).__name__} {error}.") from None


class _Edited(Exception):
    pass


def require_unedited(part: str, agrees: object) -> None:
    """For use within `read_record`."""
    if not agrees:
        raise _Edited(part)


def same(one: Any, other: Any) -> bool:
    """Whether two values would be saved alike."""
    return bool(_to_plain(one) == _to_plain(other))

"""This user's cache folder. Whatever goes wrong with it, the caller just finds nothing."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import jax
from platformdirs import user_cache_path

from jaxgrowth.errors import JaxgrowthError
from jaxgrowth.files import atomic_output

MOST_BYTES = 2**29
LEAST_BYTES = 2**16  # that an entry is counted as, which also bounds their number
_SUFFIX = ".kernel"
_OFF, _ON = {"off", "0", "false", "no", "none"}, {"on", "1", "true", "yes", ""}
_room: dict[Path, int] = {}
"""What this run may still write before it looks through the folder again."""


def folder() -> Path | None:
    """Entries are machine code, so a folder in which anyone else may write is not used."""
    setting = os.environ.get("JAXGROWTH_CACHE", "").strip()
    if setting.lower() in _OFF or not jax.config.jax_enable_compilation_cache:  # type: ignore[attr-defined]
        return None
    with suppress(OSError, RuntimeError):  # the second, where there is no home
        named = setting.lower() not in _ON
        path = (Path(setting).expanduser() if named else user_cache_path("jaxgrowth")) / "kernels"
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
        if os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022):
            return path
    return None


def _seal(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def read(key: str) -> bytes | None:
    """What was written under `key`, if it is still whole."""
    if home := folder():
        path = home / f"{key}{_SUFFIX}"
        with suppress(OSError):
            whole = path.read_bytes()
            if whole[:32] == _seal(key, content := whole[32:]):
                with suppress(OSError):
                    os.utime(path)  # so that those in use are the last to go
                return content
    return None


def write(key: str, content: bytes) -> None:
    """Atomically, so runs may share the folder with no lock."""
    if home := folder():
        with suppress(OSError, JaxgrowthError):
            if _room.get(home, 0) < (size := max(len(content), LEAST_BYTES)):
                _room[home] = size + MOST_BYTES // 64
                _make_room(home, MOST_BYTES - _room[home])
            _room[home] -= size
            with atomic_output(home / f"{key}{_SUFFIX}") as partial:
                partial.write_bytes(_seal(key, content) + content)


def _make_room(home: Path, room: int) -> None:
    entries = []
    for path in home.glob(f"*{_SUFFIX}"):
        with suppress(FileNotFoundError):  # another run has just removed it
            status = path.stat()
            entries.append((status.st_mtime_ns, max(status.st_size, LEAST_BYTES), path))
    for _, size, path in sorted(entries, reverse=True):
        if (room := room - size) < 0:
            with suppress(OSError):
                path.unlink()

"""The names under which kernels are stored. A name covers all that its entry depends on.

A *program's* key is made from the text that tracing gives, so it holds for anyone's code. A
*call's* key is made without tracing, so only a call that reaches none but our own code has one.
"""

import hashlib
import os
import platform
import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from types import FunctionType
from typing import Any

import equinox
import jax
import jaxlib
import numpy as np
from numpy._core._multiarray_umath import __cpu_features__

PACKAGE = Path(__file__).parents[2]
_DEPLOYMENT = ("jax_default_device", "jax_compilation_cache", "jax_persistent_cache", "jax_log")
"""JAX's settings that begin so cannot change a trace."""


class ForeignCode(Exception):
    """Something whose behaviour our source does not settle."""


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _source_files() -> Iterator[tuple[str, int, int]]:
    for home, folders, names in os.walk(PACKAGE):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for path in (f"{home}{os.sep}{name}" for name in sorted(names) if name.endswith(".py")):
            yield path, (status := os.stat(path)).st_size, status.st_mtime_ns  # noqa: PTH116


_AS_IMPORTED = list(_source_files())


@cache
def _source() -> str:
    source = hashlib.sha256()
    for path, size, _ in _AS_IMPORTED:
        source.update(f"{path.removeprefix(str(PACKAGE))} {size}".encode())
        source.update(Path(path).read_bytes())
    loaded = [library.__version__ for library in (np, equinox)]
    return _digest(source.digest(), sys.version, loaded, *map(version, ["numpyro", "optax"]))


def _compiler(device: Any, options: Mapping[str, Any]) -> tuple:
    versions = jax.__version__, jaxlib.__version__, device.client.platform_version
    machine = platform.machine(), platform.system(), __cpu_features__, device.device_kind, device.id
    settings = [x for x in jax.config.values.items() if not x[0].startswith(_DEPLOYMENT)]
    return versions, machine, sorted(settings), os.environ.get("XLA_FLAGS"), sorted(options.items())


def program_key(text: str, device: Any, options: Mapping[str, Any]) -> str:
    return _digest(text, _compiler(device, options))


def call_key(call: Any, device: Any, options: Mapping[str, Any]) -> str | None:
    """`call` holds the function, and its arguments with their arrays' types in place of them."""
    try:
        key = _digest(_described(call), _source(), _compiler(device, options))
        # After an upgrade or an edit, the files no longer say what this process is running.
        return key if _AS_IMPORTED and list(_source_files()) == _AS_IMPORTED else None
    except (ForeignCode, OSError):
        return None


def own_name(definition: Any) -> str:
    """Of a class or function at the top level of one of our modules, so with no closure."""
    home, name = str(definition.__module__), definition.__qualname__
    if not home.startswith("jaxgrowth.") or defined(f"{home}:{name}") is not definition:
        raise ForeignCode
    return f"{home}:{name}"


def defined(name: str) -> Any:
    """What `own_name` gave this name to. It imports nothing, and sees through a Kernel."""
    home, _, name = name.partition(":")
    found = getattr(sys.modules.get(home), "__dict__", {}).get(name)
    return found if isinstance(found, type) else getattr(found, "__wrapped__", found)


def _described(value: Any) -> Any:
    kind = type(value)
    if value is None or kind in (bool, int, float, str) or isinstance(value, np.generic):
        return repr(value)
    if kind is jax.ShapeDtypeStruct:
        return value.shape, value.dtype.name, value.weak_type
    if kind is np.ndarray and value.dtype.kind in "biuf":
        return value.shape, value.dtype.str, value.tobytes()
    if kind is partial:
        return "partial", *map(_described, (value.func, value.args, value.keywords))
    if kind in (tuple, list):
        return kind.__name__, *map(_described, value)
    if kind is dict:
        return "dict", *map(_described, value.items())
    if isinstance(value, type | FunctionType):
        return own_name(value)
    name = own_name(kind)
    if isinstance(value, tuple):
        return name, *map(_described, value)
    if is_dataclass(value):
        parts = [(getattr(value, x.name), x.compare) for x in fields(value)]
        # What is not compared follows from the rest, unless it is a method that someone replaced.
        methods = (x.__func__ for x, compared in parts if not compared and hasattr(x, "__func__"))
        if not all(str(method.__module__).startswith("jaxgrowth.") for method in methods):
            raise ForeignCode
        return name, *(_described(x) for x, compared in parts if compared)
    raise ForeignCode

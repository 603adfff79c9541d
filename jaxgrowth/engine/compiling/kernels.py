"""A function that runs as machine code, with one program for each type of its arguments."""

import gc
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import update_wrapper
from pathlib import Path
from threading import Lock
from typing import Any, Generic, TypeVar

import jax
from jax.extend.backend import get_default_device

from jaxgrowth.engine.compiling.programs import Program, find

R = TypeVar("R")

MOST_PROGRAMS = 512
MOST_MAPS = 30_000
"""A program takes hundreds of memory maps, and Linux ends a process that needs over 65,530."""
FEW_PROGRAMS = 16  # so few are not what fills the maps

_loaded: dict[tuple, Program] = {}
_locks: dict[tuple, Lock] = {}


class Kernel(Generic[R]):
    """It is called as a function under `jax.jit` is."""

    def __init__(self, function: Callable[..., R], options: Mapping[str, Any]) -> None:
        update_wrapper(self, function)
        self.function, self.options, self._traceable = function, options, jax.jit(function)

    def __call__(self, *by_position: Any, **by_name: Any) -> R:
        arrays, tree = jax.tree.flatten((by_position, by_name))
        if _is_for_jax(arrays):
            return self._traceable(*by_position, **by_name)
        placed = (array.device for array in arrays if getattr(array, "committed", False))
        device = next(placed, None) or get_default_device()
        signature = self, tree, tuple(map(jax.typeof, arrays)), device
        run, results = _loaded.get(signature) or self._load(signature)
        return results.unflatten(run(arrays))

    def _load(self, signature: tuple) -> Program:
        _, tree, types, device = signature
        # Threads that need one program wait for the first of them.
        with _locks.setdefault(signature, Lock()):
            if (program := _loaded.get(signature)) is None:
                _make_room()
                blanks = (
                    jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in types
                )
                program = find(self.function, tree.unflatten(blanks), device, self.options)
                _loaded[signature] = program
        return program


def _is_for_jax(arrays: list[Any]) -> bool:
    """Whether a call is part of someone's own work in JAX: transformed, stepped, or in float32."""
    settings: Any = jax.config
    traced = any(isinstance(array, jax.core.Tracer) for array in arrays)
    return traced or settings.jax_disable_jit or not settings.jax_enable_x64


def _make_room() -> None:
    """Drop every program if there are too many. Those in use come back from the cache."""
    if len(_loaded) >= FEW_PROGRAMS and (len(_loaded) >= MOST_PROGRAMS or n_maps() > MOST_MAPS):
        _loaded.clear()
        _locks.clear()
        gc.collect()


def n_maps() -> int:
    """This process's memory maps, or 0 on a system that sets no limit on them."""
    with suppress(OSError):
        return Path("/proc/self/maps").read_bytes().count(b"\n")
    return 0

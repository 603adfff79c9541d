"""A function that runs as machine code, with one program for each type of its arguments."""

import gc
from collections.abc import Callable
from contextlib import suppress
from functools import update_wrapper
from itertools import count
from pathlib import Path
from threading import Lock, Thread
from typing import Any, Generic, NamedTuple, TypeVar

import jax
from jax.extend.backend import get_default_device

from jaxgrowth.engine.compiling.programs import Program, find

R = TypeVar("R")
Sequel = Callable[..., tuple | None] | None

MOST_PROGRAMS = 512
MOST_MAPS = 30_000
"""A program takes hundreds of memory maps, and Linux ends a process that needs over 65,530."""
FEW_PROGRAMS = 8  # cannot fill the rest, so the maps are counted only after so many


class _Signature(NamedTuple):
    function: Callable
    tree: Any
    types: tuple
    device: Any
    options: tuple


_loaded: dict[_Signature, Program] = {}
_locks: dict[_Signature, Lock] = {}
_loads = count()


class Kernel(Generic[R]):
    """It is called as under `jax.jit`.

    From a call's arguments, `options` gives the compiler's, and `sequel` those of any other call
    that is sure to follow. The programs for the two are then compiled side by side.
    """

    def __init__(
        self, function: Callable[..., R], options: Callable[[tuple], dict], sequel: Sequel = None
    ) -> None:
        update_wrapper(self, function)
        self.function, self.options, self.sequel = function, options, sequel
        self._traceable = jax.jit(function)

    def __call__(self, *by_position: Any, **by_name: Any) -> R:
        arrays, signature = self._read(by_position, by_name)
        if signature is None:
            return self._traceable(*by_position, **by_name)
        if (program := _loaded.get(signature)) is None:
            if self.sequel and (later := self.sequel(*by_position)):
                Thread(target=_prepare, name="sequel", args=[self._read(later, by_name)[1]]).start()
            program = _load(signature)
        return program.results.unflatten(program.run(arrays))

    def _read(self, by_position: tuple, by_name: dict) -> tuple[list, _Signature | None]:
        arrays, tree = jax.tree.flatten((by_position, by_name))
        if _is_for_jax(arrays):
            return arrays, None
        placed = (array.device for array in arrays if getattr(array, "committed", False))
        device, types = next(placed, None) or get_default_device(), tuple(map(jax.typeof, arrays))
        options = tuple(self.options(by_position).items())
        return arrays, _Signature(self.function, tree, types, device, options)


def _load(signature: _Signature) -> Program:
    function, tree, types, device, options = signature
    # Threads that need one program wait for the first of them.
    with _locks.setdefault(signature, Lock()):
        if (program := _loaded.get(signature)) is None:
            _make_room()
            blanks = (jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in types)
            program = find(function, tree.unflatten(blanks), device, dict(options))
            _loaded[signature] = program
    return program


def _prepare(signature: _Signature) -> None:
    with jax.enable_x64(True), suppress(Exception):  # the call itself will meet the same error
        _load(signature)


def _is_for_jax(arrays: list[Any]) -> bool:
    """Whether a call is part of someone's own work in JAX: transformed, stepped, or in float32."""
    settings: Any = jax.config
    traced = any(isinstance(array, jax.core.Tracer) for array in arrays)
    return traced or settings.jax_disable_jit or not settings.jax_enable_x64


def _make_room() -> None:
    """Drop every program if there are too many. Those in use come back from the cache."""
    is_due = next(_loads) % FEW_PROGRAMS == 0 and len(_loaded) >= FEW_PROGRAMS
    if is_due and (len(_loaded) >= MOST_PROGRAMS or n_maps() > MOST_MAPS):
        _loaded.clear()
        _locks.clear()
        gc.collect()


def n_maps() -> int:
    """This process's memory maps, or 0 on a system that sets no limit on them."""
    with suppress(OSError):
        return Path("/proc/self/maps").read_bytes().count(b"\n")
    return 0

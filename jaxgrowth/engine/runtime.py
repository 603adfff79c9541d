"""Precision, compilation, devices and threads, with JAX's global settings left alone."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from functools import cache, partial
from typing import Any, TypeVar

import jax

from jaxgrowth.engine.compiling.kernels import Kernel, Sequel
from jaxgrowth.engine.compiling.options import for_cpu, for_gpu, haste
from jaxgrowth.errors import JaxgrowthError, require_choice

T = TypeVar("T")
R = TypeVar("R")

GPU_CHILDREN = 20_000  # below this, a GPU saves less than it takes to start

_threaded: ContextVar[bool] = ContextVar("threaded", default=True)
_settling: ContextVar[bool] = ContextVar("settling", default=True)


def kernel(function: Callable[..., R], sequel: Sequel = None) -> Kernel[R]:
    """Compile a function of arrays, and keep it for later runs. Trace through with `function`.

    Later runs do not even trace one at the top level of a module, or a `partial` of one.
    """
    return Kernel(function, for_cpu, sequel)


def tuned(compiled: Kernel[R], device: Any) -> Kernel[R]:
    """A `kernel` as it runs best on `device`."""
    return compiled if is_host(device) else _for_gpu(compiled)


@cache
def _for_gpu(compiled: Any) -> Any:
    return Kernel(partial(_unsettled, compiled.function), for_gpu, compiled.sequel)


def _unsettled(function: Callable[..., R], *arguments: Any) -> R:
    """A GPU waits on memory, not arithmetic, so there it is quicker to settle nothing."""
    token = _settling.set(False)
    try:
        return function(*arguments)
    finally:
        _settling.reset(token)


def settle(tree: T) -> T:
    """Have each array computed once.

    XLA otherwise repeats cheap arithmetic inside every loop that uses its result, which for a
    long series or a Gram matrix costs several times the whole.
    """
    if not _settling.get():
        return tree
    barrier = jax.lax.optimization_barrier
    return jax.tree.map(lambda leaf: barrier(leaf) if isinstance(leaf, jax.Array) else leaf, tree)


def find_devices(device: str = "auto") -> list[Any]:
    """The local devices of one kind: "cpu", "gpu", or "auto" for JAX's default."""
    require_choice("device", device, ["auto", "cpu", "gpu"])
    try:
        return jax.local_devices(backend=None if device == "auto" else device)
    except RuntimeError as error:
        raise JaxgrowthError(
            "A GPU was asked for, but JAX finds none. Install the `cuda` extra on a machine with "
            "an NVIDIA GPU, or use the device 'cpu'."
        ) from error


def is_host(device: Any) -> bool:
    return bool(device.platform == "cpu")


def choose_device(device: str, n_children: int) -> str:
    """Settle "auto" for a cohort. A small one is quicker on the CPU, GPU or no."""
    return "cpu" if device == "auto" and n_children < GPU_CHILDREN else device


def devices_for(device: str, n_children: int) -> list[Any]:
    return find_devices(choose_device(device, n_children))


@contextmanager
def computing(device: str = "auto") -> Iterator[None]:
    """Float64 on the given device, for this thread alone. It also works as a decorator."""
    with jax.enable_x64(True), jax.default_device(find_devices(device)[0]):
        yield


def n_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def side_by_side(*works: Callable[[], Any]) -> list[Any]:
    """A few unlike pieces of work, so that their kernels compile or load at the same time.

    Each may `spread` as it would alone.
    """
    if not _threaded.get():
        return [work() for work in works]
    pool = ThreadPoolExecutor(len(works), thread_name_prefix="jaxgrowth")
    try:
        return [x.result() for x in [pool.submit(copy_context().run, work) for work in works]]
    finally:
        pool.shutdown(wait=False)  # which lets Ctrl-C through


class _Pool(ThreadPoolExecutor):
    """Work is compiled as it would have been by the thread that handed it out."""

    def submit(self, work: Callable[..., R], /, *arguments: Any, **options: Any) -> Any:
        (context := Context()).run(haste.set, haste.get())
        return super().submit(context.run, work, *arguments, **options)


@cache
def _pool() -> ThreadPoolExecutor:
    # Spare threads keep the cores busy while others wait for Python's lock.
    return _Pool(n_cores() + 2, thread_name_prefix="jaxgrowth")


def _in_worker(function: Callable[[T], R], item: T) -> R:
    """Call `function` as one of several threads."""
    _threaded.set(False)  # a worker that waited on its own pool would deadlock
    with jax.enable_x64(True):
        return function(item)


def spread(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map over `items` on every core, in float64. Nested calls stay on their own thread."""
    work = list(items)
    if len(work) < 2 or not _threaded.get():
        with jax.enable_x64(True):
            return [function(item) for item in work]
    return list(_pool().map(partial(_in_worker, function), work))


def meanwhile(function: Callable[[T], R], item: T) -> Callable[[], R]:
    """Begin a call on another thread, if there is one to be had. What is returned waits for it."""
    if not _threaded.get():
        return partial(function, item)
    return _pool().submit(_in_worker, function, item).result


def n_threads() -> int:
    """Into how many shares to cut work for `spread`. On a worker's own thread that is one."""
    return n_cores() + 1 if _threaded.get() else 1


def stream(function: Callable[[T], R], items: Iterable[T], ahead: int) -> Generator[R, None, None]:
    """As `spread`, but results come in order as they are ready, with a few begun `ahead`."""
    if not _threaded.get():
        yield from (spread(function, [item])[0] for item in items)
        return
    begun: deque[Future[R]] = deque()
    try:
        for item in items:
            begun.append(_pool().submit(_in_worker, function, item))
            if len(begun) > ahead:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
    finally:
        for future in begun:
            future.cancel()

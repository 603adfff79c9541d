"""Many small fits in step, their blocks side by side in shared kernel calls.

To a GPU one block costs what hundreds do, and the replicates of a study are just more children.
Each fit runs as ordinary code on a thread of its own, and pauses whenever it needs the kernel.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from jaxgrowth.engine.blocks import CPU_WIDTH, Block
from jaxgrowth.engine.quadrature import Integral
from jaxgrowth.engine.runtime import in_worker

MEMBERS = 128
T = TypeVar("T")
R = TypeVar("R")


class Request(NamedTuple):
    """One block's arguments, on the host."""

    slots: np.ndarray
    block: Block
    placement: Any


class Assembly:
    """Holds requests until every member is waiting, and then answers them together."""

    def __init__(self, members: int, device: Any) -> None:
        self.device, self._running, self._lock = device, members, threading.Lock()
        self._waiting: dict[tuple, list[tuple[Request, Future]]] = defaultdict(list)

    def call(self, run: Callable[..., Integral], static: tuple, request: Request) -> Integral:
        """`run(*static, device, *request)`, shared with the requests that differ only in data."""
        answer: Future[Integral] = Future()
        with self._lock:
            self._waiting[run, static, request.block.features.shape].append((request, answer))
        self.pause()
        return answer.result()

    def pause(self) -> None:
        """A member has stopped, to wait or for good. The last to do so does the work."""
        with self._lock:
            self._running -= 1
            if self._running:
                return
            waiting, self._waiting = self._waiting, defaultdict(list)
            self._running = sum(map(len, waiting.values()))
        for (run, static, _), group in waiting.items():
            requests, answers = zip(*group)
            try:
                results = _side_by_side(partial(run, *static, self.device), requests)
            except Exception as error:  # each member raises it, where none may be left waiting
                for answer in answers:
                    answer.set_exception(error)
            else:
                for answer, result in zip(answers, results):
                    answer.set_result(result)


def _side_by_side(run: Callable[..., Integral], requests: Sequence[Request]) -> list[Integral]:
    def join(*parts: Any) -> np.ndarray:
        if np.ndim(parts[0]) == 0:
            return np.max(parts)
        # Always the same width, so that it is compiled once.
        return np.concatenate([*parts, *parts[-1:] * (MEMBERS - len(parts))], axis=-1)

    merged = jax.device_get(run(*jax.tree.map(join, *requests)))
    lanes = (slice(k * CPU_WIDTH, (k + 1) * CPU_WIDTH) for k in range(len(requests)))
    return [Integral(*(part[..., own].copy() for part in merged)) for own in lanes]


assembly: ContextVar[Assembly | None] = ContextVar("assembly", default=None)


def in_step(function: Callable[[T], R], items: Sequence[T], device: Any) -> list[R]:
    """Map over `items`. The blocks that `function` keeps on the CPU are integrated on `device`."""

    def member(shared: Assembly, item: T) -> R:
        assembly.set(shared)
        try:
            return function(item)
        finally:
            shared.pause()

    results: list[R] = []
    for start in range(0, len(items), MEMBERS):
        batch = items[start : start + MEMBERS]
        work = partial(in_worker, partial(member, Assembly(len(batch), device)))
        with ThreadPoolExecutor(len(batch)) as pool:
            results += pool.map(work, batch)
    return results

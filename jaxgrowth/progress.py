"""Progress on long work. The library reports; whoever called it decides what to show."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta

Progress = bool | Callable[[int, int], None]
_SECONDS_BETWEEN_LINES = 60

Listener = Callable[[str], None]
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def report(message: str) -> None:
    """Say what is being done now."""
    if listener := _listener.get():
        listener(message)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Send the reports made inside this block to `listener`, or to no one."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def spinner(shown: bool = True) -> Iterator[None]:
    """Show the latest report on standard error, if that is a terminal or a notebook."""
    if not shown:
        yield
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("Working") as line, listening(lambda m: line.update(Text(m))):
        yield


class Meter:
    """Progress: to a function, on a terminal's last line, or now and then in a job's log."""

    def __init__(self, total: int, waiting: int, progress: Progress) -> None:
        self.total, self.waiting, self.progress = total, waiting, progress
        self.run, self.began = 0, time.monotonic()
        self.written = self.began

    def advance(self, count: int) -> None:
        self.run += count
        now, left = time.monotonic(), self.waiting - self.run
        message = f"{self.total - left:,} of {self.total:,} replicates"
        if self.run:
            wait = timedelta(seconds=round((now - self.began) * left / self.run))
            message += f", about {wait} left"
        report(message)
        if callable(self.progress):
            self.progress(self.total - left, self.total)
        elif self.progress and now - self.written > _SECONDS_BETWEEN_LINES:
            self.written = now
            if not (sys.stderr.isatty() or "ipykernel" in sys.modules):
                print(message, file=sys.stderr, flush=True)

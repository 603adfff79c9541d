"""Progress on long work. The library reports; whoever called it decides what to show."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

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

"""Help for public functions with many options, whose signatures list every one."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from jaxgrowth.errors import require_choice

P = ParamSpec("P")
R = TypeVar("R")


def suggests_options(function: Callable[P, R]) -> Callable[P, R]:
    """Answer a misspelt keyword with the nearest one, as Python itself does only from 3.13."""
    names = list(inspect.signature(function).parameters)

    @wraps(function)
    def checked(*arguments: P.args, **options: P.kwargs) -> R:
        for name in options:
            require_choice("option", name, names)
        return function(*arguments, **options)

    return checked


def passed_on(arguments: Mapping[str, Any], *own: str) -> dict[str, Any]:
    """A function's arguments but for its `own`. Call it first, with `locals()`."""
    return {name: value for name, value in arguments.items() if name not in own}

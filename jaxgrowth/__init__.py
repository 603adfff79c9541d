"""Drift-and-diffusion models and growth velocity for longitudinal child growth.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that
`jaxgrowth --help` loads neither JAX nor pandas.
"""

import ast
from importlib import import_module
from pathlib import Path
from typing import Any

from jaxgrowth.importing import without_collecting

__version__ = "0.2.0"

_HOMES = {
    alias.name: line.module
    for line in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    if isinstance(line, ast.ImportFrom)
    for alias in line.names
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxgrowth' has no attribute {name!r}")
    home = _HOMES[name]
    with without_collecting():
        module = import_module(f".{home or name}", __name__)
    globals()[name] = getattr(module, name) if home else module
    return globals()[name]


def __dir__() -> list[str]:
    return __all__

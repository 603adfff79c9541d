"""The optional libraries behind file formats."""

from importlib import import_module
from types import ModuleType

from jaxgrowth.errors import JaxgrowthError


def format_library(module: str, kind: str) -> ModuleType:
    """Import the library for a kind of file or frame, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0].replace("_", "-")
        raise JaxgrowthError(
            f"{kind} data need {package}, of the extra 'formats'. Run: pip install {package}"
        ) from error

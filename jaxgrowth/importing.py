"""Importing the large libraries, which is most of a short run."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_MODULES = 100


@contextmanager
def without_collecting() -> Iterator[None]:
    """Importing makes no garbage, and looking for some takes a sixth of its time."""
    was_collecting, n_modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > n_modules + _MANY_MODULES and not gc.get_freeze_count():
            # Together these file the new objects as old, which would else take two more searches.
            gc.freeze()
            gc.unfreeze()
        if was_collecting:
            gc.enable()

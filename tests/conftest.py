import os
from pathlib import Path

import pytest


def pytest_configure(config):
    """Compiling is most of the suite's time, so its workers and subprocesses share the results."""
    if hasattr(config, "cache"):
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(config.cache.mkdir("jax")))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
    os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture(scope="session")
def shared():
    """Finds a file of the real cohorts and their references, which are not in the repository."""
    root = Path(os.environ.get("JAXGROWTH_SHARED", Path(__file__).parents[2] / "shared"))

    def find(name):
        if not (root / name).exists():
            pytest.skip(f"{name} is not in {root}; set JAXGROWTH_SHARED to the folder that has it")
        return root / name

    return find

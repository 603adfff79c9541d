import gc
import os
import sys
from importlib.metadata import version
from pathlib import Path

import pytest


def pytest_configure(config):
    """Compiling is most of the suite's time, so its workers and subprocesses share the results."""
    if hasattr(config, "cache"):
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(config.cache.mkdir("jax")))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
    os.environ.setdefault("MPLBACKEND", "Agg")
    # The tests' cohorts are small, so quicker compiling is worth slower kernels.
    flags = ["--xla_backend_optimization_level=1"]
    flags += ["--xla_cpu_use_fusion_emitters=false"] * version("jax").startswith("0.10.")
    os.environ.setdefault("XLA_FLAGS", " ".join(flags))


@pytest.fixture(autouse=True)
def room_for_kernels():
    """A kernel takes hundreds of memory maps, and Linux allows a process about 65,000."""
    maps = Path("/proc/self/maps")
    if "jax" in sys.modules and maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        sys.modules["jax"].clear_caches()
        gc.collect()


@pytest.fixture(scope="session")
def shared():
    """Finds a file of the real cohorts and their references, which are not in the repository."""
    root = Path(os.environ.get("JAXGROWTH_SHARED", Path(__file__).parents[2] / "shared"))

    def find(name):
        if not (root / name).exists():
            pytest.skip(f"{name} is not in {root}; set JAXGROWTH_SHARED to the folder that has it")
        return root / name

    return find

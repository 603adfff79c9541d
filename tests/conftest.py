import gc
import os
from importlib.metadata import version
from pathlib import Path

import pytest


def pytest_configure(config):
    """Compiling is most of the suite's time, so its workers and subprocesses share the results."""
    folder = config.cache.mkdir("jaxgrowth") if hasattr(config, "cache") else "off"
    os.environ.setdefault("JAXGROWTH_CACHE", str(folder))
    os.environ.setdefault("MPLBACKEND", "Agg")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the workers already fill the cores
    gc.set_threshold(20_000)  # as on the command line
    # The tests' cohorts are small, so quicker compiling is worth slower kernels.
    os.environ.setdefault("JAXGROWTH_HURRY", "1")
    config.addinivalue_line(
        "markers", "optimised: it runs its kernels for longer than they compile"
    )
    flags = ["--xla_backend_optimization_level=1"]
    flags += ["--xla_cpu_use_fusion_emitters=false"] * version("jax").startswith("0.10.")
    os.environ.setdefault("XLA_FLAGS", " ".join(flags))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Around a test's fixtures too."""
    if not item.get_closest_marker("optimised"):
        return (yield)
    from jaxgrowth.engine.compiling.options import haste

    token = haste.set("none")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXGROWTH_HURRY", "")
        try:
            return (yield)
        finally:
            haste.reset(token)


@pytest.fixture(scope="session")
def shared():
    """Finds a file of the real cohorts and their references, which are not in the repository."""
    root = Path(os.environ.get("JAXGROWTH_SHARED", Path(__file__).parents[2] / "shared"))

    def find(name):
        if not (root / name).exists():
            pytest.skip(f"{name} is not in {root}; set JAXGROWTH_SHARED to the folder that has it")
        return root / name

    return find

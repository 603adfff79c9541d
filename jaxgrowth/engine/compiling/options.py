"""How XLA is asked to compile."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

import jax

USUAL: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,  # where the CPU has them
    "xla_cpu_parallel_codegen_split_count": 4,
}
PLAIN_EMITTERS: dict[str, Any] = {}
"""A third quicker to compile, in a fifth of the memory maps. The filter for outliers then runs as
fast, but that for normal errors takes half as long again."""
if jax.__version_info__ < (0, 11):
    # XLA then removed barriers ahead of fusion; see `runtime.settle`.
    USUAL["xla_disable_hlo_passes"] = "cse_barrier_expander"
    PLAIN_EMITTERS["xla_cpu_use_fusion_emitters"] = False
HASTES: dict[str, dict[str, Any]] = {
    "none": {},
    # Only the longer memories are hurried, which a fit needs for a pass or two.
    "checks": {},
    # Twice as quick to compile, and up to twice as slow to run.
    "brisk": {**PLAIN_EMITTERS, "xla_backend_optimization_level": 1},
    # Several times quicker to compile, and about seven times slower to run.
    "hurried": {**PLAIN_EMITTERS, "xla_backend_optimization_level": 0},
}
# Loops then run as CUDA graphs, and do not ask the host at each turn whether to go on.
GPU = {
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,CUDNN,WHILE,CONDITIONAL"
}

FEW_VISITS = 12_500  # hurried, a whole fit of so many takes about a second

haste = ContextVar("haste", default="hurried" if os.environ.get("JAXGROWTH_HURRY") else "none")
"""The test suite, whose cohorts are small and whose models are many, sets that variable."""


def for_cpu(arguments: tuple) -> dict[str, Any]:
    """A kernel's first argument is usually a Layout."""
    layout, own = next(iter(arguments), None), haste.get()
    memory = getattr(layout, "memory", 0)
    if own == "checks" and memory > 1 and not getattr(layout, "n_nonlinear", 0):
        own = "hurried"
    return USUAL | (PLAIN_EMITTERS if memory else {}) | HASTES[own]


def for_gpu(arguments: tuple) -> dict[str, Any]:
    return GPU


def done_once(n_visits: int, n_nonlinear: int) -> AbstractContextManager:
    """For work that is not repeated. With few visits, compiling is most of its cost.

    The choice rests on the model and the data alone, so the same call gives the same last digits.
    """
    return _at_least({0: "hurried", 1: "brisk"}.get(n_nonlinear, "none"), n_visits)


def fitted_once(n_visits: int) -> AbstractContextManager:
    """For a command's one fit, which must also be quick when the command is run again."""
    return _at_least("checks", n_visits)


@contextmanager
def _at_least(wanted: str, n_visits: int) -> Iterator[None]:
    wanted = wanted if n_visits <= FEW_VISITS else "none"
    token = haste.set(max(haste.get(), wanted, key=list(HASTES).index))
    try:
        yield
    finally:
        haste.reset(token)

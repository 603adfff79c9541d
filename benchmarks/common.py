"""What the benchmarks share: the clock, the peers and the paper's cohort."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import jaxgrowth as jg
from benchmarks.peers import make_cohort

PEERS = Path(__file__).parent / "peers"
SHARED = Path(os.environ.get("JAXGROWTH_SHARED", Path(__file__).parents[2] / "shared"))
COLUMNS = {"id": "id", "age": "agedays", "age_unit": "days", "outcome": "zwfl"}


def best_of(work: Callable[[], object], repeats: int = 3) -> float:
    """The least of several wall times in seconds, after one run that may compile."""
    work()
    return min(once(work) for _ in range(repeats))


def once(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def r_command(script: str, *arguments: object) -> list[str]:
    if not shutil.which("Rscript"):
        raise SystemExit(
            "Rscript is not on the PATH. docs/performance.md says how to get the peers."
        )
    return ["Rscript", str(PEERS / script), *map(str, arguments)]


class Finished(NamedTuple):
    seconds: float
    megabytes: float
    """Peak resident memory."""
    output: str

    @property
    def record(self) -> Any:
        """The JSON on the last line of the output."""
        return json.loads(self.output.strip().splitlines()[-1])


# A child inherits its parent's peak memory, so a small process in between does the measuring.
_MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(f"\\n{time.perf_counter() - began} {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}")
"""


def process(command: Sequence[object], env: Mapping[str, str] | None = None) -> Finished:
    """Run a command in the checkout, with its wall time and peak memory."""
    measured = [sys.executable, "-c", _MEASURE, *map(str, command)]
    text = subprocess.check_output(measured, env=env, cwd=PEERS.parents[1], text=True)
    output, _, figures = text.rstrip().rpartition("\n")
    seconds, peak = map(float, figures.split())
    return Finished(seconds, peak / (2**20 if sys.platform == "darwin" else 2**10), output)


def rscript(script: str, *arguments: object) -> Any:
    """Run a script in `peers`, and read the JSON on its last line."""
    return process(r_command(script, *arguments)).record


def row(work: str, peer: str, theirs: float, ours: float, target: float, notes: str = "") -> dict:
    """A line of the table. `target` is the least acceptable ratio of their time to ours."""
    times = {"peer_seconds": theirs, "seconds": ours}
    return {"work": work, "peer": peer, **times, "target": target, "notes": notes}


def in_processes(function: Callable, items: Sequence, workers: int) -> list:
    """Map over `items`, here or in several fresh processes."""
    if workers == 1:
        return [function(item) for item in items]
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        return list(pool.map(function, items))


def paper_cohort(n_children: int, seed: int = 1) -> pd.DataFrame:
    """Simulated from the published estimates, by code that is independent of jaxgrowth."""
    return make_cohort.simulate(n_children, seed)


def paper_model(**changes: Any) -> jg.PolynomialSDE:
    """The paper's best model, "the cubic SDE"."""
    options = {
        "degree": 3,
        "covariates": {"a1": "site", "a4": "site", "log_sigma": "site"},
        "random": ["a1", "a2", "a3", "log_sigma"],
        "time_scale": 730.5,
        "first_visit": "condition",
        "measurement_error": False,
    }
    return jg.PolynomialSDE(**options | changes)

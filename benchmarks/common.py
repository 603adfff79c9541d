"""What the benchmarks share: the clock, the peers and the paper's cohort."""

import json
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

import jaxgrowth as jg
from benchmarks.peers import make_cohort

PEERS = Path(__file__).parent / "peers"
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


def rscript(script: str, *arguments: object) -> Any:
    """Run a script in `peers`, and read the JSON on its last line."""
    done = subprocess.run(r_command(script, *arguments), check=True, capture_output=True, text=True)
    return json.loads(done.stdout.strip().splitlines()[-1])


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

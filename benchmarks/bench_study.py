"""A simulation study of the cubic SDE beside a loop of TMB fits, and its memory as it grows.

Our time is that of a fresh process, from after its imports, with no compilation cache: simulating,
compiling and fitting. TMB's is that of its fits alone, on two threads.
"""

import statistics
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import jaxgrowth as jg
from benchmarks.common import once, process, rscript
from jaxgrowth.datasets import TWO_SITE_DESIGN, TWO_SITE_MODEL, TWO_SITE_PARAMS


def _scenario(children: int) -> tuple:
    return TWO_SITE_MODEL, replace(TWO_SITE_DESIGN, n_children=children), TWO_SITE_PARAMS


def _study(replicates: int, children: int) -> float:
    import jax

    jax.config.update("jax_enable_compilation_cache", False)
    study, results = jg.study, []
    seconds = once(
        lambda: results.append(study(_scenario(children), replicates=replicates, progress=False))
    )
    if len(results[0].failures):
        print(results[0].failures)
    return seconds


def fresh_study(replicates: int, children: int) -> tuple[float, float]:
    """Its seconds, and its process's peak memory in MB."""
    code = f"from {__name__} import _study; print(_study({replicates}, {children}))"
    finished = process([sys.executable, "-c", code])
    return finished.record, finished.megabytes


def tmb_seconds(fits: int, children: int) -> float:
    """For one fit with standard errors, on average over the study's first replicates."""
    with tempfile.TemporaryDirectory() as folder:
        path, seconds = Path(folder) / "replicate.csv", []
        for replicate in range(fits):
            cohort = jg.simulate(*_scenario(children), replicate=replicate)
            cohort.to_frame().to_csv(path, index=False)
            seconds.append(rscript("sde_tmb.R", path, "log", 2)["seconds"]["fit"])
    return statistics.mean(seconds)


def run(replicates: int = 200, children: int = 200, peer_fits: int = 10) -> list[dict]:
    seconds, peak = fresh_study(replicates, children)
    _, later = fresh_study(more := 4 * replicates, children)
    return [
        {
            "work": f"Study of {replicates} replicates of {children} children, compiling included",
            "peer": "A loop of TMB fits",
            "peer_seconds": replicates * tmb_seconds(peer_fits, children),
            "seconds": seconds,
            "target": 30.0,
            "notes": f"peak {peak:,.0f} MB; {later:,.0f} MB at {more:,} replicates",
        }
    ]

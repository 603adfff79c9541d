"""A simulation study of the cubic SDE beside a loop of TMB fits, and its memory as it grows.

Our time is that of a fresh process, from after its imports, with no compilation cache: simulating,
compiling and fitting. TMB's is that of its fits alone, on two threads.

usage: python -m benchmarks.bench_study [--replicates 200] [--children 200] [--peer-fits 10]
"""

import argparse
import os
import resource
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import jaxgrowth as jg
from benchmarks.common import once, rscript
from jaxgrowth.datasets import TWO_SITE_DESIGN, TWO_SITE_MODEL, TWO_SITE_PARAMS


def _scenario(children: int) -> tuple:
    return TWO_SITE_MODEL, replace(TWO_SITE_DESIGN, n_children=children), TWO_SITE_PARAMS


def _study(replicates: int, children: int) -> tuple[float, float]:
    import jax

    jax.config.update("jax_enable_compilation_cache", False)
    study, results = jg.study, []
    seconds = once(
        lambda: results.append(study(_scenario(children), replicates=replicates, progress=False))
    )
    if len(results[0].failures):
        print(results[0].failures)
    unit = 1 if os.uname().sysname == "Darwin" else 1024
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def fresh_study(replicates: int, children: int) -> tuple[float, float]:
    """Its seconds, and its process's peak memory in MB."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_study, replicates, children).result()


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
    return [
        {
            "work": f"Study of {replicates} replicates of {children} children, compiling included",
            "peer": "A loop of TMB fits",
            "peer_seconds": replicates * tmb_seconds(peer_fits, children),
            "seconds": seconds,
            "target": 30.0,
            "peak_mb": peak,
        }
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--children", type=int, default=200)
    parser.add_argument("--peer-fits", type=int, default=10)
    options = parser.parse_args()
    # A child's peak memory starts at its parent's, so this comes before any simulation here.
    more = 10 * options.replicates
    seconds, peak = fresh_study(more, options.children)
    (row,) = run(options.replicates, options.children, options.peer_fits)
    ratio = row["peer_seconds"] / row["seconds"]
    print(f"{row['work']}: {row['seconds']:.1f} s, {row['peak_mb']:.0f} MB at most")
    print(f"{row['peer']}: {row['peer_seconds']:.0f} s, {ratio:.1f} times as long")
    print(f"{more:,} replicates: {seconds:.1f} s, {peak:.0f} MB at most")


if __name__ == "__main__":
    main()

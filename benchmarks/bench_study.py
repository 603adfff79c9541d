"""Simulation studies beside loops of TMB fits, and a study's memory as it grows.

Our time is that of a fresh process, from after its imports, with no cache: simulating, compiling
and fitting. TMB's is that of its fits alone, on two threads.
"""

import os
import statistics
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import jaxgrowth as jg
from benchmarks import bench_growth
from benchmarks.common import once, process, row, rscript
from jaxgrowth.datasets import TWO_SITE_DESIGN, TWO_SITE_MODEL, TWO_SITE_PARAMS

MODELS = ("Cubic SDE", "GrowthSDE")
_MEANS = ["mean", "mean:log(t + 0.08)", *(f"mean:I(log(t + 0.08) ** {k})" for k in (2, 3))]


def scenario(model: str, children: int) -> tuple:
    """With monthly visits to two years. GrowthSDE has a level and outliers."""
    if model == "Cubic SDE":
        return TWO_SITE_MODEL, replace(TWO_SITE_DESIGN, n_children=children), TWO_SITE_PARAMS
    labels = {f"mean{k}": label for k, label in enumerate(_MEANS)}
    params = {labels.get(name, name): value for name, value in bench_growth.TRUTH.items()}
    ages = 7 + 30.4 * np.arange(24)
    design = jg.Design(children, ages, "days", jitter=7, whole_days=True, age="agedays")
    return jg.GrowthSDE(bench_growth.CUBIC), design, params


def _study(model: str, replicates: int, children: int) -> float:
    study, made, results = jg.study, scenario(model, children), []
    seconds = once(lambda: results.append(study(made, replicates=replicates, progress=False)))
    if len(results[0].failures):
        print(results[0].failures, file=sys.stderr)
    return seconds


def fresh_study(model: str, replicates: int, children: int) -> tuple[float, float]:
    """Its seconds, and its process's peak memory in MB."""
    code = f"from {__name__} import _study; print(_study({model!r}, {replicates}, {children}))"
    finished = process([sys.executable, "-c", code], os.environ | {"JAXGROWTH_CACHE": "off"})
    return finished.record, finished.megabytes


def tmb_seconds(model: str, fits: int, children: int) -> float:
    """For one fit with standard errors, on average over the study's first replicates."""
    with tempfile.TemporaryDirectory() as folder:
        path, seconds = Path(folder) / "replicate.csv", []
        for replicate in range(fits):
            cohort = jg.simulate(*scenario(model, children), replicate=replicate)
            cohort.to_frame().to_csv(path, index=False)
            if model == "Cubic SDE":
                seconds.append(rscript("sde_tmb.R", path, "log", 2)["seconds"]["fit"])
            else:
                seconds.append(rscript("growth_tmb.R", path, "z", 1, 1, 1)["seconds"])
    return statistics.mean(seconds)


def run(replicates: int = 1000, children: int = 200, peer_fits: int = 10) -> list[dict]:
    rows = []
    for model in MODELS:
        seconds, peak = fresh_study(model, replicates, children)
        _, earlier = fresh_study(model, fewer := replicates // 4, children)
        work = f"{model}, {replicates:,} replicates of {children} children, compiling included"
        memory = f"peak {peak:,.0f} MB; {earlier:,.0f} MB at {fewer:,} replicates"
        theirs = replicates * tmb_seconds(model, peer_fits, children)
        rows.append(row(work, "A loop of TMB fits", theirs, seconds, 100, memory))
    return rows

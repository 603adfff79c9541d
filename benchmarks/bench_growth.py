"""GrowthSDE with a level and outliers, beside TMB's filter with a memory of one visit."""

import sys
import tempfile
from pathlib import Path

import jaxgrowth as jg
from benchmarks.common import COLUMNS, best_of, process, row, rscript
from benchmarks.peers import growth_exact

CUBIC = "log(t + 0.08) + I(log(t + 0.08)**2) + I(log(t + 0.08)**3)"
TRUTH = growth_exact.TRUTH | {"sd(level)": 0.5}
OPTIONS = COLUMNS | {"outcome": "z"}
WRITE = """
import sys
from benchmarks.bench_growth import TRUTH, growth_exact
growth_exact.simulate(int(sys.argv[2]), 1, TRUTH).iloc[:, :3].to_parquet(sys.argv[1], index=False)
"""
FIT = """
import json, sys, time
import jaxgrowth as jg
from benchmarks.bench_growth import OPTIONS, TRUTH, growth_exact
jg.fit(jg.GrowthSDE(), jg.read_cohort(growth_exact.simulate(4600, 1, TRUTH), **OPTIONS))  # compiles
began = time.perf_counter()
assert jg.fit(jg.GrowthSDE(), jg.read_cohort(sys.argv[1], **OPTIONS)).se.notna().all()
print(json.dumps(time.perf_counter() - began))
"""


def beside_tmb(n_children: int, target: float, folder: str) -> dict:
    """From a DataFrame to standard errors. Ours also checks its answer with a longer memory."""
    frame, file = growth_exact.simulate(n_children, 1, TRUTH), Path(folder, "cohort.csv")
    frame.to_csv(file, index=False)

    def work() -> None:
        if not jg.fit(jg.GrowthSDE(CUBIC), jg.read_cohort(frame, **OPTIONS)).se.notna().all():
            raise SystemExit(f"The fit to {n_children} children failed.")

    runs = range(3 if n_children < 1000 else 1)
    theirs = min(rscript("growth_tmb.R", file, "z", 1, 1, 1)["seconds"] for _ in runs)
    return row(f"GrowthSDE, {n_children:,} children", "TMB", theirs, best_of(work, 15), target)


def run() -> list[dict]:
    with tempfile.TemporaryDirectory() as folder:
        rows, results = [beside_tmb(460, 50, folder), beside_tmb(4600, 80, folder)], []
        for n_children in (100_000, 1_000_000):
            process(
                [sys.executable, "-c", WRITE, file := Path(folder, "large.parquet"), n_children]
            )
            results.append(process([sys.executable, "-c", FIT, file]))
    small, large = results
    memory = f"peak {large.megabytes:,.0f} MB (limit 6,000)"
    times = small.record, large.record
    return [*rows, row("A million children, by default", "ours at 100,000", *times, 1 / 11, memory)]

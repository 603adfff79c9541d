"""JointSDE with levels and outliers, beside TMB's filter with a memory of one visit."""

import tempfile
from pathlib import Path

import jaxgrowth as jg
from benchmarks.bench_growth import CUBIC
from benchmarks.common import COLUMNS, best_of, row, rscript
from benchmarks.peers import joint_exact


def fit(frame: object) -> jg.Fit:
    cohort = jg.read_cohort(frame, **COLUMNS | {"outcome": ["zlen", "zwfl"]})
    if not (found := jg.fit(jg.JointSDE(CUBIC), cohort)).se.notna().all():
        raise SystemExit("The joint fit failed.")
    return found


def run() -> list[dict]:
    """From a DataFrame to standard errors. Ours also checks its answer with a longer memory."""
    small, large = (joint_exact.simulate(n, 1, joint_exact.Truth()) for n in (460, 4600))
    with tempfile.TemporaryDirectory() as folder:
        small.to_csv(file := Path(folder, "cohort.csv"), index=False)
        theirs = rscript("joint_tmb.R", file)
    ours, lead = best_of(lambda: fit(small), 7), fit(small).params["drift(zlen<-zwfl)"]
    notes = f"drift(zlen<-zwfl) is {lead:.3f}, and TMB's {theirs['drift'][0]:.3f}"
    return [
        row("JointSDE, 460 children", "TMB", theirs["seconds"], ours, 30, notes),
        row("4,600 children", "ours at 460", ours, best_of(lambda: fit(large), 2), 1 / 11),
    ]

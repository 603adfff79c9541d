"""The five velocity metrics at five densities, against lme4."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import jaxgrowth as jg
from benchmarks.common import best_of, rscript
from jaxgrowth.analyses.velocity.metrics import METRICS
from jaxgrowth.analyses.velocity.tables import DENSITIES


def compare(n_children: int) -> dict:
    cohort = jg.datasets.length_for_age(n_children)

    def work() -> dict[str, pd.DataFrame]:
        return {
            str(density): jg.fit_velocity(cohort, start=0, end=365.25, density=density).children
            for density in DENSITIES
        }

    with tempfile.TemporaryDirectory() as folder:
        visits, answers = Path(folder, "visits.csv"), Path(folder, "velocities.csv")
        cohort.to_frame().to_csv(visits, index=False)
        peer = rscript("velocity_lme4.R", visits, answers, 3 if n_children < 5000 else 1)
        theirs = pd.read_csv(answers, dtype={"density": str})
    for density, ours in work().items():
        for metric in METRICS:
            values = theirs.loc[theirs["density"] == density, metric]
            if values.std() > 1e-6:  # at a slope variance of zero, lme4 predicts zeros
                np.testing.assert_allclose(ours[f"{metric}_z"], values / values.std(), atol=0.02)
    return {
        "work": f"Five velocity metrics at five densities, {n_children:,} children",
        "peer": "lme4",
        "peer_seconds": peer["seconds"],
        "seconds": best_of(work),
        "target": 10.0,
    }


def run(sizes: Sequence[int] = (460, 46_000)) -> list[dict]:
    return [compare(size) for size in sizes]


if __name__ == "__main__":
    rows = run([int(size) for size in sys.argv[1:]]) if sys.argv[1:] else run()
    print(pd.DataFrame(rows).to_string(index=False))

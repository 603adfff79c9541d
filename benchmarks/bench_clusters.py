"""Fits with a level for each village, beside the same fits without, and beside lme4."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import jaxgrowth as jg
from benchmarks.common import COLUMNS, best_of, paper_cohort, row, rscript

VILLAGE_CHILDREN, VILLAGE_SD = 20, 0.3
LMM = jg.LMM("t + arm")
MODELS = {
    "LMM": LMM,
    "Cubic SDE": jg.PolynomialSDE(3, covariates={"a2": "arm"}, measurement_error=False),
    "GrowthSDE": jg.GrowthSDE(covariates={"mean": "arm"}),
}


def in_villages(n_children: int) -> pd.DataFrame:
    """The paper's simulated cohort, dealt at random into villages that alternate in their arm."""
    frame, rng = paper_cohort(n_children), np.random.default_rng(0)
    count = n_children // VILLAGE_CHILDREN
    village = rng.integers(count, size=n_children + 1)[frame["id"]]
    shifted = frame["zwfl"] + rng.normal(0, VILLAGE_SD, count)[village]
    return frame.assign(village=village, arm=village % 2, zwfl=shifted)


def fitted(model: object, frame: pd.DataFrame, cluster: str | None) -> tuple[float, pd.Series]:
    fit = jg.fit(model, jg.read_cohort(frame, **COLUMNS, cluster=cluster))
    fit.require_converged()
    return fit.loglik, fit.se


def against_no_clusters(name: str, frame: pd.DataFrame) -> dict:
    """Reading is left out, since it would flatter the ratio."""
    cohorts = [jg.read_cohort(frame, **COLUMNS, cluster=column) for column in (None, "village")]
    times = [best_of(lambda c=c: jg.fit(MODELS[name], c).require_converged()) for c in cohorts]
    work = f"{name} with villages, {cohorts[0].n_children:,} children"
    return row(work, "The same without", *times, 1 / 3)


def against_lme4(frame: pd.DataFrame) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "visits.csv"), index=False)
        peer = rscript("clusters_lme4.R", path)
    loglik, se = fitted(LMM, frame, "village")
    np.testing.assert_allclose(loglik, peer["loglik"], rtol=0, atol=0.01)
    np.testing.assert_allclose(se[["Intercept", "t", "arm"]], peer["se"], rtol=0.01)
    work = f"LMM with villages, {frame['id'].nunique():,} children"
    return row(work, "lme4", peer["seconds"], best_of(lambda: fitted(LMM, frame, "village")), 10.0)


def run(sizes: Sequence[int] = (460, 4600, 46_000)) -> list[dict]:
    frames = list(map(in_villages, sizes))
    rows = [against_no_clusters(name, frame) for name in MODELS for frame in frames]
    return [*rows, against_lme4(frames[-1])]

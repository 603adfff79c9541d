"""Linear mixed models and per-child fits, from a DataFrame to standard errors."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import jaxgrowth as jg
from benchmarks.common import COLUMNS, best_of, paper_cohort, row, rscript
from benchmarks.peers import each_scipy

CUBIC = jg.LMM(
    "t + I(t**2) + I(t**3) + I(t**2):site",
    "1 + t + I(t**2) + I(t**3)",
    residual="ar1",
    first_visit="drop",
    time_scale=730.5,
)
SLOPE = jg.LMM("t", "1 + t")


def fitted(model: jg.LMM, frame: pd.DataFrame) -> tuple[float, pd.Series]:
    fit = jg.fit(model, jg.read_cohort(frame, **COLUMNS))
    fit.require_converged()
    return fit.loglik, fit.se


def against_nlme(n_children: int) -> dict:
    frame = paper_cohort(n_children)
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "visits.csv"), index=False)
        peer = rscript("lmm_nlme.R", path)
    # nlme can stop short of the maximum, so only a fit that is worse than its own is wrong.
    np.testing.assert_array_less(peer["loglik"] - 0.01, fitted(CUBIC, frame)[0])
    seconds = best_of(lambda: fitted(CUBIC, frame))
    work = f"Cubic LMM with AR(1) errors, {n_children:,} children"
    return row(work, "nlme", peer["seconds"], seconds, 50.0)


def against_mixedlm(n_children: int) -> dict:
    import mixedlm_rs

    frame = paper_cohort(n_children)
    timed = frame.assign(t=frame["agedays"] / 365.25)

    def peer() -> tuple[float, pd.Series]:
        model = mixedlm_rs.mixedlm("zwfl ~ t", timed, groups="id", re_formula="~t")
        result = model.fit(reml=False)
        return result.llf, result.bse

    np.testing.assert_allclose(fitted(SLOPE, frame)[0], peer()[0], rtol=0, atol=0.01)
    times = best_of(peer, 20), best_of(lambda: fitted(SLOPE, frame), 20)
    work = f"Random-slope LMM, {n_children:,} children"
    return row(work, "mixedlm-rs", *times, 2.0 if n_children > 460 else 1.0)


def against_scipy(n_children: int) -> dict:
    frame = paper_cohort(n_children)

    def ours() -> pd.DataFrame:
        return jg.fit_each(jg.OU(), jg.read_cohort(frame, **COLUMNS))

    began = time.perf_counter()
    theirs = each_scipy.fit_children(frame)
    peer_seconds = time.perf_counter() - began
    shortfall = (theirs["loglik"] - ours()["loglik"]).dropna()
    np.testing.assert_array_less(shortfall.quantile(0.999), 1e-4)
    work = f"An OU process for each of {n_children:,} children"
    return row(work, "SciPy loop", peer_seconds, best_of(ours), 50.0)


def run(sizes: Sequence[int] = (460, 4600, 46_000)) -> list[dict]:
    """nlme and SciPy would take far too long at the third size."""
    rows = [against_nlme(size) for size in sizes[:2]]
    rows += [against_mixedlm(size) for size in sizes]
    return [*rows, against_scipy(sizes[:2][-1])]

"""How often a null effect is rejected in trials by village, and for a level of a few children.

usage: python -m benchmarks.validate_clusters [--replicates 2000] [--model lmm] [--workers 1]

The cohorts are simulated in plain NumPy. Villages differ in size, in level and in trend, and no
model that is fitted has a trend for each.
"""

import argparse

import numpy as np
import pandas as pd

import jaxgrowth as jg
from benchmarks.common import COLUMNS, in_processes

VILLAGES, RARE = (12, 20, 60), (1, 2, 3)
DAYS = np.arange(0, 731, 146)
REJECTION = (0.03, 0.065)
MODELS = {
    "lmm": jg.LMM("t * arm"),
    "growth": jg.GrowthSDE("t * arm"),
    "sde": jg.PolynomialSDE(1, covariates={"a2": "arm"}, measurement_error=False),
}


def children(rng: np.random.Generator, level: np.ndarray, trend: np.ndarray) -> pd.DataFrame:
    """Each has a level of its own, an AR(1) deviation and an error, and misses one visit in ten."""
    count, t = len(level), DAYS[:, None] / 365.25
    deviation = rng.normal(0, 0.5, (len(DAYS), count))
    for k in range(1, len(DAYS)):
        deviation[k] = 0.6 * deviation[k - 1] + 0.8 * deviation[k]
    z = level + rng.normal(0, 0.8, count) + (trend - 0.4) * t + deviation
    z += rng.normal(0, 0.2, z.shape)
    columns = {"id": np.arange(count).repeat(len(DAYS)), "agedays": np.tile(DAYS, count)}
    return pd.DataFrame(columns | {"zwfl": z.T.ravel()})[rng.random(z.size) > 0.1]


def trial(n_villages: int, model: str, seed: int) -> list[float]:
    """The p-values for the arms' difference at birth, at two years, and in the change between."""
    rng = np.random.default_rng([n_villages, seed])
    sizes = np.maximum(rng.gamma(1 / 0.6**2, 20 * 0.6**2, n_villages).round(), 2).astype(int)
    village = np.arange(n_villages).repeat(sizes)
    frame = children(rng, *rng.normal(0, [[0.3], [0.15]], (2, n_villages))[:, village])
    frame = frame.assign(village=village[frame["id"]], arm=village[frame["id"]] % 2)
    fit = jg.fit(MODELS[model], jg.read_cohort(frame, **COLUMNS, cluster="village"))
    if not fit.converged:
        return [np.nan] * 3
    change = jg.contrast(fit, "arm", [730], since=0)
    return [*jg.contrast(fit, "arm", [0, 730])["p"], *change["p"]]


def rare_level(count: int, model: str, seed: int) -> list[float]:
    """The sandwich's p-value for a level of `count` among 100 children."""
    frame = children(np.random.default_rng([count, seed]), *np.zeros((2, 100)))
    cohort = jg.read_cohort(frame.assign(rare=1.0 * (frame["id"] < count)), **COLUMNS)
    return [jg.fit(jg.LMM("t + rare"), cohort).table(sandwich=True).loc["rare", "p"]]


def _run(task: tuple) -> list[float]:
    return task[0](*task[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=2000)
    parser.add_argument("--model", choices=MODELS, default="lmm")
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()

    def rejections(function: object, size: int) -> np.ndarray:
        """A fit that fails counts as a rejection."""
        tasks = [(function, size, options.model, seed) for seed in range(options.replicates)]
        p = np.array(in_processes(_run, tasks, options.workers))
        rates = np.mean(~(p >= 0.05), axis=0)
        cells = [str(size), *(f"{rate:.1%}" for rate in rates), str(np.isnan(p[:, 0]).sum())]
        print(f"| {' | '.join(cells)} |", flush=True)
        return rates

    print("| Villages | At birth | At two years | Change | Failed |\n|--:|--:|--:|--:|--:|")
    rates = np.array([rejections(trial, size) for size in VILLAGES])
    highest = rates.max()
    if options.model == "lmm":
        print("\n| Children in the level | Rejected | Failed |\n|--:|--:|--:|")
        highest = max(highest, *(rejections(rare_level, size)[0] for size in RARE))
    if rates.min() < REJECTION[0] or highest > REJECTION[1]:
        raise SystemExit(f"Expected rejection within {REJECTION}.")


if __name__ == "__main__":
    main()

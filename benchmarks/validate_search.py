"""Does `search` pick the family that made the data? It should, in 18 of 20 seeds each way.

The cohorts come from the published best SDE and best LMM, by code that is independent of
jaxgrowth, and share their ages and sites.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd

import jaxgrowth as jg
from benchmarks.common import COLUMNS, in_processes, paper_cohort

# Lewis et al. (2020), supplement 4b, with time from 0 to 1 over 24 months.
FIXED = np.array([1.1717, -3.7429, 4.2887, -1.5907])
VENDA_BY_SQUARE, RHO, RESIDUAL_VARIANCE = 0.4375, 0.2465, 0.3775
RANDOM = np.array(
    [
        [1.2881, -4.3003, 5.4046, -2.197],
        [-4.3003, 48.724, -81.5674, 39.6984],
        [5.4046, -81.5674, 147.26, -75.0701],
        [-2.197, 39.6984, -75.0701, 39.4855],
    ]
)


def lmm_cohort(n_children: int, seed: int) -> pd.DataFrame:
    frame, rng = paper_cohort(n_children, seed), np.random.default_rng([seed, 1])
    child, visit = frame["id"].to_numpy() - 1, frame.groupby("id").cumcount().to_numpy()
    t = frame["agedays"].to_numpy() / 730.5
    coefficients = rng.multivariate_normal(FIXED, RANDOM, n_children)[child]
    coefficients[:, 2] += VENDA_BY_SQUARE * (frame["site"] == "SA").to_numpy()
    errors = rng.normal(0, RESIDUAL_VARIANCE**0.5, (visit.max() + 1, n_children))
    for k in range(1, len(errors)):
        errors[k] = RHO * errors[k - 1] + np.sqrt(1 - RHO**2) * errors[k]
    mean = (coefficients * np.vander(t, 4, increasing=True)).sum(1)
    return frame.assign(zwfl=(mean + errors[visit, child]).round(2))


def one_search(n_children: int, first_visit: str, case: tuple[str, int]) -> dict:
    truth, seed = case
    frame = (paper_cohort if truth == "sde" else lmm_cohort)(n_children, seed)
    table = jg.search(
        jg.read_cohort(frame, **COLUMNS), covariates="site", first_visit=first_visit
    ).table
    best = table.groupby("family")["bic"].min()
    margin = round(float(best.drop(truth).min() - best[truth]), 1)
    row = {"truth": truth, "seed": seed, "picked": best.idxmin(), "margin": margin}
    row |= {"tried": len(table), "failed": int((~table["converged"]).sum())}
    print(row, flush=True)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--children", type=int, default=460)
    parser.add_argument("--first-visit", default="model", choices=["model", "condition"])
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    cases = [(truth, seed) for seed in range(options.seeds) for truth in ("sde", "lmm")]
    work = partial(one_search, options.children, options.first_visit)
    rows = in_processes(work, cases, options.workers)
    results = pd.DataFrame(rows).eval("right = picked == truth").groupby("truth")
    summary = results.agg(
        seeds=("seed", "size"),
        right=("right", "sum"),
        least_bic_margin=("margin", "min"),
        models=("tried", "sum"),
        failed=("failed", "sum"),
    )
    print(summary.to_string())
    if (summary["right"] < 0.9 * summary["seeds"]).any():
        raise SystemExit("The search picked the wrong family too often.")


if __name__ == "__main__":
    main()

"""Fit many varied simulated cohorts with default settings, and count those that converge.

usage: python -m benchmarks.validate_convergence [--cohorts 200] [--workers 1]
"""

import argparse
import time

import numpy as np
import pandas as pd

import jaxgrowth as jg
from benchmarks.common import in_processes
from tests.oracles import as_cohort, simulate_ou

MODELS = [
    jg.OU(),
    jg.OU(random=["alpha", "beta"], correlated=True, first_visit="condition"),
    jg.PolynomialSDE(1, covariates={"a2": "group"}, random=["a2", "log_sigma"]),
    jg.PolynomialSDE(1, random=["a1", "a2", "a3", "log_sigma"], first_visit="condition"),
    jg.PolynomialSDE(1, random=["a1", "a2", "log_sigma"]),
]


def varied(seed: int) -> tuple[jg.OU | jg.PolynomialSDE, pd.DataFrame]:
    """30 to 2,000 children, 3 to 200 visits, zero variances, any reversion, gross outliers."""
    rng = np.random.default_rng([seed, 1])
    n, visits = np.exp(rng.uniform(np.log([30, 3]), np.log([2001, 201]))).astype(int)
    setting = {
        "n": n,
        "visits": visits,
        "gap": min(rng.choice([14, 30, 90]), 1500 / visits),
        "enrol": [(0, 0), (0, 14), (365, 365), (0, 500)][rng.integers(4)],
        "half_life": rng.choice([4, 20, 60, 700]),
        "between": rng.choice([0, 0.5, 1]),
        "error": rng.choice([0, 0, 0.3]),
        "rate_cv": rng.choice([0, 0.25]),
        "noise_sd": rng.choice([0, 0.25]),
    }
    frame = simulate_ou(seed, **setting).round({"agedays": 0})
    outliers = rng.choice([0, 0, 0.005])
    gross = rng.random(len(frame)) < outliers
    frame.loc[gross, "zwfl"] += rng.choice([-8, 8], gross.sum())
    return MODELS[seed % len(MODELS)], frame


def attempt(seed: int) -> tuple[bool, float]:
    """Whether it converged, and the seconds that it took."""
    model, frame = varied(seed)
    began = time.perf_counter()
    try:
        failure = jg.fit(model, as_cohort(frame)).failure
    except jg.JaxgrowthError as error:
        failure = str(error)
    if failure:
        print(f"Cohort {seed}, {len(frame):,} visits: {failure}", flush=True)
    return not failure, time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=200)
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    converged, seconds = zip(*in_processes(attempt, range(options.cohorts), options.workers))
    print(f"{sum(converged)} of {options.cohorts} converged; the slowest took {max(seconds):.0f} s")


if __name__ == "__main__":
    main()

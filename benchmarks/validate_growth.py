"""The default GrowthSDE, on varied cohorts simulated here in plain NumPy, and on real ones.

usage: python -m benchmarks.validate_growth varied [--cohorts 2000] [--workers 1]
       python -m benchmarks.validate_growth real

The real cohorts are not part of this repository. Set JAXGROWTH_SHARED to the folder that has them.
"""

import argparse
import time

import numpy as np
import pandas as pd

import jaxgrowth as jg
from benchmarks.common import COLUMNS, SHARED, in_processes
from jaxgrowth.analyses.prediction.forecast import make_request, predict_from
from jaxgrowth.analyses.prediction.schedule import plan
from jaxgrowth.models.specification import bind

FOLDS, LEAST_VISITS = 5, 300
MONTHS = [0, 2, 6, 12, 18, 24, 36, np.inf]
DAYS = {"age": "agedays", "age_unit": "days"}
REAL = {
    "CONTENT, length": ("content", {"id": "id", "outcome": "zlen", **DAYS}),
    "CONTENT, weight": ("content", {"id": "id", "outcome": "zwei", **DAYS}),
    "CONTENT, weight-for-length": ("content", {"id": "id", "outcome": "zwfl", **DAYS}),
    "SMOCC, length": ("smocc", {"id": "id", "outcome": "hgt_z", "age": "age", "age_unit": "years"}),
    "CPP, weight": ("cpp", {"id": "subjid", "outcome": "waz", **DAYS}),
    "WASH Benefits, length": (
        "washb",
        {"id": ["dataid", "childid"], "outcome": "laz", "age": "aged", "age_unit": "days"},
    ),
}


def varied(seed: int) -> tuple[pd.DataFrame, dict]:
    """A cohort, and how it was made. Outliers have heavy tails, which the model's do not."""
    rng = np.random.default_rng([seed, 2])
    n, visits = np.exp(rng.uniform(np.log([30, 2]), np.log([2001, 201]))).astype(int)
    options = {
        "gap": [7, 14, 30, 90, 182, 365],
        "entry": [(0, 0), (0, 14), (365, 365), (0, 500), (1500, 2500)],
        "jitter": [0, 0.2],
        "rate": [0.1, 0.5, 1, 4, 20],
        "age_offset": [0.005, 0.05, 0.5, 1000],
        "level": [0, 0.5, 1],
        "start": [0.7, 1, 1.5],
        "error": [0, 0.1, 0.3],
        "outliers": [0, 0.01, 0.05],
        "missed": [0, 0.2],
        "kilograms": [False, False, False, True],
    }
    p = {name: values[rng.integers(len(values))] for name, values in options.items()}
    gap = min(p["gap"], 1500 / visits)
    days = gap * np.abs(np.arange(visits) + rng.uniform(-1, 1, (n, visits)) * p["jitter"])
    t = np.rint(days + rng.uniform(*p["entry"], (n, 1))) / 365.25
    clock = (p["age_offset"] + 0.5) * np.log1p(t / p["age_offset"])
    deviation, z = rng.normal(0, 0.8 * p["start"], n), np.empty(t.shape)
    for j, decay in enumerate(np.exp(-p["rate"] * np.diff(clock, prepend=0)).T):
        z[:, j] = deviation = rng.normal(decay * deviation, 0.8 * np.sqrt(1 - decay**2))
    z += rng.normal(0, p["level"], (n, 1)) + rng.normal(0, p["error"], t.shape)
    z += -1.2 * (1 - np.exp(-t)) + (rng.random(t.shape) < p["outliers"]) * rng.standard_t(
        4, t.shape
    )
    if p["kilograms"]:
        z = (3.3 + 2 * t + 4.5 * (1 - np.exp(-3 * t))) * np.exp(0.12 * z.clip(-8, 8))
    kept = (rng.random(t.shape) >= p["missed"]) | (np.arange(visits) < 2)
    columns = {
        "id": np.nonzero(kept)[0],
        "agedays": np.rint(t[kept] * 365.25),
        "y": z[kept].round(2),
    }
    return pd.DataFrame(columns), p | {"children": n, "visits": visits}


def attempt(seed: int) -> tuple[bool, float]:
    """Whether it converged, and the seconds that it took, with any compiling."""
    frame, how = varied(seed)
    cohort, began = jg.read_cohort(frame, **COLUMNS | {"outcome": "y"}), time.perf_counter()
    try:
        failure = jg.fit(jg.GrowthSDE(), cohort).failure
    except jg.JaxgrowthError as error:
        failure = str(error)
    if (seconds := time.perf_counter() - began) > 20 or failure:
        print(f"Cohort {seed}, {seconds:.0f} s: {failure} {how}", flush=True)
    return not failure, seconds


def next_visits(cohort: jg.Cohort) -> pd.Series:
    """By age in months, whether each later visit of a held-out child was in its 90% interval."""
    fold, parts = np.random.default_rng(0).permutation(cohort.n_children) % FOLDS, []
    for k in range(FOLDS):
        fit = jg.fit(jg.GrowthSDE(), cohort.select_children(fold != k))
        bound = bind(fit.spec, own := cohort.select_children(fold == k))
        later = np.delete(np.arange(own.n_visits), own.first)
        cases = plan(bound, later - 1, own.ages[later], None, fit.support.gap)
        found = predict_from(fit, cases, make_request(-2, 0.9), "auto", 1, False)
        inside = (found["lower"] <= own.values[later]) & (own.values[later] <= found["upper"])
        parts.append(pd.Series(inside, own.days[later] / 30.4375))
    return pd.concat(parts)


def real() -> None:
    rows = {}
    for name, (file, columns) in REAL.items():
        cohort = jg.read_cohort(SHARED / "data" / f"{file}.csv", **columns)
        (fit := jg.fit(jg.GrowthSDE(), cohort)).require_converged()
        inside = next_visits(cohort)
        bands = inside.groupby(pd.cut(inside.index, MONTHS), observed=False).agg(["mean", "size"])
        coverage = 100 * bands["mean"].where(bands["size"] >= LEAST_VISITS)
        rows[name] = {"loglik": fit.loglik, "errors": len(fit.likely_errors()), **coverage}
    print(pd.DataFrame(rows).T.round(1).to_string(na_rep=""))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["varied", "real"])
    parser.add_argument("--cohorts", type=int, default=2000)
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    if options.part == "real":
        return real()
    converged, seconds = zip(*in_processes(attempt, range(options.cohorts), options.workers))
    print(f"{sum(converged)} of {options.cohorts} converged; the slowest took {max(seconds):.0f} s")


if __name__ == "__main__":
    main()

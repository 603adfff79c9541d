"""The default JointSDE, on cohorts that are simulated in plain NumPy, and on a real one.

usage: python -m benchmarks.validate_joint lead|varied|real [--cohorts N] [--workers 1]

The real cohort is not part of this repository. Set JAXGROWTH_SHARED to the folder that has it.
"""

import argparse
import time
from functools import partial

import numpy as np
import pandas as pd

import jaxgrowth as jg
from benchmarks.common import SHARED, in_processes
from benchmarks.peers.joint_exact import Truth, covariance, simulate, true_values

COLUMNS = {"id": "id", "age": "agedays", "age_unit": "days"}
LINKS = {"drift(zlen<-zwfl)": (0, 1), "drift(zwfl<-zlen)": (1, 0)}
TRUTHS = {"no link": Truth(drift=np.diag([-2.0, -2.5])), "a link each way": Truth()}


def measured(truth: Truth, seed: int) -> jg.Cohort:
    """200 children monthly for 18 months, in cm and kg, so that both scores share a length's error.

    Lengths are 0.5 cm out and weights 50 g. One in a hundred of each is grossly wrong.
    """
    rng = np.random.default_rng([seed, 3])
    days = 30 * np.arange(1, 19) + rng.integers(-5, 6, (200, 18))
    zlen, zwfl = true_values(truth, days, rng).reshape(-1, 2).T
    frame = pd.DataFrame({"id": np.arange(200).repeat(18), "agedays": days.ravel()})
    frame["sex"] = np.where(frame["id"] % 2, "M", "F")
    child = {"sex": frame["sex"], "age": frame["agedays"], "age_unit": "days"}
    cm = jg.who_measurement("zlen", zlen, **child)
    kg = jg.who_measurement("zwfl", zwfl, **child, length=cm)
    for name, true, sd, gross in (("cm", cm, 0.5, 3.0), ("kg", kg, 0.05, 0.8)):
        sds = np.where(rng.random(len(frame)) < 0.01, gross, sd)
        frame[name] = rng.normal(true, sds).round(1 if name == "cm" else 2)
    raw = {"sex": "sex", "length": "cm", "weight": "kg"}
    return jg.read_cohort(frame, **COLUMNS, **raw, outcome=["zlen", "zwfl"])


def covers(name: str, seed: int) -> list[float]:
    """Whether it converged, whether each 95% interval holds the truth, and each estimate."""
    truth = TRUTHS[name]
    table = (fit := jg.fit(jg.JointSDE(), measured(truth, seed))).table().loc[list(LINKS)]
    true = [truth.drift[entry] for entry in LINKS.values()]
    return [fit.converged, *((table["lower"] < true) & (table["upper"] > true)), *table["estimate"]]


def lead(count: int, workers: int) -> None:
    names = [*(f"{x} {what}" for what in ("covers", "mean") for x in LINKS)]
    for name in TRUTHS:
        found = np.mean(in_processes(partial(covers, name), range(count), workers), axis=0)
        print(
            f"\n{name}\n{pd.Series(found, ['converged', *names]).round(4).to_string()}", flush=True
        )


def attempt(seed: int) -> tuple[bool, float]:
    """Whether a cohort of a random kind converged, and the seconds that it took."""
    rng = np.random.default_rng([seed, 4])

    def pick(*values: float) -> float:
        return values[rng.integers(len(values))]

    def pair(*sds: float) -> np.ndarray:
        return covariance([pick(*sds), pick(*sds)], pick(-0.7, 0, 0.7))

    n, visits = np.exp(rng.uniform(np.log([30, 3]), np.log([1001, 51]))).astype(int)
    rates = np.array([pick(0.3, 1, 4), pick(0.5, 2, 10)])
    cross = np.sqrt(rates.prod()) * np.array([[0, pick(0, 0.5, 1.5)], [pick(0, -0.3, -1.5), 0]])
    truth = Truth(
        drift=cross - np.diag(rates),
        shock=pair(0.5, 0.9) * np.sqrt(4 * np.outer(rates, rates)),
        level=pair(0, 0.5, 1),
        start=pair(0.5, 1.2),
        error=pair(0, 0.1, 0.3),
        share=pick(0, 0.01, 0.05),
        age_offset=pick(0.02, 0.3, 1000),
    )
    gap = min(int(pick(14, 30, 90, 180)), 1500 // visits)
    frame = simulate(n, seed, truth, visits, gap, missing=pick(0, 0.3))
    frame["zlen"] -= 1 - np.exp(-frame["agedays"] / 365)
    cohort = jg.read_cohort(frame.round(2), **COLUMNS, outcome=["zlen", "zwfl"])
    began = time.perf_counter()
    try:
        failure = jg.fit(jg.JointSDE(), cohort).failure
    except jg.JaxgrowthError as error:
        failure = str(error)
    if failure:
        print(f"Cohort {seed}, of {n} children and {visits} visits: {failure}", flush=True)
    return not failure, time.perf_counter() - began


def real() -> None:
    for other in ("zwfl", "zwei"):
        cohort = jg.read_cohort(SHARED / "data" / "content.csv", **COLUMNS, outcome=["zlen", other])
        (fit := jg.fit(jg.JointSDE(), cohort)).require_converged()
        table = fit.table().filter(regex=r"^drift|_cor", axis=0)
        print(table.round(2), fit.results().parts()["response"].shown, *fit.misfit, sep="\n")
        for link in (f"zlen<-{other}", f"{other}<-zlen"):
            print(jg.compare([jg.fit(jg.JointSDE(without=link), cohort), fit]).to_string())
        models = {"joint": jg.JointSDE(), "separate": jg.GrowthSDE()}
        scores = jg.cross_validate(models, cohort, horizons=[14, 30, 90, 180])
        print(scores.query("model != 'last value'").round(4).to_string(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["lead", "varied", "real"])
    parser.add_argument("--cohorts", type=int)
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    if options.part == "real":
        return real()
    if options.part == "lead":
        return lead(options.cohorts or 400, options.workers)
    seeds = range(options.cohorts or 500)
    converged, seconds = zip(*in_processes(attempt, seeds, options.workers))
    print(f"{sum(converged)} of {len(seeds)} converged; the slowest took {max(seconds):.0f} s")


if __name__ == "__main__":
    main()

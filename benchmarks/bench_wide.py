"""Wide models: 500 covariate levels beside 100, and the memory for 20 correlated effects."""

import sys

import jaxgrowth as jg
from benchmarks.common import COLUMNS, best_of, paper_cohort, process, row

EFFECTS = """
import numpy as np
import jaxgrowth as jg
from benchmarks.common import COLUMNS, paper_cohort
frame, rng, names = paper_cohort(400), np.random.default_rng(0), [f"x{k}" for k in range(19)]
frame[names] = rng.normal(size=(len(frame), 19))
frame["zwfl"] += (frame[names] * rng.normal(0, 0.3, (400, 19))[frame["id"] - 1]).sum(axis=1)
cohort, terms = jg.read_cohort(frame, **COLUMNS, trust_values=True), " + ".join(names)
assert jg.fit(jg.LMM(terms, terms), cohort).converged
"""
MODELS = [
    jg.LMM("t + village", "t"),
    jg.OU(covariates={"beta": "village"}, measurement_error=True),
]


def run() -> list[dict]:
    frame, rows = paper_cohort(4600), []

    def seconds(model: jg.LMM | jg.OU, levels: int) -> float:
        villages = frame.assign(village=(frame["id"] % levels).map("v{}".format))
        return best_of(lambda: jg.fit(model, jg.read_cohort(villages, **COLUMNS)).table())

    for model in MODELS:
        work = f"{model.describe()}, 4,600 children, 500 levels"
        rows.append(row(work, "ours with 100", seconds(model, 100), seconds(model, 500), 1 / 8))
    peak = process([sys.executable, "-c", EFFECTS]).megabytes
    rows[0]["notes"] = f"with 20 correlated effects on 400 children: {peak:,.0f} MB (limit 1,200)"
    return rows

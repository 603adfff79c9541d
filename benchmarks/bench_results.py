"""Each of the results against the fit that it comes from, under the default model."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

import jaxgrowth as jg
from benchmarks.common import COLUMNS, best_of, paper_cohort, row


def run(n_children: int = 46_000) -> list[dict]:
    frame, rng = paper_cohort(n_children), np.random.default_rng(0)
    # A continuous covariate makes every child a kind of its own, which is the costliest case.
    frame = frame.assign(birthweight=rng.normal(3, 0.5, n_children + 1)[frame["id"]], sex="F")
    cohort = jg.read_cohort(frame, **COLUMNS)
    model = jg.GrowthSDE(covariates={"mean": "site", "level": "birthweight"})
    fit, ages = jg.fit(model, cohort), np.array([3, 6, 12, 18, 24]) * 30.4375
    smoothed = jg.smooth(fit, cohort, ages)
    work: dict[str, Callable[[], object]] = {
        "Contrast at 5 ages": lambda: jg.contrast(fit, "site", ages),
        "Recovery, 6 rows": lambda: jg.recovery(fit, ages[1], ages[2:]),
        "Implied prevalence, monthly": lambda: jg.prevalence(fit, by="site"),
        "Observed prevalence, monthly": lambda: jg.prevalence(cohort, by="site"),
        "Observed episodes": lambda: jg.episodes(cohort, by="site"),
        "Implied episodes": lambda: jg.episodes(fit, by="site", schedule=91),
        "Smooth at 5 ages": lambda: jg.smooth(fit, cohort, ages),
        "Smooth, monthly": lambda: jg.smooth(fit, cohort),
        "5 trajectories at 5 ages": lambda: jg.draw_trajectories(fit, cohort, ages, count=5),
        "The default 20": lambda: jg.draw_trajectories(fit, cohort, ages),
        "Kilograms at 5 ages": lambda: jg.in_units(smoothed, cohort, length=70),
        "The summary's results": lambda: replace(fit).results(),
    }
    fitting = best_of(lambda: jg.fit(model, cohort), 1)
    return [
        row(f"{name}, {n_children:,} children", "fitting them", fitting, best_of(each, 1), 1.0)
        for name, each in work.items()
    ]

"""GrowthSDE with a cubic mean, as the TMB reference and the full sum have it."""

from functools import cache

import numpy as np

import jaxgrowth as jg
from benchmarks.peers import growth_exact
from tests.oracles import as_cohort

POWERS = ["log(t + 0.08)", "I(log(t + 0.08) ** 2)", "I(log(t + 0.08) ** 3)"]
CUBIC = " + ".join(POWERS)
LABELS = dict(zip(["mean0", "mean1", "mean2", "mean3"], ["mean", *(f"mean:{x}" for x in POWERS)]))
TRUTH = growth_exact.TRUTH | {"sd(level)": 0.5}


def labelled(params):
    return {LABELS.get(name, name): value for name, value in params.items()}


def unlabelled(params):
    names = {label: name for name, label in LABELS.items()}
    return {names.get(label, label): value for label, value in dict(params).items()}


def frame(n, seed, visits=24, **changes):
    return growth_exact.simulate(n, seed, TRUTH | changes, visits).rename(columns={"z": "zwfl"})


@cache
def reference_fit():
    return jg.fit(jg.GrowthSDE(CUBIC), as_cohort(frame(460, 1)))


def dense(days, p):
    """The true values' mean and covariance, and each visit's error variance."""
    t = np.asarray(days) / 365.25
    mean, measured = growth_exact.moments(t, p, 0.0)
    true = growth_exact.moments(t, p | {"measurement_sd": 0.0}, 0.0)[1]
    return mean, true, np.diag(measured - true)

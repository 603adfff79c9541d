"""A few models that these tests share, since each new one costs seconds of compiling."""

import numpy as np
import pytest

import jaxgrowth as jg


@pytest.fixture(scope="session")
def trial():
    """A random intercept and an arm, for which the right answers have closed forms."""
    design = jg.Design(60, [0, 3, 6, 9, 12], "months", groups={"arm": ["control", "treated"]})
    params = {"Intercept": -1, "arm[T.treated]": 0.5, "sd(Intercept)": 0.8, "residual_sd": 0.6}
    return jg.LMM("arm"), design, params


@pytest.fixture(scope="session")
def trial_fit(trial):
    return jg.fit(trial[0], jg.simulate(*trial, seed=1))


@pytest.fixture(scope="session")
def difference():
    """The arms' difference in children's means, with its usual standard error."""

    def difference(cohort):
        means = np.add.reduceat(cohort.values, cohort.first) / cohort.counts
        treated = cohort.visits["arm"].array.codes[cohort.first] == 1
        arms = means[~treated], means[treated]
        se = np.sqrt(sum(arm.var(ddof=1) / len(arm) for arm in arms))
        return {"arm[T.treated]": (arms[1].mean() - arms[0].mean(), se)}

    return difference

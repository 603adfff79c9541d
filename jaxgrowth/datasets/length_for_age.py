"""A simulated cohort like the Vellore one in the conditional random slope paper's Table 1."""

import numpy as np

from jaxgrowth.analyses.simulation.design import Design
from jaxgrowth.analyses.simulation.simulator import simulate
from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort
from jaxgrowth.models.lmm import LMM

_MODEL = LMM("t + I(t**2)", "1 + t", residual="car1")
# Chosen for the published means, SDs and regression to the mean. The second year is our own guess.
_PARAMS = {
    "Intercept": -0.8,
    "t": -1.75,
    "I(t ** 2)": 0.55,
    "residual_sd": 0.95,
    "rho": 0.02,
    "sd(Intercept)": 0.9,
    "sd(t)": 0.65,
    "cor(Intercept,t)": -0.45,
}


def length_for_age(n_children: int = 373, seed: int = 0) -> Cohort:
    """Simulated length-for-age z-scores, like those of the velocity paper's Vellore cohort.

    Children enrol in their first two months and are seen monthly to 2 years, with some visits
    missed. One in 15 leaves within four visits. They falter from about -0.9 to -2.0 in a year.

    Parameters
    ----------
    n_children : int
        The cohort's size.
    seed : int
        Decides the cohort.

    Returns
    -------
    Cohort
        With the columns `id`, `agedays` and `zlen`.

    Examples
    --------
    >>> jg.datasets.length_for_age(200)
    Cohort(zlen by agedays in days: 200 children, 4,110 visits)
    """
    design = Design(
        n_children,
        np.arange(23) * DAYS_PER_UNIT["months"],
        "days",
        jitter=3,
        enrolment=56,
        whole_days=True,
        missed=0.05,
        age="agedays",
        outcome="zlen",
    )
    cohort = simulate(_MODEL, design, _PARAMS, seed=seed)
    visit = np.arange(cohort.n_visits) - cohort.first[cohort.child]
    return cohort.select((cohort.child % 15 != 7) | (visit <= cohort.child % 4))

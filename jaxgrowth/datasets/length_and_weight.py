"""Simulated length and weight-for-length together, in which a fall in weight leads length."""

from functools import cache

import numpy as np

from jaxgrowth.analyses.simulation.design import Design
from jaxgrowth.analyses.simulation.simulator import simulate
from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort
from jaxgrowth.inference.maximum_likelihood.fitting import fit
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.models.sde.joint import JointSDE

_EACH = {
    "mean({})": (-1.0, -0.5),
    "sd(level({}))": (0.8, 0.6),
    "rate({})": (2.0, 2.0),
    "deviation_sd({})": (0.5, 0.8),
    "start_sd({})": (0.7, 0.9),
    "measurement_sd({})": (0.15, 0.2),
    "measurement_power({})": (0.0, 0.0),
}
_SHARED = {
    "drift(zlen<-zwfl)": 0.8,
    "drift(zwfl<-zlen)": 0.0,
    "age_offset": 0.25,
    "cor(level(zlen),level(zwfl))": 0.3,
    "shock_cor(zlen,zwfl)": -0.3,
    "start_cor(zlen,zwfl)": 0.2,
    "measurement_cor(zlen,zwfl)": -0.6,
}


def length_and_weight(n_children: int = 200, seed: int = 0) -> Cohort:
    """Simulated z-scores for length and weight-for-length, monthly from birth to two years.

    Weight-for-length moves length, with `drift(zlen<-zwfl)` of 0.8, and length does not move it.
    The errors of measurement are normal, with a correlation of -0.6.

    Parameters
    ----------
    n_children : int
        The cohort's size.
    seed : int
        Decides the cohort.

    Returns
    -------
    Cohort
        With the columns `id`, `agedays`, `sex`, `zlen` and `zwfl`.

    Examples
    --------
    >>> jg.datasets.length_and_weight()
    Cohort(zlen and zwfl by agedays in days: 200 children, 5,000 visits)
    """
    ages, groups = np.arange(25) * DAYS_PER_UNIT["months"], {"sex": ["F", "M"]}
    design = Design(
        n_children, ages, "days", groups=groups, jitter=7, whole_days=True, age="agedays"
    )
    each = {k.format(x): v for k, both in _EACH.items() for x, v in zip(("zlen", "zwfl"), both)}
    return simulate(JointSDE(), design, each | _SHARED, seed=seed)


@cache
def length_and_weight_fit() -> Fit:
    """A joint fit to try things on: a `JointSDE` of `length_and_weight()`.

    Returns
    -------
    Fit
        With flat means and normal errors, as simulated. It is fitted at the first call.

    Examples
    --------
    >>> jg.datasets.length_and_weight_fit().converged
    True
    """
    return fit(JointSDE("1", measurement_error=True), length_and_weight())

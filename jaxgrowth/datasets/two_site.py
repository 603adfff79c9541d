"""A simulated cohort like the two MAL-ED sites to which the cubic SDE was first fitted."""

from dataclasses import replace
from functools import cache
from types import MappingProxyType

import numpy as np

from jaxgrowth.analyses.simulation.design import Design
from jaxgrowth.analyses.simulation.simulator import simulate
from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort
from jaxgrowth.inference.maximum_likelihood.fitting import fit
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.models.sde.growth import GrowthSDE
from jaxgrowth.models.sde.polynomial import PolynomialSDE

TWO_SITE_MODEL = PolynomialSDE(
    degree=3,
    covariates={"a1": "site", "a4": "site", "log_sigma": "site"},
    random=["a1", "a2", "a3", "log_sigma"],
    time_scale=730.5,
    first_visit="condition",
    measurement_error=False,
)
"""The published model, with log sigma in place of its variance."""

TWO_SITE_PARAMS = MappingProxyType(
    {
        "a1": -25.02148,
        "a1:site[T.TZ]": -7.26763,
        "a2": 35.74627,
        "a3": -152.90885,
        "a4": 254.73935,
        "a4:site[T.TZ]": -17.82696,
        "a5": -121.56677,
        "log_sigma": 1.45976,
        "log_sigma:site[T.TZ]": 0.17486,
        "sd(a1)": 6.89073,
        "sd(a2)": 25.66352,
        "sd(a3)": 23.49956,
        "sd(log_sigma)": 0.16909,
    }
)
"""The true values: the exact fit to 460 children who were simulated from the published ones."""

TWO_SITE_DESIGN = Design(
    460,
    np.arange(25) * DAYS_PER_UNIT["months"],
    "days",
    groups={"site": {"SA": 236, "TZ": 224}},
    jitter=7,
    whole_days=True,
    missed=0.04,
    start=(0, 1.2),
    age="agedays",
    outcome="zwfl",
)
"""Monthly visits from birth to two years."""


def two_site(n_children: int = 460, seed: int = 0) -> Cohort:
    """Simulated weight-for-length z-scores, like those of the SDE paper's two MAL-ED sites.

    Children are seen monthly from birth to two years. The truth is `TWO_SITE_MODEL` with
    `TWO_SITE_PARAMS`, on `TWO_SITE_DESIGN`.

    Parameters
    ----------
    n_children : int
        The cohort's size, in both sites together.
    seed : int
        Decides the cohort.

    Returns
    -------
    Cohort
        With the columns `id`, `agedays`, `site` and `zwfl`.

    Examples
    --------
    >>> jg.datasets.two_site(200)
    Cohort(zwfl by agedays in days: 200 children, 4,797 visits)
    """
    design = replace(TWO_SITE_DESIGN, n_children=n_children)
    return simulate(TWO_SITE_MODEL, design, TWO_SITE_PARAMS, seed=seed)


@cache
def two_site_fit() -> Fit:
    """A fit to try things on: `GrowthSDE(covariates={"mean": "site"})` on `two_site(200)`.

    Returns
    -------
    Fit
        It is fitted at the first call, and the same one is returned from then on.

    Examples
    --------
    >>> fit = jg.datasets.two_site_fit()
    >>> fit.converged, fit.n_children
    (True, 200)
    """
    return fit(GrowthSDE(covariates={"mean": "site"}), two_site(200))

"""The population's mean by age, with its uncertainty, beside the observed means."""

import pandas as pd

from jaxgrowth.analyses.prediction.arguments import query_of
from jaxgrowth.inference.estimands import tables
from jaxgrowth.inference.estimands.groups import By
from jaxgrowth.inference.estimands.numbers import Numbers, checked_numbers
from jaxgrowth.inference.estimands.observed import observed_means
from jaxgrowth.inference.estimands.profiles import Setting
from jaxgrowth.inference.results.base import Estimate

COLUMNS = ("age", "mean", "se", "lower", "upper", "observed", "observed_se", "n", "extrapolated")


def population_mean(
    fit: Estimate,
    *,
    by: By = "auto",
    ages: Numbers | None = None,
    level: float = 0.95,
    at: Setting | None = None,
    extrapolate: bool = False,
    draws: int = 400,
    device: str | None = None,
) -> pd.DataFrame:
    """The model's mean at each age, averaged over the random effects and the cohort's covariates.

    `by` names the columns to group on. The default is the model's categorical covariates, and None
    pools all children. `lower` and `upper` are a pointwise band: by the delta method for a Fit, and
    from `draws` for a Posterior. `observed`, its error and its count `n` are of the visits around
    each age. `ages` are monthly by default, in the cohort's unit. `at` gives every child one value
    of any covariates, as in `at={"diarrhoea": 0}`. Other columns that change with time follow each
    child's own latest value.

    `level` is the band's. `extrapolated` marks ages near which few children were seen, and well
    beyond those that are supported there is no mean unless `extrapolate` insists. `device` is
    "auto", "cpu" or "gpu", and defaults to the fit's.
    """
    query = query_of(fit, COLUMNS, by, at, level, extrapolate, draws, device)
    grid = fit.support.round_ages() if ages is None else checked_numbers(ages, "ages")
    table = tables.means(query, grid)
    if cohort := query.basis.cohort:
        seen = pd.concat(observed_means(cohort, query.groups, grid, fit.support), ignore_index=True)
        table = pd.concat([table, seen, table.pop("extrapolated")], axis=1)
    return table

"""The population's mean by age, with its uncertainty, beside the observed means."""

import pandas as pd

from jaxgrowth.analyses.prediction.arguments import query_of
from jaxgrowth.inference.estimands import tables
from jaxgrowth.inference.estimands.groups import By
from jaxgrowth.inference.estimands.numbers import Numbers, checked_numbers
from jaxgrowth.inference.estimands.observed import observed_means
from jaxgrowth.inference.estimands.outcomes import for_each_outcome
from jaxgrowth.inference.estimands.profiles import Setting
from jaxgrowth.inference.results.base import Estimate

COLUMNS = ("age", "mean", "se", "lower", "upper", "observed", "observed_se", "n", "extrapolated")


@for_each_outcome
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

    Parameters
    ----------
    fit : Fit or Posterior
        The fitted model, of any kind.
    by : str, list of str or None
        The columns to group on. "auto" is the model's categorical covariates, and None pools all
        the children.
    ages : float or list of float, optional
        In the cohort's unit. The default is monthly.
    level : float
        The probability of each interval.
    at : dict, optional
        Gives every child one value of these covariates, as in `{"diarrhoea": 0}`. Other columns
        that change with time follow each child's own latest value.
    extrapolate : bool
        Whether to answer at ages far from those at which children were seen.
    draws : int
        How many of a Posterior's draws to use.
    device : {"auto", "cpu", "gpu"}, optional
        Where to compute. The default is where the fit was made.

    Returns
    -------
    DataFrame
        For each group and `age`: the `mean`, its `se`, and a pointwise band from `lower` to
        `upper`. `observed`, `observed_se` and `n` describe the visits near the age, and
        `extrapolated` marks ages near which few children were seen.

    Examples
    --------
    >>> fit = jg.datasets.two_site_fit()
    >>> jg.population_mean(fit, ages=365)[["site", "mean", "observed"]].round(2)
      site  mean  observed
    0   SA  0.41      0.41
    1   TZ  0.27      0.26
    """
    query = query_of(fit, COLUMNS, by, at, level, extrapolate, draws, device)
    grid = fit.support.round_ages() if ages is None else checked_numbers(ages, "ages")
    table = tables.means(query, grid)
    if cohort := query.basis.cohort:
        seen = pd.concat(observed_means(cohort, query.groups, grid, fit.support), ignore_index=True)
        table = pd.concat([table, seen, table.pop("extrapolated")], axis=1)
    return table

"""The share of children under a threshold, as observed or as a fit implies."""

import pandas as pd

from jaxgrowth.analyses.prediction.arguments import query_of
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.errors import JaxgrowthError, require_number
from jaxgrowth.inference.estimands import observed, tables
from jaxgrowth.inference.estimands.groups import By, group_children
from jaxgrowth.inference.estimands.numbers import Numbers, checked_numbers
from jaxgrowth.inference.estimands.outcomes import for_each_outcome
from jaxgrowth.inference.estimands.profiles import Setting
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.inference.results.support import Support

COLUMNS = ("age", "estimate", "se", "lower", "upper", "children")


@for_each_outcome
def prevalence(
    source: Cohort | Estimate,
    ages: Numbers | None = None,
    *,
    threshold: float = -2,
    by: By = None,
    window: float | None = None,
    at: Setting | None = None,
    level: float = 0.95,
    extrapolate: bool = False,
    draws: int = 400,
    device: str | None = None,
) -> pd.DataFrame:
    """The share of children who measure under a threshold, by age.

    Parameters
    ----------
    source : Cohort, Fit or Posterior
        A Cohort gives the observed share. Each child counts once, by the share of its visits near
        the age that were low. A fit gives the share that it implies, of measured values.
    ages : float or list of float, optional
        In the cohort's unit. The default is monthly.
    threshold : float
        The value under which a child counts as low.
    by : str or list of str, optional
        Columns that describe a child. Each of their groups has its own rows.
    window : float, optional
        For a Cohort: how near the age a visit must be. The default is half a month, for a study of
        a few years.
    at : dict, optional
        Gives every child one value of these covariates, as in `{"sex": "F"}`.
    level : float
        The probability of each interval.
    extrapolate : bool
        Whether to answer at ages far from those at which children were seen.
    draws : int
        How many of a Posterior's draws to use.
    device : {"auto", "cpu", "gpu"}, optional
        Where to compute. The default is where the fit was made.

    Returns
    -------
    DataFrame
        For each `age`: the `estimate`, its `se`, `lower` and `upper`, and the `children` seen. A
        fit's estimate stands beside the `observed` one.

    Examples
    --------
    >>> cohort = jg.datasets.two_site(200)
    >>> jg.prevalence(cohort, [30, 365])[["age", "estimate", "lower", "upper"]].round(2)
         age  estimate  lower  upper
    0   30.0      0.02   0.01   0.04
    1  365.0      0.03   0.01   0.07
    """
    threshold = require_number("threshold", threshold)
    grid = None if ages is None else checked_numbers(ages, "ages")
    if not isinstance(source, Cohort):
        if window is not None:
            raise JaxgrowthError("window is for a Cohort. A fit's prevalence is at exact ages.")
        taken = (*COLUMNS, "observed", "extrapolated")
        query = query_of(source, taken, by, at, level, extrapolate, draws, device)
        query.require_answers(grid := source.support.round_ages() if grid is None else grid)
        table = tables.implied_prevalence(query, grid, threshold)
        if cohort := query.basis.cohort:
            near = threshold, observed.usual_window(source.support), level
            seen = pd.concat(observed.observed_prevalence(cohort, query.groups, grid, *near))
            own = {"observed": seen["estimate"].array, "children": seen["children"].array}
            table = table.assign(**own, extrapolated=table.pop("extrapolated"))
        return table
    if at:
        raise JaxgrowthError("`at` needs a fit. Use `by` to group a Cohort.")
    support = Support.of(source).to(source.age_unit)
    grid = support.round_ages() if grid is None else grid
    window = (
        observed.usual_window(support) if window is None else require_number("window", window, 0)
    )
    groups = group_children(source, by, (*COLUMNS, "visits"))
    parts = observed.observed_prevalence(source, groups, grid, threshold, window, level)
    if not any(part["children"].any() for part in parts):
        raise JaxgrowthError(
            f"No visit is within {window:.3g} {source.age_unit} of those ages. The cohort covers "
            f"{support}. Choose other ages, or a wider window."
        )
    return groups.label([part.assign(age=grid)[["age", *part]] for part in parts])

"""Differences between groups, in the outcome's units."""

from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.analyses.prediction.arguments import query_of
from jaxgrowth.errors import DataError, require_number
from jaxgrowth.inference.estimands import tables
from jaxgrowth.inference.estimands.groups import By
from jaxgrowth.inference.estimands.numbers import Numbers, checked_numbers
from jaxgrowth.inference.estimands.outcomes import for_each_outcome
from jaxgrowth.inference.estimands.profiles import Setting
from jaxgrowth.inference.results.base import Estimate

COLUMNS = ("level", "age", "estimate", "se", "lower", "upper", "p", "extrapolated")


@for_each_outcome
def contrast(
    fit: Estimate,
    column: str,
    ages: Numbers,
    *,
    since: float | None = None,
    reference: Any = None,
    more: float = 1,
    by: By = None,
    at: Setting | None = None,
    level: float = 0.95,
    extrapolate: bool = False,
    draws: int = 1000,
    device: str | None = None,
) -> pd.DataFrame:
    """The difference that a covariate makes to the mean at each age, in the outcome's units.

    Every fitted child is given each level in turn, and keeps its other covariates.

    Parameters
    ----------
    fit : Fit or Posterior
        The fitted model, of any kind.
    column : str
        The covariate, which the model must name. One coded 0/1 or 1/2 has levels.
    ages : float or list of float
        In the cohort's unit.
    since : float, optional
        An earlier age. The rows are then differences in the change from it.
    reference : optional
        The level to compare with. The default is the model's.
    more : float
        For a quantity, how many units to add to what each child has.
    by : str or list of str, optional
        Columns that describe a child. Each of their groups has its own rows.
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
        A row for each `level` and `age`: the `estimate` less the reference's, its `se`, `lower`,
        `upper` and `p`. For a quantity the level is "+1" or the like. A Fit's are by the delta
        method. A Posterior's are from its draws, and its `p` is twice the smaller tail.

    Examples
    --------
    >>> fit = jg.datasets.two_site_fit()
    >>> jg.contrast(fit, "site", [365, 730])[["age", "estimate", "lower", "upper"]].round(2)
         age  estimate  lower  upper
    0  365.0     -0.15  -0.45   0.16
    1  730.0     -0.68  -1.01  -0.34
    """
    query = query_of(fit, COLUMNS, by, at, level, extrapolate, draws, device)
    query.basis.require_covariate(column)
    if column in query.at or column in query.groups.keys:
        raise DataError(f"{column} is being compared, so leave it out of `by` and `at`.")
    query.require_answers(grid := checked_numbers(ages, "ages"))
    if since is not None:
        query.require_answers(np.array([require_number("since", since)]))
    return tables.differences(query, column, grid, since, reference, require_number("more", more))

"""What a change in one outcome does to each outcome over the following months."""

import pandas as pd

from jaxgrowth.analyses.prediction.arguments import query_of
from jaxgrowth.errors import JaxgrowthError, ModelError, require_number
from jaxgrowth.inference.estimands import tables
from jaxgrowth.inference.estimands.groups import By
from jaxgrowth.inference.estimands.numbers import Numbers, checked_numbers
from jaxgrowth.inference.estimands.profiles import Setting
from jaxgrowth.inference.results.base import Estimate

COLUMNS = ("cause", "outcome", "start", "age", "estimate", "se", "lower", "upper", "p")


def response(
    fit: Estimate,
    start: float,
    ages: Numbers | None = None,
    *,
    change: float = -1,
    by: By = None,
    at: Setting | None = None,
    level: float = 0.95,
    extrapolate: bool = False,
    draws: int = 1000,
    device: str | None = None,
) -> pd.DataFrame:
    """What a true fall of 1 z in one outcome at some age does to each outcome afterwards.

    It compares two children who are alike until `start`, when one outcome changes in one of them
    and the others do not. This shows what leads what in time, which need not be cause.

    Parameters
    ----------
    fit : Fit or Posterior
        Of a `JointSDE`.
    start : float
        The age of the change, in the cohort's unit.
    ages : float or list of float, optional
        The ages to answer for, from `start` on. The default is each later month that is supported.
    change : float
        The size of the change, in the outcome's units.
    by : str or list of str, optional
        Columns to group the children by, where covariates act on the drift or the rates.
    at : dict, optional
        A value that every child is given, for any covariates.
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
        A row for each `cause`, `outcome` and `age`: the `estimate` of the difference in the true
        value, its `se`, the interval from `lower` to `upper`, and `p` for no difference.

    Examples
    --------
    >>> fit = jg.datasets.length_and_weight_fit()
    >>> table = jg.response(fit, 183, [274, 365])
    >>> table.query("cause != outcome")[["cause", "outcome", "age", "estimate"]].round(2)
      cause outcome    age  estimate
    2  zlen    zwfl  274.0      0.00
    3  zlen    zwfl  365.0      0.00
    4  zwfl    zlen  274.0     -0.10
    5  zwfl    zlen  365.0     -0.12
    """
    query = query_of(fit, (*COLUMNS, "extrapolated"), by, at, level, extrapolate, draws, device)
    if len(fit.spec.outcomes) < 2:
        raise ModelError("A response is of one outcome to another, so it needs a JointSDE.")
    start = require_number("start", start, 0, ends=True)
    query.require_answers(checked_numbers(start, "start"))
    if ages is None:
        usual = fit.support.round_ages()
        ages = usual[usual > start] if usual[-1] > start else start
    if (grid := checked_numbers(ages, "ages"))[0] < start:
        raise JaxgrowthError(f"The age {grid[0]:g} is before the change, at {start:g}.")
    return tables.responses(query, start, grid, require_number("change", change))

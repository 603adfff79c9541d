"""What becomes of children who are measured low."""

import numpy as np
import pandas as pd

from jaxgrowth.analyses.prediction.arguments import query_of
from jaxgrowth.data.limits import MAX_AGES, require_within
from jaxgrowth.errors import JaxgrowthError, require_number
from jaxgrowth.inference.estimands import tables
from jaxgrowth.inference.estimands.groups import By
from jaxgrowth.inference.estimands.numbers import Numbers, checked_numbers
from jaxgrowth.inference.estimands.outcomes import for_each_outcome
from jaxgrowth.inference.estimands.profiles import Setting
from jaxgrowth.inference.results.base import Estimate

COLUMNS = ("start", "start_z", "end", "expected", "se", "lower", "upper", "sd", "extrapolated")
CHANCES = ("p_above", "p_above_lower", "p_above_upper")


@for_each_outcome
def recovery(
    fit: Estimate,
    start: Numbers,
    end: Numbers,
    *,
    start_z: Numbers = (-3, -2),
    threshold: float = -2,
    by: By = None,
    at: Setting | None = None,
    level: float = 0.95,
    extrapolate: bool = False,
    draws: int = 400,
    device: str | None = None,
) -> pd.DataFrame:
    """Where children who measured low at one age are at a later one.

    Nothing else is known of the children, so this includes their regression to the mean.

    Parameters
    ----------
    fit : Fit or Posterior
        The fitted model, of any kind.
    start, end : float or list of float
        The earlier and the later ages, in the cohort's unit.
    start_z : float or list of float
        What the children measured at `start`.
    threshold : float
        The value from which a child counts as recovered.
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
        A row for each combination. `expected` is their mean measured value, with its `se`, `lower`
        and `upper`, and `sd` is their spread about it. `p_above` is the chance of measuring
        `threshold` or more at `end`, between `p_above_lower` and `p_above_upper`.

    Examples
    --------
    >>> fit = jg.datasets.two_site_fit()
    >>> jg.recovery(fit, 183, 365)[["start_z", "expected", "p_above"]].round(2)
       start_z  expected  p_above
    0     -3.0     -2.06     0.47
    1     -2.0     -1.40     0.74
    """
    query = query_of(fit, COLUMNS + CHANCES, by, at, level, extrapolate, draws, device)
    named = {"start": start, "start_z": start_z, "end": end}
    axes = [checked_numbers(values, name) for name, values in named.items()]
    require_within(
        int(np.prod(list(map(len, axes)))), MAX_AGES, "The table", "rows", "Ask for fewer."
    )
    rows = np.reshape(np.meshgrid(*axes, indexing="ij"), (3, -1))
    if not (later := rows[2] > rows[0]).any():
        raise JaxgrowthError("No age in `end` is after an age in `start`.")
    query.require_answers(axes[0])
    query.require_answers(axes[2])
    begin, value, finish = rows[:, later]
    table = tables.recovery(query, begin, value, finish, require_number("threshold", threshold))
    if table["expected"].isna().all():
        raise JaxgrowthError(
            f"The fit has no children who measure {value[0]:g} at the age {begin[0]:g}. Give "
            f"start_z and threshold in the unit of {fit.spec.outcome}."
        )
    return table

"""What becomes of children who are measured low."""

import numpy as np
import pandas as pd

from jaxgrowth.analyses.prediction.arguments import query_of
from jaxgrowth.data.limits import MAX_AGES, require_within
from jaxgrowth.errors import JaxgrowthError, require_number
from jaxgrowth.inference.estimands import tables
from jaxgrowth.inference.estimands.groups import By
from jaxgrowth.inference.estimands.numbers import Numbers, checked_numbers
from jaxgrowth.inference.estimands.profiles import Setting
from jaxgrowth.inference.results.base import Estimate

COLUMNS = ("start", "start_z", "end", "expected", "se", "lower", "upper", "sd", "extrapolated")
CHANCES = ("p_above", "p_above_lower", "p_above_upper")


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
    """Where children who measured `start_z` at the age `start` are at the later age `end`.

    There is a row for each combination. `expected` is their mean measured value, with its `se` and
    the limits `lower` and `upper`, and `sd` is their spread about it. `p_above` is the chance of
    measuring `threshold` or more at `end`, between `p_above_lower` and `p_above_upper`. Nothing
    else is known of the children, so this includes their regression to the mean.

    `by`, `at`, `level`, `extrapolate`, `draws` and `device` are as in `population_mean`.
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

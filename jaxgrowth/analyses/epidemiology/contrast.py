"""Differences between groups, in the outcome's units."""

from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.analyses.prediction.arguments import query_of
from jaxgrowth.errors import DataError, require_number
from jaxgrowth.inference.estimands import tables
from jaxgrowth.inference.estimands.groups import By
from jaxgrowth.inference.estimands.numbers import Numbers, checked_numbers
from jaxgrowth.inference.estimands.profiles import Setting
from jaxgrowth.inference.results.base import Estimate

COLUMNS = ("level", "age", "estimate", "se", "lower", "upper", "p", "extrapolated")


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
    """The difference that a covariate makes to the mean at each of `ages`, in the outcome's units.

    Every fitted child is given each level of `column` in turn, and keeps its other covariates. A
    row is one `level` less the `reference`, which defaults to the model's. For a quantity it is
    `more` units more than the child has, and the level is "+1" or the like. With `since`, an age,
    the row is the difference in change from that age. Ages are in the cohort's unit.

    `by` names columns within whose groups to compare, and `at` gives every child one value of other
    covariates. `lower` and `upper` have the probability `level`, and `p` is for no difference: by
    the delta method for a Fit, and from `draws` for a Posterior, whose `p` is twice its smaller
    tail. `extrapolate` and `device` are as in `population_mean`.
    """
    query = query_of(fit, COLUMNS, by, at, level, extrapolate, draws, device)
    query.basis.require_covariate(column)
    if column in query.at or column in query.groups.keys:
        raise DataError(f"{column} is being compared, so leave it out of `by` and `at`.")
    query.require_answers(grid := checked_numbers(ages, "ages"))
    if since is not None:
        query.require_answers(np.array([require_number("since", since)]))
    return tables.differences(query, column, grid, since, reference, require_number("more", more))

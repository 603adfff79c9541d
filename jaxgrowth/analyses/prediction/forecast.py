"""Where a child is heading, given its visits so far."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.analyses.joint.together import together
from jaxgrowth.analyses.prediction.arguments import populations_of
from jaxgrowth.analyses.prediction.future import Future, future_course
from jaxgrowth.analyses.prediction.history import BEYOND, UNSETTLED, notes_by_row, usable_history
from jaxgrowth.analyses.prediction.schedule import plan
from jaxgrowth.analyses.prediction.uncertainty import estimation_error, in_clusters
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.data.limits import require_rows
from jaxgrowth.engine.integration.rules import MAX_NODES
from jaxgrowth.engine.prediction.forecasting import Cases, Request, predict
from jaxgrowth.errors import DataError, require_count, require_number
from jaxgrowth.inference.estimands.numbers import checked_numbers
from jaxgrowth.inference.results.base import Estimate

DRAWS = 100
PAST = "not after the child's last visit"
_SHOWN = ["mean", "sd", "lower", "upper", "p_below", "p_below_any"]


def forecast(
    fit: Estimate,
    history: Cohort,
    ages: float | Sequence[float] | np.ndarray | None = None,
    *,
    threshold: float = -2,
    level: float = 0.9,
    any_below: bool = False,
    future: Future | None = None,
    spacing: float | None = None,
    extrapolate: bool = False,
    plug_in: bool = False,
    draws: int = DRAWS,
    nodes: int | None = None,
    device: str | None = None,
) -> pd.DataFrame:
    """The distribution of each child's measured value at later ages, given its visits so far.

    Parameters
    ----------
    fit : Fit or Posterior
        The fitted model, live or loaded.
    history : Cohort
        The visits so far, of one child or many, fitted or new. A cluster's level is learnt from all
        of its children here, and a history with no `cluster` puts each child in a new one.
    ages : float or list of float, optional
        In the history's unit. The default is each month that the fitted cohort supports.
    threshold : float
        The value under which a child counts as low.
    level : float
        The probability of each interval.
    any_below : bool
        Adds `p_below_any`: the chance of a low value at any of `ages` up to the row's own.
    future : dict or DataFrame, optional
        The time-varying columns: for each, one value or one for each age. Or a DataFrame with the
        history's id and age columns.
    spacing : float, optional
        The gap between the visits to come, which matters to an SDE's inputs and to AR(1) errors.
        The default is the fitted cohort's median.
    extrapolate : bool
        Whether to answer at ages far from those at which children were seen.
    plug_in : bool
        True takes a Fit's estimates as known. By default the forecast allows for their error.
    draws : int
        How many of a Posterior's draws to use.
    nodes : int, optional
        Fixes the quadrature's size, as a check. By default it is raised for each child until the
        answer stands still.
    device : {"auto", "cpu", "gpu"}, optional
        Where to compute. The default is where the fit was made.

    Returns
    -------
    DataFrame
        A row for each `id` and `age`: the `mean` and `sd`, the central interval from `lower` to
        `upper`, and `p_below`, the chance of a low value. `extrapolated` marks ages near which few
        children were seen. `note` says why a row has no forecast, or why some of the history was
        not used.

        A joint fit has a row for each `outcome`. Those of length and weight (or else the first two)
        add their `correlation`, and `p_below_both`, the chance that both are low at that age.

    Examples
    --------
    >>> fit = jg.datasets.two_site_fit()
    >>> cohort = jg.datasets.two_site(200)
    >>> table = jg.forecast(fit, cohort.select(cohort.ages < 365), 545)
    >>> table[["id", "mean", "lower", "upper", "p_below"]].head(2).round(2)
       id  mean  lower  upper  p_below
    0   1 -0.08  -1.46   1.30     0.01
    1   2 -0.14  -1.54   1.26     0.01
    """
    request = make_request(threshold, level)._replace(any_below=bool(any_below), nodes=nodes)
    require_count("nodes", 2 if nodes is None else nodes, 2, MAX_NODES)
    populations_of(fit, draws)
    device = device or fit.device
    bound, left_out = usable_history(fit, history, extrapolate, device)
    support, latest = fit.support.to(history.age_unit), history.ages[history.last]
    spacing = support.gap if spacing is None else require_number("spacing", spacing, 0)
    if ages is None:
        ages = support.round_ages()
        ages = ages[(ages > latest.min()) | (ages == ages[-1])]
    grid = checked_numbers(ages, "ages")
    require_rows(history.n_children * len(grid) * len(fit.spec.outcomes), "The forecast")
    cohort = bound.cohort
    # Ages are judged against the last visit that was made, even if the model could not use it.
    position = history.ids.get_indexer(cohort.ids) if len(left_out) else np.arange(len(cohort.last))
    coming, far = grid > latest[:, None] + 1e-9, support.is_far_from(grid) & (not extrapolate)
    if not coming[position].any():
        raise DataError(
            f"No age asked for is after a child's last visit. Ages are in {history.age_unit}, and "
            f"the earliest last visit is at {latest.min():g}."
        )
    owner, column = np.nonzero(coming[position] & ~far)
    rows = position[owner] * len(grid) + column
    if len(owner):
        course = future_course(future, bound, ages, (owner, grid[column]), spacing)
        cases = plan(bound, cohort.last[owner], grid[column], course, spacing)
        cases = in_clusters(fit, cases, bound, np.unique(owner), device)

    @cache
    def table_of(outcomes: tuple[str, ...], request: Request) -> pd.DataFrame:
        ids = history.ids.to_flat_index().repeat(len(grid))
        table: dict[str, Any] = {"id": ids, "age": np.tile(grid, history.n_children)}
        table |= {name: np.full(coming.size, np.nan) for name in _SHOWN[: 5 + request.any_below]}
        if len(owner):
            own = cases._replace(future=bound.spec.asking(cases.future, outcomes))
            for name, found in predict_from(fit, own, request, device, draws, plug_in).items():
                table[name][rows] = found
        table["extrapolated"] = np.tile(support.lacks(grid), len(coming))
        table["note"] = notes_by_row(history, left_out, position, {PAST: ~coming, BEYOND: far})
        table["note"][rows[np.isnan(table["mean"][rows])]] = UNSETTLED
        return pd.DataFrame(table, copy=False)

    def width(outcomes: tuple[str, ...]) -> np.ndarray:
        """Unlike an SD, that of a central interval is hardly moved by outliers."""
        table = table_of(outcomes, request._replace(level=min(level, 0.9), any_below=False))
        return (table["upper"] - table["lower"]).to_numpy()

    if not fit.is_joint:
        return table_of((fit.spec.outcome,), request)
    return together({name: table_of((name,), request) for name in fit.spec.outcomes}, width)


def make_request(threshold: float, level: float) -> Request:
    return Request(require_number("threshold", threshold), require_number("level", level, 0, 1))


def predict_from(
    fit: Estimate, cases: Cases, request: Request, device: str, draws: int, plug_in: bool
) -> dict[str, np.ndarray]:
    """By name, a value for each forecast that `plan` was given."""
    populations, width = fit.populations(draws), len(cases.covariates)
    matrices = np.array([each.coefficients(width) for each in populations])
    error = None if plug_in else estimation_error(fit, width)
    return predict(populations[0].spec.counting_layout, matrices, error, cases, request, device)

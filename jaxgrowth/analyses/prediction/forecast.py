"""Where a child is heading, given its visits so far."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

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
    """The distribution of each child's measured value at `ages`, given the child's `history`.

    `fit` is a Fit, or a Posterior, of which `draws` are mixed. The children may be new to it. The
    forecast allows for the error in a Fit's estimates, unless `plug_in` takes them as known.
    `ages` are in the history's unit, and default to each month that the fitted cohort supports.

    There is a row for each child and age, with the `mean` and `sd`, a central interval of
    probability `level` from `lower` to `upper`, and `p_below`, the probability of a value under
    `threshold`. `any_below` adds `p_below_any`, that of such a value at any of `ages` up to the
    row's own. `extrapolated` marks ages near which few children were seen. Well beyond those that
    are supported there is no forecast, unless `extrapolate` insists. `note` says why a row has no
    forecast, or that some of the history could not be used.

    If the fit has clusters, each one's level is learnt from all of its children in the history. A
    history that was read with no `cluster` puts each child in a new one.

    `future` gives the time-varying columns: a dict of one value, or one for each age, or a
    DataFrame with the history's id and age columns. `spacing` is the gap between the visits to
    come, which matters to an SDE's inputs and to AR(1) errors. It defaults to the fitted cohort's
    median. `nodes` fixes the quadrature's size, which is otherwise raised for each child until the
    answer stands still. `device` is "auto", "cpu" or "gpu", and defaults to the fit's.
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
    require_rows(history.n_children * len(grid), "The forecast")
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
    rows, names = position[owner] * len(grid) + column, _SHOWN[: 5 + request.any_below]
    found = dict.fromkeys(names, np.zeros(0))
    if len(owner):
        course = future_course(future, bound, ages, (owner, grid[column]), spacing)
        cases = plan(bound, cohort.last[owner], grid[column], course, spacing)
        cases = in_clusters(fit, cases, bound, np.unique(owner), device)
        found = predict_from(fit, cases, request, device, draws, plug_in)

    ids = history.ids.to_flat_index().repeat(len(grid))
    table: dict[str, Any] = {"id": ids, "age": np.tile(grid, history.n_children)}
    for name in names:
        table[name] = np.full(coming.size, np.nan)
        table[name][rows] = found[name]
    table["extrapolated"] = np.tile(support.lacks(grid), len(coming))
    table["note"] = notes_by_row(history, left_out, position, {PAST: ~coming, BEYOND: far})
    table["note"][rows[np.isnan(found["mean"])]] = UNSETTLED
    return pd.DataFrame(table, copy=False)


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

"""Where a child is heading, given its visits so far."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.analyses.prediction.future import (
    Future,
    checked_number,
    checked_numbers,
    default_ages,
    features_at,
    fitted_ages,
    future_values,
    varying_columns,
)
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.data.limits import require_rows
from jaxgrowth.data.standards.who import NEEDS
from jaxgrowth.engine.blocks import Visits
from jaxgrowth.engine.forecasting import Cases, Request, predict
from jaxgrowth.engine.quadrature import MAX_NODES
from jaxgrowth.errors import DataError, JaxgrowthError
from jaxgrowth.inference.estimate import Estimate
from jaxgrowth.inference.result import normal_quantile
from jaxgrowth.models.sde import SDE
from jaxgrowth.models.specification import Bound, Population, Specification, bind

DRAWS = 100
EARLY = 0.05
"""How far before the cohort's entry a visit may be, as a share of the ages fitted."""
PAST = "not after the child's last visit"
UNSETTLED = "the integral over the child's effects did not settle"
_TOO_EARLY = "it is well before the youngest age fitted"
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
    draws: int = DRAWS,
    nodes: int | None = None,
    device: str | None = None,
) -> pd.DataFrame:
    """The distribution of each child's measured value at `ages`, given the child's `history`.

    `fit` is a Fit, or a Posterior, of which `draws` are mixed. The children may be new to it.
    `ages` are in the history's unit, and default to each month up to the oldest age fitted.

    There is a row for each child and age, with the `mean` and
    `sd`, a central interval of probability `level` from `lower` to `upper`, and `p_below`, the
    probability of a value under `threshold`. `any_below` adds `p_below_any`, that of such a value
    at any of `ages` up to the row's own. `extrapolated` marks ages beyond those fitted. `note` says
    why a row has no forecast, or that some of the history could not be used.

    `future` gives the time-varying columns at `ages`: a dict of one value, or one for each age, or
    a DataFrame with the history's id and age columns. `nodes` fixes the quadrature's size, which
    is otherwise raised for each child until the answer stands still.
    """
    request = make_request(threshold, level)._replace(any_below=bool(any_below), nodes=nodes)
    if nodes is not None and nodes not in range(2, MAX_NODES + 1):
        raise JaxgrowthError(f"nodes is a whole number from 2 to {MAX_NODES}, not {nodes!r}.")
    populations = populations_of(fit, draws)
    spec = populations[0].spec
    bound, left_out = bind_history(spec, history)
    low, high = fitted_ages(spec, history.age_unit)
    if ages is None:
        ages = default_ages(low, high, history.age_unit)
        ages = ages[(ages > history.ages[history.last].min()) | (ages == ages[-1])]
    grid = checked_numbers(ages, "ages")
    require_rows(history.n_children * len(grid), "The forecast")
    cohort = bound.cohort
    # Ages are judged against the last visit that was made, even if the model could not use it.
    position = history.ids.get_indexer(cohort.ids) if len(left_out) else np.arange(len(cohort.last))
    coming = grid > history.ages[history.last][:, None] + 1e-9
    owner, column = np.nonzero(coming[position])
    if len(owner) == 0:
        raise DataError(
            f"No age asked for is after a child's last visit. Ages are in {history.age_unit}, and "
            f"the earliest last visit is at {history.ages[history.last].min():g}."
        )
    children, counts = np.unique(owner, return_counts=True)

    names = varying_columns(spec, cohort)
    if future is None and isinstance(spec.model, SDE) and len(grid) == 1:
        # An input acts from the earlier visit, so the history holds all that one step needs.
        varying = {name: cohort.column(name).array.take(cohort.last[owner]) for name in names}
    else:
        varying = future_values(future, names, cohort, ages, owner, grid[column])
    features = features_at(spec, cohort, children, counts, grid[column], varying)
    offsets = np.concatenate([[0], np.cumsum(counts)])
    visits = Visits(features, np.zeros(len(owner)), offsets, bound.visits.entry)
    past = (bound.visits, cohort.first[children], cohort.counts[children])
    cases = Cases(*past, visits, offsets[:-1], counts, bound.covariates[:, children])
    found = predict_from(populations, cases, request, device or fit.device)

    rows = position[owner] * len(grid) + column
    table: dict[str, Any] = {
        "id": history.ids.to_flat_index().repeat(len(grid)),
        "age": np.tile(grid, history.n_children),
    }
    for name in (name for name in _SHOWN if name in found):
        table[name] = np.full(coming.size, np.nan)
        table[name][rows] = found[name]
    table["extrapolated"] = np.tile((grid < low) | (grid > high * (1 + 1e-12)), len(coming))
    table["note"] = _notes(history, left_out, position, coming, rows[np.isnan(found["mean"])])
    return pd.DataFrame(table, copy=False)


def make_request(threshold: float, level: float) -> Request:
    normal_quantile(level)
    return Request(checked_number(threshold, "threshold"), float(level))


def populations_of(fit: Estimate, draws: int) -> list[Population]:
    if not hasattr(fit, "populations"):
        raise JaxgrowthError(f"Expected a Fit or a Posterior first, but got {type(fit).__name__}.")
    if not (isinstance(draws, int | np.integer) and draws > 0):
        raise JaxgrowthError(f"draws is a positive whole number, not {draws!r}.")
    return fit.populations(draws)


def predict_from(
    populations: Sequence[Population], cases: Cases, request: Request, device: str
) -> dict[str, np.ndarray]:
    spec = populations[0].spec
    matrices = np.array([each.coefficients(len(cases.covariates)) for each in populations])
    return predict(spec.layout, spec.model.rate_sign, matrices, cases, request, device)


def bind_history(spec: Specification, history: Cohort) -> tuple[Bound, pd.Series]:
    """The visits that the model can use, and by input row why it cannot use the others."""
    if not isinstance(history, Cohort):
        raise DataError(f"The history is a Cohort from read_cohort, not {type(history).__name__}.")
    if history.outcome != spec.outcome and {history.outcome, spec.outcome} <= set(NEEDS):
        raise DataError(f"The model is for {spec.outcome}, but the history has {history.outcome}.")
    low, high = fitted_ages(spec, history.age_unit)
    early = history.ages < low - EARLY * (high - low)
    if early.all():
        raise DataError(
            f"Every visit is before the youngest age fitted, {low:g} {history.age_unit}. "
            "Check the history's age unit."
        )
    bound = bind(spec, history.select(~early))
    reasons = [
        pd.Series(_TOO_EARLY, history.visits.index[early], dtype=object),
        pd.Series(bound.audit["reason"].to_numpy(object), bound.audit["row"].to_numpy()),
    ]
    return bound, pd.concat(reasons)


def _notes(
    history: Cohort, left_out: pd.Series, used: np.ndarray, coming: np.ndarray, failed: np.ndarray
) -> pd.Categorical:
    by_child = np.full(history.n_children, "", object)
    if len(left_out):
        why = left_out.groupby(level=0).first().reindex(history.visits.index).to_numpy(object)
        rows = np.flatnonzero(pd.notna(why))
        lead = np.full(history.n_children, "no visit could be used: ", object)
        lead[used] = "a visit was not used: "
        by_child[history.child[rows]] = lead[history.child[rows]] + why[rows]
    codes, texts = pd.factorize(by_child)
    codes = np.where(coming, codes[:, None] + 2, 0).ravel()
    codes[failed] = 1
    return pd.Categorical.from_codes(codes, [PAST, UNSETTLED, *texts])

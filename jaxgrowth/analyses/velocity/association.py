"""Whether slow growth predicts a later event: odds ratios, C-statistics and ROC curves."""

from statistics import NormalDist

import numpy as np
import pandas as pd
from scipy.special import expit

from jaxgrowth.analyses.velocity.visits import SAME_AGE, Selection, in_years, plausible
from jaxgrowth.errors import DataError, listing
from jaxgrowth.inference.intervals.regression import regress

FEWEST_EVENTS = 5
FEW_EVENTS = 10
_ANSWERS = {"1": 1.0, "1.0": 1.0, "true": 1.0, "yes": 1.0}
_ANSWERS |= {"0": 0.0, "0.0": 0.0, "false": 0.0, "no": 0.0}


def low_later(selection: Selection, threshold: float, by_age: float) -> np.ndarray:
    """Whether each child is under `threshold` at its latest visit after the interval, or NaN."""
    cohort, options = selection.cohort, selection.options
    slack = SAME_AGE / in_years(cohort)
    later = (cohort.ages > options.end + slack) & (cohort.ages <= by_age + slack)
    later &= plausible(cohort.values, options)
    latest = np.maximum.reduceat(np.where(later, np.arange(cohort.n_visits), -1), cohort.first)
    return np.where(latest >= 0, cohort.values[latest] < threshold, np.nan)[selection.kept]


def recorded(selection: Selection, column: str) -> np.ndarray:
    """The user's own event for each child, or NaN."""
    advice = "The event needs one value for each child. It may be empty at the other visits."
    values = selection.cohort.traits([column], advice)[column]
    known = values.dropna().astype(str)
    events = known.str.strip().str.lower().map(_ANSWERS).astype(float)
    if events.isna().any():
        raise DataError(
            f"The event {column!r} must be 1 or 0, true or false, or yes or no, but it holds "
            f"{listing(known[events.isna()].unique())}."
        )
    return events.reindex(values.index).to_numpy()[selection.kept]


def shortage(events: np.ndarray) -> str:
    """What to say of too few events, or too few children without one."""
    known, count = int(np.isfinite(events).sum()), int(np.nansum(events))
    tally = f"{count:,} of {known:,} children had the event"
    if not known:
        return "no child's outcome is known, so there is no odds ratio"
    if min(count, known - count) < FEWEST_EVENTS:
        return f"too few for an odds ratio: {tally}, and it needs {FEWEST_EVENTS} with and without"
    if min(count, known - count) < FEW_EVENTS:
        return f"few events or non-events, so the interval is unreliable: {tally}"
    return ""


def associate(
    standardised: np.ndarray, events: np.ndarray, clusters: np.ndarray | None = None
) -> dict[str, float | str]:
    """The logistic regression of `events` on one SD of slower growth, with a 95% Wald interval.

    Given each child's cluster, the interval is robust by cluster.
    """
    slower, event = _known(standardised, events)
    count = int(event.sum())
    row: dict[str, float | str] = {"children": len(event), "events": count}
    row |= dict.fromkeys(["odds_ratio", "lower", "upper", "c_statistic"], np.nan)
    if np.isnan(standardised).any():
        return row | {"note": "the metric's model could not be fitted"}
    row["note"] = shortage(events)
    if min(count, len(event) - count) < FEWEST_EVENTS:
        return row
    curve = roc_curve(standardised, events)
    row["c_statistic"] = np.trapezoid(curve["sensitivity"], curve["false_positive_rate"])
    cases, others = slower[event], slower[~event]
    if cases.min() >= others.max() or cases.max() <= others.min():
        return row | {"note": "separation: velocity divides the groups, so no odds ratio is finite"}

    design = np.array([np.ones(len(event)), slower - slower.mean()])

    def score(coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        risk = expit(coefficients @ design)
        return design @ (risk - event), (design * risk * (1 - risk)) @ design.T

    from scipy.optimize import root

    found = root(score, [np.log(len(cases) / len(others)), 0.0], jac=True, method="lm")
    if not found.success:
        return row | {"note": "the logistic regression did not converge"}
    reach = NormalDist().inv_cdf(0.975) * np.sqrt(np.linalg.inv(score(found.x)[1])[1, 1])
    if clusters is not None:
        # At its solution the regression is a weighted least squares, of these residuals.
        sd = np.sqrt((risk := expit(found.x @ design)) * (1 - risk)) + 1e-150
        try:
            given = (event - risk) / sd, (design * sd).T, clusters[np.isfinite(events)]
            reach = np.ptp(regress(*given, 0.95)[1, 2:4]) / 2
        except DataError:
            reach, row["note"] = np.nan, "too few clusters for an interval"
    with np.errstate(over="ignore"):
        odds = np.exp(found.x[1] + np.array([0, -reach, reach]))
    return row | dict(zip(["odds_ratio", "lower", "upper"], odds))


def roc_curve(standardised: np.ndarray, events: np.ndarray) -> pd.DataFrame:
    """The ROC curve of the logistic regression's fitted risk, from (0, 0) to (1, 1)."""
    slower, event = _known(standardised, events)
    # The regression's slope has the sign of the difference in means.
    risk = slower if slower[event].mean() >= slower[~event].mean() else -slower
    _, rank = np.unique(-risk, return_inverse=True)

    def share(group: np.ndarray) -> np.ndarray:
        return np.cumsum(np.bincount(rank[group] + 1, minlength=rank.max() + 2)) / group.sum()

    return pd.DataFrame({"false_positive_rate": share(~event), "sensitivity": share(event)})


def _known(standardised: np.ndarray, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    known = np.isfinite(events)
    return -standardised[known], events[known] == 1

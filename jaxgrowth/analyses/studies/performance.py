"""A method's performance over replicates, after Morris, White and Crowther (Stat Med, 2019)."""

import numpy as np
import pandas as pd

KEYS = ["scenario", "method", "term"]
MEASURES = {
    "bias": "Bias",
    "empirical_se": "Empirical SE",
    "model_se": "Model SE",
    "rmse": "RMSE",
    "coverage": "Coverage",
    "rejection": "Rejection rate",
}


def performance(replicates: pd.DataFrame, level: float) -> pd.DataFrame:
    """Each measure and its Monte Carlo error, over the replicates that did not fail."""
    groups = replicates.groupby(KEYS, sort=False)
    rows = {key: _measures(group, level) for key, group in groups}
    return pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(list(rows), names=KEYS))


def failures(replicates: pd.DataFrame) -> pd.DataFrame:
    """The number of failed replicates, by scenario, method and reason."""
    failed = replicates[replicates["failure"] != ""].drop_duplicates([*KEYS[:2], "replicate"])
    counts = failed.groupby([*KEYS[:2], "failure"], sort=False).size()
    return counts.sort_values(ascending=False, kind="stable").reset_index(name="count")


def failure_remarks(replicates: pd.DataFrame, limit: int = 5) -> list[str]:
    table = failures(replicates)
    if table.empty:
        return ["No analysis failed."]
    lines = [
        f"  {count:,} in {scenario}, {method}: {why}"
        for scenario, method, why, count in table.head(limit).itertuples(index=False)
    ]
    rest = table["count"].iloc[limit:].sum()
    return [
        f"{table['count'].sum():,} analyses FAILED. They are left out of every figure, which is "
        "biased if failures depend on the data.",
        *lines,
        *[f"  {rest:,} others, listed in `failures`."] * bool(rest),
    ]


def _mean(values: np.ndarray) -> tuple[float, float]:
    """With its Monte Carlo error, over the values that exist."""
    values = values[~np.isnan(values)]
    error = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.nan
    return (values.mean() if len(values) else np.nan), error


def _root_mean_square(values: np.ndarray) -> tuple[float, float]:
    square, error = _mean(values**2)
    return np.sqrt(square), error / (2 * np.sqrt(square))


def _share(hits: np.ndarray, known: np.ndarray) -> tuple[float, float]:
    share = hits[known].mean() if known.any() else np.nan
    return share, np.sqrt(share * (1 - share) / known.sum())


@np.errstate(all="ignore")
def _measures(group: pd.DataFrame, level: float) -> dict[str, float]:
    worked = (group["failure"] == "").to_numpy()
    names = ["truth", "estimate", "se", "lower", "upper", "p"]
    truth, estimate, se, lower, upper, p = group[names].to_numpy()[worked].T
    error, has_limits = estimate - truth, ~np.isnan(upper - lower)
    # Under a Posterior the truth itself varies, and that is no part of the estimator's spread.
    spread = estimate if np.isnan(truth).any() else error
    count = np.sum(~np.isnan(spread))
    empirical = _mean(spread)[1] * np.sqrt(count)
    measures = {
        "bias": _mean(error),
        "empirical_se": (empirical, empirical / np.sqrt(2 * (count - 1))),
        "model_se": _root_mean_square(se),
        "rmse": _root_mean_square(error),
        "coverage": _share((lower <= truth) & (truth <= upper), has_limits & ~np.isnan(error)),
        "rejection": _share(p < 1 - level, ~np.isnan(p)),
    }
    row: dict[str, float] = {"used": int(worked.sum()), "failed": int((~worked).sum())}
    row |= {"truth": _mean(truth)[0], "mean": _mean(estimate)[0]}
    for name, pair in measures.items():
        row[name], row[f"{name}_mcse"] = pair
    return row

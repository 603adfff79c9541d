"""What was measured near some ages, with errors that allow for a child's several visits."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import ndtr

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.inference.estimands.groups import Groups
from jaxgrowth.inference.intervals.limits import t_quantile
from jaxgrowth.inference.results.support import Support


def usual_window(support: Support) -> float:
    """How far a visit may be from an age: half the spacing of the default ages."""
    return float(np.diff(support.round_ages(), prepend=-np.inf).min() / 2)


def all_round_ages(cohort: Cohort, support: Support) -> np.ndarray:
    """The default ages, carried on to the oldest visits, however few children were seen then."""
    ages, step = support.round_ages(), 2 * usual_window(support)
    # A mistyped age should not stretch an axis.
    oldest = cohort.ages[~support.is_far_from(cohort.ages)].max(initial=ages[-1])
    return np.append(ages, ages[-1] + step * np.arange(1, (oldest - ages[-1]) / step + 0.5))


def _near(cohort: Cohort, ages: np.ndarray, window: float) -> Iterator[tuple[np.ndarray, ...]]:
    """For each age, the visits within `window`, and where each child's begin among them."""
    order = np.argsort(cohort.ages, kind="stable")
    for begin, end in np.searchsorted(cohort.ages[order], ages[:, None] + [-window, window]):
        rows = np.sort(order[begin:end])
        yield rows, np.flatnonzero(np.diff(cohort.child[rows], prepend=-1))


def observed_means(
    cohort: Cohort, groups: Groups, ages: np.ndarray, support: Support
) -> list[pd.DataFrame]:
    """For each group, the mean of the visits in the usual window of each age."""
    found = np.empty((len(groups.keys), len(ages), 3))
    for k, (rows, runs) in enumerate(_near(cohort, ages, usual_window(support))):
        group, values, size = groups.codes[cohort.child[rows]], cohort.values[rows], len(found)
        count, children = (np.bincount(x, minlength=size) for x in (group, group[runs]))
        with np.errstate(invalid="ignore", divide="ignore"):
            mean = np.bincount(group, values, size) / count
            by_child = np.add.reduceat(values - mean[group], runs)
            squares = np.bincount(group[runs], by_child**2, size) * children / (children - 1)
            found[:, k].T[:] = mean, np.where(children > 1, np.sqrt(squares) / count, np.nan), count
        for j in np.flatnonzero(count) if cohort.cluster else ():
            units = units_of(cohort)[cohort.child[rows[group == j]]]
            found[j, k, 1] = np.sqrt(clustered_mean(values[group == j], units)[0])
    columns = ["observed", "observed_se", "n"]
    return [pd.DataFrame(part, columns=columns).astype({"n": int}) for part in found]


def observed_prevalence(
    cohort: Cohort, groups: Groups, ages: np.ndarray, threshold: float, window: float, level: float
) -> list[pd.DataFrame]:
    """For each group. A child counts once at an age, by the share of its visits that were low."""
    found, units = np.empty((len(groups.keys), len(ages), 6)), units_of(cohort)
    for k, (rows, runs) in enumerate(_near(cohort, ages, window)):
        visits, child = np.diff(runs, append=len(rows)), cohort.child[rows[runs]]
        low = np.add.reduceat(1.0 * (cohort.values[rows] < threshold), runs) / visits
        for j, own in enumerate(groups.split(child)):
            share = mean_share(low[own], units[child[own]], level)
            found[j, k] = *share, len(own), visits[own].sum()
    columns = ["estimate", "se", "lower", "upper", "children", "visits"]
    whole = dict.fromkeys(columns[-2:], int)
    return [pd.DataFrame(part, columns=columns).astype(whole) for part in found]


def units_of(cohort: Cohort) -> np.ndarray:
    """For each child, the unit that is taken to be independent of the others."""
    return cohort.cluster_codes


def unit_variance(influence: np.ndarray, units: np.ndarray) -> float:
    """Of an estimate on which each row, which belongs to one of the `units`, has an `influence`."""
    return float(np.sum(np.bincount(pd.factorize(units)[0], influence) ** 2))


def mean_share(shares: np.ndarray, units: np.ndarray, level: float) -> tuple[float, ...]:
    """The mean of `shares`, with its error and its limits."""
    if not (count := len(shares)):
        return (np.nan,) * 4
    variance, freedom = unit_variance((shares - (mean := shares.mean())) / count, units), np.inf
    if (n_units := len(pd.unique(units))) < count:
        variance, freedom = clustered_mean(shares, units)
    if n_units == 1 < count:
        return mean, np.nan, np.nan, np.nan
    return mean, np.sqrt(variance), *wilson(mean, variance, count, level, freedom)


def clustered_mean(values: np.ndarray, units: np.ndarray) -> tuple[float, float]:
    """The variance of the mean, and its degrees of freedom, as `intervals.sandwich` has them."""
    codes = pd.factorize(units)[0]
    if len(shares := np.bincount(codes) / len(values)) < 2:
        return np.nan, np.nan
    influence = (values - values.mean()) / len(values) / np.sqrt(1 - shares[codes])
    return unit_variance(influence, codes), _freedom(shares)


def level_for(cohort: Cohort, children: np.ndarray, level: float) -> float:
    """The level at which normal limits from `unit_variance` are as wide as few clusters need."""
    shares = np.bincount(units_of(cohort)[children]) / max(len(children), 1)
    if cohort.cluster is None or np.count_nonzero(shares) < 2:
        return level
    reach = t_quantile(level, _freedom(shares)) / np.sqrt(1 - shares @ shares)
    return min(float(2 * ndtr(reach) - 1), 1 - 1e-15)


def _freedom(shares: np.ndarray) -> float:
    return max(1 / np.sum(shares**2 / (1 - shares)), 1)


def wilson(
    share: float, variance: float, count: float, level: float, freedom: float = np.inf
) -> tuple[float, float]:
    """Wilson's limits, for as many independent trials as would give `variance`.

    A share with no variance, as of 0 or 1, takes their number to be `count`.
    """
    size = share * (1 - share) / variance if variance > 1e-20 and 0 < share < 1 else count
    added = t_quantile(level, freedom) ** 2 / size
    reach = np.sqrt(added * share * (1 - share) + added**2 / 4)
    lower, upper = (share + added / 2 + np.array([-reach, reach])) / (1 + added)
    return float(np.clip(lower, 0, share)), float(np.clip(upper, share, 1))

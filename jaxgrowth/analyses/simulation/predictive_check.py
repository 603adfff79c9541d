"""The visual predictive check: a cohort beside cohorts that are simulated from its fit."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxgrowth.analyses.prediction.arguments import populations_of
from jaxgrowth.analyses.simulation.simulator import Simulator
from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort
from jaxgrowth.data.limits import MAX_LEVELS, require_within
from jaxgrowth.engine.runtime import n_cores, stream
from jaxgrowth.errors import DataError, JaxgrowthError, require_count
from jaxgrowth.inference.intervals.limits import central
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.inference.results.summary import Shown, Summary
from jaxgrowth.progress import report

RATES = ("prevalence", "incidence")
_MOST_BINS = 12
_VISITS_A_BIN = 100
_BATCH_VISITS = 100_000
_MAX_FIGURES = 100_000_000


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveCheck(Shown):
    """What `predictive_check` found. `plot.predictive_bands` draws it.

    Attributes
    ----------
    table : DataFrame
        By `group`, `statistic` and bin: the `observed` value, and the simulations' `lower`,
        `median` and `upper`. `outside` marks an observed value beyond those limits.
    by, outcome, age_unit, threshold, level, n_replicates
        What was checked, and how.
    """

    table: pd.DataFrame
    by: str | None
    outcome: str
    age_unit: str
    threshold: float
    level: float
    n_replicates: int

    def summary(self) -> Summary:
        """For each statistic, the number of bins in which the data lie outside the band."""
        known = self.table.dropna(subset=["observed", "lower"])
        known = known.iloc[np.argsort(pd.factorize(known["group"])[0], kind="stable")]
        sides = {"below": known["observed"] < known["lower"]}
        sides["above"] = known["observed"] > known["upper"]
        keys = [known[key] for key in ["group", "statistic"][self.by is None :]]
        table = pd.DataFrame({"bins": 1} | sides).groupby(keys, sort=False).sum()
        line = (
            f"{self.outcome} against the {100 * self.level:g}% band of {self.n_replicates:,} "
            f"simulated cohorts. Prevalence and incidence are of values below {self.threshold:g}."
        )
        remark = (
            f"{known['outside'].mean():.0%} of the observed figures are outside their band. Under "
            f"the right model about {100 * (1 - self.level):g}% would be, or fewer."
        )
        return Summary.of("Predictive check", [line], table, [remark])


class _Cells:
    """A schedule's visits, by group and bin of age. It takes real and simulated values alike."""

    def __init__(self, cohort: Cohort, by: str | None, bins: int | Sequence[float] | None) -> None:
        group, labels = np.zeros(cohort.n_visits, int), pd.Index(["all"])
        if by is not None:
            group, labels = pd.factorize(cohort.column(by), sort=True, use_na_sentinel=False)
            require_within(len(labels), MAX_LEVELS, repr(by), "levels", "Group by fewer.")
        edges = _edges(cohort.ages, bins, len(labels))
        n_bins = len(edges) - 1
        inside = np.flatnonzero((edges[0] <= cohort.ages) & (cohort.ages <= edges[-1]))
        if not len(inside):
            raise DataError(
                f"No visit is between {edges[0]:g} and {edges[-1]:g} {cohort.age_unit}."
            )
        cell = group[inside] * n_bins + np.searchsorted(edges[1:-1], cohort.ages[inside], "right")
        self.rows = inside[np.argsort(cell, kind="stable")]
        cells, self.counts = np.unique(cell, return_counts=True)
        self.starts = np.cumsum(self.counts) - self.counts
        self.years = np.diff(cohort.days, prepend=0) / DAYS_PER_UNIT["years"]
        self.years[cohort.first] = 0
        labelled = {"group": labels[cells // n_bins], "age": self._sums(cohort.ages) / self.counts}
        limits = {"age_from": edges[cells % n_bins], "age_to": edges[cells % n_bins + 1]}
        self.frame = pd.DataFrame(labelled | limits | {"visits": self.counts})

    def _sums(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values[self.rows].astype(float), self.starts)

    def describe(self, values: np.ndarray, percentiles: np.ndarray, threshold: float) -> np.ndarray:
        """`[statistic, cell]`: the percentiles, then `RATES`.

        Incidence is the falls below the threshold from one visit to the next, for each year
        between visits that began at or above it. A fall counts at the later visit's age.
        """
        cells = np.split(values[self.rows], self.starts[1:])
        # As `np.percentile` of each cell, whose overhead was most of a small cohort's check.
        places = self.starts + (self.counts - 1) * percentiles[:, None] / 100
        quantiles = np.interp(places, np.arange(len(self.rows)), np.hstack([*map(np.sort, cells)]))
        below = values < threshold
        at_risk = self.years * ~np.roll(below, 1)
        with np.errstate(invalid="ignore"):
            incidence = self._sums(below & (at_risk > 0)) / self._sums(at_risk)
        return np.vstack([quantiles, self._sums(below) / self.counts, incidence])


def _edges(ages: np.ndarray, bins: int | Sequence[float] | None, n_groups: int) -> np.ndarray:
    if bins is None:
        bins = int(np.clip(len(ages) // (n_groups * _VISITS_A_BIN), 3, _MOST_BINS))
    if isinstance(bins, int | float | np.integer):
        require_count("bins", bins)
        shares = np.linspace(0, 1, min(int(bins), len(ages)) + 1)
        lower = np.unique(np.quantile(ages, shares[:-1], method="higher"))
        return np.append(lower, ages.max())
    edges = np.asarray(bins, float)
    if edges.ndim > 1 or len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise JaxgrowthError(f"bins is a number of bins, or their rising edges, not {bins!r}.")
    return edges


def predictive_check(
    estimate: Estimate,
    *,
    by: str | None = None,
    bins: int | Sequence[float] | None = None,
    percentiles: Sequence[float] = (5, 50, 95),
    threshold: float = -2,
    replicates: int = 200,
    level: float = 0.95,
    seed: int = 0,
) -> PredictiveCheck:
    """Compare the fitted visits with simulations of them, by age.

    The figures are percentiles of the outcome, and the prevalence and yearly incidence of low
    values.

    Parameters
    ----------
    estimate : Fit or Posterior
        The fitted model, with its data.
    by : str, optional
        A column, each of whose groups is checked apart.
    bins : int or list of float, optional
        A number of equally full bins of age, or their edges in the cohort's unit.
    percentiles : list of float
        From 0 to 100.
    threshold : float
        The value under which a child counts as low.
    replicates : int
        The number of simulated cohorts.
    level : float
        The probability of the simulations' band.
    seed : int
        Decides the simulations.

    Returns
    -------
    PredictiveCheck
        Print it for the number of figures that lie outside their band.

    Examples
    --------
    >>> check = jg.predictive_check(jg.datasets.two_site_fit(), bins=3, replicates=10)
    >>> check.table[["statistic", "age", "observed"]].head(3).round(2)
      statistic     age  observed
    0        p5  110.55     -1.28
    1        p5  363.42     -1.64
    2        p5  617.12     -1.65
    """
    populations_of(estimate, 1)
    require_count("replicates", replicates, 2)
    shares, wanted = central(level), np.unique(np.asarray(percentiles, float))
    if not (len(wanted) and ((wanted >= 0) & (wanted <= 100)).all() and np.isfinite(threshold)):
        raise JaxgrowthError("percentiles are from 0 to 100, and threshold is a finite number.")
    cohort = estimate.data.cohort
    cells = _Cells(cohort, by, bins)
    observed = cells.describe(cohort.values, wanted, threshold)
    advice = "Use fewer bins or replicates."
    require_within(observed.size * replicates, _MAX_FIGURES, "The check", "figures", advice)
    simulator = Simulator.of(estimate, device=estimate.device)

    def figures(indices: range) -> list[np.ndarray]:
        draws = simulator.draws(seed, indices)
        each = (draw.cohort.visits[cohort.outcome].to_numpy(float) for draw in draws)
        return [cells.describe(values, wanted, threshold) for values in each]

    simulated, size = figures(range(1)), max(_BATCH_VISITS // cohort.n_visits, 1)
    batches = [range(k, min(k + size, replicates)) for k in range(1, replicates, size)]
    with closing(stream(figures, batches, n_cores())) as found:
        for batch in found:
            report(f"Predictive check: {len(simulated):,} of {replicates:,} simulations")
            simulated += batch
    limits = pd.DataFrame(np.reshape(simulated, (replicates, -1))).quantile(shares).to_numpy()

    names = [*(f"p{percentile:g}" for percentile in wanted), *RATES]
    table = pd.concat([cells.frame] * len(names), ignore_index=True)
    table.insert(1, "statistic", np.repeat(names, len(cells.frame)))
    table[["observed", "lower", "median", "upper"]] = np.vstack([observed.ravel(), limits]).T
    table["outside"] = (table["observed"] < table["lower"]) | (table["observed"] > table["upper"])
    return PredictiveCheck(table, by, cohort.outcome, cohort.age_unit, threshold, level, replicates)

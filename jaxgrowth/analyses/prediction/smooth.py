"""A child's true value at any age, given all of its visits."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from jaxgrowth.analyses.joint.together import together
from jaxgrowth.analyses.prediction.arguments import populations_of
from jaxgrowth.analyses.prediction.history import (
    BEYOND,
    UNSETTLED,
    notes_by_row,
    too_early,
    usable_history,
)
from jaxgrowth.analyses.prediction.schedule import among_visits
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.data.limits import require_rows
from jaxgrowth.engine.blocks import CPU_WIDTH, spans
from jaxgrowth.engine.integration.rules import MAX_NODES
from jaxgrowth.engine.prediction.mixture import excerpt
from jaxgrowth.engine.prediction.paths import Paths
from jaxgrowth.engine.runtime import devices_for
from jaxgrowth.errors import DataError, ModelError, require_count
from jaxgrowth.inference.estimands.numbers import Numbers, checked_numbers
from jaxgrowth.inference.intervals.limits import normal_quantile
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.inference.results.clusters import cluster_levels
from jaxgrowth.models.specification import Population

DRAWS = 100
MANY = 100  # children, from which the estimates' error is not worth a pass for each draw
EARLY = "the model begins at the cohort's entry"
_CHUNK_ROWS = 2**19

Slots = Callable[[np.ndarray], np.ndarray]
"""From some children to their `[slot, child]`."""


def smooth(
    fit: Estimate,
    history: Cohort | None = None,
    ages: Numbers | None = None,
    *,
    level: float = 0.9,
    extrapolate: bool = False,
    plug_in: bool | None = None,
    draws: int = DRAWS,
    nodes: int | None = None,
    device: str | None = None,
) -> pd.DataFrame:
    """Each child's true value at any age, past or future, given all of its visits.

    A true value is free of measurement error, and is not dragged by a likely outlier. It is shrunk
    toward the mean, so for a second analysis use `draw_trajectories`.

    Parameters
    ----------
    fit : Fit or Posterior
        The fitted model, of any kind.
    history : Cohort, optional
        The children's visits, as in `forecast`. The default is the fitted cohort.
    ages : float or list of float, optional
        In the history's unit. The default is each month that is supported.
    level : float
        The probability of each interval.
    extrapolate : bool
        Whether to answer at ages far from those at which children were seen.
    plug_in : bool, optional
        True takes a Fit's estimates as known. False mixes draws from their normal approximation,
        which is the default for a fit to under 100 children.
    draws : int
        How many draws to mix, of those or of a Posterior's.
    nodes : int, optional
        Fixes the quadrature's size, as in `forecast`.
    device : {"auto", "cpu", "gpu"}, optional
        Where to compute. The default is where the fit was made.

    Returns
    -------
    DataFrame
        A row for each `id` and `age`: the `mean` and `sd`, and the normal interval that they give,
        from `lower` to `upper`. `extrapolated` and `note` are as in `forecast`.

    Examples
    --------
    >>> fit = jg.datasets.two_site_fit()
    >>> jg.smooth(fit, ages=365.25)[["id", "mean", "sd"]].head(2).round(2)
       id  mean    sd
    0   1 -0.23  0.31
    1   2 -0.68  0.31
    """
    reach = normal_quantile(level)
    require_count("nodes", 2 if nodes is None else nodes, 2, MAX_NODES)
    populations = populations_of(fit, draws)
    if not (fit.n_children >= MANY if plug_in is None else plug_in):
        populations = fit.variation(draws).balanced(draws)
    grid = Grid(fit, history, ages, extrapolate, device)

    @cache
    def table_of(outcomes: tuple[str, ...]) -> pd.DataFrame:
        mean, variance, _ = grid.asking(outcomes).moments(populations, nodes)
        mean, sd = grid.filled(mean), np.sqrt(grid.filled(variance))
        return grid.table(mean=mean, sd=sd, lower=mean - reach * sd, upper=mean + reach * sd)

    if not fit.is_joint:
        return table_of((fit.spec.outcome,))
    tables = {name: table_of((name,)) for name in fit.spec.outcomes}
    return together(tables, lambda outcomes: table_of(outcomes)["sd"].to_numpy())


def draw_trajectories(
    fit: Estimate,
    history: Cohort | None = None,
    ages: Numbers | None = None,
    *,
    count: int = 20,
    measured: bool = False,
    seed: int = 0,
    extrapolate: bool = False,
    plug_in: bool = False,
    device: str | None = None,
) -> pd.DataFrame:
    """Draws of each child's values at several ages together, for multiple imputation.

    Parameters
    ----------
    fit : Fit or Posterior
        The fitted model, of any kind.
    history : Cohort, optional
        The children's visits, as in `forecast`. The default is the fitted cohort.
    ages : float or list of float, optional
        In the history's unit. The default is each month that is supported.
    count : int
        The number of draws.
    measured : bool
        True gives what a new visit would measure, errors and outliers included, and False the true
        value.
    seed : int
        Decides the draws, together with who is in the history.
    extrapolate : bool
        Whether to answer at ages far from those at which children were seen.
    plug_in : bool
        True takes a Fit's estimates as known. By default each draw has its own parameters.
    device : {"auto", "cpu", "gpu"}, optional
        Where to compute. The default is where the fit was made.

    Returns
    -------
    DataFrame
        A row for each `draw`, `id` and `age`, with its `value`. `extrapolated` and `note` are as in
        `forecast`.

    Examples
    --------
    >>> drawn = jg.draw_trajectories(jg.datasets.two_site_fit(), ages=[183, 365], count=5)
    >>> len(drawn)  # 5 draws of 200 children at 2 ages
    2000
    """
    require_count("count", count)
    require_count("seed", seed, 0)
    own, rng = populations_of(fit, count), np.random.default_rng(seed)
    if len(fit.spec.outcomes) > 1:
        raise ModelError("Trajectories are drawn from a fit of one outcome. Use `smooth` for this.")
    populations = (own * count)[:count] if plug_in else fit.variation(count).sample(count, rng)
    grid = Grid(fit, history, ages, extrapolate, device)
    require_rows(count * grid.history.n_children * len(grid.ages), "The draws")
    values = np.empty((count, len(grid.visits.values)))
    slots = [x for each in populations for x in grid.slots(each, rng)]
    for which, rows, found in grid.run(slots, lambda paths: paths.draw(rng)):
        values[which, rows] = found[int(bool(measured))]
    table = pd.concat([grid.table(value=grid.filled(x)) for x in values], ignore_index=True)
    table.insert(0, "draw", np.arange(1, count + 1).repeat(len(table) // count))
    return table


class Grid:
    """A history, with a row among each child's visits for each age that can be answered."""

    def __init__(
        self,
        fit: Estimate,
        history: Cohort | None,
        ages: Numbers | None,
        extrapolate: bool,
        device: str | None,
    ) -> None:
        self.history = history = fit.data.cohort if history is None else history
        self.device = device or fit.device
        self.bound, self.left_out = usable_history(fit, history, extrapolate, self.device)
        self.support = support = fit.support.to(history.age_unit)
        self.ages = checked_numbers(support.round_ages() if ages is None else ages, "ages")
        require_rows(history.n_children * len(self.ages), "The result")
        self.far = support.is_far_from(self.ages) & (not extrapolate)
        self.early = too_early(support, self.ages) & self.bound.spec.model.has_slice_density
        self.answered = ~(self.far | self.early)
        if not self.answered.any():
            raise DataError(
                f"The fit says nothing of the age {self.ages[0]:g}. It covers {support}."
                + " extrapolate=True gives an answer all the same." * (not self.early.all())
            )
        self.visits, self.asked = among_visits(self.bound, self.ages[self.answered], support.gap)
        self.position = np.arange(history.n_children)
        if len(self.left_out):
            self.position = history.ids.get_indexer(self.bound.cohort.ids)

    def asking(self, outcomes: Sequence[str]) -> "Grid":
        """Of the sum of these outcomes, where the model has several."""
        twin = copy(self)
        twin.visits = self.bound.spec.asking(self.visits, outcomes)
        return twin

    def slots(self, population: Population, rng: np.random.Generator | None = None) -> list[Slots]:
        """With clusters, at a draw of their levels, or else an SD to either side of the mean.

        A normal's mean and variance are exactly those of these two points.
        """
        bounds = [self.bound]
        if self.bound.is_clustered:
            mean, sd = cluster_levels(self.bound, population, self.device)
            levels = [rng.normal(mean, sd)] if rng else [mean - sd, mean + sd]
            bounds = list(map(self.bound.with_levels, levels))
        matrix = population.coefficients(len(bounds[0].covariates))
        return [lambda who, x=x.covariates: matrix @ x[:, who] for x in bounds]  # type: ignore[misc]

    def run(
        self, cases: Sequence[Slots], work: Callable[[Paths], np.ndarray]
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """In pieces: the case and the row of each result, and what `work` makes of them."""
        offsets, layout = self.visits.offsets, replace(self.bound.spec.counting_layout, given=False)
        count, counts = len(offsets) - 1, np.diff(offsets)
        devices, lanes = devices_for(self.device, count), len(cases) * count
        step = CPU_WIDTH * max(_CHUNK_ROWS // int(CPU_WIDTH * counts.mean()), 1)
        for begin in range(0, lanes, step):
            which, who = np.divmod(np.arange(begin, min(begin + step, lanes)), count)
            slots = np.hstack([cases[k](who[which == k]) for k in np.unique(which)])
            visits = excerpt(self.visits, offsets[who], counts[who])
            if self.bound.spec.model.counting_process():
                # With errors that alternate in sign, there is no value between two visits.
                time = visits.features[0]
                whole = np.where(slots[0].repeat(counts[who]) < 0, np.rint(time), time)
                visits = visits._replace(features=[whole, *visits.features[1:]])
            with np.errstate(all="ignore"):
                found = work(Paths(layout, devices, visits, slots))
            yield which.repeat(counts[who]), spans(offsets[who], counts[who])[0], found

    def moments(self, populations: Sequence[Population], nodes: int | None = None) -> np.ndarray:
        """`[3, row]`: the true value's mean and variance, and the chance of an outlier."""
        sums = np.zeros((4, len(self.visits.values)))
        cases = [x for each in populations for x in self.slots(each)]
        for _, rows, found in self.run(cases, lambda paths: paths.moments(nodes)):
            for total, values in zip(sums, [*found, found[0] ** 2]):
                np.add.at(total, rows, values)
        mean, variance, outlier, square = sums / len(cases)
        return np.array([mean, variance + np.maximum(square - mean**2, 0), outlier])

    def filled(self, values: np.ndarray) -> np.ndarray:
        """From a value for each row of `visits` to one for each child of the history and age."""
        table = np.full((self.history.n_children, len(self.ages)), np.nan)
        table[np.ix_(self.position, self.answered)] = values[self.asked]
        return table.ravel()

    def table(self, **columns: np.ndarray) -> pd.DataFrame:
        history, count = self.history, self.history.n_children
        reasons = {EARLY: self.early, BEYOND: self.far}
        notes = notes_by_row(history, self.left_out, self.position, reasons)
        notes[np.isnan(next(iter(columns.values()))) & (notes == "")] = UNSETTLED
        keys = {"id": history.ids.to_flat_index().repeat(len(self.ages))}
        lacking = np.tile(self.support.lacks(self.ages), count)
        table = keys | {"age": np.tile(self.ages, count)} | columns
        return pd.DataFrame(table | {"extrapolated": lacking, "note": notes}, copy=False)

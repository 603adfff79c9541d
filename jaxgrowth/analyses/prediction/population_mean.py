"""The population's mean by age, with its uncertainty, beside the observed means."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.analyses.prediction.forecast import populations_of
from jaxgrowth.analyses.prediction.future import (
    MAX_AGES,
    checked_numbers,
    default_ages,
    features_at,
    future_values,
    latest_visits,
    trait_columns,
    varying_columns,
)
from jaxgrowth.analyses.prediction.groups import By, Groups, group_children, model_groups
from jaxgrowth.analyses.prediction.uncertainty import marginal_estimate
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.means import mean_paths
from jaxgrowth.errors import ModelError
from jaxgrowth.inference.estimate import Estimate
from jaxgrowth.inference.result import Fit, normal_quantile
from jaxgrowth.models.sde import SDE
from jaxgrowth.models.specification import Bound, Population, bind

COLUMNS = ("age", "mean", "se", "lower", "upper", "observed", "observed_se", "n", "extrapolated")
BAND_CHILDREN = 128
"""The most kinds of child in a group from which the band's width is found. The mean uses all."""
_CHUNK_VALUES = 2**19


def population_mean(
    fit: Estimate,
    *,
    by: By = "auto",
    ages: float | Sequence[float] | np.ndarray | None = None,
    level: float = 0.95,
    at: Mapping[str, Any] | None = None,
    draws: int = 400,
    device: str | None = None,
) -> pd.DataFrame:
    """The model's mean at each age, averaged over the random effects and the cohort's covariates.

    `by` names the columns to group on. The default is the model's categorical covariates, and None
    pools all children. `lower` and `upper` are a pointwise band: by the delta method for a Fit, and
    from `draws` for a Posterior. `observed`, its error and its count `n` are of the visits nearest
    each age. `ages` are monthly by default, in the cohort's unit. Time-varying columns follow each
    child's own latest value, unless `at` fixes them, as in `at={"diarrhoea": 0}`.
    """
    reach, populations = normal_quantile(level), populations_of(fit, draws)
    spec, device = populations[0].spec, device or fit.device
    bound = fit.data if fit.spec is spec else bind(spec, fit.data.cohort)
    cohort = bound.cohort
    by = model_groups(spec, cohort) if isinstance(by, str) and by == "auto" else by
    groups = group_children(cohort, by, COLUMNS)
    low, high = spec.age_range
    grid = default_ages(low, high, spec.age_unit) if ages is None else checked_numbers(ages, "ages")
    vectors = np.array([population.vector for population in populations])
    if isinstance(fit, Fit):
        centre, root = marginal_estimate(fit, bound)
        vectors = centre + 1e-3 * np.vstack([0 * centre, root, -root])
    elif fit.spec.model.first_visit == "condition" and fit.spec.layout.given:
        raise ModelError("This LMM's draws say little of the mean. Use first_visit='model'.")
    varied = [populations[0]._replace(vector=vector) for vector in vectors]
    curve = _Curve(bound, grid, at or {}, device)

    parts = []
    for k, observed in enumerate(observed_means(cohort, groups, grid)):
        kinds, weights = _kinds(bound, np.flatnonzero(groups.codes == k))
        exact = curve.average(varied[:1], kinds, weights)[0]
        if len(kinds) > BAND_CHILDREN:
            even = (np.arange(BAND_CHILDREN) + 0.5) / BAND_CHILDREN
            kinds, weights = (
                kinds[np.searchsorted(weights.cumsum(), even)],
                np.full(len(even), 1 / len(even)),
            )
        curves = curve.average(varied, kinds, weights)
        curves += exact - curves[0]
        if isinstance(fit, Fit):
            mean, se = exact, np.linalg.norm(np.subtract(*np.split(curves[1:], 2)), axis=0) / 2e-3
            band = mean + np.array([[-reach], [reach]]) * se
        else:
            mean, se = curves.mean(0), curves.std(0)
            band = np.quantile(curves, [(1 - level) / 2, (1 + level) / 2], axis=0)
        model = pd.DataFrame(dict(zip(COLUMNS, (grid, mean, se, *band))))
        parts.append(model.join(observed).assign(extrapolated=(grid < low) | (grid > high)))
    return groups.label(parts)


def observed_means(cohort: Cohort, groups: Groups, ages: np.ndarray) -> list[pd.DataFrame]:
    """For each group, the visits that are nearest each age, and within half a default spacing.

    The error allows for a child's having several visits there.
    """
    usual = default_ages(cohort.ages.min(), cohort.ages.max(), cohort.age_unit)
    nearest = np.searchsorted((ages[:-1] + ages[1:]) / 2, cohort.ages, side="right")
    used = np.abs(cohort.ages - ages[nearest]) <= np.diff(usual).max(initial=0) / 2
    child, values, size = cohort.child[used], cohort.values[used], len(groups.keys) * len(ages)
    cell = groups.codes[child] * len(ages) + nearest[used]
    runs = np.flatnonzero(np.diff(cell, prepend=-1) | np.diff(child, prepend=-1))
    with np.errstate(invalid="ignore", divide="ignore"):
        count, children = np.bincount(cell, minlength=size), np.bincount(cell[runs], minlength=size)
        mean = np.bincount(cell, values, size) / count
        squares = np.bincount(cell[runs], np.add.reduceat(values - mean[cell], runs) ** 2, size)
        se = np.where(children > 1, np.sqrt(squares * children / (children - 1)) / count, np.nan)
    columns = (part.reshape(-1, len(ages)) for part in (mean, se, count))
    return [pd.DataFrame(dict(zip(COLUMNS[5:], parts))) for parts in zip(*columns)]


def _kinds(bound: Bound, who: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One child of each kind that has its own curve, and the kind's share."""
    if varying_columns(bound.spec, bound.cohort):
        return who, np.full(len(who), 1 / len(who))
    codes = np.zeros(len(who), int)
    for name in trait_columns(bound.spec):
        values = pd.factorize(bound.cohort.per_child(name)[0].iloc[who], sort=True)[0]
        codes = pd.factorize(codes * len(who) + values, sort=True)[0]
    _, examples, counts = np.unique(codes, return_index=True, return_counts=True)
    return who[examples], counts / len(who)


class _Curve:
    """Mean curves at some ages, for any of a cohort's children under any populations."""

    def __init__(self, bound: Bound, ages: np.ndarray, at: Mapping[str, Any], device: str) -> None:
        self.bound, self.at, self.device = bound, at, device
        spec, cohort = bound.spec, bound.cohort
        self.ages = self.held = ages
        if isinstance(spec.model, SDE) and spec.model.inputs:
            # An input is held from one visit to the next, so it follows a typical schedule.
            low, gaps = spec.age_range[0], np.delete(np.diff(cohort.ages), cohort.last[:-1])
            gap = max(np.median(gaps), (ages[-1] - low) / MAX_AGES)
            schedule = np.arange(low, max(ages[-1], low) + gap / 2, gap)
            self.ages = np.union1d(ages, schedule)
            self.held = schedule[np.searchsorted(schedule, self.ages, side="right").clip(1) - 1]
        self.asked = np.searchsorted(self.ages, ages)

    def _features(self, who: np.ndarray) -> np.ndarray:
        spec, cohort, count = self.bound.spec, self.bound.cohort, len(self.ages)
        names, ages = varying_columns(spec, cohort), np.tile(self.held, len(who))
        fixed = [name for name in names if name in self.at]
        varying = future_values(self.at, fixed, cohort, 0, who.repeat(count), 0 * ages)
        if free := [name for name in names if name not in fixed]:
            rows = latest_visits(cohort, who, self.held).ravel()
            varying |= {name: cohort.column(name).array.take(rows) for name in free}
        flat = features_at(spec, cohort, who, np.full(len(who), count), ages, varying)
        features = np.reshape(flat, (-1, len(who), count)).transpose(2, 0, 1)
        features[:, 0] = spec.model_time(self.ages)[:, None]
        return features

    def average(
        self, populations: Sequence[Population], who: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """`[population, age]`."""
        spec, covariates = self.bound.spec, self.bound.covariates
        matrices = np.array([each.coefficients(len(covariates)) for each in populations])
        size = max(_CHUNK_VALUES // (len(self.ages) * len(populations)), 1)
        total = np.zeros((len(self.ages), len(populations)))
        for some in (slice(k, k + size) for k in range(0, len(who), size)):
            slots = np.hstack(list(matrices @ covariates[:, who[some]]))
            features = np.tile(self._features(who[some]), len(populations))
            given = (slots, features, self.bound.visits.entry, self.device)
            paths = mean_paths(spec.layout, spec.model.rate_sign, *given)
            total += paths.reshape(*total.shape, -1) @ weights[some]
        return total[self.asked].T

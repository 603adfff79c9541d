"""The population's mean by age, with its uncertainty, beside the observed means."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.analyses.prediction import schedule
from jaxgrowth.analyses.prediction.arguments import checked_numbers, populations_of
from jaxgrowth.analyses.prediction.future import require_known
from jaxgrowth.analyses.prediction.groups import By, Groups, group_children, model_groups
from jaxgrowth.analyses.prediction.schedule import trait_columns, varying_columns
from jaxgrowth.analyses.prediction.uncertainty import marginal_estimate
from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort
from jaxgrowth.engine.prediction.moments import mean_paths
from jaxgrowth.errors import DataError, ModelError
from jaxgrowth.inference.intervals.limits import normal_quantile
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.inference.results.support import Support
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
    extrapolate: bool = False,
    draws: int = 400,
    device: str | None = None,
) -> pd.DataFrame:
    """The model's mean at each age, averaged over the random effects and the cohort's covariates.

    `by` names the columns to group on. The default is the model's categorical covariates, and None
    pools all children. `lower` and `upper` are a pointwise band: by the delta method for a Fit, and
    from `draws` for a Posterior. `observed`, its error and its count `n` are of the visits around
    each age. `ages` are monthly by default, in the cohort's unit. Time-varying columns follow each
    child's own latest value, unless `at` fixes them, as in `at={"diarrhoea": 0}`.

    `level` is the band's. `extrapolated` marks ages near which few children were seen, and well
    beyond those that are supported there is no mean unless `extrapolate` insists. `device` is
    "auto", "cpu" or "gpu", and defaults to the fit's.
    """
    reach, populations = normal_quantile(level), populations_of(fit, draws)
    spec, device = populations[0].spec, device or fit.device
    bound = fit.data if fit.spec is spec else bind(spec, fit.data.cohort)
    cohort = bound.cohort
    by = model_groups(spec, cohort) if isinstance(by, str) and by == "auto" else by
    groups = group_children(cohort, by, COLUMNS)
    support = fit.support
    grid = support.round_ages() if ages is None else checked_numbers(ages, "ages")
    far = support.is_far_from(grid) & (not extrapolate)
    vectors = np.array([population.vector for population in populations])
    if isinstance(fit, Fit):
        centre, root = marginal_estimate(fit, bound)
        vectors = centre + 1e-3 * np.vstack([0 * centre, root, -root])
    elif fit.spec.model.first_visit_rule.leaves_entry_open and fit.spec.layout.given:
        raise ModelError("This LMM's draws say little of the mean. Use first_visit='model'.")
    varied = [populations[0]._replace(vector=vector) for vector in vectors]
    curve = _Curve(bound, np.where(far, support.high, grid), support.gap, at or {}, device)

    parts = []
    for k, observed in enumerate(observed_means(cohort, groups, grid, support)):
        kinds, weights = _kinds(bound, np.flatnonzero(groups.codes == k))
        exact = curve.average(varied[:1], kinds, weights)[0]
        if len(kinds) > BAND_CHILDREN:
            even = (np.arange(BAND_CHILDREN) + 0.5) / BAND_CHILDREN
            kinds = kinds[np.searchsorted(weights.cumsum(), even)]
            weights = np.full(len(even), 1 / len(even))
        curves = curve.average(varied, kinds, weights)
        curves += exact - curves[0]
        if isinstance(fit, Fit):
            mean, se = exact, np.linalg.norm(np.subtract(*np.split(curves[1:], 2)), axis=0) / 2e-3
            band = mean + np.array([[-reach], [reach]]) * se
        else:
            mean, se = curves.mean(0), curves.std(0)
            band = np.quantile(curves, [(1 - level) / 2, (1 + level) / 2], axis=0)
        model = pd.DataFrame(dict(zip(COLUMNS, (grid, *np.where(far, np.nan, [mean, se, *band])))))
        parts.append(model.join(observed).assign(extrapolated=support.lacks(grid)))
    return groups.label(parts)


def observed_means(
    cohort: Cohort, groups: Groups, ages: np.ndarray, support: Support
) -> list[pd.DataFrame]:
    """For each group, the visits within half the default ages' spacing of each age.

    The error allows for a child's having several visits there.
    """
    reach = np.diff(support.round_ages(), prepend=-np.inf).min() / 2
    order = np.argsort(cohort.ages, kind="stable")
    windows = np.searchsorted(cohort.ages[order], ages[:, None] + [-reach, reach])
    found = np.empty((len(groups.keys), len(ages), 3))
    for k, (begin, end) in enumerate(windows):
        rows = np.sort(order[begin:end])
        child, values, size = cohort.child[rows], cohort.values[rows], len(found)
        group, runs = groups.codes[child], np.flatnonzero(np.diff(child, prepend=-1))
        count, children = (np.bincount(x, minlength=size) for x in (group, group[runs]))
        with np.errstate(invalid="ignore", divide="ignore"):
            mean = np.bincount(group, values, size) / count
            by_child = np.add.reduceat(values - mean[group], runs)
            squares = np.bincount(group[runs], by_child**2, size) * children / (children - 1)
            found[:, k].T[:] = mean, np.where(children > 1, np.sqrt(squares) / count, np.nan), count
    return [pd.DataFrame(part, columns=COLUMNS[5:8]).astype({"n": int}) for part in found]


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

    def __init__(
        self, bound: Bound, ages: np.ndarray, gap: float, at: Mapping[str, Any], device: str
    ) -> None:
        self.bound, self.at, self.device = bound, at, device
        spec = bound.spec
        require_known(at, varying_columns(spec, bound.cohort))
        if several := [name for name, value in at.items() if np.ndim(value) or pd.isna(value)]:
            raise DataError(f"`at` takes one value of {several[0]}.")
        self.ages = self.held = np.unique(ages)
        if spec.model.holds_inputs:
            entry = spec.entry_day / DAYS_PER_UNIT[spec.age_unit]
            self.ages = np.union1d(ages, schedule.regular_visits(entry, ages.max(), gap))
            self.held = schedule.held_ages(entry, self.ages, gap)
        self.asked = np.searchsorted(self.ages, ages)

    def _features(self, who: np.ndarray) -> np.ndarray:
        spec, cohort, count = self.bound.spec, self.bound.cohort, len(self.ages)
        ages, held = np.tile(self.ages, len(who)), np.tile(self.held, len(who))
        varying = dict(self.at)
        if free := [name for name in varying_columns(spec, cohort) if name not in varying]:
            rows = schedule.latest_visits(cohort, who, self.held).ravel()
            varying |= {name: cohort.column(name).array.take(rows) for name in free}
        flat = schedule.features_at(self.bound, who, np.full(len(who), count), ages, held, varying)
        # Before the entry a child is at its start, so an early age must not set the path going.
        flat[0] = np.maximum(flat[0], spec.entry)
        return np.reshape(flat, (-1, len(who), count)).transpose(2, 0, 1)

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
            paths = mean_paths(spec.layout, *given)
            total += paths.reshape(*total.shape, -1) @ weights[some]
        return total[self.asked].T

"""How well models forecast children who were not used to fit them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from jaxgrowth.analyses.prediction.forecast import make_request, predict_from
from jaxgrowth.analyses.prediction.history import bind_history
from jaxgrowth.analyses.prediction.schedule import plan
from jaxgrowth.analyses.prediction.uncertainty import in_clusters
from jaxgrowth.data.cohort import Cohort, require_cohort
from jaxgrowth.engine.prediction.forecasting import Request
from jaxgrowth.engine.runtime import spread
from jaxgrowth.errors import DataError, JaxgrowthError, ModelError, require_count
from jaxgrowth.inference.estimands.numbers import checked_numbers
from jaxgrowth.inference.estimands.outcomes import stacked
from jaxgrowth.inference.estimands.visits import latest_visits, varying_columns
from jaxgrowth.inference.intervals.limits import normal_quantile
from jaxgrowth.inference.maximum_likelihood.fitting import fit_many
from jaxgrowth.inference.optimise.batches import take
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.models.base import Model
from jaxgrowth.models.specification import usable
from jaxgrowth.progress import report

LAST_VALUE = "last value"
WINDOW = 0.25
"""A visit stands for a horizon if it is within this share of it."""
_BATCH_VISITS = 250_000  # of the folds that are fitted together; a larger one fills the cores alone
_SCORED = ("mean", "lower", "upper", "p_below", "crps", "log_score")


class _Pairs(NamedTuple):
    """Forecasts to make, as positions among the visits and the horizons."""

    origin: np.ndarray
    target: np.ndarray
    horizon: np.ndarray


def cross_validate(
    models: Model | Sequence[Model] | Mapping[str, Model],
    cohort: Cohort,
    *,
    horizons: float | Sequence[float] | None = None,
    folds: int = 5,
    origins: int = 8,
    threshold: float = -2,
    level: float = 0.9,
    seed: int = 0,
    device: str = "auto",
) -> pd.DataFrame:
    """Score models' forecasts for held-out children, beside carrying the last value forward.

    All models are scored on the same visits. The last value is given a normal error, with its RMSE
    at that horizon in the other folds. Where the cohort has clusters, whole clusters are held out,
    and a child is forecast as if it were the only one known in its cluster.

    Parameters
    ----------
    models : model, or a list or dict of them
        Models, and not fits. A dict's keys name them.
    cohort : Cohort
        The visits.
    horizons : float or list of float, optional
        How far ahead to forecast, in the cohort's unit. The visit nearest each is scored, if it is
        within a quarter of the horizon. The default is 1, 3, 6 and 12 typical gaps.
    folds : int
        The children are dealt into this many, and each is forecast by a fit to the others.
    origins : int
        The most visits of one child, drawn at random, from which to forecast.
    threshold : float
        The Brier score is for a value under this.
    level : float
        The probability of each interval.
    seed : int
        Decides the folds and the origins.
    device : {"auto", "cpu", "gpu"}
        Where to compute. "auto" takes a GPU if JAX has one and the cohort is large.

    Returns
    -------
    DataFrame
        A row for each `model` and `horizon`. Lower is better for `rmse`, `crps`, `log_score` (minus
        the log density) and `brier`, and `coverage` should be near `level`. `crps_se` is the
        standard error of the difference from the best model, over children or clusters. `n` counts
        the forecasts scored, and `skipped` those that some model could not make.

    Examples
    --------
    >>> cohort = jg.datasets.two_site(200)
    >>> scores = jg.cross_validate({"line": jg.LMM("t")}, cohort, horizons=183, folds=2)
    >>> scores[["model", "rmse", "coverage"]].round(2)
            model  rmse  coverage
    0        line  0.99      0.85
    1  last value  1.04      0.89
    """
    named, request = _named(models), make_request(threshold, level)._replace(scores=True)
    require_cohort(cohort)
    if cohort.is_joint:
        options: Any = {"horizons": horizons, "folds": folds, "origins": origins, "seed": seed}
        options |= {"threshold": threshold, "level": level, "device": device}
        each = {
            x: cross_validate(named, own, **options) for x, own in cohort.each_outcome().items()
        }
        return stacked(each).reset_index(drop=True)
    given = cohort.n_visits
    for model in named.values():
        cohort = usable(model.modelled, cohort)[0]
    require_count("folds", folds, 2, cohort.n_clusters)
    require_count("origins", origins)
    rng = np.random.default_rng(seed)
    fold = (rng.permutation(cohort.n_clusters) % folds)[cohort.cluster_codes]
    spans = _horizons(cohort, horizons)
    pairs = _pairs(cohort, spans, origins, rng)
    child = cohort.child[pairs.origin]

    found = {name: np.full((len(_SCORED), len(child)), np.nan) for name in [*named, LAST_VALUE]}
    used = np.unique(fold[child])
    for k in used:
        held = fold[child] == k
        found[LAST_VALUE][:, held] = _last_value(cohort, pairs, held, request)

    def score(name: str, own: tuple[int, Fit | JaxgrowthError]) -> None:
        (k, fitted), held = own, fold[child] == own[0]
        try:
            if isinstance(fitted, JaxgrowthError):
                raise fitted
            scores = _held_out(fitted, cohort, fold == k, take(pairs, held), request, device)
        except JaxgrowthError as error:
            raise type(error)(f"{name}, without fold {k + 1} of {folds}: {error}") from None
        found[name][:, held] = scores

    size = max(_BATCH_VISITS // cohort.n_visits, 1)
    for some in np.split(used, range(size, len(used), size)):
        others = [cohort.select_children(fold != k) for k in some]
        for name, model in named.items():
            report(f"Folds up to {some[-1] + 1} of {folds}: {name}")
            fits = fit_many([(model, model.view_of(own)) for own in others], device=device)
            spread(partial(score, name), zip(some, fits))
    scored = np.asarray(np.isfinite(list(found.values())).all((0, 1)))
    found = {name: values[:, scored] for name, values in found.items()}
    table = _table(cohort, take(pairs, scored), spans, found, request)
    table["skipped"] = np.bincount(pairs.horizon[~scored], minlength=len(spans))[table.pop("k")]
    table.attrs["visits_left_out"] = given - cohort.n_visits
    return table


def _named(models: Any) -> dict[str, Model]:
    listed = [models] if isinstance(models, Model) else models
    if not isinstance(listed, Mapping | list | tuple):
        raise ModelError(f"Expected a model, or a list or dict, not {type(models).__name__}.")
    named: dict[str, Model] = {}
    for key, model in listed.items() if isinstance(listed, Mapping) else enumerate(listed, 1):
        if not isinstance(model, Model):
            raise ModelError(f"Model {key} is a {type(model).__name__}. Give models, not fits.")
        name = str(key) if isinstance(listed, Mapping) else model.describe()
        named[f"{name} ({key})" if name in (*named, LAST_VALUE) else name] = model
    return named


def _horizons(cohort: Cohort, horizons: float | Sequence[float] | None) -> np.ndarray:
    gaps = np.delete(np.diff(cohort.ages), cohort.last[:-1])
    if len(gaps) == 0:
        raise DataError("No child has a second visit, so there is nothing to forecast.")
    typical = np.quantile(gaps, 0.5, method="nearest") * np.array([1, 3, 6, 12])
    spans = typical if horizons is None else checked_numbers(horizons, "horizons")
    if spans[0] <= 0:
        raise JaxgrowthError("horizons must be positive.")
    return spans


def _pairs(cohort: Cohort, spans: np.ndarray, origins: int, rng: np.random.Generator) -> _Pairs:
    luck = rng.random(cohort.n_visits)
    luck[cohort.last] = 2  # nothing follows a last visit
    rank = np.arange(cohort.n_visits) - cohort.first[cohort.child]
    origin = np.sort(np.lexsort((luck, cohort.child))[rank < origins])
    child, wanted = cohort.child[origin], cohort.ages[origin, None] + spans
    before = latest_visits(cohort, child, wanted)
    after = np.minimum(before + 1, cohort.last[child, None])
    target = np.where(wanted - cohort.ages[before] <= cohort.ages[after] - wanted, before, after)
    target = np.where(before == after, before, target)
    case, horizon = np.nonzero(np.abs(cohort.ages[target] - wanted) <= WINDOW * spans)
    if len(case) == 0:
        raise DataError(f"No two visits are any of these horizons apart, in {cohort.age_unit}.")
    return _Pairs(origin[case], target[case, horizon], horizon)


def _last_value(cohort: Cohort, pairs: _Pairs, held: np.ndarray, request: Request) -> np.ndarray:
    last, size = cohort.values[pairs.origin], pairs.horizon.max() + 1
    change, known = cohort.values[pairs.target] - last, pairs.horizon[~held]
    with np.errstate(all="ignore"):
        variance = np.bincount(known, change[~held] ** 2, size) / np.bincount(known, None, size)
        last, sd = last[held], np.sqrt(variance)[pairs.horizon[held]]
        z, reach = change[held] / sd, normal_quantile(request.level) * sd
        surprise = (z**2 + np.log(2 * np.pi)) / 2
        crps = sd * (z * (2 * ndtr(z) - 1) + 2 * np.exp(-surprise) - np.pi**-0.5)
        below = ndtr((request.threshold - last) / sd)
        return np.array([last, last - reach, last + reach, below, crps, surprise + np.log(sd)])


def _held_out(
    fitted: Fit, cohort: Cohort, held: np.ndarray, pairs: _Pairs, request: Request, device: str
) -> np.ndarray:
    """`_SCORED` for each pair, as `forecast` would give them, or NaN where it would give none."""
    fitted = fitted.only(cohort.outcome)
    population, support = fitted.from_entry, fitted.support
    cohort = replace(cohort, visits=cohort.visits.reset_index(drop=True))
    bound, _ = bind_history(population.spec, support, cohort.select_children(held))
    own = bound.cohort
    origin, target = (own.visits.index.get_indexer(cohort.visits.index[p]) for p in pairs[:2])
    known = (origin >= 0) & ~support.is_far_from(cohort.ages[pairs.target])
    result = np.full((len(_SCORED), len(origin)), np.nan)
    if known.any():
        (last, later), rows = np.unique([origin[known], target[known]], return_inverse=True, axis=1)
        course = own if varying_columns(bound.spec, own) else None
        cases = plan(bound, last, own.ages[later], course, support.gap, own.values[later])
        if bound.is_clustered:
            alone = bound.until(np.unique(last))
            cases = in_clusters(fitted, cases, alone, np.arange(alone.cohort.n_children), device)
        found = predict_from(fitted, cases, request, device, 1, False)
        result[:, known] = [found[name][rows.ravel()] for name in _SCORED]
    return result


def _table(
    cohort: Cohort,
    pairs: _Pairs,
    spans: np.ndarray,
    found: Mapping[str, np.ndarray],
    request: Request,
) -> pd.DataFrame:
    if len(pairs.origin) == 0:
        raise DataError("Too few children are seen at these horizons to score any forecast.")
    rows = []
    for k in np.unique(pairs.horizon):
        these = pairs.horizon == k
        seen = cohort.values[pairs.target[these]]
        unit = cohort.cluster_codes[cohort.child[pairs.origin[these]]]
        best = min((values[4, these] for values in found.values()), key=np.mean)
        for name, values in found.items():
            mean, lower, upper, below, crps, log_score = values[:, these]
            excess = crps - best
            scores = {
                "rmse": np.sqrt(np.mean((seen - mean) ** 2)),
                "crps": crps.mean(),
                "crps_se": np.linalg.norm(np.bincount(unit, excess - excess.mean())) / len(seen),
                "log_score": log_score.mean(),
                "coverage": np.mean((lower <= seen) & (seen <= upper)),
                "brier": np.mean((below - (seen < request.threshold)) ** 2),
            }
            rows.append({"model": name, "k": k, "horizon": spans[k], "n": len(seen), **scores})
    return pd.DataFrame(rows)

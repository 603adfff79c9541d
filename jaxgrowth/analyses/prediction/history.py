"""Whether a history is of the kind that a model was fitted to, and which visits it can use."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from jaxgrowth.analyses.prediction.uncertainty import STEP, coefficient_errors
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.data.names import key, who_score
from jaxgrowth.engine.prediction.moments import pair_moments
from jaxgrowth.errors import DataError
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.inference.results.support import Support
from jaxgrowth.models.specification import Bound, Specification, bind

EARLY = 0.05
"""How far before the youngest supported age a visit may be, as a share of the ages' range."""
FOREIGN_SDS = 7.0
"""A value this far from the population's mean at its age is taken to be in another unit."""
FOREIGN_RATIO = 2.0
"""So is a size this many times too large or small. Pounds can be within 7 SDs of kilograms."""
UNSETTLED = "the integral over the child's effects did not settle"
BEYOND = "too few children were seen near this age"
_TOO_EARLY = "it is well before the youngest age fitted"
_FOREIGN = "the child's values are unlike any fitted, as if in another unit"


def too_early(support: Support, ages: np.ndarray) -> np.ndarray:
    return ages < support.low - EARLY * (support.high - support.low)


def usable_history(
    fit: Estimate, history: Cohort, extrapolate: bool, device: str
) -> tuple[Bound, pd.Series]:
    """The visits to predict from, and by input row why the others are left out."""
    if not isinstance(history, Cohort):
        raise DataError(f"The history is a Cohort from read_cohort, not {type(history).__name__}.")
    support = fit.support.to(history.age_unit)
    too_late = support.is_far_from(history.ages) & (history.ages > support.high)
    if too_late.all() and not extrapolate:
        raise DataError(
            f"Every visit is well after the ages fitted, {support}. Check the history's age unit."
        )
    bound, unused = bind_history(fit.populations(1)[0].spec, support, history)
    cohort, foreign = bound.cohort, np.zeros(bound.cohort.n_children, bool)
    for name, own in cohort.each_outcome().items():
        if own.n_visits:
            part = bound.only(name) if fit.is_joint else bound
            if (odd := _in_other_units(part, fit, device)).any():
                foreign |= cohort.ids.isin(part.cohort.ids[odd])
    reasons = pd.Series(_FOREIGN, cohort.visits.index[foreign.repeat(cohort.counts)], dtype=object)
    return bound.take(~foreign) if foreign.any() else bound, pd.concat([unused, reasons])


def notes_by_row(
    history: Cohort, left_out: pd.Series, used: np.ndarray, reasons: Mapping[str, np.ndarray]
) -> pd.Categorical:
    """For each child and age: the first of the `reasons` for no answer, or what was `left_out`.

    A reason's mask is over ages, or is `[child, age]`. `used` are the children with a visit left.
    """
    by_child = np.full(history.n_children, "", object)
    if len(left_out):
        why = left_out.groupby(level=0).first().reindex(history.visits.index).to_numpy(object)
        rows = np.flatnonzero(pd.notna(why))
        lead = np.full(history.n_children, "no visit could be used: ", object)
        lead[used] = "a visit was not used: "
        by_child[history.child[rows]] = lead[history.child[rows]] + why[rows]
    own, texts = pd.factorize(by_child)
    *masks, others = np.broadcast_arrays(*reasons.values(), own[:, None] + len(reasons) + 1)
    codes = np.select(masks, range(len(reasons)), others).ravel()
    return pd.Categorical.from_codes(codes, [*reasons, UNSETTLED, *texts])


def bind_history(spec: Specification, support: Support, history: Cohort) -> tuple[Bound, pd.Series]:
    """The visits that the model can use, and by input row why it cannot use the others."""
    fitted, given = (who_score(name) or key(name) for name in (spec.outcome, history.outcome))
    if len(spec.outcomes) > 1:
        is_other = not spec.is_joint and history.outcome != spec.outcome
        if is_other or not set(history.outcomes or [history.outcome]) <= set(spec.outcomes):
            raise DataError(
                f"The results are for {spec.outcome}, but the history has {history.outcome}. Read "
                "it with the same outcomes, under the same names."
            )
    elif fitted != given:
        history.require_one_outcome()
        raise DataError(
            f"The model is for {spec.outcome}, but the history has {history.outcome}. If they are "
            f"the same measure in the same unit, name the history's column {spec.outcome!r}."
        )
    early = too_early(support, history.ages)
    if early.all():
        raise DataError(
            f"Every visit is before the youngest age fitted, {support.low:g} {history.age_unit}. "
            "Check the history's age unit."
        )
    bound = bind(spec, history.select(~early))
    reasons = [
        pd.Series(_TOO_EARLY, history.visits.index[early], dtype=object),
        pd.Series(bound.audit["reason"].to_numpy(object), bound.audit["row"].to_numpy()),
    ]
    return bound, pd.concat(reasons)


def _in_other_units(bound: Bound, fit: Estimate, device: str) -> np.ndarray:
    """The children whose first and last values are both foreign. If half are, it is refused."""
    cohort, support = bound.cohort, fit.support.to(bound.cohort.age_unit)
    ends = np.array([cohort.first, cohort.last])
    population, width = fit.populations(1)[0], len(bound.covariates)
    centre, values = population.coefficients(width), cohort.values[ends]
    mean, sd = _expected(bound, centre @ bound.covariates, ends, device)
    with np.errstate(all="ignore"):
        is_size = mean > 5 * sd  # as a weight or a length is, and a z-score is not
        rescaled = is_size & ~(np.abs(np.log(values / mean)) < np.log(FOREIGN_RATIO))
    odd = rescaled | (np.abs(values - mean) > FOREIGN_SDS * sd)
    # Far from the ages fitted the model is no judge, and such a visit speaks for neither side.
    far = support.is_far_from(cohort.ages[ends])
    foreign = (odd | far).all(0) & ~far.all(0)
    if foreign.any():
        # A fit that took first visits as given can forecast well, yet know little of the mean.
        moved = (centre + STEP * coefficient_errors(fit, width)) @ bound.covariates[:, foreign]
        means = [_expected(bound, x, ends[:, foreign], device)[0] for x in moved]
        se = np.linalg.norm(np.array(means) - mean[:, foreign], axis=0) / STEP
        clear = np.abs(values - mean)[:, foreign] > 4 * se
        foreign[foreign] = (clear | far[:, foreign]).all(0)
    if foreign.mean() >= 0.5:
        k = int(foreign.argmax())
        at = int(far[0, k]), k
        raise DataError(
            f"The history's {cohort.outcome} seems to be in another unit, or another measure, than "
            f"the fit's. Child {cohort.ids[k]} has {values[at]:g} at {cohort.ages[ends][at]:g} "
            f"{cohort.age_unit}, where the fitted children had {mean[at]:.3g} (SD {sd[at]:.2g})."
        )
    return foreign


def _expected(
    bound: Bound, slots: np.ndarray, ends: np.ndarray, device: str
) -> tuple[np.ndarray, np.ndarray]:
    """The population's mean and SD at two visits of each child, at a typical rate and noise."""
    visits = np.stack([feature[ends[[0, 0, 1]]] for feature in bound.visits.features], 1)
    visits[0, 0] = np.minimum(bound.visits.entry, visits[0, 0])
    moments = pair_moments(bound.spec.layout, slots, visits, device, typical=True)
    return moments[:2], np.sqrt(moments[2:4] - moments[:2] ** 2)

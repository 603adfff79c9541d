"""Visits that have not happened, in a model's terms.

Some models depend on when visits fall: an SDE's inputs are held from one to the next, and AR(1)
errors run over their order. Those are given visits at a regular spacing, whatever ages are asked
for, so that the answer at one age does not depend on the others.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort
from jaxgrowth.data.limits import require_rows
from jaxgrowth.engine.blocks import Visits, spans
from jaxgrowth.engine.prediction.forecasting import Cases
from jaxgrowth.inference.estimands.visits import (
    held_ages,
    latest_visits,
    steps_until,
    trait_columns,
    varying_columns,
)
from jaxgrowth.models.specification import Bound


def features_at(
    bound: Bound,
    children: np.ndarray,
    counts: np.ndarray,
    ages: np.ndarray,
    held: np.ndarray,
    varying: Mapping[str, Any],
) -> list[np.ndarray]:
    """What the process reads at `ages`, which hold `counts` ages for each of `children` in turn.

    Inputs are read at the ages `held`. Formulas get the values `varying` of `varying_columns`.
    """
    spec, cohort = bound.spec, bound.cohort
    if len(bound.visits.features) == 1:
        return [ages * DAYS_PER_UNIT[cohort.age_unit] / spec.model.time_scale]
    owner = np.repeat(children, counts)
    traits = {name: cohort.per_child(name)[0].array.take(owner) for name in trait_columns(spec)}
    frame = pd.DataFrame({**traits, **varying, cohort.age: held})
    coming = replace(cohort, visits=frame, offsets=np.append(0, np.cumsum(counts)))
    return list(spec.model.encode_held(coming, spec.encodings, ages).features)


def plan(
    bound: Bound,
    last: np.ndarray,
    ages: np.ndarray,
    course: Cohort | None,
    spacing: float,
    values: np.ndarray | None = None,
) -> Cases:
    """The forecasts to make: at each of `ages`, from a history that ends at the visit `last`.

    They are sorted by `last` and then by age. `course` has the same children as `bound`, and holds
    the time-varying columns, each value from its age until the next. `values` are to be scored.
    """
    spec, model, cohort, history = bound.spec, bound.spec.model, bound.cohort, bound.visits
    last, case = np.unique(last, return_inverse=True)
    child, start = cohort.child[last], cohort.ages[last]
    values = np.zeros(len(ages)) if values is None else values
    asked, held = np.ones(len(ages), bool), ages
    if model.holds_inputs:
        end = ages[np.cumsum(np.bincount(case)) - 1]
        owners, between = _input_changes(child, start, end, course, spacing)
        case, ages = np.append(case, owners), np.append(ages, between)
        order = np.lexsort((ages, case))
        asked, values = order < len(values), values.take(order, mode="clip")
        case, ages = case[order], ages[order]
        held = held_ages(start[case], ages, spacing)
    counts, varying = np.bincount(case), {}
    if course is not None:
        rows = latest_visits(course, child[case], ages[:, None])[:, 0]
        varying = {x: course.column(x).array.take(rows) for x in varying_columns(spec, cohort)}
    features = features_at(bound, child, counts, ages, held, varying)
    if model.counting_process():
        number = np.arange(cohort.n_visits, dtype=float)
        history = history._replace(features=[number, *history.features[1:]], entry=0.0)
        features[0] = last[case] + np.maximum(np.rint((ages - start[case]) / spacing), 1)
    offsets, first = np.append(0, np.cumsum(counts)), cohort.first[child]
    coming = (Visits(features, values, offsets, history.entry), offsets[:-1], counts)
    return Cases(history, first, last + 1 - first, *coming, bound.covariates[:, child], asked)


def _input_changes(
    child: np.ndarray, start: np.ndarray, end: np.ndarray, course: Cohort | None, spacing: float
) -> tuple[np.ndarray, np.ndarray]:
    """The cases and ages, between `start` and `end`, of regular visits and of dated values."""
    cases, steps = np.arange(len(child)), steps_until(start, end, spacing)
    require_rows(int(steps.sum()), "The forecast")
    owners = cases.repeat(steps)
    ages = start[owners] + spacing * spans(np.ones_like(steps), steps)[0]
    if course is not None:
        after, until = latest_visits(course, child, np.column_stack([start, end])).T
        owners = np.append(owners, cases.repeat(until - after))
        ages = np.append(ages, course.ages[spans(after + 1, until - after)[0]])
    before_end = ages < end[owners]
    return owners[before_end], ages[before_end]


def among_visits(bound: Bound, ages: np.ndarray, spacing: float) -> tuple[Visits, np.ndarray]:
    """The visits, with a row of no value at each of `ages`. Also those rows, `[child, age]`.

    A row follows a visit of the same age. It takes the time-varying columns of the latest visit.
    """
    spec, model, cohort, history = bound.spec, bound.spec.model, bound.cohort, bound.visits
    children, final = np.arange(cohort.n_children), cohort.ages[cohort.last]
    child, at = children.repeat(len(ages)), np.tile(ages, len(children))
    if model.holds_inputs:  # as in `plan`, regular visits follow the last
        owners, between = _input_changes(children, final, 0 * final + ages[-1], None, spacing)
        child, at = np.append(child, owners), np.append(at, between)
    order = np.lexsort((at, child))
    child, at, is_asked = child[order], at[order], order < len(children) * len(ages)
    latest = latest_visits(cohort, child, at[:, None])[:, 0]
    is_before, held = at < cohort.ages[latest], at
    if model.holds_inputs:
        held = np.where(
            at > final[child], held_ages(final[child], at, spacing), cohort.ages[latest]
        )
    varying = {x: cohort.column(x).array.take(latest) for x in varying_columns(spec, cohort)}
    features = features_at(bound, children, np.bincount(child), at, held, varying)
    own, entry = list(history.features), history.entry
    if model.counting_process():
        following = np.where(is_before, latest, np.minimum(latest + 1, cohort.last[child]))
        gap = np.where(following > latest, cohort.ages[following] - cohort.ages[latest], spacing)
        own[0], entry = 1.0 * np.arange(cohort.n_visits) - cohort.first[cohort.child], 0.0
        features[0] = own[0][latest] + (at - cohort.ages[latest]) / gap
    else:
        # A row must not move an SDE's start, nor come before its visit by rounding.
        start = np.minimum(entry, own[0][latest]) if model.has_slice_density else -np.inf
        features[0] = np.maximum(features[0], np.where(is_before, start, own[0][latest]))
    place = latest + ~is_before
    merged = [np.insert(x, place, new) for x, new in zip(own, features)]
    offsets = cohort.offsets + np.append(0, np.bincount(child).cumsum())
    visits = Visits(merged, np.insert(history.values, place, np.nan), offsets, entry)
    return visits, (place + np.arange(len(place)))[is_asked].reshape(len(children), -1)

"""The usual analyses of a trial, which read one or two of each child's visits."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxgrowth.analyses.studies.estimand.target import Estimand
from jaxgrowth.analyses.studies.methods import Analysis, Answer, Batch, guarded
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.errors import DataError
from jaxgrowth.inference.intervals.regression import regress

VISIT_METHODS = {
    "last_visit": "the last visit alone",
    "ancova": "ANCOVA, the last visit adjusted for the baseline",
    "change": "the change from baseline",
}


@dataclass(frozen=True, eq=False)
class VisitMethod(Analysis):
    """One of `VISIT_METHODS`. A child who lacks a visit that it needs is left out."""

    kind: str
    estimand: Estimand

    def columns(self) -> list[str]:
        return [self.estimand.column]

    def answers(self, batch: Batch) -> list[Answer]:
        return [guarded(self._answer, cohort, batch.level) for cohort in batch.cohorts]

    def _answer(self, cohort: Cohort, level: float) -> Answer:
        estimand = self.estimand
        arms, last = estimand.arms(cohort), _final_visits(cohort, estimand.at)
        columns = [arms.to_numpy(), np.ones(cohort.n_children)]
        for name in estimand.strata:
            codes, levels = pd.factorize(cohort.per_child(name)[0])
            columns.append(np.eye(len(levels))[codes, 1:])
        outcome = np.where(last < 0, np.nan, cohort.values[last])
        if self.kind != "last_visit":
            early = cohort.ages <= estimand.start + estimand.slack
            first = _nearest(cohort, estimand.start, early)
            baseline = np.where((first < 0) | (first == last), np.nan, cohort.values[first])
            if np.isnan(baseline).all():
                raise DataError("No child has a baseline: a visit before the treatment starts.")
            if self.kind == "ancova":
                columns.append(baseline)
            else:
                outcome = outcome - baseline
        matrix = np.column_stack(columns)
        kept = ~np.isnan(outcome + matrix.sum(axis=1))
        cluster = cohort.cluster_codes[kept] if cohort.cluster else None
        values = regress(outcome[kept], matrix[kept], cluster, level)
        return Answer(tuple(arms), values[: arms.shape[1]])


def _nearest(cohort: Cohort, age: float, allowed: np.ndarray | bool = True) -> np.ndarray:
    """The position of each child's `allowed` visit that is nearest to `age`, or else -1."""
    distance = np.where(allowed, np.abs(cohort.ages - age), np.inf)
    least = np.minimum.reduceat(distance, cohort.first)
    is_nearest = np.isfinite(distance) & (distance == np.repeat(least, cohort.counts))
    return np.maximum.reduceat(np.where(is_nearest, np.arange(cohort.n_visits), -1), cohort.first)


def _final_visits(cohort: Cohort, age: float) -> np.ndarray:
    """Each child's visit in the round nearest to `age`, which reaches half way to the last one."""
    rows = _nearest(cohort, age)
    distance, followed = np.abs(cohort.ages[rows] - age), rows[rows > cohort.first]
    gap = np.median(cohort.ages[followed] - cohort.ages[followed - 1]) if len(followed) else np.inf
    return np.where(distance <= distance.min() + gap / 2, rows, -1)

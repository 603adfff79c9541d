"""In a large cohort, the first and longest steps are taken on a sample of the children."""

from typing import NamedTuple

import numpy as np

from jaxgrowth.engine.marginal import Effort
from jaxgrowth.inference.objective import Objective, subsample
from jaxgrowth.inference.optimiser import approach, begin

PILOT_CHILDREN = 2048
LEAST_CHILDREN = 4 * PILOT_CHILDREN


class Pilot(NamedTuple):
    vector: np.ndarray
    correction: np.ndarray | None = None
    """What the curvature has beyond the scores' estimate of it, scaled to the whole cohort."""


def run_pilot(objective: Objective, rough: Effort, fine: Effort) -> Pilot:
    marginal = objective.marginal
    if marginal.n_children < LEAST_CHILDREN:
        return Pilot(objective.origin)
    sample = Objective.build(
        subsample(objective.bound, PILOT_CHILDREN), "cpu", marginal.floor, tabulate=True
    )
    sample = sample.using(objective.chart)
    point, _ = approach(sample, begin(sample, sample.origin, rough))
    if not (point := sample.at(point.x, fine, point)).finite:
        return Pilot(objective.origin)
    correction = sample.curvature(point) - sample.rough_curvature(point)
    vector, roots = sample.chart.vector(point.x), objective.parameters.roots
    sds, least = np.abs(vector[roots]), np.abs(objective.origin[roots]) / 4
    if (sds < least).any() or not np.isfinite(correction).all():
        # An SD that the sample puts at zero would start on a saddle, of little use for curvature.
        raised = sds.clip(least)
        vector[roots] = np.copysign(raised, vector[roots])
        return Pilot(vector)
    return Pilot(vector, correction * marginal.n_children / PILOT_CHILDREN)

"""In a large cohort, the first and longest steps are taken on a sample of the children."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxgrowth.inference.optimise.convergence import approach
from jaxgrowth.inference.optimise.objective import Objective
from jaxgrowth.inference.optimise.problem import Problem, make_marginal, subsample
from jaxgrowth.models.specification import Bound

PILOT_CHILDREN = 2048
LEAST_CHILDREN = 4 * PILOT_CHILDREN
PILOT_CLUSTERS = 40


class Pilot(NamedTuple):
    vector: np.ndarray
    correction: np.ndarray | None = None
    """What the curvature has beyond the scores' estimate of it, scaled to the whole cohort."""


def _sample(bound: Bound) -> tuple[Bound, bool]:
    """Also whether it is the cohort in small, as it is unless clusters had to be thinned."""
    cohort = bound.cohort
    count = cohort.n_clusters * PILOT_CHILDREN // cohort.n_children
    if not bound.is_clustered or count < PILOT_CLUSTERS:
        return subsample(bound, PILOT_CHILDREN), not bound.is_clustered
    chosen = np.random.default_rng(0).permutation(cohort.n_clusters) < count
    return bound.take(chosen[cohort.cluster_codes]), True


def run_pilot(problem: Problem, integration: str) -> Pilot:
    marginal, origin = problem.marginal, problem.origin
    if marginal.n_children < LEAST_CHILDREN:
        return Pilot(origin)
    few, is_to_scale = _sample(problem.bound)
    centre = problem.guess.mean[marginal.layout.linear]
    own = make_marginal(few, marginal.floor, "cpu", centre, is_pilot=True)
    sample = Objective([replace(problem, bound=few, marginal=own)], integration)
    point = approach(sample, sample.begin([origin]))
    if not (point := sample.at(point.replace(rung=np.ones_like(point.rung)), point.x)).finite[0]:
        return Pilot(origin)
    (correction,) = sample.curvature(point) - sample.rough_curvature(point)
    vector, roots = problem.chart.vector(point.x[0]), problem.parameters.roots
    sds, least = np.abs(vector[roots]), np.abs(origin[roots]) / 4
    if (sds < least).any() or not (is_to_scale and np.isfinite(correction).all()):
        # An SD that the sample puts at zero would start on a saddle, of little use for curvature.
        vector[roots] = np.copysign(sds.clip(least), vector[roots])
        return Pilot(vector)
    return Pilot(vector, correction * marginal.n_children / own.n_children)

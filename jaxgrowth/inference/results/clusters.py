"""What an estimate says of a cohort's clusters: their levels, and their share of the variance."""

import numpy as np

from jaxgrowth.engine.blocks import CPU_WIDTH
from jaxgrowth.engine.integration.rules import Effort
from jaxgrowth.engine.likelihood.clusters.levels import Levels
from jaxgrowth.engine.likelihood.clusters.marginal import ClusterEvaluation
from jaxgrowth.engine.prediction.moments import pair_moments
from jaxgrowth.inference.optimise.problem import make_marginal
from jaxgrowth.models.specification import Bound, Population, bind

PLACING = Effort(5, 30, 0.05)
STEP = 1e-6


def cluster_levels(bound: Bound, population: Population, device: str) -> Levels:
    """The posterior of each cluster's standard normal, given its children's visits."""
    marginal = make_marginal(bound, population.floor, device)
    found = marginal.evaluate(population.vector, PLACING, None)
    assert isinstance(found, ClusterEvaluation)
    return found.levels.posterior


def at_levels(bound: Bound, population: Population, device: str) -> Bound:
    """With any clusters at their likeliest levels, for results that are by child."""
    if not bound.is_clustered:
        return bound
    return bound.with_levels(cluster_levels(bound, population, device).mean)


def within_variance(bound: Bound, population: Population, device: str) -> tuple[float, np.ndarray]:
    """A measured value's variance within a cluster, averaged over a sample of the visits.

    Also its logarithm's gradient in the fitted elements. `population` is from the cohort's entry.
    """
    parameters, had_start = population.spec.parameters, bound.spec.layout.has_start
    bound = bound if population.spec is bound.spec else bind(population.spec, bound.cohort)
    rows = np.random.default_rng(0).permutation(bound.cohort.n_visits)[:CPU_WIDTH]
    visits = np.stack([np.tile(feature[rows], (3, 1)) for feature in bound.visits.features], 1)
    visits[0, 0] = np.minimum(bound.visits.entry, visits[0, 0])
    covariates = bound.covariates[:, bound.cohort.child[rows]]
    fitted = ~parameters.with_role("start") | had_start
    moved = np.flatnonzero(fitted & ~(parameters.linear & bound.spec.layout.is_gaussian))
    steps = np.vstack([0 * fitted, np.eye(len(fitted))[moved]]) * STEP
    varied = (population._replace(vector=vector) for vector in population.vector + steps)
    slots = np.hstack([each.coefficients(len(covariates)) @ covariates for each in varied])
    moments = pair_moments(bound.spec.layout, slots, np.tile(visits, len(steps)), device)
    variances = (moments[2] - moments[0] ** 2).reshape(len(steps), -1).mean(axis=1)
    gradient = np.zeros(len(fitted))
    gradient[moved] = np.log(variances[1:] / variances[0]) / STEP
    return float(variances[0]), gradient[fitted]

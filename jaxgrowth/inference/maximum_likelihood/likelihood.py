"""The marginal log-likelihood at given parameter values."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.integration.refinement import refine
from jaxgrowth.engine.integration.rules import Effort
from jaxgrowth.inference.maximum_likelihood.identifiability import check_options
from jaxgrowth.inference.optimise.problem import ladder_for, make_marginal
from jaxgrowth.models.base import Model
from jaxgrowth.models.parameterisation import LEAST_FLOOR
from jaxgrowth.models.specification import Bound, Population, bind, check_arguments


def resolve(model: Model, params: Mapping[str, float]) -> Model:
    """Settle `measurement_error="auto"` by which of its parameters `params` has."""
    if model.measurement_error != "auto":
        return model
    is_robust = "outlier_share" in params or "outlier_sd" in params
    return replace(model, measurement_error="robust" if is_robust else "measurement_sd" in params)


def loglik(
    model: Model,
    cohort: Cohort,
    params: Mapping[str, float],
    *,
    integration: str = "quadrature",
    device: str = "auto",
) -> float:
    """The marginal log-likelihood at `params`, which are keyed as `Fit.params` is."""
    check_arguments(model, cohort)
    check_options(model, integration)
    bound = bind(resolve(model, params), cohort)
    population = Population(bound.spec, bound.spec.parameters.vector(params), LEAST_FLOOR)
    return population_loglik(bound, population, integration, device)


def population_loglik(bound: Bound, population: Population, integration: str, device: str) -> float:
    """Climb the ladder of rules until the value stands still."""
    marginal = make_marginal(bound, population.floor, device)
    first, *finer = ladder_for(bound, integration)[1:]
    found = [marginal.evaluate(population.vector, first._replace(rounds=30), None)]

    def attempt(effort: Effort, _: np.ndarray) -> bool:
        found.append(marginal.evaluate(population.vector, effort, last := found.pop()))
        return abs(found[0].loglik - last.loglik) < 2e-6 * marginal.n_children

    refine(finer, 1, attempt)
    return found[0].loglik

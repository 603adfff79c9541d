"""The marginal log-likelihood at given parameter values."""

from collections.abc import Mapping
from dataclasses import replace

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.inference.fitting import check_options
from jaxgrowth.inference.objective import make_marginal
from jaxgrowth.inference.optimiser import extended, ladder
from jaxgrowth.models.base import Model
from jaxgrowth.models.parameters import LEAST_FLOOR
from jaxgrowth.models.specification import Bound, Population, bind


def resolve(model: Model, params: Mapping[str, float]) -> Model:
    """Settle `measurement_error="auto"` by whether `params` has a measurement SD."""
    if model.measurement_error == "auto":
        return replace(model, measurement_error="measurement_sd" in params)
    return model


def loglik(
    model: Model,
    cohort: Cohort,
    params: Mapping[str, float],
    *,
    integration: str = "quadrature",
    device: str = "auto",
) -> float:
    """The marginal log-likelihood at `params`, which are keyed as `Fit.params` is."""
    check_options(model, integration, reml=False)
    bound = bind(resolve(model, params), cohort)
    population = Population(bound.spec, bound.spec.parameters.vector(params), LEAST_FLOOR)
    return population_loglik(bound, population, integration, device)


def population_loglik(bound: Bound, population: Population, integration: str, device: str) -> float:
    """Climb the ladder of rules until the value stands still."""
    marginal = make_marginal(bound, population.floor, device)
    first, *finer = extended(ladder(bound.spec.layout.n_nonlinear, integration)[1:], bound)
    last = marginal.evaluate(population.vector, first._replace(rounds=30), None)
    for effort in finer:
        before, last = last, marginal.evaluate(population.vector, effort, last)
        if abs(last.loglik - before.loglik) < 2e-6 * marginal.n_children:
            break
    return last.loglik

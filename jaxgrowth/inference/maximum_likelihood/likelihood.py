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
    kinds = {str(label).partition("(")[0] for label in dict(params)}
    is_robust = "outlier_share" in kinds or "outlier_sd" in kinds
    return replace(model, measurement_error="robust" if is_robust else "measurement_sd" in kinds)


def loglik(
    model: Model,
    cohort: Cohort,
    params: Mapping[str, float],
    *,
    integration: str = "quadrature",
    device: str = "auto",
) -> float:
    """The marginal log-likelihood at any values of the parameters.

    Parameters
    ----------
    model : SDE or LMM
        What is assumed.
    cohort : Cohort
        The visits.
    params : dict
        A value for every parameter, keyed as `Fit.params` is.
    integration : {"quadrature", "laplace"}
        As in `fit`.
    device : {"auto", "cpu", "gpu"}
        Where to compute. "auto" takes a GPU if JAX has one and the cohort is large.

    Returns
    -------
    float
        With every constant included.

    Examples
    --------
    >>> model = jg.OU(first_visit="condition", measurement_error=False)
    >>> cohort = jg.datasets.two_site(60)
    >>> params = {"alpha": 8, "beta": 0, "log_sigma": 1.2, "sd(beta)": 1}
    >>> round(jg.loglik(model, cohort, params), 1)
    -1434.9
    """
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

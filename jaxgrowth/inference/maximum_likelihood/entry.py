"""The distribution at a cohort's entry, for fits that did not model their first visits."""

from dataclasses import replace

import numpy as np

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.integration.rules import Effort
from jaxgrowth.errors import JaxgrowthError
from jaxgrowth.inference.optimise.convergence import maximise
from jaxgrowth.inference.optimise.objective import Objective
from jaxgrowth.inference.optimise.problem import Problem
from jaxgrowth.models.specification import Bound, Population, bind

STEP = 1e-3  # in a parameter's plausible range


def from_entry(bound: Bound, population: Population, device: str) -> Population:
    """`population`, with every visit an observation.

    Conditioning on first visits leaves part of the population open: an SDE's start, or an LMM's
    mean curve, which can then lie far from the data. That part is estimated with the rest held.
    """
    spec = population.spec
    if not spec.model.first_visit_rule.leaves_entry_open:
        return population._replace(spec=spec.modelled)
    problem = Problem.of(bind(spec.modelled, bound.cohort), device)
    # Adding the start leaves the other elements in their order.
    vector, of_start = problem.origin.copy(), problem.parameters.with_role("start")
    vector[~of_start] = population.vector
    free = np.flatnonzero(of_start if of_start.any() else problem.parameters.linear)
    chart = problem.chart.only(free, vector)
    optimum = maximise(Objective([replace(problem, chart=chart)]), [vector])
    if failure := optimum.failure[0]:
        raise JaxgrowthError(
            f"The distribution at entry could not be estimated: {failure}. "
            "Fit with first_visit='model'."
        )
    return Population(problem.bound.spec, chart.vector(optimum.x[0]), problem.marginal.floor)


def entry_error(
    cohort: Cohort, population: Population, device: str
) -> tuple[np.ndarray, np.ndarray]:
    """What `from_entry` estimated afresh follows the fit's estimates, and has an error of its own.

    This gives the derivative `[fit's element, element]` of the `population`'s vector, and that
    error's covariance.
    """
    bound, vector = bind(population.spec, cohort), population.vector
    problem = Problem.of(bound, device, population.floor)
    parameters, marginal = bound.spec.parameters, problem.marginal
    of_start = parameters.with_role("start")
    own = parameters.linear & (of_start | (not bound.spec.layout.has_start))
    sizes = parameters.by_element(np.sqrt(np.mean(bound.covariates**2, 1)), 1)
    steps = (STEP * problem.guess.scale[parameters.owner] / sizes)[own]
    placed = marginal.evaluate(vector, Effort(5, 30, 0.1), None)
    gradient, *moved = (
        marginal.evaluate(vector + step, Effort(5), placed).gradient
        for step in [0, *(np.eye(len(vector))[own] * steps[:, None])]
    )
    information = (gradient - np.array(moved)) / steps[:, None]
    # A little more keeps the start finite where no child is seen near the cohort's entry.
    square = information[:, own] + np.diag((STEP / 100 / steps) ** 2)
    covariance = np.zeros((len(vector), len(vector)))
    covariance[np.ix_(own, own)] = inverse = np.linalg.inv((square + square.T) / 2)

    follows = np.eye(len(vector))[~of_start]
    follows[:, own] = -follows[:, ~own] @ information[:, ~own].T @ inverse
    return follows, covariance

"""The distribution at a cohort's entry, for fits that did not model their first visits."""

from dataclasses import replace

import numpy as np

from jaxgrowth.errors import JaxgrowthError
from jaxgrowth.inference.optimise.convergence import maximise
from jaxgrowth.inference.optimise.objective import Objective
from jaxgrowth.inference.optimise.problem import Problem
from jaxgrowth.models.specification import Bound, Population, bind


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

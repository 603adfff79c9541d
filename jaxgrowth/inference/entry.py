"""The distribution at a cohort's entry, for fits that did not model their first visits."""

import numpy as np

from jaxgrowth.errors import JaxgrowthError
from jaxgrowth.inference.chart import PartialChart
from jaxgrowth.inference.objective import Objective
from jaxgrowth.inference.optimiser import maximise
from jaxgrowth.models.specification import Bound, Population, bind


def from_entry(bound: Bound, population: Population, device: str) -> Population:
    """`population` under `first_visit="model"`.

    Conditioning on first visits leaves part of the population open: an SDE's start, or an LMM's
    mean curve, which can then lie far from the data. That part is estimated with the rest held.
    """
    spec = population.spec
    if spec.model.first_visit == "model":
        return population
    modelled = spec.with_first_visit("model")
    if spec.model.first_visit != "condition":
        return population._replace(spec=modelled)

    objective = Objective.build(bind(modelled, bound.cohort), device)
    # Adding the start leaves the other elements in their order.
    vector = objective.origin.copy()
    vector[~objective.of_start] = population.vector
    free = np.flatnonzero(objective.of_start if objective.of_start.any() else objective.linear)
    polar = np.searchsorted(free, objective.chart.polar).tolist()
    chart = PartialChart(objective.chart.scale[free], free, vector, polar=polar)
    optimum = maximise(objective.using(chart), vector)
    if optimum.failure:
        raise JaxgrowthError(
            f"The distribution at entry could not be estimated: {optimum.failure}. "
            "Fit with first_visit='model'."
        )
    return Population(objective.bound.spec, chart.vector(optimum.x), objective.marginal.floor)

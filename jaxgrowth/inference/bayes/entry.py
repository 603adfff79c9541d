"""The distribution at a cohort's entry for each draw, where first visits were not modelled."""

import numpy as np

from jaxgrowth.inference.bayes.likelihood import PLACING
from jaxgrowth.inference.chart import Chart
from jaxgrowth.inference.entry import from_entry
from jaxgrowth.inference.objective import Objective
from jaxgrowth.inference.optimiser import begin
from jaxgrowth.models.parameters import LEAST_FLOOR
from jaxgrowth.models.specification import Bound, Population, bind


def draws_from_entry(bound: Bound, vectors: np.ndarray, seed: int, device: str) -> Population:
    """`vectors` `[draw, element]` under `first_visit="model"`, with their parameters as they are.

    The start's parameters are drawn given each, from a normal approximation about their estimates
    at the posterior mean. First visits thus add uncertainty, but do not move the posterior.
    """
    mean = vectors.mean(axis=0)
    centre = from_entry(bound, Population(bound.spec, mean, LEAST_FLOOR), device)
    if len(centre.vector) == len(mean):
        return centre._replace(vector=vectors)

    objective = Objective.build(bind(centre.spec, bound.cohort), device, centre.floor)
    scale, start = objective.chart.scale, objective.of_start
    objective = objective.using(Chart(scale, np.arange(len(scale))))
    curvature = objective.curvature(begin(objective, centre.vector, PLACING))
    # The scales stand in as a prior, for a start on which the data say little.
    own = curvature[np.ix_(start, start)] * np.outer(scale[start], scale[start])
    values, axes = np.linalg.eigh(own)
    root = scale[start, None] * axes / np.sqrt(np.abs(values) + 1)
    pull = (mean - vectors) @ curvature[np.ix_(~start, start)] @ root
    noise = np.random.default_rng(seed).standard_normal(pull.shape)
    extended = np.empty((len(vectors), len(scale)))
    extended[:, ~start] = vectors
    extended[:, start] = centre.vector[start] + (pull + noise) @ root.T
    return centre._replace(vector=extended)

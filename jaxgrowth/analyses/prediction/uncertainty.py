"""A fit's population with every visit an observation, and the uncertainty of that."""

import numpy as np

from jaxgrowth.engine.marginal import Effort
from jaxgrowth.inference.objective import Objective
from jaxgrowth.inference.result import Fit
from jaxgrowth.models.specification import Bound

STEP = 1e-3  # in a parameter's plausible range


def marginal_estimate(fit: Fit, bound: Bound) -> tuple[np.ndarray, np.ndarray]:
    """The vector of `fit.from_entry`, and rows whose outer products sum to its covariance.

    What `from_entry` estimated afresh has an error of its own, and also follows the others'.
    """
    population, root = fit.from_entry, _root(fit.vector_covariance)
    if fit.model.first_visit != "condition":
        return population.vector, root
    objective, vector = Objective.build(bound, fit.device, population.floor), population.vector
    parameters, marginal = bound.spec.parameters, objective.marginal
    own = objective.linear & (objective.of_start | (not bound.spec.layout.has_start))
    sizes = np.sqrt(np.mean(bound.covariates**2, 1))[parameters.slot_map.column]
    steps = (STEP * objective.guess.scale[parameters.owner] / sizes)[own]
    placed = marginal.evaluate(vector, Effort(5, 30, 0.1), None)
    gradient, *moved = (
        marginal.evaluate(vector + step, Effort(5), placed).gradient
        for step in [0, *(np.eye(len(vector))[own] * steps[:, None])]
    )
    information = (gradient - np.array(moved)) / steps[:, None]
    # A little more keeps the start finite where no child is seen near the cohort's entry.
    square = information[:, own] + np.diag((STEP / 100 / steps) ** 2)
    covariance = np.linalg.inv((square + square.T) / 2)

    rows = np.zeros((len(root) + len(steps), len(vector)))
    rows[: len(root), ~objective.of_start] = root
    rows[:, own] = -rows[:, ~own] @ information[:, ~own].T @ covariance
    rows[len(root) :, own] = _root(covariance)
    return vector, rows


def _root(covariance: np.ndarray) -> np.ndarray:
    scale = np.sqrt(np.abs(np.diag(covariance))) + 1e-150
    values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    return (vectors * np.sqrt(values.clip(0))).T * scale

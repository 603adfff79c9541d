"""The error in a Fit's estimates, in the forms that predictions need."""

import numpy as np

from jaxgrowth.engine.integration.rules import Effort
from jaxgrowth.engine.prediction.estimation import EstimationError
from jaxgrowth.inference.optimise.problem import Problem
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.models.specification import Bound

STEP = 1e-3  # in a parameter's plausible range
DRAWS = 20
LARGE = 3000
"""With this many children the error seldom matters, and is looked for before it is computed."""


def coefficient_errors(fit: Estimate, n_columns: int) -> np.ndarray:
    """`[move, slot, column]`: changes whose outer products sum to the coefficients' covariance.

    It needs no data. An SDE's start that was not fitted with the rest is taken as known.
    """
    if not isinstance(fit, Fit):
        draws = np.array([each.coefficients(n_columns) for each in fit.populations(DRAWS)])
        return (draws - draws.mean(0)) / np.sqrt(len(draws))
    spec, root = fit.from_entry.spec, _root(fit.vector_covariance)
    parameters, layout = spec.parameters, spec.layout
    fitted = ~parameters.with_role("start") | fit.spec.layout.has_start
    moves = np.zeros((len(root), layout.n_slots, n_columns))
    moves[:, parameters.slot_map.slot[fitted], parameters.slot_map.column[fitted]] = root
    return moves


def estimation_error(fit: Estimate, n_columns: int) -> EstimationError | None:
    """What a Fit's forecasts must add. A Posterior's draws carry their own."""
    if not isinstance(fit, Fit):
        return None
    bias = 0 if fit.reml else fit.n_params / fit.n_children
    return EstimationError(coefficient_errors(fit, n_columns), bias, fit.n_children >= LARGE)


def marginal_estimate(fit: Fit, bound: Bound) -> tuple[np.ndarray, np.ndarray]:
    """The vector of `fit.from_entry`, and rows whose outer products sum to its covariance.

    What `from_entry` estimated afresh has an error of its own, and also follows the others'.
    """
    population, root = fit.from_entry, _root(fit.vector_covariance)
    if not fit.model.first_visit_rule.leaves_entry_open:
        return population.vector, root
    problem, vector = Problem.of(bound, fit.device, population.floor), population.vector
    parameters, marginal = bound.spec.parameters, problem.marginal
    of_start = parameters.with_role("start")
    own = parameters.linear & (of_start | (not bound.spec.layout.has_start))
    sizes = np.sqrt(np.mean(bound.covariates**2, 1))[parameters.slot_map.column]
    steps = (STEP * problem.guess.scale[parameters.owner] / sizes)[own]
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
    rows[: len(root), ~of_start] = root
    rows[:, own] = -rows[:, ~own] @ information[:, ~own].T @ covariance
    rows[len(root) :, own] = _root(covariance)
    return vector, rows


def _root(covariance: np.ndarray) -> np.ndarray:
    scale = np.sqrt(np.abs(np.diag(covariance))) + 1e-150
    values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    return (vectors * np.sqrt(values.clip(0))).T * scale

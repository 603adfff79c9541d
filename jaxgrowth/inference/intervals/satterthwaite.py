"""Satterthwaite's degrees of freedom for an LMM's fixed effects, as lmerTest gives them."""

import numpy as np

from jaxgrowth.engine.integration.rules import Effort
from jaxgrowth.engine.likelihood.restricted import restriction
from jaxgrowth.inference.optimise.batches import root_of
from jaxgrowth.inference.optimise.problem import Problem

STEP = 10.0  # in standard errors. Any step is exact, and a long one keeps more digits.


def _restricted_root(problem: Problem, vector: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Rows whose outer products sum to the variance parameters' covariance, by REML's own Hessian.

    A fit's leaves the restriction out, which would cost a tenth of the freedom of ten children.
    """
    marginal, linear = problem.marginal, problem.parameters.linear

    def gradient(step: np.ndarray | float) -> np.ndarray:
        at = marginal.evaluate(vector + step, Effort(1), None)
        return at.gradient + restriction(marginal, at, linear, problem.guess.scale)[1]

    root = root_of(covariance[np.ix_(~linear, ~linear)]) @ np.eye(len(vector))[~linear]
    changes = (gradient(0.0) - np.array([gradient(1e-4 * row) for row in root])) / 1e-4
    crossed = changes * linear
    values, axes = np.linalg.eigh(changes @ root.T - crossed @ covariance @ crossed.T)
    return (axes / np.sqrt(np.maximum(values, 0.25))).T @ root


def satterthwaite(
    problem: Problem, vector: np.ndarray, covariance: np.ndarray, reml: bool, contrasts: np.ndarray
) -> np.ndarray:
    """From how much each contrast's variance moves with the error in the variance parameters.

    The likelihood is quadratic in the fixed effects. So its gradient's second difference along
    a contrast's own direction is the gradient of the logarithm of that contrast's variance.
    """
    marginal, linear = problem.marginal, problem.parameters.linear
    root = _restricted_root(problem, vector, covariance) if reml else root_of(covariance)

    def gradient(step: np.ndarray | float) -> np.ndarray:
        return marginal.evaluate(vector + step, Effort(1), None).gradient * ~linear

    centre, result = gradient(0.0), np.full(len(contrasts), np.inf)
    for k, contrast in enumerate(contrasts * linear):
        direction = covariance @ contrast
        if (variance := direction @ contrast) > 0:
            step = STEP * direction / np.sqrt(variance)
            slope = (gradient(step) + gradient(-step) - 2 * centre) / STEP**2
            result[k] = max(2 / max(np.sum((root @ slope) ** 2), 1e-300), 1)
    return result

"""Satterthwaite's degrees of freedom for an LMM's fixed effects, as lmerTest gives them."""

import numpy as np

from jaxgrowth.engine.integration.rules import Effort
from jaxgrowth.engine.likelihood.marginal import Marginal

STEP = 10.0  # in standard errors. Any step is exact, and a long one keeps more digits.


def satterthwaite(
    marginal: Marginal,
    vector: np.ndarray,
    covariance: np.ndarray,
    linear: np.ndarray,
    contrasts: np.ndarray,
) -> np.ndarray:
    """From how much each contrast's variance moves with the error in the variance parameters.

    The likelihood is quadratic in the `linear` elements. So its gradient's second difference along
    a contrast's own direction is the gradient of the logarithm of that contrast's variance.
    """

    def gradient(step: np.ndarray | float) -> np.ndarray:
        return marginal.evaluate(vector + step, Effort(1), None).gradient * ~linear

    centre, result = gradient(0.0), np.full(len(contrasts), np.inf)
    for k, contrast in enumerate(contrasts * linear):
        direction = covariance @ contrast
        if (variance := direction @ contrast) > 0:
            step = STEP * direction / np.sqrt(variance)
            slope = (gradient(step) + gradient(-step) - 2 * centre) / STEP**2
            result[k] = max(2 / max(slope @ covariance @ slope, 1e-300), 1)
    return result

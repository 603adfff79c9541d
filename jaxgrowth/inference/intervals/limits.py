"""Wald limits, on scales that keep each parameter within its range."""

from statistics import NormalDist
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from jaxgrowth.errors import require_number
from jaxgrowth.models.parameterisation import Parameterisation


def central(level: float) -> list[float]:
    """The shares below a central interval, below its middle and below its top."""
    return [(1 - require_number("level", level, 0, 1)) / 2, 0.5, (1 + level) / 2]


def normal_quantile(level: float) -> float:
    """The half-width of a central interval, in SDs."""
    return NormalDist().inv_cdf(central(level)[2])


def t_quantile(level: float, freedom: Any) -> Any:
    """The half-width in standard errors, for degrees of freedom that may be infinite."""
    return stdtrit(freedom, central(level)[2])


def t_test(statistic: Any, freedom: Any) -> Any:
    """The two-sided p-value."""
    return 2 * stdtr(freedom, -np.abs(statistic))


@np.errstate(all="ignore")
def sd_limits(estimate: Any, se: Any, z: Any) -> np.ndarray:
    """Near zero an SD's logarithm has no useful error, and its interval reaches zero."""
    reach = np.array([-z * se, z * se])
    plain = np.maximum(estimate + reach, 0)
    return np.where(estimate > se, estimate * np.exp(reach / estimate), plain)


@np.errstate(all="ignore")
def wald_limits(
    parameters: Parameterisation, vector: np.ndarray, estimate: np.ndarray, se: np.ndarray, z: Any
) -> np.ndarray:
    """`[lower or upper, label]`, at `z` standard errors."""
    reach, kinds = np.array([-z * se, z * se]), parameters.kinds
    plain, sd = estimate + reach, sd_limits(estimate, se, z)
    correlation = np.tanh(np.arctanh(estimate) + reach / (1 - estimate**2))
    correlation = np.where(np.abs(estimate) < 0.999, correlation, np.clip(plain, -1, 1))
    limits = np.select([kinds == "sd", kinds == "cor"], [sd, correlation], plain)
    for k, element in enumerate(parameters.elements):
        if link := parameters.links[element]:
            slope = abs(link.report(vector[element] + 1e-30j, np).imag) * 1e30
            limits[:, k] = np.sort(link.report(vector[element] + reach[:, k] / slope, np))
    return limits

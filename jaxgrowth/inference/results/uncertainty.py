"""A fit's covariance of one kind, model-based or robust, with the t reference that suits it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxgrowth.errors import require_choice
from jaxgrowth.inference.intervals.sandwich import sandwich_of
from jaxgrowth.inference.intervals.satterthwaite import satterthwaite
from jaxgrowth.inference.maximum_likelihood.identifiability import spare_clusters
from jaxgrowth.inference.optimise.problem import Problem

MANY = 2000
"""With this many children to spare, Student's t is within a thousandth of the normal."""
KINDS = ("model", "sandwich")


class Uncertainty(NamedTuple):
    covariance: np.ndarray
    """Of the fit's vector."""
    freedom: Callable[[np.ndarray], np.ndarray]
    """The degrees of freedom of contrasts `[contrast, element]`. Infinite means normal."""


def kind_of(fit: Any, sandwich: bool | None) -> str:
    """Errors are robust by default if there are clusters."""
    require_choice("sandwich", sandwich, [None, True, False])
    return KINDS[bool(fit.spec.cluster is not None if sandwich is None else sandwich)]


def uncertainty_of(fit: Any, kind: str) -> Uncertainty:
    """From the fit's data, or else from what was saved."""
    covariance, bound = fit.vector_covariance, fit.bound
    if not fit.converged:
        return Uncertainty(covariance, _constant(np.inf))
    if bound is None:
        return _saved(fit, kind)
    if kind == "sandwich":
        found = sandwich_of(_problem(fit), fit.vector, covariance, fit.integration, fit.reml)
        return Uncertainty(found.covariance, found.freedom)
    if not fit.model.allows_reml or fit.spec.layout.given:
        if bound.is_clustered:
            return Uncertainty(covariance, lambda x: fit.uncertainty(sandwich=True).freedom(x))
        # A level for each child makes differences between groups rest on the children's number.
        is_regression = fit.model.has_linear_mean and fit.spec.layout.random
        spare = max(spare_clusters(bound), 1) if is_regression else np.inf
        return Uncertainty(covariance, _constant(spare))
    if not bound.is_clustered and (spare := spare_clusters(bound)) > MANY:
        return Uncertainty(covariance, _constant(spare))

    def freedom(contrasts: np.ndarray) -> np.ndarray:
        return satterthwaite(_problem(fit), fit.vector, covariance, fit.reml, contrasts)

    return Uncertainty(covariance, freedom)


def _problem(fit: Any) -> Problem:
    """An SDE's start keeps the floor that it was fitted with. Any other model may be tabulated."""
    return Problem.of(fit.data, fit.device, fit.floor or None)


def _constant(value: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda contrasts: np.full(len(contrasts), float(value))


def _saved(fit: Any, kind: str) -> Uncertainty:
    covariance = fit.vector_covariance
    if saved := fit.stored and fit.stored["errors"]:
        covariance = saved["sandwich_covariance"] if kind == "sandwich" else covariance
        return Uncertainty(covariance, partial(_pooled, saved[kind], np.diag(covariance)))
    if kind == "sandwich":  # format 1 holds only the plain one
        covariance = covariance @ fit.score_outer @ covariance
        covariance *= 1 if fit.n_children > 1 else np.nan
    return Uncertainty(covariance, _constant(np.inf))


@np.errstate(all="ignore")
def _pooled(by_element: np.ndarray, variances: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """A file holds nothing by unit, so a contrast takes a harmonic mean over its elements."""
    weights = contrasts**2 * variances + 1e-300 * (contrasts != 0)
    return np.nan_to_num(weights.sum(axis=1) / (weights @ (1 / by_element)), nan=1, posinf=np.inf)

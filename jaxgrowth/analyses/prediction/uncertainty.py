"""The error in a Fit's estimates, and in clusters' levels, in the forms that predictions need."""

import numpy as np

from jaxgrowth.engine.prediction.estimation import EstimationError
from jaxgrowth.engine.prediction.forecasting import Cases
from jaxgrowth.inference.optimise.batches import root_of
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.inference.results.clusters import cluster_levels
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.models.specification import Bound

STEP = 1e-3  # in standard errors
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
    spec, root = fit.from_entry.spec, root_of(fit.uncertainty().covariance)
    parameters, layout = spec.parameters, spec.layout
    fitted = ~parameters.with_role("start") | fit.spec.layout.has_start
    moves = np.zeros((len(root), layout.n_slots, n_columns + 1))
    moves[:, parameters.slot_map.slot[fitted], parameters.slot_map.column[fitted]] = root
    moves[..., parameters.n_columns :] = 0  # a cluster's level is learnt from its own children
    return moves[..., :n_columns]


def in_clusters(
    fit: Estimate, cases: Cases, history: Bound, children: np.ndarray, device: str
) -> Cases:
    """With each case's level, as all of the `history` shows it. `children` are the cases' own."""
    if not history.is_clustered:
        return cases
    centre, codes = fit.from_entry.centre, history.cohort.cluster_codes[children]
    mean, sd = cluster_levels(history, centre, device)
    level = int(centre.spec.structure.cluster or 0), centre.cluster_sd * sd[codes]
    return cases._replace(covariates=np.vstack([cases.covariates, mean[codes]]), level=level)


def estimation_error(fit: Estimate, n_columns: int) -> EstimationError | None:
    """What a Fit's forecasts must add. A Posterior's draws carry their own."""
    if not isinstance(fit, Fit):
        return None
    bias = 0 if fit.reml else fit.n_params / fit.n_children
    return EstimationError(coefficient_errors(fit, n_columns), bias, fit.n_children >= LARGE)

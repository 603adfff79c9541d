"""From an optimum to a Fit: covariances, boundaries and what the user should be told."""

import numpy as np

from jaxgrowth.errors import listing
from jaxgrowth.inference.chart import RateChart
from jaxgrowth.inference.objective import Objective
from jaxgrowth.inference.optimiser import Optimum
from jaxgrowth.inference.result import Fit
from jaxgrowth.inference.sample import Sample
from jaxgrowth.models.lmm import LMM
from jaxgrowth.models.parameters import Parameterisation, jacobian

AT_ZERO = 0.03  # in standard errors
WEAK = 8.0  # a standard error of this many times a coordinate's scale
NOISELESS = 1e-6  # of the outcome's range


def _inverse(curvature: np.ndarray) -> np.ndarray:
    size = np.outer(*[np.sqrt(np.diag(curvature))] * 2)
    return np.linalg.inv(curvature / size) / size


def _snap(
    parameters: Parameterisation, vector: np.ndarray, unit: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Put SDs that have converged on zero exactly there, and name what is on the boundary."""
    x, boundary = vector.copy(), []
    negligible = np.abs(x) < AT_ZERO * unit
    is_entry = np.arange(parameters.size) >= parameters.n_terms
    for root in parameters.roots[negligible[parameters.roots]]:
        row = np.flatnonzero(is_entry & (parameters.owner == parameters.owner[root]))
        rest = row[row != root] if is_entry[root] else row[:0]
        if negligible[rest].all():
            x[rest], named = 0, [root]
        else:
            named = list(rest)  # the effect varies, but only through the others
        x[root] = 0
        boundary += [parameters.label_of(element) for element in named]
    return x, boundary


def _is_noiseless(objective: Objective, vector: np.ndarray) -> bool:
    """Whether the noise has run to zero, where only rounding stops the likelihood from growing."""
    bound, layout = objective.bound, objective.marginal.layout
    if layout.measured or not layout.log_noise:
        return False
    log_sd = objective.marginal.coefficients(vector)[layout.noise] @ bound.covariates.mean(axis=1)
    return bool(log_sd < np.log(NOISELESS * np.ptp(bound.cohort.values)))


def conclude(
    objective: Objective, optimum: Optimum, integration: str, ridge: np.ndarray | None
) -> Fit:
    bound, parameters, chart = objective.bound, objective.parameters, objective.chart
    x, curvature, notes = optimum.x, optimum.curvature, list(bound.notes)
    boundary: list[str] = []
    if isinstance(bound.spec.model, LMM) and not bound.spec.layout.given:
        # The fixed effects are then orthogonal to the rest, and their covariance is (X'V⁻¹X)⁻¹.
        # Given a first value, the later visits' mean depends on the variances too.
        curvature = curvature * np.equal.outer(objective.linear, objective.linear)
    vector, change = chart.vector(x), jacobian(chart.vector, x)
    if _is_noiseless(objective, vector):
        why = "the model passes through every visit, so the likelihood has no maximum"
        optimum = optimum._replace(failure=why)
    covariance = np.full_like(curvature, np.nan)
    if not optimum.failure:
        covariance = _inverse(curvature)
        se = np.sqrt(np.diag(covariance))
        covariance = change @ covariance @ change.T
        unit = np.minimum(
            np.sqrt(np.diag(covariance)), np.linalg.norm(change * chart.scale, axis=1)
        )
        vector, boundary = _snap(parameters, vector, unit)
        vague = ~objective.linear & (se > WEAK * objective.leeway(x))
        if isinstance(chart, RateChart) and se[chart.rate] > 1.5 and abs(x[chart.rate]) > 2:
            boundary.append(parameters.label_of(chart.rate))
            notes.append(
                "Reversion is too fast for visits this far apart to measure. The rate, and the "
                "terms that scale with it, are known only in their ratios."
            )
        vague |= objective.of_start & (se > 2 * chart.scale)
        if weak := [
            n for n in map(parameters.label_of, np.flatnonzero(vague)) if n not in boundary
        ]:
            notes.append(f"The data say little about {listing(weak)}.")
        if optimum.unsettled:
            notes.append(
                "Some children's effects are far from normal, as after gross outliers. The "
                f"log-likelihood moved by {optimum.unsettled:.2g} between the two finest rules."
            )

    return Fit(
        spec=bound.spec,
        vector=vector,
        floor=objective.marginal.floor,
        vector_covariance=covariance,
        score_outer=optimum.point.evaluation.outer,
        loglik=float(optimum.loglik),
        failure=optimum.failure,
        boundary=tuple(boundary),
        notes=tuple(notes),
        integration=integration,
        nodes=optimum.point.evaluation.effort.nodes,
        reml=objective.reml,
        ridge=ridge,
        sample=Sample.of(bound),
        bound=bound,
        device=objective.marginal.device,
    )

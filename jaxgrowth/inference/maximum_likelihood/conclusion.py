"""From an optimum to a Fit: covariances, boundaries and what the user should be told."""

import numpy as np

from jaxgrowth.errors import listing
from jaxgrowth.inference.optimise.batches import congruent, inverse
from jaxgrowth.inference.optimise.convergence import Optima
from jaxgrowth.inference.optimise.objective import Objective
from jaxgrowth.inference.optimise.problem import Problem
from jaxgrowth.inference.results.base import Sample
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.models.parameterisation import Parameterisation

AT_ZERO = 0.03  # in standard errors
WEAK = 8.0  # a standard error of this many times a coordinate's scale
NOISELESS = 1e-6  # of the outcome's range


def _snap(
    parameters: Parameterisation, vector: np.ndarray, unit: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Put SDs that have converged on zero exactly there, and name what is on the boundary."""
    x, boundary = vector.copy(), []
    negligible = np.abs(x) < AT_ZERO * unit
    is_entry = np.arange(len(x)) >= parameters.first_entry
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


def _is_noiseless(problem: Problem, vector: np.ndarray) -> bool:
    """Whether the noise has run to zero, where only rounding stops the likelihood from growing."""
    bound, layout = problem.bound, problem.marginal.layout
    if layout.measured or layout.n_outcomes > 1 or not layout.log_noise:
        return False
    means = bound.covariates.mean(axis=1)
    log_sd = problem.marginal.coefficients(vector)[layout.noise, : len(means)] @ means
    return bool(log_sd < np.log(NOISELESS * np.ptp(bound.cohort.values)))


def conclude(
    objective: Objective, optimum: Optima, ridge: np.ndarray | None, sample: Sample
) -> Fit:
    """`optimum` is a batch of one."""
    point, (x,), (failure,) = optimum.points, optimum.x, optimum.failure
    problem, (curvature,) = objective.problems[point.problem[0]], point.curvature
    bound, parameters, chart = problem.bound, problem.parameters, problem.chart
    notes, linear, label_of = list(bound.notes), parameters.linear, parameters.label_of
    boundary: list[str] = []
    if bound.spec.model.allows_reml and not bound.spec.layout.given:
        # The fixed effects are then orthogonal to the rest, and their covariance is (X'V⁻¹X)⁻¹.
        # Given a first value, the later visits' mean depends on the variances too.
        curvature = curvature * np.equal.outer(linear, linear)
    vector, change = chart.vector(x), chart.jacobian(x)
    if _is_noiseless(problem, vector):
        failure = "the model passes through every visit, so the likelihood has no maximum"
    covariance = np.full_like(curvature, np.nan)
    if not failure:
        se = np.sqrt(np.diag(covariance := inverse(curvature)))
        (covariance,) = congruent(change[None], covariance[None])
        unit = np.minimum(np.diag(covariance) ** 0.5, np.linalg.norm(change * chart.scale, axis=1))
        vector, boundary = _snap(parameters, vector, unit)
        if (rate := chart.rate) and se[rate.element] > 1.5 and rate.speed(x)[0] > -0.3:
            boundary.append(label_of(rate.element))
            notes.append(
                "Reversion is too fast for visits this far apart to measure. The rate, and the "
                "terms that scale with it, are known only in their ratios."
            )
        vague = ~linear & (se > WEAK * objective.leeway(point)[0])
        vague |= parameters.with_role("start") & (se > chart.scale)
        if weak := [x for x in map(label_of, np.flatnonzero(vague)) if x not in boundary]:
            notes.append(f"The data say little about {listing(weak)}.")
        if unsettled := optimum.unsettled[0]:
            notes.append(
                "Some children's effects are far from normal, as after gross outliers. The "
                f"log-likelihood moved by {unsettled:.2g} between the two finest rules."
            )

    return Fit(
        spec=bound.spec,
        vector=vector,
        floor=problem.marginal.floor,
        vector_covariance=covariance,
        score_outer=point.detail[0].evaluation.outer,
        loglik=float(optimum.loglik[0]),
        failure=str(failure),
        boundary=tuple(boundary),
        notes=tuple(notes),
        integration=objective.integration,
        nodes=objective.ladder[point.rung[0]].nodes,
        reml=objective.reml,
        ridge=ridge,
        sample=sample,
        bound=bound,
        device=problem.marginal.device,
    )

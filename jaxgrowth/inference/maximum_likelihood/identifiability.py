"""Refusing models that the data cannot identify, by name and before any long work."""

from itertools import product

import numpy as np

from jaxgrowth.data.cohort import Cohort, changes_within
from jaxgrowth.data.options import spelled
from jaxgrowth.data.outcomes import measurements_in
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.state_space.joined import MOST_JOINED
from jaxgrowth.errors import DataError, ModelError, listing, require_choice
from jaxgrowth.inference.optimise.batches import is_definite
from jaxgrowth.inference.optimise.objective import Detail
from jaxgrowth.inference.optimise.problem import Problem
from jaxgrowth.models.base import Model
from jaxgrowth.models.specification import Bound

MAX_NONLINEAR_EFFECTS = 5
MAX_PARAMETERS = 2000
_CHUNK = 4096


def dependent(gram: np.ndarray, tolerance: float) -> np.ndarray:
    """The columns that take part in a linear dependence, from their Gram matrix."""
    size = np.sqrt(np.diag(gram))
    size = np.where(size > 0, size, 1)
    if is_definite((gram := gram / np.outer(size, size)) - 1e4 * tolerance * np.eye(len(size))):
        return np.zeros(len(size), bool)
    values, axes = np.linalg.eigh(gram)
    return np.linalg.norm(axes[:, values < tolerance], axis=1) > 1e-4


def _refuse(labels: list[str], involved: np.ndarray, cause: str) -> None:
    if involved.any():
        names = listing(np.array(labels)[involved], 12)
        raise ModelError(f"The data cannot identify these terms: {names}. {cause}")


def check_options(model: Model, integration: str, reml: bool = False) -> None:
    require_choice("integration", integration, ["quadrature", "laplace"])
    if reml and not model.allows_reml:
        raise ModelError("REML is for an LMM with normal errors, and not for an SDE or outliers.")
    if integration == "quadrature" and not model.has_exact_likelihood:
        raise ModelError(
            "A normal effect on sigma2 can make it negative, so there is no exact likelihood and "
            "no posterior. Fit with integration='laplace', or use the default noise='log_sigma'."
        )


def has_too_many_for_outliers(layout: Layout) -> bool:
    return bool(layout.memory) and len(layout.random_linear) - layout.has_start > MOST_JOINED


def check_design(bound: Bound) -> None:
    """Check the sizes, each parameter's covariates, and the terms of the mean together."""
    spec, cohort = bound.spec, bound.cohort
    layout, terms = spec.layout, spec.structure.terms
    if layout.n_nonlinear > MAX_NONLINEAR_EFFECTS or spec.parameters.size > MAX_PARAMETERS:
        raise ModelError(
            f"A model may have {MAX_PARAMETERS:,} parameters and {MAX_NONLINEAR_EFFECTS} nonlinear "
            f"random effects. This has {spec.parameters.size:,} and {layout.n_nonlinear}."
        )
    if layout.n_outcomes > 1 and not (cohort.is_joint and spec.is_joint):
        raise ModelError(f"The model is for {listing(spec.outcomes)}. Read the cohort with each.")
    if has_too_many_for_outliers(layout):
        raise ModelError(
            f"A model with outliers may have {MOST_JOINED} random effects on its mean. Use fewer, "
            "or normal errors."
        )
    for part in cohort.each_outcome().values():
        _check_outcome(part, layout)
    _check_shared_measurements(bound)
    if (n_terms := cohort.n_visits) <= spec.parameters.size:
        raise ModelError(f"{n_terms} visits cannot identify {spec.parameters.size} parameters.")

    gram = bound.covariates @ bound.covariates.T
    for parameter in dict.fromkeys(term.parameter for term in terms):
        own = [term for term in terms if term.parameter == parameter]
        columns = [term.column for term in own]
        involved = dependent(gram[np.ix_(columns, columns)], 1e-12)
        cause = "A covariate is constant, or is a combination of the others (collinear)."
        _refuse([term.label for term in own], involved, cause)
    _check_mean(bound)
    if bound.is_clustered:
        _check_clusters(bound)


def _check_outcome(cohort: Cohort, layout: Layout) -> None:
    if cohort.n_visits == 0:
        raise DataError(f"No visit that the model can use has the outcome {cohort.outcome}.")
    if np.ptp(cohort.values) == 0:
        raise DataError(f"The outcome {cohort.outcome} is {cohort.values[0]:g} at every visit.")
    if layout.random and cohort.n_children < 2:
        raise ModelError(
            "Random effects, the modelled start among them, need more than one child. Use "
            "`fit_each`, or a model with none (for an SDE, random=[] and first_visit='condition')."
        )
    within_child = layout.random or layout.n_shape or layout.has_start
    if within_child and cohort.counts.max() < 2:
        raise ModelError(
            f"No child has two visits{f' with {cohort.outcome}' * bool(cohort.outcomes)}, so the "
            "data cannot identify change within a child. "
            f"Check that {listing(cohort.id)} identifies a child, not a visit."
        )
    if within_child and not changes_within(cohort.values, cohort.offsets).any():
        raise DataError(
            f"The outcome {cohort.outcome} never changes within a child. "
            "Choose a column that is measured at each visit."
        )


def _check_shared_measurements(bound: Bound) -> None:
    """One error of measurement would be on both sides of the model, and pass for an effect."""
    cohort = bound.cohort
    for column, outcome in product(bound.spec.model.visit_columns(), bound.spec.outcomes):
        shared = measurements_in(cohort, column) & measurements_in(cohort, outcome)
        if column == outcome:
            raise ModelError(f"The outcome {outcome} cannot also be a term of the model.")
        if shared and len(cohort.per_child(column)[1]):
            raise ModelError(
                f"{column} and {outcome} both come from the measured {min(shared)}, so its errors "
                f"would pass for an effect of one on the other. Leave {column} out of the model, "
                f"or model both: read the cohort with {spelled('outcome', [outcome, column])}, and "
                "fit JointSDE."
            )


def spare_clusters(bound: Bound) -> int:
    """Their number, less that of the mean's terms that cannot tell their children apart."""
    cohort, parameters = bound.cohort, bound.spec.parameters
    columns = np.unique([0, *parameters.slot_map.column[parameters.linear]])
    if not bound.is_clustered:
        return cohort.n_children - len(columns)
    covariates, codes = bound.covariates[columns], cohort.cluster_codes
    within = covariates - covariates[:, np.unique(codes, return_index=True)[1][codes]]
    within /= np.linalg.norm(covariates, axis=1, keepdims=True)
    varying = np.count_nonzero(np.linalg.eigvalsh(within @ within.T) > 1e-12)
    return cohort.n_clusters - len(columns) + int(varying)


def _check_clusters(bound: Bound) -> None:
    cohort = bound.cohort
    if cohort.n_clusters == cohort.n_children:
        raise ModelError(
            f"No two children share a {cohort.cluster}, so its level cannot be told from the "
            "child's own. Name the column that groups children, or leave cluster out."
        )
    if spare_clusters(bound) < 1:
        raise ModelError(
            f"The model's terms give each {cohort.cluster} a mean of its own, so nothing is left "
            f"to show how clusters differ by chance (there are {cohort.n_clusters:,}). A cluster "
            "cannot also be a covariate, and a group needs more than one cluster."
        )


def _check_mean(bound: Bound) -> None:
    spec, cohort = bound.spec, bound.cohort
    layout = spec.layout
    terms = [term for term in spec.structure.terms if term.parameter in layout.linear]
    which = [term.parameter - layout.linear.start for term in terms]
    columns = [term.column for term in terms]
    gram = np.zeros((len(terms), len(terms)))
    # An SDE's drift shows only in the transitions.
    informative = np.ones(cohort.n_visits, bool)
    informative[cohort.first] = spec.model.has_linear_mean
    for start in range(0, cohort.n_visits, _CHUNK):
        rows = slice(max(start - 1, 0), start + _CHUNK)
        basis = spec.model.mean_basis(spec.structure, [f[rows] for f in bound.visits.features])
        child = np.searchsorted(cohort.offsets, np.arange(len(basis.T)) + rows.start, "right") - 1
        design = basis[which] * bound.covariates[columns][:, child] * informative[rows]
        design = design[:, start - rows.start :]
        gram += design @ design.T * spec.structure.same_outcome(which)
        if not (involved := dependent(gram, 1e-14)).any():
            return
    ages = len(np.unique(cohort.ages))
    cause = f"Some are constant or collinear over the {ages:,} distinct ages. Use fewer terms."
    _refuse([term.label for term in terms], involved, cause)


def check_variances(problem: Problem, first_point: Detail) -> None:
    """Too few distinct ages leave the variance parameters' scores exactly dependent."""
    parameters, cohort = problem.parameters, problem.bound.cohort
    if problem.bound.spec.model.keeps_every_part:
        return
    chosen = ~parameters.linear & ~parameters.anchored & (parameters.slot_map.column == 0)
    first = cohort.ages[cohort.first]
    if np.median(first) > first.min() or problem.marginal.layout.given:
        chosen &= ~parameters.with_role("start")  # which may be barely identified, and does no harm
    if np.isfinite(first_point.loglik) and cohort.n_children >= 3 * chosen.sum():
        involved = dependent(first_point.evaluation.outer[np.ix_(chosen, chosen)], 1e-14)
        cause = "Visits are too few or too regular to tell them apart. Use fewer random effects."
        _refuse([parameters.label_of(k) for k in np.flatnonzero(chosen)], involved, cause)

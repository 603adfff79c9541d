"""Maximum likelihood: from models and cohorts to Fits."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, cast

import jax
import numpy as np

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.blocks import CPU_WIDTH, LARGE_COHORT
from jaxgrowth.engine.runtime import find_devices, meanwhile, n_threads, spread
from jaxgrowth.engine.sharing import Sharing
from jaxgrowth.errors import JaxgrowthError, ModelError
from jaxgrowth.inference.maximum_likelihood import identifiability
from jaxgrowth.inference.maximum_likelihood.conclusion import conclude
from jaxgrowth.inference.optimise.batches import put, take
from jaxgrowth.inference.optimise.convergence import approach, converge, make_definite
from jaxgrowth.inference.optimise.objective import Objective
from jaxgrowth.inference.optimise.pilot import run_pilot
from jaxgrowth.inference.optimise.problem import Problem
from jaxgrowth.inference.optimise.rate_profile import follow_rates
from jaxgrowth.inference.results.base import Sample
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.models.base import Model
from jaxgrowth.models.specification import Bound, Specification, bind, check_arguments
from jaxgrowth.progress import listening, report

MAX_RESTARTS = 3
NO_ERROR = (
    "These visits cannot tell measurement error from the child's own changes, so it is left out. "
    "If there is any, children revert more slowly than this fit says."
)
NO_OUTLIERS = (
    "With so many random effects the model cannot allow for outliers, so a gross error would "
    "distort this fit. Look for them with `jaxgrowth check`."
)
Task = tuple[Model | Specification | Bound, Cohort]
"""A Bound is fitted as it stands."""


def fit(
    model: Model | Specification,
    cohort: Cohort,
    *,
    integration: str = "quadrature",
    reml: bool = False,
    device: str = "auto",
) -> Fit:
    """Fit a model by maximum likelihood. No starting values are needed.

    Parameters
    ----------
    model : GrowthSDE, another SDE, or LMM
        What is assumed. If in doubt, `GrowthSDE()`.
    cohort : Cohort
        From `read_cohort`. If it has a `cluster`, the model gains a random level for each.
    integration : {"quadrature", "laplace"}
        How the random effects are integrated out. Quadrature is refined until it is exact.
        Laplace's approximation is for matching SAS and TMB.
    reml : bool
        Restricted maximum likelihood, for an LMM with normal errors.
    device : {"auto", "cpu", "gpu"}
        Where to compute. "auto" takes a GPU if JAX has one and the cohort is large.

    Returns
    -------
    Fit
        Print it for the results. If it has not `converged`, every display says so.

    Raises
    ------
    ModelError
        If the data cannot identify the model. It names the terms.

    Examples
    --------
    >>> cohort = jg.datasets.two_site(200)
    >>> fit = jg.fit(jg.GrowthSDE(covariates={"mean": "site"}), cohort)
    >>> fit.converged
    True
    """
    report("Preparing the data")
    return _only(_fit_batch([(model, cohort)], integration, reml, device))


def fit_with_normal_errors(
    model: Model, cohort: Cohort, device: str, larger: Model | None = None
) -> Fit:
    """As `fit`, but "auto" leaves outliers out. A search takes its many steps this quicker way.

    It borrows the kernel of a `larger` model, which the Fit's `bound` then holds.
    """
    tasks = [(model, cohort)]
    return _only(_fit_batch(tasks, "quadrature", False, device, outliers=False, larger=larger))


def _only(results: list[Any]) -> Fit:
    (result,) = results
    if isinstance(result, JaxgrowthError):
        raise result
    return result


def fit_many(
    tasks: Sequence[Task],
    *,
    integration: str = "quadrature",
    reml: bool = False,
    device: str = "auto",
) -> list[Fit | JaxgrowthError]:
    """Each cohort's Fit of its own model, or the error that refused it.

    On a CPU each core takes a batch of them. Small cohorts share kernel calls, there or on a GPU.
    A result does not depend on the other cohorts. Each Fit holds its data, so keep batches bounded.
    """
    is_small = all(cohort.n_children <= 4 * CPU_WIDTH for _, cohort in tasks)
    first = find_devices("cpu" if device == "auto" else device)[0]
    # A GPU wants all the lanes that it can get, and a few large cohorts fill the cores by blocks.
    is_whole = device == "gpu" if is_small else len(tasks) < n_threads()
    size = max(len(tasks) if is_whole else -(-len(tasks) // n_threads()), 1)
    own = "cpu" if is_small else device

    def one(start: int) -> list[Fit | JaxgrowthError]:
        shared = Sharing(first) if is_small else None
        with listening(None):
            return _fit_batch(tasks[start : start + size], integration, reml, own, shared)

    return [result for batch in spread(one, range(0, len(tasks), size)) for result in batch]


def _guarded(function: Callable, argument: Any) -> Any:
    """The result, or the error that refused it, here or earlier."""
    try:
        return argument if isinstance(argument, JaxgrowthError) else function(argument)
    except JaxgrowthError as error:
        return error.with_traceback(None)  # whose frames would keep the blocks alive


def _fit_batch(
    tasks: Sequence[Task],
    integration: str,
    reml: bool,
    device: str,
    shared: Sharing | None = None,
    outliers: bool = True,
    larger: Model | None = None,
) -> list[Any]:
    def bound_of(task: Task) -> Bound:
        if isinstance(task[0], Bound):
            return task[0]
        check_arguments(*task)
        model, cohort = cast(Any, task)
        own = model.model if isinstance(model, Specification) else model
        identifiability.check_options(own, integration, reml)
        if own is not model and model.cluster != cohort.cluster:
            model = replace(model, cluster=cohort.cluster)
        if not _is_open(model):
            return bind(model, cohort)
        bound = bind(model.with_errors(outliers and not reml), cohort)
        if identifiability.has_too_many_for_outliers(bound.spec.layout):
            return _with_model(bound, bound.spec.model.with_errors(False), NO_OUTLIERS)
        return bound

    def problem_of(bound: Bound) -> Problem:
        identifiability.check_design(bound)
        if larger:
            alike = replace(larger, measurement_error=bound.spec.model.measurement_error)
            bound = bound._replace(larger=bind(alike, bound.cohort))
        return Problem.of(bound, device, shared=shared)

    def fit_bounds(bounds: Sequence[Any]) -> list[Any]:
        results, alike = spread(partial(_guarded, problem_of), bounds), defaultdict(list)
        for k, problem in enumerate(results):
            if isinstance(problem, Problem):
                structure = problem.bound.spec.structure
                kind = jax.tree.structure(structure.layout), structure.terms, structure.cluster
                alike[kind].append(k)
        for same in alike.values():
            for k, result in zip(same, _maximise([results[k] for k in same], integration, reml)):
                results[k] = result
        return results

    results = fit_bounds(bounds := spread(partial(_guarded, bound_of), tasks))
    retry = [isinstance(b, Bound) and _is_open(task[0]) for task, b in zip(tasks, bounds)]
    refused = [k for k, result in enumerate(results) if retry[k] and isinstance(result, ModelError)]
    for k, result in zip(refused, fit_bounds([_without_error(bounds[k]) for k in refused])):
        results[k] = result
    return results


def _is_open(model: Any) -> bool:
    """Whether the model has measurement error only if the data identify it."""
    return isinstance(model, Model) and model.measurement_error == "auto"


def _without_error(bound: Bound) -> Bound:
    return _with_model(bound, replace(bound.spec.model, measurement_error=False), NO_ERROR)


def _with_model(bound: Bound, model: Model, note: str) -> Bound:
    return bound._replace(spec=replace(bound.spec, model=model), notes=(*bound.notes, note))


def _maximise(problems: Sequence[Problem], integration: str, reml: bool) -> list[Any]:
    try:
        return _ascend(problems, integration, reml)
    except np.linalg.LinAlgError as error:
        if len(problems) == 1:
            return [JaxgrowthError(f"The fit broke down numerically: {error}.")]
    return [_maximise([problem], integration, reml)[0] for problem in problems]


def _ascend(problems: Sequence[Problem], integration: str, reml: bool) -> list[Any]:
    """A Fit for each problem, or the error that refused it."""
    report("Compiling")
    # Describing a large cohort takes as long as a few passes, and needs no estimate.
    samples = {
        k: meanwhile(Sample.of, problem.bound)
        for k, problem in enumerate(problems)
        if problem.marginal.n_children >= LARGE_COHORT
    }
    objective = Objective(problems, integration)
    pilots = [run_pilot(problem, integration) for problem in problems]
    is_near = objective.clustered and all(pilot.correction is not None for pilot in pilots)
    points = objective.begin([pilot.vector for pilot in pilots], int(is_near))
    checks = (partial(identifiability.check_variances, problem) for problem in problems)
    results = list(map(_guarded, checks, points.detail))
    accepted = np.equal(results, None)  # type: ignore[call-overload]
    piloted = points.finite & [pilot.correction is not None for pilot in pilots]
    put(points, accepted & ~piloted, approach(objective, points[accepted & ~piloted]))
    for k in np.flatnonzero(piloted):  # already near enough
        point = points[k : k + 1]
        point.curvature[:] = objective.rough_curvature(point) + pilots[k].correction
        make_definite(objective, point)
    points = points[accepted]
    if reml:
        (objective := copy(objective)).reml = True
        points = objective.at(points, points.x)

    optima = converge(objective, points)
    ridges, higher = follow_rates(objective, optima)
    for _ in range(MAX_RESTARTS if len(higher.x) else 0):
        again = converge(objective, approach(objective, higher))
        again = take(again, again.failure == "")
        if len(who := np.searchsorted(points.problem, again.points.problem)) == 0:
            break
        put(optima, who, again)
        newer, higher = follow_rates(objective, again)
        ridges = {k: x for k, x in ridges.items() if k not in again.points.problem} | newer
    for j, k in enumerate(points.problem):
        sample = samples[k]() if k in samples else Sample.of(problems[k].bound)
        results[k] = conclude(objective, take(optima, slice(j, j + 1)), ridges.get(k), sample)
    return results

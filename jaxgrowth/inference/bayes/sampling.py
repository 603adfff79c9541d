"""From a model and a cohort to a Posterior."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.runtime import choose_device, computing
from jaxgrowth.errors import JaxgrowthError, listing, require_choice, require_count, require_number
from jaxgrowth.inference.bayes.diagnostics import MAX_DRAWS, Run
from jaxgrowth.inference.bayes.posterior import Posterior, SamplingWarning
from jaxgrowth.inference.bayes.priors.coordinates import make_space
from jaxgrowth.inference.bayes.priors.densities import conflicts, describe, make_priors
from jaxgrowth.inference.bayes.priors.predictive import scaled_problem
from jaxgrowth.inference.bayes.sampler import nuts, variational
from jaxgrowth.inference.bayes.sampler.target import TOLERANCE, Normal, Target, approximate, refine
from jaxgrowth.inference.maximum_likelihood.fitting import fit
from jaxgrowth.inference.results.base import Sample
from jaxgrowth.models.base import Model
from jaxgrowth.models.specification import check_arguments
from jaxgrowth.progress import report, spinner

PROBES = 16
# The warm-up and the acceptance rate, for a posterior that is nearly normal and for any other.
EASY, HARD = (150, 0.8), (250, 0.88)
CAREFUL = 0.98
"""The acceptance rate for a second try, after divergences."""
Drawn = tuple[np.ndarray, dict[str, np.ndarray], Run]
Stage = Callable[[str, int], Callable[[], None]]
"""Starts a bar with a name and a length, and returns what moves it on by one."""


class _Request(NamedTuple):
    draws: int
    chains: int
    warmup: int | None
    target_accept: float | None
    seed: int
    rng: np.random.Generator


def sample(
    model: Model,
    cohort: Cohort,
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: int = 0,
    priors: Mapping[str, Any] | None = None,
    method: str = "nuts",
    warmup: int | None = None,
    target_accept: float | None = None,
    progress: bool = True,
    device: str = "auto",
) -> Posterior:
    """Draw the population's parameters from their posterior, with the children's integrated out.

    Parameters
    ----------
    model : SDE or LMM
        What is assumed. `measurement_error="auto"` is settled first, as in `fit`, unless `priors`
        has `measurement_sd`.
    cohort : Cohort
        The visits.
    draws : int
        How many to keep from each chain. There may be a million in all.
    chains : int
        They run on threads, as many at once as there are cores.
    seed : int
        The same seed gives the same draws on the same machine.
    priors : dict, optional
        NumPyro distributions to replace the defaults, keyed as `Fit.params` is. Each applies to the
        value as reported, and is cut to what the parameter can be.
    method : {"nuts", "svi"}
        The No-U-Turn sampler, or a quick normal approximation for very large cohorts.
    warmup : int, optional
        The default is 150 for a nearly normal posterior, and otherwise 250.
    target_accept : float, optional
        The default is 0.8 or 0.88 likewise. After divergences, sampling is then repeated once at
        0.98.
    progress : bool
        Whether to show bars on standard error.
    device : {"auto", "cpu", "gpu"}
        Where to compute. "auto" takes a GPU if JAX has one and the cohort is large.

    Returns
    -------
    Posterior
        Look at `converged` before using it.

    Warns
    -----
    SamplingWarning
        If the draws may not represent the posterior.

    Examples
    --------
    >>> model = jg.OU(first_visit="condition", measurement_error=False)
    >>> cohort = jg.datasets.two_site(60)
    >>> posterior = jg.sample(model, cohort, draws=300, chains=2, progress=False)
    >>> posterior.summary().loc[["beta", "log_sigma"], ["mean", "sd"]].round(1)
               mean   sd
    beta        0.6  0.2
    log_sigma   1.1  0.0
    """
    require_count("seed", seed, 0, 2**63)
    rng = np.random.default_rng(seed)
    request = _Request(draws, chains, warmup, target_accept, seed, rng)
    _check(request, method)
    check_arguments(model, cohort)
    wants_error = isinstance(priors, Mapping) and "measurement_sd" in priors
    if model.measurement_error == "auto" and wants_error:
        model = model.with_errors(outliers=True)
    device = choose_device(device, cohort.n_children)
    with computing(device):
        with spinner(progress):
            fitted = fit(model, cohort, device=device)
            problem = scaled_problem(fitted.data, device, fitted)
            beliefs = make_priors(problem, priors)
            space = make_space(problem, beliefs, fitted)
            starts = [space.near(v, problem.parameters) for v in (fitted.vector, problem.origin)]
            target, normal = approximate(Target(space, problem.marginal), starts)
            probes = normal.draw(rng, PROBES)
            target = refine(target, probes, TOLERANCE)[0]
            usual = EASY if variational.mismatch(target, normal, probes) < 1 else HARD
        with _bars(progress) as stage:
            draw = _by_svi if method == "svi" else partial(_by_nuts, usual)
            x, statistics, run = draw(target, normal, request, stage)
        located = target.locate(x)

    notes = list(fitted.data.notes)
    typical = np.median(located.elements, axis=(0, 1))
    if far := [problem.parameters.label_of(k) for k in conflicts(beliefs, typical)]:
        notes.append(f"The data put {listing(far)} far out in the default prior. Give your own.")
    posterior = Posterior(
        spec=fitted.spec,
        vectors=np.asarray(located.vector),
        statistics=statistics,
        run=run,
        priors=describe(beliefs, problem),
        notes=tuple(notes),
        sample=Sample.of(fitted.data),
        bound=fitted.data,
        device=device,
    )
    if posterior.problems:
        warnings.warn(" ".join(posterior.problems), SamplingWarning, stacklevel=2)
    return posterior


def _check(request: _Request, method: str) -> None:
    require_choice("method", method, ["nuts", "svi"])
    require_count("draws", request.draws, 10, MAX_DRAWS)
    require_count("chains", request.chains, 1, MAX_DRAWS // request.draws)
    if method == "svi" and (request.warmup, request.target_accept) != (None, None):
        raise JaxgrowthError("warmup and target_accept are for the method 'nuts'.")
    if request.warmup is not None:
        require_count("warmup", request.warmup, 20, MAX_DRAWS)
    if request.target_accept is not None:
        require_number("target_accept", request.target_accept, 0, 1)


@contextmanager
def _bars(shown: bool) -> Iterator[Stage]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bars = Progress(*columns, console=Console(stderr=True), redirect_stdout=False)

    def stage(name: str, length: int) -> Callable[[], None]:
        report(name)
        task = bars.add_task(name, total=length)
        return lambda: bars.advance(task)

    with bars if shown else nullcontext():
        yield stage


def _by_nuts(
    usual: tuple[int, float], target: Target, normal: Normal, request: _Request, stage: Stage
) -> Drawn:
    warmup, accept = request.warmup or usual[0], request.target_accept or usual[1]
    chains = nuts.begin(target, normal, request.chains, request.rng)
    again, settings = "", None
    while True:  # each turn takes a finer rule, of which there are few, or the one careful step
        if settings is None:
            tick = stage(f"Warming up{again}", request.chains * warmup)
            target, normal, settings = nuts.warm_up(target, normal, chains, warmup, accept, tick)
        tick = stage(f"Sampling{again}", request.chains * request.draws)
        x, statistics = nuts.advance(target, chains, settings, request.draws, tick)
        if statistics["diverging"].any() and not request.target_accept and accept < CAREFUL:
            accept, again, settings = CAREFUL, ", with shorter steps", None
            continue
        checked, error = refine(target, nuts.extremes(x, 30), 2 * TOLERANCE)
        if checked.effort == target.effort:
            break
        target, again = checked, ", on a finer rule"
    run = Run("nuts", int(request.seed), target.effort.nodes, error, int(warmup), float(accept))
    return x, statistics, run


def _by_svi(target: Target, normal: Normal, request: _Request, stage: Stage) -> Drawn:
    rng = request.rng
    normal = variational.optimise(target, normal, rng, stage("Optimising", variational.STEPS))
    points = target.draw(normal, rng, variational.CHECKS)
    error = refine(target, points[:PROBES], np.inf)[1]
    misfit = variational.mismatch(target, normal, points)
    x = target.draw(normal, rng, request.chains * request.draws)
    x = x.reshape(request.chains, request.draws, -1)
    return x, {}, Run("svi", int(request.seed), target.effort.nodes, error, mismatch=misfit)

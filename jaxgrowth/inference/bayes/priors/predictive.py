"""Draws from the prior, in a form that `simulate` takes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.runtime import computing
from jaxgrowth.errors import ModelError, require_count
from jaxgrowth.inference.bayes.diagnostics import MAX_DRAWS
from jaxgrowth.inference.bayes.priors import densities
from jaxgrowth.inference.bayes.priors.coordinates import correlate, diagonal_of, is_correlation
from jaxgrowth.inference.bayes.priors.densities import Priors, make_priors
from jaxgrowth.inference.intervals.limits import central
from jaxgrowth.inference.maximum_likelihood.fitting import fit
from jaxgrowth.inference.maximum_likelihood.identifiability import check_design, check_options
from jaxgrowth.inference.maximum_likelihood.likelihood import resolve
from jaxgrowth.inference.optimise.chart import make_chart
from jaxgrowth.inference.optimise.problem import Problem
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.models.base import Model
from jaxgrowth.models.parameterisation import LEAST_FLOOR, Parameterisation
from jaxgrowth.models.specification import Bound, Population, Specification, bind, check_arguments

CANDIDATES = 200_000


@dataclass(frozen=True, eq=False, repr=False)
class Prior:
    """What `prior` returns: populations drawn from the prior. `simulate` turns each into a cohort.

    Attributes
    ----------
    priors : dict
        Each parameter's prior in words.
    spec, vectors, data, device
        For the package's own use.

    Examples
    --------
    >>> model = jg.OU(first_visit="condition", measurement_error=False)
    >>> cohort = jg.datasets.two_site(60)
    >>> jg.simulate(jg.prior(model, cohort), seed=1)
    Cohort(zwfl by agedays in days: 60 children, 1,436 visits)
    """

    spec: Specification
    vectors: np.ndarray
    """`[draw, element]`, as the engine takes them."""
    priors: Mapping[str, str]
    data: Bound
    device: str = "auto"

    @property
    def draws(self) -> pd.DataFrame:
        """A row for each draw, and a column for each parameter."""
        values = self.spec.parameters.report(self.vectors, LEAST_FLOOR)
        return pd.DataFrame(values, columns=self.spec.parameters.labels)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """What the priors are, and where they lie.

        Parameters
        ----------
        level : float
            The probability of each central interval.

        Returns
        -------
        DataFrame
            By label: `median`, `lower`, `upper`, and the `prior` in words.
        """
        limits = self.draws.quantile(central(level)).T.iloc[:, [1, 0, 2]]
        return limits.set_axis(["median", "lower", "upper"], axis=1).assign(prior=self.priors)

    def populations(self, count: int) -> list[Population]:
        return Population(self.spec, self.vectors, LEAST_FLOOR).draws(count)

    fitted_populations = populations  # its first visits are always modelled

    def __repr__(self) -> str:
        return self.summary().to_string(float_format="{:.3g}".format)


def prior(
    model: Model,
    cohort: Cohort,
    *,
    priors: Mapping[str, Any] | None = None,
    draws: int = 1000,
    seed: int = 0,
    device: str = "auto",
) -> Prior:
    """Draw from the prior that `sample` would use, to see what cohorts it implies.

    Parameters
    ----------
    model : SDE or LMM
        First visits are always modelled. Outside GrowthSDE, `measurement_error="auto"` means with
        an error, or with outliers, only if `priors` names their parameters.
    cohort : Cohort
        It gives the defaults their scale, and the simulation its schedule.
    priors : dict, optional
        NumPyro distributions to replace the defaults, keyed as `Fit.params` is. Each applies to the
        value as reported, and is cut to what the parameter can be.
    draws : int
        How many populations to draw.
    seed : int
        Decides the draws.
    device : {"auto", "cpu", "gpu"}
        Where to compute. "auto" takes a GPU if JAX has one and the cohort is large.

    Returns
    -------
    Prior
        It has `draws` and a `summary()`, and `simulate` takes it.

    Examples
    --------
    >>> model = jg.OU(first_visit="condition", measurement_error=False)
    >>> cohort = jg.datasets.two_site(60)
    >>> jg.prior(model, cohort).summary()["median"].round(1)
    alpha              9.5
    beta               0.6
    log_sigma          1.1
    start              0.2
    sd(beta)           2.1
    sd(start)          2.5
    cor(start,beta)   -0.0
    Name: median, dtype: float64
    """
    check_arguments(model, cohort)
    check_options(model, "quadrature")
    require_count("draws", draws, 1, MAX_DRAWS)
    require_count("seed", seed, 0, 2**63)
    is_whole = model.keeps_every_part and model.measurement_error == "auto"
    bound = bind(model.with_errors(True) if is_whole else resolve(model, priors or {}), cohort)
    check_design(bound)
    modelled = bound.spec.model.modelled
    bound = bind(replace(bound.spec, model=modelled), bound.cohort)
    with computing(device):
        fitted = None if model.guesses_from_data else fit(modelled, bound.cohort, device=device)
        problem = scaled_problem(bound, device, fitted)
        beliefs = make_priors(problem, priors)
        vectors = draw_vectors(beliefs, bound.spec.parameters, draws, np.random.default_rng(seed))
    return Prior(bound.spec, vectors, densities.describe(beliefs, problem), bound, device)


def scaled_problem(bound: Bound, device: str, fitted: Fit | None) -> Problem:
    """The likelihood, with the guess from which the default priors take their scale.

    A LinearSDE's guess is the user's starting values, which may be far out, so its fit stands in.
    """
    problem = Problem.of(bound, device, LEAST_FLOOR)
    if bound.spec.model.guesses_from_data or not (fitted and fitted.converged):
        return problem
    mean = fitted.population.child_means(bound.covariates).mean(axis=1)
    is_shape = np.arange(len(mean)) < bound.spec.layout.n_shape
    scale = np.maximum(problem.guess.scale, is_shape * np.abs(mean) / 4)
    guess = problem.guess._replace(mean=mean, scale=scale)
    chart = make_chart(bound.spec.parameters, guess, bound.covariates)
    return replace(problem, guess=guess, chart=chart)


def draw_vectors(
    priors: Priors, parameters: Parameterisation, count: int, rng: np.random.Generator
) -> np.ndarray:
    """`[draw, element]` of the engine's vector."""
    entries, first = parameters.structure.layout.entries, parameters.first_entry
    paired, vectors = is_correlation(entries, parameters.size), np.zeros((count, parameters.size))
    noise = rng.standard_normal((len(priors.normal), count))
    vectors[:, priors.normal] = priors.centre + np.linalg.solve(priors.whitener, noise).T
    spreads = np.abs(rng.standard_t(densities.DEGREES_OF_FREEDOM, (count, len(priors.half))))
    vectors[:, priors.half] = priors.half_scale * spreads
    for distribution, (k, link) in zip(priors.replaced, priors.replaced_at):
        if paired[k]:
            continue
        try:
            key = jax.random.key(rng.integers(2**31))
            values = np.asarray(distribution.sample(key, (max(CANDIDATES, count),)), float)
        except NotImplementedError:
            raise ModelError(f"The prior for {parameters.label_of(k)} has no draws.") from None
        with np.errstate(all="ignore"):
            values = link.unbound(values, np) if link else values
        possible = (values >= priors.low[k]) & (values <= priors.high[k]) & np.isfinite(values)
        vectors[:, k] = values[_pick(np.where(possible, 0, -np.inf), count, rng)]
    if (rate := priors.rate) is not None:
        mean_rate, vectors[:, rate] = priors.rate_unit * np.sinh(vectors[:, rate]), 0
        vectors[:, rate] = mean_rate - vectors @ priors.rate_weights
    if not paired.any():
        return vectors

    # Correlations must be possible together, so they are resampled from sets that are.
    shares = rng.uniform(size=(len(entries), max(CANDIDATES, count)))
    with np.errstate(invalid="ignore"):
        placed = correlate(entries, list(shares), priors.low[first:], priors.high[first:], np)
    log_weights = placed.log_width
    for distribution, (k, _) in zip(priors.replaced, priors.replaced_at):
        if paired[k]:
            inside = np.clip(np.nan_to_num(placed.values[k - first]), priors.low[k], priors.high[k])
            log_weights = log_weights + np.asarray(distribution.log_prob(inside))
    factor = np.transpose(placed.factor)[_pick(log_weights, count, rng)]
    vectors[:, first:] = vectors[:, first:][:, diagonal_of(entries)] * factor
    return vectors


def _pick(log_weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    usable = np.isfinite(log_weights)
    if not usable.any():
        raise ModelError("The priors leave almost no values that the model can take.")
    weights = np.exp(np.where(usable, log_weights - log_weights[usable].max(), -np.inf))
    return rng.choice(len(weights), count, p=weights / weights.sum())

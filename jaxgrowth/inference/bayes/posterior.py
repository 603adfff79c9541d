"""Draws from the posterior of a population's parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.engine.blocks import evenly
from jaxgrowth.errors import JaxgrowthError, require_count
from jaxgrowth.inference.bayes import child_effects, diagnostics
from jaxgrowth.inference.bayes.entry import draws_from_entry
from jaxgrowth.inference.bayes.export import to_arviz
from jaxgrowth.inference.estimands.headline import Headline
from jaxgrowth.inference.intervals.limits import central
from jaxgrowth.inference.maximum_likelihood.likelihood import population_loglik
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.inference.results.remarks import LEVELS_ALONE, on_half_life, on_icc
from jaxgrowth.inference.results.summary import Summary
from jaxgrowth.models.parameterisation import LEAST_FLOOR
from jaxgrowth.models.specification import Population
from jaxgrowth.storage.results import posterior_record

EFFECT_DRAWS = 1000


class SamplingWarning(UserWarning):
    """The draws may not represent the posterior. `Posterior.problems` says why.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", jg.SamplingWarning)  # sample would now raise it
    """


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Estimate):
    """What `sample` returns: draws of the population's parameters. Print it for a summary.

    Whatever takes a Fit for results, prediction or simulation takes a Posterior too, and carries
    its uncertainty. Look at `converged` and `problems` first.

    Attributes
    ----------
    priors : dict
        Each parameter's prior in words.
    statistics : dict
        The sampler's own, each by chain and draw, under ArviZ's names.
    notes : tuple of str
        What was decided on the way, and any conflict between the data and a default prior.
    spec, vectors, run, sample, bound, device, stored, result_ages, whole
        For the package's own use.

    Examples
    --------
    >>> model = jg.OU(first_visit="condition", measurement_error=False)
    >>> cohort = jg.datasets.two_site(60)
    >>> posterior = jg.sample(model, cohort, draws=300, chains=2, progress=False)
    >>> posterior.draws.shape
    (600, 4)
    """

    vectors: np.ndarray
    """`[chain, draw, element]`, as the engine takes them; see `Parameterisation`."""
    statistics: Mapping[str, np.ndarray]
    run: diagnostics.Run
    priors: Mapping[str, str]

    @cached_property
    def values(self) -> np.ndarray:
        """`[chain, draw, parameter]`, in the order of `params`."""
        return self.spec.parameters.report(self.vectors, LEAST_FLOOR)

    @property
    def draws(self) -> pd.DataFrame:
        """Indexed by chain and draw, with a column for each parameter."""
        chains, draws, size = self.values.shape
        index = pd.MultiIndex.from_product([range(chains), range(draws)], names=["chain", "draw"])
        return pd.DataFrame(self.values.reshape(-1, size), index, self.spec.parameters.labels)

    @property
    def params(self) -> pd.Series:
        """Posterior means."""
        return self.draws.mean().rename("mean" + " (not converged)" * (not self.converged))

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The parameters, with their intervals and the chains' diagnostics.

        Parameters
        ----------
        level : float
            The probability of each central interval.

        Returns
        -------
        DataFrame
            By label: `mean`, `sd`, `median`, `lower` and `upper`; then `mcse`, the mean's Monte
            Carlo error, `ess`, `ess_tail` and `r_hat`, which a variational posterior lacks.
        """
        draws, (lower, median, upper) = self.draws, map(self.draws.quantile, central(level))
        limits = {"median": median, "lower": lower, "upper": upper}
        return pd.DataFrame({"mean": draws.mean(), "sd": draws.std(), **limits}).join(self._mixing)

    @cached_property
    def _mixing(self) -> pd.DataFrame:
        table = pd.DataFrame(diagnostics.mixing(self.values), self.spec.parameters.labels)
        return table if self.run.method == "nuts" else table * np.nan

    @property
    def divergences(self) -> int:
        """The transitions after the warm-up that diverged."""
        return int(np.sum(self.statistics.get("diverging", 0)))

    @cached_property
    def _problems(self) -> list[diagnostics.Problem]:
        return list(diagnostics.problems(self._mixing, self.statistics, self.run))

    @property
    def problems(self) -> tuple[str, ...]:
        """Divergences, poor mixing and the like, each with what to try."""
        return tuple(problem.message for problem in self._problems)

    @property
    def converged(self) -> bool:
        """Whether there are no `problems`."""
        return not self._problems

    @property
    def failure(self) -> str:
        """The problems so bad that nothing may be predicted from the draws, or nothing."""
        return " ".join(problem.message for problem in self._problems if problem.fatal)

    def require_converged(self) -> None:
        if self.failure:
            raise JaxgrowthError(f"Sampling failed, so the draws cannot be used. {self.failure}")

    @property
    def half_life(self) -> pd.Series:
        """For each draw, the days for a deviation to halve, as in `Fit.half_life`."""
        days = self.half_lives(self.pooled @ self.rate_weights)
        return pd.Series(days, self.draws.index, name="half_life")

    @property
    def icc(self) -> pd.Series:
        """For each draw, the clusters' share of the variance, as in `Fit.icc`."""
        return pd.Series(self.iccs(self.pooled), self.draws.index, name="icc")

    @property
    def pooled(self) -> np.ndarray:
        """`vectors`, with the chains end to end."""
        return self.vectors.reshape(-1, self.vectors.shape[-1])

    @property
    def population(self) -> Population:
        return Population(self.spec, self.pooled, LEAST_FLOOR)

    def _estimate_entry(self) -> Population:
        return draws_from_entry(self.data, self.pooled, self.run.seed, self.device)

    def effect_draws(self, count: int = 200, *, seed: int = 0) -> pd.DataFrame:
        """Each child's deviations, drawn given its visits and one draw of the population.

        Parameters
        ----------
        count : int
            How many of the population's draws to use, evenly spread.
        seed : int
            Decides the deviations.

        Returns
        -------
        DataFrame
            Indexed by the draw's row number in `draws`, and then by id.
        """
        require_count("count", count, 1)
        rows = evenly(np.arange(len(self.pooled)), count)
        frames = child_effects.draw_effects(self.data, self.pooled[rows], seed, self.device)
        return pd.concat(list(frames), keys=rows.tolist(), names=["draw"])

    @property
    def random_effects(self) -> pd.DataFrame:
        """Each child's deviations: the means of up to a thousand `effect_draws`."""
        return self._effects[0]

    @property
    def random_effects_sd(self) -> pd.DataFrame:
        """The posterior SDs that go with `random_effects`."""
        return self._effects[1]

    @cached_property
    def _effects(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        vectors = evenly(self.pooled, EFFECT_DRAWS)
        return child_effects.effect_moments(self.data, vectors, self.run.seed, self.device)

    @cached_property
    def log_likelihood(self) -> np.ndarray:
        """`[chain, draw, child]`, with each child's own effects integrated out.

        With clusters the last axis is theirs.
        """
        values = child_effects.logliks(self.data, self.pooled, self.run.nodes, self.device)
        return values.reshape(*self.vectors.shape[:2], -1)

    def to_arviz(self, *, log_likelihood: bool = True) -> Any:
        """The draws for ArviZ, which is the extra `arviz`.

        Parameters
        ----------
        log_likelihood : bool
            Whether to include each child's, or cluster's. ArviZ's `loo` and `compare` then leave
            out one of those at a time.

        Returns
        -------
        InferenceData or DataTree
            For ArviZ 0.23 or 1.x, whichever is installed.
        """
        return to_arviz(self, log_likelihood)

    @cached_property
    def loglik_at_mean(self) -> float:
        """The log-likelihood at the mean draw, by which a saved posterior knows its cohort."""
        if self.stored:
            return self.stored["loglik_at_mean"]
        population = Population(self.spec, self.pooled.mean(axis=0), LEAST_FLOOR)
        return population_loglik(self.data, population, "quadrature", self.device)

    def _record(self) -> tuple[str, dict, dict]:
        return posterior_record(self, None if self.failure else self.from_entry)

    def describe(self, level: float = 0.95) -> Summary:
        """What printing the posterior shows: `results`, and then the parameters.

        Parameters
        ----------
        level : float
            The probability of each interval.

        Returns
        -------
        str
            Text in a terminal, and tables in a notebook.
        """
        spec, run, (chains, draws, _) = self.spec, self.run, self.vectors.shape
        status = "converged" if self.converged else "USE WITH CARE"
        status = "SAMPLING FAILED" if self.failure else status
        method = "NUTS" if run.method == "nuts" else "variational approximation"
        method += f", {run.nodes}-node quadrature" * bool(spec.layout.n_nonlinear)
        table = self.summary(level).drop(columns=["median", "mcse", "ess_tail"])
        table = table.dropna(axis=1, how="all")
        if "ess" in table:
            table["ess"] = table["ess"].round().astype(int)
        made = f"{chains * draws:,} independent draws from the approximation."
        if run.method == "nuts":
            made = (
                f"{chains} chain{'s' * (chains > 1)} of {draws:,} draws, after {run.warmup:,} of "
                f"warm-up; {self.divergences:,} diverged."
            )
        remarks = [*self.problems, f"{100 * level:g}% central credible intervals."]
        if not self.failure and self.half_life.notna().all():
            days = np.quantile(self.half_life, central(level), method="nearest")[[1, 0, 2]]
            remarks.append(on_half_life(self.spec, *days))
        if self.has_icc:
            remarks.append(on_icc(*np.quantile(self.icc, central(level))[[1, 0, 2]]))
        if self.n_clusters and not self.failure:
            remarks.append(LEVELS_ALONE)
        results = Headline() if self.failure else self._results_at(level)
        return self._summary(f"(posterior by {method}): {status}", made, table, remarks, results)

    _shown = describe

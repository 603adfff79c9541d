"""The result of fitting a model."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.engine.compiling.options import done_once
from jaxgrowth.engine.runtime import side_by_side
from jaxgrowth.errors import JaxgrowthError
from jaxgrowth.inference.estimands.headline import Headline, headline
from jaxgrowth.inference.estimands.outcomes import stacked
from jaxgrowth.inference.estimands.variation import Linearised
from jaxgrowth.inference.intervals.limits import (
    normal_quantile,
    sd_limits,
    t_quantile,
    t_test,
    wald_limits,
)
from jaxgrowth.inference.intervals.ridge import Ridge
from jaxgrowth.inference.maximum_likelihood import child_effects, entry
from jaxgrowth.inference.optimise.batches import congruent
from jaxgrowth.inference.results import calibration, clusters, remarks
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.inference.results.summary import ADVICE, Summary
from jaxgrowth.inference.results.uncertainty import KINDS, Uncertainty, kind_of, uncertainty_of
from jaxgrowth.models.parameterisation import jacobian
from jaxgrowth.models.specification import Bound, Population
from jaxgrowth.storage.results import fit_record


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Estimate):
    """What `fit` returns: estimates and their uncertainty. Print it for a summary.

    The members that most analyses need are:

    - results in the outcome's units: `results()`;
    - coefficients: `table()`, `params`, `se`;
    - whether to trust it: `converged`, `misfit`, `calibration`;
    - visits and children: `likely_errors()`, `fitted`, `random_effects`;
    - to keep it: `save()`.

    Attributes
    ----------
    loglik : float
        The marginal log-likelihood at the estimates, without the weak penalties.
    failure : str
        Why the fit did not converge, or nothing.
    boundary : tuple of str
        The parameters at the edge of their range, such as an SD of zero.
    notes : tuple of str
        What was decided on the way, such as taking first visits as given.
    integration, reml, device
        As `fit` was asked.
    nodes : int
        The size of the finest quadrature rule that was needed.
    spec, vector, floor, vector_covariance, score_outer, ridge
        The estimates as the package keeps them.
    sample, bound, stored, result_ages, whole
        For the package's own use.

    Examples
    --------
    >>> fit = jg.datasets.two_site_fit()
    >>> fit.results([183, 365])["means"][["site", "age", "mean"]].round(2)
      site    age  mean
    0   SA  183.0  0.65
    1   SA  365.0  0.41
    2   TZ  183.0  0.56
    3   TZ  365.0  0.27
    """

    vector: np.ndarray
    """The estimates as the engine takes them; see `Parameterisation`."""
    floor: float
    vector_covariance: np.ndarray
    score_outer: np.ndarray
    loglik: float
    failure: str
    boundary: tuple[str, ...]
    integration: str
    nodes: int
    reml: bool
    ridge: np.ndarray | None = None
    """The rate's profile, if it is weakly identified: see `Ridge`."""

    @property
    def converged(self) -> bool:
        """Whether a maximum was reached. If not, nothing will predict from this fit."""
        return not self.failure

    @property
    def on_boundary(self) -> bool:
        return bool(self.boundary)

    @property
    def n_params(self) -> int:
        """The number of estimated parameters."""
        return len(self.vector)

    @property
    def bic_count(self) -> int:
        """Children for a mixed model, and otherwise the likelihood's terms, as in SAS."""
        if self.spec.layout.random or self.n_clusters:
            return self.n_children
        return self.n_visits - self.n_children * self.model.first_visit_rule.conditioned

    @property
    def aic(self) -> float:
        """Akaike's information criterion. Lower is better."""
        return 2 * self.n_params - 2 * self.loglik

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, which for a mixed model counts children."""
        return float(np.log(self.bic_count) * self.n_params - 2 * self.loglik)

    @property
    def params(self) -> pd.Series:
        """The estimates, by label."""
        return self._labelled(self.spec.parameters.report(self.vector, self.floor), "estimate")

    @property
    def se(self) -> pd.Series:
        """Model-based standard errors, from the observed information."""
        return self._labelled(self._errors(False), "se")

    @property
    def sandwich_se(self) -> pd.Series:
        """Standard errors that assume only that clusters, or else children, are independent."""
        return self._labelled(self._errors(True), "sandwich_se")

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided Wald tests of zero. An SD has none, since zero is its boundary."""
        return self.table()["p"]

    def cov(self, *, sandwich: bool | None = None) -> pd.DataFrame:
        """The covariance of `params`.

        Parameters
        ----------
        sandwich : bool, optional
            True for robust errors, and False for the model's. The default is robust if the cohort
            has clusters.

        Returns
        -------
        DataFrame
            By label. A correlation with an effect of no variance has none.
        """
        labels = self.spec.parameters.index
        return pd.DataFrame(self._covariance(sandwich), labels, labels)

    def degrees_of_freedom(self, *, sandwich: bool | None = None) -> pd.Series:
        """The degrees of freedom of the t reference in `table`.

        Parameters
        ----------
        sandwich : bool, optional
            True for robust errors, and False for the model's. The default is robust if the cohort
            has clusters.

        Returns
        -------
        Series
            By label: Satterthwaite's, or infinite where the reference is normal.
        """
        by_element = self._freedom(kind_of(self, sandwich))
        return self._labelled(by_element[self.spec.parameters.elements], "df")

    def uncertainty(self, *, sandwich: bool | None = None) -> Uncertainty:
        """The covariance of `vector`, and the degrees of freedom of any contrast in it."""
        if isinstance(self.whole, Fit):
            return self.whole.uncertainty(sandwich=sandwich)
        kind = kind_of(self, sandwich)
        if kind not in self._computed:
            self._computed[kind] = uncertainty_of(self, kind)
        return self._computed[kind]

    def _freedom(self, kind: str) -> np.ndarray:
        if self.bound is None and self.stored and self.stored["errors"]:
            return self.stored["errors"][kind]
        if (key := f"{kind} freedom") not in self._computed:
            errors = self.uncertainty(sandwich=kind == "sandwich")
            self._computed[key] = errors.freedom(np.eye(len(self.vector)))
        return self._computed[key]

    @cached_property
    def _computed(self) -> dict[str, Any]:
        return {}

    def _covariance(self, sandwich: bool | None) -> np.ndarray:
        covariance = self.uncertainty(sandwich=sandwich).covariance
        return congruent(self.jacobian[None], covariance[None])[0]

    def _errors(self, sandwich: bool | None) -> np.ndarray:
        return np.sqrt(np.abs(np.diag(self._covariance(sandwich))))

    @cached_property
    def jacobian(self) -> np.ndarray:
        """Of `params` in `vector`."""
        parameters = self.spec.parameters
        change = jacobian(lambda vector: parameters.report(vector, self.floor), self.vector)
        variance = np.diag(parameters.covariance(self.vector, self.floor))
        undefined = [variance[i] * variance[j] == 0 for i, j in parameters.pairs]
        change[np.flatnonzero(parameters.kinds == "cor")[np.array(undefined, bool)]] = np.nan
        return change

    def intervals(self, level: float = 0.95, *, sandwich: bool | None = None) -> pd.DataFrame:
        """The limits in `table`.

        Parameters
        ----------
        level : float
            The probability of each interval.
        sandwich : bool, optional
            True for robust errors, and False for the model's. The default is robust if the cohort
            has clusters.

        Returns
        -------
        DataFrame
            `lower` and `upper`, by label.
        """
        return self.table(level, sandwich=sandwich)[["lower", "upper"]]

    def table(self, level: float = 0.95, *, sandwich: bool | None = None) -> pd.DataFrame:
        """The coefficients, with their intervals and tests.

        Intervals are Wald's, on scales that keep SDs positive and correlations within ±1. Where the
        rate is weakly identified, intervals and p-values follow its profile likelihood instead. The
        reference is Student's t on `degrees_of_freedom`.

        Parameters
        ----------
        level : float
            The probability of each interval.
        sandwich : bool, optional
            True for robust errors, and False for the model's. The default is robust if the cohort
            has clusters.

        Returns
        -------
        DataFrame
            `estimate`, `se`, `lower`, `upper` and `p`, by label.
        """
        freedom = self.degrees_of_freedom(sandwich=sandwich).to_numpy()
        parameters, z = self.spec.parameters, normal_quantile(level)
        estimate, se = parameters.report(self.vector, self.floor), self._errors(sandwich)
        lower, upper = wald_limits(
            parameters, self.vector, estimate, se, t_quantile(level, freedom)
        )
        with np.errstate(all="ignore"):
            p = t_test(estimate / se, freedom)
            table = {"estimate": estimate, "se": se, "lower": lower, "upper": upper, "p": p}
            if ridge := self._ridge(freedom):
                stretch = np.nan_to_num(se / self._errors(False), nan=1)
                ridge.amend(table, parameters.kinds == "fixed", stretch, z)
        p[(parameters.kinds == "sd") | np.isin(parameters.labels, self.boundary)] = np.nan
        return pd.DataFrame(table, index=parameters.index)

    @property
    def half_life(self) -> float:
        """Days for a child's departure from its own level to halve.

        It is for a child with the cohort's mean covariates and no effect on its rate. It is
        infinite where that child does not revert, and NaN for a model with no constant rate.
        """
        return float(self.half_lives(self.vector @ self.rate_weights))

    def half_life_interval(
        self, level: float = 0.95, *, sandwich: bool | None = None
    ) -> tuple[float, float]:
        """The limits of `half_life`: from the rate's profile likelihood, if that is weak.

        Parameters
        ----------
        level : float
            The probability of each interval.
        sandwich : bool, optional
            True for robust errors, and False for the model's. The default is robust if the cohort
            has clusters.

        Returns
        -------
        lower, upper : float
            In days.
        """
        weights, z, rate = self.rate_weights, normal_quantile(level), self.spec.structure.rate
        errors = self.uncertainty(sandwich=sandwich)
        own, plain = (weights @ x @ weights for x in (errors.covariance, self.vector_covariance))
        (freedom,) = errors.freedom(weights[None]) if rate else [np.inf]
        value = self.vector @ weights
        reach = np.array([-1, 1]) * t_quantile(level, freedom) * np.sqrt(own)
        if ridge := self._ridge(freedom):
            rates = ridge.values @ weights[self.spec.parameters.elements]
            ends = ridge.rate_limits(rates, np.sqrt(own / plain) * ridge.reach(z))
        else:
            is_clear = rate and rate.sign * value > np.sqrt(own)
            ends = value * np.exp(reach / value) if is_clear else value + reach
        lower, upper = np.sort(self.half_lives(ends))
        return float(lower), float(upper)

    def _ridge(self, freedom: np.ndarray | float) -> Ridge | None:
        return None if self.ridge is None else Ridge.of(self.ridge, self.n_children, freedom)

    @property
    def icc(self) -> float:
        """The clusters' share of a measured value's variance, at the cohort's ages. Else NaN."""
        return float(self.iccs(self.vector))

    def icc_interval(
        self, level: float = 0.95, *, sandwich: bool | None = None
    ) -> tuple[float, float]:
        """The limits of `icc`, by the delta method on the ratio of the SDs between and within.

        Parameters
        ----------
        level : float
            The probability of each interval.
        sandwich : bool, optional
            True for robust errors, and False for the model's. The default is robust if the cohort
            has clusters.

        Returns
        -------
        lower, upper : float
            NaN where there are no clusters.
        """
        if not self.has_icc:
            return np.nan, np.nan
        (variance, slope), (k,) = self.within_clusters, self.spec.parameters.cluster
        change = ((np.arange(len(slope)) == k) - self.vector[k] * slope / 2) / np.sqrt(variance)
        errors, ratio = self.uncertainty(sandwich=sandwich), abs(self.vector[k]) / np.sqrt(variance)
        se, (freedom,) = np.sqrt(change @ errors.covariance @ change), errors.freedom(change[None])
        lower, upper = sd_limits(ratio, se, t_quantile(level, freedom)) ** 2
        return float(lower / (1 + lower)), float(upper / (1 + upper))

    @property
    def cluster_effects(self) -> pd.DataFrame:
        """Each cluster's level: its posterior `mean` and `sd`."""
        if not self.n_clusters:
            raise JaxgrowthError("This fit has no clusters. Read the cohort with cluster=.")
        (sd,), (mean, spread) = self.vector[self.spec.parameters.cluster], self._levels
        return pd.DataFrame(
            {"mean": sd * mean, "sd": abs(sd) * spread}, self.data.cohort.cluster_ids
        )

    @cached_property
    def _levels(self) -> clusters.Levels:
        return clusters.cluster_levels(self.data, self.population, self.device)

    @cached_property
    def data_at_levels(self) -> Bound:
        """`data`, with any clusters at their estimated levels."""
        return self.data.with_levels(self._levels.mean) if self.n_clusters else self.data

    @property
    def random_effects(self) -> pd.DataFrame:
        """Each child's deviations: posterior means, or modes under the Laplace approximation."""
        return self._effects.means

    @property
    def random_effects_sd(self) -> pd.DataFrame:
        """The posterior SDs that go with `random_effects`."""
        return self._effects.sds

    @cached_property
    def fitted(self) -> pd.DataFrame:
        """For each visit, the one-step prediction from the child's estimated effects.

        Beside the id, age and outcome: `fitted`, its `sd`, and the standardised `residual`.
        """
        if self.is_joint:
            each = self.each_outcome().items()
            return stacked({x: own.fitted.rename(columns={x: "value"}) for x, own in each})
        bound = self.data_at_levels
        return child_effects.one_step(bound, self.population, self._effects, self.device)

    @property
    def residuals(self) -> pd.Series:
        """Standardised one-step residuals, by input row."""
        return self.fitted["residual"]

    @cached_property
    def _effects(self) -> child_effects.Effects:
        effects = partial(child_effects.effects, population=self.population, nodes=self.nodes)
        if not self.n_clusters:
            return effects(self.data, device=self.device)
        ends = map(self.data.with_levels, self._levels.nodes(2))
        return child_effects.mixed(*(effects(bound, device=self.device) for bound in ends))

    @property
    def population(self) -> Population:
        return Population(self.spec, self.vector, self.floor)

    def _estimate_entry(self) -> Population:
        return entry.from_entry(self.data, self.population, self.device)

    def variation(self, draws: int) -> Linearised:
        return Linearised(self.from_entry, *self.uncertainty(), *self._entry_error)

    @cached_property
    def _entry_error(self) -> tuple[np.ndarray, np.ndarray]:
        if self.model.first_visit_rule.leaves_entry_open:
            return entry.entry_error(self.data.cohort, self.from_entry, self.device)
        return np.eye(self.n_params), np.zeros((self.n_params, self.n_params))

    def require_converged(self) -> None:
        if self.failure:
            raise JaxgrowthError(f"The fit did not converge ({self.failure}). It cannot be used.")

    def summary(self, level: float = 0.95, *, sandwich: bool | None = None) -> Summary:
        """What printing the fit shows: `results`, and then the coefficients.

        Parameters
        ----------
        level : float
            The probability of each interval.
        sandwich : bool, optional
            True for robust errors, and False for the model's. The default is robust if the cohort
            has clusters.

        Returns
        -------
        str
            Text in a terminal, and tables in a notebook.
        """
        if self.bound and self.converged:
            with self.done_once():
                side_by_side(lambda: self.misfit, self.results)
        said = [remarks.on_intervals(self, level, sandwich)]
        if self.failure:
            said = [f"It did not converge: {self.failure}. {ADVICE}"]
        elif self.spec.structure.rate:
            limits = self.half_life_interval(level, sandwich=sandwich)
            said.append(remarks.on_half_life(self.spec, self.half_life, *limits))
        if self.has_icc:
            said.append(remarks.on_icc(self.icc, *self.icc_interval(level, sandwich=sandwich)))
        said += [*remarks.on_boundary(self), *self.misfit]
        figures = f"Log-likelihood {self.loglik:.3f}, AIC {self.aic:.1f}, BIC {self.bic:.1f}."
        table = self.table(level, sandwich=sandwich)
        results = Headline() if self.failure else self._results_at(level)
        if self.bound and results.tables and kind_of(self, sandwich) != kind_of(self, None):
            errors = Linearised(
                self.from_entry, *self.uncertainty(sandwich=sandwich), *self._entry_error
            )
            results = headline(
                self.basis(1)._replace(variation=errors), self.result_ages, level, -2
            )
        doubt = "The model describes these data poorly: see the last remarks." * bool(self.misfit)
        return self._summary(remarks.status(self), figures, table, said, results, doubt)

    def done_once(self) -> AbstractContextManager:
        return done_once(self.n_visits, self.spec.layout.n_nonlinear)

    @cached_property
    def calibration(self) -> pd.DataFrame:
        """How well each visit is predicted from the child's earlier ones, by band of age.

        Of up to 6,000 `visits`, `coverage` is the share inside their 90% intervals, and `far_out`
        the number outside their 99.9% intervals.
        """
        self.require_converged()
        if self.is_joint:
            each = self.each_outcome().items()
            return stacked({name: own.calibration for name, own in each}).reset_index(drop=True)
        return calibration.calibration(self.data_at_levels, self.population, self.device)

    @property
    def misfit(self) -> tuple[str, ...]:
        """In words, where `calibration` is plainly wrong, and the model to try."""
        if not (self.bound and self.converged):
            return self.stored["misfit"] if self.stored else ()
        if self.is_joint:
            each = self.each_outcome().items()
            return tuple(f"{name}: {remark}" for name, own in each for remark in own.misfit)
        return tuple(calibration.in_words(self.calibration, self.bound))

    @property
    def description(self) -> str:
        """What was assumed, in words."""
        return " ".join([f"{self.model.describe()}.", *self.spec.in_words()])

    @property
    def saved_errors(self) -> dict[str, np.ndarray] | None:
        """What stands in for the data in a file: the sandwich, and each element's freedom."""
        if self.bound is None:
            return self.stored["errors"] if self.stored else None
        freedom = {kind: self._freedom(kind) for kind in KINDS}
        return freedom | {"sandwich_covariance": self.uncertainty(sandwich=True).covariance}

    def _record(self) -> tuple[str, dict, dict]:
        try:
            return fit_record(self, self.from_entry)
        except JaxgrowthError:  # a fit that cannot predict is still worth saving
            return fit_record(self, None)

    def _labelled(self, values: np.ndarray, name: str) -> pd.Series:
        suffix = "" if self.converged else " (not converged)"
        return pd.Series(values, self.spec.parameters.index, name=name + suffix)

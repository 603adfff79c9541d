"""The result of fitting a model."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np
import pandas as pd

from jaxgrowth.errors import JaxgrowthError
from jaxgrowth.files import PathLike
from jaxgrowth.inference import children, entry
from jaxgrowth.inference.ridge import Ridge
from jaxgrowth.inference.sample import FromSample
from jaxgrowth.inference.summary import Summary, model_in_words, summarise
from jaxgrowth.models.parameters import jacobian
from jaxgrowth.models.specification import Population
from jaxgrowth.storage.fits import save_fit


def normal_quantile(level: float) -> float:
    """The half-width of a central interval, in SDs."""
    if not 0 < level < 1:
        raise JaxgrowthError(f"level is between 0 and 1, as in 0.95, not {level!r}.")
    return NormalDist().inv_cdf((1 + level) / 2)


@dataclass(frozen=True, eq=False, repr=False)
class Fit(FromSample):
    """Estimates and their uncertainty. Results for each child are computed on first use."""

    vector: np.ndarray
    """The estimates as the engine takes them; see `Parameterisation`."""
    floor: float
    vector_covariance: np.ndarray
    score_outer: np.ndarray
    loglik: float
    failure: str
    """Why the fit did not converge, or nothing."""
    boundary: tuple[str, ...]
    """The parameters at the edge of their range, such as an SD of zero."""
    integration: str
    nodes: int
    reml: bool
    ridge: np.ndarray | None = None
    """The rate's profile, if it is weakly identified: see `Ridge`."""

    @property
    def converged(self) -> bool:
        return not self.failure

    @property
    def on_boundary(self) -> bool:
        return bool(self.boundary)

    @property
    def n_params(self) -> int:
        return len(self.vector)

    @property
    def bic_count(self) -> int:
        """Children for a mixed model, and otherwise the likelihood's terms, as in SAS."""
        if self.spec.layout.random:
            return self.n_children
        return self.n_visits - self.n_children * self.model.first_visit_rule.conditioned

    @property
    def aic(self) -> float:
        return 2 * self.n_params - 2 * self.loglik

    @property
    def bic(self) -> float:
        return float(np.log(self.bic_count) * self.n_params - 2 * self.loglik)

    @property
    def params(self) -> pd.Series:
        return self._labelled(self.spec.parameters.report(self.vector, self.floor), "estimate")

    @property
    def se(self) -> pd.Series:
        """Standard errors, from the observed information."""
        return self._labelled(np.sqrt(np.abs(np.diag(self._covariance(False)))), "se")

    @property
    def sandwich_se(self) -> pd.Series:
        """Standard errors that assume only that children are independent."""
        return self._labelled(np.sqrt(np.abs(np.diag(self._covariance(True)))), "sandwich_se")

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided Wald tests of zero. An SD has none, since zero is its boundary."""
        return self.table()["p"]

    def cov(self, *, sandwich: bool = False) -> pd.DataFrame:
        """The covariance of `params`. A correlation with an effect of no variance has none."""
        labels = self.spec.parameters.index
        return pd.DataFrame(self._covariance(sandwich), labels, labels)

    def _vector_covariance(self, sandwich: bool) -> np.ndarray:
        covariance = self.vector_covariance
        if not sandwich:
            return covariance
        return covariance @ self.score_outer @ covariance * (1 if self.n_children > 1 else np.nan)

    def _covariance(self, sandwich: bool) -> np.ndarray:
        return self._jacobian @ self._vector_covariance(sandwich) @ self._jacobian.T

    @cached_property
    def _jacobian(self) -> np.ndarray:
        parameters = self.spec.parameters
        change = jacobian(lambda vector: parameters.report(vector, self.floor), self.vector)
        variance = np.diag(parameters.covariance(self.vector, self.floor))
        undefined = [variance[i] * variance[j] == 0 for i, j in parameters.pairs]
        change[np.flatnonzero(parameters.kinds == "cor")[np.array(undefined, bool)]] = np.nan
        return change

    def intervals(self, level: float = 0.95, *, sandwich: bool = False) -> pd.DataFrame:
        """The columns `lower` and `upper` of `table`."""
        return self.table(level, sandwich=sandwich)[["lower", "upper"]]

    def table(self, level: float = 0.95, *, sandwich: bool = False) -> pd.DataFrame:
        """`estimate, se, lower, upper, p` by parameter.

        Intervals are Wald's, on scales that keep SDs positive and correlations within ±1. Where the
        rate is weakly identified, intervals and p-values follow its profile likelihood instead.
        """
        params, se = self.params, (self.sandwich_se if sandwich else self.se).to_numpy()
        estimate, kinds = params.to_numpy(), self.spec.parameters.kinds
        reach = np.array([[-1], [1]]) * normal_quantile(level) * se
        with np.errstate(all="ignore"):
            plain = estimate + reach
            # Near zero an SD's logarithm has no useful error, and its interval reaches zero.
            sd = np.where(estimate > se, estimate * np.exp(reach / estimate), np.maximum(plain, 0))
            correlation = np.tanh(np.arctanh(estimate) + reach / (1 - estimate**2))
            correlation = np.where(np.abs(estimate) < 0.999, correlation, np.clip(plain, -1, 1))
            limits = np.select([kinds == "sd", kinds == "cor"], [sd, correlation], plain)
            for k, term in enumerate(self.spec.structure.terms):
                if term.link:
                    spread = se[at := params.index.get_loc(term.label)] / abs(self._jacobian[at, k])
                    ends = self.vector[k] + np.array([-1, 1]) * normal_quantile(level) * spread
                    limits[:, at] = np.sort(term.link.report(ends, np))
            p = np.array([math.erfc(abs(z) / 2**0.5) for z in estimate / se])
            if ridge := self._ridge:
                stretch = np.nan_to_num(se / self.se.to_numpy(), nan=1)
                for k, far in enumerate(stretch * ridge.reach(normal_quantile(level))):
                    values, errors = ridge.values[:, k], ridge.errors[:, k]
                    if kinds[k] != "fixed":
                        low, high = ridge.limits(values, 0 * errors, far)
                        limits[:, k] = np.fmin(low, limits[0, k]), np.fmax(high, limits[1, k])
                        continue
                    is_rate = (errors < 1e-9 * se[k]).all()
                    limits[:, k] = (
                        ridge.rate_limits(values, far)
                        if is_rate
                        else ridge.limits(values, errors, far)
                    )
                    p[k] = ridge.p_value(k, stretch[k])
        p[(kinds == "sd") | np.isin(self.spec.parameters.labels, self.boundary)] = np.nan
        columns = {"estimate": estimate, "se": se, "lower": limits[0], "upper": limits[1], "p": p}
        return pd.DataFrame(columns, index=params.index)

    @property
    def half_life(self) -> float:
        """Days for a child's departure from its own level to halve.

        It is for a child with the cohort's mean covariates and no effect on its rate. It is
        infinite where that child does not revert, and NaN for a model with no constant rate.
        """
        return float(self.half_lives(self.vector @ self.rate_weights))

    def half_life_interval(
        self, level: float = 0.95, *, sandwich: bool = False
    ) -> tuple[float, float]:
        """The limits of `half_life`: from the rate's profile likelihood, if that is weak."""
        lower, upper = self.half_lives(self._rate_limits(level, sandwich))[::-1]
        return float(lower), float(upper)

    def _rate_limits(self, level: float, sandwich: bool) -> np.ndarray:
        weights = self.rate_weights
        rate, se = (
            self.vector @ weights,
            np.sqrt(weights @ self._vector_covariance(sandwich) @ weights),
        )
        if ridge := self._ridge:
            stretch = se / np.sqrt(weights @ self.vector_covariance @ weights)
            rates = ridge.values @ weights[self.spec.parameters.elements]
            return ridge.rate_limits(rates, stretch * ridge.reach(normal_quantile(level)))
        reach = np.array([-1, 1]) * normal_quantile(level) * se
        return rate * np.exp(reach / rate) if rate > se else rate + reach

    @property
    def _ridge(self) -> Ridge | None:
        return None if self.ridge is None else Ridge.of(self.ridge, self.n_children)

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
        return children.one_step(self.data, self.population, self._effects, self.device)

    @property
    def residuals(self) -> pd.Series:
        """Standardised one-step residuals, by input row."""
        return self.fitted["residual"]

    @cached_property
    def _effects(self) -> children.Effects:
        return children.effects(self.data, self.population, self.nodes, self.device)

    @property
    def population(self) -> Population:
        return Population(self.spec, self.vector, self.floor)

    @cached_property
    def from_entry(self) -> Population:
        """The fitted population in a form in which every visit is an observation.

        Forecasts start from this. If the fit conditioned on first visits, what that left open is
        estimated now, with the other parameters held.
        """
        self.require_converged()
        if self.stored and self.stored["from_entry"]:
            return self.stored["from_entry"]
        return entry.from_entry(self.data, self.population, self.device)

    def populations(self, count: int) -> list[Population]:
        """Equally likely populations to predict from. A Posterior gives `count`, and a Fit one."""
        return [self.from_entry]

    def fitted_populations(self, count: int) -> list[Population]:
        """As `populations`, but under the first-visit rule that was fitted."""
        self.require_converged()
        return [self.population]

    def require_converged(self) -> None:
        if self.failure:
            raise JaxgrowthError(
                f"The fit did not converge ({self.failure}), so it cannot be used."
            )

    def noting(self, note: str) -> "Fit":
        return replace(self, notes=(*self.notes, note))

    def summary(self, level: float = 0.95, *, sandwich: bool = False) -> Summary:
        """Text in a terminal, and a table in a notebook."""
        return summarise(self, level, sandwich)

    @property
    def description(self) -> str:
        """What was assumed, in words."""
        return " ".join([f"{self.model.describe()}.", *model_in_words(self.spec)])

    def save(self, path: PathLike, *, allow_rare_levels: bool = False) -> None:
        """Write versioned JSON to `path`, with no child's data. `jaxgrowth.load` reads it.

        The estimate for a level of one or two children would give their values away, so it is
        refused unless `allow_rare_levels`.
        """
        save_fit(self, path, allow_rare_levels)

    def _labelled(self, values: np.ndarray, name: str) -> pd.Series:
        suffix = "" if self.converged else " (not converged)"
        return pd.Series(values, self.spec.parameters.index, name=name + suffix)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

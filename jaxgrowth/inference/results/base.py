"""What a Fit and a Posterior both know of the data behind them."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from jaxgrowth.data.cohort import Cohort, audit_table
from jaxgrowth.data.standards.words import months
from jaxgrowth.errors import JaxgrowthError, ModelError, require_number
from jaxgrowth.files import PathLike
from jaxgrowth.inference.estimands.headline import Headline, headline
from jaxgrowth.inference.estimands.profiles import Basis
from jaxgrowth.inference.estimands.variation import Draws, Variation
from jaxgrowth.inference.results.clusters import within_variance
from jaxgrowth.inference.results.glosses import glosses, has_null
from jaxgrowth.inference.results.remarks import on_unnamed_clusters
from jaxgrowth.inference.results.summary import Part, Shown, Summary, formatted
from jaxgrowth.inference.results.support import Spans, Support
from jaxgrowth.inference.results.visits import judge_visits
from jaxgrowth.models.base import Model
from jaxgrowth.models.specification import Bound, Population, Specification
from jaxgrowth.storage.privacy import require_no_rare_levels
from jaxgrowth.storage.records import write_record

DRAWS = 20  # of a Posterior, for what is said of each visit
HEADLINE_DRAWS = 400


@dataclass(frozen=True)
class Sample:
    """What a model was fitted to, with nothing about any one child."""

    n_children: int
    n_visits: int
    left_out: Mapping[str, int]
    """The number of rows, by reason."""
    covariate_means: tuple[float, ...]
    supported_days: Spans = ()
    """The spans of a `Support`. Format 1 has neither them nor the gap."""
    gap_days: float | None = None
    n_clusters: int | None = None

    @classmethod
    def of(cls, bound: Bound) -> "Sample":
        left_out = bound.audit["reason"].value_counts().to_dict() if len(bound.audit) else {}
        means = tuple(bound.covariates.mean(axis=1).tolist())
        cohort, support = bound.cohort, Support.of(bound.cohort)
        counts = cohort.n_children, cohort.n_visits
        clusters = cohort.n_clusters if bound.is_clustered else None
        return cls(*counts, left_out, means, support.spans, support.gap, clusters)


def fingerprint(cohort: Cohort) -> str:
    """The same for the same visits, whatever their ids, their order or the unit of age."""
    mixed = np.round(cohort.days, 4).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    values = np.round(np.nan_to_num(cohort.readings, nan=np.inf) + 0.0, 9)
    rows = sum(pd.util.hash_array(mixed ^ own.view(np.uint64)) for own in values)
    by_child = np.sort(np.add.reduceat(rows, cohort.first))
    return hashlib.sha256(by_child.tobytes()).hexdigest()[:16]


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Shown, ABC):
    """A Fit or a Posterior: what prediction and simulation start from."""

    spec: Specification
    _: KW_ONLY
    notes: tuple[str, ...]
    sample: Sample
    bound: Bound | None = None
    """The data, which a result that was loaded without its cohort lacks."""
    device: str = "auto"
    stored: Mapping[str, Any] | None = None
    """For a loaded result, what would otherwise be worked out from the data."""
    result_ages: tuple[float, ...] | None = None
    """The default ages of `results`, and so of the summary, in place of a few round months."""
    whole: "Estimate | None" = None
    """The joint result of which this is the part for one outcome; see `only`."""

    @property
    def is_joint(self) -> bool:
        """Whether its results are of several outcomes."""
        return self.spec.is_joint

    def only(self, outcome: str) -> Self:
        """A joint result, as any figure or analysis of one outcome takes it.

        Nothing is fitted again, and the other outcomes still inform a child's predictions.

        Parameters
        ----------
        outcome : str
            One of the outcomes that were fitted.

        Returns
        -------
        Fit or Posterior
            With the same parameters, and results of that outcome.
        """
        if outcome == self.spec.outcome or self.whole:
            return self if outcome == self.spec.outcome else cast(Self, self.whole).only(outcome)
        if outcome not in self._parts:
            spec, bound = self.spec.only(outcome), self.bound and self.bound.only(outcome)
            sample = Sample.of(bound) if bound else self.sample
            self._parts[outcome] = replace(self, spec=spec, bound=bound, sample=sample, whole=self)
        return self._parts[outcome]

    def each_outcome(self) -> dict[str, Self]:
        """By name, the result for each outcome."""
        names = self.spec.outcomes if self.is_joint else [self.spec.outcome]
        return {name: self.only(name) for name in names}

    @cached_property
    def _parts(self) -> dict[str, Self]:
        return {}

    @property
    def model(self) -> Model:
        """The model, with "auto" resolved."""
        return self.spec.model

    @property
    def n_children(self) -> int:
        """The number of children that were fitted."""
        return self.sample.n_children

    @property
    def n_visits(self) -> int:
        """The number of visits that were fitted."""
        return self.sample.n_visits

    @property
    def n_clusters(self) -> int | None:
        """None if the cohort had no clusters."""
        return self.sample.n_clusters

    @property
    @abstractmethod
    def population(self) -> Population:
        """As it was fitted. A Posterior's `vector` is `[draw, element]`."""

    @abstractmethod
    def require_converged(self) -> None:
        """Raise if nothing may be predicted from this."""

    @abstractmethod
    def _estimate_entry(self) -> Population: ...

    @abstractmethod
    def _record(self) -> tuple[str, dict, dict]: ...

    @cached_property
    def from_entry(self) -> Population:
        """The population in a form in which every visit is an observation, as forecasts need.

        What conditioning on first visits left open is estimated now, with the rest held.
        """
        self.require_converged()
        if self.whole:
            return (entry := self.whole.from_entry)._replace(
                spec=entry.spec.only(self.spec.outcome)
            )
        return (self.stored and self.stored["from_entry"]) or self._estimate_entry()

    def populations(self, count: int) -> list[Population]:
        """At most `count` equally likely populations to predict from, first visits modelled."""
        return self.from_entry.draws(count)

    def variation(self, draws: int) -> Variation:
        """The uncertainty of `from_entry`. A Posterior gives at most `draws` of its own."""
        if self.model.first_visit_rule.leaves_entry_open and self.spec.layout.given:
            raise ModelError("This LMM's draws say little of the mean. Use first_visit='model'.")
        return Draws(self.populations(draws))

    def basis(self, draws: int) -> Basis:
        """What means, differences, recovery and prevalence are worked out from."""
        cohort = self.bound.cohort if self.bound else None
        variation = self.variation(draws)
        return Basis(variation, cohort, self.support, self.device, variation.population.spec)

    def fitted_populations(self, count: int) -> list[Population]:
        """As `populations`, but under the first-visit rule that was fitted."""
        self.require_converged()
        return self.population.draws(count)

    def save(self, path: PathLike, *, allow_rare_levels: bool = False) -> None:
        """Write versioned JSON, with no child's data. `load` reads it.

        Parameters
        ----------
        path : path
            The file to write, which may not be one that the cohort was read from.
        allow_rare_levels : bool
            Whether to save an estimate for only one or two children. It would give their values
            away, so by default it is refused.
        """
        if self.bound and not allow_rare_levels:
            require_no_rare_levels(self.bound)
        write_record(
            *(self.whole or self)._record(), path, self.bound.cohort.sources if self.bound else ()
        )

    @cached_property
    def rate_weights(self) -> np.ndarray:
        """What turns a vector into the first parameter's value at the mean covariates."""
        parameters = self.spec.parameters
        means = parameters.by_element(self.sample.covariate_means, 0)
        return (parameters.slot_map.slot == 0) * means

    def half_lives(self, values: np.ndarray) -> np.ndarray:
        """In days, from the rate's parameter. NaN for a model with no constant rate."""
        rate = self.spec.structure.rate
        speeds = np.maximum(rate.value(values), 0) + 0.0 if rate else np.nan * values
        with np.errstate(divide="ignore"):
            return np.log(2) * self.model.time_scale / speeds

    @cached_property
    def within_clusters(self) -> tuple[float, np.ndarray]:
        """A value's variance within a cluster at the mean estimate, and its logarithm's slope."""
        if self.stored:
            return self.stored["within_clusters"]
        return within_variance(self.data, self.from_entry.centre, self.device)

    @property
    def has_icc(self) -> bool:
        """One level that several outcomes share is too rough a guide to the ICC of each."""
        failed = self.failure  # type: ignore[attr-defined]
        return bool(self.n_clusters) and len(self.spec.outcomes) == 1 and not failed

    def iccs(self, vectors: np.ndarray) -> np.ndarray:
        """The intracluster correlation at vectors near the estimate, or NaN."""
        if not self.has_icc:
            return np.nan * vectors[..., 0]
        (variance, slope), centre = self.within_clusters, self.population.centre.vector
        between = vectors[..., self.spec.parameters.cluster[0]] ** 2
        return between / (between + variance * np.exp((vectors - centre) @ slope))

    def results(self, ages: Any = None, *, level: float = 0.95, threshold: float = -2) -> Headline:
        """The results in the outcome's units, with which the summary begins.

        For more choice, see `contrast`, `recovery` and `prevalence`.

        Parameters
        ----------
        ages : list of float, optional
            In the cohort's unit. The default is a few round months.
        level : float
            The probability of each interval.
        threshold : float
            The value under which a child counts as low.

        Returns
        -------
        Headline
            Print it for the tables. `results["means"]`, `["differences"]` and `["recovery"]` give
            their numbers.
        """
        self.require_converged()
        if ages is None and (level, threshold) == (0.95, -2):
            return self._usual_results
        ages = self.result_ages if ages is None else ages
        return headline(self.basis(HEADLINE_DRAWS), ages, level, threshold)

    @cached_property
    def _usual_results(self) -> Headline:
        if self.bound is None:
            return Headline.from_record(self.stored and self.stored.get("results"))
        try:
            return headline(self.basis(HEADLINE_DRAWS), self.result_ages, 0.95, -2)
        except JaxgrowthError:  # the estimates are still worth showing; the cause may name a child
            return Headline((), ("Means by age could not be had: population_mean says why.",))

    def _results_at(self, level: float) -> Headline:
        """For a summary, which must not fail."""
        usual = self._usual_results
        return self.results(level=level) if self.bound and usual.tables else usual

    def parts(self) -> dict[str, Part]:
        """The results and then the coefficients, as `write_tables` takes them."""
        table = self._shown().glossed.rename_axis("parameter").reset_index()
        return self.results().parts() | {
            "coefficients": Part("Coefficients", formatted(table), table)
        }

    @cached_property
    def _unnamed_clusters(self) -> list[str]:
        return on_unnamed_clusters(self.bound) if self.bound else []

    def done_once(self) -> AbstractContextManager:
        """Around what is worked out only once, to be shown. A Posterior's work is never little."""
        return nullcontext()

    def _summary(
        self,
        status: str,
        figures: str,
        table: pd.DataFrame,
        remarks: list[str],
        results: Headline,
        doubt: str = "",
    ) -> Summary:
        """`doubt` is what a reader should know before the `results`."""
        spec, left_out = self.spec, self.sample.left_out.items()
        ages = " to ".join(months(age, spec.age_unit) for age in spec.age_range)
        size = f"{self.n_children:,} children, {self.n_visits:,} visits, ages {ages} months."
        size = f"{self.n_clusters:,} clusters, {size}" if self.n_clusters else size
        remarks = [*remarks, *self.notes, *(f"Left out {n:,} rows: {why}." for why, n in left_out)]
        lead = [size, *[doubt] * bool(doubt and results.tables), *self._unnamed_clusters]
        lead += results.remarks
        if results.tables and spec.layout.given:
            lead.append("These describe the population that the children were chosen from.")
        if "p" in table:
            table = table.assign(p=table["p"].where(has_null(spec)))
        return Summary.of(
            f"{self.model.describe()} for {spec.outcome} {status}",
            [*spec.in_words(), figures],
            table,
            remarks,
            lead=lead,
            parts=results.parts().values(),
            glosses=glosses(spec),
        )

    @property
    def outlier_probability(self) -> pd.Series:
        """By input row, the chance that a visit is an outlier, given all of the child's visits."""
        return self._judged["probability"].rename("outlier_probability")

    def likely_errors(self, probability: float = 0.5) -> pd.DataFrame:
        """The visits that are likely to be recording errors, the surest first.

        Parameters
        ----------
        probability : float
            The least chance of being an outlier for which a visit is listed.

        Returns
        -------
        DataFrame
            By input row, with that `probability`, and the true value that the model `expected`.
        """
        least = require_number("probability", probability, 0, 1, ends=True)
        found = self._judged[self._judged["probability"] > least]
        seen, expected = np.hsplit(found.iloc[:, len(self.data.cohort.id) + 1 : -1].to_numpy(), 2)
        miss = np.nanmax(np.abs(seen - expected), axis=1)
        return found.iloc[np.lexsort((-miss, -found["probability"].round(3).to_numpy()))]

    @cached_property
    def _judged(self) -> pd.DataFrame:
        return judge_visits(self.data, self.fitted_populations(DRAWS), self.device)

    @property
    def audit(self) -> pd.DataFrame:
        """The rows that this model had to leave out, beyond those in the cohort's own audit."""
        return self.bound.audit if self.bound else audit_table()

    @property
    def data(self) -> Bound:
        if self.bound is None:
            raise JaxgrowthError(
                f"A saved {type(self).__name__.lower()} holds no child's data. "
                "Use load(path, cohort=...) for this."
            )
        return self.bound

    @cached_property
    def support(self) -> Support:
        """The ages near which enough children were seen, in the cohort's unit."""
        sample, unit, (low, high) = self.sample, self.spec.age_unit, self.spec.age_range
        if sample.gap_days is None and self.bound:
            sample = Sample.of(self.bound)
        if sample.gap_days is None:
            gaps = max(self.n_visits / self.n_children - 1, 1)
            return Support(((low, high),), (high - low) / gaps, unit)
        return Support(sample.supported_days, sample.gap_days).to(unit).within(low, high)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for results from the same visits."""
        if self.whole:
            return self.whole.fingerprint
        return self.stored["fingerprint"] if self.stored else fingerprint(self.data.cohort)

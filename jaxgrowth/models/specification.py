"""A model bound to a cohort's levels, knots and ages, so that it can be applied to other data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort, audit_table, require_cohort
from jaxgrowth.engine.blocks import Visits, evenly, spans
from jaxgrowth.engine.layout import Layout
from jaxgrowth.errors import DataError, ModelError, listing, require_choice
from jaxgrowth.models.base import Encoded, Encodings, Model
from jaxgrowth.models.first_visit import entry_day, rounded_age
from jaxgrowth.models.parameterisation import Parameterisation
from jaxgrowth.models.parameters import Structure, cluster_ratio
from jaxgrowth.models.starting_values import Guess, Typical

_AGE_STEPS = {"days": 10.0, "weeks": 1.0, "months": 0.5, "years": 0.05}


@dataclass(frozen=True, eq=False)
class Specification:
    """It holds nothing about any one child."""

    model: Model
    encodings: Encodings
    outcome: str
    age_unit: str
    age_range: tuple[float, float]
    """The youngest and oldest ages in `age_unit`, rounded outward."""
    entry_day: float
    """The age of the cohort's entry. A child seen earlier starts at its own first visit."""
    cluster: str | None = None
    """The column of clusters, each of which then has a random level."""

    @property
    def entry(self) -> float:
        """In model time."""
        return self.entry_day / self.model.time_scale

    @property
    def modelled(self) -> "Specification":
        """With every visit an observation."""
        return replace(self, model=self.model.modelled)

    @property
    def outcomes(self) -> tuple[str, ...]:
        """Every outcome that the model reads."""
        return self.model.joint_outcomes or (self.outcome,)

    @property
    def is_joint(self) -> bool:
        """Whether its results are of several outcomes."""
        return self.outcome not in self.outcomes

    def only(self, outcome: str) -> "Specification":
        """The same model, with results of one of its outcomes."""
        require_choice("outcome", outcome, self.outcomes)
        return replace(self, outcome=outcome)

    def asking(self, visits: Visits, outcomes: Sequence[str]) -> Visits:
        """`visits`, at which what is predicted is the sum of these outcomes."""
        if (size := len(self.outcomes)) == 1:
            return visits
        weights = np.outer(np.isin(self.outcomes, outcomes), np.ones(len(visits.values)))
        own = visits.features
        return visits._replace(features=[*own[: -2 * size], *weights, *own[-size:]])

    def cluster_ratio(self, parameters: Any) -> Any:
        """What its outcome multiplies a cluster's level by, given a child's `parameters`."""
        name, names = cluster_ratio(self.outcome), self.structure.names
        return parameters[names.index(name)] if name in names else 1.0

    def in_words(self) -> list[str]:
        """What was assumed, a sentence at a time."""
        model, scale = self.model, self.model.time_scale
        unit = "years" if scale == 365.25 else f"units of {scale:g} days"
        options = model.options_in_words(self.structure, self.entry_day)
        if self.cluster is not None:
            options.append(f"The children of each {self.cluster} share a random level.")
        return [f"{model.equation()}; t is age in {unit}.", *options]

    @cached_property
    def structure(self) -> Structure:
        if self.cluster is None:
            return self.model.structure(self.encodings)
        return self.model.structure_in_clusters(self.encodings)

    def guess(self, cohort: Cohort, features: Sequence[np.ndarray]) -> Guess:
        """The model's starting values, with those of a parameter that clusters have added."""
        if not self.layout.shifted:
            return self.model.guess(self.structure, cohort, features)
        own = self.model.guess(self.model.structure(self.encodings), cohort, features)
        added = zip(own[:3], Typical(0, float(np.std(cohort.values)) / 2))
        arrays = (np.insert(array, self.layout.linear[-1], value) for array, value in added)
        return own._replace(**dict(zip(own._fields, arrays)))

    @property
    def layout(self) -> Layout:
        return self.structure.layout

    @property
    def counting_layout(self) -> Layout:
        """For visits that need not be successive; see `Model.counting_process`."""
        return replace(self.layout, process=self.model.counting_process() or self.layout.process)

    @cached_property
    def parameters(self) -> Parameterisation:
        return Parameterisation(self.structure)

    def model_time(self, ages: np.ndarray | float) -> np.ndarray:
        """From ages in `age_unit`."""
        return np.asarray(ages) * DAYS_PER_UNIT[self.age_unit] / self.model.time_scale


class Population(NamedTuple):
    """A Specification with values for its parameters; see `Parameterisation`."""

    spec: Specification
    vector: np.ndarray
    floor: float

    @property
    def factor(self) -> np.ndarray:
        """The random effects' Cholesky factor, in the layout's order, with the floor included."""
        factor = self.spec.parameters.factor(self.vector)
        if self.spec.layout.has_start:
            factor[-1, -1] = np.hypot(factor[-1, -1], self.floor)
        return factor

    @property
    def cluster_sd(self) -> float:
        """The SD of the level that a cluster adds to all of its values, or 0 with no clusters."""
        ratio = self.spec.cluster_ratio(self.coefficients(self.spec.parameters.n_columns)[:, 0])
        return float(np.abs(ratio * self.vector[self.spec.parameters.cluster]).sum())

    @property
    def centre(self) -> "Population":
        """The mean of those that `vector` holds."""
        return self._replace(vector=np.atleast_2d(self.vector).mean(axis=0))

    def draws(self, count: int) -> list["Population"]:
        """At most `count` of those that `vector` holds, from all along its first axis."""
        return [self._replace(vector=x) for x in evenly(np.atleast_2d(self.vector), count)]

    def coefficients(self, n_columns: int) -> np.ndarray:
        """`[slot, column]`: a child's slots are this times its covariates."""
        slot_map = self.spec.parameters.slot_map
        return slot_map.coefficients(self.spec.layout, n_columns, self.vector, self.floor)

    def unknown_cluster(self, n_columns: int) -> np.ndarray:
        """`coefficients`, and with clusters one more slot that holds their SD."""
        sd = np.outer(self.vector[self.spec.parameters.cluster], np.arange(n_columns) == 0)
        return np.vstack([self.coefficients(n_columns), sd])

    def child_means(self, covariates: np.ndarray) -> np.ndarray:
        """`[parameter, child]`, before the random effects."""
        return self.coefficients(len(covariates))[: self.spec.layout.n_parameters] @ covariates


class Bound(NamedTuple):
    """A model and the visits that it can use, as the engine needs them."""

    spec: Specification
    cohort: Cohort
    covariates: np.ndarray
    """`[column, child]`."""
    visits: Visits
    audit: pd.DataFrame
    """The rows that the model had to leave out."""
    notes: tuple[str, ...] = ()
    """What was decided from the data."""
    larger: "Bound | None" = None
    """A model on the same visits whose kernel may serve this one's fit; see `Padded`."""

    @property
    def is_clustered(self) -> bool:
        """Whether there are clusters whose levels are yet unknown."""
        parameters = self.spec.parameters
        return bool(parameters.cluster) and len(self.covariates) == parameters.n_columns

    def with_levels(self, z: np.ndarray) -> "Bound":
        """Given each cluster's standard normal `z`, so that the children are independent."""
        return self._replace(covariates=np.vstack([self.covariates, z[self.cohort.cluster_codes]]))

    def take(self, children: np.ndarray) -> "Bound":
        """Some of the children, given as a mask."""
        rows = spans(self.cohort.first[children], self.cohort.counts[children])[0]
        return self._of(self.cohort.take(rows), rows, children)

    def only(self, outcome: str) -> "Bound":
        """The visits at which one of several outcomes was measured, with the others there."""
        return bind(self.spec.only(outcome), self.cohort.only(outcome))

    def until(self, last: np.ndarray) -> "Bound":
        """For each of the visits `last`, its child's history to then, in a cluster of its own."""
        cohort, children = self.cohort, self.cohort.child[last]
        rows, offsets = spans(cohort.first[children], last + 1 - cohort.first[children])
        cohort = replace(cohort, visits=cohort.visits.take(rows), offsets=offsets, cluster=None)
        return self._of(cohort, rows, children)

    def _of(self, cohort: Cohort, rows: np.ndarray, children: np.ndarray) -> "Bound":
        features = [feature[rows] for feature in self.visits.features]
        visits = Visits(features, self.visits.values[rows], cohort.offsets, self.visits.entry)
        covariates = self.covariates[:, children]
        return self._replace(cohort=cohort, covariates=covariates, visits=visits, larger=None)


def _missing(column: pd.Series) -> np.ndarray:
    if pd.api.types.is_float_dtype(column):
        return ~np.isfinite(column.to_numpy(dtype=float, na_value=np.nan))
    return column.isna().to_numpy()


def usable(model: Model, cohort: Cohort) -> tuple[Cohort, pd.DataFrame]:
    """The visits that `model` can use, and an audit of the rest."""
    lines = []

    def leave_out(current: Cohort, rows: np.ndarray, reason: str) -> Cohort:
        if rows.all():
            raise DataError(f"No visit is left for this model: {reason}.")
        if rows.any():
            lines.append(audit_table(current.visits.index[rows], "dropped", reason))
        return current.select(~rows)

    for name in model.visit_columns():
        cohort = leave_out(cohort, _missing(cohort.column(name)), f"{name} is missing")
    for name in model.child_columns():
        if _missing(cohort.column(name)).any():
            rows = np.repeat(_missing(cohort.per_child(name)[0]), cohort.counts)
            cohort = leave_out(cohort, rows, f"the child's {name} is missing")
    if model.first_visit_rule.conditioned:
        rows = np.repeat(cohort.counts == 1, cohort.counts)
        cohort = leave_out(cohort, rows, "the child's only visit is conditioned on")
    elif model.first_visit_rule.dropped:
        rows = np.diff(cohort.child, prepend=-1) > 0
        cohort = leave_out(cohort, rows, "the model drops each first visit")
    return cohort, pd.concat(lines, ignore_index=True) if lines else audit_table()


def check_arguments(model: object, cohort: object) -> None:
    if not isinstance(model, Model | Specification):
        raise ModelError(f"Expected a model such as OU() first, but got {type(model).__name__}.")
    require_cohort(cohort)


def specify(model: Model, encodings: Encodings, cohort: Cohort) -> Specification:
    """With the ages of a `cohort`, all of whose visits the model can use."""
    unit, first, last = cohort.age_unit, cohort.ages[cohort.first], cohort.ages[cohort.last]
    step, entry = _AGE_STEPS[unit], entry_day(first * DAYS_PER_UNIT[unit])
    ages = rounded_age(first.min(), first, -step), rounded_age(last.max(), last, step)
    return Specification(model, encodings, cohort.outcome, unit, ages, entry, cohort.cluster)


def bind(model: Model | Specification, cohort: Cohort, encoded: Encoded | None = None) -> Bound:
    """Apply a model to a cohort. A Specification keeps its own encodings, entry and
    whether there are clusters. The `usable` visits may have been `encoded` already."""
    check_arguments(model, cohort)
    if isinstance(model, Specification) and model.cluster is None and cohort.cluster is not None:
        cohort = replace(cohort, cluster=None)
    spec, model = (model, model.model) if isinstance(model, Specification) else (None, model)
    model, notes = model.suited_to(cohort)
    if not model.joint_outcomes:
        cohort.require_one_outcome()
    cohort, audit = usable(model, cohort)
    encoded = encoded or model.encode(cohort, spec.encodings if spec else {})
    if spec is None:
        spec = specify(model, encoded.encodings, cohort)
    elif encoded.encodings.keys() - spec.encodings.keys():  # a start has been added to the model
        spec = replace(spec, encodings=encoded.encodings)
    labels = spec.parameters.index
    if labels.has_duplicates:
        clash = listing(labels[labels.duplicated()])
        raise ModelError(f"Two parameters would be called {clash}. Rename the column.")
    values = np.nansum(cohort.readings, 0) if cohort.is_joint and spec.is_joint else cohort.values
    visits = Visits(encoded.features, values, cohort.offsets, spec.entry)
    return Bound(spec, cohort, encoded.covariates, visits, audit, notes)

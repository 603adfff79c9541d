"""Simulated cohorts, from a model with parameters, a Fit or a Posterior."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, starmap
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxgrowth.analyses.simulation import first_values
from jaxgrowth.analyses.simulation.design import Design
from jaxgrowth.analyses.simulation.outcomes import Children, draw_outcomes
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.blocks import Visits
from jaxgrowth.errors import JaxgrowthError, ModelError, require_count
from jaxgrowth.inference.maximum_likelihood.likelihood import resolve
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.models.base import Encoded, Model
from jaxgrowth.models.first_visit import RULES, entry_day, is_of_start
from jaxgrowth.models.parameterisation import LEAST_FLOOR
from jaxgrowth.models.specification import Population, Specification, usable

POSTERIOR_DRAWS = 1000
REFERENCE_START = (0.0, 1.0)  # a z-score in the reference population


def simulate(
    source: Model | Estimate,
    design: Design | Cohort | None = None,
    params: Mapping[str, float] | None = None,
    *,
    seed: int = 0,
    replicate: int = 0,
    device: str = "auto",
) -> Cohort:
    """Simulate a cohort by exact transitions.

    `source` is a model, with `params` keyed as `Fit.params` is, or a Fit or a Posterior, for which
    `params` replaces some values. A Posterior gives each replicate one of its draws. A Cohort as
    `design` stands for `Design.like(cohort)`, and an estimate's default is its own schedule.
    The result depends on `seed` and `replicate` alone, and is that replicate of a `study`.
    `device` is as in `fit`.
    """
    return Simulator.of(source, design, params, device).draw(seed, replicate).cohort


class Draw(NamedTuple):
    """A simulated cohort, the true values behind it, and what their labels mean."""

    cohort: Cohort
    truth: dict[str, float]
    spec: Specification


def _values(population: Population) -> dict[str, float]:
    parameters = population.spec.parameters
    return dict(zip(parameters.labels, parameters.report(*population[1:]).tolist()))


@dataclass(frozen=True, eq=False)
class Simulator:
    """A population and a design. It holds no fitted data, so it is cheap to send to a worker."""

    model: Model
    """As it is simulated, with nothing left to "auto"."""
    design: Design
    params: Mapping[str, float]
    populations: Sequence[Population]
    """An estimate's. A model with parameters has none until its formulas meet a schedule."""
    device: str
    tested: Sequence[str] = ()
    """Terms that must be in the data as exactly as those in `params`."""
    _memory: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls,
        source: Model | Estimate,
        design: Design | Cohort | None = None,
        params: Mapping[str, float] | None = None,
        device: str = "auto",
    ) -> "Simulator":
        """From the arguments of `simulate`."""
        design = Design.like(design) if isinstance(design, Cohort) else design
        if not (design is None or isinstance(design, Design)):
            raise JaxgrowthError(f"Expected a Design second, but got {type(design).__name__}.")
        values = {} if params is None else dict(params)
        for label, value in values.items():
            if not isinstance(value, int | float | np.number):
                raise ModelError(f"The parameter {label} must be a number, not {value!r}.")
        if isinstance(source, Model):
            if design is None or not values:
                raise JaxgrowthError("A model needs both: simulate(model, design, params).")
            return cls._of_model(resolve(source, values), design, values, device)
        if not hasattr(source, "populations"):
            raise ModelError(f"Expected a model or a fit first, but got {type(source).__name__}.")
        conditioned = source.spec.model.first_visit_rule.conditioned
        design = design or Design.like(source.data.cohort, first_visits=conditioned)
        if design.sets_first_values:
            populations = source.fitted_populations(POSTERIOR_DRAWS)
        else:
            populations = source.populations(POSTERIOR_DRAWS)
        _require_levels(populations[0], design, values)
        return cls(populations[0].spec.model, design, values, populations, device)

    @classmethod
    def _of_model(
        cls, model: Model, design: Design, params: dict[str, float], device: str
    ) -> "Simulator":
        if model.lacks_start(params):
            # Its start is then the reference population's. For children who are all measured
            # exactly at entry, that is just their first value.
            at_entry = design.enrols_at_one_age and not model.measurement_error
            if design.sets_first_values or at_entry or model.first_visit_rule.leaves_entry_open:
                model = replace(model, first_visit="condition")
                if not design.sets_first_values:
                    design = replace(design, start=REFERENCE_START)
        if design.template and design.first_visits:
            model = model.suited_to(design.template)[0]
        elif model.first_visit_rule == RULES["model"]:
            model = model.modelled
        return cls(model, design, params, (), device)

    @property
    def true_model(self) -> Model:
        """The model whose likelihood the cohorts have. It says nothing of imposed first values."""
        if self.design.sets_first_values and not self.model.first_visit_rule.conditioned:
            return replace(self.model, first_visit="given")
        return self.model

    def draw(self, seed: int, replicate: int) -> Draw:
        """One cohort. Replicates of one seed are independent."""
        require_count("seed", seed, 0)
        require_count("replicate", replicate, 0)
        # With a stream for each purpose, scenarios that differ in one respect share the rest.
        streams = np.random.SeedSequence(seed, spawn_key=(replicate,)).spawn(4)
        choosing, planning, growing, leaving = map(np.random.default_rng, streams)
        design, schedules = self.design, self._schedules(planning)
        leading = next(schedules)
        population = self._population(*leading, choosing)
        spec, device = population.spec, self.device

        def grow(schedule: Cohort, encoded: Encoded) -> Cohort:
            visits = Visits(encoded.features, schedule.values, schedule.offsets, spec.entry)
            first = design.first_values(schedule, growing)
            if first is not None and self._moved:
                moved = first_values.modelled_differences(population, schedule, self._moved, device)
                first = first + moved
            children = Children(population, encoded.covariates, visits, device)
            values = draw_outcomes(children, first, growing)
            whole = replace(schedule, visits=schedule.visits.assign(**{design.outcome: values}))
            return design.after_dropout(whole, leaving)

        cohort = grow(*leading)
        if not design.is_one_piece:
            cohort = _join(cohort, starmap(grow, schedules), design.planned_visits)
        sources = design.template.sources if design.template else ()
        cohort = replace(cohort, notes=("These data are simulated.",), sources=sources)
        return Draw(cohort, _values(population), population.spec)

    @property
    def _columns(self) -> list[str]:
        return [*self.model.child_columns(), *self.model.visit_columns()]

    @cached_property
    def _moved(self) -> list[str]:
        """The columns by which imposed first values are made to differ as the model says.

        Copied values already suit an estimate, but for what was changed or is drawn afresh.
        """
        if self.model.lacks_start(self.params) and self.model.first_visit_rule.leaves_entry_open:
            return []  # the model says nothing of first visits
        if not (self.populations and self.design.first_visits):
            return self._columns
        asked = first_values.columns_behind([*self.params, *self.tested], self.populations[0].spec)
        return [name for name in self._columns if name in {*asked, *self.design.drawn_columns}]

    @cached_property
    def _levelled(self) -> Design:
        """The design, less its copied first values' own differences by the `_moved` columns."""
        design = self.design
        if not (design.template and design.first_visits):
            return design
        if not (copied := [name for name in self._moved if name not in design.drawn_columns]):
            return design
        return replace(design, template=first_values.without_differences(design.template, copied))

    def mean_value(self, label: str) -> float:
        """A parameter's mean over an estimate's populations."""
        return float(np.mean([_values(population)[label] for population in self.populations]))

    def _schedules(self, rng: np.random.Generator) -> Iterator[tuple[Cohort, Encoded]]:
        """Formulas cost more than the rest of a replicate, so what cannot change is remembered."""
        design, model, memory = self._levelled, self.model, self._memory
        if "schedule" in memory:
            yield memory["schedule"]
            return
        known = self.populations[0].spec.encodings if self.populations else {}
        for planned in design.schedules(rng, self._columns):
            if "children" in memory:
                time = planned.days / model.time_scale
                yield planned, memory["children"]._replace(features=[time])
                continue
            schedule, audit = usable(model.modelled, self._as_fitted(planned))
            schedule, encoded = replace(schedule, audit=audit), model.encode(schedule, known)
            known = encoded.encodings
            if design.fixes_visits:
                memory["schedule"] = schedule, encoded
            elif design.fixes_children and len(encoded.features) == 1:  # model time alone
                memory["children"] = encoded
            yield schedule, encoded

    def _as_fitted(self, planned: Cohort) -> Cohort:
        """Groups such as 0 and 1 become numbers, where an estimate's column held numbers."""
        if not self.populations:
            return planned
        encodings = self.populations[0].spec.encodings.values()
        text = {name for encoding in encodings for name in encoding.levels}
        numbers = {}
        for name in self.design.groups.keys() & set(self._columns) - text:
            column = planned.visits[name]
            levels = pd.to_numeric(column.cat.categories, errors="coerce")
            if not levels.hasnans:
                numbers[name] = levels.to_numpy()[column.cat.codes]
        return replace(planned, visits=planned.visits.assign(**numbers))

    def _population(
        self, schedule: Cohort, encoded: Encoded, rng: np.random.Generator
    ) -> Population:
        if self.populations:
            population = self.populations[int(rng.integers(len(self.populations)))]
            if not self.params:
                return population
            return _with_values(population.spec, _values(population) | dict(self.params))
        kept, entry = self._memory.get("population"), entry_day(schedule.days[schedule.first])
        if not (kept and kept.spec.encodings is encoded.encodings and kept.spec.entry_day == entry):
            outcome, unit, values = self.design.outcome, self.design.age_unit, dict(self.params)
            spec = Specification(self.model, encoded.encodings, outcome, unit, (0.0, np.inf), entry)
            if self.model.lacks_start(values) and spec.layout.has_start:
                values |= dict.fromkeys(filter(is_of_start, spec.parameters.labels), 0.0)
                values["start"], values["sd(start)"] = REFERENCE_START
            kept = self._memory["population"] = _with_values(spec, values)
        return kept


def _require_levels(population: Population, design: Design, params: Mapping[str, float]) -> None:
    """Refuse to change the effect of a level that no simulated child would have."""
    fitted = _values(population)
    changed = [label for label, value in params.items() if value != fitted.get(label, value)]
    for encoding in population.spec.encodings.values():
        for name in design.groups.keys() & encoding.levels.keys():
            for level in set(encoding.levels[name]) - set(design.groups[name]):
                if lost := [label for label in changed if f"{name}[T.{level}]" in label]:
                    raise ModelError(
                        f"{lost[0]} would not be in the data, since the design's group {name!r} "
                        f"has no level {level!r}."
                    )


def _with_values(spec: Specification, values: Mapping[str, float]) -> Population:
    return Population(spec, spec.parameters.vector(values), LEAST_FLOOR)


def _join(first: Cohort, rest: Iterator[Cohort], most_visits: int) -> Cohort:
    """The wide columns are filled as the pieces come, so that they are never held twice."""
    wide = [*first.id, first.age, first.outcome]
    columns: dict[str, Any] = {k: np.empty(most_visits, first.visits[k].dtype) for k in wide}
    counts, audits, others, filled = [], [], [], 0
    for piece in chain([first], rest):
        for name in wide:
            columns[name][filled : filled + piece.n_visits] = piece.visits[name]
        filled += piece.n_visits
        counts.append(piece.counts)
        audits.append(piece.audit)
        others.append(piece.visits.drop(columns=wide).reset_index(drop=True).copy())
    columns = {name: values[:filled] for name, values in columns.items()}
    columns |= dict(pd.concat(others, ignore_index=True).items())
    visits = pd.DataFrame({name: columns[name] for name in first.visits}, copy=False)
    offsets = np.append(0, np.cumsum(np.concatenate(counts)))
    audit = pd.concat(audits, ignore_index=True)
    return replace(first, visits=visits, offsets=offsets, audit=audit)

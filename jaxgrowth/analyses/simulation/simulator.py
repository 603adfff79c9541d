"""Simulated cohorts, from a model with parameters, a Fit or a Posterior."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxgrowth.analyses.simulation import first_values, pilots, several
from jaxgrowth.analyses.simulation.design import Design
from jaxgrowth.analyses.simulation.effect import Effect
from jaxgrowth.analyses.simulation.outcomes import Children, draw_outcomes
from jaxgrowth.analyses.simulation.planner import Plan, Planner
from jaxgrowth.analyses.simulation.together import draw_together
from jaxgrowth.analyses.simulation.villages import Villages
from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort
from jaxgrowth.data.outcomes import as_joint
from jaxgrowth.engine.blocks import Visits
from jaxgrowth.errors import JaxgrowthError, ModelError, require_count, require_number
from jaxgrowth.inference.maximum_likelihood.likelihood import resolve
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.models.base import Model
from jaxgrowth.models.first_visit import ENTRY_DAYS, RULES, entry_day, is_of_start
from jaxgrowth.models.parameterisation import LEAST_FLOOR
from jaxgrowth.models.parameters import CLUSTER_SD
from jaxgrowth.models.specification import Population, Specification

POSTERIOR_DRAWS = 1000
REFERENCE_START = (0.0, 1.0)  # a z-score in the reference population
_PROBES, _PROBE_CHILDREN, _PROBE_VISITS = 4, 5000, 200_000


def simulate(
    source: Model | Estimate,
    design: Design | Cohort | None = None,
    params: Mapping[str, float] | None = None,
    *,
    effect: Effect | None = None,
    seed: int = 0,
    replicate: int = 0,
    device: str = "auto",
) -> Cohort:
    """Simulate a cohort. Paths follow the model's exact transitions, so there is no step size.

    Parameters
    ----------
    source : model, Fit or Posterior
        What makes the data. A model needs `design` and `params`. A fit keeps its own ages on any
        design, and a Posterior gives each replicate one of its draws.
    design : Design or Cohort, optional
        Who is enrolled, and when they are seen. A Cohort stands for `Design.like(cohort)`. A fit's
        default is its own children's visits.
    params : dict, optional
        The true values, keyed as `Fit.params` is. For a fit, those to replace.
    effect : Effect, optional
        A treatment's benefit to add.
    seed : int
        Decides the cohort, with `replicate`.
    replicate : int
        Which of the seed's independent cohorts to make. It is that replicate of a `study`.
    device : {"auto", "cpu", "gpu"}
        Where to compute. "auto" takes a GPU if JAX has one and the cohort is large.

    Returns
    -------
    Cohort
        Ready for `fit`. `to_frame()` gives its rows.

    Examples
    --------
    >>> model = jg.OU(first_visit="condition", measurement_error=False)
    >>> params = {"alpha": 6, "beta": -0.8, "log_sigma": 0.7, "sd(beta)": 0.7}
    >>> jg.simulate(model, jg.Design(60, range(13), "months"), params, seed=1)
    Cohort(z by age in months: 60 children, 780 visits)
    """
    return Simulator.of(source, design, params, device, effect).draw(seed, replicate).cohort


class Draw(NamedTuple):
    """A simulated cohort, the true values behind it, and what their labels mean."""

    cohort: Cohort
    truth: dict[str, float]
    spec: Specification


class _Replicate(NamedTuple):
    """What all the pieces of one cohort share."""

    population: Population
    truth: dict[str, float]
    villages: Villages
    growing: np.random.Generator
    leaving: np.random.Generator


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
    effect: Effect | None = None
    notes: Sequence[str] = ()
    """What was assumed of the design's ages."""
    _made: dict[float, Population] = field(default_factory=dict, init=False, repr=False)
    """With `params` in place: by an estimate's draw, or by a model's age of entry."""

    @classmethod
    def of(
        cls,
        source: Model | Estimate,
        design: Design | Cohort | None = None,
        params: Mapping[str, float] | None = None,
        device: str = "auto",
        effect: Effect | None = None,
    ) -> "Simulator":
        """From the arguments of `simulate`."""
        design = Design.like(design) if isinstance(design, Cohort) else design
        if not (design is None or isinstance(design, Design)):
            raise JaxgrowthError(f"Expected a Design second, but got {type(design).__name__}.")
        if not (effect is None or isinstance(effect, Effect)):
            raise JaxgrowthError(f"effect is an Effect, as in Effect(0.2, at=24), not {effect!r}.")
        values = {} if params is None else dict(params)
        for label, value in values.items():
            if not isinstance(value, int | float | np.number):
                raise ModelError(f"The parameter {label} must be a number, not {value!r}.")
        require_number(CLUSTER_SD, values.get(CLUSTER_SD, 0), 0, ends=True)
        if isinstance(source, Model):
            if design is None or not values:
                raise JaxgrowthError("A model needs both: simulate(model, design, params).")
            design = effect.with_arms(design) if effect else design
            model = resolve(source, values).described_by(values)
            design = several.for_outcomes(design, model.joint_outcomes, bool(effect))
            return replace(cls._of_model(model, design, values, device), effect=effect)
        if not hasattr(source, "populations"):
            raise ModelError(f"Expected a model or a fit first, but got {type(source).__name__}.")
        conditioned = source.spec.model.first_visit_rule.conditioned
        design = design or Design.like(source.data.cohort, first_visits=conditioned)
        if design.sets_first_values:
            populations = source.fitted_populations(POSTERIOR_DRAWS)
        else:
            populations = source.populations(POSTERIOR_DRAWS)
        if design.entry is not None:
            raise JaxgrowthError("A fit keeps its own age of entry. Leave `entry` out.")
        design = effect.with_arms(design) if effect else design
        spec, fitted = populations[0].spec, _values(populations[0])
        design = several.for_outcomes(design, spec.model.joint_outcomes, bool(effect))
        changed = [label for label, value in values.items() if value != fitted.get(label, value)]
        pilots.require_levels(spec, design, changed)
        notes = pilots.check_ages(spec, design)
        return cls(spec.model, design, values, populations, device, effect=effect, notes=notes)

    @classmethod
    def _of_model(
        cls, model: Model, design: Design, params: dict[str, float], device: str
    ) -> "Simulator":
        if model.lacks_start(params):
            # Its start is then the reference population's. For children who are all measured
            # exactly at entry, that is just their first value.
            at_entry = design.enrols_at_one_age and not model.measurement_error
            is_open = design.sets_first_values or model.first_visit_rule.leaves_entry_open
            if is_open and design.entry is not None:
                raise JaxgrowthError(
                    "These children begin at their first visit. Leave `entry` out."
                )
            if is_open or (at_entry and design.entry is None):
                model = replace(model, first_visit="condition")
                if not design.sets_first_values:
                    design = replace(design, start=REFERENCE_START)
        if design.template and design.first_visits:
            model = model.suited_to(design.template)[0]
        elif model.first_visit_rule == RULES["model"]:
            model = model.modelled
        return cls(model, design, params, (), device, notes=_entry_notes(model, design, params))

    @property
    def true_model(self) -> Model:
        """The model whose likelihood the cohorts have. It says nothing of imposed first values."""
        if self.design.sets_first_values and not self.model.first_visit_rule.conditioned:
            return replace(self.model, first_visit="given")
        return self.model

    def draw(self, seed: int, replicate: int) -> Draw:
        """One cohort. Replicates of one seed are independent."""
        require_count("replicate", replicate, 0)
        return self.draws(seed, [replicate])[0]

    def draws(self, seed: int, replicates: Sequence[int]) -> list[Draw]:
        """Several cohorts at once, each just as it would be alone."""
        require_count("seed", seed, 0)
        # With a stream for each purpose, scenarios that differ in one respect share the rest.
        seeds = (np.random.SeedSequence(seed, spawn_key=(k,)).spawn(5) for k in replicates)
        choosing, planning, *streams = zip(*(map(np.random.default_rng, own) for own in seeds))
        schedules = list(map(self._planner.plans, planning))
        leading = self._planner.encoded(list(map(next, schedules)))
        begun = list(map(self._begin, leading, choosing, *streams))
        return list(map(self._finish, begun, self._grow(begun, leading), schedules))

    def _begin(self, plan: Plan, *streams: np.random.Generator) -> _Replicate:
        choosing, growing, leaving, sharing = streams
        truth = self._truth(population := self._population(plan, choosing))
        villages = Villages.of(self.design, truth.get(CLUSTER_SD, 0.0), sharing)
        return _Replicate(population, truth, villages, growing, leaving)

    def _grow(self, replicates: Sequence[_Replicate], plans: Sequence[Plan]) -> list[Cohort]:
        """One piece of each replicate. Those of one population are drawn together."""
        children, shifts, alike = [], [], defaultdict(list)
        for k, (own, plan) in enumerate(zip(replicates, plans)):
            first = self._first_values(own.population, plan, own.growing)
            children.append(self._children(own.population, plan))
            shifts.append(own.villages.shifts(children[k], plan.schedule, first))
            alike[id(own.population)].append(k)
        cohorts, design = [plan.schedule for plan in plans], self.design
        outcomes = self.model.joint_outcomes
        for same in alike.values():
            given = zip(*((children[k], shifts[k].first, replicates[k].growing) for k in same))
            for k, values in zip(same, draw_together(*given)):
                values = shifts[k].added(values, schedule := cohorts[k])
                if self.effect:
                    values += self.effect.shifts(schedule)
                if outcomes:
                    values[np.isnan(several.planned(schedule, outcomes))] = np.nan
                columns = zip(outcomes or [design.outcome], np.atleast_2d(values))
                grown = replace(schedule, visits=schedule.visits.assign(**dict(columns)))
                cohorts[k] = design.after_dropout(grown, replicates[k].leaving)
        return cohorts

    def _finish(self, own: _Replicate, cohort: Cohort, later: Iterator[Plan]) -> Draw:
        design, truth = self.design, own.truth
        if not design.is_one_piece:
            pieces = (self._grow([own], [plan])[0] for plan in later)
            cohort = _join(cohort, pieces, design.planned_visits)
        sources = design.template.sources if design.template else ()
        cohort = replace(cohort, notes=("These data are simulated.", *self.notes), sources=sources)
        if own.villages.level_sd and not design.cluster:  # it is then part of a child's own level
            truth = {k: value for k, value in truth.items() if not k.startswith(("sd(", "cor("))}
        return Draw(as_joint(cohort, self.model.joint_outcomes), truth, own.population.spec)

    def _children(self, population: Population, plan: Plan) -> Children:
        schedule, encoded = plan.schedule, plan.encoded
        visits = Visits(encoded.features, schedule.values, schedule.offsets, population.spec.entry)
        return Children(population, encoded.covariates, visits, self.device)

    def _first_values(self, population: Population, plan: Plan, rng: np.random.Generator) -> Any:
        first = self.design.first_values(plan.schedule, rng)
        if first is not None and (outcomes := self.model.joint_outcomes):
            if self._moved:
                raise JaxgrowthError(
                    f"Copied first values of several outcomes cannot follow {self._moved[0]}'s "
                    "effects. Give the design first_visits=False."
                )
            return several.planned(plan.schedule, outcomes)[:, plan.schedule.first]
        if first is None or not self._moved:
            return first
        given = population, plan.modelled, self._moved, self.device
        return first + first_values.modelled_differences(*given)

    def _truth(self, population: Population) -> dict[str, float]:
        truth = _values(population)
        if (icc := self.design.icc) is not None:
            truth[CLUSTER_SD] = float(np.sqrt(icc / (1 - icc) * self._variance)) if icc else 0.0
        elif CLUSTER_SD in self.params:
            truth[CLUSTER_SD] = float(self.params[CLUSTER_SD])
        if self.effect:
            replaced = self._of_arms(truth, population.spec)
            truth = {label: value for label, value in truth.items() if label not in replaced}
        return truth

    def _of_arms(self, labels: Iterable[str], spec: Specification) -> list[str]:
        """The parameters whose place the effect takes."""
        column = self.effect and self.effect.column
        return [label for label in labels if column in first_values.columns_behind([label], spec)]

    @cached_property
    def _variance(self) -> float:
        """Of a visit about its expected value, within a cluster, on average over the visits.

        It is half the mean squared difference between twins on one schedule. There are 20,000 or so
        pairs, whatever the design's size, which give it within about 1%.
        """
        design, rng = self.design, np.random.default_rng(0)
        size = min(_PROBE_CHILDREN, _PROBE_VISITS * design.n_children // design.planned_visits)
        design = replace(design, n_children=max(size, design.clusters or 1))
        probe, squares = replace(self, design=design), []
        (plan,) = probe._planner.encoded([next(probe._planner.plans(rng))])
        for _ in range(_PROBES):
            population, twins = probe._population(plan, rng), []
            for _ in range(2):
                first = probe._first_values(population, plan, rng)
                first = None if first is None else rng.permutation(first.T).T
                twins.append(draw_outcomes(probe._children(population, plan), first, rng))
            squares.append(np.mean(np.atleast_2d(np.subtract(*twins))[0] ** 2) / 2)
        return float(np.mean(squares))

    @cached_property
    def _planner(self) -> Planner:
        fitted = self.populations[0].spec.encodings if self.populations else None
        arm = self.effect.column if self.effect else None
        return Planner(self.model, self._levelled(), arm, fitted)

    @cached_property
    def _moved(self) -> list[str]:
        """The columns by which imposed first values are made to differ as the model says.

        Copied values already suit an estimate, but for what was changed or is drawn afresh.
        """
        if self.model.lacks_start(self.params) and self.model.first_visit_rule.leaves_entry_open:
            return []  # the model says nothing of first visits
        columns = self.model.all_columns()
        if not (self.populations and self.design.first_visits):
            return columns
        asked = first_values.columns_behind([*self.params, *self.tested], self.populations[0].spec)
        return [name for name in columns if name in {*asked, *self.design.drawn_columns}]

    def _levelled(self) -> Design:
        """The design, less its copied first values' own differences by the `_moved` columns."""
        design = self.design
        if not (design.template and design.first_visits) or self.model.joint_outcomes:
            return design
        moved = dict.fromkeys([*self._moved, *([self.effect.column] if self.effect else [])])
        if not (copied := [name for name in moved if name not in design.drawn_columns]):
            return design
        return replace(design, template=first_values.without_differences(design.template, copied))

    def mean_value(self, label: str) -> float:
        """A parameter's mean over an estimate's populations."""
        return float(np.mean([_values(population)[label] for population in self.populations]))

    def _population(self, plan: Plan, rng: np.random.Generator) -> Population:
        values = {label: value for label, value in self.params.items() if label != CLUSTER_SD}
        if self.populations:
            k = int(rng.integers(len(self.populations)))
            population = self.populations[k]
            if values and k not in self._made:
                self._made[k] = _with_values(population.spec, _values(population) | values)
            return self._made.get(k, population)
        design, schedule, encodings = self.design, plan.schedule, plan.encoded.encodings
        entry = entry_day(schedule.days[schedule.first])
        if design.entry is not None:
            entry = design.entry * DAYS_PER_UNIT[design.age_unit]
        if not ((kept := self._made.get(entry)) and kept.spec.encodings is encodings):
            names = design.outcome, design.age_unit
            spec = Specification(self.model, encodings, *names, (0.0, np.inf), entry)
            if self.model.lacks_start(values) and spec.layout.has_start:
                values |= dict.fromkeys(filter(is_of_start, spec.parameters.labels), 0.0)
                values["start"], values["sd(start)"] = REFERENCE_START
            if self.effect:
                values = dict.fromkeys(self._of_arms(spec.parameters.labels, spec), 0.0) | values
            kept = self._made[entry] = _with_values(spec, values)
        return kept


def _entry_notes(model: Model, design: Design, params: Mapping[str, float]) -> tuple[str, ...]:
    """Bare values do not say which age they describe, as a fit does."""
    youngest, unit = design.age_range[0], design.age_unit
    is_late = youngest * DAYS_PER_UNIT[unit] > ENTRY_DAYS and design.entry is None
    if design.template or not (is_late and any(map(is_of_start, params))):
        return ()
    return (
        f"The model's start is taken to describe {youngest:g} {unit}. If it describes a younger "
        "age, give that as the design's `entry`, or simulate from the fit itself.",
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

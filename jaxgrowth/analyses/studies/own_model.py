"""The default analysis, which is the model that was simulated, and the truth behind any fit."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from jaxgrowth.analyses.simulation.simulator import Draw
from jaxgrowth.analyses.simulation.together import encode_together
from jaxgrowth.analyses.studies.fingerprint import fingerprint
from jaxgrowth.analyses.studies.methods import Method
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.errors import JaxgrowthError
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.models.base import Model
from jaxgrowth.models.first_visit import ENTRY_DAYS, is_of_start
from jaxgrowth.models.specification import Bound, Specification, bind, specify, usable


@dataclass(frozen=True, eq=False)
class OwnModel(Method):
    """A model that keeps the simulation's knots, centres, reference levels and age of entry.

    Were these learnt anew from each replicate, the same label would be another quantity.
    """

    analysis: Model

    @classmethod
    def of(cls, model: Model, source: Any, **options: Any) -> "OwnModel":
        """Fitted as `source` was, if that is a Fit. The `options` are those of Method."""
        if isinstance(source, Fit):
            return cls(model, integration=source.integration, reml=source.reml, **options)
        integration = "quadrature" if model.has_exact_likelihood else "laplace"
        return cls(model, integration=integration, **options)

    def fits(self, draws: Sequence[Draw], device: str) -> list[Fit | JaxgrowthError]:
        """Where a design lacks a level, or the ages that a spline needs, they are learnt anew."""
        bounds = _as_simulated(self.analysis, draws)
        tasks = [(bound, bound.cohort) for bound in bounds.values()]
        fits = {k: x for k, x in zip(bounds, self.fitted(tasks, device)) if isinstance(x, Fit)}
        rest = [k for k in range(len(draws)) if k not in fits]
        found = fits | dict(zip(rest, super().fits([draws[k] for k in rest], device)))
        return [found[k] for k in range(len(draws))]

    def task(self, draw: Draw) -> tuple[Any, Cohort]:
        try:
            return _from_its_entry(bind(self.analysis, draw.cohort).spec, draw), draw.cohort
        except JaxgrowthError:
            return self.analysis, draw.cohort  # whose fit gives the reason


def _from_its_entry(spec: Specification, draw: Draw) -> Specification:
    """Unless visits begin long after the simulated entry, and so say nothing of the start."""
    is_late = spec.entry_day > draw.spec.entry_day + ENTRY_DAYS
    return spec if is_late else replace(spec, entry_day=draw.spec.entry_day)


def _as_simulated(analysis: Model, draws: Sequence[Draw]) -> dict[int, Bound]:
    """By position, the replicates that the simulation's encodings suit, encoded together."""
    alike: dict[tuple, list] = defaultdict(list)
    for k, draw in enumerate(draws):
        with suppress(JaxgrowthError):
            model = analysis.suited_to(draw.cohort)[0]
            kind = id(draw.spec.encodings), model.first_visit
            alike[kind].append((k, model, usable(model, draw.cohort)[0]))
    bounds: dict[int, Bound] = {}
    specs: dict[tuple, Specification] = {}  # one of each, since laying a model out is slow
    groups = list(filter(None, alike.values()))
    for same in groups:
        positions, (model, *_), cohorts = zip(*same)
        try:
            found = encode_together(model, cohorts, draws[positions[0]].spec.encodings)
            for k, cohort, encoded in zip(positions, cohorts, found):
                spec = _from_its_entry(specify(model, encoded.encodings, cohort), draws[k])
                key = id(spec.encodings), model.first_visit, spec.entry_day, spec.age_range
                bounds[k] = bind(specs.setdefault(key, spec), draws[k].cohort, encoded)
        except JaxgrowthError:  # so that one replicate's fault is not the others'
            groups += [[one] for one in same if len(same) > 1]
    return bounds


def in_words(model: Model) -> str:
    error = f"{model.errors_in_words}, and " * bool(model.error_parameters)
    return f"{model.describe()}, with {error}the first visit {model.first_visit_rule.words}"


def truth_under(spec: Specification, draw: Draw) -> dict[str, float]:
    """The simulated values of those labels that mean the same in a fit with this `spec`."""
    if spec.model.time_scale != draw.spec.model.time_scale:
        return {}
    recoded = _recoded(spec, draw.spec)
    moved = {label for label in draw.truth if any(factor in label for factor in recoded)}
    if moved:  # and so are the terms that they are measured from
        moved |= {"Intercept", *(part for label in moved for part in label.split(":"))}
    if spec.entry_day != draw.spec.entry_day:
        moved |= set(filter(is_of_start, draw.truth))
    return {label: value for label, value in draw.truth.items() if label not in moved}


def _recoded(one: Specification, other: Specification) -> list[str]:
    """The factors that both have, with another reference level or other knots or centres."""
    if one.encodings is other.encodings:
        return []
    first, second = _codings(one), _codings(other)
    return [factor for factor, coding in first.items() if second.get(factor, coding) != coding]


def _codings(spec: Specification) -> dict[str, Any]:
    codings: dict[str, Any] = {}
    for encoding in spec.encodings.values():
        codings |= {factor: levels[0] for factor, levels in encoding.levels.items()}
        codings |= {factor: fingerprint(state) for factor, state in encoding.state.items()}
    return codings

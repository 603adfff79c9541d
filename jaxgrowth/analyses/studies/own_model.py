"""The default analysis, which is the model that was simulated, and the truth behind any fit."""

from dataclasses import dataclass, replace
from typing import Any

from jaxgrowth.analyses.simulation.simulator import Draw
from jaxgrowth.analyses.studies.fingerprint import fingerprint
from jaxgrowth.analyses.studies.methods import Method
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.errors import JaxgrowthError
from jaxgrowth.inference.maximum_likelihood.identifiability import check_design
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.models.base import Model
from jaxgrowth.models.first_visit import ENTRY_DAYS, is_of_start
from jaxgrowth.models.specification import Specification, bind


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

    def task(self, draw: Draw) -> tuple[Any, Cohort]:
        return self._model_for(draw), draw.cohort

    def _model_for(self, draw: Draw) -> Model | Specification:
        try:
            spec = bind(self.analysis, draw.cohort).spec
        except JaxgrowthError:
            return self.analysis  # whose fit gives the reason
        # Visits that begin long after the simulated entry say nothing of the start.
        if spec.entry_day <= draw.spec.entry_day + ENTRY_DAYS:
            spec = replace(spec, entry_day=draw.spec.entry_day)
        if not _recoded(spec, draw.spec):
            return spec
        exact = replace(spec, encodings=draw.spec.encodings)
        try:
            check_design(bind(exact, draw.cohort))
        except JaxgrowthError:  # the design lacks a level, or the ages that a spline needs
            return spec
        return exact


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
    first, second = _codings(one), _codings(other)
    return [factor for factor, coding in first.items() if second.get(factor, coding) != coding]


def _codings(spec: Specification) -> dict[str, Any]:
    codings: dict[str, Any] = {}
    for encoding in spec.encodings.values():
        codings |= {factor: levels[0] for factor, levels in encoding.levels.items()}
        codings |= {factor: fingerprint(state) for factor, state in encoding.state.items()}
    return codings

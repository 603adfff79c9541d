"""From a method as the user names it to an Analysis."""

from typing import Any

from jaxgrowth.analyses.simulation.design import Design
from jaxgrowth.analyses.simulation.effect import Effect
from jaxgrowth.analyses.studies.estimand.models import MODEL_METHODS, EffectMethod
from jaxgrowth.analyses.studies.estimand.target import Estimand
from jaxgrowth.analyses.studies.estimand.velocities import VelocityTest
from jaxgrowth.analyses.studies.estimand.visits import VISIT_METHODS, VisitMethod
from jaxgrowth.analyses.studies.methods import Analysis, Method, VelocityMethod
from jaxgrowth.analyses.velocity.metrics import METRICS
from jaxgrowth.errors import require_choice

BUILT_IN = (*VISIT_METHODS, *MODEL_METHODS, *METRICS)


def analysis_of(item: Any, design: Design, effect: Effect | None) -> Analysis:
    """Under an `effect`, every method is turned to its estimand."""
    if isinstance(item, str):
        return _built_in(item, design, effect)
    analysis = item if isinstance(item, Analysis) else Method(item)
    if effect and isinstance(analysis, VelocityMethod):
        return VelocityTest(analysis, effect.column)
    if effect and isinstance(analysis, Method):
        return EffectMethod.of(analysis, Estimand.of(design, effect))
    return analysis


def usual_method(design: Design, effect: Effect | None) -> str:
    """ANCOVA assumes little and suits any truth, but it needs a baseline."""
    return "ancova" if Estimand.of(design, effect).has_baseline else "last_visit"


def _built_in(name: str, design: Design, effect: Effect | None) -> Analysis:
    require_choice("method", name, BUILT_IN)
    if name in METRICS and not effect:
        return VelocityMethod(name, " + ".join(f"`{group}`" for group in design.groups) or "1")
    estimand = Estimand.of(design, effect)
    if name in METRICS:
        return VelocityTest.of(name, estimand, design)
    if name in VISIT_METHODS:
        return VisitMethod(name, estimand)
    return EffectMethod(MODEL_METHODS[name](len(estimand.rounds)), estimand=estimand)

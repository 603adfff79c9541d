"""Any model as an estimator of the difference between arms at an age."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from itertools import pairwise
from typing import Any

import numpy as np

from jaxgrowth.analyses.epidemiology.contrast import contrast
from jaxgrowth.analyses.simulation.simulator import Draw
from jaxgrowth.analyses.studies.estimand.target import EFFECT, Estimand, is_effect, terms_for
from jaxgrowth.analyses.studies.methods import COLUMNS, Answer, Method
from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort
from jaxgrowth.errors import JaxgrowthError
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.models.base import Model
from jaxgrowth.models.default import USUAL_DEGREE
from jaxgrowth.models.lmm import LMM, polynomial_formula
from jaxgrowth.models.sde.growth import GrowthSDE
from jaxgrowth.models.sde.ou import OU
from jaxgrowth.models.sde.polynomial import PolynomialSDE

MODEL_METHODS: dict[str, Callable[[int], Model]] = {
    "growth": lambda rounds: GrowthSDE(),
    "sde": lambda rounds: PolynomialSDE(int(np.clip(rounds - 2, 0, USUAL_DEGREE))),
    "ou": lambda rounds: OU(),
    "lmm": lambda rounds: LMM(
        polynomial_formula(min(rounds - 1, USUAL_DEGREE)), "1 + t" if rounds > 2 else "1"
    ),
}
"""Each kind of model, as rich as a number of rounds of visits allows."""
_ARM = "_arm{}"  # an added column


@dataclass(frozen=True, eq=False)
class EffectMethod(Method):
    """A Method whose fit gives its `contrast` between the arms, in place of its parameters.

    A model that does not name the arms is given terms for them, which are zero until the start.
    """

    _: KW_ONLY
    estimand: Estimand

    @classmethod
    def of(cls, method: Method, estimand: Estimand) -> "EffectMethod":
        return cls(**{f.name: getattr(method, f.name) for f in fields(Method)}, estimand=estimand)

    def columns(self) -> list[str]:
        return [*super().columns(), self.estimand.column]

    def task(self, draw: Draw) -> tuple[Any, Cohort]:
        model, cohort, estimand = self.analysis, draw.cohort, self.estimand
        read = super().columns()
        if not isinstance(model, Model) or estimand.column in read:
            return model, cohort
        try:
            arms = estimand.arms(cohort)
        except JaxgrowthError:
            return model, cohort  # whose contrast gives the reason
        # Centred, the arms' terms cannot make up for a mean curve that fits badly.
        centred = (arms - arms.mean()).to_numpy()[cohort.child].T
        added = {_ARM.format(k): values for k, values in enumerate(centred)}
        scale = DAYS_PER_UNIT[cohort.age_unit] / model.time_scale
        shapes = _ramps(estimand, scale) if model.has_linear_mean else _pushes(estimand, scale)
        by_visit = [f"I({name} * {shape})" for name in added for shape in shapes]
        by_child = [f"`{name}`" for name in estimand.strata if name not in read]
        by_child += [] if estimand.has_baseline else list(added)
        cohort = replace(cohort, visits=cohort.visits.assign(**added))
        return model.with_terms(cohort, by_visit, by_child), cohort

    def of_function(self, result: Any, level: float) -> Answer:
        answer = super().of_function(result, level)
        return answer._replace(terms=(EFFECT,)) if answer.terms == ("estimate",) else answer

    def of_fit(self, fit: Fit, level: float) -> Answer:
        asked = self.terms.values() if isinstance(self.terms, Mapping) else [EFFECT]
        answer = Answer((), np.empty((0, len(COLUMNS))), "", fit.on_boundary, fit.spec)
        if not all(map(is_effect, asked)):
            answer = super().of_fit(fit, level)
        return answer.joined(self._contrast(fit, level)) if any(map(is_effect, asked)) else answer

    def _contrast(self, fit: Fit, level: float) -> Answer:
        estimand, cohort = self.estimand, fit.data.cohort
        terms, age = list(estimand.arms(cohort)), min(estimand.at, cohort.ages.max())
        added = [_ARM.format(k) for k in range(len(terms))]
        columns = added if added[0] in cohort.visits else [estimand.column]
        tables = [contrast(fit, column, [age], level=level) for column in columns]
        values = np.vstack([table[COLUMNS].to_numpy(float) for table in tables])
        if not np.isfinite(values).all():
            raise JaxgrowthError(f"The fit gives no difference between the arms at {age:g}.")
        return Answer(
            tuple(terms if columns is added else terms_for([*tables[0]["level"]])), values
        )


def _later_rounds(estimand: Estimand) -> tuple[float, np.ndarray]:
    """The age from which arms may part, or else the first round, and the rounds after it."""
    rounds = np.array(estimand.rounds)
    if not estimand.has_baseline:
        return rounds[0], rounds[1:]
    baseline = rounds[rounds <= estimand.start + estimand.slack]
    return estimand.start, rounds[rounds > max(estimand.start, _closest(baseline, estimand.start))]


def _closest(ages: np.ndarray, age: float) -> float:
    return float(ages[np.argmin(np.abs(ages - age))])


def _ramps(estimand: Estimand, scale: float) -> list[str]:
    """For a mean: a broken line, which bends at the first round, half way, the age and the end."""
    start, rounds = _later_rounds(estimand)
    if not len(rounds):
        return []
    ages = [start, (start + estimand.at) / 2, estimand.at, rounds[-1]]
    knots = (scale * np.unique([start, *(_closest(rounds, age) for age in ages)])).tolist()
    return [f"clip((t - {a:.8g}) / {b - a:.8g}, 0, 1)" for a, b in pairwise(knots)]


def _pushes(estimand: Estimand, scale: float) -> list[str]:
    """For a drift: a push from the start, its change with age, and another beyond the age.

    A visit's input acts until the next, so each begins half way to the round before.
    """
    start, later = _later_rounds(estimand)
    rounds = np.array(estimand.rounds)

    def from_round(age: float) -> str:
        k = int(np.searchsorted(rounds, age))
        return f"(t > {scale * (rounds[k - 1] + age) / 2:.8g})" if k else "1"

    if not len(later):
        return []
    at, before = _closest(later, estimand.at), rounds[np.searchsorted(rounds, later[0]) - 1]
    shapes = [from_round(before)] * estimand.has_baseline
    if at > later[0]:
        shapes.append(f"clip(t - {scale * start:.8g}, 0, {scale * (at - start):.8g})")
    return shapes + [from_round(at)] * bool(at < later[-1])

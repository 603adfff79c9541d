"""A design's visits, with a model's formulas worked out on them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from jaxgrowth.analyses.simulation import pilots
from jaxgrowth.analyses.simulation.design import Design
from jaxgrowth.analyses.simulation.together import encode_together
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.models.base import Encodings, Model
from jaxgrowth.models.specification import usable


class Plan(NamedTuple):
    """Visits that await their outcomes."""

    schedule: Cohort
    modelled: Cohort
    """As the model sees it: under an effect, with every child untreated."""
    encoded: Any
    """An Encoded, or None while it waits to be encoded with other replicates'."""


@dataclass(eq=False)
class Planner:
    """Formulas cost more than the rest of a replicate, so what cannot change is remembered."""

    model: Model
    design: Design
    arm: str | None
    """The column of any effect."""
    fitted: Encodings | None
    """An estimate's."""
    _learned: Encodings | None = None
    _same_plan: Plan | None = None
    _same_children: Any = None
    """Their Encoded, where only their ages change."""

    @property
    def _settled(self) -> Encodings | None:
        """The encodings of every replicate, if none has anything of its own to learn."""
        return self._learned if self.fitted is None else self.fitted

    def plans(self, rng: np.random.Generator) -> Iterator[Plan]:
        """The pieces of one replicate. If it has only one, pass that through `encoded`."""
        if self._same_plan:
            yield self._same_plan
            return
        design, model, columns = self.design, self.model, self.model.all_columns()
        pilots.require_columns(model, design)
        settled = self._settled
        known = settled or {}
        for planned in design.schedules(rng, columns):
            if self.fitted is not None:
                groups = design.groups.keys() & set(columns) - {self.arm}
                planned = pilots.as_fitted(planned, groups, known)
            if self._same_children:
                encoded = self._same_children._replace(features=[planned.days / model.time_scale])
                yield Plan(planned, self._untreated(planned, encoded.encodings), encoded)
                continue
            schedule, audit = usable(model.modelled, planned)
            schedule = replace(schedule, audit=audit)
            if self.arm in columns and not known:
                known = model.encode(schedule, known).encodings
            modelled = self._untreated(schedule, known)
            if settled is not None and design.is_one_piece:
                yield Plan(schedule, modelled, None)
                continue
            plan = Plan(schedule, modelled, model.encode(modelled, known))
            known = plan.encoded.encodings
            self._remember(plan)
            yield plan

    def encoded(self, plans: list[Plan]) -> list[Plan]:
        """With those that wait all encoded at once."""
        waiting = [k for k, plan in enumerate(plans) if plan.encoded is None]
        cohorts, known = [plans[k].modelled for k in waiting], cast(Encodings, self._settled)
        for k, encoded in zip(waiting, encode_together(self.model, cohorts, known)):
            plans[k] = plans[k]._replace(encoded=encoded)
            self._remember(plans[k])
        return plans

    def _remember(self, plan: Plan) -> None:
        design, encoded = self.design, plan.encoded
        if design.fixes_visits:
            self._same_plan = plan
        elif design.fixes_children and len(encoded.features) == 1:  # model time alone
            self._same_children = encoded
        elif self._settled is None and pilots.are_settled(encoded.encodings, design):
            self._learned = encoded.encodings

    def _untreated(self, schedule: Cohort, encodings: Encodings) -> Cohort:
        if self.arm and self.arm in self.model.all_columns():
            return pilots.untreated(schedule, self.arm, encodings)
        return schedule

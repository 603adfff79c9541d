"""An estimate on another design than its own: matching their columns, levels and ages."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.analyses.simulation.design import Design
from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort
from jaxgrowth.errors import ModelError
from jaxgrowth.inference.results.support import MARGIN
from jaxgrowth.models.base import Encodings, Model
from jaxgrowth.models.formulas.syntax import parse
from jaxgrowth.models.specification import Specification


def require_columns(model: Model, design: Design) -> None:
    """A copied cohort has its own columns. A planned one has only those that it draws."""
    made = {"id", design.age, design.outcome, *design.drawn_columns}
    lacking = [x for x in model.all_columns() if x not in made]
    if lacking and not design.template:
        raise ModelError(
            f"The model reads {lacking[0]}, but the design has no column {lacking[0]!r}. Add it to "
            "the design's groups, covariates or inputs, or name it as the effect's column."
        )


def require_levels(spec: Specification, design: Design, changed: Collection[str]) -> None:
    """Refuse to change the effect of a level that no simulated child would have."""
    for encoding in spec.encodings.values():
        for name in design.groups.keys() & encoding.levels.keys():
            for level in set(encoding.levels[name]) - set(design.groups[name]):
                if lost := [label for label in changed if f"{name}[T.{level}]" in label]:
                    raise ModelError(
                        f"{lost[0]} would not be in the data, since the design's group {name!r} "
                        f"has no level {level!r}."
                    )


def check_ages(spec: Specification, design: Design) -> tuple[str, ...]:
    """Refuse a design that would move the estimate's ages, and note one that goes beyond them."""
    unit = design.age_unit
    if design.age in spec.model.visit_columns() and unit != spec.age_unit:
        raise ModelError(
            f"The fit's formula reads {design.age} in {spec.age_unit}. Give the design that unit."
        )
    low, high = np.multiply(spec.age_range, DAYS_PER_UNIT[spec.age_unit] / DAYS_PER_UNIT[unit])
    (youngest, oldest), margin = design.age_range, MARGIN * (high - low)
    # An SDE runs forward only, so a younger child would be given the distribution at entry.
    if youngest < low - margin and spec.model.has_slice_density and not design.sets_first_values:
        raise ModelError(
            f"The fit describes children from {low:.3g} {unit}, and says nothing of a first visit "
            f"at {youngest:g}. Begin later, or give the design a `start` for its first values."
        )
    if low - margin <= youngest and oldest <= high + margin:
        return ()
    return (f"The fit saw ages of {low:.3g} to {high:.3g} {unit}. Beyond them it is extrapolated.",)


def as_fitted(planned: Cohort, groups: Collection[str], encodings: Encodings) -> Cohort:
    """`groups` such as 0 and 1 become numbers, where the estimate's column held numbers."""
    text = {name for encoding in encodings.values() for name in encoding.levels}
    numbers = {}
    for name in set(groups) - text:
        column = planned.visits[name]
        levels = pd.to_numeric(column.cat.categories, errors="coerce")
        if not levels.hasnans:
            numbers[name] = levels.to_numpy()[column.cat.codes]
    return replace(planned, visits=planned.visits.assign(**numbers)) if numbers else planned


def are_settled(encodings: Encodings, design: Design) -> bool:
    """Whether every replicate would learn these: no knots or centres, and only groups' levels."""
    by_factor = (
        parse(encoding.formula).reads[factor]
        for encoding in encodings.values()
        for factor in encoding.levels
    )
    is_learnt = design.inputs or any(encoding.state for encoding in encodings.values())
    return design.fixes_children and not is_learnt and all(x <= {*design.groups} for x in by_factor)


def untreated(schedule: Cohort, column: str, encodings: Encodings) -> Cohort:
    """With every child in the first arm of `column`, or if the model lacks that in its own."""
    first = pd.Categorical(schedule.column(column)).categories[0]
    visits = schedule.visits.assign(**{column: _control(first, column, encodings)})
    return replace(schedule, visits=visits)


def _control(first: Any, column: str, encodings: Mapping[str, Any]) -> Any:
    for encoding in encodings.values():
        reads = parse(encoding.formula, encoding.python_logic).reads
        for factor, levels in encoding.levels.items():
            if reads.get(factor) == {column}:
                return next((level for level in levels if str(level) == str(first)), levels[0])
        if column in reads:  # as a number
            return np.nan_to_num(pd.to_numeric(first, errors="coerce"))
    return first

"""A treatment's benefit, stated in the outcome's units at an age."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np
import pandas as pd

from jaxgrowth.analyses.simulation.design import Design
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.errors import JaxgrowthError, require_choice, require_number

ARMS = ("control", "treated")
SHAPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "linear": lambda u: u,
    "early": lambda u: np.expm1(-3 * u) / np.expm1(-3),
    "late": np.square,
    "immediate": np.ceil,
}


@dataclass(frozen=True)
class Effect:
    """A treatment's benefit, in the outcome's units at an age.

    Groups after the first equal it until the age `start`, and are `size` higher from the age `at`.
    This takes the place of any difference that the model or the pilot has between those arms.

    Parameters
    ----------
    size : float
        The full benefit.
    at : float
        The age by which it has built, in the design's unit. Every method estimates it there.
    start : float
        The age at which it begins to build.
    column : str
        The design's group of arms. A design that lacks it gets "control" and "treated" in equal
        numbers, and a copied cohort that has it keeps its own.
    shape : {"linear", "early", "late", "immediate"}
        How the benefit builds. With `u` the share of the time from `start` to `at`, it is `size`
        times `u`, `(1 - exp(-3u)) / (1 - exp(-3))`, `u²` or 1.

    Examples
    --------
    >>> jg.Effect(0.2, at=18, start=6).difference([6, 12, 18, 24])
    array([0. , 0.1, 0.2, 0.2])
    """

    size: float
    at: float
    start: float = 0.0
    column: str = "arm"
    _: KW_ONLY
    shape: str = "linear"

    def __post_init__(self) -> None:
        start = require_number("The effect's start", self.start, 0, ends=True)
        at = require_number("The effect's age `at`, which follows its start,", self.at, start)
        size = require_number("The effect's size", self.size)
        for name, value in {"size": size, "at": at, "start": start}.items():
            object.__setattr__(self, name, value)
        require_choice("shape", self.shape, SHAPES)
        if not isinstance(self.column, str):
            raise JaxgrowthError(f"The effect's column is a name, not {self.column!r}.")

    def difference(self, ages: np.ndarray | float) -> np.ndarray:
        """A treated group's mean, less the first group's.

        Parameters
        ----------
        ages : float or array
            In the design's unit.

        Returns
        -------
        array
            The true benefit at each.
        """
        progress = np.clip((np.asarray(ages, float) - self.start) / (self.at - self.start), 0, 1)
        return self.size * SHAPES[self.shape](progress)

    def shifts(self, schedule: Cohort) -> np.ndarray:
        """What it adds to each visit."""
        treated = pd.Categorical(schedule.column(self.column)).codes > 0
        return treated * self.difference(schedule.ages)

    def with_arms(self, design: Design) -> Design:
        """`design`, with two or more arms in `column`."""
        name, copied = self.column, design.template
        if name in design.covariates or name in design.inputs:
            raise JaxgrowthError(f"An effect is on groups, and {name!r} is not among the design's.")
        if name not in design.groups and copied and name in copied.visits:
            copied.traits([name], "An effect is on arms, each child in one.")
            if isinstance((arms := copied.column(name)).dtype, pd.CategoricalDtype):
                visits = copied.visits.assign(**{name: arms.cat.remove_unused_categories()})
                copied = replace(copied, visits=visits)
            design = replace(design, template=copied, keep=[*dict.fromkeys([*design.keep, name])])
            count = arms.nunique()
        else:
            design = replace(design, groups={**design.groups, name: design.groups.get(name, ARMS)})
            count = len(design.groups[name])
        if count < 2:
            raise JaxgrowthError(f"An effect needs two arms or more, and {name!r} has {count}.")
        if self.start >= (oldest := design.age_range[1]):
            raise JaxgrowthError(
                f"The effect starts at {self.start:g} {design.age_unit}, and the visits end at "
                f"{oldest:g}. Its ages are in the design's unit."
            )
        return design

    def in_words(self, design: Design) -> list[str]:
        """With anything about it that may not be meant."""
        unit, (youngest, oldest) = design.age_unit, design.age_range
        lines = [f"The benefit builds from {self.start:g} to {self.at:g} {unit} ({self.shape})."]
        early, late = replace(self, size=1).difference(np.array([youngest, oldest]))
        if early > 0.1:
            lines.append(
                f"So the arms already differ by {early:.0%} of it at the first visit. If treatment "
                f"begins at enrolment, give the effect a start of {youngest:g}."
            )
        elif youngest + design.enrolment > self.start and design.enrolment:
            lines.append(
                "Children who enrol after it starts have no baseline, and ANCOVA leaves them out. "
                f"If all are measured first, give it a start of {youngest + design.enrolment:g}."
            )
        if late < 0.9:
            lines.append(f"The visits end at {oldest:g} {unit}, when only {late:.0%} has built.")
        return lines

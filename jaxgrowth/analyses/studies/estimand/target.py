"""What is to be estimated, and what an analysis knows of the trial beforehand."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxgrowth.analyses.simulation.design import Design
from jaxgrowth.analyses.simulation.effect import Effect
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.errors import DataError, JaxgrowthError

EFFECT = "effect"
_NEAR = 0.1  # of the time from the start to the age of interest


def is_effect(term: str) -> bool:
    """Whether `term` names the estimand: "effect", or with more arms "effect[T.level]"."""
    return term == EFFECT or term.startswith(f"{EFFECT}[T.")


@dataclass(frozen=True)
class Estimand:
    """Each later arm of `column` less the first, at the age `at`. They are alike until `start`."""

    column: str
    start: float
    at: float
    rounds: tuple[float, ...]
    """The ages about which visits fall."""
    strata: tuple[str, ...]
    """The design's other groups, for which the built-in methods adjust."""

    @classmethod
    def of(cls, design: Design, effect: Effect | None) -> "Estimand":
        """Without an effect, it is of "arm" or else the last group, over the design's ages."""
        groups = [name for name, levels in design.groups.items() if len(levels) > 1]
        rounds = _rounds(design)
        if effect:
            column, start, at = effect.column, effect.start, effect.at
        elif groups:
            column, start, at = "arm" if "arm" in groups else groups[-1], rounds[0], rounds[-1]
        else:
            raise JaxgrowthError("This method compares arms. Give an effect, or the design groups.")
        start = start if start < at else -np.inf  # with one visit there is no baseline
        return cls(column, start, at, rounds, tuple(x for x in groups if x != column))

    @property
    def slack(self) -> float:
        """How late a visit may be, and still count as the baseline."""
        return _NEAR * (self.at - self.start) if np.isfinite(self.start) else 0.0

    @property
    def has_baseline(self) -> bool:
        return len(self.rounds) > 1 and self.rounds[0] <= self.start + self.slack

    def arms(self, cohort: Cohort) -> pd.DataFrame:
        """By child, a column of 0 and 1 for each later arm, under its term's name."""
        codes, levels = pd.factorize(cohort.per_child(self.column)[0], sort=True)
        if len(levels) < 2:
            raise DataError(f"Only one level of {self.column} is left, so there is no comparison.")
        indicators = np.where(codes[:, None] < 0, np.nan, np.eye(len(levels))[codes, 1:])
        return pd.DataFrame(indicators, columns=terms_for(list(levels[1:])))


def terms_for(later_levels: list) -> list[str]:
    return [EFFECT] if len(later_levels) == 1 else [f"{EFFECT}[T.{x}]" for x in later_levels]


def _rounds(design: Design) -> tuple[float, ...]:
    """A plan's own ages, or quantiles of a copied cohort's that are well apart."""
    if not design.template:
        return tuple(design.ages)
    ages = np.quantile(design.template.ages, np.linspace(0.02, 0.98, 49), method="nearest")
    rounds = [float(ages[0])]
    for age in ages:
        if age > rounds[-1] + _NEAR * np.ptp(ages):
            rounds.append(float(age))
    return tuple(rounds)

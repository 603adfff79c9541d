"""Which standard scores a measurement: WHO's, or for a preterm infant INTERGROWTH-21st's."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxgrowth.data.standards import intergrowth, who

PRETERM_DAYS, TERM_DAYS = 37 * 7, 40 * 7
POSSIBLE_WEEKS = (20, 50)
"""Of gestation. Dates of the last period often give several weeks too many."""
_SLACK = 1e-9  # for what a change of unit leaves just past a limit


@dataclass(frozen=True)
class Visits:
    """Who was measured, when and how. All are arrays over measurements."""

    sex: np.ndarray
    days: np.ndarray
    """The age since birth."""
    position: np.ndarray
    gestation: np.ndarray | None = None
    """In days. Where it is NaN, or for all if it is None, the child was born at term."""

    def __getitem__(self, rows: Any) -> "Visits":
        arrays = (getattr(self, item.name) for item in fields(self))
        return Visits(*(None if array is None else array[rows] for array in arrays))  # type: ignore[arg-type]

    @cached_property
    def preterm(self) -> np.ndarray:
        return self._gestation < PRETERM_DAYS - _SLACK

    @cached_property
    def weeks(self) -> np.ndarray:
        """The postmenstrual age."""
        return (self._gestation + self.days) / 7

    @cached_property
    def young(self) -> np.ndarray:
        """Where a preterm infant has not yet passed to WHO's standards."""
        return self.preterm & (self.weeks <= intergrowth.LAST_WEEK + _SLACK)

    @cached_property
    def impossible(self) -> np.ndarray:
        return (self._gestation < 7 * POSSIBLE_WEEKS[0]) | (self._gestation > 7 * POSSIBLE_WEEKS[1])

    @cached_property
    def for_who(self) -> who.Children:
        """The children as WHO's standards take them: the preterm at their corrected age."""
        children = who.Children(self.sex, self.days, self.position)
        if self.gestation is None:
            return children
        early = np.where(self.preterm & ~self.young, TERM_DAYS - self.gestation, 0)
        return replace(
            children, days=self.days - early, sex=np.where(self.impossible, -1, self.sex)
        )

    @property
    def _gestation(self) -> np.ndarray:
        return np.full(len(self.days), np.nan) if self.gestation is None else self.gestation


def zscores(
    visits: Visits, measured: dict[str, np.ndarray], scores: list[str]
) -> dict[str, np.ndarray]:
    """The `scores` of measurements in kg and cm, which are keyed as in `who.NEEDS`."""
    result = who.zscores(visits.for_who, measured, scores)
    for score in scores if visits.gestation is not None else ():
        value = measured[who.NEEDS[score][0]]
        value = np.where(value > 0, value, np.nan)
        _replace_young(
            result[score], intergrowth.zscore, score, value, visits, measured.get("length", value)
        )
    return result


def measurement(score: str, z: np.ndarray, visits: Visits, length: np.ndarray) -> np.ndarray:
    """The measurement that has the score `z`."""
    result = who.measurement(score, z, visits.for_who.lms(score, length))
    _replace_young(result, intergrowth.measurement, score, z, visits, length)
    return result


def _replace_young(
    result: np.ndarray,
    standard: Any,
    score: str,
    given: np.ndarray,
    visits: Visits,
    length: np.ndarray,
) -> None:
    """Put the preterm `standard`'s answers where it applies, and NaN where neither does."""
    young = visits.young
    covered = (visits.for_who.sex >= 0) & (visits.days >= 0) & (score in intergrowth.SCORES)
    covered &= visits.weeks >= intergrowth.FIRST_WEEK - _SLACK
    if score == "zwfl":
        # WHO's weight-for-length needs no age, so it serves infants who outgrow the preterm one.
        young = young & ~(length > intergrowth.LONGEST_CM + _SLACK)
        covered &= length >= intergrowth.SHORTEST_CM - _SLACK
    result[young] = np.nan
    if (rows := young & covered).any():
        boy = visits.sex[rows] == 0
        result[rows] = standard(score, given[rows], boy, visits.weeks[rows], length[rows])


def why_unscored(
    score: str, visits: Visits, measured: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Where the standards have no `score` for complete measurements, by reason."""
    children, young = visits.for_who, visits.young
    reasons = {
        **{f"a {role} of zero or less": measured[role] <= 0 for role in who.NEEDS[score]},
        "a gestational age outside {} to {} weeks".format(*POSSIBLE_WEEKS): visits.impossible,
        "under 27 weeks of postmenstrual age, where the preterm standards start": young
        & (visits.weeks < intergrowth.FIRST_WEEK - _SLACK),
        f"the preterm standards have no {score}": young & (score not in intergrowth.SCORES),
        "no WHO score from 60 months": children.days >= who.END_DAY,
    }
    if score == "zac":
        reasons["no WHO score for the arm before day 91"] = children.whole_days < 91
    if score == "zwfl":
        length, standing = children.standard_length(measured["length"]), children.of_standing_age
        reasons |= {
            "a length under 35 cm, where the preterm weight-for-length starts": young
            & (length < 35),
            "a length under 45 cm, where WHO's weight-for-length starts": ~standing & (length < 45),
            "a length over 110 cm, where WHO's weight-for-length ends": ~standing & (length > 110),
            "a height under 65 cm, where WHO's weight-for-height starts": standing & (length < 65),
            "a height over 120 cm, where WHO's weight-for-height ends": standing & (length > 120),
        }
    return reasons

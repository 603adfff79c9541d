"""How children come into a cohort: the rules for a first visit, and the age of entry."""

from typing import NamedTuple

import numpy as np

from jaxgrowth.data.cohort import Cohort

FEWEST_FOR_PRIVACY = 3
"""An age that fewer children share would describe one of them."""
ENTRY_CHILDREN, ENTRY_DAYS = 10, 14.0


class FirstVisitRule(NamedTuple):
    """What a model's `first_visit` option means."""

    whole: bool
    """The model describes the first visit as it does the rest."""
    conditioned: bool
    """The likelihood is of the later visits, given the first."""
    words: str

    @property
    def dropped(self) -> bool:
        return not (self.whole or self.conditioned)

    def compares_with(self, other: "FirstVisitRule") -> bool:
        """Whether the two likelihoods are of the same visits."""
        return self == other or (self.conditioned and other.conditioned)

    @property
    def leaves_entry_open(self) -> bool:
        """Whether a fit says too little of first visits to predict for a new child."""
        return self.conditioned and not self.whole


RULES = {
    "model": FirstVisitRule(True, False, "modelled"),
    "given": FirstVisitRule(True, True, "taken as given"),
    "condition": FirstVisitRule(False, True, "conditioned on"),
    "drop": FirstVisitRule(False, False, "dropped"),
}
RULES["auto"] = RULES["model"]  # until the model meets a cohort


def is_of_start(label: str) -> bool:
    """Whether a parameter describes an SDE's start: its mean, its SD or a correlation."""
    label = label.replace(" ", "")
    pair = label[4:-1].split(",") if label.startswith("cor(") else []
    return label.partition(":")[0] in ("start", "sd(start)") or "start" in pair


def entry_day(first_days: np.ndarray) -> float:
    """The age at which a cohort starts, in days, from its children's ages at their first visits.

    Ten children (in a small cohort, a fifth) are first seen before it or in the fortnight after,
    so that the start is never one child's value. It is rounded down to a whole week, unless
    several children share it.
    """
    count = min(ENTRY_CHILDREN, max(len(first_days) // 5, FEWEST_FOR_PRIVACY), len(first_days))
    size = min(2 * count - 1, len(first_days))
    youngest = np.sort(np.partition(first_days, size - 1)[:size])
    crowded = youngest[count - 1 :] - youngest[: size - count + 1] <= ENTRY_DAYS + 1e-6
    return rounded_age(youngest[crowded.argmax() if crowded.any() else count - 1], first_days, -7)


def rounded_age(age: float, ages: np.ndarray, step: float) -> float:
    """`age` if several of `ages` share it, or else the next multiple of `step`, by its sign."""
    if np.count_nonzero(np.abs(ages - age) < 1e-9) >= FEWEST_FOR_PRIVACY:
        return float(age)
    return round(float(np.ceil(age / step - 1e-9) * step), 9) + 0.0


def _drawn_in(values: np.ndarray) -> np.ndarray:
    """Sorted, and within Tukey's fences. A child enrolled by a gross error would hide the cut."""
    values, spare = np.sort(values), len(values) // 100
    values = values.clip(values[spare], values[-1 - spare])
    low, high = np.quantile(values, [0.25, 0.75])
    return values.clip(low - 1.5 * (high - low), high + 1.5 * (high - low))


def cut_off_side(cohort: Cohort) -> str:
    """Whether first values are plainly cut off from "above" or "below", or else nothing.

    They then end close to their mean on that side, and are less spread than the same children's
    last values. One child in a hundred may break the rule of enrolment.
    """
    followed = cohort.counts > 1
    if (count := np.count_nonzero(followed)) < 15:
        return ""
    first, last = (_drawn_in(cohort.values[rows[followed]]) for rows in (cohort.first, cohort.last))
    if not first.std() < last.std() * np.exp(-1.3 / np.sqrt(count)):
        return ""
    # A normal sample reaches over 2 SDs, one cut at its middle 1.3, and a narrow band under 1.7.
    reach = {"above": first[-1] - first.mean(), "below": first.mean() - first[0]}
    side = min(reach, key=reach.__getitem__)
    return side if reach[side] < min(2.1 - 3.3 / np.sqrt(count), 1.7) * first.std() else ""

"""Outcomes and ages as a reader says them."""

import re

from jaxgrowth.data import names
from jaxgrowth.data.cohort import DAYS_PER_UNIT

_SCORES = {
    "zlen": "length-for-age",
    "zwei": "weight-for-age",
    "zwfl": "weight-for-length",
    "zbmi": "BMI-for-age",
    "zhc": "head circumference-for-age",
    "zac": "arm circumference-for-age",
}
_LOW = {"zlen": "stunting", "zwei": "underweight", "zwfl": "wasting"}
_LENGTH = re.compile(r"len|height|hgt|\bht|[lh]+az|[lh]fa|(hw|hc)70")


def known_score(outcome: str) -> str | None:
    """The WHO score that a column's name plainly says it is."""
    score = names.score_in(outcome)
    # `score_in` takes any other z-score for a length.
    return None if score == "zlen" and not _LENGTH.search(names.key(outcome)) else score


def outcome_in_words(outcome: str) -> str:
    """Such as "length-for-age z-score", or else the column's own name."""
    if " and " in str(outcome) and all(map(known_score, parts := re.split(", | and ", outcome))):
        return " and ".join(map(outcome_in_words, parts))
    score = known_score(outcome)
    return f"{_SCORES[score]} z-score" if score else str(outcome)


def low_in_words(outcome: str, threshold: float = -2) -> str:
    """Such as "wasting", or else "zhc under -2"."""
    word = _LOW.get(known_score(outcome) or "")
    if word and threshold in (-2, -3):
        return "severe " * (threshold == -3) + word
    return f"{outcome_in_words(outcome)} under {threshold:g}"


def months_per(unit: str) -> float:
    """What turns ages in `unit` into months."""
    return DAYS_PER_UNIT[unit] / DAYS_PER_UNIT["months"]


def months(age: float, unit: str) -> str:
    """An age in `unit` as a number of months, to one decimal at most."""
    return f"{round(age * months_per(unit), 1) + 0.0:g}"

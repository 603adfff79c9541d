"""The arithmetic of the WHO Child Growth Standards, on arrays.

Sex is 0 for boys, 1 for girls and -1 where it is unknown. Whatever cannot be scored is NaN.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from jaxgrowth.data.cohort import DAYS_PER_UNIT

PLAUSIBLE = {
    "zlen": (-6, 6),
    "zwei": (-6, 5),
    "zwfl": (-5, 5),
    "zbmi": (-5, 5),
    "zhc": (-5, 5),
    "zac": (-5, 5),
}
"""The scores, each with the range outside which WHO flags it."""
NEEDS = {
    "zlen": ("length",),
    "zwei": ("weight",),
    "zwfl": ("weight", "length"),
    "zbmi": ("weight", "length"),
    "zhc": ("head",),
    "zac": ("muac",),
}
END_DAY = 60 * DAYS_PER_UNIT["months"]
LYING, STANDING = 0, 1

_FIRST_HEIGHT_DAY = 731
_FIRST_STANDING_DAY = 9 * DAYS_PER_UNIT["months"]
_LYING_EXCESS_CM = 0.7
_TYPICAL_CM_AT_TWO = 87
_NORMAL_SCORES = ("zlen", "zhc")  # not skewed, so their tails need no adjustment
_ROWS = 1828  # one for each day to 1826 or each 0.1 cm, and an empty one
_EMPTY = _ROWS - 1


@dataclass(frozen=True)
class Children:
    """Who was measured, when and how. All are arrays over measurements."""

    sex: np.ndarray
    days: np.ndarray
    position: np.ndarray | int = -1
    """LYING, STANDING, or -1 for whichever is usual at that age."""

    @cached_property
    def whole_days(self) -> np.ndarray:
        # Half up, even where a change of unit left x.5 a rounding error short.
        return np.floor(self.days + (0.5 + 1e-9))

    @cached_property
    def out_of_range(self) -> np.ndarray:
        return (self.days < 0) | (self.days >= END_DAY) | (self.sex < 0)

    @cached_property
    def day_row(self) -> np.ndarray:
        unknown = self.out_of_range | np.isnan(self.days)
        return np.where(unknown, _EMPTY, self.whole_days + _ROWS * (self.sex > 0)).astype(np.intp)

    def standard_length(self, length: np.ndarray) -> np.ndarray:
        """Length as if lying before day 731, and standing from then on."""
        stood = (self.position == STANDING) & (self.days >= _FIRST_STANDING_DAY)
        too_short = stood & (self.whole_days < _FIRST_HEIGHT_DAY)
        too_long = (self.position == LYING) & self.of_standing_age
        return length + _LYING_EXCESS_CM * (too_short.astype(np.int8) - too_long)

    @cached_property
    def of_standing_age(self) -> np.ndarray:
        return self.whole_days >= _FIRST_HEIGHT_DAY

    def lms(self, score: str, length: np.ndarray | None = None) -> np.ndarray:
        """L, M and S for each measurement. Weight-for-length needs the standard `length`."""
        if score != "zwfl":
            return _table(score).take(self.day_row, axis=1)
        assert length is not None
        tall = np.where(self.position < 0, length >= _TYPICAL_CM_AT_TWO, self.position == STANDING)
        standing = np.where(np.isnan(self.days), tall, self.of_standing_age)
        tenths = np.round(length * 10, 8)
        known = (tenths >= 0) & (tenths < _EMPTY - 1) & ~self.out_of_range
        tenths = np.where(known, tenths, 0)
        below = tenths.astype(np.intp)
        share = tenths - below
        row = below + _ROWS * (2 * standing + (self.sex > 0))
        table = _length_table()
        lower = table.take(row, axis=1)
        return lower + share * (table.take(row + (share > 0), axis=1) - lower)


def zscores(
    children: Children, measured: dict[str, np.ndarray], scores: list[str]
) -> dict[str, np.ndarray]:
    """The `scores` of measurements in kg and cm, which are keyed as in NEEDS."""
    positive = {name: np.where(value > 0, value, np.nan) for name, value in measured.items()}
    if "length" in positive:
        positive["length"] = children.standard_length(positive["length"])
    length = positive.get("length")
    result = {}
    for score in scores:
        value = positive[NEEDS[score][0]]
        if score == "zbmi":
            value = value / (positive["length"] / 100) ** 2
        result[score] = _to_score(score, value, children.lms(score, length))
    return result


def measurement(score: str, z: np.ndarray, lms: np.ndarray) -> np.ndarray:
    """The measurement that has the score `z`."""
    if score in _NORMAL_SCORES:
        return _curve(z, lms)
    inner, side = np.clip(z, -3, 3), np.sign(z)
    return _curve(inner, lms) + (z - inner) * _tail_sd(side, lms)


def flagged(score: str, z: np.ndarray) -> np.ndarray:
    """Where WHO's software, which first rounds to two decimals, would flag `z`."""
    low, high = PLAUSIBLE[score]
    return (z < low - 0.005) | (z > high + 0.005)


def _to_score(score: str, value: np.ndarray, lms: np.ndarray) -> np.ndarray:
    power, median, spread = lms
    if score in _NORMAL_SCORES:
        return (value / median - 1) / spread
    z = np.expm1(power * np.log(value / median)) / (power * spread)
    tail = np.flatnonzero(np.abs(z) > 3)
    side, lms = np.sign(z[tail]), lms.take(tail, axis=1)
    z[tail] = 3 * side + (value[tail] - _curve(3 * side, lms)) / _tail_sd(side, lms)
    return z


def _curve(z: np.ndarray, lms: np.ndarray) -> np.ndarray:
    power, median, spread = lms
    return median * np.exp(np.log1p(power * spread * z) / power)


def _tail_sd(side: np.ndarray, lms: np.ndarray) -> np.ndarray:
    """Beyond 3 SD, WHO fixes the SD at the distance between the 2 and 3 SD curves."""
    return np.abs(_curve(3 * side, lms) - _curve(2 * side, lms))


@cache
def _table(name: str) -> np.ndarray:
    """L, M and S by day or by 0.1 cm, for boys and then girls, with NaN where WHO has none."""
    path = Path(__file__).with_name("who_tables") / f"{name}.csv"
    listed = np.loadtxt(path, delimiter=",", skiprows=1)
    rows = np.rint(listed[:, 0] * (10 if name in ("zwfl", "zwfh") else 1)).astype(int)
    table = np.full((3, 2 * _ROWS), np.nan)
    table[:, rows], table[:, _ROWS + rows] = listed[:, 1:4].T, listed[:, 4:].T
    table[0, table[0] == 0] = 1e-12  # the power transform's limit, the logarithm
    return table


@cache
def _length_table() -> np.ndarray:
    return np.hstack([_table("zwfl"), _table("zwfh")])

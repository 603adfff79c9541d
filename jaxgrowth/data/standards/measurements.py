"""From a table's columns to growth scores: their units and positions, and the checks of both."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from jaxgrowth.data import names
from jaxgrowth.data.cohort import DAYS_PER_UNIT
from jaxgrowth.data.options import CM_PER_UNIT, KG_PER_UNIT, OR_TRUST, ReadOptions, spelled
from jaxgrowth.data.standards import codes, scores, who
from jaxgrowth.data.standards.scores import Visits
from jaxgrowth.data.standards.who import LYING, NEEDS, STANDING
from jaxgrowth.data.values import ENOUGH_TO_JUDGE, floats, sample
from jaxgrowth.errors import DataError

_BLOCK = 1 << 15  # rows scored at a time, to stay in the processor's cache
_TYPICAL = {"weight": (0.3, 200), "length": (20, 220), "head": (15, 70), "muac": (4, 50)}
_UNIT_NAMES = {
    "g": "grams",
    "kg": "kilograms",
    "hg": "tenths of a kilogram",
    "mm": "millimetres",
    "m": "metres",
    "cm": "cm",
}


def possible_scores(options: ReadOptions) -> list[str]:
    """The scores whose measurements are named."""
    named = {"length" if role == "height" else role for role in options.named()}
    return [score for score, needs in NEEDS.items() if named.issuperset(needs)]


def roles_of(score: str) -> list[str]:
    """The options that can name a score's measurements."""
    return [*NEEDS[score], *["height"] * ("length" in NEEDS[score])]


@dataclass(frozen=True)
class Measured:
    """A table's visits, and their measurements in kg and cm."""

    visits: Visits
    amounts: dict[str, np.ndarray]
    swollen: np.ndarray
    """Where oedema makes the weight meaningless."""

    def zscores(self, wanted: list[str]) -> dict[str, np.ndarray]:
        result = {score: np.empty(len(self.swollen)) for score in wanted}
        for start in range(0, len(self.swollen), _BLOCK):
            rows = slice(start, start + _BLOCK)
            block = {role: value[rows] for role, value in self.amounts.items()}
            for score, z in scores.zscores(self.visits[rows], block, wanted).items():
                result[score][rows] = z
        for score in wanted:
            if "weight" in NEEDS[score]:
                result[score][self.swollen] = np.nan
        return result

    def preterm_notes(self, scored: np.ndarray) -> list[str]:
        """How many of the `scored` visits were those of preterm infants."""
        if (gestation := self.visits.gestation) is None:
            return []
        young, preterm, unknown = (
            np.count_nonzero(rows & scored)
            for rows in (self.visits.young, self.visits.preterm, np.isnan(gestation))
        )
        note = (
            f"Of {preterm:,} rows of preterm infants, {young:,} were scored by INTERGROWTH-21st's "
            f"standards, and {preterm - young:,} by WHO's at the corrected age."
        )
        note = note if preterm else "No scored child was born preterm."
        return [note + f" {unknown:,} rows with no gestational age count as term." * bool(unknown)]

    def why_unscored(self, score: str, z: np.ndarray) -> dict[str, np.ndarray]:
        """The positions at which `z` is NaN, by the first reason that applies."""
        rows = np.flatnonzero(np.isnan(z))
        visits, amounts = self.visits[rows], {r: self.amounts[r][rows] for r in NEEDS[score]}
        reasons = {
            "missing sex": visits.sex < 0,
            **{f"missing {role}": np.isnan(value) for role, value in amounts.items()},
            "missing or infinite age": np.isnan(visits.days),
            "age before birth": visits.days < 0,
            "no score from a weight with oedema": self.swollen[rows] & ("weight" in amounts),
            **scores.why_unscored(score, visits, amounts),
            "outside the standards' tables": np.ones(len(rows), dtype=bool),
        }
        first = np.argmax(list(reasons.values()), axis=0)
        return {why: rows[first == k] for k, why in enumerate(reasons) if (first == k).any()}


def measure(
    frame: pd.DataFrame, options: ReadOptions, days: np.ndarray, sex: np.ndarray, wanted: list[str]
) -> Measured:
    """What the `wanted` scores need, from a table whose measurement columns are already numbers."""
    needed = {role for score in wanted for role in NEEDS[score]}
    amounts = {role: _metric(frame, options, role) for role in sorted(needed - {"length"})}
    position: np.ndarray = np.full(len(frame), -1, dtype=np.int8)
    if "length" in needed:
        amounts["length"], position = _length(frame, options, who.Children(sex, days))
    gestation = None
    if (name := options.gestational_age) is not None:
        gestation = codes.gestation_in_days(floats(frame[name]), options.gestational_age_unit, name)
    visits = Visits(sex, days, position, gestation)
    if not options.trust_values:
        _check_against_age(visits, amounts, options)
    swollen = np.zeros(len(frame), dtype=bool)
    if options.oedema is not None and "weight" in needed:
        swollen = codes.read_oedema(frame[options.oedema])
    return Measured(visits, amounts, swollen)


def _metric(frame: pd.DataFrame, options: ReadOptions, role: str) -> np.ndarray:
    """A measurement in kg or cm, unless many of its values suggest another unit."""
    column = frame[getattr(options, role)]
    kind = "length" if role == "height" else role
    units = KG_PER_UNIT if kind == "weight" else CM_PER_UNIT
    unit = getattr(options, f"{kind}_unit")
    stated = floats(column)
    seen = sample(stated)
    seen = seen[np.isfinite(seen) & (seen > 0)]
    low, high = _TYPICAL[kind]
    odd = seen[(seen * units[unit] < low) | (seen * units[unit] > high)]
    if not options.trust_values and len(odd) > min(len(seen) / 2, max(2, len(seen) / 20)):
        typical = np.median(odd)
        fits = [name for name in _UNIT_NAMES if low <= typical * units.get(name, 0) <= high]
        fits.sort(key=lambda name: name == "g" and typical < 1000)  # few children are so light
        advice = "Check their unit."
        if fits:
            advice = f"They look like {_UNIT_NAMES[fits[0]]}: if all are, pass "
            advice += f"{spelled(f'{kind}_unit', fits[0])}."
        raise DataError(
            f"{len(odd) / len(seen):.0%} of the values in {column.name!r}, such as {typical:g}, "
            f"are not a child's {role} in {unit}. {advice} {OR_TRUST}"
        )
    return np.where(np.isfinite(stated), stated * units[unit], np.nan)


def _length(
    frame: pd.DataFrame, options: ReadOptions, children: who.Children
) -> tuple[np.ndarray, np.ndarray]:
    """Length or height in cm, and the position in which it was measured."""
    length = _metric(frame, options, "length" if options.length is not None else "height")
    header = names.key(options.length)
    lying = "recumbent" in header and "height" not in header
    position: np.ndarray = np.full(len(frame), LYING if lying else -1, dtype=np.int8)
    if options.length is None:
        position[:] = STANDING
    elif options.height is not None:
        height = _metric(frame, options, "height")
        stood = np.isnan(length) | (children.of_standing_age & ~np.isnan(height))
        length, position = np.where(stood, height, length), np.where(stood, STANDING, LYING)
    if options.position is not None:
        stated = codes.read_position(frame[options.position], children.days, options.trust_values)
        position = np.where(stated < 0, position, stated)
    return length, position


def _check_against_age(
    visits: Visits, measured: dict[str, np.ndarray], options: ReadOptions
) -> None:
    """Refuse measurements that are absurd at these ages but ordinary in another unit."""
    visits = visits[sample(np.arange(len(visits.days)))]
    days = visits.days

    def misfit(score: str, age_factor: float = 1, factor: float = 1) -> float:
        role = NEEDS[score][0]
        # Older children are held against the oldest standard: enough to see a wrong unit.
        ages = np.minimum(days * age_factor, who.END_DAY - 1)
        z = scores.zscores(
            replace(visits, days=ages), {role: sample(measured[role]) * factor}, [score]
        )
        known = ~np.isnan(z[score]) & ((days * age_factor < who.END_DAY) | (z[score] < 0))
        return abs(np.median(z[score][known])) if known.sum() >= ENOUGH_TO_JUDGE else np.nan

    stated_unit = options.age_unit or "days"
    for score in ("zlen", "zwei", "zhc"):
        role = NEEDS[score][0]
        if role not in measured or not (found := misfit(score)) > 4:
            continue
        age_units = {} if options.visit_date else DAYS_PER_UNIT
        remedies = {
            spelled("age_unit", unit): misfit(score, size / DAYS_PER_UNIT[stated_unit])
            for unit, size in age_units.items()
        }
        for unit in ("lb", "hg") if role == "weight" else ("in",):
            size = (KG_PER_UNIT | CM_PER_UNIT)[unit]
            remedies[spelled(f"{role}_unit", unit)] = misfit(score, factor=size)
        if better := [remedy for remedy, distance in remedies.items() if distance < 2]:
            raise DataError(
                f"With ages in {stated_unit}, the typical {role} is {found:.0f} SD from WHO's "
                f"median. It would be ordinary with {' or '.join(better)}. {OR_TRUST}"
            )

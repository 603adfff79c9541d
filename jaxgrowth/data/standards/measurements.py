"""From a table's columns to WHO scores: sex, position and oedema codes, units, and their checks."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from jaxgrowth.data import names, values
from jaxgrowth.data.cleaning.guards import ENOUGH_TO_JUDGE, floats, sample
from jaxgrowth.data.cohort import DAYS_PER_UNIT
from jaxgrowth.data.options import CM_PER_UNIT, KG_PER_UNIT, OR_TRUST, ReadOptions, spelled
from jaxgrowth.data.standards import who
from jaxgrowth.data.standards.who import LYING, NEEDS, STANDING, Children
from jaxgrowth.errors import DataError, listing


def _words(*groups: str) -> dict[str, int]:
    return {word: code for code, group in enumerate(groups) for word in group.split()}


_SEXES = _words(
    "1 m male males boy boys man masculino masculin garçon hombre niño männlich",
    "2 f female females girl girls woman femenino feminino féminin fille mujer niña weiblich",
)
_POSITIONS = _words("l length lying recumbent supine", "h height standing")
_OEDEMA = _words("n no 0 false absent", "y yes 1 true present")
_BLOCK = 1 << 15  # rows scored at a time, to stay in the processor's cache
_TYPICAL = {"weight": (0.3, 200), "length": (20, 220), "head": (15, 70), "muac": (4, 50)}
_UNIT_NAMES = {"g": "grams", "kg": "kilograms", "mm": "millimetres", "m": "metres", "cm": "cm"}


def _decode(column: pd.Series, meanings: Mapping[str, int], advice: str) -> np.ndarray:
    """Each row's meaning, with -1 for missing."""
    codes, cells = values.distinct(column)
    texts = [values.text_of(cell).casefold() for cell in cells]
    known = [meanings.get(text, -1 if text in values.NO_VALUE else -2) for text in texts]
    decoded = np.array([*known, -1], dtype=np.int8)[codes]
    if (stray := decoded == -2).any():
        text = values.text_of(column.iloc[stray.argmax()])
        raise DataError(
            f"Cannot read {text!r} in {values.first_row(column, stray)}. {advice} "
            f"If it means missing, pass {spelled('missing', [f'{column.name}={text}'])}."
        )
    return decoded


def read_sex(column: pd.Series, male: str | int | None = None) -> np.ndarray:
    """0 for boys, 1 for girls and -1 where sex is missing."""
    if male is None:
        advice = (
            "Sex is read from 1/2, M/F or words. A code such as 0/1 does not say who is male: "
            f"give the boys' code, as in {spelled('male', 1)}."
        )
        return _decode(column, _SEXES, advice)
    boys = values.text_of(male).casefold()
    present = [values.text_of(cell).casefold() for cell in column.value_counts().index]
    others = [text for text in present if text != boys and text not in values.NO_VALUE]
    if len(others) > 1 and boys not in present:
        raise DataError(
            f"male={male!r} is not among the codes of {column.name!r}: {listing(others)}."
        )
    return _decode(column, {boys: 0} | dict.fromkeys(others[:1], 1), "Sex has a third code.")


def _swollen(oedema: pd.Series) -> np.ndarray:
    # WHO's 2 means no, but beside a 0 it would be a grade of oedema.
    graded = "0" in map(values.text_of, oedema.unique().tolist())
    meanings = _OEDEMA if graded else _OEDEMA | {"2": 0}
    return _decode(oedema, meanings, "Oedema is read from y/n, 1/0 or 1/2.") == 1


def possible_scores(options: ReadOptions) -> list[str]:
    """The scores whose measurements are named."""
    named = {"length" if role == "height" else role for role in options.named()}
    return [score for score, needs in NEEDS.items() if named.issuperset(needs)]


def score_columns(
    frame: pd.DataFrame, options: ReadOptions, days: np.ndarray, scores: list[str]
) -> dict[str, np.ndarray]:
    """The `scores` of a table whose measurement columns are already numbers."""
    if options.sex is None:
        raise DataError(f"WHO scores need sex: name its column, as in {spelled('sex', 'sex')}.")
    sex = read_sex(frame[options.sex], options.male)
    needed = {role for score in scores for role in NEEDS[score]}
    measured = {role: _metric(frame, options, role) for role in sorted(needed - {"length"})}
    position: np.ndarray = np.full(len(frame), -1, dtype=np.int8)
    if "length" in needed:
        measured["length"], position = _length(frame, options, Children(sex, days))
    if not options.trust_values:
        _check_against_age(sex, days, measured, options)
    if options.oedema is not None and "weight" in needed:
        measured["weight"] = np.where(_swollen(frame[options.oedema]), np.nan, measured["weight"])
    result = {score: np.empty(len(frame)) for score in scores}
    for start in range(0, len(frame), _BLOCK):
        rows = slice(start, start + _BLOCK)
        children = Children(sex[rows], days[rows], position[rows])
        block = {role: value[rows] for role, value in measured.items()}
        for score, z in who.zscores(children, block, scores).items():
            result[score][rows] = z
    return result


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
    frame: pd.DataFrame, options: ReadOptions, children: Children
) -> tuple[np.ndarray, np.ndarray]:
    """Length or height in cm, and the position in which it was measured."""
    length = _metric(frame, options, "length" if options.length is not None else "height")
    header = names.key(options.length)
    lying = "recumbent" in header and "height" not in header
    position: np.ndarray = np.full(len(frame), LYING if lying else -1, dtype=np.int8)
    if options.length is not None and options.height is not None:
        height = _metric(frame, options, "height")
        stood = np.isnan(length) | (children.of_standing_age & ~np.isnan(height))
        length, position = np.where(stood, height, length), np.where(stood, STANDING, LYING)
    if options.position is not None:
        advice = "Position is read from l (lying) or h (standing)."
        stated = _decode(frame[options.position], _POSITIONS, advice)
        position = np.where(stated < 0, position, stated)
    return length, position


def _check_against_age(
    sex: np.ndarray, days: np.ndarray, measured: dict[str, np.ndarray], options: ReadOptions
) -> None:
    """Refuse measurements that are absurd at these ages but ordinary in another unit."""
    sex, days = sample(sex), sample(days)

    def misfit(score: str, age_factor: float = 1, factor: float = 1) -> float:
        role = NEEDS[score][0]
        # Older children are held against the oldest standard: enough to see a wrong unit.
        ages = np.minimum(days * age_factor, who.END_DAY - 1)
        z = who.zscores(Children(sex, ages), {role: sample(measured[role]) * factor}, [score])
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
        unit, size = ("lb", KG_PER_UNIT["lb"]) if role == "weight" else ("in", CM_PER_UNIT["in"])
        remedies[spelled(f"{role}_unit", unit)] = misfit(score, factor=size)
        if better := [remedy for remedy, distance in remedies.items() if distance < 2]:
            raise DataError(
                f"With ages in {stated_unit}, the typical {role} is {found:.0f} SD from WHO's "
                f"median. It would be ordinary with {' or '.join(better)}. {OR_TRUST}"
            )

"""How studies code sex, position, oedema and gestational age."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from jaxgrowth.data import values
from jaxgrowth.data.cohort import DAYS_PER_UNIT
from jaxgrowth.data.options import OR_TRUST, spelled
from jaxgrowth.data.standards.scores import POSSIBLE_WEEKS
from jaxgrowth.data.standards.who import LYING, STANDING
from jaxgrowth.errors import DataError, listing


def _words(*groups: str) -> dict[str, int]:
    return {word: code for code, group in enumerate(groups) for word in group.split()}


_SEXES = _words(
    "1 m male males boy boys man masculino masculin garçon hombre niño männlich",
    "2 f female females girl girls woman femenino feminino féminin fille mujer niña weiblich",
)
_POSITIONS = _words(
    "1 l length lying recumbent supine couché acostado", "2 h height standing debout parado"
)
_OEDEMA = _words("n no 0 false absent", "y yes 1 true present")
_NUMBERED = re.compile(r"^\[?\d+[.,:=)\] -]+(?=[^\W\d])")  # a label such as "1. Male"


def _decode(column: pd.Series, meanings: Mapping[str, int], advice: str) -> np.ndarray:
    """Each row's meaning, with -1 for missing."""
    codes, cells = values.distinct(column)
    texts = [values.text_of(cell).casefold() for cell in cells]
    words = [text if text in meanings else _NUMBERED.sub("", text) for text in texts]
    known = [meanings.get(word, -1 if word in values.NO_VALUE else -2) for word in words]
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
    counts = column.value_counts()
    present = list(dict.fromkeys(values.text_of(x).casefold() for x in counts.index[counts > 0]))
    others = [text for text in present if text != boys and text not in values.NO_VALUE]
    if len(others) > 1 and boys not in present:
        raise DataError(
            f"male={male!r} is not among the codes of {column.name!r}: {listing(others)}."
        )
    return _decode(column, {boys: 0} | dict.fromkeys(others[:1], 1), "Sex has a third code.")


def read_oedema(oedema: pd.Series) -> np.ndarray:
    # WHO's 2 means no, but beside a 0 it would be a grade of oedema.
    graded = "0" in map(values.text_of, oedema.unique().tolist())
    meanings = _OEDEMA if graded else _OEDEMA | {"2": 0}
    return _decode(oedema, meanings, "Oedema is read from y/n, 1/0 or 1/2.") == 1


def names_girls(label: str) -> bool:
    return _SEXES.get(_NUMBERED.sub("", label.casefold())) == 1


def read_position(column: pd.Series, days: np.ndarray, trusted: bool) -> np.ndarray:
    """LYING, STANDING, or -1 where the position is missing."""
    advice = "Position is read from l or 1 (lying), and h or 2 (standing)."
    position = _decode(column, _POSITIONS | {"not measured": -1}, advice)
    lying, standing = (days[(position == code) & np.isfinite(days)] for code in (LYING, STANDING))
    enough = min(len(lying), len(standing)) >= values.ENOUGH_TO_JUDGE
    if enough and not trusted and lying.mean() - standing.mean() > DAYS_PER_UNIT["years"]:
        raise DataError(
            f"By {column.name!r}, the young children stood and the older ones lay. {advice} "
            f"Recode it. {OR_TRUST}"
        )
    return position


def gestation_in_days(stated: np.ndarray, unit: str | None, name: str) -> np.ndarray:
    """Gestational ages in days. No number of weeks is a number of days, so the unit is checked."""
    known = stated[np.isfinite(stated)]
    if not len(known):
        return np.full(stated.shape, np.nan)
    typical, (low, high) = np.median(known), POSSIBLE_WEEKS
    fits = [u for u in ("days", "weeks") if low <= typical * DAYS_PER_UNIT[u] / 7 <= high]
    if not fits or unit not in (None, *fits):
        advice = f"Pass {spelled('gestational_age_unit', fits[0])}." if fits else "Check it."
        raise DataError(
            f"The typical value of {name!r} is {typical:g}, which is no gestational age at birth "
            f"in {unit or 'days or weeks'}. {advice}"
        )
    return stated * DAYS_PER_UNIT[fits[0]]

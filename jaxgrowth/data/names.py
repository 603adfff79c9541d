"""Finding the columns that the user means, and recognising those of known exports."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any

from jaxgrowth.data.options import MEASUREMENTS, ReadOptions
from jaxgrowth.errors import DataError, listing, unknown

RECOGNISED = {
    "id": ("subjid", "participant_id"),
    "age": ("agedays", "age (days)"),
    "sex": ("sex",),
    "weight": ("wtkg", "weight (kg)"),
    "length": ("lencm", "recumbent length (cm)", "recumbent length/height (cm)"),
    "height": ("htcm", "height (cm)"),
    "head": ("hcircm", "head circumference (cm)"),
    "muac": ("muaccm", "muac (cm)"),
}
"""The headers of the ki standard and of ClinEpiDB, whose names settle their units."""
SITE_NAMES = frozenset(
    {"site", "siteid", "studysite", "study", "studyid", "country", "centre", "center", "cohort"}
)
SCORE_NAMES = {
    "zlen": ("zlen", "haz", "laz", "lhaz", "zhfa", "zlfa", "hfaz", "lfaz"),
    "zwei": ("zwei", "waz", "zwfa", "wfaz"),
    "zwfl": ("zwfl", "whz", "wlz", "zwfh", "wfhz", "wflz"),
    "zbmi": ("zbmi", "baz", "bmiz", "bmiaz"),
    "zhc": ("zhc", "hcaz", "hcz"),
    "zac": ("zac", "muaz", "muacz", "acaz"),
}
_SCORE_WORDS = {
    "zwfl": r"weight.for.(length|height)",
    "zbmi": r"bmi",
    "zwei": r"weight|wgt|wt",
    "zhc": r"head",
    "zac": r"muac|arm",
}
_ONTOLOGY_TERM = re.compile(r"\s*\[[A-Za-z]+_\w+\]\s*$")


def shown(header: Any) -> Any:
    """A header without stray spaces or an ontology term such as [EUPATH_0000579]."""
    return " ".join(_ONTOLOGY_TERM.sub("", header).split()) if isinstance(header, str) else header


@lru_cache(maxsize=4096)
def key(header: Any) -> str:
    """What the spellings of one header share."""
    return str(shown(header)).casefold()


def find(name: Any, columns: Iterable[Any]) -> Any:
    """The column that `name` means, or None."""
    headers = list(columns)
    matches = [h for h in headers if h == name] or [h for h in headers if key(h) == key(name)]
    if len(matches) > 1:
        raise DataError(f"Several columns could be {name!r}: {listing(matches)}. Rename them.")
    return matches[0] if matches else None


def require(name: Any, columns: Iterable[Any]) -> Any:
    """The column that `name` means."""
    if (found := find(name, columns)) is None:
        raise DataError(unknown("column", name, columns))
    return found


def recognised(role: str, columns: Iterable[Any]) -> Any:
    """The column that a known export would use for `role`, or None."""
    return next(filter(None, (find(name, columns) for name in RECOGNISED[role])), None)


def expected_headers(options: ReadOptions) -> set[str]:
    """The keys by which a header row can be told from titles and data."""
    known = [name for names in RECOGNISED.values() for name in names]
    return {key(name) for name in (*options.id, *options.named().values(), *known)}


def is_site(header: Any) -> bool:
    return re.sub(r"[\W_]", "", key(header)) in SITE_NAMES


def who_score(name: Any) -> str | None:
    """WHO's name for the score that `name` abbreviates."""
    return next((score for score, names in SCORE_NAMES.items() if key(name) in names), None)


def score_in(header: Any) -> str | None:
    """The WHO score that a column seems to hold. An unknown z-score gets the widest limits."""
    text = key(header)
    words = re.findall(r"[a-z]+", text)
    if score := next(filter(None, map(who_score, words)), None):
        return score
    if not {"z", "zscore", "sds"}.intersection(words):
        return None
    return next((score for score, hint in _SCORE_WORDS.items() if re.search(hint, text)), "zlen")


def with_recognised(options: ReadOptions, roles: Iterable[str], columns: Any) -> ReadOptions:
    """Fill in those of `roles` that the user left out and a known export's headers settle."""
    found: dict[str, Any] = {}
    for role in roles:
        stated = ("length", "height") if role in ("length", "height") else (role,)
        if not any(getattr(options, item) for item in stated):
            found[role] = recognised(role, columns)
    found = {role: name for role, name in found.items() if name is not None}
    if "id" in found:
        found["id"] = (found["id"],)
    if "age" in found and options.age_unit is None:
        found["age_unit"] = "days"
    return replace(options, **found) if found else options


def recognition_note(given: ReadOptions, used: ReadOptions) -> list[str]:
    """Says which columns were taken without being named."""
    found = [
        f"{role} = {listing(name) if role == 'id' else name}"
        for role in ("id", "age", "outcome", "sex", *MEASUREMENTS)
        if (name := getattr(used, role)) and not getattr(given, role)
    ]
    return [f"Recognised columns: {'; '.join(found)}."] if found else []

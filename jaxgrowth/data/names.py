"""Finding the columns that the user means, and recognising those of known exports."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any

from jaxgrowth.data.options import DATE_ROLES, MEASUREMENTS, ReadOptions, each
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
DHS = {
    "id": ("caseid", "hhid"),
    "age": ("hw1a", "hc1a", "hw1", "hc1"),
    "sex": ("b4", "hc27"),
    "weight": ("hw2", "hc2"),
    "length": ("hw3", "hc3"),
    "position": ("hw15", "hc15"),
}
"""Those of the Demographic and Health Surveys: hw in the children's file, hc in the households'."""
DHS_SCORES = {
    f"{file}{number}": score
    for file in ("hw", "hc")
    for number, score in zip(range(70, 74), ("zlen", "zwei", "zwfl", "zbmi"))
}
_DHS_SIBLINGS = ("bidx", "hwidx", "midx", "hvidx", "hc0")
SITE_NAMES = frozenset(
    {"site", "siteid", "studysite", "study", "studyid", "country", "centre", "center", "cohort"}
)
SIBLING_NAMES = frozenset(
    {"twin", "twinid", "twinno", "twinnumber", "childid", "childno", *_DHS_SIBLINGS}
)
"""Columns that tell a household's children apart."""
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


def parts(name: Any, columns: Iterable[Any]) -> list[Any]:
    """The columns in a list such as "length1,length2", or else the one name."""
    listed = [part.strip() for part in str(name).split(",")]
    is_list = find(name, columns) is None and all(find(part, columns) for part in listed)
    return listed if is_list else [name]


def recognised(role: str, columns: Iterable[Any]) -> Any:
    """The column that a known export would use for `role`, or None."""
    return first_of([*RECOGNISED.get(role, ()), *DHS.get(role, ()) * is_dhs(columns)], columns)


def first_of(headers: Iterable[str], columns: Iterable[Any]) -> Any:
    """The first of `headers` that is a column, or None."""
    return next(filter(None, (find(name, columns) for name in headers)), None)


def is_dhs(columns: Iterable[Any]) -> bool:
    """Whether a table is DHS's. Another study's waves of height and weight could be hw1 to hw3."""
    telling = {*DHS_SCORES, *DHS["sex"], *DHS["position"], *_DHS_SIBLINGS, "caseid"}
    keys = set(map(key, columns))
    return bool(keys & telling) and bool(keys & {*DHS_SCORES, *DHS["weight"], *DHS["length"]})


def matching(pattern: str, columns: Iterable[Any]) -> dict[str, Any]:
    """The columns that fit a wide file's `pattern`, by what * stands for."""
    before, _, after = key(pattern).partition("*")
    form = re.compile(f"{re.escape(before)}(.+){re.escape(after)}")
    return {found[1]: name for name in columns if (found := form.fullmatch(key(name)))}


def expected_headers(options: ReadOptions) -> set[str]:
    """The keys by which a header row can be told from titles and data."""
    known = [name for names in RECOGNISED.values() for name in names]
    layout = filter(None, (options.measure, options.value))
    return {key(name) for name in (*options.id, *options.columns(), *layout, *known)}


def bare(header: Any) -> str:
    """A header's letters and digits alone."""
    return re.sub(r"[\W_]", "", key(header))


def unused(name: str, columns: Iterable[Any]) -> str:
    """A name for a new column."""
    return unused(f"{name}_", columns) if name in columns else name


def who_score(name: Any) -> str | None:
    """WHO's name for the score that `name` abbreviates."""
    return next((score for score, names in SCORE_NAMES.items() if key(name) in names), None)


def score_in(header: Any) -> str | None:
    """The WHO score that a column seems to hold. An unknown z-score gets the widest limits."""
    text = key(header)
    words = re.findall(r"[a-z]+", text)
    if text in DHS_SCORES:
        return DHS_SCORES[text]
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
        sibling = first_of(_DHS_SIBLINGS, columns) if key(found["id"]) in DHS["id"] else None
        found["id"] = (found["id"], *filter(None, [sibling]))
    if "age" in found and options.age_unit is None:
        found["age_unit"] = "months" if key(found["age"]) in ("hw1", "hc1") else "days"
    return replace(options, **found) if found else options


def with_id_and_age(given: ReadOptions, frame: Any) -> ReadOptions:
    """Fill in a known export's id, which includes the study if there are several, and its age."""
    options = with_recognised(
        given, ["id", *["age"] * (not given.named(DATE_ROLES))], frame.columns
    )
    study = find("studyid", frame.columns) if options.id and not given.id else None
    if study is not None and frame[study].nunique() > 1:
        return replace(options, id=(study, *options.id))
    return options


def recognition_note(given: ReadOptions, used: ReadOptions) -> list[str]:
    """Says which columns were taken without being named."""
    found = [
        f"{role} = {listing(each(name))}"
        for role in ("id", "age", "outcome", "sex", *MEASUREMENTS, "position")
        if (name := getattr(used, role)) and not getattr(given, role)
    ]
    return [f"Recognised columns: {'; '.join(found)}."] if found else []

"""Everything that can be said about how to read a study's files.

This is the one definition of those options: the command line builds its own from it, so it must
not import pandas or NumPy.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from jaxgrowth.errors import JaxgrowthError, require_choice, unknown
from jaxgrowth.files import PathLike

KG_PER_UNIT = {"kg": 1.0, "g": 0.001, "lb": 0.45359237}
CM_PER_UNIT = {"cm": 1.0, "mm": 0.1, "m": 100.0, "in": 2.54}
MEASUREMENTS = ("weight", "length", "height", "head", "muac")
NUMBER_ROLES = ("age", "outcome", *MEASUREMENTS)
DATE_ROLES = ("birth_date", "visit_date")
COLUMN_ROLES = (*NUMBER_ROLES, *DATE_ROLES, "sex", "position", "oedema")

_COLUMNS, _RAW, _FILE = "Columns", "Raw measurements", "The file"


def _option(group: str, text: str, default: Any = None, choices: Sequence = ()) -> Any:
    return field(default=default, metadata={"group": group, "help": text, "choices": choices})


@dataclass(frozen=True)
class ReadOptions:
    """The keyword arguments of `read_cohort`."""

    id: Sequence[str] = _option(_COLUMNS, "The column that identifies a child; repeatable.", ())
    age: str | None = _option(_COLUMNS, "The age column.")
    age_unit: str | None = _option(
        _COLUMNS, "The unit of age", choices=("days", "weeks", "months", "years")
    )
    outcome: str | None = _option(
        _COLUMNS,
        "The column to model, or the WHO score to compute: zlen, zwei, zwfl, zbmi, zhc or zac. "
        "In a wide file, * stands for the visit: 'haz_*'.",
    )
    birth_date: str | None = _option(_COLUMNS, "The column of birth dates, to compute age from.")
    visit_date: str | None = _option(_COLUMNS, "The column of visit dates.")
    birth_day: int | None = _option(_COLUMNS, "The age in days given to birth", choices=(0, 1))

    sex: str | None = _option(_RAW, "The sex column: 1/2 (1 is male), M/F or words.")
    male: str | int | None = _option(_RAW, "The code for boys, where sex is coded otherwise.")
    weight: str | None = _option(_RAW, "The weight column.")
    length: str | None = _option(_RAW, "The column of length or height.")
    height: str | None = _option(_RAW, "Standing heights, where they have a column of their own.")
    position: str | None = _option(_RAW, "The column that says l (lying) or h (standing).")
    oedema: str | None = _option(_RAW, "The oedema column: y/n or 1/0.")
    head: str | None = _option(_RAW, "The column of head circumference.")
    muac: str | None = _option(_RAW, "The column of mid-upper arm circumference.")
    weight_unit: str = _option(_RAW, "The unit of weight", "kg", tuple(KG_PER_UNIT))
    length_unit: str = _option(_RAW, "The unit of length and height", "cm", tuple(CM_PER_UNIT))
    head_unit: str = _option(_RAW, "The unit of head circumference", "cm", tuple(CM_PER_UNIT))
    muac_unit: str = _option(_RAW, "The unit of arm circumference", "cm", tuple(CM_PER_UNIT))

    children: Any = _option(_FILE, "A file with one row a child, to join by id.")  # noqa: RUF009
    sheet: str | None = _option(_FILE, "The sheet of an Excel workbook.")
    missing: Sequence | Mapping = _option(
        _FILE, "A code that means missing, or COLUMN=CODE for one column; repeatable.", ()
    )
    date_order: str | None = _option(
        _FILE, "The order of day, month and year", choices=("dmy", "mdy", "ymd")
    )
    decimal: str | None = _option(_FILE, "The decimal mark", choices=("point", "comma"))
    trust_values: bool = _option(
        _FILE, "Accept values that look like missing codes, another unit or a shared id.", False
    )

    @classmethod
    def of(cls, **given: Any) -> "ReadOptions":
        """Check a caller's keyword arguments. None means the default."""
        for name, value in given.items():
            if name not in _FIELDS:
                raise JaxgrowthError(unknown("option", name, _FIELDS))
            if value is not None and (choices := _FIELDS[name].metadata["choices"]):
                require_choice(name, value, choices)
        given = {name: value for name, value in given.items() if value is not None}
        for name in ("id", "missing"):
            if isinstance(given.get(name), str | int | float):
                given[name] = (given[name],)
        given["id"] = tuple(given.get("id", ()))
        return cls(**given)

    def named(self, roles: Sequence[str] = COLUMN_ROLES) -> dict[str, str]:
        """The column that is named for each of `roles`, where one is."""
        return {role: name for role in roles if (name := getattr(self, role)) is not None}

    def paths(self, source: Any) -> list[PathLike]:
        """Those of `source` and the child-level table that are files."""
        return [item for item in (source, self.children) if is_path(item)]


_FIELDS = {option.name: option for option in fields(ReadOptions)}


def is_path(source: Any) -> bool:
    return isinstance(source, str) or hasattr(type(source), "__fspath__")


def spelled(option: str, value: object) -> str:
    """An option as it is written in Python and on the command line, for a message."""
    words = value if isinstance(value, list) else [value]
    flag = "--" + option.replace("_", "-")
    typed = [f'"{word}"' if " " in str(word) else word for word in words]
    command = flag if value is True else " ".join(f"{flag} {word}" for word in typed)
    return f"{option}={value!r} ({command})"


OR_TRUST = f"If the data are right as they stand, pass {spelled('trust_values', True)}."

"""Everything that can be said about how to read a study's files.

This is the one definition of those options: the command line builds its own from it, so it must
not import pandas or NumPy. `read_cohort` lists them in its signature, which a test checks.
"""

# ruff: noqa: RUF009
# `_option` returns a field, and no shared default.

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import Field, dataclass, field, fields, replace
from numbers import Real
from typing import Any

from jaxgrowth.errors import JaxgrowthError, require_choice, unknown
from jaxgrowth.files import PathLike

KG_PER_UNIT = {"kg": 1.0, "g": 0.001, "lb": 0.45359237, "hg": 0.1}
CM_PER_UNIT = {"cm": 1.0, "mm": 0.1, "m": 100.0, "in": 2.54}
MEASUREMENTS = ("weight", "length", "height", "head", "muac")
NUMBER_ROLES = ("age", "outcome", "gestational_age", *MEASUREMENTS)
DATE_ROLES = ("birth_date", "visit_date")
COLUMN_ROLES = (*NUMBER_ROLES, *DATE_ROLES, "sex", "position", "oedema", "cluster")

Readings = str | Sequence[str] | None
"""The column of a measurement, or the columns of its repeated readings."""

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
    whole_ages: str | None = _option(
        _COLUMNS,
        "Whether whole ages are completed units, which adds half a unit, or stand as they are",
        choices=("completed", "exact"),
    )
    outcome: str | None = _option(
        _COLUMNS,
        "The column to model, or the WHO score to compute: zlen, zwei, zwfl, zbmi, zhc or zac. "
        "In a wide file, * stands for the visit: 'haz_*'. Repeat it for a joint model.",
    )
    outcome_divisor: float | None = _option(
        _COLUMNS, "Divide a supplied outcome by this, such as 100 for z-scores times 100."
    )
    cluster: str | None = _option(
        _COLUMNS, "The column of the villages, clinics or households that children are grouped in."
    )
    birth_date: str | None = _option(_COLUMNS, "The column of birth dates, to compute age from.")
    visit_date: str | None = _option(_COLUMNS, "The column of visit dates.")
    birth_day: int | None = _option(_COLUMNS, "The age in days given to birth", choices=(0, 1))
    measure: str | None = _option(
        _COLUMNS,
        "With one row a measure, the column that names it. Other options then name measures.",
    )
    value: str | None = _option(_COLUMNS, "With one row a measure, the column of its value.")

    sex: str | None = _option(_RAW, "The sex column: 1/2 (1 is male), M/F or words.")
    male: str | int | None = _option(_RAW, "The code for boys, where sex is coded otherwise.")
    weight: Readings = _option(_RAW, "The weight column; repeat it for repeated readings.")
    length: Readings = _option(_RAW, "The column of length or height; repeatable.")
    height: Readings = _option(_RAW, "The column of standing heights; repeatable.")
    position: str | None = _option(
        _RAW,
        "The column that says l or 1 (lying), h or 2 (standing); or for all, lying or standing.",
    )
    oedema: str | None = _option(_RAW, "The oedema column: y/n or 1/0.")
    head: Readings = _option(_RAW, "The column of head circumference; repeatable.")
    muac: Readings = _option(_RAW, "The column of mid-upper arm circumference; repeatable.")
    weight_unit: str = _option(_RAW, "The unit of weight", "kg", tuple(KG_PER_UNIT))
    length_unit: str = _option(_RAW, "The unit of length and height", "cm", tuple(CM_PER_UNIT))
    head_unit: str = _option(_RAW, "The unit of head circumference", "cm", tuple(CM_PER_UNIT))
    muac_unit: str = _option(_RAW, "The unit of arm circumference", "cm", tuple(CM_PER_UNIT))
    gestational_age: str | None = _option(
        _RAW, "The column of gestational age at birth, to score preterm infants by their standards."
    )
    gestational_age_unit: str | None = _option(
        _RAW, "The unit of gestational age", choices=("days", "weeks")
    )
    flagged: str | None = _option(
        _RAW,
        "For scores that WHO flags; by default, computed ones are dropped and supplied ones kept",
        choices=("drop", "keep"),
    )

    children: Any = _option(_FILE, "A file with one row a child, to join by id.")
    sheet: str | None = _option(_FILE, "The sheet of a workbook, or the data frame of an .RData.")
    member: str | None = _option(_FILE, "The file to read in a zip archive.")
    missing: Sequence | Mapping = _option(
        _FILE, "A code that means missing, or COLUMN=CODE for one column; repeatable.", ()
    )
    date_order: str | None = _option(
        _FILE, "The order of day, month and year", choices=("dmy", "mdy", "ymd")
    )
    converted_dates: str | None = _option(
        _FILE,
        "Whether to swap day and month back in the dates that a spreadsheet half converted",
        choices=("swap", "keep"),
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
        for role in COLUMN_ROLES:
            if role in given and not isinstance(given[role], str | int):
                given[role] = _readings(role, given[role])
        divisor = given.get("outcome_divisor", 1)
        if not (isinstance(divisor, Real) and 0 < float(divisor) < math.inf):
            raise JaxgrowthError(f"outcome_divisor is a number above zero, not {divisor!r}.")
        return cls(**given)

    def named(self, roles: Sequence[str] = COLUMN_ROLES) -> dict[str, Any]:
        """What is named for each of `roles`, where anything is: a column, or a tuple of them."""
        return {role: name for role in roles if (name := getattr(self, role)) is not None}

    def columns(self, roles: Sequence[str] = COLUMN_ROLES) -> list[str]:
        """Every column that is named for `roles`."""
        return [name for named in self.named(roles).values() for name in each(named)]

    def renamed(self, new_name: Callable[[Any], Any], roles: Sequence[str]) -> "ReadOptions":
        """The options with `new_name` applied to every column that is named for `roles`."""
        changes: dict[str, Any] = {
            role: tuple(map(new_name, name)) if isinstance(name, tuple) else new_name(name)
            for role, name in self.named(roles).items()
        }
        return replace(self, **changes)

    def paths(self, source: Any) -> list[PathLike]:
        """Those of `source` and the child-level table that are files."""
        return [item for item in (source, self.children) if is_path(item)]


_FIELDS = {option.name: option for option in fields(ReadOptions)}


def _readings(role: str, columns: Any) -> Any:
    listed = tuple(dict.fromkeys(columns)) if isinstance(columns, Iterable) else (columns,)
    if len(listed) > 1 and role not in MEASUREMENTS:
        raise JaxgrowthError(f"{role} names one column, not {len(listed)}.")
    return listed if len(listed) > 1 else next(iter(listed), None)


def each(named: Any) -> tuple:
    """The columns of one role."""
    return named if isinstance(named, tuple) else (named,)


def explanation(option: Field) -> str:
    """What an option is for, with its choices."""
    choices = option.metadata["choices"]
    return option.metadata["help"] + (f": {' | '.join(map(str, choices))}." if choices else "")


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

"""The FILE argument and the reading options, which every command that reads visits shares."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import Field, dataclass, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxgrowth import progress
from jaxgrowth.cli.output import tell
from jaxgrowth.data.options import MEASUREMENTS, ReadOptions, explanation

if TYPE_CHECKING:
    from jaxgrowth.data.cohort import Cohort

Command = Callable[..., None]
_TYPES: dict[str, Any] = {
    **dict.fromkeys(["id", "outcome", "missing", *MEASUREMENTS], list[str] | None),
    "outcome_divisor": float | None,
    "birth_day": int | None,
    "children": Path | None,
    "trust_values": bool,
}
_FILE = Annotated[
    Path, typer.Argument(help="The visits: CSV, TSV, Excel, Parquet, Stata, SAS, SPSS or R.")
]


@dataclass(frozen=True)
class Source:
    """A file and how to read it, as given on the command line."""

    file: Path
    options: dict[str, Any]

    @property
    def paths(self) -> list[Path | None]:
        """The inputs, which no output may replace."""
        return [self.file, self.options.get("children")]

    def cohort(self, *, quiet: bool = False, **defaults: Any) -> "Cohort":
        """Read the cohort, and say on standard error what was done to the input.

        `defaults` stand in for options that the user left out.
        """
        from jaxgrowth.data.checks import reading_report
        from jaxgrowth.data.reading import read_cohort

        with progress.spinner():
            cohort = read_cohort(self.file, **defaults | self.options)
        if not quiet:
            tell(reading_report(cohort))
        return cohort


def reads_file(without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Give a command FILE and the reading options, which reach it as `source: Source`.

    FILE takes the place of `source` among the command's arguments.
    """
    shared = [_parameter(option) for option in fields(ReadOptions) if option.name not in without]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(file: Path, **arguments: Any) -> None:
            given = {option.name: arguments.pop(option.name) for option in shared}
            options = {name: value for name, value in given.items() if value not in (None, [])}
            command(source=Source(file, options), **arguments)

        own = [
            item.replace(name="file", annotation=_FILE) if item.name == "source" else item
            for item in inspect.signature(command).parameters.values()
        ]
        run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        run.__annotations__ = {item.name: item.annotation for item in [*own, *shared]}
        return run

    return decorate


def _parameter(option: Field) -> inspect.Parameter:
    flag = typer.Option(
        "--" + option.name.replace("_", "-"),
        help=explanation(option),
        rich_help_panel=option.metadata["group"],
    )
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None if option.default == () else option.default,
        annotation=Annotated[_TYPES.get(option.name, str | None), flag],
    )

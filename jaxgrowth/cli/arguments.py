"""The arguments of commands that work from a saved fit."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxgrowth.cli.reading import Source
from jaxgrowth.errors import JaxgrowthError

if TYPE_CHECKING:
    from jaxgrowth.inference.results.base import Estimate

SavedFit = Annotated[Path, typer.Argument(help="A fit or a posterior that was saved.")]
Ages = Annotated[
    list[str] | None,
    typer.Option(
        help="Ages in the age unit, as in 6,12,24.", show_default="each month that is supported"
    ),
]
ByOption = Annotated[list[str] | None, typer.Option(help="Columns to group the children by.")]
Level = Annotated[float, typer.Option(help="The intervals' probability.")]
Extrapolate = Annotated[
    bool, typer.Option("--extrapolate", help="Answer even well beyond the ages fitted.")
]
UnitsFlag = Annotated[bool, typer.Option("--units", help="Add centimetres or kilograms.")]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="Write the table: CSV, Markdown, Excel, ...")
]


def listed(options: list[str] | None) -> list[str] | None:
    """What an option was given, by repeating it or between commas."""
    return [text.strip() for part in options for text in part.split(",")] if options else None


def numbers(options: list[str] | None) -> Any:
    """Text that is no number is left for the library to refuse."""
    return (texts := listed(options)) and list(map(_number, texts))


def _number(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def settings(option: str, given: list[str] | None) -> dict[str, Any] | None:
    """From COLUMN=VALUE, or a list of values between commas."""
    values = {}
    for setting in given or ():
        name, equals, text = setting.partition("=")
        if not equals:
            raise JaxgrowthError(
                f"{option} takes COLUMN=VALUE, as in diarrhoea=0, not {setting!r}."
            )
        own = numbers([text])
        values[name] = own if len(own) > 1 else own[0]
    return values or None


def with_its_cohort(saved_fit: Path, source: Source) -> "Estimate":
    """The fit, joined to the cohort that it was fitted to."""
    import jaxgrowth as jg

    spec = jg.load(saved_fit).spec
    return jg.load(saved_fit, source.cohort(outcome=spec.outcomes, cluster=spec.cluster))

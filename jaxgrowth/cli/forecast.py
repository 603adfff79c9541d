"""`jaxgrowth forecast`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxgrowth import progress
from jaxgrowth.cli.output import JsonFlag, show, show_json, tell
from jaxgrowth.cli.reading import Source, reads_file
from jaxgrowth.errors import JaxgrowthError

if TYPE_CHECKING:
    import pandas as pd

MOST_SHOWN = 60


@reads_file()
def forecast(
    saved_fit: Annotated[Path, typer.Argument(help="A fit or a posterior that was saved.")],
    source: Source,
    ages: Annotated[
        list[str] | None,
        typer.Option(
            help="Ages to forecast, in the age unit, as in 15,18,24.",
            show_default="each month that the fit supports",
        ),
    ] = None,
    threshold: Annotated[float, typer.Option(help="p_below is for a value under this.")] = -2,
    level: Annotated[float, typer.Option(help="The intervals' probability.")] = 0.9,
    any_below: Annotated[
        bool, typer.Option("--any-below", help="Add the probability of being under it at any age.")
    ] = False,
    future: Annotated[
        list[str] | None,
        typer.Option(
            help="A time-varying column's future value, or one for each age: diarrhoea=0."
        ),
    ] = None,
    spacing: Annotated[
        float | None,
        typer.Option(
            help="The gap between coming visits, for an SDE's inputs and AR(1) errors.",
            show_default="the fitted cohort's median",
        ),
    ] = None,
    extrapolate: Annotated[
        bool, typer.Option("--extrapolate", help="Forecast even well beyond the ages fitted.")
    ] = False,
    plug_in: Annotated[
        bool, typer.Option("--plug-in", help="Take a fit's estimates as known exactly.")
    ] = False,
    device: Annotated[str, typer.Option(help="auto | cpu | gpu.")] = "auto",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the forecasts to this table.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Forecast each child in FILE from its visits so far, with intervals and risks."""
    import jaxgrowth as jg
    from jaxgrowth.data.files.writing import check_table_output, write_csv, write_table

    inputs = [saved_fit, *source.paths]
    if output:
        check_table_output(output, inputs)
    asked: Any = [_number(text) for part in ages for text in part.split(",")] if ages else None
    fit = jg.load(saved_fit)
    history = source.cohort(outcome=fit.spec.outcome)
    options: dict[str, Any] = {"threshold": threshold, "level": level, "any_below": any_below}
    options |= {"spacing": spacing, "extrapolate": extrapolate, "plug_in": plug_in}
    with progress.spinner():
        table = jg.forecast(fit, history, asked, future=_future(future), device=device, **options)
    table = _tidy(table, history.id)
    if output:
        write_table(table, output, inputs)
        tell(f"Wrote {len(table):,} forecasts to {output}.")
    if json:
        show_json(table)
    elif not output and sys.stdout.isatty():
        show(table.to_string(index=False, max_rows=MOST_SHOWN, float_format="{:.3f}".format))
        if len(table) > MOST_SHOWN:
            tell(f"There are {len(table):,} rows. Write them all with --output.")
    elif not output:
        write_csv(table, sys.stdout)


def _number(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _future(settings: list[str] | None) -> dict[str, Any] | None:
    values = {}
    for setting in settings or ():
        name, equals, text = setting.partition("=")
        if not equals:
            raise JaxgrowthError(
                f"--future takes COLUMN=VALUE, as in diarrhoea=0, not {setting!r}."
            )
        given = [_number(part) for part in text.split(",")]
        values[name] = given if len(given) > 1 else given[0]
    return values or None


def _tidy(table: "pd.DataFrame", id_columns: tuple[str, ...]) -> "pd.DataFrame":
    """Say what needs saying, drop the ages that have passed, and give a compound id its columns."""
    import pandas as pd

    from jaxgrowth.analyses.prediction.forecast import BEYOND, PAST

    for note, rows in table["note"].value_counts().items():
        if note and rows:
            fate = {PAST: " left out", BEYOND: " have no forecast without --extrapolate"}
            tell(f"{rows:,} rows{fate.get(str(note), '')}: {note}.")
    table = table[table["note"] != PAST].astype({"note": str}).reset_index(drop=True)
    if beyond := (table["extrapolated"] & table["mean"].notna()).sum():
        tell(f"{beyond:,} rows are marked as extrapolated: few children were seen at their ages.")
    if len(id_columns) > 1:
        names = [f"{name}_id" if name in table.columns[1:] else name for name in id_columns]
        table = pd.concat([pd.DataFrame(list(table.pop("id")), columns=names), table], axis=1)
    return table

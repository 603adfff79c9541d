"""`jaxgrowth contrast`, `recovery`, `response`, `prevalence` and `episodes`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from jaxgrowth import progress
from jaxgrowth.cli.arguments import (
    Ages,
    ByOption,
    Extrapolate,
    Level,
    Output,
    SavedFit,
    listed,
    numbers,
    settings,
    with_its_cohort,
)
from jaxgrowth.cli.output import (
    JsonFlag,
    TableOutput,
    TablesOption,
    show,
    show_json,
    tell,
    with_id_columns,
)
from jaxgrowth.cli.reading import Source, reads_file
from jaxgrowth.errors import JaxgrowthError

At = Annotated[list[str] | None, typer.Option(help="A covariate's value for all, as in sex=F.")]
Threshold = Annotated[float, typer.Option(help="A value under this is low.")]
Implied = Annotated[
    Path | None, typer.Option(help="A saved fit of FILE, for what it implies in place of counts.")
]


@reads_file()
def contrast(
    saved_fit: SavedFit,
    source: Source,
    column: Annotated[str, typer.Option(help="The covariate whose levels are compared.")],
    ages: Ages = None,
    since: Annotated[float | None, typer.Option(help="Compare the change from this age.")] = None,
    reference: Annotated[str | None, typer.Option(help="The level to compare with.")] = None,
    more: Annotated[float, typer.Option(help="For a quantity, the units to compare.")] = 1,
    by: ByOption = None,
    at: At = None,
    level: Level = 0.95,
    extrapolate: Extrapolate = False,
    output: Output = None,
    json: JsonFlag = False,
) -> None:
    """Differences between groups at chosen ages, from a fit and the FILE that it was fitted to."""
    import jaxgrowth as jg

    target, fit = (
        TableOutput(output, [saved_fit, *source.paths]),
        with_its_cohort(saved_fit, source),
    )
    asked = numbers(ages) or fit.support.round_ages()
    options = _options(by, at, level, extrapolate)
    table = jg.contrast(fit, column, asked, since=since, reference=reference, more=more, **options)
    if (base := table.attrs["reference"]) is not None:
        tell(f"Each level of {column} less {base}.")
    target.emit(table, json)


@reads_file()
def recovery(
    saved_fit: SavedFit,
    source: Source,
    start: Annotated[list[str], typer.Option(help="The ages at which a child measures low.")],
    end: Annotated[list[str], typer.Option(help="The later ages.")],
    start_z: Annotated[
        list[str] | None, typer.Option(help="How low.", show_default="-3,-2")
    ] = None,
    threshold: Threshold = -2,
    by: ByOption = None,
    at: At = None,
    level: Level = 0.95,
    extrapolate: Extrapolate = False,
    output: Output = None,
    json: JsonFlag = False,
) -> None:
    """Where children who measure low are later, from a fit and the FILE that it was fitted to."""
    import jaxgrowth as jg

    target, fit = (
        TableOutput(output, [saved_fit, *source.paths]),
        with_its_cohort(saved_fit, source),
    )
    options = _options(by, at, level, extrapolate)
    options |= {"start_z": numbers(start_z)} if start_z else {}
    target.emit(
        jg.recovery(fit, numbers(start), numbers(end), threshold=threshold, **options), json
    )


@reads_file()
def response(
    saved_fit: SavedFit,
    source: Source,
    start: Annotated[float, typer.Option(help="The age at which one outcome changes.")],
    ages: Ages = None,
    change: Annotated[float, typer.Option(help="Its size, in the outcome's units.")] = -1,
    by: ByOption = None,
    at: At = None,
    level: Level = 0.95,
    extrapolate: Extrapolate = False,
    output: Output = None,
    json: JsonFlag = False,
) -> None:
    """What a change in one outcome does to each later, from a joint fit and its FILE."""
    import jaxgrowth as jg

    target = TableOutput(output, [saved_fit, *source.paths])
    fit, options = with_its_cohort(saved_fit, source), _options(by, at, level, extrapolate)
    target.emit(jg.response(fit, start, numbers(ages), change=change, **options), json)


@reads_file()
def prevalence(
    source: Source,
    ages: Ages = None,
    threshold: Threshold = -2,
    by: ByOption = None,
    window: Annotated[
        float | None, typer.Option(help="How far a visit may be from an age, in the age unit.")
    ] = None,
    fit: Implied = None,
    at: At = None,
    level: Level = 0.95,
    extrapolate: Extrapolate = False,
    output: Output = None,
    json: JsonFlag = False,
) -> None:
    """The share of children who are wasted, stunted or otherwise low, by age."""
    import jaxgrowth as jg

    target = TableOutput(output, [fit, *source.paths])
    data = with_its_cohort(fit, source) if fit else source.cohort()
    options = _options(by, at, level, extrapolate)
    table = jg.prevalence(data, numbers(ages), threshold=threshold, window=window, **options)
    target.emit(table, json)


@reads_file()
def episodes(
    source: Source,
    threshold: Threshold = -2,
    recovery_days: Annotated[float, typer.Option(help="How long a child must stay up.")] = 60,
    by: ByOption = None,
    bands: Annotated[
        list[str] | None, typer.Option(help="The ages that bound the bands, in the age unit.")
    ] = None,
    other: Annotated[str, typer.Option(help="The column of a second score, or none.")] = "auto",
    fit: Implied = None,
    schedule: Annotated[
        list[str] | None,
        typer.Option(help="For --fit: the ages of visits, or the gap between them."),
    ] = None,
    level: Level = 0.95,
    seed: Annotated[int, typer.Option(help="For --fit.")] = 0,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write a row for each episode.")
    ] = None,
    tables: TablesOption = None,
    json: JsonFlag = False,
) -> None:
    """Episodes of wasting or stunting: incidence, duration, recovery, relapse and overlap."""
    import jaxgrowth as jg

    if fit and output:
        raise JaxgrowthError("A fit implies figures, but no child's episodes. Use --tables.")
    inputs = [fit, *source.paths]
    rows, figures = TableOutput(output, inputs), TableOutput(tables, [*inputs, output])
    data, visits = with_its_cohort(fit, source) if fit else source.cohort(), numbers(schedule)
    with progress.spinner():
        found = jg.episodes(
            data,
            threshold=threshold,
            recovery_days=recovery_days,
            by=listed(by),
            bands=numbers(bands),
            other=None if other == "none" else other,
            schedule=visits[0] if visits and len(visits) == 1 else visits,
            level=level,
            seed=seed,
        )
    if json:
        show_json({"figures": found.figures, "episodes": found.listed, "remarks": found.remarks})
    else:
        show(found)
    if output and isinstance(data, jg.Cohort):
        rows.write(with_id_columns(found.table, data.id))
    figures.write(found)


def _options(by: list[str] | None, at: list[str] | None, level: float, far: bool) -> dict[str, Any]:
    return {"by": listed(by), "at": settings("--at", at), "level": level, "extrapolate": far}

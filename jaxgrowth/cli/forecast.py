"""`jaxgrowth forecast`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxgrowth import progress
from jaxgrowth.cli.arguments import (
    Ages,
    Extrapolate,
    Level,
    Output,
    SavedFit,
    UnitsFlag,
    numbers,
    settings,
)
from jaxgrowth.cli.output import JsonFlag, TableOutput, tell, tell_notes, with_id_columns
from jaxgrowth.cli.reading import Source, reads_file
from jaxgrowth.errors import DataError, listing, require_choice
from jaxgrowth.files import atomic_output, check_output

if TYPE_CHECKING:
    from jaxgrowth.data.cohort import Cohort

MOST_CHARTS = 500


@reads_file()
def forecast(
    saved_fit: SavedFit,
    source: Source,
    ages: Ages = None,
    threshold: Annotated[float, typer.Option(help="p_below is for a value under this.")] = -2,
    level: Level = 0.9,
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
    extrapolate: Extrapolate = False,
    plug_in: Annotated[
        bool, typer.Option("--plug-in", help="Take a fit's estimates as known exactly.")
    ] = False,
    device: Annotated[str, typer.Option(help="auto | cpu | gpu.")] = "auto",
    units: UnitsFlag = False,
    child: Annotated[
        list[str] | None, typer.Option(help="Only the child with this id; repeatable.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Write growth charts: a .pdf, or one child's .png or .svg.")
    ] = None,
    output: Output = None,
    json: JsonFlag = False,
) -> None:
    """Forecast each child in FILE from its visits so far, with intervals and risks."""
    import jaxgrowth as jg
    from jaxgrowth.analyses.prediction.forecast import PAST

    inputs = [saved_fit, *source.paths]
    target, fit, asked = TableOutput(output, inputs), jg.load(saved_fit), numbers(ages)
    history = _chosen(source.cohort(outcome=fit.spec.outcomes), child)
    if plot:
        _check_charts(check_output(plot, inputs), history.n_children)
    options: dict[str, Any] = {"level": level, "future": settings("--future", future)}
    options |= {
        "spacing": spacing,
        "extrapolate": extrapolate,
        "plug_in": plug_in,
        "device": device,
    }
    with progress.spinner():
        table = jg.forecast(
            fit, history, asked, threshold=threshold, any_below=any_below, **options
        )
    tell_notes(table, "mean")
    table = table[table["note"] != PAST].astype({"note": str}).reset_index(drop=True)
    target.emit(with_id_columns(jg.in_units(table, history) if units else table, history.id), json)
    if plot:
        from jaxgrowth.plot.chart import write_charts

        with progress.spinner(), atomic_output(plot, inputs) as partial:
            failures = write_charts(fit, history, partial, asked, **options)
        for who, why in failures.items():
            tell(f"Child {who} has no chart. {why}")
        tell(f"Wrote {plot}.")


def _chosen(history: "Cohort", ids: list[str] | None) -> "Cohort":
    """An id of several columns has its parts between slashes."""
    import numpy as np

    if not ids:
        return history
    names = list(map("/".join, history.ids.to_frame().astype(str).to_numpy()))
    if absent := [name for name in ids if name not in names]:
        raise DataError(f"There is no child {absent[0]!r}. The ids include {listing(names[:3])}.")
    return history.select_children(np.isin(names, ids))


def _check_charts(path: Path, count: int) -> None:
    require_choice("format for --plot", path.suffix.lower(), [".pdf", ".png", ".svg"])
    if count > (most := MOST_CHARTS if path.suffix.lower() == ".pdf" else 1):
        raise DataError(
            f"There are {count:,} children, and {path} can hold the charts of {most}. Choose some "
            f"with --child{', or write a .pdf' * (most == 1)}."
        )

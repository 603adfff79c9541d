"""`jaxgrowth smooth`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxgrowth import progress
from jaxgrowth.cli.arguments import Ages, Extrapolate, Level, Output, SavedFit, UnitsFlag, numbers
from jaxgrowth.cli.model_options import DeviceOption
from jaxgrowth.cli.output import JsonFlag, TableOutput, tell_notes, with_id_columns
from jaxgrowth.cli.reading import Source, reads_file

if TYPE_CHECKING:
    import pandas as pd


@reads_file()
def smooth(
    saved_fit: SavedFit,
    source: Source,
    ages: Ages = None,
    long: Annotated[
        bool, typer.Option("--long", help="One row for each child and age, with intervals.")
    ] = False,
    level: Level = 0.9,
    units: UnitsFlag = False,
    imputations: Annotated[
        int | None, typer.Option(help="Draw so many trajectories of each child instead.")
    ] = None,
    measured: Annotated[
        bool, typer.Option("--measured", help="For --imputations: add errors of measurement.")
    ] = False,
    seed: Annotated[int, typer.Option(help="For --imputations.")] = 0,
    extrapolate: Extrapolate = False,
    device: DeviceOption = "auto",
    output: Output = None,
    json: JsonFlag = False,
) -> None:
    """Each child's true value at chosen ages, given all its visits in FILE: one row a child."""
    import jaxgrowth as jg

    target, fit = TableOutput(output, [saved_fit, *source.paths]), jg.load(saved_fit)
    history = source.cohort(outcome=fit.spec.outcomes)
    given = fit, history, numbers(ages)
    options: dict[str, Any] = {"extrapolate": extrapolate, "device": device}
    with progress.spinner():
        if imputations is None:
            table = jg.smooth(*given, level=level, **options)
        else:
            options |= {"count": imputations, "measured": measured, "seed": seed}
            table = jg.draw_trajectories(*given, **options)
    tell_notes(table, "mean" if imputations is None else "value")
    table = (jg.in_units(table, history) if units else table).astype({"note": str})
    target.emit(with_id_columns(table if long else _wide(table, history.outcome), history.id), json)


def _wide(table: "pd.DataFrame", outcome: str) -> "pd.DataFrame":
    """A column for each age, such as zlen_365 and zlen_365_sd.

    Each child has every age in turn, and at each age every outcome.
    """
    import pandas as pd

    names = {"mean": "{0}_{1}", "value": "{0}_{1}", "sd": "{0}_{1}_sd"}
    names |= {unit: unit + "_{1}" for unit in ("cm", "kg", "bmi")}
    cases = table.assign(outcome=table.get("outcome", outcome))[
        ["outcome", "age"]
    ].drop_duplicates()
    size, columns = len(cases), {}
    for k, (own, age) in enumerate(cases.to_numpy()):
        for name in (name for name in names if name in table):
            cells = table[name].array[k::size]
            if "outcome" not in table or name in ("mean", "sd") or not cells.isna().all():
                columns[names[name].format(own, f"{age:.10g}")] = cells
    keys = table.iloc[::size].filter(["draw", "id"]).reset_index(drop=True)
    notes = table["note"].to_numpy(object).reshape(-1, size)
    return keys.join(pd.DataFrame(columns | {"note": notes.max(axis=1)}))

"""`jaxgrowth velocity`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxgrowth import progress
from jaxgrowth.cli.output import JsonFlag, TableOutput, TablesOption, show, show_json, tell
from jaxgrowth.cli.reading import Source, reads_file
from jaxgrowth.errors import JaxgrowthError
from jaxgrowth.files import check_output


def _event(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="The later event")


def _sensitivity(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Sensitivity analyses")


@reads_file()
def velocity(
    source: Source,
    start: Annotated[float, typer.Option(help="The interval's first age, in the age unit.")] = 0,
    end: Annotated[float | None, typer.Option(help="Its last age.", show_default="1 year")] = None,
    density: Annotated[
        str, typer.Option(help="Visits used of each child, for its own velocities: all, 2, 3, ...")
    ] = "all",
    min_visits: Annotated[int, typer.Option(help="Leave out children with fewer visits.")] = 5,
    follow_up_from: Annotated[
        float | None, typer.Option(help="Leave out children last seen before this age.")
    ] = None,
    by: Annotated[
        str | None, typer.Option(help="Analyse each level of this column apart, side by side.")
    ] = None,
    beside: Annotated[
        Path | None, typer.Option(help="A second cohort, read like FILE, to set beside it.")
    ] = None,
    z_limit: Annotated[float, typer.Option(help="Leave out values further from zero.")] = 6,
    no_z_limit: Annotated[
        bool, typer.Option("--no-z-limit", help="Keep every value: the outcome is no z-score.")
    ] = False,
    threshold: Annotated[float | None, _event("A later value under this; -2 by default.")] = None,
    event_age: Annotated[float | None, _event("Up to this age; 2 years by default.")] = None,
    event: Annotated[str | None, _event("Or a binary column.")] = None,
    covariance: Annotated[
        str, _sensitivity("Of the unconditional model: independent | unstructured.")
    ] = "independent",
    baseline_effect: Annotated[bool, _sensitivity("Add the baseline's main effect.")] = False,
    baseline_by: Annotated[float | None, _sensitivity("The latest age for a baseline.")] = None,
    residual: Annotated[str, _sensitivity("The errors: independent | ar1.")] = "independent",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write each child's velocities.")
    ] = None,
    left_out: Annotated[
        Path | None, typer.Option(help="Write the children who were left out, and why.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML report.")] = None,
    tables: TablesOption = None,
    json: JsonFlag = False,
) -> None:
    """Growth velocity by five metrics, the conditional random slope among them."""
    import pandas as pd

    from jaxgrowth.analyses.velocity.cohorts import VelocityComparison, compare_velocity
    from jaxgrowth.analyses.velocity.options import read_density
    from jaxgrowth.analyses.velocity.tables import DENSITIES, VelocityTables, velocity_tables
    from jaxgrowth.analyses.velocity.visits import years_old
    from jaxgrowth.data.files.writing import check_table_output, write_table

    inputs = [*source.paths, beside]
    targets = [check_table_output(path, inputs) for path in (output, left_out) if path]
    targets += [check_output(report, inputs)] if report else []
    if len({target.resolve() for target in targets}) < len(targets):
        raise JaxgrowthError("--output, --left-out and --report each need a file of their own.")
    if by and beside:
        raise JaxgrowthError("Give either --by or --beside.")
    exported, cohort = TableOutput(tables, [*inputs, *targets]), source.cohort()
    options: dict[str, Any] = {
        "start": start,
        "end": years_old(1, cohort) if end is None else end,
        "densities": [*DENSITIES, density],
        "threshold": threshold,
        "event_age": event_age,
        "event": event,
        "min_visits": min_visits,
        "follow_up_from": follow_up_from,
        "z_limit": None if no_z_limit else z_limit,
        "covariance": covariance,
        "baseline_effect": baseline_effect,
        "baseline_by": baseline_by,
        "residual": residual,
    }
    cohorts: Any = cohort
    if beside:
        names = [
            x.stem if beside.stem != source.file.stem else str(x) for x in (source.file, beside)
        ]
        if names[0] == names[1]:
            raise JaxgrowthError("--beside names FILE itself. Give another cohort.")
        cohorts = dict(zip(names, [cohort, replace(source, file=beside).cohort()]))
    found: VelocityTables | VelocityComparison
    with progress.spinner():
        if by or beside:
            each = (found := compare_velocity(cohorts, by=by, **options)).cohorts
        else:
            each = {"": (found := velocity_tables(cohort, **options))}
    chosen = {name: own.at(density) for name, own in each.items()}
    for own in chosen.values():
        own.require_fitted()

    def joined(name: str) -> pd.DataFrame:
        parts = {label: getattr(own, name) for label, own in chosen.items()}
        return pd.concat(parts, names=["cohort"]) if by or beside else parts[""]

    children, others, used = joined("children"), joined("left_out"), read_density(density)
    if json:
        show_json(found.to_dict() | {"density": used, "children": children, "left_out": others})
    else:
        show(found)
    if output:
        write_table(children, output, inputs)
        cautions = dict.fromkeys(text for own in chosen.values() for text in own.cautions)
        tell(
            " ".join(
                [f"Wrote {len(children):,} children at density {used} to {output}.", *cautions]
            )
        )
    if left_out:
        write_table(others, left_out, inputs)
        tell(f"Wrote the {len(others):,} children left out to {left_out}.")
    exported.write(found)
    if report:
        from jaxgrowth.report.velocity import write_velocity_report

        write_velocity_report(found, report, density=density)
        tell(f"Wrote the report to {report}.")

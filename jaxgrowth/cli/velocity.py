"""`jaxgrowth velocity`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from jaxgrowth import progress
from jaxgrowth.cli.output import JsonFlag, show, show_json, tell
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
    json: JsonFlag = False,
) -> None:
    """Growth velocity by five metrics, the conditional random slope among them."""
    from jaxgrowth.analyses.velocity.tables import DENSITIES, velocity_tables
    from jaxgrowth.analyses.velocity.visits import years_old
    from jaxgrowth.data.files.writing import check_table_output, write_table

    targets = [check_table_output(path, source.paths) for path in (output, left_out) if path]
    targets += [check_output(report, source.paths)] if report else []
    if len({target.resolve() for target in targets}) < len(targets):
        raise JaxgrowthError("--output, --left-out and --report each need a file of their own.")
    cohort = source.cohort()
    with progress.spinner():
        tables = velocity_tables(
            cohort,
            start=start,
            end=years_old(1, cohort) if end is None else end,
            densities=[*DENSITIES, density],
            threshold=threshold,
            event_age=event_age,
            event=event,
            min_visits=min_visits,
            z_limit=None if no_z_limit else z_limit,
            covariance=covariance,
            baseline_effect=baseline_effect,
            baseline_by=baseline_by,
            residual=residual,
        )
    chosen = tables.at(density)
    chosen.require_fitted()
    if json:
        own = {"density": chosen.density, "children": chosen.children, "left_out": chosen.left_out}
        show_json(tables.to_dict() | own)
    else:
        show(tables)
    if output:
        write_table(chosen.children, output, source.paths)
        wrote = f"Wrote {len(chosen.children):,} children at density {chosen.density} to {output}."
        tell(" ".join([wrote, *chosen.cautions]))
    if left_out:
        write_table(chosen.left_out, left_out, source.paths)
        tell(f"Wrote the {len(chosen.left_out):,} children left out to {left_out}.")
    if report:
        from jaxgrowth.report.velocity import write_velocity_report

        write_velocity_report(tables, report, density=density)
        tell(f"Wrote the report to {report}.")

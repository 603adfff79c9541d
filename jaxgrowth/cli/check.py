"""`jaxgrowth check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxgrowth import progress
from jaxgrowth.cli.output import JsonFlag, show, show_json, tell
from jaxgrowth.cli.reading import Source, reads_file
from jaxgrowth.errors import JaxgrowthError

if TYPE_CHECKING:
    from jaxgrowth.data.checks import CohortCheck


@reads_file()
def check(
    source: Source,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write every finding to this table."),
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Fit no model, and so list no recording errors.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Audit a file: counts, schedule, gaps, duplicates, flags, jumps and likely errors."""
    from jaxgrowth.data.checks import check_cohort
    from jaxgrowth.data.files.writing import check_table_output, write_table

    if output:
        check_table_output(output, source.paths)
    cohort = source.cohort(quiet=True)
    named = source.options.get("length") or source.options.get("height") or [None]
    # The median of repeated readings has a usual name.
    length = named[0] if len(named) == 1 and "," not in str(named[0]) else None
    result = check_cohort(cohort, length=length, length_unit=source.options["length_unit"])
    if not quick:
        result = _with_errors(result)
    if json:
        show_json(result.to_dict())
    else:
        show(result)
    if output:
        write_table(result.findings, output, source.paths)
        tell(f"Wrote {len(result.findings):,} findings to {output}.")


def _with_errors(found: "CohortCheck") -> "CohortCheck":
    """A file that no model can be fitted to still needs the rest of its audit."""
    import jaxgrowth as jg
    from jaxgrowth.engine.compiling.options import fitted_once

    try:
        with progress.spinner(), fitted_once(found.cohort.n_visits):
            fit = jg.fit(jg.GrowthSDE(), found.cohort)
        with progress.spinner(), fit.done_once():
            return found.with_errors(fit.likely_errors())
    except JaxgrowthError as error:
        tell(f"Recording errors were not looked for. {error}")
        return found

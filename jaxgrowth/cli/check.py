"""`jaxgrowth check`."""

from pathlib import Path
from typing import Annotated

import typer

from jaxgrowth.cli.output import JsonFlag, show, show_json, tell
from jaxgrowth.cli.reading import Source, reads_file


@reads_file()
def check(
    source: Source,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write every finding to this table."),
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Audit a file: counts, schedule, gaps, duplicates, flags, shrinking lengths and jumps."""
    from jaxgrowth.data.checks import check_cohort
    from jaxgrowth.data.files.writing import check_table_output, write_table

    if output:
        check_table_output(output, source.paths)
    cohort = source.cohort(quiet=True)
    named = source.options.get("length") or source.options.get("height") or [None]
    # The median of repeated readings has a usual name.
    length = named[0] if len(named) == 1 and "," not in str(named[0]) else None
    result = check_cohort(cohort, length=length, length_unit=source.options["length_unit"])
    if json:
        show_json(result.to_dict())
    else:
        show(result)
    if output:
        write_table(result.findings, output, source.paths)
        tell(f"Wrote {len(result.findings):,} findings to {output}.")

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
    result = check_cohort(
        source.cohort(quiet=True),
        length=source.options.get("length"),
        length_unit=source.options["length_unit"],
    )
    if json:
        show_json(result.to_dict())
    else:
        show(result)
    if output:
        write_table(result.findings, output, source.paths)
        tell(f"Wrote {len(result.findings):,} findings to {output}.")

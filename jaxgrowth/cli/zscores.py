"""`jaxgrowth zscores`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from jaxgrowth import progress
from jaxgrowth.cli.output import JsonFlag, show_json, tell
from jaxgrowth.cli.reading import Source, reads_file


@reads_file(without=["outcome", "outcome_divisor", "flagged", "cluster"])
def zscores(
    source: Source,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write to this .csv, .tsv, .xlsx or .parquet file."),
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Add WHO z-scores and flags to a file's rows, keeping every row and column."""
    from jaxgrowth.data.files.writing import check_table_output, write_csv, write_table
    from jaxgrowth.data.zscores import score_file

    if output:
        check_table_output(output, source.paths)
    with progress.spinner():
        scored, notes = score_file(source.file, **source.options)
        if output:
            progress.report(f"Writing {output}")
            write_table(scored, output, source.paths)
    tell("\n".join(notes))
    if json:
        show_json(scored)
    if output:
        tell(f"Wrote {len(scored):,} rows to {output}.")
    elif not json:
        write_csv(scored, sys.stdout)

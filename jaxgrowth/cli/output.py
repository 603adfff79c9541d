"""Results go to standard output, and everything else to standard error."""

import json
import math
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxgrowth.errors import JaxgrowthError

if TYPE_CHECKING:
    import pandas as pd

MOST_SHOWN = 60

TablesOption = Annotated[
    Path | None, typer.Option(help="Write the tables: all in one .md, or each in its own .csv.")
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result alone, as JSON.")]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def show(result: object, *, err: bool = False) -> None:
    """Print plain text, without the control characters that a file could hold."""
    typer.echo(_CONTROL.sub(" ", str(result)), err=err)


def tell(message: object) -> None:
    """Print something that is not the result."""
    show(message, err=True)


def show_json(result: Any) -> None:
    """Print valid JSON. NaN and infinities become null, and a DataFrame a list of its rows."""
    typer.echo(json.dumps(_plain(result), indent=2, allow_nan=False))


class TableOutput:
    """Where a table goes. A `path` that cannot be written is refused at once."""

    def __init__(self, path: Path | None, inputs: Sequence[Path | None]) -> None:
        from jaxgrowth.report.tables import check_tables_output

        self.path, self.inputs = path, inputs
        if path and check_tables_output(path, inputs).resolve() in (
            x and x.resolve() for x in inputs
        ):
            raise JaxgrowthError("Two of the outputs have the same name.")

    def write(self, tables: Any) -> None:
        from jaxgrowth.report.tables import write_tables

        if self.path:
            written = write_tables(tables, self.path, inputs=self.inputs)
            tell(f"Wrote {', '.join(map(str, written))}.")

    def emit(self, table: "pd.DataFrame", as_json: bool) -> None:
        """With no path and no JSON, a terminal gets a table and a pipe gets CSV."""
        from jaxgrowth.data.files.writing import write_csv

        self.write(table)
        if as_json:
            show_json(table)
        elif not self.path and sys.stdout.isatty():
            show(table.to_string(index=False, max_rows=MOST_SHOWN, float_format="{:.3f}".format))
            if len(table) > MOST_SHOWN:
                tell(f"There are {len(table):,} rows. Write them all with --output.")
        elif not self.path:
            write_csv(table, sys.stdout)


def tell_notes(table: "pd.DataFrame", answer: str) -> None:
    """Count the rows of a forecast or a smooth that have a note, or an extrapolated `answer`."""
    from jaxgrowth.analyses.prediction.forecast import PAST
    from jaxgrowth.analyses.prediction.history import BEYOND

    fates = {PAST: " left out", BEYOND: " have no answer without --extrapolate"}
    for note, rows in table["note"].value_counts().items():
        if note and rows:
            tell(f"{rows:,} rows{fates.get(str(note), '')}: {note}.")
    if beyond := (table["extrapolated"] & table[answer].notna()).sum():
        tell(f"{beyond:,} rows are marked as extrapolated: few children were seen at their ages.")


def with_id_columns(table: "pd.DataFrame", id_columns: Sequence[str]) -> "pd.DataFrame":
    """Give a compound id its columns."""
    import pandas as pd

    if len(id_columns) == 1:
        return table
    rest = table.drop(columns="id").reset_index(drop=True)
    names = [f"{name}_id" if name in rest else name for name in id_columns]
    return pd.concat([pd.DataFrame(list(table["id"]), columns=names), rest], axis=1)


def _plain(value: Any) -> Any:
    import numpy as np
    import pandas as pd

    if isinstance(value, pd.DataFrame):
        value = value.reset_index(drop=not any(value.index.names)).to_dict("records")
    elif isinstance(value, np.ndarray | np.generic | pd.Index):
        value = value.tolist()
    if isinstance(value, Mapping | pd.Series):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str | int):
        return value
    return None if pd.isna(value) else str(value)

"""Results go to standard output, and everything else to standard error."""

import json
import math
import re
from collections.abc import Mapping
from typing import Annotated, Any

import typer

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

"""Tables of results as Markdown for a manuscript, or as files of numbers."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from jaxgrowth.data.files.writing import check_table_output, write_table
from jaxgrowth.errors import JaxgrowthError
from jaxgrowth.files import PathLike, atomic_output, check_output
from jaxgrowth.inference.results.summary import Part, formatted

_MARKUP = re.compile(r"[\\`*_\[\]<>|#&~$]")


def check_tables_output(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> Path:
    """Refuse, before any long work, a destination that `write_tables` would refuse."""
    is_markdown = Path(path).suffix.lower() == ".md"
    return (check_output if is_markdown else check_table_output)(path, inputs)


def write_tables(
    tables: Any, path: PathLike, *, inputs: Iterable[PathLike | None] = ()
) -> list[Path]:
    """Write results as Markdown for a manuscript, or as files of numbers.

    Parameters
    ----------
    tables : result, DataFrame or dict of DataFrame
        A Fit or a Posterior, what `Fit.results`, `episodes`, `velocity_tables` or
        `compare_velocity` returns, or your own tables.
    path : path
        With the suffix .md, one file, rounded for reading. With .csv, .tsv, .xlsx or .parquet every
        digit is kept, and each of several tables has its own file: results.csv becomes
        results-means.csv and so on.
    inputs : list of path, optional
        Files that must not be written over, beside those that the cohort was read from.

    Returns
    -------
    list of Path
        The files written.

    Examples
    --------
    >>> written = jg.write_tables(jg.datasets.two_site_fit().results(), "results.csv")
    >>> [path.name for path in written]
    ['results-means.csv', 'results-differences.csv', 'results-recovery.csv']
    """
    bound = getattr(tables, "bound", None)
    inputs = [*inputs, *(bound.cohort.sources if bound else getattr(tables, "sources", ()))]
    target, parts = check_tables_output(path, inputs), _parts(tables)
    if target.suffix.lower() == ".md":
        blocks = [x for part in parts.values() for x in _blocks(part)]
        with atomic_output(target, inputs) as partial:
            partial.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")
        return [target]
    names = [re.sub(r"\W+", "_", name) for name in parts]
    if len({name.casefold() for name in names}) < len(names):
        raise JaxgrowthError("Two of the tables' names would give one file. Rename them.")
    stems = [f"{target.stem}-{name}" if name else target.stem for name in names]
    targets = [check_table_output(target.with_stem(stem), inputs) for stem in stems]
    for part, own in zip(parts.values(), targets):
        write_table(part.numbers, own, inputs)
    return targets


def _parts(tables: Any) -> dict[str, Part]:
    if isinstance(tables, pd.DataFrame):
        tables = {"": tables}
    if not isinstance(tables, Mapping):
        if not callable(getattr(tables, "parts", None)):
            raise JaxgrowthError(f"There are no tables to write in a {type(tables).__name__}.")
        return dict(tables.parts())
    parts = {}
    for name, frame in tables.items():
        if not isinstance(frame, pd.DataFrame):
            raise JaxgrowthError(
                f"The table {name!r} is a {type(frame).__name__}, not a DataFrame."
            )
        flat = frame.reset_index(
            drop=pd.api.types.is_integer_dtype(frame.index) and not frame.index.name
        )
        parts[str(name)] = Part(str(name), flat, flat)
    return parts


def _blocks(part: Part) -> list[str]:
    def text(cell: object) -> str:
        return _MARKUP.sub(r"\\\g<0>", " ".join(str(cell).split()))

    shown = formatted(part.shown)
    rows = [[text(name) for name in shown], ["---"] * shown.shape[1]]
    rows += [list(map(text, row)) for row in shown.itertuples(index=False)]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return [
        *[f"## {text(part.title)}"] * bool(part.title),
        table,
        *[text(part.note)] * bool(part.note),
    ]

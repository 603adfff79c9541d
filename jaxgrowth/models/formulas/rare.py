"""Finding where a formula singles out so few children that its estimates are their own values."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.errors import listing
from jaxgrowth.models.formulas.encoding import Cells, Encoding, distinct_rows, encode_cells
from jaxgrowth.models.formulas.syntax import parse
from jaxgrowth.models.formulas.values import Levels, plain

FEW = 2
"""Either of two children could work out the other's value from their mean."""


def rare_levels(encoding: Encoding, frame: pd.DataFrame, child: np.ndarray) -> list[str]:
    """In words, each group of at most `FEW` children that gets an estimate of its own.

    `child` numbers the child of each row of `frame`, from zero.
    """
    cells = encode_cells(encoding.formula, frame, encoding)
    pairs = distinct_rows([child, cells.of_row], len(frame))[1]
    child, cells = child[pairs], cells._replace(of_row=cells.of_row[pairs])
    # A later search would find the same children again, and name them less plainly.
    found = dict(_in_terms(cells, child)) or dict(_in_columns(cells, child))
    found = found or dict(_in_combination(cells, child, frame.iloc[pairs]))
    return [f"{name} ({count} child{'ren' * (count > 1)})" for name, count in found.items()]


def _small_groups(columns: dict[str, Any], child: np.ndarray) -> Iterator[tuple[str, int]]:
    group, first = distinct_rows(columns.values(), len(child))
    counts = np.bincount(group[distinct_rows([group, child], len(child))[1]])
    for row, count in zip(first[counts <= FEW], counts[counts <= FEW]):
        values = (f"{name} = {str(x[row]).removesuffix('.0')}" for name, x in columns.items())
        yield " and ".join(values), int(count)


def _in_terms(cells: Cells, child: np.ndarray) -> Iterator[tuple[str, int]]:
    """Levels, the reference among them, values of a 0/1 column, and cells of interactions."""
    discrete = {
        label: plain(value)[cells.of_row]
        for label, value in cells.factors.items()
        if isinstance(value, Levels) or (np.ndim(value) == 1 and len(pd.unique(value)) <= 2)
    }
    for term in parse(cells.encoding.formula, cells.encoding.python_logic).terms:
        if own := {f.expr: discrete[f.expr] for f in term.factors if f.expr in discrete}:
            yield from _small_groups(own, child)


def _in_columns(cells: Cells, child: np.ndarray) -> Iterator[tuple[str, int]]:
    """Columns that are the same for nearly everyone, as a dose or a spline's last one can be."""
    for label, column in zip(cells.encoding.columns, cells.matrix):
        values = column[cells.of_row]
        for usual in {0.0, np.median(values)}:
            if 0 < (count := len(pd.unique(child[values != usual]))) <= FEW:
                yield f"{label} other than {usual:g}", count


def _in_combination(cells: Cells, child: np.ndarray, frame: pd.DataFrame) -> Iterator[tuple]:
    """Kinds of child that only several terms together set apart, such as "a but not b"."""
    own = cells.of_row[distinct_rows([child], len(child))[1]]
    steady = np.array([(row[cells.of_row] == row[own][child]).all() for row in cells.matrix])
    traits = cells.matrix[steady][:, own]
    kind, first = distinct_rows(traits, len(own))
    design = traits[:, first].T / (np.abs(traits).max(axis=1) + 1e-300)
    # A kind with a leverage of 1 is fitted freely, whatever the other children show.
    free = np.einsum("ij,ji->i", design, np.linalg.pinv(design)) > 1 - 1e-8
    counts = np.bincount(kind)
    names = sorted({n for reads, kept in zip(cells.encoding.reads, steady) if kept for n in reads})
    for k in np.flatnonzero(free & (counts <= FEW)) if names else ():
        row = frame.iloc[np.argmax(child == first[k])]
        yield listing((f"{name} = {row[name]}" for name in names), 20), int(counts[k])

"""Formulas as matrices, in a way that can be repeated on new data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxgrowth.data.cleaning.guards import check_covariate
from jaxgrowth.data.limits import MAX_LEVELS
from jaxgrowth.errors import DataError, ModelError, listing
from jaxgrowth.models.formulas.expressions import Calculator
from jaxgrowth.models.formulas.syntax import PARSER, Parsed, parse, variables
from jaxgrowth.models.formulas.values import Levels, is_text, levels, numbers

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")
_DATES = ("date", "datetime", "datetime64", "time", "timedelta", "timedelta64", "period")


@dataclass(frozen=True)
class Encoding:
    """A formula, with what it learnt from the data that it was first used on."""

    formula: str
    columns: tuple[str, ...]
    reads: tuple[tuple[str, ...], ...]
    """The data columns behind each of `columns`."""
    levels: Mapping[str, tuple]
    """By categorical factor."""
    state: Mapping[str, Any]
    """Knots, centres and the like, by transform."""
    child_level: tuple[str, ...] = ()
    """The data columns that were constant within every child, where the model cares."""
    python_logic: bool = False
    """As in fits saved in format 1: + of two conditions means "or", and & and | bind tightly."""


class Cells(NamedTuple):
    """A formula on the distinct rows of the columns that it reads."""

    encoding: Encoding
    matrix: np.ndarray
    """`[column, cell]`."""
    factors: dict[str, Any]
    """By label, over cells."""
    of_row: np.ndarray
    """Each row's cell."""
    recipe: Any
    """formulaic's, which codes any of the terms again."""


def encode(
    formula: str, frame: pd.DataFrame, known: Encoding | None = None
) -> tuple[Encoding, np.ndarray]:
    """The matrix `[column, row]` of a formula, coded as `known` was if that is given."""
    cells = encode_cells(formula, frame, known)
    return cells.encoding, cells.matrix.take(cells.of_row, axis=1)


def distinct_rows(columns: Any, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's position among the distinct rows, and the first row that is each of those."""
    cell = np.zeros(length, int)
    for column in columns:
        codes, found = pd.factorize(column, use_na_sentinel=False)
        cell = pd.factorize(cell * len(found) + codes)[0] if cell.any() else codes
    # Cells are numbered as they first appear.
    return cell, np.flatnonzero(np.diff(np.maximum.accumulate(cell), prepend=-1))


def encode_cells(
    formula: str, frame: pd.DataFrame, known: Encoding | None, rows: np.ndarray | None = None
) -> Cells:
    """It learns from all of `frame`, but its matrix holds only `rows`, if they are given."""
    from formulaic import ModelSpec
    from formulaic.errors import FormulaicError

    python_logic = bool(known and known.python_logic)
    parsed = parse(formula, python_logic)
    columns = {name: _values(frame[name]) for name in variables(formula)}
    of_row, first = distinct_rows(columns.values(), len(frame))
    columns = {name: values[first] for name, values in columns.items()}
    wanted = np.arange(len(first)) if rows is None else of_row[rows]
    state = dict(known.state) if known else {}
    calculator = Calculator(columns, of_row, state, not known, python_logic)
    part, factors = f"The formula {formula!r}", {}
    try:
        with np.errstate(all="ignore"):
            for label, tree in parsed.factors.items():
                part = f"In the formula {formula!r}, {label}"
                factors[label] = _factor(label, calculator.value(tree), known, frame.index[first])
            part = f"The formula {formula!r}"
            recipe = ModelSpec(parsed.terms, output="numpy", na_action="ignore")
            coded = _code(recipe, factors, wanted)
    except (FormulaicError, TypeError, ValueError) as error:
        kind = ModelError if isinstance(error, ModelError) else DataError
        raise kind(f"{part} does not suit the data: {error}") from None

    encoding = known or _describe(formula, parsed, coded.model_spec, factors, state)
    matrix = _finite(coded, frame.index[first[wanted]])
    return Cells(encoding, matrix, factors, of_row, coded.model_spec)


def encode_by_child(
    formula: str, frame: pd.DataFrame, known: Encoding | None, traits: set[str], first: np.ndarray
) -> tuple[Encoding, dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Columns at the rows `first`, and then at all rows those that read more than `traits`.

    A factor of many levels then costs a column of children for each, and not one of visits.
    """
    if not traits.intersection(variables(formula)):
        cells = encode_cells(formula, frame, known)
        # Each column is an array of its own, so that one which is not kept is freed.
        columns = (column[cells.of_row] for column in cells.matrix)
        return cells.encoding, {}, dict(zip(cells.encoding.columns, columns))
    cells, reads = encode_cells(formula, frame, known, first), parse(formula).reads
    at_first, terms = dict(zip(cells.encoding.columns, cells.matrix)), cells.recipe.terms
    terms = [x for x in terms if any(reads.get(f.expr, traits) - traits for f in x.factors)]
    rows = distinct_rows([cells.of_row], len(frame))[1]
    coded = _code(cells.recipe.subset(terms), cells.factors, np.arange(len(rows)))
    matrix = _finite(coded, frame.index[rows]).take(cells.of_row, axis=1)
    return cells.encoding, at_first, dict(zip(coded.model_spec.column_names, matrix))


def _finite(coded: Any, rows: pd.Index) -> np.ndarray:
    if not np.isfinite(matrix := np.ascontiguousarray(np.asarray(coded, dtype=float).T)).all():
        column, row = np.argwhere(~np.isfinite(matrix))[0]
        name = coded.model_spec.column_names[column]
        raise DataError(f"{name} is not finite in row {rows[row]}.")
    return matrix


def _values(column: pd.Series) -> Any:
    """Conditions, 64-bit numbers, or a Categorical in the column's own order."""
    kind = pd.api.types.infer_dtype(column)
    if kind in _DATES:
        raise DataError(f"The column {column.name!r} holds dates. Give it as a number or as text.")
    if kind in _NUMBERS or pd.api.types.is_numeric_dtype(column):
        whole = kind in ("boolean", "integer") and not column.hasnans and int(column.max()) < 2**63
        if whole:
            return column.to_numpy(bool if kind == "boolean" else np.int64)
        return column.to_numpy(float, na_value=np.nan)
    check_covariate(column)
    values = pd.Categorical(column)
    # Anything else, such as the intervals of pandas.cut, is known by its text, which can be saved.
    names = [x if isinstance(x, str | int | float) else str(x) for x in values.categories.tolist()]
    if len({str(name) for name in names}) < len(names):
        raise DataError(f"The column {column.name!r} has one value both as a number and as text.")
    return values.rename_categories(names)


def _factor(label: str, value: Any, known: Encoding | None, rows: pd.Index) -> Any:
    """Numbers, a basis, or levels. Left alone, formulaic codes a stray level as the reference."""
    if not (label in known.levels if known else is_text(value)):
        is_basis = isinstance(value, dict) or np.ndim(value) == 2
        return value if is_basis else numbers(value)
    factor = levels(value)
    if (missing := factor.values.isna()).any():
        raise DataError(f"it has no level in row {rows[missing][0]}.")
    found = factor.values.unique().tolist()
    if known:
        fitted = list(known.levels[label])
        if unseen := set(found).difference(fitted):
            raise DataError(
                f"it has levels that the fit never saw: {listing(sorted(unseen, key=str))}. "
                f"It knows {listing(fitted)}."
            )
        return replace(factor, values=levels(factor, fitted).values)
    if len(found) > MAX_LEVELS:
        raise DataError(
            f"it has {len(found):,} levels, and the limit is {MAX_LEVELS}. "
            "If it is a number, look for stray text in the column."
        )
    if len(found) == 1:
        raise ModelError(
            f"they cannot identify its effect, since it is constant, always {found[0]!r}. "
            "Remove it from the model."
        )
    return factor


def _code(recipe: Any, factors: dict[str, Any], cells: np.ndarray) -> Any:
    from formulaic import FactorValues
    from formulaic.transforms import C

    def some(x: Any) -> Any:
        if isinstance(x, Levels):
            return C(pd.Series(x.values[cells]), x.contrasts, spans_intercept=x.spans_intercept)
        part = {k: column[cells] for k, column in x.items()} if isinstance(x, dict) else x[cells]
        return FactorValues(part, x.__formulaic_metadata__) if isinstance(x, FactorValues) else part

    context = {label: some(value) for label, value in factors.items()}
    with PARSER:
        return recipe.get_model_matrix(pd.DataFrame(index=range(len(cells))), context)


def _describe(formula: str, parsed: Parsed, spec: Any, factors: dict, state: dict) -> Encoding:
    def is_quantity(value: Any) -> bool:
        return isinstance(value, dict) or (not is_text(value) and len(np.unique(value)) > 2)

    for trap in parsed.traps:
        if all(is_quantity(factors.get(label, 0)) for label in trap.numeric):
            raise ModelError(f"In the formula {formula!r}: {trap.message}")
    behind = [
        tuple(sorted({name for f in term.factors for name in parsed.reads.get(f.expr, ())}))
        for term, columns in spec.term_indices.items()
        for _ in columns
    ]
    coded = ((label, x.values) for label, x in factors.items() if isinstance(x, Levels))
    found = {label: tuple(values.categories.tolist()) for label, values in coded}
    return Encoding(formula, tuple(spec.column_names), tuple(behind), found, state)

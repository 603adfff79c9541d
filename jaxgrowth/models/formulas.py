"""Formulas as matrices, in a way that can be repeated on new data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.data.cleaning.guards import check_covariate
from jaxgrowth.data.limits import MAX_LEVELS
from jaxgrowth.errors import DataError, ModelError, listing
from jaxgrowth.models.syntax import parse, variables

_MOST_CELLS = 256


@dataclass(frozen=True)
class Encoding:
    """A formula, with what it learnt from the data that it was first used on."""

    formula: str
    columns: tuple[str, ...]
    reads: tuple[tuple[str, ...], ...]
    """The data columns behind each of `columns`."""
    levels: Mapping[str, list]
    """By categorical factor."""
    state: Mapping[str, Any]
    """Knots, centres and the like, by transform."""
    child_level: tuple[str, ...] = ()
    """The data columns that were constant within every child, where the model cares."""


def _context() -> dict[str, Any]:
    from formulaic.transforms import basis_spline

    # A forecast may ask for ages beyond those fitted, where bs() would otherwise raise.
    extending = partial(basis_spline, extrapolation="extend")
    extending.__dict__.update(basis_spline.__dict__)
    return {"bs": extending}


def encode(
    formula: str, frame: pd.DataFrame, known: Encoding | None = None
) -> tuple[Encoding, np.ndarray]:
    """The matrix `[column, row]` of a formula, coded as `known` was if that is given."""
    columns = {name: _as_levels(frame[name]) for name in variables(formula)}
    factors = {name: column.array for name, column in columns.items() if column.dtype == "category"}
    if factors and factors.keys() == parse(formula)[1].keys() - {"1", "0"}:
        # A formula in categories alone, the usual kind, is evaluated once for each cell.
        levels = {name: tuple(values.categories) for name, values in factors.items()}
        shape = [len(found) for found in levels.values()]
        if math.prod(shape) <= _MOST_CELLS and min(shape) > 1:
            encoding, cells = _encode_cells(formula, tuple(levels.items()))
            if known is None or known.levels == encoding.levels:
                cell = np.ravel_multi_index([values.codes for values in factors.values()], shape)
                return known or encoding, cells[:, cell]
    if not factors and columns.keys() == parse(formula)[1].keys() - {"1", "0"}:
        encoding, matrix = _multiply(formula, columns, len(frame))
        if (known is None or known.columns == encoding.columns) and np.isfinite(matrix.sum()):
            return known or encoding, matrix
    return _evaluate(formula, pd.DataFrame(columns, index=frame.index, copy=False), known)


def _multiply(
    formula: str, columns: Mapping[str, pd.Series], rows: int
) -> tuple[Encoding, np.ndarray]:
    """A formula in plain numbers alone, whose terms are just their products."""
    terms = [[f.expr for f in term.factors if f.expr in columns] for term in parse(formula)[0]]
    matrix = np.ones((len(terms), rows))
    for product, names in zip(matrix, terms):
        for name in names:
            product *= columns[name].to_numpy()
    labels = tuple(":".join(names) or "Intercept" for names in terms)
    return Encoding(formula, labels, tuple(tuple(sorted(names)) for names in terms), {}, {}), matrix


@lru_cache(64)
def _encode_cells(
    formula: str, levels: tuple[tuple[str, tuple], ...]
) -> tuple[Encoding, np.ndarray]:
    ordered = [pd.CategoricalIndex(found, found, name=name) for name, found in levels]
    return _evaluate(formula, pd.MultiIndex.from_product(ordered).to_frame(index=False), None)


def _evaluate(
    formula: str, frame: pd.DataFrame, known: Encoding | None
) -> tuple[Encoding, np.ndarray]:
    from formulaic import ModelSpec
    from formulaic.errors import FormulaicError
    from formulaic.materializers import PandasMaterializer
    from formulaic.parser.types import Factor

    parsed, reads = parse(formula)
    kinds: dict[str, Any] = {}
    if known:
        kinds = dict.fromkeys(reads, (Factor.Kind.NUMERICAL, {}))
        kinds |= {k: (Factor.Kind.CATEGORICAL, {"categories": v}) for k, v in known.levels.items()}
    recipe = ModelSpec(
        parsed,
        output="numpy",
        na_action="ignore",
        transform_state=dict(known.state) if known else {},
        encoder_state={name: kind for name, kind in kinds.items() if reads[name]},
    )
    maker = PandasMaterializer(frame, context=_context())
    try:
        with np.errstate(all="ignore"):
            _check_levels(maker, recipe, known)
            matrix = maker.get_model_matrix(recipe)
    except (FormulaicError, TypeError) as error:
        raise DataError(f"The formula {formula!r} does not suit the data: {error}") from None
    encoding = known or _describe(formula, matrix.model_spec, reads)
    values = np.asarray(matrix, dtype=float).T
    if not np.isfinite(values).all():
        column, row = np.argwhere(~np.isfinite(values))[0]
        raise DataError(f"{encoding.columns[column]} is not finite in row {frame.index[row]}.")
    return encoding, values


def _as_levels(column: pd.Series) -> pd.Series:
    """Text as categories, and no category that the data lack."""
    if pd.api.types.is_numeric_dtype(column):
        return column if isinstance(column.dtype, np.dtype) else column.astype(column.dtype.type)
    check_covariate(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_unused_categories()
    if pd.api.types.is_datetime64_any_dtype(column):
        raise DataError(f"The column {column.name!r} holds dates. Give it as a number or as text.")
    column = column.infer_objects()
    return column if pd.api.types.is_numeric_dtype(column) else column.astype("category")


def _check_levels(maker: Any, recipe: Any, known: Encoding | None) -> None:
    """Left alone, formulaic would code an unseen level as the reference."""
    for factor in {factor for term in recipe.formula for factor in term.factors}:
        evaluated = maker._evaluate_factor(factor, recipe, set())
        if evaluated.metadata.kind.value != "categorical":
            continue
        found = pd.unique(pd.Series(evaluated.values.__wrapped__))
        if len(found) > MAX_LEVELS:
            raise DataError(
                f"{factor.expr} has {len(found):,} levels, and the limit is {MAX_LEVELS}. "
                "If it is a number, look for stray text in the column."
            )
        if known and (unseen := [x for x in found if x not in known.levels[factor.expr]]):
            raise DataError(
                f"{factor.expr} has levels that the fit never saw: {listing(unseen)}. "
                f"It knows {listing(known.levels[factor.expr])}."
            )
        if not known and len(found) == 1:
            raise ModelError(
                f"The data cannot identify the effect of {factor.expr}: it is constant, "
                f"always {found[0]!r}. Remove it from the model."
            )


def _describe(formula: str, spec: Any, reads: Mapping[str, frozenset[str]]) -> Encoding:
    behind = [
        tuple(sorted(frozenset().union(*(reads[factor.expr] for factor in term.factors))))
        for term, columns in spec.term_indices.items()
        for _ in columns
    ]
    coded = {name: state for name, (_, state) in spec.encoder_state.items()}
    levels = {name: pd.Index(s["categories"]).tolist() for name, s in coded.items() if s}
    return Encoding(formula, tuple(spec.column_names), tuple(behind), levels, spec.transform_state)

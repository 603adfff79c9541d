"""Formulas: checked before they run, and repeatable on new data."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.data.guards import check_covariate
from jaxgrowth.data.limits import MAX_LEVELS
from jaxgrowth.errors import DataError, ModelError, listing, unknown

MAX_FORMULA_LENGTH = 5000
MAX_CONSTANT_IN_TRANSFORM = 200

_MATHS = "log log1p log2 log10 exp sqrt abs sin cos minimum maximum where clip floor"
_BASES = {"bs", "cr", "cs", "cc", "poly"}
_TRANSFORMS = "I C center scale standardize log log2 log10 exp Treatment Sum"
_FUNCTIONS = {*_BASES, *_TRANSFORMS.split(), "contr.treatment", "contr.sum"}
_FUNCTIONS |= {f"np.{name}" for name in _MATHS.split()}
_SYNTAX = (
    *(ast.Expression, ast.Name, ast.Load, ast.Constant, ast.keyword, ast.List, ast.Tuple),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.BitAnd, ast.BitOr),
    *(ast.UnaryOp, ast.USub, ast.UAdd, ast.Invert, ast.Compare, ast.cmpop),
)


def _reads(node: ast.AST) -> set[str]:
    """The names that an expression reads. Anything but arithmetic and known calls is refused."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Call):
        name = ast.unparse(node.func)
        if name not in _FUNCTIONS:
            raise ModelError(unknown("formula function", name, sorted(_FUNCTIONS)))
        sizes = [*node.args[1:2], *(k.value for k in node.keywords if k.arg in ("df", "degree"))]
        if name in _BASES and not all(_is_small(size) for size in sizes):
            raise ModelError(f"{name}() takes a plain size of at most {MAX_CONSTANT_IN_TRANSFORM}.")
        children.remove(node.func)
    elif isinstance(node, ast.BitXor):
        raise ModelError("Write powers with **, as in I(t**2).")
    elif not isinstance(node, _SYNTAX):
        raise ModelError(f"A formula may not contain {ast.unparse(node) or type(node).__name__}.")
    elif isinstance(node, ast.BinOp):
        # Python's own integers, strings and lists can be made to grow without bound.
        texts = (n for n in (node.left, node.right) if isinstance(getattr(n, "value", 0), str))
        lists = (n for n in (node.left, node.right) if isinstance(n, ast.List | ast.Tuple))
        if any(texts) or any(lists) or (isinstance(node.op, ast.Pow) and not _reads(node.left)):
            raise ModelError(f"A formula may not contain {ast.unparse(node)}.")
    own = {node.id} if isinstance(node, ast.Name) else set()
    return own.union(*map(_reads, children))


def _is_small(node: ast.AST) -> bool:
    value = node.value if isinstance(node, ast.Constant) else None
    return isinstance(value, int) and value <= MAX_CONSTANT_IN_TRANSFORM


@cache
def _parse(formula: str) -> tuple[Any, dict[str, frozenset[str]]]:
    """The parsed formula, and the columns that each factor reads. Nothing is run."""
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError
    from formulaic.parser.algos.tokenize import tokenize
    from formulaic.utils.code import sanitize_variable_names

    if len(formula) > MAX_FORMULA_LENGTH:
        raise ModelError(f"A formula may have at most {MAX_FORMULA_LENGTH:,} characters.")
    try:
        tokens = [token.token for token in tokenize(formula)]
        if any(b in ("**", "^") and a != ")" for a, b in pairwise(tokens)):
            raise ModelError("Write a power inside I(), as in I(t**2).")
        parsed = Formula(formula)
        if not isinstance(parsed, SimpleFormula):
            raise ModelError("Give the right-hand side alone, with no ~ or |, as in 't + site'.")
        reads = {}
        for factor in (factor for term in parsed for factor in term.factors):
            names = {factor.expr} if factor.eval_method.value == "lookup" else set()
            if factor.eval_method.value == "python":
                quoted: dict[str, str] = {}
                code = ast.parse(sanitize_variable_names(factor.expr, {}, quoted), mode="eval")
                names = {quoted.get(name, name) for name in _reads(code)} - {"Sum", "Treatment"}
            reads[factor.expr] = frozenset(names)
    except (FormulaicError, SyntaxError, RecursionError, ModelError) as error:
        raise ModelError(f"In the formula {formula!r}: {str(error).splitlines()[0]}") from None
    return parsed, reads


def variables(formula: str) -> list[str]:
    """The columns that a formula reads. This also checks that it is safe to run."""
    return sorted(frozenset().union(*_parse(formula)[1].values()))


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
    from formulaic import ModelSpec
    from formulaic.errors import FormulaicError
    from formulaic.materializers import PandasMaterializer
    from formulaic.parser.types import Factor

    parsed, reads = _parse(formula)
    frame = frame.assign(**{name: _as_levels(frame[name]) for name in variables(formula)})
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

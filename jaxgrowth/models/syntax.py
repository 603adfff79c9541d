"""Parsing formulas, and checking them against an allow-list before anything is run."""

import ast
from functools import cache
from itertools import pairwise
from typing import Any

from jaxgrowth.errors import ModelError, unknown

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
def parse(formula: str) -> tuple[Any, dict[str, frozenset[str]]]:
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
    return sorted(frozenset().union(*parse(formula)[1].values()))

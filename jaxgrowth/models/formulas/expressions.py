"""One factor, such as `log(weight)`: read as R or Python, checked, and computed.

A formula is never handed to Python to run, so one in a saved fit is safe to load.
"""

import ast
import keyword
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.errors import DataError, ModelError, listing, unknown
from jaxgrowth.models.formulas.functions import BASES, CONTRASTS, FUNCTIONS, REMEMBERING
from jaxgrowth.models.formulas.splines import MAX_SIZE, Memory
from jaxgrowth.models.formulas.values import conditions, is_text, numbers, plain

_QUOTED = re.compile(r"""(`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')""")
# As words, & and | bind more loosely than a comparison, which is what they do in R.
_FROM_R = {r"\^": "**", "%%": "%", "%/%": "//", "%in%": " in ", "&+": " and ", r"\|+": " or "}
_FROM_R |= {"!(?!=)": " not ", r"\.(?=[a-z]+\s*=(?!=))": "_"}
# Python would take these for its own words, in as.factor() or in a column called class.
_RESERVED = "|".join(
    sorted(set(keyword.kwlist) - {"True", "False", "None", "and", "or", "not", "in"})
)
_FROM_R[rf"\b(?=({_RESERVED})\b)"] = "_word_"
_CONSTANTS = {"TRUE": True, "FALSE": False, "Inf": np.inf, "np.inf": np.inf, "np.pi": np.pi}
_ARITHMETIC: dict[type, Callable] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_LOGIC: dict[type, Callable] = {
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.Invert: operator.invert,
}
_COMPARISONS: dict[type, Callable] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: np.isin,
}
_SYNTAX = (
    *(ast.Name, ast.Load, ast.Constant, ast.Call, ast.keyword, ast.List, ast.Tuple),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, *_ARITHMETIC, *_LOGIC, *_COMPARISONS),
)
_INSTEAD = {
    "s": "For a smooth curve, use ns(t, df=4).",
    "rcs": "For a restricted cubic spline, use ns(t, df=4).",
    "offset": "Subtract the offset from the outcome instead.",
    "interaction": "Write a:b or a*b instead.",
    "ordered": "Use factor(x, levels=c(...)) instead.",
    "min": "For the lesser of two, use pmin(x, 1).",
    "max": "For the greater of two, use pmax(x, 0).",
    "mean": "To subtract the mean, use center(x).",
}


@dataclass(frozen=True, repr=False)
class _Named:
    """A function or constant in a tree. Every name that is left there is a column."""

    name: str
    value: Any

    def __repr__(self) -> str:
        return self.name


def _meaning(name: str, value: Any) -> ast.Constant:
    return ast.Constant(_Named(name, value))  # type: ignore[arg-type]


def _name(node: ast.expr) -> str:
    return re.sub(r"\b_word_", "", ast.unparse(node))


@dataclass
class _Reader(ast.NodeTransformer):
    """Settles what each name stands for, from its place alone."""

    quoted: Mapping[str, str]
    in_angle: bool = False

    def visit_Name(self, node: ast.Name | ast.Attribute) -> ast.expr:
        name = _name(node)
        if not re.fullmatch(r"\w+(\.[^\W_]\w*)*", name):
            raise ModelError(f"A formula may not contain {name}.")
        # Elsewhere pi is a column, such as the ponderal index.
        constants = _CONSTANTS | ({"pi": np.pi} if self.in_angle else {})
        if name in constants:
            return _meaning(name, constants[name])
        return ast.Name(self.quoted.get(name, name), ast.Load())

    visit_Attribute = visit_Name  # R's names have dots

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        op = ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
        return reduce(lambda left, right: ast.BinOp(left, op, right), map(self.visit, node.values))

    def visit_Not(self, node: ast.Not) -> ast.Invert:
        return ast.Invert()

    def visit_Call(self, node: ast.Call) -> ast.Call:
        name = _name(node.func)
        if name not in FUNCTIONS:
            known = sorted(f for f in FUNCTIONS if f.startswith("np.") == name.startswith("np."))
            advice = f"There is no formula function {name!r}. {_INSTEAD.get(name)}"
            advice = advice if name in _INSTEAD else unknown("formula function", name, known)
            raise ModelError(advice)
        inner = _Reader(self.quoted, self.in_angle or name.endswith(("sin", "cos", "tan")))

        def argument(place: int | str | None, given: ast.expr) -> ast.expr:
            text = ast.unparse(given)
            if place is None or str(place).startswith("_"):
                raise ModelError(f"A formula may not contain {ast.unparse(node)}.")
            is_size = name in BASES and place in (1, "df", "degree")
            if is_size and not (text == "None" or (text.isdigit() and int(text) <= MAX_SIZE)):
                raise ModelError(f"{name}() takes a plain size of at most {MAX_SIZE}.")
            if name == "C" and place in (1, "contrasts") and text in CONTRASTS:
                return _meaning(text, FUNCTIONS[text]())
            if isinstance(place, str) and text in ("T", "F"):
                return _meaning(text, text == "T")
            return inner.visit(given)

        args = [argument(k, given) for k, given in enumerate(node.args)]
        keywords = [ast.keyword(k.arg, argument(k.arg, k.value)) for k in node.keywords]
        return ast.Call(_meaning(name, FUNCTIONS[name]), args, keywords)


def read(text: str, python_logic: bool = False) -> ast.expr:
    """The checked tree of an expression. `ast.unparse` gives its label."""
    parts, quoted = _QUOTED.split(text), {}
    for k, part in enumerate(parts):
        if part.startswith("`"):
            quoted[f"_quoted{k}_"], parts[k] = part, f" _quoted{k}_ "
        elif k % 2 == 0 and not python_logic:
            for pattern, python in _FROM_R.items():
                parts[k] = re.sub(pattern, python, parts[k])
    tree = _Reader(quoted).visit(ast.parse("".join(parts).strip(), mode="eval").body)
    for node in ast.walk(tree):
        if not isinstance(node, _SYNTAX):
            raise ModelError(f"A formula may not contain {ast.unparse(node) or text}.")
    return tree


def columns_read(tree: ast.expr) -> frozenset[str]:
    return frozenset(node.id.strip("`") for node in ast.walk(tree) if isinstance(node, ast.Name))


def transforms_in(tree: ast.expr) -> list[str]:
    """The calls that remember something of the data."""
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return [ast.unparse(call) for call in calls if ast.unparse(call.func) in REMEMBERING]


@dataclass(frozen=True)
class Calculator:
    """Computes expressions on the distinct rows of a table."""

    columns: Mapping[str, Any]
    rows: np.ndarray
    """For each row of the table, its position among the distinct ones."""
    state: dict[str, dict]
    """By call of a transform."""
    learning: bool
    python_logic: bool

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Name():
                return self.columns[node.id.strip("`")]
            case ast.Constant():
                return node.value.value if isinstance(node.value, _Named) else node.value
            case ast.List() | ast.Tuple():
                return [self.value(item) for item in node.elts]
            case ast.UnaryOp():
                return self._operate(type(node.op), self.value(node.operand))
            case ast.BinOp():
                return self._operate(type(node.op), self.value(node.left), self.value(node.right))
            case ast.Compare():
                pairs = pairwise(plain(self.value(side)) for side in (node.left, *node.comparators))
                results = (self._compare(type(op), *pair) for op, pair in zip(node.ops, pairs))
                return reduce(operator.and_, results)
            case ast.Call():
                return self._call(node)

    def _call(self, node: ast.Call) -> Any:
        name, args = ast.unparse(node.func), [self.value(arg) for arg in node.args]
        if name in REMEMBERING:
            key = ast.unparse(node)
            state = self.state.setdefault(key, {}) if self.learning else self.state[key]
            args.insert(0, Memory(state, self.rows))
        return FUNCTIONS[name](*args, **{str(k.arg): self.value(k.value) for k in node.keywords})

    def _operate(self, op: type, *operands: Any) -> Any:
        kinds = {np.asarray(plain(operand)).dtype.kind for operand in operands}
        if self.python_logic and (op in _LOGIC or (op is ast.Add and kinds == {"b"})):
            return (_LOGIC | _ARITHMETIC)[op](*operands)
        if op in _LOGIC:
            return _LOGIC[op](*map(conditions, operands))
        result = _ARITHMETIC[op](*map(numbers, operands))
        # Whole numbers stay whole, so that the levels of C(a + b) are 1 and 2, not 1.0 and 2.0.
        exact = op is not ast.Div and kinds <= {"b", "i"} and np.all(np.abs(result) < 2**53)
        return result.astype(int) if exact and not np.any(result % 1) else result

    def _compare(self, op: type, left: Any, right: Any) -> np.ndarray:
        for side, other in ((left, right), (right, left)):
            if np.any(pd.isna(side)):
                raise DataError("it compares a value that is missing or undefined.")
            if self.learning and hasattr(side, "shape") and not hasattr(other, "shape"):
                # A misspelt level would otherwise be a condition that no child meets.
                found = pd.unique(side.ravel()).tolist()
                given = other if isinstance(other, list) else [other]
                if absent := [x for x in given if (is_text(x) or is_text(side)) and x not in found]:
                    raise DataError(f"there is no level {absent[0]!r} among {listing(found)}.")
        return np.asarray(_COMPARISONS[op](left, right))

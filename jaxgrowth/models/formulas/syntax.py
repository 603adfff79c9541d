"""A formula's terms, and the ways of writing one that would lose a term."""

import ast
import re
from functools import cache
from itertools import product
from threading import Lock
from typing import Any, NamedTuple

from jaxgrowth.errors import ModelError
from jaxgrowth.models.formulas.expressions import columns_read, read

MAX_FORMULA_LENGTH = 5000
MAX_TERMS = 10_000
PARSER = Lock()
"""Held around Python's parser, which formulaic calls too. In 3.11 it is not safe on threads."""
_BRACKETED_BAR = re.compile(r"\s*\+?\s*\(((?:[^()|]|\([^()]*\))*)\|\|?[^()]*\)")


class Trap(NamedTuple):
    """A part of a formula that does not do what it seems to."""

    numeric: tuple[str, ...]
    """It only misleads if each of these factors is a number with more than two values."""
    message: str


class Parsed(NamedTuple):
    terms: Any
    """formulaic's formula, whose factors are looked up by their labels."""
    factors: dict[str, ast.expr]
    reads: dict[str, frozenset[str]]
    """The columns behind each factor."""
    traps: list[Trap]


def variables(formula: str) -> list[str]:
    """The columns that a formula reads. This also checks that it is well formed and safe."""
    return sorted(frozenset().union(*parse(formula).reads.values()))


@cache
def parse(formula: str, python_logic: bool = False) -> Parsed:
    from formulaic.errors import FormulaicError

    if len(formula) > MAX_FORMULA_LENGTH:
        raise ModelError(f"A formula may have at most {MAX_FORMULA_LENGTH:,} characters.")
    labels: list[str] = []
    try:
        with PARSER:
            return _parse(formula, python_logic, labels)
    except (FormulaicError, SyntaxError, RecursionError, ValueError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else str(error).splitlines()[0]
        reason = re.sub(r"\b_factor(\d+)\b", lambda found: labels[int(found[1])], reason)
        raise ModelError(f"In the formula {formula!r}: {reason}") from None


def _parse(formula: str, python_logic: bool, labels: list[str]) -> Parsed:
    """formulaic sees each factor as `_factor0`, `_factor1`, ..., by its place in `labels`."""
    from formulaic import Formula, SimpleFormula
    from formulaic.parser import DefaultFormulaParser
    from formulaic.parser.algos.tokenize import tokenize
    from formulaic.parser.types import Factor, Term

    trees: dict[str, ast.expr] = {}
    words: list[str] = []
    for token in tokenize(re.sub(r"\b(splines|stats|base)::", "", formula)):
        word, kind = token.token, token.kind and token.kind.value
        if kind == "operator":
            _check_operator(word, words[-1] if words else "", formula)
        elif word == ".":
            raise ModelError("Name the columns, since '.' would take in every one.")
        elif kind in ("name", "python"):
            tree = read(word, python_logic) if kind == "python" else ast.Name(word, ast.Load())
            if trees.setdefault(label := ast.unparse(tree), tree) is tree:
                labels.append(label)
            word = f"_factor{labels.index(label)}"
        words.append("%in%" if kind == "operator" and word == "in" else word)

    text, traps = " ".join(words), list[Trap]()
    names = {f"_factor{k}": label for k, label in enumerate(labels)}
    _expand(DefaultFormulaParser().get_ast(text), names, traps)
    lookups = {word: Factor(label, eval_method="lookup") for word, label in names.items()}
    terms = [Term(lookups.get(f.expr, f) for f in term.factors) for term in Formula(text)]
    used = {factor.expr for term in terms for factor in term.factors}
    factors = {label: tree for label, tree in trees.items() if label in used}
    reads = {label: columns_read(tree) for label, tree in factors.items()}
    if "Intercept" in factors:
        raise ModelError("Write 1 for the intercept, and rename any column called Intercept.")
    if constant := [label for label in factors if not reads[label]]:
        raise ModelError(f"{constant[0]} reads no column, so it is the same for every child.")
    return Parsed(SimpleFormula(terms), factors, reads, traps)


def _check_operator(symbol: str, before: str, formula: str) -> None:
    right = formula.partition("~")[2].strip() or formula
    if "|" in symbol:
        bars = _BRACKETED_BAR.findall(right)
        random = " + ".join(part.strip() for part in bars or [right.partition("|")[0]])
        fixed = _BRACKETED_BAR.sub("", right).strip(" +") if bars else "t"
        option = ", correlated=False" * ("||" in right)
        raise ModelError(
            "Random effects are always by child, and have their own argument, as in "
            f"LMM({fixed or '1'!r}, random={random!r}{option}) or --random {random!r}. "
            "An SDE's are named parameters, as in OU(random=['beta'])."
        )
    if "~" in symbol and before:
        if _BRACKETED_BAR.search(right):
            _check_operator("|", before, formula)
        raise ModelError(
            f"Give the right-hand side alone, {right!r}. The outcome is the cohort's, "
            "chosen by read_cohort(outcome=...) or --outcome."
        )
    if symbol.startswith(("**", "^")) and before != ")":
        raise ModelError("Write a power inside I(), as in I(t**2).")


def _expand(node: Any, names: dict[str, str], traps: list[Trap]) -> Any:
    """The terms of a node of formulaic's tree, noting in `traps` what its algebra would lose."""
    if not hasattr(node, "operator"):
        return node.to_terms()
    symbol, sides = node.operator.symbol, [_expand(arg, names, traps) for arg in node.args]
    left, right = sides[0], sides[-1]

    def factors(terms: Any) -> list[str]:
        return [names[f.expr] for term in terms for f in term.factors if f.expr in names]

    size = len(left) * len(right) if symbol in ("*", ":", "/", "in") else 0
    if symbol in ("**", "^"):
        power = str(next(iter(right), ""))
        size = max(len(left), 2) ** min(int(power), 99) if power.isdigit() else 0
        if len(set(factors(left))) < 2:
            traps.append(Trap((), "Write a power inside I(), as in I((t - 1)**2)."))
    if size > MAX_TERMS:
        raise ModelError(f"It expands to more than {MAX_TERMS:,} terms.")
    if symbol in ("*", ":", "/", "in"):
        for name in sorted(set(factors(left)) & set(factors(right))):
            traps.append(Trap((name,), f"{name} times itself is dropped. Write I({name}**2)."))
        if not (left and right):
            traps.append(Trap((), "A product with 0 drops its terms. Write 0 + x instead."))
    if symbol == "/":
        for a, b in product(factors(left), factors(right)):
            advice = f"Write I({a} / {b}) for the ratio, or {a} + {a}:{b} for nesting."
            traps.append(Trap((a, b), advice))
    if symbol == "-":
        for term in right:
            if (name := ":".join(factors([term]))) and (len(sides) == 1 or term not in left):
                advice = f"Write a difference inside I(), as in I(x - {name})."
                traps.append(Trap((), f"- removes a term, and there is no {name}. {advice}"))
    return node.operator.to_terms(*sides)

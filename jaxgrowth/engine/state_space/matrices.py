"""Small vectors and matrices, as lists whose entries are arrays over children.

An entry may also be the plain number 0 or 1, which then costs nothing. Their algebra unrolls into
simple loops over children, which is fast for the few dimensions that a state has.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import add
from typing import Any

Vector = Sequence[Any]
Matrix = Sequence[Vector]


def is_number(entry: Any, number: float) -> bool:
    return isinstance(entry, int | float) and entry == number


def total(terms: Iterable[Any]) -> Any:
    return reduce(add, [term for term in terms if not is_number(term, 0)] or [0.0])


def times(a: Any, b: Any) -> Any:
    if is_number(a, 0) or is_number(b, 0):
        return 0.0
    return b if is_number(a, 1) else a if is_number(b, 1) else a * b


def dot(a: Vector, b: Vector) -> Any:
    """Where one vector is the shorter, its other entries are zero."""
    return total(map(times, a, b))


def apply(matrix: Matrix, vector: Vector) -> list[Any]:
    return [dot(row, vector) for row in matrix]


def symmetric(size: int, entry: Callable[[int, int], Any]) -> list[list[Any]]:
    """From a function that is called on the lower triangle alone."""
    lower = [[entry(i, j) for j in range(i + 1)] for i in range(size)]
    return [[lower[max(i, j)][min(i, j)] for j in range(size)] for i in range(size)]


def sandwich(outer: Matrix, inner: Matrix) -> list[list[Any]]:
    """`outer inner outer'`, for a symmetric `inner`."""
    half = [apply(inner, row) for row in outer]
    return symmetric(len(outer), lambda i, j: dot(half[i], outer[j]))


def product(a: Matrix, b: Matrix) -> list[list[Any]]:
    return [apply(list(zip(*b)), row) for row in a]


def solve(matrix: Matrix, vector: Vector) -> list[Any]:
    """By Gauss-Jordan elimination, for a matrix that needs no pivoting."""
    rows = [[*row, value] for row, value in zip(matrix, vector)]
    for k in range(len(rows)):
        pivot = [times(entry, 1 / rows[k][k]) for entry in rows[k]]
        rows = [[total([a, times(-row[k], b)]) for a, b in zip(row, pivot)] for row in rows]
        rows[k] = pivot
    return [row[-1] for row in rows]


def identity(size: int) -> list[list[Any]]:
    return [[float(i == j) for j in range(size)] for i in range(size)]


def block_diagonal(upper: Matrix, lower: Matrix) -> list[list[Any]]:
    left, right = [0.0] * len(upper), [0.0] * len(lower)
    return [*([*row, *right] for row in upper), *([*left, *row] for row in lower)]

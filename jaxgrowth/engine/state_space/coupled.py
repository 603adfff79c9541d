"""The exact transition of a few coupled deviations, `dD = A D ds + G dW`."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any

from equinox import Module
from jax import Array

from jaxgrowth.engine.runtime import settle
from jaxgrowth.engine.state_space import matrices
from jaxgrowth.engine.state_space.matrices import Matrix, Vector, dot, symmetric, times, total
from jaxgrowth.engine.state_space.transition import Transition

# The exponential is good to 1e-10 where the size of `A` times the gap is up to 100.
_TERMS, _SQUARINGS = 6, 12


class Coupled(Module):
    """By Cayley and Hamilton, `exp(A s)` is a polynomial in `A` of a degree below its size.

    Its coefficients need no eigenvalues, so complex and equal ones are no special case.
    """

    powers: Sequence[Matrix]
    """`A`, `A²` and so on, to below its size."""
    highest: Vector
    """The next power, as a polynomial in `A`, from the constant up."""
    settled: Matrix
    """The covariance that `D` tends to. If it has none, what solves the same equation."""

    @classmethod
    def of(cls, drift: Matrix, shocks: Matrix) -> "Coupled":
        """From `A` and `G G'`."""
        size, powers, highest = len(drift), [drift], list[Any]()
        while len(powers) < size:
            powers.append(matrices.product(powers[-1], drift))
        traces = [total(power[i][i] for i in range(size)) for power in powers]
        for k in range(size):  # Newton's identities
            highest.insert(0, (traces[k] - dot(highest, traces)) / (k + 1))
        return cls(powers[:-1], highest, _lyapunov(drift, shocks))

    def step(self, gap: Array) -> Transition:
        constant, *rest = settle(_exponential(self.highest, gap))
        size = range(len(self.settled))
        decay = [
            [
                total([times(i == j, constant), dot(rest, [a[i][j] for a in self.powers])])
                for j in size
            ]
            for i in size
        ]
        kept = matrices.sandwich(decay := settle(decay), self.settled)
        return Transition(decay, symmetric(len(size), lambda i, j: self.settled[i][j] - kept[i][j]))


def _lyapunov(drift: Matrix, shocks: Matrix) -> Matrix:
    """The symmetric `S` for which `A S + S A' + G G'` is zero."""
    pairs = list(combinations_with_replacement(range(len(drift)), 2))

    def weight(i: int, j: int, unknown: tuple[int, int]) -> Any:
        sides = ((a, b, k) for a, b in ((i, j), (j, i)) for k in range(len(drift)))
        return total(drift[a][k] for a, b, k in sides if (min(b, k), max(b, k)) == unknown)

    equations = [[weight(i, j, unknown) for unknown in pairs] for i, j in pairs]
    found = matrices.solve(equations, [-shocks[i][j] for i, j in pairs])
    return symmetric(len(drift), lambda i, j: found[pairs.index((j, i))])


def _times_drift(polynomial: Vector, highest: Vector) -> list[Any]:
    return [total([x, times(polynomial[-1], h)]) for x, h in zip([0.0, *polynomial], highest)]


def _exponential(highest: Vector, gap: Array) -> list[Any]:
    """The coefficients of `exp(A gap)`, by scaling and squaring. `change` leaves out the 1."""
    small, change = gap / 2**_SQUARINGS, [0.0] * len(highest)
    for k in range(_TERMS, 0, -1):
        series = _times_drift([1 + change[0], *change[1:]], highest)
        change = [times(x, small / k) for x in series]
    for k in range(_SQUARINGS):
        square = [0.0] * len(highest)
        for weight in reversed([2 + change[0], *change[1:]]):
            square = [total([x, weight * y]) for x, y in zip(_times_drift(square, highest), change)]
        change = settle(square) if k % 3 == 2 else square
    return [1 + change[0], *change[1:]]

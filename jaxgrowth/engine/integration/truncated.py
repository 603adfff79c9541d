"""Quadrature over the rate of reversion, for the children who revert.

The cut at a rate of zero would keep Gauss-Hermite from settling, and so would long-range moments,
which behave as powers of 1 / rate. Both are smooth in the log of the distance from the cut, so
these are Gauss rules in that variable, for the part of a normal density that lies beyond the cut.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from jaxgrowth.engine.integration.rules import MAX_NODES, Effort, Rule, make_rule
from jaxgrowth.engine.layout import Layout

_SPACING = 0.125
_CENTRES = np.arange(-8, 16 + _SPACING, _SPACING)  # of the normal density, in SDs from the cut
_SOFTENING = 1.5  # added to the distance before its log is taken


@cache
def _table(size: int) -> tuple[np.ndarray, np.ndarray]:
    """`[node, centre]`: distances from the cut, and log weights against Lebesgue measure."""
    unit, weights = np.polynomial.legendre.leggauss(8 * MAX_NODES)
    half = np.log1p((np.maximum(_CENTRES, 0) + 20) / _SOFTENING) / 2
    x = (unit[:, None] + 1) * half
    distance = _SOFTENING * np.expm1(x)
    mass = weights[:, None] * half * (distance + _SOFTENING)
    mass *= np.exp(-((distance - _CENTRES) ** 2) / 2)

    # Stieltjes' procedure gives the recurrence of the orthonormal polynomials.
    jacobi = np.zeros((len(_CENTRES), size + 1, size + 1))
    last, now = np.zeros_like(x), np.sqrt(mass / mass.sum(0))
    for k in range(size):
        jacobi[:, k, k] = (x * now**2).sum(0)
        following = (x - jacobi[:, k, k]) * now - jacobi[:, k, k - 1] * last
        jacobi[:, k + 1, k] = np.linalg.norm(following, axis=0)
        last, now = now, following / jacobi[:, k + 1, k]
    nodes = np.linalg.eigvalsh(jacobi[:, :size, :size]).T

    # Christoffel's sum keeps the smallest weights accurate, where eigenvectors would not.
    last, now, squares = np.zeros_like(nodes), np.ones_like(nodes), np.zeros_like(nodes)
    for k in range(size):
        squares += now**2
        following = (nodes - jacobi[:, k, k]) * now - jacobi[:, k, k - 1] * last
        last, now = now, following / jacobi[:, k + 1, k]
    distance = _SOFTENING * np.expm1(nodes)
    return distance, np.log(mass.sum(0) / squares) + (distance - _CENTRES) ** 2 / 2


def rate_rule(layout: Layout, slots: np.ndarray, placement: np.ndarray, size: int) -> Rule:
    """Each child's own rule `[node, child]` for the first effect, in its placement's units.

    Where every child reverts, or the rate's mean is not positive, this is Gauss-Hermite.
    """
    plain, side = make_rule(Effort(size)), layout.rate_sign
    nodes, log_weights = np.zeros((2, MAX_NODES, slots.shape[1]))
    nodes[:size], log_weights[:size] = plain.nodes[:size, None], plain.log_weights[:size, None]
    if side and 0 in layout.random:
        rate, slope = side * slots[0], side * slots[layout.n_parameters]
        cut = (rate > 0) & (slope != 0)
        with np.errstate(all="ignore"):
            centre = (rate + slope * placement[0, 0]) / np.abs(slope * placement[0, 1])
        centre = np.minimum(np.nan_to_num(centre), _CENTRES[-1])
        nearest = np.rint(np.maximum(centre - _CENTRES[0], 0) / _SPACING).astype(int)
        distance, weights = (part[:, nearest] for part in _table(size))
        nodes[:size] = np.where(cut, np.sign(slope) * (distance - centre), nodes[:size])
        log_weights[:size] = np.where(cut, weights, log_weights[:size])
    return replace(plain, nodes=nodes, log_weights=log_weights)

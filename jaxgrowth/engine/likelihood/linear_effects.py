"""Integrating the linear effects out of a Gram matrix, exactly.

A child's innovations are its Gram columns weighted by `loadings (1, v)`, for standard normal `v`.
Matrices here are arrays `[row, column, child]`, and only one index is ever unrolled, so the work of
compiling grows in proportion to the number of effects.
"""

from functools import reduce
from operator import mul

import jax
import jax.numpy as jnp
import numpy as np
from equinox import Module
from jax import Array

from jaxgrowth.engine.runtime import settle
from jaxgrowth.engine.state_space.matrices import total


class Loadings(Module):
    """A lower-triangular matrix, with its parts that change from node to node kept apart."""

    factor: Array
    shift: Array | None = None
    """What the nonlinear effects add to the first column."""
    start_sd: Array | None = None
    """The last entry, if that is the start's."""

    @property
    def matrix(self) -> Array:
        matrix, unit = self.factor, np.eye(len(self.factor))[..., None]
        if self.shift is not None:
            matrix += self.shift[:, None] * unit[0]
        if self.start_sd is not None:
            matrix += self.start_sd * (unit[-1, :, None] * unit[-1])
        return settle(matrix)


class Solution(Module):
    """The minimum of a quadratic form in `(1, v)`, and the normal distribution that it implies."""

    minimum: Array
    log_det: Array
    mean: Array
    covariance: Array
    """It is zero in the first row and column."""


def product(a: Array, b: Array) -> Array:
    return settle(total(a[:, k, None] * b[k] for k in range(len(b))))


def transpose(matrix: Array) -> Array:
    return matrix.swapaxes(0, 1)


def solve(form: Array) -> Solution:
    """By the sweep operator, on every row but the first."""
    unit, pivots = np.eye(len(form), dtype=bool)[..., None], [jnp.ones_like(form[0, 0])]
    for k in range(1, len(form)):
        pivots.append(form[k, k])
        column, inverse = jnp.where(unit[k], -1, form[k]), settle(1 / form[k, k])
        others = jnp.where(unit[k] | unit[k, :, None], 0, form)
        form = settle(others - column[:, None] * (column * inverse))
    covariance = jnp.where(unit[0] | unit[0, :, None], 0, -form)
    mean = jnp.where(unit[0], 1, -form[0])
    return Solution(form[0, 0], jnp.log(reduce(mul, pivots)), mean, covariance)


def posterior(gram: Array, precision: Array, loadings: Array) -> tuple[Solution, Array]:
    """`v` given the visits, whose noise has `precision`. Also `gram loadings`."""
    half = product(gram, loadings)
    prior = np.diag(np.arange(len(gram)) > 0)[..., None]
    return solve(settle(product(transpose(loadings), half) * precision + prior)), half


@jax.custom_vjp
def eliminate(gram: Array, precision: Array, loadings: Loadings) -> tuple[Array, Array]:
    """The two parts of the deviance: its minimum over `v`, and what integrating `v` adds."""
    return _forward(gram, precision, loadings)[0]


def _forward(gram: Array, precision: Array, loadings: Loadings) -> tuple:
    matrix = loadings.matrix
    found, half = posterior(gram, precision, matrix)
    return (found.minimum, found.log_det), (found, half, precision, matrix, loadings)


def _backward(saved: tuple, cotangents: tuple[Array, Array]) -> tuple[Array, Array, Loadings]:
    """Both derivatives are moments of `v`, which is cheaper than differentiating the sweep."""
    (found, half, precision, matrix, loadings), (a, b) = saved, cotangents
    moments = settle((a * found.mean[:, None] * found.mean + b * found.covariance) * precision)
    size = range(1, len(matrix))
    squares = total(a * found.mean[k] ** 2 + b * (found.covariance[k, k] - 1) for k in size)
    by_matrix = product(2 * half, moments)
    by_loadings = Loadings(
        by_matrix,
        None if loadings.shift is None else by_matrix[:, 0],
        None if loadings.start_sd is None else by_matrix[-1, -1],
    )
    by_gram = product(product(matrix, moments), transpose(matrix))
    return by_gram, (a * found.minimum - squares) / precision, by_loadings


eliminate.defvjp(_forward, _backward)

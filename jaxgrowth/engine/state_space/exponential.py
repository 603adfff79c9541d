"""Integrals of an exponential against powers of time, accurate for any rate, zero included."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from math import factorial

import jax
import jax.numpy as jnp
from jax import Array

from jaxgrowth.engine.runtime import settle

_SERIES_TERMS = 14


def _phi(y: Array, growth: Array, order: int) -> list[Array]:
    """φ₁(y) = (eʸ - 1) / y to φ_order(y), where φₖ = 1 / k! + y φₖ₊₁ and `growth` is eʸ.

    The recurrence is stable upward from eʸ for large |y|, and downward from a series for small.
    """
    small = jnp.abs(y) < 1
    inverse = 1 / jnp.where(small, 1.0, y)
    series = y / factorial(order + _SERIES_TERMS - 1)
    for k in range(order + _SERIES_TERMS - 2, order, -1):
        series = (series + 1 / factorial(k)) * y
    downward = [settle(series + 1 / factorial(order))]
    for k in range(order - 1, 0, -1):
        downward.insert(0, downward[0] * y + 1 / factorial(k))
    upward = [growth]
    for k in range(order):
        upward.append((upward[-1] - 1 / factorial(k)) * inverse)
    return [jnp.where(small, down, up) for down, up in zip(downward, upward[1:])]


def _integrals(rate: Array, t0: Array, t1: Array, degree: int) -> tuple[Array, list[Array]]:
    gap = t1 - t0
    growth = jnp.exp(rate * gap)
    phi = _phi(rate * gap, growth, degree + 1)
    terms = settle([factorial(k) * gap ** (k + 1) * value for k, value in enumerate(phi)])
    # These are for powers of s - t0. Pascal's triangle shifts them to powers of s.
    integrals = []
    while terms:
        integrals.append(terms[0])
        terms = [low * t0 + high for low, high in pairwise(terms)]
    return growth, settle(integrals)


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def decayed_powers(rate: Array, t0: Array, t1: Array, degree: int) -> tuple[Array, list[Array]]:
    """`exp(rate (t1 - t0))`, and `∫ exp(rate (t1 - s)) sᵏ ds` from t0 to t1 for k to `degree`."""
    return _integrals(rate, t0, t1, degree)


@partial(decayed_powers.defjvp, symbolic_zeros=True)
def _decayed_powers_jvp(degree: int, primals: tuple, tangents: tuple) -> tuple:
    rate, t0, t1 = primals
    growth, integrals = _integrals(rate, t0, t1, degree + 1)
    powers = range(degree + 1)
    partials: list[Sequence[Array]] = [
        settle([growth * (t1 - t0), *(t1 * integrals[k] - integrals[k + 1] for k in powers)]),
        [-rate * growth, *(-growth * t0**k for k in powers)],
        [rate * growth, *(t1**k + rate * integrals[k] for k in powers)],
    ]
    still = jax.custom_derivatives.SymbolicZero
    moving = [pair for pair in zip(partials, tangents) if not isinstance(pair[1], still)]
    moved = [sum(slopes[k] * tangent for slopes, tangent in moving) for k in range(degree + 2)]
    return (growth, integrals[:-1]), (moved[0], moved[1:])

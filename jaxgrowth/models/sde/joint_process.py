"""The engine's side of JointSDE: a deviation for each outcome, all on one clock."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from equinox import field
from jax import Array

from jaxgrowth.engine.runtime import settle
from jaxgrowth.engine.state_space.coupled import Coupled
from jaxgrowth.engine.state_space.matrices import (
    Matrix,
    Vector,
    apply,
    dot,
    identity,
    symmetric,
    times,
)
from jaxgrowth.engine.state_space.transition import Measurement, Process, Readings, Transition
from jaxgrowth.models.sde.growth import HALF_YEAR, log_age

Key = tuple[Any, ...]
"""A kind of parameter, and then the outcomes that it is about, by position."""


class _Shape(NamedTuple):
    deviations: Coupled
    start: Matrix
    error: Matrix
    outlier: Matrix
    age_offset: list[Array]
    powers: list[Array]
    """This and the offset are empty where nothing changes with age."""
    cluster_ratios: list[Any]


def _covariance(sds: Vector, partial: dict[Key, Array]) -> Matrix:
    """From correlations given all outcomes before the pair's first, which any values may take."""
    factor = []
    for j, left in enumerate(sds):
        row = []
        for i in range(j):
            row.append(left * jnp.tanh(partial[i, j]))
            left = left / jnp.cosh(partial[i, j])
        factor.append([*row, left])
    return symmetric(len(sds), lambda i, j: dot(factor[i], factor[j]))


class JointGrowth(Process):
    """The features after time are the mean's, then a weight for each outcome, then their values.

    A prediction is of the outcomes' weighted sum, so one kernel serves for any of them.
    """

    keys: tuple[Key, ...] = field(static=True)
    """Of the shape parameters."""
    size: int = field(static=True)
    n_curves: int = field(static=True)
    years: float = field(static=True)

    def derive(self, shape: Sequence[Array]) -> _Shape:
        def named(kind: str) -> dict[Key, Array]:
            return {key[1:]: value for key, value in zip(self.keys, shape) if key[0] == kind}

        def positive(kind: str) -> list[Array]:
            return [jnp.exp(value) for value in named(kind).values()]

        def covariance(kind: str) -> Matrix:
            absent = symmetric(self.size, lambda i, j: 0.0)
            return _covariance(positive(f"{kind}_sd"), named(f"{kind}_cor")) or absent

        rates, cross, size = positive("rate"), named("drift"), range(self.size)
        drift = [[-rates[i] if i == j else cross[i, j] for j in size] for i in size]
        shocks = [sd * jnp.sqrt(2 * rate) for sd, rate in zip(positive("deviation_sd"), rates)]
        ratios = list(named("cluster_ratio").values())
        return settle(
            _Shape(
                Coupled.of(drift, _covariance(shocks, named("shock_cor"))),
                covariance("start"),
                covariance("measurement"),
                covariance("outlier"),
                positive("age_offset"),
                list(named("measurement_power").values()),
                [1.0, *ratios] * bool(ratios),
            )
        )

    def step(self, shape: Any, before: Array, visit: Array) -> Transition:
        t0, t1 = before[0] * self.years, visit[0] * self.years
        gap = t1 - t0
        for offset in shape.age_offset:
            gap = (offset + HALF_YEAR) * settle(jnp.log((offset + t1) / (offset + t0)))
        return shape.deviations.step(gap)

    def begin(self, shape: Any, entry: Array) -> Matrix:
        return shape.start

    def readings(self, shape: Any, visit: Array) -> Readings:
        measurements = [self._weighted(shape, visit, unit) for unit in identity(self.size)]
        values = self._after_curves(visit)[self.size :]
        return Readings(values, measurements, self._error(shape, visit), shape.outlier)

    def measure(self, shape: Any, visit: Array) -> Measurement:
        weights = self._after_curves(visit)[: self.size]
        scales = (
            dot(weights, apply(x, weights)) for x in (self._error(shape, visit), shape.outlier)
        )
        return Measurement(weights, self._weighted(shape, visit, weights).columns, *scales)

    def _after_curves(self, visit: Array) -> list[Array]:
        return [visit[1 + self.n_curves + k] for k in range(2 * self.size)]

    def _weighted(self, shape: _Shape, visit: Array, weights: Vector) -> Measurement:
        curves = [1.0, *visit[1 : 1 + self.n_curves]]
        columns = [times(weight, curve) for weight in weights for curve in curves]
        cluster = [dot(weights, shape.cluster_ratios)] * bool(shape.cluster_ratios)
        return Measurement(weights, columns + cluster)

    def _error(self, shape: _Shape, visit: Array) -> Matrix:
        if not shape.powers:
            return shape.error
        age = log_age(visit[0] * self.years)
        scales = settle([jnp.exp(power * age) for power in shape.powers])
        return symmetric(self.size, lambda i, j: shape.error[i][j] * scales[i] * scales[j])

"""How a child's state moves between visits, and how it is measured."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from equinox import Module, field
from jax import Array

from jaxgrowth.engine.runtime import settle
from jaxgrowth.engine.state_space import matrices
from jaxgrowth.engine.state_space.matrices import Matrix, Vector, dot, symmetric, times, total


class Transition(Module):
    """`x' = decay x + columns . linear + offset + N(0, noise * variance)`, with a row a state."""

    decay: Matrix
    variance: Matrix
    columns: Matrix = ()
    offset: Vector = ()


class Measurement(Module):
    """`y = loading . x + columns . linear + N(0, error * error_scale)`."""

    loading: Vector = (1.0,)
    columns: Vector = ()
    error_scale: Any = 1.0
    outlier_scale: Any = 1.0
    """What an outlier's variance is multiplied by."""


class Readings(Module):
    """Everything that one visit measures, with a row for each outcome."""

    values: Vector
    """NaN where an outcome was not measured."""
    measurements: Sequence[Measurement]
    error: Matrix
    """The errors' covariance."""
    outlier: Matrix
    """What an outlier adds to it."""


class Process(Module):
    """A model's own part of the engine. Its fields are static, and equal ones share kernels.

    A visit is an array `[feature, child]`, whose first feature is model time. `shape` holds the
    parameters on which the results depend nonlinearly. Variances are in units of the noise's.
    """

    def derive(self, shape: Sequence[Array]) -> Any:
        """What the other methods get as `shape`. It is worked out once, and not at each visit."""
        return shape

    @abstractmethod
    def step(self, shape: Sequence[Array], before: Array, visit: Array) -> Transition:
        """From one visit to the next."""

    @property
    def is_error(self) -> bool:
        """Whether the state is a fresh error at each visit, and so no part of the true value."""
        return False

    def begin(self, shape: Sequence[Array], entry: Array) -> Matrix:
        """The state's covariance at the cohort's entry, apart from any random start."""
        return [[0.0]]

    def measure(self, shape: Sequence[Array], visit: Array) -> Measurement:
        """Of the outcome. With several, it is of the one that a prediction asks about."""
        return Measurement()

    def readings(self, shape: Sequence[Array], visit: Array) -> Readings:
        """Only for a process with several outcomes, whose values are among a visit's features."""
        raise NotImplementedError


class Linear(Module):
    """The parameters in which every mean is linear.

    A mean is carried as an array `[column, child]`: its value at `values`, and then its slope in
    each of the `carried` parameters. One pass over the visits then serves for any of their values.
    """

    values: Vector | None
    """With none, there are only the slopes."""
    zero: Array
    """`[child]`."""
    carried: tuple[int, ...] = field(static=True, default=())

    def columns(self, slopes: Vector, offset: Any = 0.0) -> Any:
        """For the mean `slopes . linear + offset`."""
        entries = [slopes[k] if k < len(slopes) else 0.0 for k in self.carried]
        if self.values is not None:
            entries.insert(0, total([dot(slopes, self.values), offset]))
        if all(matrices.is_number(entry, 0) for entry in entries):
            return 0.0
        return settle(jnp.stack([jnp.broadcast_to(x, self.zero.shape) for x in settle(entries)]))


class Prediction(Module):
    """The normal distribution of a measured value, and its covariance with the state."""

    mean: Any
    variance: Any
    covariance: Vector


class State(Module):
    """A normal distribution. Each entry of `mean` is as `Linear` describes."""

    mean: Vector
    covariance: Matrix

    def propagate(self, step: Transition, linear: Linear, noise: Any = 1.0) -> "State":
        """The state one step on."""
        mean, size = matrices.apply(step.decay, self.mean), len(self.mean)
        kept = matrices.sandwich(step.decay, self.covariance)
        for i, slopes in enumerate(step.columns):
            mean[i] = total([mean[i], linear.columns(slopes, *step.offset[i : i + 1])])
        covariance = symmetric(size, lambda i, j: kept[i][j] + times(noise, step.variance[i][j]))
        return State(mean, covariance)

    def observe(self, measurement: Measurement, linear: Linear, error: Any) -> Prediction:
        """What a visit would measure. `error` is the measurement's variance."""
        shared = matrices.apply(self.covariance, measurement.loading)
        mean = total([dot(measurement.loading, self.mean), linear.columns(measurement.columns)])
        error = times(error, measurement.error_scale)
        return Prediction(mean, total([dot(measurement.loading, shared), error]), shared)

    def with_readings(self, readings: Readings, linear: Linear) -> "State":
        """The joint distribution of a sound visit's values, and then the state."""
        each = [self.observe(measurement, linear, 0.0) for measurement in readings.measurements]
        count = len(each)

        def covariance(i: int, j: int) -> Any:
            if i < count:
                loading = readings.measurements[i].loading
                return total([dot(loading, each[j].covariance), readings.error[i][j]])
            i -= count
            return each[j].covariance[i] if j < count else self.covariance[i][j - count]

        mean = [*(value.mean for value in each), *self.mean]
        return State(mean, symmetric(len(mean), covariance))

    def split_first(self) -> tuple[Prediction, "State"]:
        """The first entry, as a value that is about to be measured, and the others."""
        (variance, *shared), *rest = self.covariance
        others = State(self.mean[1:], [row[1:] for row in rest])
        return Prediction(self.mean[0], variance, shared), others

    def update(self, prediction: Prediction, innovation: Any, precision: Array) -> "State":
        """The state given a measured value. Its `precision` is 1 / variance, or 0 to ignore it."""
        shared, size = prediction.covariance, len(self.mean)
        gain = settle([times(entry, precision) for entry in shared])
        mean = [total([entry, times(k, innovation)]) for entry, k in zip(self.mean, gain)]
        covariance = symmetric(size, lambda i, j: self.covariance[i][j] - times(gain[i], shared[j]))
        return State(mean, covariance)

"""The Kalman filter, for children whose nonlinear parameters have been set."""

from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from equinox import Module
from jax import Array, lax

from jaxgrowth.engine.blocks import Block
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.runtime import settle
from jaxgrowth.engine.state_space import transition
from jaxgrowth.engine.state_space.matrices import Vector, symmetric, times, total
from jaxgrowth.engine.state_space.transition import Linear, Measurement, Readings, State, Transition


class Visit(Module):
    """What the filter makes of one visit, given the earlier ones."""

    step: Transition
    measurement: Measurement
    state: State
    prediction: transition.Prediction
    innovation: Array
    precision: Array
    """Of the innovation, or zero where nothing was measured."""

    @property
    def updated(self) -> State:
        return self.state.update(self.prediction, self.innovation, self.precision)


class System(Module):
    """A block of children's state-space models. `noise` and `error` are variances."""

    layout: Layout
    shape: Any
    linear: Linear
    noise: Any
    error: Any
    start_variance: Any = 0.0
    outlier_share: Any = 0.0
    outlier_variance: Any = 0.0

    @classmethod
    def of(cls, layout: Layout, parameters: Any, carried: tuple[int, ...] = ()) -> Self:
        """From all of each child's parameters, in the layout's order."""
        child = list(parameters)
        linear = Linear(child[layout.linear.start :], jnp.zeros_like(child[0]), carried)
        variances = layout.noise_variance(child), layout.measurement_sd(child) ** 2
        shape = layout.process.derive(child[: layout.n_shape])
        return cls(layout, shape, linear, *variances, 0.0, *layout.outliers(child))

    def step(self, before: Array, visit: Array) -> Transition:
        return self.layout.process.step(self.shape, before, visit)

    def measure(self, visit: Array) -> Measurement:
        return self._measurement(self.layout.process.measure(self.shape, visit))

    def readings(self, visit: Array, value: Any) -> Readings:
        """`value` is the block's own at this visit, which serves where there is one outcome."""
        if self.layout.n_outcomes > 1:
            own = self.layout.process.readings(self.shape, visit)
            return replace(own, measurements=list(map(self._measurement, own.measurements)))
        measurement = self.measure(visit)
        error = times(self.error, measurement.error_scale)
        return Readings([value], [measurement], [[error]], [[self.outlier_variance]])

    def _measurement(self, own: Measurement) -> Measurement:
        """From the process's own."""
        return replace(own, columns=self._shifted(own.columns, 1.0)) if self.layout.shifted else own

    def _shifted(self, slopes: Vector, by: float) -> Vector:
        return [*slopes, *[0.0] * (self.layout.n_linear - 1 - len(slopes)), by]

    def propagate(self, state: State, step: Transition) -> State:
        return state.propagate(step, self.linear, self.noise)

    def observe(self, state: State, visit: Array) -> transition.Prediction:
        return state.observe(self.measure(visit), self.linear, self.error)

    def at_entry(self, entry: Array) -> State:
        """A random start, which is the last linear parameter, is that of the first state."""
        own = self.layout.process.begin(self.shape, entry)
        covariance = symmetric(len(own), lambda i, j: times(self.noise, own[i][j]))
        covariance[0][0] = total([covariance[0][0], self.start_variance])
        start = self.linear.columns([0.0] * self.layout.n_linear + [1.0] * self.layout.has_start)
        return State([start, *[0.0] * (len(own) - 1)], covariance)

    def at_value(self, value: Array) -> State:
        """A state that is the outcome itself, of which only one measured value is known."""
        slopes = self._shifted((), -1.0) if self.layout.shifted else ()
        return State([self.linear.columns(slopes, value)], [[self.error]])

    def filled(self, state: State) -> State:
        """With an array for every entry, as a loop must carry it."""
        linear = self.linear
        zeros = jnp.zeros((len(linear.carried) + (linear.values is not None), len(linear.zero)))
        covariance = jax.tree.map(lambda entry: entry + linear.zero, state.covariance)
        return State([entry + zeros for entry in state.mean], covariance)

    def before(self, block: Block) -> State:
        """The state ahead of `layout.first_row`."""
        if self.layout.first_visit == "constant":
            return self.filled(self.at_value(block.values[1]))
        return self.filled(self.at_entry(block.features[0]))

    def visit(self, state: State, step: Transition, at: Array, value: Array, seen: Array) -> Visit:
        """One turn of the filter: take `step`, and set `value` against its prediction."""
        state, measurement = self.propagate(state, step), self.measure(at)
        prediction = state.observe(measurement, self.linear, self.error)
        variance = settle(jnp.where(seen, prediction.variance, 1.0))
        innovation = settle(self.linear.columns((), value) - prediction.mean)
        prediction = replace(prediction, variance=variance)
        return Visit(step, measurement, state, prediction, innovation, settle(seen / variance))


def filter_visits(
    system: System, block: Block, seen: Array | None = None, errors: Array | None = None
) -> Visit:
    """Every visit from `layout.first_row` on, along a leading axis.

    `seen`, `[row, child]`, marks the rows that were measured. By default it is all of a child's.
    `errors`, of the same shape, stand in for the system's one `error`.
    """
    rows = jnp.arange(system.layout.first_row, len(block.values))

    def turn(state: State, row: Array) -> tuple[State, Visit]:
        measured = row <= block.length if seen is None else seen[row]
        step = system.step(block.features[row - 1], block.features[row])
        own = system if errors is None else replace(system, error=errors[row])
        visit = own.visit(state, step, block.features[row], block.values[row], measured)
        return visit.updated, visit

    return lax.scan(turn, system.before(block), rows)[1]

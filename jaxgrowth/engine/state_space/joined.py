"""A system whose state begins with the child's linear effects.

With outliers, which visits to believe depends on those effects, so they cannot be left out of the
pass and integrated afterwards.
"""

from dataclasses import replace
from typing import Any

from jax import Array

from jaxgrowth.engine.state_space.filter import System
from jaxgrowth.engine.state_space.matrices import Vector, block_diagonal, identity, symmetric
from jaxgrowth.engine.state_space.transition import Measurement, State, Transition

MOST_JOINED = 6  # the algebra is unrolled, and compiling it grows with the cube of this


class Joined(System):
    spread: Any = None
    """`[effect, effect, child]`: the covariance of `layout.random_linear`, from its lower half."""

    @property
    def effects(self) -> tuple[int, ...]:
        """A random start needs no place of its own, since it is the first state's."""
        return tuple(k for k in self.layout.random_linear if k < self.layout.n_linear)

    def _slopes(self, columns: Vector) -> list[Any]:
        return [columns[k] if k < len(columns) else 0.0 for k in self.effects]

    def step(self, before: Array, visit: Array) -> Transition:
        own, size = super().step(before, visit), len(self.effects)
        decay = block_diagonal(identity(size), own.decay)
        for row, columns in zip(decay[size:], own.columns):
            row[:size] = self._slopes(columns)
        variance = block_diagonal([[0.0] * size] * size, own.variance)
        return Transition(
            decay, variance, [*[()] * size, *own.columns], [0.0] * size + [*own.offset]
        )

    def _measurement(self, own: Measurement) -> Measurement:
        own = super()._measurement(own)
        return replace(own, loading=[*self._slopes(own.columns), *own.loading])

    def _joined(self, own: State) -> State:
        size = len(self.effects)
        covariance = block_diagonal(symmetric(size, lambda i, j: self.spread[i, j]), own.covariance)
        for k in range(size + 1 if self.layout.has_start else 0):
            covariance[k][size] = covariance[size][k] = covariance[size][k] + self.spread[size, k]
        return State([*[0.0] * size, *own.mean], covariance)

    def at_entry(self, entry: Array) -> State:
        return self._joined(super().at_entry(entry))

    def at_value(self, value: Array) -> State:
        return self._joined(super().at_value(value))

"""What the engine must know of a model: its transition, and the role of each parameter."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array


class Transition(NamedTuple):
    """`x' = decay x + offset + columns . linear + N(0, noise_variance * variance)`."""

    decay: Array
    columns: Sequence[Array]
    variance: Array
    offset: Array | float = 0.0

    def shift(self, linear: Sequence[Array] | Array) -> Array:
        """The part of the mean that does not depend on the last state."""
        pairs = zip(self.columns, linear, strict=True)
        return sum((column * value for column, value in pairs), jnp.asarray(self.offset))


class Process(Protocol):
    """How the state moves between visits. Equal processes share compiled kernels.

    A visit is an array `[feature, ...]` whose first feature is model time. `shape` holds the
    parameters on which the transition depends nonlinearly.
    """

    def step(self, shape: Sequence[Array], before: Array, visit: Array) -> Transition:
        """From one visit to the next."""

    def enter(self, shape: Sequence[Array], before: Array, visit: Array) -> Transition:
        """From the cohort's entry to a child's first visit."""


FirstVisit = Literal["constant", "start", "stationary"]


@dataclass(frozen=True)
class Layout:
    """The static half of a kernel's arguments.

    A child's parameters are, in order: shape, noise, the measurement SD (if `measured`), linear,
    and the start (if modelled). They are `mean + L u` for standard normal `u`. A child's *slots*
    are the means, then the free entries of `L`, then a floor under the start's own SD.
    """

    process: Process
    n_shape: int
    n_linear: int
    log_noise: bool
    """Whether the noise parameter is log sigma, or the variance itself."""
    measured: bool
    first_visit: FirstVisit
    """"constant": unrelated to the child's effects. "start": observes a random starting state.
    "stationary": an observation like the rest."""
    given: bool
    """Whether the first visit's own density is divided out of the likelihood."""
    random: tuple[int, ...]
    """The parameters with an effect, in the order of `L`: swept, noise, linear, start."""
    entries: tuple[tuple[int, int], ...]
    """The free entries of `L`, as positions in `random`."""

    @property
    def noise(self) -> int:
        return self.n_shape

    @cached_property
    def linear(self) -> range:
        first = self.n_shape + 1 + self.measured
        return range(first, first + self.n_linear)

    @property
    def has_start(self) -> bool:
        return self.first_visit == "start"

    @property
    def n_parameters(self) -> int:
        return self.linear.stop + self.has_start

    @property
    def n_slots(self) -> int:
        return self.n_parameters + len(self.entries) + self.has_start

    @cached_property
    def n_nonlinear(self) -> int:
        """The effects that need quadrature."""
        return sum(parameter < self.linear.start for parameter in self.random)

    @cached_property
    def n_swept(self) -> int:
        """The effects whose every node needs a pass over the visits.

        Without measurement error the noise only scales the result, so its nodes share a pass.
        """
        return self.n_nonlinear - (self.noise in self.random and not self.measured)

    @cached_property
    def random_linear(self) -> tuple[int, ...]:
        """The linear parameters with an effect, as positions among the linear ones."""
        return tuple(p - self.linear.start for p in self.random if p in self.linear)

    @property
    def has_first_error(self) -> bool:
        """Whether the first visit's measurement error is carried as one more linear effect."""
        return self.measured and self.first_visit != "constant"

    def factor(self, slots: Sequence[Array] | Array) -> dict[tuple[int, int], Array]:
        """The free entries of `L`, by position."""
        return {entry: slots[self.n_parameters + k] for k, entry in enumerate(self.entries)}

    def deviations(
        self, slots: Sequence[Array] | Array, u: Sequence[Array] | Array
    ) -> dict[int, Array]:
        """`L u` by parameter, for the leading part of `u` that is given."""
        total: dict[int, Array] = {}
        for (row, column), entry in self.factor(slots).items():
            if column < len(u):
                term, parameter = entry * u[column], self.random[row]
                total[parameter] = total[parameter] + term if parameter in total else term
        return total

    def parameters(self, slots: Sequence[Array] | Array, u: Sequence[Array] | Array) -> list[Array]:
        """A child's parameters, where the effects beyond those in `u` are zero."""
        moved = self.deviations(slots, u)
        return [slots[p] + moved[p] if p in moved else slots[p] for p in range(self.n_parameters)]

    def noise_variance(self, parameters: Sequence[Array] | Array) -> Array:
        value = parameters[self.noise]
        return jnp.exp(2 * value) if self.log_noise else value

    def measurement_sd(self, parameters: Sequence[Array] | Array) -> Array | float:
        return parameters[self.noise + 1] if self.measured else 0.0

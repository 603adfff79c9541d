"""What the engine must know of a model: its process, and the role of each parameter."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from equinox import Module, field
from jax import Array

from jaxgrowth.engine.state_space.transition import Process


class Layout(Module):
    """It holds no arrays, so a kernel is compiled once for each distinct Layout.

    A child's parameters are, in order: shape, noise, the measurement SD (if `measured`), the
    logit of the outliers' share and the log of their SD (if there is `memory`), linear, and the
    start (if modelled). They are `mean + L u` for standard normal `u`. A child's *slots* are the
    means, then the free entries of `L`, then a floor under the start's own SD.
    """

    process: Process
    n_shape: int = field(static=True)
    n_linear: int = field(static=True)
    log_noise: bool = field(static=True)
    """Whether the noise parameter is log sigma, or the variance itself."""
    measured: bool = field(static=True)
    first_visit: Literal["constant", "start", "stationary"] = field(static=True)
    """"constant": unrelated to the child's effects. "start": it observes a random starting state.
    "stationary": the process gives the state's distribution at entry."""
    given: bool = field(static=True)
    """Whether the first visit's own density is divided out of the likelihood."""
    random: tuple[int, ...] = field(static=True)
    """The parameters with an effect, in the order of `L`: shape, noise, linear, start."""
    entries: tuple[tuple[int, int], ...] = field(static=True)
    """The free entries of `L`, as positions in `random`."""
    rate_sign: float = field(static=True, default=0.0)
    """A child reverts only if this times its first parameter is positive. 0 if all revert."""
    n_states: int = field(static=True, default=1)
    memory: int = field(static=True, default=0)
    """The visits over which the filter tells outliers apart exactly, or 0 with no outliers."""
    shifted: bool = field(static=True, default=False)
    """Whether the last linear parameter is not the process's, and just adds to every value."""
    n_outcomes: int = field(static=True, default=1)
    """With several, every variance is the process's own, so the noise's and the errors' are 1."""

    @property
    def is_joined(self) -> bool:
        """Whether the linear effects join the state, and derivatives go backward through the pass.

        Outliers need that, and with several outcomes there are too many to carry forward.
        """
        return bool(self.memory) or self.n_outcomes > 1

    @property
    def is_gaussian(self) -> bool:
        """Whether a child's visits are jointly normal."""
        return not (self.n_nonlinear or self.memory)

    @property
    def noise(self) -> int:
        return self.n_shape

    @property
    def linear(self) -> range:
        first = self.n_shape + 1 + self.measured + 2 * bool(self.memory)
        return range(first, first + self.n_linear)

    @property
    def has_start(self) -> bool:
        return self.first_visit == "start"

    @property
    def first_row(self) -> int:
        """The first of a block's rows that is an observation."""
        return 2 if self.first_visit == "constant" else 1

    @property
    def n_parameters(self) -> int:
        return self.linear.stop + self.has_start

    @property
    def n_slots(self) -> int:
        return self.n_parameters + len(self.entries) + self.has_start

    @property
    def n_nonlinear(self) -> int:
        """The effects that need quadrature."""
        return len(self.random) - len(self.random_linear)

    @property
    def n_swept(self) -> int:
        """The effects whose every node needs a pass over the visits.

        Where each visit shows the state exactly the noise only scales the result, so its nodes
        share a pass.
        """
        is_exact = not (self.measured or self.memory) and self.n_states == 1
        return self.n_nonlinear - (self.noise in self.random and is_exact)

    @property
    def random_linear(self) -> tuple[int, ...]:
        """The other effects, the start among them, as positions among the linear parameters."""
        first = self.linear.start
        return tuple(p - first for p in self.random if p >= first)

    def noise_variance(self, parameters: Sequence[Array] | Array) -> Array:
        value = parameters[self.noise]
        return jnp.exp(2 * value) if self.log_noise else value

    def measurement_sd(self, parameters: Any) -> Any:
        return parameters[self.noise + 1] if self.measured else float(self.n_outcomes > 1)

    def outliers(self, parameters: Any) -> tuple[Any, Any]:
        """Their share of the visits, and the variance that they add."""
        if not self.memory:
            return 0.0, 0.0
        logit, log_sd = parameters[self.linear.start - 2 : self.linear.start]
        xp = np if isinstance(logit, np.ndarray) else jnp
        return 1 / (1 + xp.exp(-logit)), xp.exp(2 * log_sd)

    def remembering(self, memory: int) -> "Layout":
        return replace(self, memory=memory) if self.memory not in (0, memory) else self

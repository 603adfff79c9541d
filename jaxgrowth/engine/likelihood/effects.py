"""The distribution of a child's parameters, and the joint density of its visits and effects."""

import math
from collections.abc import Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from equinox import Module
from jax import Array, lax

from jaxgrowth.engine.blocks import Block
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.likelihood.linear_effects import Loadings, Solution, eliminate, posterior
from jaxgrowth.engine.runtime import settle
from jaxgrowth.engine.state_space.filter import System
from jaxgrowth.engine.state_space.gram import Pass, collapse, run_filter
from jaxgrowth.engine.state_space.matrices import total

LOG_2PI = math.log(2 * math.pi)


class Effects(Module):
    """A block's slots, arranged by how they are used. Its methods take the nonlinear effects `u`.

    Part of the start's own variance stays in the filter, where it keeps a visit at entry from
    having no variance at all. The rest is one more linear effect. The split changes no result.
    """

    layout: Layout
    nonlinear: list[Array]
    """The means of the shape, the noise and the measurement SD."""
    means: Array
    """Of the linear parameters and the start."""
    spreads: dict[tuple[int, int], Array]
    """How nonlinear effect j moves nonlinear parameter p, keyed `(p, j)`."""
    couplings: dict[int, Array]
    """How it moves the weights of the Gram columns."""
    factor: Array
    """How the linear effects do."""
    start_variance: Array
    """Given the other effects."""

    @classmethod
    def of(cls, layout: Layout, slots: Array) -> Self:
        count, zero, one = layout.n_nonlinear, len(slots), len(slots) + 1
        source = np.full((1 + len(layout.random),) * 2, zero)
        for slot, (i, j) in enumerate(layout.entries, layout.n_parameters):
            source[1 + i, 1 + j] = slot
        start_variance = jnp.zeros_like(slots[0])
        if layout.has_start:
            start_variance, source[-1, -1] = slots[-2] ** 2 + slots[-1] ** 2, zero
        source[0, 0], columns = one, [0, *range(1 + count, len(source))]
        padded = jnp.vstack([slots, jnp.zeros_like(slots[0]), jnp.ones_like(slots[0])])
        own = ((i, j) for i, j in layout.entries if i < count)
        coupled = {j for i, j in layout.entries if j < count <= i}
        return cls(
            layout,
            list(slots[: layout.linear.start]),
            slots[layout.linear.start : layout.n_parameters],
            {(layout.random[i], j): slots[source[1 + i, 1 + j]] for i, j in own},
            {j: padded[source[columns, 1 + j]] for j in coupled},
            padded[source[np.ix_(columns, columns)]],
            start_variance,
        )

    def parameters(self, u: Sequence[Array]) -> list[Array]:
        """The nonlinear ones, where the effects beyond those in `u` are zero."""
        values = list(self.nonlinear)
        for (parameter, j), spread in self.spreads.items():
            if j < len(u):
                values[parameter] = values[parameter] + spread * u[j]
        return values

    def noise_variance(self, u: Sequence[Array]) -> Array:
        return self.layout.noise_variance(self.parameters(u))

    def for_pass(self, u: Sequence[Array]) -> Pass:
        layout, u = self.layout, u[: self.layout.n_swept]
        values, noise = self.parameters(u), self.noise_variance(u)
        rows = values[: layout.n_shape]
        if layout.measured:
            rows.append(layout.measurement_sd(values) ** 2 / noise)
        # Nodes of the noise that share this pass must leave the linear effect a positive variance.
        share = 0.5 if layout.n_swept == layout.n_nonlinear else 1e-4
        start = lax.stop_gradient(share * self.start_variance / noise)
        return Pass(layout, jnp.stack(rows) if rows else self.means[:0], self.means, start)

    def loadings(self, u: Sequence[Array]) -> Loadings:
        shifts = [coupling * u[j] for j, coupling in self.couplings.items() if j < len(u)]
        start_sd = None
        if self.layout.has_start:
            filtered = self.for_pass(u).start_variance * self.noise_variance(u)
            start_sd = jnp.sqrt(self.start_variance - filtered)
        return Loadings(self.factor, total(shifts) if shifts else None, start_sd)

    def summarise(self, u: Sequence[Array], block: Block) -> Any:
        """All that the likelihood needs of a pass over the visits: a Gram."""
        return collapse(self.for_pass(u), block)

    def filtered(self, u: Sequence[Array], block: Block) -> tuple[Any, System, Any]:
        """The summary, with the pass's System and its state at each child's last visit."""
        gram, (_, state) = settle(run_filter(given := self.for_pass(u), block))
        return gram, given.system, state

    def log_joint(self, summary: Any, u: Sequence[Array], count: Array) -> tuple[Array, Array]:
        """`log p(visits, u)` in two parts: its maximum over the linear effects, and the rest."""
        layout, noise = self.layout, self.parameters(u)[self.layout.noise]
        log_noise = 2 * noise if layout.log_noise else jnp.log(noise)
        precision, loadings = settle((1 / self.noise_variance(u), self.loadings(u)))
        minimum, log_det = eliminate(summary.matrix, precision, loadings)
        deviance = minimum + summary.log_det
        deviance += (count + 1 - layout.first_row) * (log_noise + LOG_2PI)
        return -(deviance + sum(value**2 + LOG_2PI for value in u)) / 2, -log_det / 2

    def linear_posterior(self, summary: Any, u: Sequence[Array], block: Block) -> Solution:
        """Of the standard normals that `loadings` multiplies."""
        return posterior(summary.matrix, 1 / self.noise_variance(u), self.loadings(u).matrix)[0]

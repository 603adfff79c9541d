"""With independent errors no parameter changes the pass over the visits, so it is made once."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgrowth.engine.blocks import Packed, Visits
from jaxgrowth.engine.conditional import Summary, log_joint, total
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.marginal import Effort, Marginal, Part
from jaxgrowth.engine.quadrature import Integral
from jaxgrowth.engine.runtime import kernel, settle, spread

MOST_COLUMNS = 8  # the kernel unrolls over their pairs
NARROW, WIDE = 512, 5120


class Tables(NamedTuple):
    gram: Array
    """`[column, column, child]`, of the residual from `centre` and then each linear column."""
    length: Array
    centre: Array


def can_tabulate(layout: Layout) -> bool:
    regression = layout.first_visit == "stationary" and layout.n_shape == 0 and not layout.given
    return regression and 0 < layout.n_linear <= MOST_COLUMNS


@kernel
def _integrate(layout: Layout, slots: Array, tables: Tables) -> tuple[Array, Array]:
    size = range(1 + layout.n_linear)

    def loglik(rows: list[Array]) -> Array:
        weights: list[Any] = [
            1.0,
            *(tables.centre[k] - rows[p] for k, p in enumerate(layout.linear)),
        ]
        by_residual = settle([total(tables.gram[i, j] * weights[j] for j in size) for i in size])
        gram = {(0, 0): total(by_residual[i] * weights[i] for i in size)}
        for a, i in enumerate(layout.random_linear, 1):
            gram[a, 0] = by_residual[1 + i]
            for b, j in enumerate(layout.random_linear[:a], 1):
                gram[a, b] = tables.gram[1 + i, 1 + j]
        # A Summary counts the visits after the first, and here the first is one like the rest.
        summary = Summary(gram, jnp.zeros_like(tables.length), None)
        return total(log_joint(layout, summary, rows, [], tables.length + 1))

    value, pull_back = jax.vjp(loglik, list(slots))
    return value, jnp.stack(settle(pull_back(jnp.ones_like(value))[0]))


class Tabulated(Marginal):
    """A Marginal for fitting alone: its blocks hold Gram matrices, not visits."""

    def __init__(self, centre: np.ndarray, *arguments: Any) -> None:
        """`centre` is near the linear parameters, so that the tables keep their digits."""
        self.centre = centre
        super().__init__(*arguments)

    def pack(self, visits: Visits, devices: Sequence[Any]) -> list[Packed]:
        width = NARROW if self.n_children <= 2 * NARROW else WIDE

        def fill(start: int) -> Packed:
            size = min(width, self.n_children - start)
            offsets = visits.offsets[start : start + size + 1]
            rows, lanes = slice(offsets[0], offsets[-1]), np.minimum(np.arange(width), size - 1)
            columns = [feature[rows] for feature in visits.features[1:]]
            columns.insert(0, visits.values[rows] - sum(map(np.multiply, self.centre, columns)))
            gram = np.empty((len(columns), len(columns), width))
            for i, j in combinations_with_replacement(range(len(columns)), 2):
                sums = np.add.reduceat(columns[i] * columns[j], offsets[:-1] - offsets[0])
                gram[i, j] = gram[j, i] = sums[lanes]
            device = devices[start // width % len(devices)]
            arrays = (gram, np.diff(offsets)[lanes].astype(float), self.centre)
            tables: Any = Tables(*jax.device_put(arrays, device))
            return Packed(tables, start + lanes, size, device)

        return spread(fill, range(0, self.n_children, width))

    def integrate(self, part: Part, slots: Any, effort: Effort, placement: Any) -> Integral:
        return Integral(*_integrate(self.layout, slots, part.packed.block), placement, placement)

"""With independent errors no parameter changes the pass over the visits, so it is made once."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from equinox import Module
from jax import Array

from jaxgrowth.engine.blocks import Packed, Visits
from jaxgrowth.engine.integration.adaptive import Integral
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.likelihood.effects import Effects
from jaxgrowth.engine.runtime import kernel, settle, spread
from jaxgrowth.engine.state_space.gram import Gram
from jaxgrowth.engine.state_space.matrices import total

MOST_COLUMNS = 32  # beyond this a child's table outweighs its visits
NARROW, WIDE = 512, 5120


class Tables(Module):
    """What stands in for a Block."""

    gram: Array
    """`[column, column, child]`, of the residual from `centre` and then its slopes."""
    length: Array
    centre: Array
    """Near the linear parameters, so that the tables keep their digits."""


def can_tabulate(layout: Layout) -> bool:
    regression = layout.first_visit == "stationary" and layout.n_shape == 0
    is_plain = not (layout.given or layout.memory or layout.shifted)
    return regression and is_plain and 0 < layout.n_linear <= MOST_COLUMNS


def tabulate(visits: Visits, centre: np.ndarray, devices: Sequence[Any]) -> list[Packed]:
    """In place of `pack`."""
    n_children = len(visits.offsets) - 1
    width = NARROW if n_children <= 2 * NARROW or len(centre) > 8 else WIDE

    def fill(start: int) -> Packed:
        size = min(width, n_children - start)
        offsets = visits.offsets[start : start + size + 1]
        rows, lanes = slice(offsets[0], offsets[-1]), np.minimum(np.arange(width), size - 1)
        columns = [-feature[rows] for feature in visits.features[1:]]
        columns.insert(0, visits.values[rows] + sum(map(np.multiply, centre, columns)))
        gram = np.empty((len(columns), len(columns), width))
        for i, j in combinations_with_replacement(range(len(columns)), 2):
            sums = np.add.reduceat(columns[i] * columns[j], offsets[:-1] - offsets[0])
            gram[i, j] = gram[j, i] = sums[lanes]
        device = devices[start // width % len(devices)]
        tables: Any = Tables(gram, np.diff(offsets)[lanes].astype(float), centre)  # type: ignore[arg-type]
        return Packed(jax.device_put(tables, device), start + lanes, size, device)

    return spread(fill, range(0, n_children, width))


def moved_gram(layout: Layout, whole: Array, change: Array) -> Array:
    """A Gram's matrix after a `change` in the linear parameters, from one that has them all."""
    kept = 1 + np.array([-1, *layout.random_linear])
    square, first, weights = whole[np.ix_(kept, kept)], (kept == 0)[:, None], [1.0, *change]
    by_residual = settle(total(row * weight for row, weight in zip(whole, weights)))
    row = jnp.where(first, total(map(jnp.multiply, by_residual, weights)), by_residual[kept])
    return settle(jnp.where(first, row[:, None], jnp.where(first[:, None], row, square)))


@kernel
def from_tables(layout: Layout, slots: Array, tables: Tables, _: Any, placement: Array) -> Integral:
    """As `quadrature`."""

    def loglik(slots: Array) -> Array:
        effects = settle(Effects.of(layout, slots))
        matrix = moved_gram(layout, tables.gram, effects.means - tables.centre[:, None])
        gram = Gram(matrix, jnp.zeros_like(tables.length))
        return total(effects.log_joint(gram, [], tables.length))

    value, pull_back = jax.vjp(loglik, slots)
    return Integral(value, pull_back(jnp.ones_like(value))[0], placement, placement)

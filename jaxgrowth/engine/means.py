"""The mean path of children about whom only the covariates are known."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgrowth.engine.blocks import CPU_WIDTH
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.quadrature import Rule, hermite_rule, prior_placement, weighted_mean
from jaxgrowth.engine.runtime import computing, kernel, settle, spread
from jaxgrowth.engine.truncated import rate_rule

FIRST_NODES, OTHER_NODES = 24, 9
_ROWS = 32  # shapes grow fourfold from here


@kernel
def _paths(
    layout: Layout, slots: Array, features: Array, count: Array, first_rule: Rule, rule: Rule
) -> Array:
    """`[row, child]`. The mean is linear in all but the shape, so only its effects need nodes."""
    dimensions = sum(parameter < layout.n_shape for parameter in layout.random)

    def at_node(u: list[Array]) -> tuple[Array, Array]:
        child = settle(layout.parameters(list(slots), u))
        shape, linear = child[: layout.n_shape], [child[p] for p in layout.linear]
        step = layout.process.enter(shape, features[0], features[1])
        first = step.decay * child[-1] * layout.has_start + step.shift(linear)

        def visit(row: Array, path: Array) -> Array:
            step = layout.process.step(shape, *settle((features[row], features[row + 1])))
            return path.at[row].set(settle(step.decay * path[row - 1] + step.shift(linear)))

        path = lax.fori_loop(1, count, visit, jnp.zeros_like(features[1:, 0]).at[0].set(first))
        return jnp.zeros_like(first) - sum(value**2 for value in u) / 2, path

    def first_node(z: list[Array]) -> tuple[Array, Array]:
        return weighted_mean(rule, dimensions - len(z), lambda rest: at_node(z + rest))

    return weighted_mean(first_rule, min(dimensions, 1), first_node)[1]


def mean_paths(
    layout: Layout, side: float, slots: np.ndarray, features: np.ndarray, entry: float, device: str
) -> np.ndarray:
    """`[age, child]`, from `features` `[age, feature, child]`. `side` is as in `rate_rule`."""
    count, capacity = len(features), _ROWS
    while capacity < count:
        capacity *= 4

    def one(first: int) -> np.ndarray:
        lanes = np.minimum(first + np.arange(CPU_WIDTH), slots.shape[1] - 1)
        rows = features[..., lanes][np.arange(-1, capacity).clip(0, count - 1)]
        rows[0, 0] = np.minimum(entry, rows[1, 0])
        own, prior = slots[:, lanes], prior_placement(layout, CPU_WIDTH)
        rules = rate_rule(layout, side, own, prior, FIRST_NODES), hermite_rule(OTHER_NODES)
        with computing(device):
            return np.asarray(_paths(layout, own, rows, count, *rules))[:count]

    return np.hstack(spread(one, range(0, slots.shape[1], CPU_WIDTH)))[:, : slots.shape[1]]

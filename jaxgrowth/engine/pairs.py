"""The means, variances and covariance of a child's measured values at two ages.

Only the effects on the shape parameters need quadrature. Given those, a value is linear in the
other effects, and the noise and measurement variances enter through their expectations.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgrowth.engine.layout import Layout, Process
from jaxgrowth.engine.quadrature import hermite_rule, prior_placement
from jaxgrowth.engine.runtime import kernel, spread
from jaxgrowth.engine.truncated import rate_rule

FIRST_NODES, OTHER_NODES = 32, 9
LANES = 8192


@kernel
def _transitions(process: Process, shape: Array, visits: Array) -> Array:
    """`[step, part, lane]`, where the parts are the decay, variance, offset and columns."""
    steps = process.enter(list(shape), *visits[:2]), process.step(list(shape), *visits[1:])
    parts = [[step.decay, step.variance, step.offset, *step.columns] for step in steps]
    return jnp.array([[value + 0 * visits[0, 0] for value in row] for row in parts])


def _in_lanes(process: Process, shape: np.ndarray, visits: np.ndarray) -> np.ndarray:
    """`_transitions` over `[..., node, case]`, in pieces of one compiled size."""
    nodes, cases = shape.shape[1:]
    shape, found = shape.reshape(-1, nodes * cases), []
    for first in range(0, nodes * cases, LANES):
        lane = np.minimum(first + np.arange(LANES), nodes * cases - 1)
        found.append(_transitions(process, shape[:, lane], visits[..., lane % cases]))
    return np.concatenate(found, -1)[..., : nodes * cases].reshape(2, -1, nodes, cases)


def _nodes(layout: Layout, side: float, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`[effect, node, case]` for the shape's effects, and weights over the children who revert."""
    size, cases = sum(p < layout.n_shape for p in layout.random), slots.shape[1]
    if size == 0:
        return np.zeros((0, 1, cases)), np.ones((1, cases))
    rules: list[Any] = [rate_rule(layout, side, slots, prior_placement(layout, cases), FIRST_NODES)]
    rules += [hermite_rule(OTHER_NODES)] * (size - 1)
    digits = np.array(list(product(*(range(rule.size) for rule in rules)))).T

    def gather(parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.array([x[d].reshape(len(d), -1) + np.zeros(cases) for x, d in zip(parts, digits)])

    u = gather([rule.nodes for rule in rules])
    weights = np.exp((gather([rule.log_weights for rule in rules]) - u**2 / 2).sum(0))
    return u, weights / weights.sum(0)


def _moments(
    layout: Layout,
    side: float,
    factor: np.ndarray,
    slots: np.ndarray,
    visits: np.ndarray,
    lags: np.ndarray,
) -> np.ndarray:
    u, weights = _nodes(layout, side, slots)
    loading = np.zeros((layout.n_parameters, len(factor)))
    loading[list(layout.random)] = factor
    child = slots[: layout.n_parameters, None] + np.tensordot(loading[:, : len(u)], u, 1)
    rest = loading[:, len(u) :]
    doubt = (rest**2).sum(1)
    noise = child[layout.noise]
    noise = np.exp(2 * noise + 2 * doubt[layout.noise]) if layout.log_noise else noise
    error = child[layout.noise + 1] ** 2 + doubt[layout.noise + 1] if layout.measured else 0

    mean, slopes = child[-1] * layout.has_start, rest[-1, :, None, None] * layout.has_start
    states, own, kept, leg = [], 0 * noise, 1.0, len(visits) // 2
    twos = (visits[k : k + 3] for k in range(0, 2 * leg, 2))
    steps = (x for two in twos for x in _in_lanes(layout.process, child[: layout.n_shape], two))
    for k, step in enumerate(steps):
        (decay, variance, offset), columns = step[:3], step[3:]
        mean = decay * mean + offset + (columns * child[layout.linear]).sum(0)
        slopes = decay * slopes + np.tensordot(rest[layout.linear].T, columns, 1)
        own = decay**2 * own + noise * variance
        kept = decay if k % leg == 0 else decay * kept
        if k % leg == leg - 1:
            states.append((mean, slopes, own))
    (m0, s0, v0), (m1, s1, _) = states
    # The real part of a complex power is the power itself, for a whole lag and any sign of decay.
    carried = kept if (lags == 1).all() else ((kept + 0j) ** lags).real
    squares = [m**2 + (s**2).sum(0) + v + error for m, s, v in states]
    cross = m0 * m1 + (s0 * s1).sum(0) + carried * v0
    return (np.array([m0, m1, *squares, cross]) * weights).sum(1)


def pair_moments(
    layout: Layout,
    side: float,
    factor: np.ndarray,
    slots: np.ndarray,
    visits: np.ndarray,
    lags: np.ndarray,
) -> np.ndarray:
    """`[5, case]`: both values' means, both mean squares, and the mean of their product.

    `visits` is `[row, feature, case]`: the entry, then as many steps to the earlier age as from it
    to the later. Only an SDE may take more than one. `side` is as in `rate_rule`. `lags` counts
    the steps between the two, for a process that runs over visit order.
    """
    width = LANES // FIRST_NODES if 0 in layout.random and layout.n_shape else LANES

    def one(first: int) -> np.ndarray:
        own = (part[..., first : first + width] for part in (slots, visits, lags))
        return _moments(layout, side, factor, *own)

    return np.concatenate(spread(one, range(0, len(lags), width)), axis=1)

"""Gauss-Hermite rules. A rule is data, so one compiled kernel serves every number of nodes."""

from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np
from equinox import Module
from jax import Array

from jaxgrowth.engine.layout import Layout

LAPLACE = 0
MAX_NODES = 64
MOST_LEADING = 14
"""A finer rule is finer only in the last dimension. With measurement error that is the noise,
whose posterior can be a narrow peak beside a plateau."""
STENCIL = 0.05 * np.arange(-2.0, 3.0)
"""Where Laplace's approximation takes its derivatives, in posterior SDs from the mode."""
MOST_WORK = 2e7  # visits and children, each times its nodes: about a second
MEMORIES, USUAL_MEMORY = (1, 2, 4), 2
_ROOM = 256


class Effort(NamedTuple):
    """How to integrate."""

    nodes: int
    """In each dimension, or `LAPLACE`."""
    rounds: int = 1
    """The most times that the nodes are placed."""
    tolerance: float = 0.0
    """The mismatch with a child's posterior at which its nodes stay where they are."""
    memory: int = USUAL_MEMORY
    """Of the filter, where there are outliers; see `Layout`."""
    levels: int = 3
    """The nodes for a cluster's level, where there are clusters."""


class Rule(Module):
    """An Effort as a kernel takes it."""

    nodes: Any
    log_weights: Any
    """For integrating against Lebesgue measure."""
    size: Any
    leading: Any
    """The size of the rule for all dimensions but the last. Its nodes are at the arrays' end."""
    rounds: Any
    tolerance: Any

    def point(self, index: Array, dimensions: int) -> tuple[list[Array], Any]:
        """A node of the tensor rule, and its log weight. The first dimension moves slowest."""
        rest, powers = index // self.size, reversed(range(dimensions - 1))
        digits = [_ROOM - 1 - rest // self.leading**k % self.leading for k in powers]
        digits += [index % self.size] * (dimensions > 0)
        return [self.nodes[d] for d in digits], sum(self.log_weights[d] for d in digits)


def _nodes(size: int) -> np.ndarray:
    if size == LAPLACE:
        return np.array([STENCIL, 0 * STENCIL])
    nodes, weights = np.polynomial.hermite_e.hermegauss(size)
    return np.array([nodes, np.log(weights) + nodes**2 / 2])


@cache
def make_rule(effort: Effort, device: Any = None) -> Rule:
    """In NumPy, or on `device`."""
    last, leading = _nodes(effort.nodes), _nodes(min(effort.nodes, MOST_LEADING))
    sizes = [len(last.T), len(leading.T)]
    joined = np.hstack([last, np.zeros((2, _ROOM - sum(sizes))), leading[:, ::-1]])
    parts: list[Any] = [*joined, *np.int32([*sizes, effort.rounds]), np.float64(effort.tolerance)]  # type: ignore[misc,arg-type]
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        return jax.device_put(Rule(*parts), device) if device else Rule(*parts)


def ladder(layout: Layout, integration: str = "quadrature", counts: Any = None) -> list[Effort]:
    """Ever finer rules. A small cohort, whose children have `counts` visits, can afford more."""
    efforts = _node_ladder(layout, integration, counts)
    if not layout.memory:
        return efforts
    memories = [1, 1, 2, 4] if len(efforts) == 2 else [1, 1, 2, 2, 2, *[4] * (len(efforts) - 5)]
    efforts += efforts[-1:] * 2 * (len(efforts) == 2)
    return [effort._replace(memory=memory) for effort, memory in zip(efforts, memories)]


def with_levels(efforts: list[Effort], cluster_size: float) -> list[Effort]:
    """A ladder for clusters. The more children they hold, the more nearly normal a level is."""
    sizes = [2, 3, *[3] * (cluster_size >= 5), 5, 7, *[9] * len(efforts)]
    return [effort._replace(levels=size) for effort, size in zip(efforts, sizes)]


def _node_ladder(layout: Layout, integration: str, counts: Any) -> list[Effort]:
    dimensions = layout.n_nonlinear
    if dimensions == 0:
        return [Effort(1)] * 2
    if integration == "laplace":
        return [Effort(LAPLACE, 30, 1e-3), Effort(LAPLACE, 30, 1e-12)]

    def work(nodes: int) -> int:
        passes = nodes * min(nodes, MOST_LEADING) ** (layout.n_swept - 1) if layout.n_swept else 1
        passes *= 8 if layout.memory else 1
        return passes * (counts.sum() + nodes ** (dimensions - layout.n_swept) * len(counts))

    sizes = {1: [6, 9, 14, 22, 36, 60], 2: [6, 9, 14, 22], 3: [5, 7, 10]}.get(dimensions, [4, 5, 7])
    if counts is not None:
        sizes += [n for n in (14, 22, 48, 100, 200) if n > 1.4 * sizes[-1] and work(n) < MOST_WORK]
    return [Effort(3, 5, 0.8), *(Effort(size, 4, 0.3) for size in sizes)]

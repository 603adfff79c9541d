"""The integral over the clusters' levels, in a form that JAX can trace and differentiate."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from equinox import Module
from jax import Array, lax

from jaxgrowth.engine.likelihood.clusters.levels import LEAST_PRECISION
from jaxgrowth.engine.likelihood.clusters.marginal import ClusterEvaluation

_NODES = np.sqrt(3) * np.array([[-1.0], [0.0], [1.0]])


class FrozenLevels(Module):
    """Nodes that follow the parameters by a fixed rule, so that the likelihood has no memory."""

    codes: Any
    """Each child's cluster."""
    element: Any
    vector: Any
    information: Any
    pull: Any
    """At `vector`, each cluster's slope in its level, where that is zero."""
    pull_slopes: Any
    """`[element, cluster]`."""

    @classmethod
    def of(cls, anchor: ClusterEvaluation) -> Self:
        codes, element = anchor.marginal.codes, np.int32(anchor.marginal.element)
        return cls(codes, element, anchor.vector, anchor.information, *anchor.linear_pull())

    def logliks(self, vector: Array, by_child: Callable[[Array], Array]) -> Array:
        """By cluster. `by_child` gives the children's, from each cluster's standard normal.

        The parabola through three nodes is integrated, which is exact for a linear model.
        """
        sd = vector[self.element]
        width = lax.rsqrt(1 + sd**2 * self.information)
        z = sd * (self.pull + (vector - self.vector) @ self.pull_slopes) * width**2 + width * _NODES
        sums = jax.ops.segment_sum(lax.map(by_child, z).T, self.codes, len(width))
        low, middle, high = sums.T - z**2 / 2
        slope = (high - low) / np.ptp(_NODES)
        precision = jnp.maximum((2 * middle - low - high) / 3, LEAST_PRECISION * width**2)
        return middle + slope**2 / (2 * precision) + jnp.log(width / jnp.sqrt(precision))

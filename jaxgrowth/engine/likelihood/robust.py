"""A child's effects where they join the state. Each node then needs a pass of its own."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array

from jaxgrowth.engine.blocks import Block
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.likelihood.effects import LOG_2PI, Effects
from jaxgrowth.engine.likelihood.linear_effects import Loadings, Solution, product, transpose
from jaxgrowth.engine.state_space import outliers
from jaxgrowth.engine.state_space.joined import Joined


class RobustEffects(Effects):
    """A pass integrates the linear effects too, so its summary is just the log-likelihood."""

    def loadings(self, u: Sequence[Array]) -> Loadings:
        whole = jnp.sqrt(self.start_variance) if self.layout.has_start else None
        return replace(super().loadings(u), start_sd=whole)

    def system(self, u: Sequence[Array]) -> Joined:
        matrix, means = self.loadings(u).matrix, list(self.means)
        for k, shift in zip(self.layout.random_linear, matrix[1:, 0]):
            means[k] = means[k] + shift
        spread = product(matrix[1:, 1:], transpose(matrix[1:, 1:])) if len(matrix) > 1 else None
        return replace(Joined.of(self.layout, [*self.parameters(u), *means]), spread=spread)

    def summarise(self, u: Sequence[Array], block: Block) -> Array:
        return outliers.log_likelihood(self.system(u), block)

    def filtered(self, u: Sequence[Array], block: Block) -> tuple[Array, Joined, Array]:
        loglik, hypotheses = outliers.after_visits(system := self.system(u), block)
        return loglik, system, hypotheses

    def log_joint(self, summary: Array, u: Sequence[Array], count: Array) -> tuple[Array, Array]:
        return summary - sum(value**2 + LOG_2PI for value in u) / 2, 0 * summary

    def linear_posterior(self, summary: Array, u: Sequence[Array], block: Block) -> Solution:
        """Its moments are the likelihood's derivatives in the prior's mean and covariance."""
        factor, one = self.loadings(u).matrix[1:, 1:], jnp.ones_like(summary)
        if len(factor) == 0:
            return Solution(summary, summary, one[None], 0 * one[None, None])
        slopes = jax.grad(lambda own: outliers.log_likelihood(own, block).sum())(self.system(u))
        by_mean = jnp.stack([slopes.linear.values[k] for k in self.layout.random_linear])
        mean = product(transpose(factor), by_mean[:, None])
        learnt = product(
            transpose(factor), product(slopes.spread + transpose(slopes.spread), factor)
        )
        covariance = jnp.eye(len(mean))[..., None] + learnt - mean * transpose(mean)
        padded = jnp.pad(covariance, [(1, 0), (1, 0), (0, 0)])
        return Solution(summary, summary, jnp.vstack([one, mean[:, 0]]), padded)


def effects_of(layout: Layout, slots: Array) -> Effects:
    return (RobustEffects if layout.is_joined else Effects).of(layout, slots)

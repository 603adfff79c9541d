"""The marginal likelihood as a function that JAX can trace and differentiate."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from equinox import Module
from jax import Array, lax

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.blocks import Block
from jaxgrowth.engine.integration.rules import MAX_NODES, Effort, Rule, make_rule
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.likelihood.children import quadrature
from jaxgrowth.engine.likelihood.clusters.marginal import ClusterEvaluation
from jaxgrowth.engine.likelihood.marginal import Evaluation, Marginal, SlotMap
from jaxgrowth.engine.runtime import kernel, settle
from jaxgrowth.errors import JaxgrowthError, ModelError, listing, require_count
from jaxgrowth.inference.bayes.clusters import FrozenLevels
from jaxgrowth.inference.maximum_likelihood.fitting import fit
from jaxgrowth.inference.optimise import batches
from jaxgrowth.inference.optimise.problem import make_marginal
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.models.base import Model
from jaxgrowth.models.parameterisation import LEAST_FLOOR

LANES = 32
MAX_ROUNDS = 30
PLACING: Effort = Effort(5, MAX_ROUNDS, 0.01)
"""For finding each child's posterior from afar."""
MISFIT = 0.3
"""At which a child's nodes move. A posterior that has shrunk onto one node scores only 1."""


class Stack(Module):
    """Blocks of one shape, along a leading axis."""

    block: Block
    covariates: Array
    placement: Array
    children: Any


class Frozen(Module):
    """A cohort whose nodes always start from one place, so its likelihood has no memory."""

    stacks: list[Stack]
    lane: Any
    """Each child's position among all the stacks' lanes."""
    slot_map: SlotMap
    base: Any
    """`[slot, column]`: the coefficients when the vector is zero."""
    levels: FrozenLevels | None


def freeze(marginal: Marginal, anchor: Evaluation) -> Frozen:
    """With nodes that start from where `anchor` suggests."""
    # A small cohort is compiled for anyway, so it need not pay for a whole block's lanes.
    width = -(-marginal.n_children // LANES) * LANES
    by_shape: dict[tuple, list] = {}
    for part, integral in zip(marginal.parts, anchor.integrals):
        arrays = Stack(part.packed.block, part.covariates, integral.better, part.packed.children)
        arrays = jax.tree.map(lambda a: np.asarray(a)[..., :width] if a.ndim else a, arrays)
        by_shape.setdefault(arrays.block.values.shape, []).append((part.packed, arrays))
    stacks, lane, used = [], np.zeros(marginal.n_children, int), 0
    for (_, lanes), members in by_shape.items():
        stacks.append(batches.stack([arrays for _, arrays in members]))
        for packed, _ in members:
            lane[packed.children[: packed.size]] = used + np.arange(packed.size)
            used += lanes
    base = marginal.coefficients(np.zeros_like(anchor.vector))
    levels = FrozenLevels.of(anchor) if isinstance(anchor, ClusterEvaluation) else None
    return Frozen(stacks, lane, marginal.slot_map, base, levels)


def _integrate_all(layout: Layout, slots: Array, stack: Stack, rule: Rule) -> tuple[Array, Array]:
    def one(arguments: tuple) -> tuple[Array, Array]:
        own, block, placement = arguments
        found = quadrature.function(layout, own, block, rule, placement)
        return found.loglik, found.score

    return lax.map(one, (settle(slots), stack.block, stack.placement))


@jax.custom_jvp
def _lane_logliks(layout: Layout, slots: Array, stack: Stack, rule: Rule) -> Array:
    return _integrate_all(layout, slots, stack, rule)[0]


@_lane_logliks.defjvp
def _lane_logliks_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # Reverse mode cannot enter the kernel's dynamic loops, but the kernel has the gradient.
    loglik, score = _integrate_all(*primals)
    return loglik, (score * tangents[1]).sum(1)


def unit_logliks(layout: Layout, frozen: Frozen, rule: Rule, vector: Array) -> Array:
    """The marginal log-likelihood of each cluster, or else child, at the engine's `vector`."""
    matrix = jnp.asarray(frozen.base).at[frozen.slot_map.slot, frozen.slot_map.column].add(vector)

    def by_child(z: Array | None = None) -> Array:
        lanes = []
        for stack in frozen.stacks:
            covariates = jnp.asarray(stack.covariates)
            if levels and z is not None:
                covariates = covariates.at[:, -1].set(z[levels.codes][stack.children])
            slots = jnp.einsum("sc,bcl->bsl", matrix, covariates)
            lanes.append(_lane_logliks(layout, slots, stack, rule).ravel())
        return jnp.concatenate(lanes)[frozen.lane]

    return levels.logliks(vector, by_child) if (levels := frozen.levels) else by_child()


_compiled_logliks = kernel(unit_logliks)


@dataclass(frozen=True, eq=False, repr=False)
class MarginalLikelihood:
    """What `marginal_likelihood` returns: call it with a dict of scalars, keyed by `labels`.

    It works under `jit`, `grad` and `vmap`, and is minus infinity at impossible values.

    Attributes
    ----------
    fit : Fit
        The maximum likelihood fit, whose `params` are a good place to start a sampler.
    frozen, rule
        For the package's own use.
    """

    fit: Fit
    frozen: Frozen
    rule: Rule

    @property
    def labels(self) -> list[str]:
        """The parameters that it takes."""
        return self.fit.spec.parameters.labels

    def __call__(self, params: Mapping[str, Any]) -> Any:
        """The cohort's log-likelihood. It is minus infinity at impossible values."""
        return self.by_cluster(params).sum()

    def by_child(self, params: Mapping[str, Any]) -> Any:
        """Each child's log-likelihood, in a cohort with no clusters.

        Parameters
        ----------
        params : dict
            A scalar for each of `labels`.

        Returns
        -------
        array
            In the order of the cohort's `ids`.
        """
        if self.frozen.levels:
            raise ModelError("The children of a cluster are not independent. Use by_cluster.")
        return self.by_cluster(params)

    def by_cluster(self, params: Mapping[str, Any]) -> Any:
        """Each cluster's log-likelihood.

        Parameters
        ----------
        params : dict
            A scalar for each of `labels`.

        Returns
        -------
        array
            In the order of the cohort's `cluster_ids`.
        """
        params = dict(zip(self.labels, self.fit.spec.parameters.ordered(params)))
        if shaped := [label for label, value in params.items() if np.ndim(value)]:
            raise ModelError(f"{shaped[0]} must be one number. Use jax.vmap for several.")
        if jnp.result_type(float) == np.float64:
            return self._by_unit(params)
        if any(isinstance(value, jax.core.Tracer) for value in params.values()):
            raise JaxgrowthError(
                "The likelihood needs float64. Call numpyro.enable_x64() first, or work inside "
                "`with jax.enable_x64(True):`."
            )
        with jax.enable_x64(True):
            return np.asarray(self._by_unit(params))

    def _by_unit(self, params: Mapping[str, Any]) -> Array:
        parameters, layout = self.fit.spec.parameters, self.fit.spec.layout
        values = jnp.stack([jnp.asarray(params[label], float) for label in self.labels])
        vector = parameters.unreported(values, jnp.linalg.cholesky, jnp)
        possible = jnp.isfinite(vector).all() & (values[parameters.kinds == "sd"] >= 0).all()
        if not layout.log_noise:
            # Measurement error could otherwise hide a negative variance.
            noise = parameters.slot_map.slot == layout.noise
            design = self.fit.data.covariates[parameters.slot_map.column[noise]]
            possible &= (vector[noise] @ design >= 0).all()
        vector = jnp.where(possible, vector, self.fit.vector)
        logliks = _compiled_logliks(layout, self.frozen, self.rule, vector)
        return jnp.where(possible & jnp.isfinite(logliks), logliks, -jnp.inf)

    def __repr__(self) -> str:
        return f"MarginalLikelihood({listing(self.labels, 20)})"


def marginal_likelihood(
    model: Model, cohort: Cohort, *, nodes: int | None = None, device: str = "auto"
) -> MarginalLikelihood:
    """The log-likelihood of the population's parameters, as a JAX function for your own models.

    The model is fitted once, to place each child's quadrature nodes. They adapt from there at every
    call.

    Parameters
    ----------
    model : SDE or LMM
        What is assumed.
    cohort : Cohort
        The visits.
    nodes : int, optional
        Their number in each dimension. The default is what that fit needed.
    device : {"auto", "cpu", "gpu"}
        Where to compute. "auto" takes a GPU if JAX has one and the cohort is large.

    Returns
    -------
    MarginalLikelihood
        A function of a dict from labels to scalars. Under JAX's transformations it needs float64.

    Examples
    --------
    >>> model = jg.OU(first_visit="condition", measurement_error=False)
    >>> cohort = jg.datasets.two_site(60)
    >>> jg.marginal_likelihood(model, cohort).labels
    ['alpha', 'beta', 'log_sigma', 'sd(beta)']
    """
    require_count("nodes", 3 if nodes is None else nodes, 3, MAX_NODES)
    fitted = fit(model, cohort, device=device)
    marginal = make_marginal(fitted.data, LEAST_FLOOR, device)
    vector, k = fitted.vector.copy(), fitted.spec.parameters.cluster
    # With an SD of zero, nothing would show where the clusters' levels lie.
    vector[k] = np.maximum(np.abs(vector[k]), 0.01 * np.std(fitted.data.visits.values))
    frozen = freeze(marginal, marginal.evaluate(vector, PLACING, None))
    rule = make_rule(Effort(int(nodes or fitted.nodes), MAX_ROUNDS, MISFIT))
    return MarginalLikelihood(fitted, frozen, rule)

"""The joint Laplace approximation of SAS and TMB, from the same conditional likelihood.

The joint Hessian's determinant is the linear block's times that of the objective profiled over
the linear effects. The profile's derivatives in the few nonlinear effects come from a small
stencil about the mode, which avoids compiling third derivatives of the filter.
"""

import math
from functools import partial, reduce
from itertools import product

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgrowth.engine.integration.expectation import place
from jaxgrowth.engine.integration.rules import STENCIL


def _derivative_weights(dimensions: int, order: int) -> np.ndarray:
    """Weights `[effect] * order + [node]` that give the derivatives at the stencil's centre."""
    by_order = np.linalg.inv(np.vander(STENCIL, increasing=True))
    by_order *= np.array([math.factorial(k) for k in range(len(STENCIL))])[:, None]
    weights = [
        reduce(np.kron, [by_order[axes.count(d)] for d in range(dimensions)])
        for axes in product(range(dimensions), repeat=order)
    ]
    return np.reshape(weights, (dimensions,) * order + (-1,))


def approximate(dimensions: int, parts: Array) -> tuple[Array, tuple[Array, Array]]:
    """The approximation from `log_joint`'s parts `[node, part, child]`, with slope and curvature.

    It is taken one Newton step on, so that its gradient follows the mode.
    """
    profile, rest = parts[:, 0].T, parts[:, 1].T
    centre = len(parts) // 2
    weights = partial(_derivative_weights, dimensions)
    relative = profile - profile[:, [centre]]
    slope, second, third = (jnp.inner(relative, weights(k)) for k in (1, 2, 3))
    step = jnp.linalg.solve(-second, slope[..., None])[..., 0]
    curvature = -second - jnp.einsum("cijk,ck->cij", third, step)
    value = profile[:, centre] + rest[:, centre] + dimensions * math.log(2 * math.pi) / 2
    value += ((slope / 2 + jnp.inner(rest, weights(1))) * step).sum(1)
    return value - jnp.linalg.slogdet(curvature)[1] / 2, (slope, -second)


def newton_placement(placement: Array, slope: Array, curvature: Array) -> tuple[Array, Array]:
    """Step uphill by at most two SDs, and scale the stencil to the curvature."""
    roots, axes = jnp.linalg.eigh(curvature)
    inverse = axes / jnp.maximum(jnp.abs(roots), 0.25)[:, None] @ axes.mT
    step = jnp.einsum("cij,cj->ci", inverse, slope)
    length = (step * slope).sum(1)
    step *= jnp.minimum(1, 2 / jnp.sqrt(length))[:, None]
    scale = jnp.einsum("ijc,cjk->ikc", placement[:, 1:], jnp.linalg.cholesky(inverse))
    centre = jnp.stack(place(placement, list(step.T)))
    unscaled = jnp.abs(roots - 1).max(1) > 0.5
    return jnp.concatenate([centre[:, None], scale], axis=1), length + unscaled

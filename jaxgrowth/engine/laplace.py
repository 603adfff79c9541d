"""The joint Laplace approximation of SAS and TMB, from the same conditional likelihood.

The joint Hessian's determinant is the linear block's times that of the objective profiled over
the linear effects. The profile's derivatives in the few nonlinear effects come from a small
stencil about the mode, which avoids compiling third derivatives of the filter.
"""

import math
from collections.abc import Callable
from functools import cache, partial, reduce
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgrowth.engine.blocks import Block
from jaxgrowth.engine.conditional import LOG_2PI, log_joint, summarise
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.quadrature import (
    Integral,
    Rule,
    adapt,
    conditioning,
    grid_point,
    log_volume,
    make_rule,
    place,
)
from jaxgrowth.engine.runtime import kernel

_STENCIL = 0.05 * np.arange(-2.0, 3.0)  # in posterior SDs


@cache
def mode_rule(tolerance: float) -> Rule:
    """Newton steps to each child's mode, until the squared step in SDs is under `tolerance`."""
    stencil = np.array([_STENCIL, 0 * _STENCIL])
    return make_rule(stencil, stencil, 30, tolerance)


def _derivative_weights(dimensions: int, order: int) -> np.ndarray:
    """Weights `[effect] * order + [node]` that give the derivatives at the stencil's centre."""
    by_order = np.linalg.inv(np.vander(_STENCIL, increasing=True))
    by_order *= np.array([math.factorial(k) for k in range(len(_STENCIL))])[:, None]
    weights = [
        reduce(np.kron, [by_order[axes.count(d)] for d in range(dimensions)])
        for axes in product(range(dimensions), repeat=order)
    ]
    return np.reshape(weights, (dimensions,) * order + (-1,))


def _approximate(dimensions: int, parts: Array) -> tuple[Array, tuple[Array, Array]]:
    """The approximation from `log_joint`'s parts `[node, part, child]`, with slope and curvature.

    It is taken one Newton step on, so that its gradient follows the mode.
    """
    profile, rest = parts[:, 0].T, parts[:, 1].T
    centre = len(parts) // 2
    weights = partial(_derivative_weights, dimensions)
    slope, second, third = (
        jnp.inner(profile - profile[:, [centre]], weights(k)) for k in (1, 2, 3)
    )
    step = jnp.linalg.solve(-second, slope[..., None])[..., 0]
    curvature = -second - jnp.einsum("cijk,ck->cij", third, step)
    value = profile[:, centre] + rest[:, centre] + dimensions * LOG_2PI / 2
    value += ((slope / 2 + jnp.inner(rest, weights(1))) * step).sum(1)
    return value - jnp.linalg.slogdet(curvature)[1] / 2, (slope, -second)


def _newton_placement(placement: Array, slope: Array, curvature: Array) -> tuple[Array, Array]:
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


@kernel
@conditioning
def laplace(layout: Layout, slots: Array, block: Block, rule: Rule, placement: Array) -> Integral:
    """As `integrate`, with `mode_rule`. The placement's centre is the child's mode."""
    rows, one = list(slots), jnp.ones_like(block.length)
    n_shared = layout.n_nonlinear - layout.n_swept

    def stencil(dimensions: int) -> Array:
        return jnp.arange(len(_STENCIL) ** dimensions, dtype=jnp.int32)

    def attempt(used: Array) -> tuple[Array, Array, Array, Array]:
        def swept_node(index: Array) -> tuple[Array, Array]:
            z = grid_point(rule, index, layout.n_swept)[0]
            pass_over = partial(summarise, layout, u=place(used, z), block=block)
            summary, pull_back = jax.vjp(pass_over, rows)

            def noise_node(inner: Array) -> tuple[Array, Array]:
                u = place(used, z + grid_point(rule, inner, n_shared)[0])
                parts, back = jax.vjp(
                    lambda s, p: jnp.stack(log_joint(layout, s, p, u, block.length)), summary, rows
                )

                def gradient(part: Array) -> Array:
                    by_summary, by_slots = back(part[:, None] * one)
                    return jnp.stack(by_slots) + jnp.stack(pull_back(by_summary)[0])

                return parts, lax.map(gradient, jnp.eye(2))

            return lax.map(noise_node, stencil(n_shared))

        results = lax.map(swept_node, stencil(layout.n_swept))
        parts, gradients = (result.reshape(-1, *result.shape[2:]) for result in results)
        approximate: Callable[..., tuple[Array, Any]] = partial(_approximate, layout.n_nonlinear)
        value, back, (slope, curvature) = jax.vjp(approximate, parts, has_aux=True)
        score = (back(one)[0][:, :, None] * gradients).sum((0, 1))
        return value + log_volume(used), score, *_newton_placement(used, slope, curvature)

    return adapt(rule, placement, slots, attempt)

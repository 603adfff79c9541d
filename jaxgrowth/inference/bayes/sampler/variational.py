"""A normal approximation by stochastic variational inference, for very large cohorts."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from jaxgrowth.engine.runtime import kernel
from jaxgrowth.inference.bayes.sampler.target import Normal, Target

STEPS = 200
LEARNING_RATE = 0.03
CHECKS = 50


def _normal(params: tuple[Array, Array]) -> tuple[Array, Array]:
    """Its centre and its Cholesky factor."""
    return params[0], jnp.tril(params[1], -1) + jnp.diag(jnp.exp(jnp.diag(params[1])))


def _loss(params: tuple[Array, Array], noise: Array, slope: Array) -> Array:
    """The engine supplies the log density's `slope` at the draw, from every core or device.

    The parameters reach the loss only through the draw, so an exact fit feels no noise.
    """
    centre, root = _normal(params)
    own_slope = stop_gradient(-jnp.linalg.solve(root.T, noise))
    return (own_slope - slope) @ (centre + root @ noise)


def _adam() -> Any:
    import optax

    # A tiny gradient must give a tiny step, which Adam's default epsilon would undo.
    return optax.adam(optax.cosine_decay_schedule(LEARNING_RATE, STEPS), eps=0.3)


@kernel
def _begin(params: tuple) -> list[Array]:
    """Adam's state, as a plain list, which the cache can describe."""
    return jax.tree.leaves(_adam().init(params))


@kernel
def _update(params: tuple, state: list[Array], noise: Array, slope: Array) -> tuple:
    whole = jax.tree.unflatten(jax.tree.structure((adam := _adam()).init(params)), state)
    step, whole = adam.update(jax.grad(_loss)(params, noise, slope), whole)
    params = jax.tree.map(jnp.add, params, step)
    return params, jax.tree.leaves(whole), _normal(params)


def optimise(
    target: Target, start: Normal, rng: np.random.Generator, tick: Callable[[], None]
) -> Normal:
    """Maximise the evidence lower bound, in coordinates that `start` whitens."""
    state, normal = _begin(params := (0 * start.centre, 0 * start.root)), start
    for _ in range(STEPS):
        noise = rng.standard_normal(len(start.centre))
        value = target.at(normal.centre + normal.root @ noise)
        if np.isfinite(value.log_density):
            params, state, whitened = _update(params, state, noise, value.gradient @ start.root)
            centre, root = jax.device_get(whitened)
            normal = Normal(start.centre + start.root @ centre, start.root @ root)
        tick()
    return normal


def mismatch(target: Target, normal: Normal, points: np.ndarray) -> float:
    """The SD of the log of the posterior's density over the approximation's, at its draws."""
    ratios = target.densities(points) - normal.log_density(points)
    return float(np.std(ratios)) if np.isfinite(ratios).all() else np.inf

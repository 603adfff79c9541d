"""A normal approximation by NumPyro's stochastic variational inference, for very large cohorts."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from jaxgrowth.inference.bayes.sampler.target import Normal, Target

STEPS = 200
LEARNING_RATE = 0.03
CHECKS = 50


def _model(noise: Array, slope: Array) -> None:
    """The log density, as its tangent at the guide's draw, which has the same gradient.

    The engine supplies `slope` from outside, with the blocks spread over every core or device.
    """
    import numpyro
    import numpyro.distributions as dist

    z = numpyro.sample("z", dist.ImproperUniform(dist.constraints.real, (), noise.shape))
    numpyro.factor("density", slope @ z)


def _root(params: dict) -> Array:
    return jnp.tril(params["root"], -1) + jnp.diag(jnp.exp(jnp.diag(params["root"])))


def _guide(noise: Array, slope: Array) -> None:
    """Its parameters reach the loss only through the draw, so an exact fit feels no noise."""
    import numpyro
    import numpyro.distributions as dist

    centre = numpyro.param("centre", np.zeros(noise.shape))
    root = _root({"root": numpyro.param("root", np.zeros(2 * noise.shape))})
    z = centre + root @ noise
    held = dist.MultivariateNormal(stop_gradient(centre), scale_tril=stop_gradient(root))
    numpyro.sample("z", dist.Delta(z, log_density=held.log_prob(z), event_dim=1))


def optimise(
    target: Target, start: Normal, rng: np.random.Generator, tick: Callable[[], None]
) -> Normal:
    """Maximise the evidence lower bound, in coordinates that `start` whitens."""
    import optax
    from numpyro.infer import SVI, Trace_ELBO

    # A tiny gradient must give a tiny step, which Adam's default epsilon would undo.
    adam = optax.adam(optax.cosine_decay_schedule(LEARNING_RATE, STEPS), eps=0.3)
    svi = SVI(_model, _guide, adam, Trace_ELBO())
    zero = np.zeros_like(start.centre)

    def unpacked(state: object) -> tuple[object, tuple[Array, Array]]:
        params = svi.get_params(state)
        return state, (params["centre"], _root(params))

    update = jax.jit(lambda state, noise, slope: unpacked(svi.update(state, noise, slope)[0]))
    state, normal = jax.jit(lambda: svi.init(jax.random.key(0), zero, zero))(), start
    for _ in range(STEPS):
        noise = rng.standard_normal(len(zero))
        value = target.at(normal.centre + normal.root @ noise)
        if np.isfinite(value.log_density):
            state, whitened = update(state, noise, value.gradient @ start.root)
            centre, root = jax.device_get(whitened)
            normal = Normal(start.centre + start.root @ centre, start.root @ root)
        tick()
    return normal


def mismatch(target: Target, normal: Normal, points: np.ndarray) -> float:
    """The SD of the log of the posterior's density over the approximation's, at its draws."""
    ratios = target.densities(points) - normal.log_density(points)
    return float(np.std(ratios)) if np.isfinite(ratios).all() else np.inf

"""An SDE's slice density, which is that of one visit given the last, as the engine's process."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import equinox
import jax.numpy as jnp
from equinox import Module
from jax import Array

from jaxgrowth.engine.runtime import kernel
from jaxgrowth.engine.state_space.matrices import dot
from jaxgrowth.engine.state_space.transition import Process, Transition


class Slice(Module):
    """The transition between two ages, as `SDE.slice` gives it.

    `X(t1)` given `X(t0)` is normal, with the mean `decay X(t0) + columns . linear + offset`.

    Parameters
    ----------
    decay : array
        How much of `X(t0)` remains.
    variance : array
        Of `X(t1)`, for a noise with an SD of 1.
    columns : list of array
        The mean's slope in each linear parameter, in the order that they were declared.
    response : array
        What one more unit of drift would add to the mean, as an input does.
    offset : float or array
        Any part of the mean that no linear parameter multiplies.

    Examples
    --------
    >>> gap = 0.25  # in a random walk with a trend
    >>> jg.Slice(decay=1.0, variance=gap, columns=[gap], response=gap).variance
    0.25
    """

    decay: Array
    variance: Array
    columns: Sequence[Array]
    response: Array
    offset: Any = 0.0


@dataclass(frozen=True)
class Slicer:
    """A model's `slice`. Those with equal keys share their compiled kernels."""

    key: tuple
    shape: tuple[str, ...]
    function: Callable[..., Slice] = field(compare=False)


class Diffusion(Process):
    """The features after time are inputs, which are held from the earlier visit."""

    slicer: Slicer = equinox.field(static=True)

    def step(self, shape: Sequence[Array], before: Array, visit: Array) -> Transition:
        own = self.slicer.function(dict(zip(self.slicer.shape, shape)), before[0], visit[0])
        columns = [*own.columns, *(own.response * value for value in before[1:])]
        return Transition([[own.decay]], [[own.variance]], [columns], [own.offset])


@kernel
def slice_moments(process: Diffusion, log_noise: Array, *arrays: Array) -> tuple[Array, Array]:
    """From `t0, t1, x0`, the noise, the shape and then the linear parameters."""
    t0, t1, x0, noise, *rest = jnp.broadcast_arrays(*arrays)
    count = len(process.slicer.shape)
    step = process.step(rest[:count], t0[None], t1[None])
    mean = step.decay[0][0] * x0 + dot(step.columns[0], rest[count:]) + step.offset[0]
    return mean, step.variance[0][0] * jnp.where(log_noise, jnp.exp(2 * noise * log_noise), noise)

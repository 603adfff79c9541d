"""`dX = (a(t) X + b(t)) dt + g(t) dW` for the user's own functions."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from equinox import field
from jax import Array
from numpy.polynomial import legendre

from jaxgrowth.engine.runtime import settle
from jaxgrowth.errors import ModelError, unknown
from jaxgrowth.models.parameters import Parameter
from jaxgrowth.models.sde.base import SDE, Rough
from jaxgrowth.models.sde.slices import Slice
from jaxgrowth.models.starting_values import Typical

Coefficient = Callable[[Array, Mapping[str, Array]], Array | float]

_NODES, _WEIGHTS = legendre.leggauss(20)
_MEMORY = 27.0  # the process has forgotten what happened this many time constants ago
# Integrates the polynomial through values at the nodes, from each node to the right-hand end.
_TO_END = -legendre.legval(
    _NODES, legendre.legint(np.linalg.inv(legendre.legvander(_NODES, len(_NODES) - 1)), lbnd=1)
).T


class _Parameters(dict):
    def __missing__(self, name: str) -> Array:
        raise ModelError(unknown("parameter", name, self))


class LinearSDE(SDE):
    """An SDE from your own functions: `dX = (a(t) X + b(t)) dt + g(t) dW`.

    Parameters in which `b` alone is linear, and one that is the log of `g`'s scale, are found and
    are cheap to make random. One whose sign decides that of `a` is the rate of reversion: as in the
    built-in models, only children who revert are predicted and simulated.

    Parameters
    ----------
    a, b, g : function
        JAX functions of `(t, p)`, where `p[name]` is a parameter. They must broadcast, and be
        smooth between visits: each gap is integrated on 20 Gauss-Legendre nodes.
    parameters : dict
        A plausible value for each name, from which fitting starts.
    covariates : dict, optional
        By parameter, a formula in columns that describe a child. The intercept is implied.
    random : list of str, optional
        The parameters with a normal effect for each child. The default is the first linear one.
    correlated : bool, default False
        Whether a child's random effects are correlated.
    inputs : str, optional
        A formula of time-varying terms that add to the drift. Each is held at its value from the
        earlier visit.
    measurement_error : {"auto", "robust", True, False}
        True is a normal error, and "robust" adds outliers to it. "auto" is "robust" wherever the
        visits can identify an error.
    first_visit : {"auto", "model", "given", "condition"}
        "model" treats it like any other. "given" suits children who were enrolled because of their
        first value, and "auto" chooses it where first values are plainly cut off. "condition" is
        the paper's rule, under which it is a constant.
    time_scale : float, default 365.25
        The days in one unit of model time `t`, which is therefore years by default.
    noise, declared
        Inherited from `SDE`. Leave them out.

    Examples
    --------
    >>> import jax.numpy as jnp
    >>> seasonal = jg.LinearSDE(
    ...     a=lambda t, p: -p["rate"],
    ...     b=lambda t, p: p["rate"] * p["level"] + p["swing"] * jnp.sin(2 * jnp.pi * t),
    ...     g=lambda t, p: jnp.exp(p["log_sigma"]),
    ...     parameters={"rate": 10, "level": 0, "swing": 0, "log_sigma": 1},
    ... )
    >>> seasonal.random
    ('level',)
    """

    a: Coefficient
    b: Coefficient
    g: Coefficient
    parameters: Mapping[str, float] = field(default_factory=dict)

    guesses_from_data = False

    def __post_init__(self) -> None:
        if not isinstance(self.parameters, Mapping):
            raise ModelError("parameters maps each name to a plausible value, as in {'k': -5.0}.")
        self.parameters = {name: float(value) for name, value in self.parameters.items()}
        super().__post_init__()

    @property
    def own_options(self) -> dict[str, Any]:
        """Starting values change no kernel."""
        return {k: value for k, value in super().own_options.items() if k != "parameters"}

    def declare(self) -> list[Parameter]:
        values = tuple(self.parameters.items())
        return _find_roles((self.a, self.b, self.g), values, self.time_scale)

    def slice(self, p: Mapping[str, Array], t0: Array, t1: Array) -> Slice:
        base = _Parameters(dict.fromkeys(self.parameters, jnp.zeros(())) | dict(p))
        nodes = _NODES.reshape(-1, *[1] * t0.ndim)

        def integral(values: Array, half: Array) -> Array:
            return half * sum(w * v for w, v in zip(_WEIGHTS, settle(values)))

        half = (t1 - t0) / 2
        whole = t1 + half * (nodes - 1)
        rate = self.a(whole, base)
        constant = jnp.ndim(rate) < whole.ndim
        exponent = 2 * half * rate if constant else integral(jnp.asarray(rate), half)
        # Under strong reversion only the end of a long gap counts, so the nodes go there.
        pull = -(self.a(t1, base) + 0 * t1) * 2 * half
        half *= jax.lax.stop_gradient(_MEMORY / jnp.maximum(jnp.minimum(pull, -exponent), _MEMORY))
        s = t1 + half * (nodes - 1)
        rate = self.a(s, base)
        to_end = rate * (1 - nodes) if constant else jnp.tensordot(_TO_END, rate, 1)
        kernel = jnp.exp(half * to_end)

        offset = self.b(s, base)
        units = [self.b(s, _Parameters(base | {k: jnp.ones(())})) for k in self.named("linear")]
        return Slice(
            jnp.exp(exponent),
            integral((kernel * self.g(s, base)) ** 2, half),
            [integral(kernel * (unit - offset), half) for unit in units],
            integral(kernel, half),
            integral(kernel * offset, half),
        )

    def typical(self, rough: Rough) -> dict[str, Typical]:
        scales = {name: 0.25 * (abs(value) or 1) for name, value in self.parameters.items()}
        for name, column in zip(self.named("linear"), self.drift_basis(rough.t)):
            scales[name] = rough.rate * rough.level_sd / (np.sqrt(np.mean(column**2)) or 1)
        scales |= dict.fromkeys(self.named("noise"), 0.2)
        return {name: Typical(value, scales[name]) for name, value in self.parameters.items()}

    def drift_basis(self, t: np.ndarray) -> np.ndarray:
        linear = self.named("linear")
        # Off the starting values, where a shape parameter of zero might hide a difference.
        base = {k: 0.0 if k in linear else v or 0.1 for k, v in self.parameters.items()}
        (offset,) = _evaluate((self.b,), t, base)
        return np.array([_evaluate((self.b,), t, base | {k: 1.0})[0] - offset for k in linear])

    def describe(self) -> str:
        return "User-defined SDE"


def _evaluate(functions: tuple, t: np.ndarray, values: Mapping[str, Any]) -> list[np.ndarray]:
    with jax.enable_x64(True):
        p = _Parameters({name: jnp.asarray(v + 0 * t) for name, v in values.items()})
        return [np.asarray(f(jnp.asarray(t), p)) + 0 * t for f in functions]


@lru_cache(64)
def _find_roles(functions: tuple, values: tuple, time_scale: float) -> list[Parameter]:
    """Functions declare nothing, so each parameter's role is found at scattered points."""
    parameters = dict(values)
    rng = np.random.default_rng(0)
    t = np.geomspace(1, 7000, 96) / time_scale
    point = {
        name: value + rng.uniform(0.02, 0.2, len(t)) * (abs(value) or 1)
        for name, value in parameters.items()
    }
    here = _evaluate(functions, t, point)

    def same(x: np.ndarray, y: np.ndarray) -> bool:
        return np.allclose(x, y, rtol=1e-9, atol=0, equal_nan=True)

    def is_linear(names: list[str]) -> bool:
        base = point | dict.fromkeys(names, 0.0)
        a, offset, g = _evaluate(functions, t, base)
        if not (same(a, here[0]) and same(g, here[2])):
            return False
        far = {name: rng.normal(size=len(t)) * 30 * point[name] for name in names}
        parts = [(_evaluate(functions, t, base | {k: 1.0})[1] - offset) * far[k] for k in names]
        error = _evaluate(functions, t, base | far)[1] - offset - sum(parts)
        return not np.any(~(np.abs(error) <= 1e-9 * sum(map(np.abs, [offset, *parts]))))

    linear: list[str] = []
    noise = None
    for name in parameters:
        a, b, g = _evaluate(functions, t, point | {name: 0.0})
        scales = same(a, here[0]) and same(b, here[1]) and same(g * np.exp(point[name]), here[2])
        if scales and noise is None:
            noise = name
        elif is_linear([*linear, name]):
            linear.append(name)
    found = {name: Parameter(name, "linear" if name in linear else "shape") for name in parameters}
    if noise is not None:
        found[noise] = Parameter(noise, "noise", "log")
    for name in (name for name, parameter in found.items() if parameter.role == "shape"):
        mirrored = _evaluate(functions, t, point | {name: -point[name]})[0]
        factor = np.array([-here[0], mirrored]) / point[name]
        if (factor > 0).all() or (factor < 0).all():
            role = "rate" if same(factor, factor[0, 0]) else "shape"
            support = "positive" if factor[0, 0] > 0 else "negative"
            found[name] = Parameter(name, role, "identity", support, float(f"{factor[0, 0]:.12g}"))
            break
    return list(found.values())

"""`dX = (a(t) X + b(t)) dt + g(t) dW` for the user's own functions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import legendre

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.layout import Transition
from jaxgrowth.engine.runtime import settle
from jaxgrowth.errors import ModelError, unknown
from jaxgrowth.models.polynomial import typical_polynomial
from jaxgrowth.models.sde import SDE, Dynamics, Roles, Typical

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


@dataclass(frozen=True)
class NumericalDynamics(Dynamics):
    a: Coefficient
    b: Coefficient
    g: Coefficient
    roles: Roles

    def slice(self, shape: Sequence[Array], t0: Array, t1: Array) -> tuple[Transition, Array]:
        base = _Parameters(dict.fromkeys(self.roles.shown, jnp.zeros(())))
        base.update(zip(self.roles.shape, shape))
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
        units = [self.b(s, _Parameters(base | {k: jnp.ones(())})) for k in self.roles.linear]
        transition = Transition(
            jnp.exp(exponent),
            [integral(kernel * (unit - offset), half) for unit in units],
            integral((kernel * self.g(s, base)) ** 2, half),
            integral(kernel * offset, half),
        )
        return transition, integral(kernel, half)


@dataclass(frozen=True)
class LinearSDE(SDE):
    """An SDE from JAX functions `a(t, p)`, `b(t, p)` and `g(t, p)`, where `p[name]` is a parameter.

    `parameters` gives each name a plausible value, from which fitting starts. The functions must
    broadcast, and be smooth between visits: each gap is integrated on 20 Gauss-Legendre nodes.
    Parameters in which `b` alone is linear, and one that is the log of `g`'s scale, are found and
    are cheap to make random. One whose sign decides that of `a` is the rate of reversion: as in the
    built-in models, only children who revert are predicted and simulated. The other options are
    described in `SDE`.
    """

    a: Coefficient
    b: Coefficient
    g: Coefficient
    parameters: Mapping[str, float] = field(default_factory=dict)
    stored_roles: Sequence[Any] = field(default=(), kw_only=True, repr=False, compare=False)
    """Set by `load`, where a saved fit's roles are not found from the functions."""

    def __post_init__(self) -> None:
        if not isinstance(self.parameters, Mapping):
            raise ModelError("parameters maps each name to a plausible value, as in {'k': -5.0}.")
        if reserved := {"start", "measurement_sd", "input", ""} & set(self.parameters):
            raise ModelError(f"The name {reserved.pop()!r} is taken. Choose another.")
        if self.noise != "log_sigma":
            raise ModelError("A LinearSDE's noise is whatever its function g says.")
        object.__setattr__(self, "parameters", {k: float(v) for k, v in self.parameters.items()})
        super().__post_init__()

    def roles(self) -> Roles:
        if not self.stored_roles:
            return self._roles
        shape, noise, linear, shown, *rate = self.stored_roles  # format 1 holds no rate
        return Roles(tuple(shape), noise, tuple(linear), tuple(shown), *rate)

    @cached_property
    def _roles(self) -> Roles:
        """Find each parameter's role by trying the functions at scattered points."""
        rng = np.random.default_rng(0)
        t = np.geomspace(1, 7000, 96) / self.time_scale
        point = {
            name: value + rng.uniform(0.02, 0.2, len(t)) * (abs(value) or 1)
            for name, value in self.parameters.items()
        }
        here = self._evaluate(t, point)

        def same(x: np.ndarray, y: np.ndarray) -> bool:
            return np.allclose(x, y, rtol=1e-9, atol=0, equal_nan=True)

        def is_linear(names: list[str]) -> bool:
            base = point | dict.fromkeys(names, 0.0)
            a, offset, g = self._evaluate(t, base)
            if not (same(a, here[0]) and same(g, here[2])):
                return False
            far = {name: rng.normal(size=len(t)) * 30 * point[name] for name in names}
            parts = [(self._evaluate(t, base | {k: 1.0})[1] - offset) * far[k] for k in names]
            error = self._evaluate(t, base | far)[1] - offset - sum(parts)
            return not np.any(~(np.abs(error) <= 1e-9 * sum(map(np.abs, [offset, *parts]))))

        linear: list[str] = []
        noise = None
        for name in self.parameters:
            a, b, g = self._evaluate(t, point | {name: 0.0})
            scales = (
                same(a, here[0]) and same(b, here[1]) and same(g * np.exp(point[name]), here[2])
            )
            if scales and noise is None:
                noise = name
            elif is_linear([*linear, name]):
                linear.append(name)
        shape = tuple(name for name in self.parameters if name != noise and name not in linear)
        roles = Roles(shape, noise, tuple(linear), tuple(self.parameters))
        for name in shape:
            values = np.array([point[name], -point[name]])
            factor = -np.array([here[0], self._evaluate(t, point | {name: values[1]})[0]]) / values
            if (factor > 0).all() or (factor < 0).all():
                constant = same(factor, factor[0, 0])
                return roles._replace(
                    shape=(name, *(other for other in shape if other != name)),
                    rate_factor=float(factor[0, 0] if constant else np.sign(factor[0, 0])),
                    constant_rate=constant,
                )
        return roles

    def _evaluate(self, t: np.ndarray, values: Mapping[str, Any]) -> list[np.ndarray]:
        with jax.enable_x64(True):
            p = _Parameters({name: jnp.asarray(v + 0 * t) for name, v in values.items()})
            return [np.asarray(f(jnp.asarray(t), p)) + 0 * t for f in (self.a, self.b, self.g)]

    def dynamics(self) -> Dynamics:
        return NumericalDynamics(self.a, self.b, self.g, self.roles())

    def typical(self, cohort: Cohort, t: np.ndarray) -> dict[str, Typical]:
        drift = typical_polynomial(cohort, t, 0)["input"]._replace(rate_power=0)
        typical = {k: Typical(v, 0.25 * (abs(v) or 1)) for k, v in self.parameters.items()}
        for name, column in zip(self.roles().linear, self.drift_basis(t)):
            size = np.sqrt(np.mean(column**2)) or 1
            typical[name] = Typical(self.parameters[name], 2 * drift.scale / size)
        if noise := self.roles().noise:
            typical[noise] = Typical(self.parameters[noise], 0.2)
        return typical | {"input": drift}

    def drift_basis(self, t: np.ndarray) -> np.ndarray:
        linear = self.roles().linear
        # Off the starting values, where a shape parameter of zero might hide a difference.
        base = {k: 0.0 if k in linear else v or 0.1 for k, v in self.parameters.items()}
        offset = self._evaluate(t, base)[1]
        return np.array([self._evaluate(t, base | {name: 1.0})[1] - offset for name in linear])

    def describe(self) -> str:
        return "User-defined SDE"

    def equation(self) -> str:
        return f"dX = (a(t) X + b(t){' + inputs' if self.inputs else ''}) dt + g(t) dW"


def _not_saved(t: Array, p: Mapping[str, Array]) -> Array:
    raise ModelError("A LinearSDE's functions are not saved. Use load(path, model=your_model).")


@dataclass(frozen=True)
class StoredSDE(LinearSDE):
    """A LinearSDE as a file holds it: enough to show a fit, but not to compute from it."""

    a: Coefficient = field(default=_not_saved, repr=False)
    b: Coefficient = field(default=_not_saved, repr=False)
    g: Coefficient = field(default=_not_saved, repr=False)

    def with_functions(self, given: object) -> LinearSDE:
        """This model, with the functions of `given`."""
        stored = self.roles()
        if not isinstance(given, LinearSDE) or _unordered(given.roles()) != _unordered(stored):
            raise ModelError(
                "`model` does not have the parameters of the LinearSDE that was saved."
            )
        options = {f.name: getattr(self, f.name) for f in fields(self)}
        model = replace(given, **{k: v for k, v in options.items() if not callable(v)})
        # Format 1 did not put the rate first, and the estimates follow the effects' order.
        now, then = (
            [k for k in r.shape if k in (self.random or ())] for r in (given.roles(), stored)
        )
        return replace(model, stored_roles=()) if now == then else model


def _unordered(roles: Roles) -> tuple:
    return set(roles.shape), roles.noise, roles.linear, roles.shown

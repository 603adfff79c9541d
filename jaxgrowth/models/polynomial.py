"""`dX = (a1 X + a2 + a3 t + a4 t² + ...) dt + sigma (1 + g1 t + g2 t² + ...) dW`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import polynomial

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.conditional import total
from jaxgrowth.engine.layout import Transition
from jaxgrowth.engine.moments import decayed_powers
from jaxgrowth.errors import ModelError
from jaxgrowth.models.base import rough_moments
from jaxgrowth.models.sde import SDE, Dynamics, Roles, Typical

MAX_DEGREE = 12
_ORDERS = ("Constant-drift", "Linear", "Quadratic", "Cubic", "Quartic")


@dataclass(frozen=True)
class PolynomialDynamics(Dynamics):
    degree: int

    def slice(self, shape: Sequence[Array], t0: Array, t1: Array) -> tuple[Transition, Array]:
        a1, *diffusion = shape
        decay, columns = decayed_powers(a1, t0, t1, self.degree)
        variance = columns[0] * (1 + decay) / 2
        if diffusion:
            _, powers = decayed_powers(2 * a1, t0, t1, 2 * len(diffusion))
            g = list(enumerate([jnp.ones(()), *diffusion]))
            variance = total(gi * gj * powers[i + j] for i, gi in g for j, gj in g)
        return Transition(decay, columns, variance), columns[0]


def typical_polynomial(cohort: Cohort, t: np.ndarray, degree: int) -> dict[str, Typical]:
    """Starting values under which the process reverts to the cohort's pooled polynomial."""
    moments = rough_moments(cohort, polynomial.polyvander(t, degree).T)
    gaps = np.delete(np.diff(t), cohort.last[:-1])
    rate = -np.log(moments.correlation) / np.median(gaps)
    path = moments.coefficients
    drift = rate * path + np.append(path[1:] * np.arange(1, degree + 1), 0)
    level, span = rate * moments.between_sd, np.abs(t).max()
    typical = {
        "a1": Typical(-rate, 0.25 * rate, 1),
        "log_sigma": Typical(np.log(2 * rate * moments.within_sd**2) / 2, 0.2, 0.5),
        "input": Typical(0, level / 2, 1),
    }
    for k, value in enumerate(drift):
        typical[f"a{k + 2}"] = Typical(value, level / span**k, 1)
    return typical


def _power(k: int) -> str:
    return ["", " t"][k] if k < 2 else f" t^{k}"


@dataclass(frozen=True)
class PolynomialSDE(SDE):
    """Reversion at the rate `-a1` toward a path that is a polynomial in age.

    `degree` is that of the drift's polynomial, and `diffusion_degree` that of the noise's.
    The other options are described in `SDE`.
    """

    degree: int
    diffusion_degree: int = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        for name in ("degree", "diffusion_degree"):
            value = getattr(self, name)
            if value not in range(MAX_DEGREE + 1):
                raise ModelError(f"{name} is a whole number from 0 to {MAX_DEGREE}, not {value!r}.")
            object.__setattr__(self, name, int(value))
        super().__post_init__()

    def roles(self) -> Roles:
        linear = tuple(f"a{k + 2}" for k in range(self.degree + 1))
        diffusion = tuple(f"g{k + 1}" for k in range(self.diffusion_degree))
        shown = ("a1", *linear, self.noise, *diffusion)
        return Roles(("a1", *diffusion), self.noise, linear, shown, rate_factor=-1.0)

    def dynamics(self) -> Dynamics:
        return PolynomialDynamics(self.degree)

    def typical(self, cohort: Cohort, t: np.ndarray) -> dict[str, Typical]:
        span, powers = np.abs(t).max(), range(1, self.diffusion_degree + 1)
        diffusion = {f"g{k}": Typical(0, 0.2 / span**k) for k in powers}
        return typical_polynomial(cohort, t, self.degree) | diffusion

    def drift_basis(self, t: np.ndarray) -> np.ndarray:
        return polynomial.polyvander(t, self.degree).T

    def describe(self) -> str:
        order = _ORDERS[self.degree] if self.degree < len(_ORDERS) else f"Degree-{self.degree}"
        return f"{order} SDE"

    def equation(self) -> str:
        drift = " + ".join(f"a{k + 2}{_power(k)}" for k in range(self.degree + 1))
        g = "".join(f" + g{k}{_power(k)}" for k in range(1, self.diffusion_degree + 1))
        inputs = " + inputs" if self.inputs else ""
        return f"dX = (a1 X + {drift}{inputs}) dt + sigma{f' (1{g})' if g else ''} dW"

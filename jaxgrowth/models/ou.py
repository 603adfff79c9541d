"""The Ornstein-Uhlenbeck process, `dX = alpha (beta - X) dt + sigma dW`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jax import Array

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.layout import Transition
from jaxgrowth.models.polynomial import PolynomialDynamics, typical_polynomial
from jaxgrowth.models.sde import SDE, Dynamics, Roles, Typical


@dataclass(frozen=True)
class OUDynamics(Dynamics):
    def slice(self, shape: Sequence[Array], t0: Array, t1: Array) -> tuple[Transition, Array]:
        (alpha,) = shape
        step, response = PolynomialDynamics(0).slice([-alpha], t0, t1)
        return step._replace(columns=[alpha * response]), response


@dataclass(frozen=True, kw_only=True)
class OU(SDE):
    """Reversion at the rate `alpha` toward the constant level `beta`. See `SDE` for the options."""

    def roles(self) -> Roles:
        return Roles(
            ("alpha",), self.noise, ("beta",), ("alpha", "beta", self.noise), rate_factor=1.0
        )

    def dynamics(self) -> Dynamics:
        return OUDynamics()

    def typical(self, cohort: Cohort, t: np.ndarray) -> dict[str, Typical]:
        typical = typical_polynomial(cohort, t, 0)
        alpha, level = typical["a1"]._replace(mean=-typical["a1"].mean), typical["a2"]
        beta = Typical(level.mean / alpha.mean, level.scale / alpha.mean)
        return typical | {"alpha": alpha, "beta": beta}

    def drift_basis(self, t: np.ndarray) -> np.ndarray:
        return np.ones((1, len(t)))

    def describe(self) -> str:
        return "OU process"

    def equation(self) -> str:
        drift = "(alpha (beta - X) + inputs)" if self.inputs else "alpha (beta - X)"
        return f"dX = {drift} dt + sigma dW"

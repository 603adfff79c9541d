"""The Ornstein-Uhlenbeck process, `dX = alpha (beta - X) dt + sigma dW`."""

from collections.abc import Mapping
from typing import ClassVar

from jax import Array

from jaxgrowth.engine.state_space.exponential import decayed_powers
from jaxgrowth.models.parameters import Parameter
from jaxgrowth.models.sde.base import SDE, Rough
from jaxgrowth.models.sde.polynomial import PolynomialSDE
from jaxgrowth.models.sde.slices import Slice
from jaxgrowth.models.starting_values import Typical


class OU(SDE):
    """Reversion at the rate `alpha` toward the constant level `beta`. See `SDE` for the options."""

    glosses: ClassVar[Mapping[str, str]] = {"beta": "the level to which a child reverts"}

    def declare(self) -> list[Parameter]:
        rate = Parameter("alpha", "rate", support="positive")
        return [rate, Parameter("beta", "linear"), self.usual_noise]

    def slice(self, p: Mapping[str, Array], t0: Array, t1: Array) -> Slice:
        decay, (response,) = decayed_powers(-p["alpha"], t0, t1, 0)
        return Slice(decay, response * (1 + decay) / 2, [p["alpha"] * response], response)

    def typical(self, rough: Rough) -> dict[str, Typical]:
        return {"beta": Typical(rough.path[0], rough.level_sd)}

    def family(self, mixed: bool) -> tuple[object, Mapping[str, str]]:
        if mixed and "alpha" not in [*self.covariates, *(self.random or ())]:
            # With one rate for everyone, the level only rescales the drift's constant.
            return PolynomialSDE, {"alpha": "a1", "beta": "a2"}
        return OU, {}

    def describe(self) -> str:
        return "OU process"

    def equation(self) -> str:
        drift = "(alpha (beta - X) + inputs)" if self.inputs else "alpha (beta - X)"
        return f"dX = {drift} dt + sigma dW"

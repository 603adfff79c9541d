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
    """The Ornstein-Uhlenbeck process: `dX = alpha (beta - X) dt + exp(log_sigma) dW`.

    A child reverts at the rate `alpha` toward the constant level `beta`.

    Parameters
    ----------
    covariates : dict, optional
        By parameter, a formula in columns that describe a child, as in `{"beta": "site + sex"}`.
        The intercept is implied.
    random : list of str, optional
        The parameters with a normal effect for each child. The default is `["beta"]`.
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
    noise : {"log_sigma", "sigma2"}
        Whether covariates and a random effect act on the log of the noise's SD or, as in the paper,
        on its variance. A random "sigma2" needs `integration="laplace"`.
    time_scale : float, default 365.25
        The days in one unit of model time `t`, which is therefore years by default.
    declared : tuple
        Set by `load`. Leave it out.

    Examples
    --------
    >>> model = jg.OU(first_visit="condition", measurement_error=False)
    >>> cohort = jg.datasets.two_site(60)
    >>> jg.fit(model, cohort).params.round(1)
    alpha        10.5
    beta          0.6
    log_sigma     1.1
    sd(beta)      1.2
    Name: estimate, dtype: float64
    """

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

"""`dX = (a1 X + a2 + a3 t + a4 t² + ...) dt + sigma (1 + g1 t + g2 t² + ...) dW`."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from equinox import field
from jax import Array

from jaxgrowth.engine.state_space.exponential import decayed_powers
from jaxgrowth.engine.state_space.matrices import total
from jaxgrowth.errors import ModelError
from jaxgrowth.models.parameters import Parameter
from jaxgrowth.models.sde.base import SDE, Rough
from jaxgrowth.models.sde.slices import Slice
from jaxgrowth.models.starting_values import Typical

MAX_DEGREE = 12
_ORDERS = ("Constant-drift", "Linear", "Quadratic", "Cubic", "Quartic")


def _power(k: int) -> str:
    return ["", " t"][k] if k < 2 else f" t^{k}"


class PolynomialSDE(SDE):
    """The paper's SDE: `dX = (a1 X + a2 + a3 t + a4 t² + ...) dt + exp(log_sigma) dW`.

    A child reverts at the rate `-a1` toward a path that is a polynomial in age.

    Parameters
    ----------
    degree : int
        Of the drift's polynomial, from 0 to 12. The paper's is 3.
    diffusion_degree : int, default 0
        Of a polynomial `1 + g1 t + ...` that multiplies the noise.
    covariates : dict, optional
        By parameter, a formula in columns that describe a child, as in
        `{"a1": "site", "a2": "sex + birthwt"}`. The intercept is implied.
    random : list of str, optional
        The parameters with a normal effect for each child. The default is `["a2"]`.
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
    >>> print(jg.PolynomialSDE(2, random=["a1", "a2"]).equation())
    dX = (a1 X + a2 + a3 t + a4 t^2) dt + sigma dW
    """

    degree: int
    diffusion_degree: int = field(default=0, kw_only=True)

    glosses: ClassVar[Mapping[str, str]] = {
        "a1": "minus the speed at which a deviation fades",
        "a2": "the drift's constant (not a level: that is about a2 / -a1)",
        **{f"a{k + 3}": "the drift's change with age" for k in range(MAX_DEGREE)},
        **{f"g{k + 1}": "the noise's change with age" for k in range(MAX_DEGREE)},
    }

    def __post_init__(self) -> None:
        for name in ("degree", "diffusion_degree"):
            value = getattr(self, name)
            if value not in range(MAX_DEGREE + 1):
                raise ModelError(f"{name} is a whole number from 0 to {MAX_DEGREE}, not {value!r}.")
            setattr(self, name, int(value))
        super().__post_init__()

    def declare(self) -> list[Parameter]:
        return [
            Parameter("a1", "rate", support="negative", factor=-1.0),
            *(Parameter(f"a{k + 2}", "linear") for k in range(self.degree + 1)),
            self.usual_noise,
            *(Parameter(f"g{k + 1}", "shape") for k in range(self.diffusion_degree)),
        ]

    def slice(self, p: Mapping[str, Array], t0: Array, t1: Array) -> Slice:
        a1, *diffusion = p.values()
        decay, columns = decayed_powers(a1, t0, t1, self.degree)
        variance = columns[0] * (1 + decay) / 2
        if diffusion:
            _, powers = decayed_powers(2 * a1, t0, t1, 2 * len(diffusion))
            g: list = list(enumerate([1.0, *diffusion]))
            variance = total(gi * gj * powers[i + j] for i, gi in g for j, gj in g)
        return Slice(decay, variance, columns, columns[0])

    @property
    def trend_degree(self) -> int:
        return self.degree

    def typical(self, rough: Rough) -> dict[str, Typical]:
        """Values under which the process reverts to the cohort's pooled polynomial."""
        span, path, level = np.abs(rough.t).max(), rough.path, rough.rate * rough.level_sd
        drift = rough.rate * path + np.append(path[1:] * np.arange(1, len(path)), 0)
        about = float(f"{span:.2g}")  # since a saved posterior shows its priors
        noise = {f"g{k}": Typical(0, 0.2 / about**k) for k in range(1, self.diffusion_degree + 1)}
        return noise | {f"a{k + 2}": Typical(x, level / span**k, 1) for k, x in enumerate(drift)}

    def family(self, mixed: bool) -> tuple[object, Mapping[str, str]]:
        return PolynomialSDE, {}

    def describe(self) -> str:
        order = _ORDERS[self.degree] if self.degree < len(_ORDERS) else f"Degree-{self.degree}"
        return f"{order} SDE"

    def equation(self) -> str:
        drift = " + ".join(f"a{k + 2}{_power(k)}" for k in range(self.degree + 1))
        g = "".join(f" + g{k}{_power(k)}" for k in range(1, self.diffusion_degree + 1))
        inputs = " + inputs" if self.inputs else ""
        return f"dX = (a1 X + {drift}{inputs}) dt + sigma{f' (1{g})' if g else ''} dW"

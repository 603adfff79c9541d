"""What the SDEs `dX = (a(t) X + b(t)) dt + g(t) dW` share: effects, inputs, error and start."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.layout import Layout, Transition
from jaxgrowth.errors import DataError, ModelError, listing, require_choice, unknown
from jaxgrowth.models.base import (
    Encoded,
    Encodings,
    Guess,
    Model,
    Structure,
    Term,
    free_entries,
    typical_jump,
)
from jaxgrowth.models.first_visit import is_of_start
from jaxgrowth.models.formulas import encode, variables


class Dynamics:
    """A Process for an SDE. Subclasses give the slice moments; the inputs are added here."""

    def slice(self, shape: Sequence[Array], t0: Array, t1: Array) -> tuple[Transition, Array]:
        """The transition, and the response to one more unit of `b`."""
        raise NotImplementedError

    def step(self, shape: Sequence[Array], before: Array, visit: Array) -> Transition:
        transition, response = self.slice(shape, before[0], visit[0])
        inputs = [response * value for value in before[1:]]
        return transition._replace(columns=[*transition.columns, *inputs])

    enter = step


class Roles(NamedTuple):
    """An SDE's own parameters, by how the transition depends on them."""

    shape: tuple[str, ...]
    noise: str | None
    """The parameter that only scales the variance."""
    linear: tuple[str, ...]
    shown: tuple[str, ...]
    """All of them, in the order that they are shown."""
    rate_factor: float = 0.0
    """This times the first of `shape` is the rate of reversion, or it is 0 if there is none."""
    constant_rate: bool = True
    """If not, the rate changes with age or with other parameters, and only its sign is known."""


class Typical(NamedTuple):
    """A starting value, its scale, and the power of the reversion rate that it follows."""

    mean: float
    scale: float
    rate_power: float = 0.0


@dataclass(frozen=True, kw_only=True)
class SDE(Model):
    """The options that every SDE takes."""

    covariates: Mapping[str, str] = field(default_factory=dict)
    """A formula in child-level columns, by parameter. The intercept is implied."""
    random: Sequence[str] | None = None
    """The parameters with a normal effect for each child. The default is the level."""
    correlated: bool = False
    measurement_error: bool | str = "auto"
    inputs: str | None = None
    """A formula of time-varying terms added to `b`, held at their values from the earlier visit."""
    noise: str = "log_sigma"
    """Or "sigma2": covariates and the random effect then act on the variance itself."""

    has_slice_density = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("first_visit", self.first_visit, ["auto", "model", "given", "condition"])
        require_choice("noise", self.noise, ["log_sigma", "sigma2"])
        require_choice("correlated", self.correlated, [True, False])
        if not isinstance(self.covariates, Mapping):
            raise ModelError("covariates maps parameters to formulas, as in {'a2': 'site'}.")
        random = [self.random] if isinstance(self.random, str) else self.random
        random = self.roles().linear[:1] if random is None else random
        object.__setattr__(self, "random", tuple(dict.fromkeys(random)))
        formulas = {
            k: v if isinstance(v, str) else " + ".join(v) for k, v in self.covariates.items()
        }
        object.__setattr__(self, "covariates", formulas)
        for name in [*self.covariates, *random]:
            if not (self.inputs and name.startswith("input:")):
                self._require_parameter(name, self._own_names(()))
        if "t" in self.child_columns():
            raise ModelError("Time cannot be a covariate. Raise the degree, or put it in `inputs`.")
        self.visit_columns()

    @abstractmethod
    def roles(self) -> Roles:
        """The SDE's own parameters."""

    @abstractmethod
    def dynamics(self) -> Dynamics:
        """Its transition."""

    @abstractmethod
    def typical(self, cohort: Cohort, t: np.ndarray) -> dict[str, Typical]:
        """Starting values for its own parameters, and under "input" the scale of `b`."""

    @abstractmethod
    def drift_basis(self, t: np.ndarray) -> np.ndarray:
        """`b`'s derivative in each of its own linear parameters."""

    def reversion(self, parameters: Mapping[str, Any]) -> Any:
        """The rate at which a child with these parameters reverts, if that is a constant."""
        roles = self.roles()
        known = roles.rate_factor and roles.constant_rate
        return roles.rate_factor * parameters[roles.shape[0]] if known else None

    @property
    def rate_sign(self) -> float:
        return float(np.sign(self.roles().rate_factor))

    @property
    def holds_inputs(self) -> bool:
        return bool(self.inputs)

    @property
    def has_exact_likelihood(self) -> bool:
        return "sigma2" not in (self.random or ())

    def lacks_start(self, labels: Iterable[str]) -> bool:
        return not any(map(is_of_start, [*labels, *self.covariates, *(self.random or ())]))

    def transition(
        self, params: Mapping[str, Any], t0: Any, t1: Any, x0: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of `X(t1)` given `X(t0) = x0`, in model time, with no inputs.

        `params` holds one child's parameters by name. Arguments broadcast, and JAX can
        differentiate the result.
        """
        roles = self.roles()
        if missing := [name for name in roles.shown if name not in params]:
            raise ModelError(f"These parameters have no value: {listing(missing)}.")
        with jax.enable_x64(True):
            values = {name: params[name] for name in roles.shown}
            given = jax.tree.map(
                lambda x: jnp.asarray(x if isinstance(x, Array) else np.asarray(x), float),
                (values, t0, t1, x0),
                is_leaf=lambda x: isinstance(x, list),
            )
            moments = _slice_moments(self.dynamics(), roles, self.noise, *given)
        traced = isinstance(moments[0], jax.core.Tracer)
        return moments if traced else (np.asarray(moments[0])[()], np.asarray(moments[1])[()])

    def child_columns(self) -> list[str]:
        return sorted({name for formula in self.covariates.values() for name in variables(formula)})

    def visit_columns(self) -> list[str]:
        return [name for name in variables(self.inputs) if name != "t"] if self.inputs else []

    def formulas(self) -> dict[str, str]:
        """Each parameter's covariates. Unless told otherwise, the start takes all of them."""
        formulas = dict(self.covariates)
        if self.first_visit_rule.whole and formulas:
            distinct = list(dict.fromkeys(formulas.values()))
            formulas.setdefault("start", " + ".join(distinct))
        return formulas

    def encode(self, cohort: Cohort, known: Encodings) -> Encoded:
        encodings, covariates = {}, [np.ones((1, cohort.n_children))]
        children = self._child_frame(cohort)
        for formula in dict.fromkeys(self.formulas().values()):
            encodings[formula], matrix = encode(formula, children, known.get(formula))
            if encodings[formula].columns[:1] != ("Intercept",):
                raise ModelError(f"The formula {formula!r} may not remove the implied intercept.")
            covariates.append(matrix[1:])
        features = [cohort.days / self.time_scale]
        if self.inputs:
            frame = self.visit_frame(cohort)
            encodings[_INPUTS], matrix = encode(self.inputs, frame, known.get(_INPUTS))
            features += [x for x, c in zip(matrix, encodings[_INPUTS].columns) if c != "Intercept"]
        return Encoded(encodings, np.concatenate(covariates), features)

    def structure(self, encodings: Encodings) -> Structure:
        roles, measured = self.roles(), self.measurement_error is True
        has_start = self.first_visit_rule.whole
        columns = encodings[_INPUTS].columns if self.inputs else ()
        inputs = [f"input:{column}" for column in columns if column != "Intercept"]
        names = [*roles.shape, roles.noise or "", *["measurement_sd"] * measured]
        names += [*roles.linear, *inputs, *["start"] * has_start]
        shown = self._own_names(inputs)
        for name in [*self.covariates, *(self.random or ())]:
            self._require_parameter(name, shown)

        formulas, place, width = self.formulas(), {}, 1
        for formula in dict.fromkeys(formulas.values()):
            extra = encodings[formula].columns[1:]
            place[formula], width = list(enumerate(extra, width)), width + len(extra)
        terms = []
        for name in shown:
            terms.append(Term(name, names.index(name), 0))
            for column, label in place[formulas[name]] if name in formulas else []:
                terms.append(Term(f"{name}:{label}", names.index(name), column))

        varying = [names.index(n) for n in shown if n in (self.random or ()) or n == "start"]
        layout = Layout(
            self.dynamics(),
            n_shape=len(roles.shape),
            n_linear=len(roles.linear) + len(inputs),
            log_noise=self.noise == "log_sigma",
            measured=measured,
            first_visit="start" if has_start else "constant",
            given=has_start and self.first_visit_rule.conditioned,
            random=tuple(sorted(varying)),
            entries=free_entries(len(varying), self.correlated, [len(varying) - 1] * has_start),
        )
        return Structure(layout, tuple(names), tuple(terms), tuple(varying))

    def guess(self, structure: Structure, cohort: Cohort, features: Sequence[np.ndarray]) -> Guess:
        typical = self.typical(cohort, features[0])
        drift, spread = typical["input"], float(np.std(cohort.values))
        inputs = (name for name in structure.names if name.startswith("input:"))
        for name, values in zip(inputs, features[1:]):
            typical[name] = drift._replace(scale=drift.scale / (np.std(values) or 1))
        if self.noise == "sigma2":
            variance = np.exp(2 * typical["log_sigma"].mean)
            typical["sigma2"] = Typical(variance, 0.2 * variance, 1)
        # The earliest third of first visits says most about the start.
        firsts = cohort.first[np.argsort(features[0][cohort.first], kind="stable")]
        early = cohort.values[firsts[: max(10, len(firsts) // 3)]]
        typical["start"] = Typical(np.mean(early), max(float(np.std(early)), spread / 2))
        if structure.layout.given:  # first values were chosen, and their source is wider
            typical["start"] = Typical(np.mean(cohort.values[cohort.last]), 1.5 * spread)
        jump = typical_jump(cohort)
        typical["measurement_sd"] = Typical(0.4 * jump, 0.2 * jump)
        table = np.array([typical.get(name, Typical(0, 1)) for name in structure.names])
        # The rate's own chart needs to know how the other parameters follow it.
        rate = 0 if self.rate_sign and table[:, 2].any() else None
        return Guess(table[:, 0], table[:, 1], rate=rate, rate_power=table[:, 2])

    def mean_basis(self, structure: Structure, features: Sequence[np.ndarray]) -> np.ndarray:
        held = [np.roll(values, 1) for values in features[1:]]
        return np.array([*self.drift_basis(features[0]), *held]).reshape(-1, len(features[0]))

    def _own_names(self, inputs: Sequence[str]) -> list[str]:
        names = [*self.roles().shown, *inputs, *["start"] * self.first_visit_rule.whole]
        return names + ["measurement_sd"] * (self.measurement_error is True)

    @staticmethod
    def _require_parameter(name: str, names: Sequence[str]) -> None:
        if name not in names:
            raise ModelError(unknown("parameter", name, names))

    def _child_frame(self, cohort: Cohort) -> pd.DataFrame:
        columns = {}
        for name in self.child_columns():
            columns[name], changing = cohort.per_child(name)
            if len(changing):
                raise DataError(
                    f"The covariate {name!r} changes within {len(changing):,} children "
                    f"({listing(cohort.ids[changing[:3]])}). A covariate describes a child; "
                    "put a time-varying term in `inputs` instead."
                )
        frame = pd.DataFrame(columns, index=pd.RangeIndex(cohort.n_children))
        return frame.set_axis(cohort.visits.index[cohort.first])


_INPUTS = "~inputs"  # a key that no covariate formula can be


@partial(jax.jit, static_argnums=(0, 1, 2))
def _slice_moments(
    dynamics: Dynamics, roles: Roles, noise: str, values: dict, t0: Array, t1: Array, x0: Array
) -> tuple[Array, Array]:
    t0, t1, x0, *rest = jnp.broadcast_arrays(t0, t1, x0, *values.values())
    values = dict(zip(values, rest))
    step, _ = dynamics.slice([values[name] for name in roles.shape], t0, t1)
    scale = values[roles.noise] if roles.noise else 0.0
    mean = step.decay * x0 + step.shift([values[name] for name in roles.linear])
    return mean, step.variance * (jnp.exp(2 * scale) if noise == "log_sigma" else scale)

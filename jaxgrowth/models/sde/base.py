"""What the SDEs `dX = (a(t) X + b(t)) dt + g(t) dW` share: effects, inputs, error and start."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, fields, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from equinox import field
from jax import Array
from numpy.polynomial import polynomial

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.state_space.transition import Process
from jaxgrowth.errors import ModelError, listing, require_choice, unknown
from jaxgrowth.models.base import Encoded, Encodings, Model
from jaxgrowth.models.first_visit import is_of_start
from jaxgrowth.models.formulas import encode, variables
from jaxgrowth.models.parameters import LINKS, START, Parameter, Structure
from jaxgrowth.models.sde.slices import Diffusion, Slice, Slicer, slice_moments
from jaxgrowth.models.starting_values import Guess, Typical, rough_moments, typical_errors

INPUTS = "~inputs"  # a key that no covariate formula can be
_TAKEN = {"start", "measurement_sd", "outlier_share", "outlier_sd", "input", ""}
_FREE_START = (
    "Groups may differ at the start, which widens their effects' intervals. If they began alike, "
    "as randomised arms do, add covariates={'start': '1'} (--covariates start=1)."
)


class Rough(NamedTuple):
    """A cohort, roughly, as children who revert to a polynomial in `t` and a level of their own.

    `SDE.typical` is given one, from which to work out starting values.

    Parameters
    ----------
    rate : float
        The rate of reversion, in model time.
    path : array
        The polynomial's coefficients, from the constant up.
    level_sd : float
        The SD of the children's levels.
    t : array
        Each visit's model time.

    Examples
    --------
    >>> rough = jg.Rough(rate=6.0, path=[-0.5], level_sd=1.0, t=[0.0, 0.5])
    >>> jg.OU().typical(rough)
    {'beta': Typical(mean=-0.5, scale=1.0, rate_power=0.0)}
    """

    rate: float
    path: np.ndarray
    level_sd: float
    t: np.ndarray


class SDE(Model):
    """The base class of every SDE, and of your own: `dX = (a(t) X + b(t)) dt + g(t) dW`.

    Give a subclass `declare`, `slice` and `typical`. It can then be fitted, sampled, forecast,
    simulated and saved, with all of these options.

    Parameters
    ----------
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
    noise : {"log_sigma", "sigma2"}
        Whether covariates and a random effect act on the log of the noise's SD or, as in the paper,
        on its variance. A random "sigma2" needs `integration="laplace"`.
    time_scale : float, default 365.25
        The days in one unit of model time `t`, which is therefore years by default.
    declared : tuple
        Set by `load`. Leave it out.

    Examples
    --------
    >>> class RandomWalk(jg.SDE):
    ...     def declare(self):
    ...         return [jg.Parameter("trend", "linear"), self.usual_noise]
    ...
    ...     def slice(self, p, t0, t1):
    ...         gap = t1 - t0
    ...         return jg.Slice(decay=1 + 0 * gap, variance=gap, columns=[gap], response=gap)
    ...
    ...     def typical(self, rough):
    ...         return {"trend": jg.Typical(0, 1)}
    >>> RandomWalk().random
    ('trend',)
    """

    _: KW_ONLY
    covariates: Mapping[str, str] = field(default_factory=dict)
    random: Sequence[str] | None = None
    correlated: bool = False
    measurement_error: bool | str = "auto"
    inputs: str | None = None
    noise: str = "log_sigma"

    declared: tuple[Parameter, ...] = field(default=(), repr=False)
    own: tuple[Parameter, ...] = field(init=False, repr=False)

    has_slice_density = True
    meaning = (
        "Each child's {outcome}, X, follows a stochastic differential equation in age. The drift, "
        "before dt, says which way a child of this age and value tends to go. The diffusion, "
        "before dW, says how far chance pushes it off that course."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("first_visit", self.first_visit, ["auto", "model", "given", "condition"])
        require_choice("noise", self.noise, ["log_sigma", "sigma2"])
        require_choice("correlated", self.correlated, [True, False])
        if not isinstance(self.covariates, Mapping):
            raise ModelError("covariates maps parameters to formulas, as in {'a2': 'site'}.")
        self.own = self.declared or tuple(self.declare())
        if taken := _TAKEN & {p.name for p in self.own}:
            raise ModelError(f"The name {taken.pop()!r} is taken. Choose another.")
        if self.noise != "log_sigma" and self.usual_noise not in self.own:
            raise ModelError(f"{type(self).__name__} declares its noise. Leave `noise` out.")
        random = [self.random] if isinstance(self.random, str) else self.random
        self.random = tuple(dict.fromkeys(self.named("linear")[:1] if random is None else random))
        self.covariates = {
            k: v if isinstance(v, str) else " + ".join(v) for k, v in self.covariates.items()
        }
        self._require_known(self._parameters({}), inputs_to_come=bool(self.inputs))
        if "t" in self.child_columns():
            raise ModelError("Time cannot be a covariate. Raise the degree, or put it in `inputs`.")
        self.visit_columns()

    @abstractmethod
    def declare(self) -> Sequence[Parameter]:
        """A child's parameters.

        Returns
        -------
        list of Parameter
            In the order that they are shown.
        """

    @abstractmethod
    def slice(self, p: Mapping[str, Array], t0: Array, t1: Array) -> Slice:
        """The transition between two ages, written in JAX.

        Parameters
        ----------
        p : dict
            The rate and shape parameters, by name.
        t0, t1 : array
            The earlier and the later age, in model time.

        Returns
        -------
        Slice
            The decay, the variance for a noise of 1, and the mean's slope in each linear parameter.
        """

    @abstractmethod
    def typical(self, rough: Rough) -> dict[str, Typical]:
        """Starting values.

        Parameters
        ----------
        rough : Rough
            A rough description of the cohort.

        Returns
        -------
        dict of Typical
            By name. The rate and the noise have defaults.
        """

    @property
    def trend_degree(self) -> int:
        """Of the polynomial that `typical` is given."""
        return 0

    def drift_basis(self, t: np.ndarray) -> np.ndarray:
        """`b`'s derivative in each linear parameter, up to a factor: by default powers of `t`."""
        return t ** np.arange(len(self.named("linear")))[:, None]

    def describe(self) -> str:
        return type(self).__name__

    def equation(self) -> str:
        return f"dX = (a(t) X + b(t){' + inputs' if self.inputs else ''}) dt + g(t) dW"

    @property
    def usual_noise(self) -> Parameter:
        """The parameter that the option `noise` names."""
        if self.noise == "sigma2":
            return Parameter("sigma2", "noise", "square", "positive")
        return Parameter("log_sigma", "noise", "log")

    def named(self, *roles: str) -> list[str]:
        """Its own parameters with these roles, in the engine's order."""
        return [p.name for p in sorted(self.own, key=lambda p: p.rank) if p.role in roles]

    @property
    def own_options(self) -> dict[str, Any]:
        """The fields that a subclass adds."""
        shared = {item.name for item in fields(SDE)}
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name not in shared}

    @property
    def process(self) -> Diffusion:
        options = (repr(x) if isinstance(x, Mapping) else x for x in self.own_options.values())
        shape, linear = (tuple(self.named(*r)) for r in (("rate", "shape"), ("linear",)))
        key = type(self), *options, self.time_scale, linear  # all that `slice` may read
        return Diffusion(Slicer(key, shape, self.slice))

    def family(self, mixed: bool) -> tuple[object, Mapping[str, str]]:
        return self.process.slicer, {}

    def suited_to(self, cohort: Cohort) -> tuple[Self, tuple[str, ...]]:
        model, notes = super().suited_to(cohort)
        is_free = model.first_visit == "given" and self.formulas().keys() - self.covariates.keys()
        return model, notes + (_FREE_START,) * bool(is_free)

    @property
    def holds_inputs(self) -> bool:
        return bool(self.inputs)

    @property
    def has_exact_likelihood(self) -> bool:
        return not any(p.link == "square" and p.name in (self.random or ()) for p in self.own)

    def lacks_start(self, labels: Iterable[str]) -> bool:
        return not any(map(is_of_start, [*labels, *self.covariates, *(self.random or ())]))

    def with_terms(self, cohort: Cohort, by_visit: Sequence[str], by_child: Sequence[str]) -> Self:
        covariates = dict(self.covariates)
        if by_child and self.first_visit_rule.whole:
            covariates["start"] = " + ".join([self.formulas().get("start", "1"), *by_child])
        inputs = " + ".join(filter(None, [self.inputs, *by_child, *by_visit]))
        return replace(self, covariates=covariates, inputs=inputs)

    def transition(self, params: Mapping[str, Any], t0: Any, t1: Any, x0: Any) -> tuple[Any, Any]:
        """The distribution of `X(t1)` given `X(t0)`, with no inputs: the slice density.

        The arguments broadcast, and JAX can differentiate the result.

        Parameters
        ----------
        params : dict
            One child's parameters, by name.
        t0, t1 : float or array
            The earlier and the later age, in model time.
        x0 : float or array
            The value at `t0`.

        Returns
        -------
        mean, variance : float or array
            Of a normal distribution.
        """
        if missing := [p.name for p in self.own if p.name not in params]:
            raise ModelError(f"These parameters have no value: {listing(missing)}.")
        with jax.enable_x64(True):
            noise = [(params[p.name], p.link == "log") for p in self.own if p.role == "noise"]
            value, is_log = noise[0] if noise else (0.0, True)
            linked = {p.name: LINKS[p.link if p.natural else "identity"].unbound for p in self.own}
            names = self.named("rate", "shape", "linear")
            # NumPy where it will do, since JAX compiles each operation that it meets.
            given: list[Any] = [t0, t1, x0, value, *(params[name] for name in names)]
            given = [(jnp if isinstance(x, Array) else np).asarray(x, float) for x in given]
            given[4:] = [linked[k](x, x.__array_namespace__()) for k, x in zip(names, given[4:])]
            moments = slice_moments(self.process, is_log, *given)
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
        advice = "A covariate describes a child; put a time-varying term in `inputs` instead."
        children = cohort.traits(self.child_columns(), advice)
        children.index = cohort.visits.index[cohort.first]
        for formula in dict.fromkeys(self.formulas().values()):
            encodings[formula], matrix = encode(formula, children, known.get(formula))
            if encodings[formula].columns[:1] != ("Intercept",):
                raise ModelError(f"The formula {formula!r} may not remove the implied intercept.")
            covariates.append(matrix[1:])
        features = [cohort.days / self.time_scale]
        if self.inputs:
            frame = self.visit_frame(cohort)
            encodings[INPUTS], matrix = encode(self.inputs, frame, known.get(INPUTS))
            features += [x for x, c in zip(matrix, encodings[INPUTS].columns) if c != "Intercept"]
        return Encoded(encodings, np.concatenate(covariates), features)

    def structure(self, encodings: Encodings) -> Structure:
        self._require_known(shown := self._parameters(encodings))
        fixed_noise = [Parameter("", "noise", "log")] * (not self.named("noise"))
        parameters = sorted([*shown, *fixed_noise], key=lambda parameter: parameter.rank)
        position = {parameter.name: k for k, parameter in enumerate(parameters)}

        terms = [(label, position[name], k) for label, name, k in self._terms(shown, encodings)]
        rule, random = self.first_visit_rule, [*(self.random or ()), "start"]
        return Structure.of(
            self._process(encodings),
            parameters,
            terms,
            [position[parameter.name] for parameter in shown if parameter.name in random],
            correlated=self.correlated,
            first_visit=self._entry,
            given=rule.whole and rule.conditioned,
        )

    def guess(self, structure: Structure, cohort: Cohort, features: Sequence[np.ndarray]) -> Guess:
        t, spread = features[0], float(np.std(cohort.values))
        moments = rough_moments(cohort, polynomial.polyvander(t, self.trend_degree).T)
        rate = -np.log(moments.correlation) / np.median(np.delete(np.diff(t), cohort.last[:-1]))
        typical = typical_errors(cohort, moments)
        for p in self.own:
            if p.role == "rate":
                value = p.standing_for(rate)
                typical[p.name] = Typical(value, 0.25 * (1 if p.link == "log" else abs(value)), 1)
            elif p.role == "noise":
                value = p.standing_for(np.sqrt(2 * rate) * moments.within_sd)
                scale, power = (0.2, 0.5) if p.link == "log" else (0.2 * value, 1)
                typical[p.name] = Typical(value, scale, power)
        inputs = (name for name in structure.names if name.startswith("input:"))
        for name, values in zip(inputs, features[1:]):
            scale = rate * moments.between_sd / 2 / (np.std(values) or 1)
            typical[name] = Typical(0, scale, self.guesses_from_data)
        # The earliest third of first visits says most about the start.
        firsts = cohort.first[np.argsort(t[cohort.first], kind="stable")]
        early = cohort.values[firsts[: max(10, len(firsts) // 3)]]
        typical["start"] = Typical(np.mean(early), max(float(np.std(early)), spread / 2))
        if structure.layout.given:  # first values were chosen, and their source is wider
            typical["start"] = Typical(np.mean(cohort.values[cohort.last]), 1.5 * spread)
        typical |= self.typical(Rough(rate, moments.coefficients, moments.between_sd, t))
        return Guess(*np.transpose([typical.get(name, Typical(0, 1)) for name in structure.names]))

    def mean_basis(self, structure: Structure, features: Sequence[np.ndarray]) -> np.ndarray:
        held = [np.roll(values, 1) for values in features[1:]]
        return np.array([*self.drift_basis(features[0]), *held]).reshape(-1, len(features[0]))

    def basis_units(
        self, basis: np.ndarray, guess: Guess, structure: Structure, spread: float
    ) -> Any:
        scale = guess.scale[list(structure.layout.linear)]
        units = np.full(len(basis), scale[0] * np.sqrt(np.mean(basis[0] ** 2)))
        inputs = slice(len(self.named("linear")), len(basis))
        sd = basis[inputs].std(axis=1)
        units[inputs] = 2 * scale[inputs] * np.where(sd > 0, sd, 1)
        return units

    def for_one_child(self) -> Self:
        return replace(self, random=(), first_visit="condition", measurement_error=False)

    def options_in_words(self, structure: Structure, entry_day: float) -> list[str]:
        random = [structure.names[p] for p in structure.shown if structure.names[p] != "start"]
        how = "" if len(random) < 2 else "correlated " if self.correlated else "independent "
        effects = f"{how}random effects on {listing(random, 20)}" if random else "no random effects"
        covariates = "".join(f"; {name} ~ {formula}" for name, formula in self.covariates.items())
        inputs = f"; inputs ~ {self.inputs}" if self.inputs else ""
        start = f", from a random start at {entry_day:.4g} days" * structure.layout.has_start
        errors = (
            f"with {self.errors_in_words}" if self.error_parameters else "without measurement error"
        )
        return [
            f"{effects[0].upper()}{effects[1:]}{covariates}{inputs}.",
            f"The first visit is {self.first_visit_rule.words}{start}; {errors}.",
        ]

    def _process(self, encodings: Encodings) -> Process:
        return self.process

    @property
    def _entry(self) -> str:
        """The Layout's `first_visit`."""
        return "start" if self.first_visit_rule.whole else "constant"

    def _parameters(self, encodings: Encodings) -> list[Parameter]:
        """All of a child's, in the order that they are shown."""
        columns = encodings[INPUTS].columns if INPUTS in encodings else ()
        inputs = [Parameter(f"input:{name}", "linear") for name in columns if name != "Intercept"]
        return [*self.own, *inputs, *[START] * (self._entry == "start"), *self.error_parameters]

    def _covariates(self, encodings: Encodings) -> dict[str, list[tuple[int, str]]]:
        """By parameter, the position and label of each of its covariates."""
        formulas, place, width = self.formulas(), {}, 1
        for formula in dict.fromkeys(formulas.values()):
            extra = encodings[formula].columns[1:]
            place[formula], width = list(enumerate(extra, width)), width + len(extra)
        return {name: place[formula] for name, formula in formulas.items()}

    def _terms(
        self, shown: Sequence[Parameter], encodings: Encodings
    ) -> list[tuple[str, str, int]]:
        """Each coefficient's label, the name of its parameter, and its covariate's position."""
        covariates, terms = self._covariates(encodings), []
        for name in (parameter.name for parameter in shown):
            terms.append((name, name, 0))
            terms += [(f"{name}:{label}", name, k) for k, label in covariates.get(name, [])]
        return terms

    def _require_known(self, parameters: list[Parameter], inputs_to_come: bool = False) -> None:
        names = [parameter.name for parameter in parameters]
        for name in [*self.covariates, *(self.random or ())]:
            if name not in names and not (inputs_to_come and name.startswith("input:")):
                raise ModelError(unknown("parameter", name, names))

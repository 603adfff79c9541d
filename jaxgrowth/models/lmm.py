"""Linear mixed models, whose state is the residual."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from equinox import field
from jax import Array

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.state_space.exponential import decayed_powers
from jaxgrowth.engine.state_space.matrices import Matrix
from jaxgrowth.engine.state_space.transition import Measurement, Process, Transition
from jaxgrowth.errors import ModelError, listing, require_choice
from jaxgrowth.models.base import Encoded, Encodings, Model
from jaxgrowth.models.formulas import encode, variables
from jaxgrowth.models.formulas.regression import encode_regression, trait_terms
from jaxgrowth.models.parameters import MEASUREMENT_SD, Parameter, Structure
from jaxgrowth.models.starting_values import Guess, Moments, rough_moments, typical_errors

_RESIDUAL_SD = Parameter("residual_sd", "noise", "log", natural=True)
_RHO = {
    "ar1": Parameter("rho", "shape", "atanh", natural=True),
    "car1": Parameter("rho", "shape", "loglog", natural=True),
}


class Regression(Process):
    """`y = x . linear + e`, with `e` of unit variance. The features after time are `x`."""

    residual: str = field(static=True)
    """Or "counted": AR(1) over any number of visits, with the visit's number as its time."""

    def step(self, shape: Sequence[Array], before: Array, visit: Array) -> Transition:
        if self.residual == "independent":
            return Transition([[0.0]], [[1.0]])
        if self.residual == "car1":
            rate = jnp.exp(shape[0])
            decay, (response,) = decayed_powers(-rate, before[0], visit[0], 0)
            return Transition([[decay]], [[rate * response * (1 + decay)]])
        decay = jnp.tanh(shape[0])
        if self.residual == "counted":
            lag = visit[0] - before[0]
            decay = jnp.abs(decay) ** lag * jnp.where(decay < 0, jnp.cos(jnp.pi * lag), 1)
        return Transition([[decay]], [[1 - decay**2]])

    @property
    def is_error(self) -> bool:
        return self.residual == "independent"

    def begin(self, shape: Sequence[Array], entry: Array) -> Matrix:
        return [[1.0]]

    def measure(self, shape: Sequence[Array], visit: Array) -> Measurement:
        return Measurement((1.0,), list(visit[1:]))


class LMM(Model):
    """A linear mixed model, as in nlme and lme4.

    lme4's `z ~ t + sex + (1 + t | id)` is `LMM("t + sex", "1 + t")`.

    Parameters
    ----------
    fixed : str
        A formula in `t`, the age in years, and the columns. It has an intercept unless that is
        removed with "0 +".
    random : str or None, default "1"
        A formula for each child's own effects. None gives a plain regression.
    correlated : bool, default True
        Whether a child's random effects are correlated.
    residual : {"independent", "ar1", "car1"}
        "ar1" runs over visit order. "car1" runs over `t`, and its `rho` is the correlation one unit
        of `t` apart.
    measurement_error : {False, True, "robust", "auto"}
        True adds an independent error beside "ar1" or "car1" residuals. "robust" and "auto" add
        outliers too, beside any kind.
    first_visit : {"auto", "model", "given", "condition", "drop"}
        "model" treats it like any other. "given", or "condition", suits children who were enrolled
        because of their first value, and "auto" chooses it where first values are plainly cut off.
        "drop" leaves it out.
    time_scale : float, default 365.25
        The days in one unit of model time `t`, which is therefore years by default.

    Examples
    --------
    >>> cohort = jg.datasets.two_site(200)
    >>> jg.fit(jg.LMM("t + site"), cohort).params.round(2)
    Intercept        0.76
    t               -0.16
    site[T.TZ]      -0.23
    sd(Intercept)    0.99
    residual_sd      0.79
    Name: estimate, dtype: float64
    """

    fixed: str
    random: str | None = "1"
    correlated: bool = True
    residual: str = "independent"

    has_linear_mean = True
    level_parameter = "Intercept"
    meaning = (
        "Each child's {outcome}, y, is a curve in age for the population, plus any random effects "
        "of the child's own, plus an error at each visit."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("residual", self.residual, ["independent", *_RHO])
        require_choice("correlated", self.correlated, [True, False])
        if not (isinstance(self.fixed, str) and isinstance(self.random or "", str)):
            raise ModelError("fixed and random are formulas, as in LMM('t + site', '1 + t').")
        if self.residual == "independent" and self.measurement_error is True:
            raise ModelError(
                "Independent residuals already are measurement error. To tell it from slower "
                "deviations, use residual='car1' or 'ar1'. For outliers, use 'robust'."
            )
        self.random = None if self.random == "0" else self.random or None
        self.visit_columns()

    @property
    def error_parameters(self) -> list[Parameter]:
        is_error = self.residual == "independent"
        return [p for p in super().error_parameters if not (is_error and p == MEASUREMENT_SD)]

    def with_errors(self, outliers: bool) -> Self:
        plain = self.residual == "independent" and not outliers
        return replace(self, measurement_error=False) if plain else super().with_errors(outliers)

    @property
    def allows_reml(self) -> bool:
        return self.measurement_error != "robust"

    def with_terms(self, cohort: Cohort, by_visit: Sequence[str], by_child: Sequence[str]) -> Self:
        return replace(self, fixed=" + ".join([self.fixed, *by_child, *by_visit]))

    def child_columns(self) -> list[str]:
        return []

    def visit_columns(self) -> list[str]:
        return sorted({*variables(self.fixed), *variables(self.random or "0")} - {"t"})

    def encode(self, cohort: Cohort, known: Encodings) -> Encoded:
        frame, names = self.visit_frame(cohort), self.visit_columns()
        encodings, columns = {}, {"Intercept": np.broadcast_to(1.0, cohort.n_visits)}
        if self.random:
            encodings["random"], matrix = encode(self.random, frame, known.get("random"))
            columns |= dict(zip(encodings["random"].columns, matrix))
        found = encode_regression(self.fixed, frame, cohort, names, known.get("fixed"))
        encodings["fixed"], by_child, columns = *found[:2], columns | found[2]
        linear, traits = _split(encodings)
        covariates = [np.ones(cohort.n_children), *(by_child[name] for name in traits)]
        features = [frame["t"].to_numpy(), *(columns[name] for name in linear)]
        return Encoded(encodings, np.array(covariates), features)

    def structure(self, encodings: Encodings) -> Structure:
        linear, traits = _split(encodings)
        errors = [_RHO[self.residual]] if self.residual in _RHO else []
        errors += [_RESIDUAL_SD, *self.error_parameters]
        position = {name: k for k, name in enumerate(linear, len(errors))}
        trait = {name: k for k, name in enumerate(traits, 1)}
        terms = [
            (label, position["Intercept" if label in trait else label], trait.get(label, 0))
            for label in encodings["fixed"].columns
        ]
        shown = sorted(errors, key=lambda parameter: parameter != _RESIDUAL_SD)
        terms += [(parameter.name, errors.index(parameter), 0) for parameter in shown]
        return Structure.of(
            Regression(self.residual),
            [*errors, *(Parameter(name, "linear") for name in linear)],
            terms,
            [position[name] for name in encodings["random"].columns] if self.random else [],
            correlated=self.correlated,
            first_visit="stationary",
            given=self.first_visit_rule.conditioned,
        )

    def guess(self, structure: Structure, cohort: Cohort, features: Sequence[np.ndarray]) -> Guess:
        layout, basis = structure.layout, self.mean_basis(structure, features)
        fixed = [any(term.parameter == p for term in structure.terms) for p in layout.linear]
        moments = rough_moments(cohort, basis[fixed])
        linear = np.zeros(layout.n_linear)
        linear[fixed] = moments.coefficients
        shape = [np.arctanh(moments.correlation)] * (self.residual == "ar1")
        if self.residual == "car1":
            gaps = np.delete(np.diff(features[0]), cohort.last[:-1])
            shape = [np.log(-np.log(moments.correlation) / np.median(np.append(gaps, 1)))]
        residual_sd = moments.within_sd
        size = np.sqrt(np.mean(basis**2, axis=1)) + 1e-300
        errors = [typical_errors(cohort, moments)[p.name] for p in self.error_parameters]
        error, error_scale = np.reshape(errors, (-1, 3)).T[:2]
        scale = np.array([*[0.25] * (layout.n_shape + 1), *error_scale, *moments.between_sd / size])
        factor = None
        if self.correlated and len(layout.random) > 1:
            # Powers of t are nearly collinear. Their orthogonal combinations vary more evenly.
            random = basis[list(layout.random_linear)]
            root = np.linalg.inv(np.linalg.qr(random.T, mode="r")) * np.sqrt(cohort.n_visits)
            sds = [moments.between_sd, *[moments.within_sd / 3] * (len(root) - 1)]
            spread = root * sds
            scale[list(layout.random)] = np.linalg.norm(spread, axis=1)
            if self.residual == "independent":
                own, residual_sd = _own_curves(cohort, root.T @ random, moments)
                spread = root @ own
            factor = np.transpose(np.linalg.qr(spread.T, mode="r"))
        mean = np.array([*shape, np.log(residual_sd), *error, *linear])
        return Guess(mean, scale, 0 * scale, factor)

    def mean_basis(self, structure: Structure, features: Sequence[np.ndarray]) -> np.ndarray:
        return np.array(features[1:]).reshape(-1, len(features[0]))

    def counting_process(self) -> Regression | None:
        return Regression("counted") if self.residual == "ar1" else None

    def basis_units(
        self, basis: np.ndarray, guess: Guess, structure: Structure, spread: float
    ) -> Any:
        return np.full(len(basis), spread)

    def for_one_child(self) -> Self:
        if extra := set(variables(self.random or "0")) - set(variables(self.fixed)):
            raise ModelError(
                f"Each child gets its own fixed effects and no random ones. Put {listing(extra)} "
                "in `fixed`."
            )
        model = self.modelled if self.first_visit == "auto" else self
        return replace(model, random=None, measurement_error=False)

    def family(self, mixed: bool) -> tuple[object, Mapping[str, str]]:
        return LMM, {"rho": self.residual}

    def fixed_effects(self, structure: Structure, encodings: Encodings) -> Iterable[str]:
        return encodings["fixed"].columns

    def options_in_words(self, structure: Structure, entry_day: float) -> list[str]:
        return [f"The first visit is {self.first_visit_rule.words}."]

    def describe(self) -> str:
        return "Linear mixed model" if self.random else "Linear regression"

    def equation(self) -> str:
        bar = "|" if self.correlated else "||"
        random = f" + ({self.random} {bar} child)" if self.random else ""
        errors = {"ar1": "AR(1)", "car1": "continuous AR(1)"}.get(self.residual, self.residual)
        measured = f" and {self.errors_in_words}" * bool(self.error_parameters)
        return f"y ~ {self.fixed}{random}, with {errors} errors{measured}"


def _own_curves(cohort: Cohort, basis: np.ndarray, moments: Moments) -> tuple[np.ndarray, float]:
    """A factor of the effects' covariance, and the residual SD, from a curve through each child.

    The curves are lightly shrunk, on an orthonormal `basis`. This start saves a third of the steps.
    """
    noise, residual = moments.within_sd**2, moments.residual
    gram = np.add.reduceat(basis[:, None] * basis, cohort.first, axis=2).T
    sums = np.add.reduceat(basis * residual, cohort.first, axis=1).T
    ridge = noise / (noise + moments.between_sd**2)
    inverse = np.linalg.inv(gram + ridge * np.eye(len(basis)))
    effects = np.einsum("cij,cj->ci", inverse, sums)
    squares = np.sum(residual**2) - np.sum(effects * (sums + ridge * effects))
    freedom = cohort.n_visits - np.sum(inverse * gram)
    noise = max(squares / freedom, noise / 20)
    # A little of the curves' own uncertainty keeps this definite, however few the children.
    covariance = effects.T @ effects / len(effects) + noise * inverse.mean(axis=0) / 10
    return np.linalg.cholesky(covariance), noise**0.5


def polynomial_formula(degree: int) -> str:
    """The powers of `t` up to `degree`."""
    return " + ".join(["1", "t", *(f"I(t**{k})" for k in range(2, degree + 1))][: degree + 1])


def _split(encodings: Encodings) -> tuple[list[str], list[str]]:
    """The columns that the filter carries, and the fixed ones that only move an intercept."""
    fixed = encodings["fixed"]
    random = list(encodings["random"].columns) if "random" in encodings else []
    traits = [column for column in trait_terms(fixed) if column not in random]
    others = [column for column in fixed.columns if column not in traits]
    return list(dict.fromkeys([*random, *["Intercept"] * bool(traits), *others])), traits

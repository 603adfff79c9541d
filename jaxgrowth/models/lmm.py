"""Linear mixed models, written as a transition from one visit to the next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.layout import Layout, Transition
from jaxgrowth.engine.moments import decayed_powers
from jaxgrowth.errors import ModelError, require_choice
from jaxgrowth.models.base import (
    Encoded,
    Encodings,
    Guess,
    Link,
    Model,
    Moments,
    Structure,
    Term,
    free_entries,
    rough_moments,
    typical_jump,
)
from jaxgrowth.models.formulas import encode, variables

_RESIDUAL_SD = Link(lambda x, xp: xp.exp(x), lambda sd, xp: xp.log(sd))
_RHO = {
    "ar1": Link(lambda x, xp: xp.tanh(x), lambda rho, xp: xp.arctanh(rho)),
    "car1": Link(lambda x, xp: xp.exp(-xp.exp(x)), lambda rho, xp: xp.log(-xp.log(rho))),
}


@dataclass(frozen=True)
class Regression:
    """`y = x . linear + e`, with `e` of unit variance. The features after time are `x`."""

    residual: str

    def step(self, shape: Sequence[Array], before: Array, visit: Array) -> Transition:
        if self.residual == "independent":
            return self.enter(shape, before, visit)
        if self.residual == "ar1":
            decay = jnp.tanh(shape[0])
            variance = 1 - decay**2
        else:
            rate = jnp.exp(shape[0])
            decay, (response,) = decayed_powers(-rate, before[0], visit[0], 0)
            variance = rate * response * (1 + decay)
        return Transition(decay, list(visit[1:] - decay * before[1:]), variance)

    def enter(self, shape: Sequence[Array], before: Array, visit: Array) -> Transition:
        return Transition(jnp.zeros_like(visit[0]), list(visit[1:]), jnp.ones_like(visit[0]))


@dataclass(frozen=True)
class CountedRegression(Regression):
    """AR(1) errors over any whole number of visits. The first feature is the visit's number."""

    def step(self, shape: Sequence[Array], before: Array, visit: Array) -> Transition:
        decay = jnp.tanh(shape[0]) ** (visit[0] - before[0])
        return Transition(decay, list(visit[1:] - decay * before[1:]), 1 - decay**2)


@dataclass(frozen=True)
class LMM(Model):
    """A linear mixed model. `fixed` and `random` are formulas in model time `t` and the columns.

    Both have an intercept unless it is removed with "0 +". `random=None` gives no random effects.
    `residual` is "independent", "ar1" (over visit order) or "car1" (over `t`). With either of the
    last two, `measurement_error=True` adds an independent error. `first_visit` is "auto", "model",
    "given" or "condition" (both the later visits given the first), or "drop".
    """

    fixed: str
    random: str | None = "1"
    correlated: bool = True
    residual: str = "independent"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("residual", self.residual, ["independent", *_RHO])
        require_choice("correlated", self.correlated, [True, False])
        if not (isinstance(self.fixed, str) and isinstance(self.random or "", str)):
            raise ModelError("fixed and random are formulas, as in LMM('t + site', '1 + t').")
        if self.residual == "independent" and self.measurement_error:
            if self.measurement_error is True:
                raise ModelError(
                    "Independent residuals already are measurement error. To tell it from slower "
                    "deviations, use residual='car1' or 'ar1'."
                )
            object.__setattr__(self, "measurement_error", False)
        object.__setattr__(self, "random", None if self.random == "0" else self.random or None)
        self.visit_columns()

    def child_columns(self) -> list[str]:
        return []

    def visit_columns(self) -> list[str]:
        return sorted({*variables(self.fixed), *variables(self.random or "0")} - {"t"})

    def encode(self, cohort: Cohort, known: Encodings) -> Encoded:
        frame = self.visit_frame(cohort)
        encodings, columns = {}, {"Intercept": np.broadcast_to(1.0, cohort.n_visits)}
        for role, formula in (("random", self.random), ("fixed", self.fixed)):
            if formula:
                encodings[role], matrix = encode(formula, frame, known.get(role))
                columns |= dict(zip(encodings[role].columns, matrix))
        constant = [name for name in self.visit_columns() if not len(cohort.per_child(name)[1])]
        if "fixed" not in known:
            encodings["fixed"] = replace(encodings["fixed"], child_level=tuple(constant))
        elif changing := set(known["fixed"].child_level) - set(constant):
            raise ModelError(
                f"The column {changing.pop()!r} changes within a child here, but the model was "
                "fitted with it as a trait of the child."
            )
        linear, traits = _split(encodings)
        covariates = [columns[name][cohort.first] for name in ["Intercept", *traits]]
        features = [frame["t"].to_numpy(), *(columns[name] for name in linear)]
        return Encoded(encodings, np.array(covariates), features)

    def structure(self, encodings: Encodings) -> Structure:
        linear, traits = _split(encodings)
        n_shape, measured = int(self.residual in _RHO), self.measurement_error is True
        names = [*["rho"] * n_shape, "residual_sd", *["measurement_sd"] * measured]
        position = {name: k for k, name in enumerate(linear, len(names))}
        terms = [
            Term(label, position["Intercept"], 1 + traits.index(label))
            if label in traits
            else Term(label, position[label], 0)
            for label in encodings["fixed"].columns
        ]
        terms.append(Term("residual_sd", n_shape, 0, _RESIDUAL_SD))
        if self.residual in _RHO:
            terms.append(Term("rho", 0, 0, _RHO[self.residual]))
        if measured:
            terms.append(Term("measurement_sd", n_shape + 1, 0))
        random = (
            tuple(position[name] for name in encodings["random"].columns) if self.random else ()
        )
        layout = Layout(
            Regression(self.residual),
            n_shape=n_shape,
            n_linear=len(linear),
            log_noise=True,
            measured=measured,
            first_visit="stationary",
            given=self.first_visit_rule.conditioned,
            random=random,
            entries=free_entries(len(random), self.correlated),
        )
        return Structure(layout, (*names, *linear), tuple(terms), random)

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
        error = np.array([0.4 * typical_jump(cohort)] * layout.measured)
        scale = np.array([*[0.25] * (layout.n_shape + 1), *error / 2, *(moments.between_sd / size)])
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
        return Guess(np.array([*shape, np.log(residual_sd), *error, *linear]), scale, factor)

    def mean_basis(self, structure: Structure, features: Sequence[np.ndarray]) -> np.ndarray:
        return np.array(features[1:]).reshape(-1, len(features[0]))

    def counting_process(self) -> Regression | None:
        return CountedRegression("ar1") if self.residual == "ar1" else None

    def describe(self) -> str:
        return "Linear mixed model" if self.random else "Linear regression"

    def equation(self) -> str:
        bar = "|" if self.correlated else "||"
        random = f" + ({self.random} {bar} child)" if self.random else ""
        errors = {"ar1": "AR(1)", "car1": "continuous AR(1)"}.get(self.residual, self.residual)
        measured = " and measurement error" * (self.measurement_error is True)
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
    """The columns that the filter carries, and the fixed ones that only move a child's intercept.

    The second kind are applied outside the kernel, so fifty sites cost no more than two.
    """
    fixed = encodings["fixed"]
    random = list(encodings["random"].columns) if "random" in encodings else []
    traits = [
        column
        for column, reads in zip(fixed.columns, fixed.reads)
        if reads and set(reads) <= set(fixed.child_level) and column not in random
    ]
    carried = [
        *random,
        *["Intercept"] * bool(traits),
        *(c for c in fixed.columns if c not in traits),
    ]
    return list(dict.fromkeys(carried)), traits

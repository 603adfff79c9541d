"""The families in common terms, so that one procedure searches them all."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import product
from typing import ClassVar, NamedTuple, cast

from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.models.base import Model
from jaxgrowth.models.first_visit import RULES
from jaxgrowth.models.lmm import LMM
from jaxgrowth.models.sde.growth import GrowthSDE
from jaxgrowth.models.sde.polynomial import PolynomialSDE

NOISES = ("constant", "linear", "quadratic")
"""An SDE's noise, as a polynomial in age."""
_CHEAP_DEGREE = 4
Part = int | str
"""A power of age, or the name of another parameter."""
Term = tuple[Part, str]
"""A covariate on a part of the model."""


class Candidate(NamedTuple):
    family: str
    degree: int
    errors: str
    random: frozenset[Part] = frozenset([0])
    terms: frozenset[Term] = frozenset()
    correlated: bool = False
    outliers: bool = False

    def to_degree(self, degree: int) -> "Candidate":
        """With the effects and covariates of higher powers removed."""
        gone = set(range(degree + 1, self.degree + 1))
        terms = frozenset(term for term in self.terms if term[0] not in gone)
        return self._replace(degree=degree, random=self.random - gone, terms=terms)

    @property
    def random_degree(self) -> int:
        return max(part for part in self.random if isinstance(part, int))

    def to_random_degree(self, degree: int) -> "Candidate":
        """With effects on every power up to `degree`, and a mean that has those powers."""
        named = {part for part in self.random if isinstance(part, str)}
        random = frozenset([*named, *range(degree + 1)])
        return self._replace(degree=max(self.degree, degree), random=random)


def quoted(column: str) -> str:
    return f"`{column}`"


@dataclass(frozen=True)
class Family(ABC):
    max_degree: int
    errors: tuple[str, ...]
    """The kinds of error to try. The search starts with the first."""
    covariates: tuple[str, ...]
    first_visit: str
    time_scale: float
    measurement_error: bool | str

    name: ClassVar[str]
    correlated: ClassVar[bool]
    """The covariance with which the search starts."""
    nonlinear: ClassVar[tuple[str, ...]] = ()
    """The parameters besides the polynomial's that may have an effect."""

    def parts(self, degree: int) -> list[Part]:
        """What a covariate may act on."""
        return [*range(degree + 1), *self.nonlinear]

    def larger(self, candidate: Candidate) -> Candidate:
        """One whose kernel serves it and its neighbours in the search, at little more cost."""
        if len(candidate.random) == 2:
            candidate = candidate._replace(correlated=True)
        return candidate.to_degree(max(candidate.degree, min(self.max_degree, _CHEAP_DEGREE)))

    def error_option(self, candidate: Candidate) -> bool | str:
        """The `measurement_error` of a candidate."""
        is_robust = self.measurement_error == "robust" or candidate.outliers
        return "robust" if is_robust else self.measurement_error

    def effects(self, candidate: Candidate) -> list[str]:
        parts = self.parts(candidate.degree)
        return [self.label(part) for part in parts if part in candidate.random]

    def terms(self, candidate: Candidate) -> list[Term]:
        """In a fixed order."""
        every = ((part, name) for part in self.parts(candidate.degree) for name in self.covariates)
        return [term for term in every if term in candidate.terms]

    def formulas(self, terms: list[Term]) -> dict[str, str]:
        """An SDE's `covariates`."""
        names: dict[str, list[str]] = {}
        for part, name in terms:
            names.setdefault(self.label(part), []).append(written(name))
        return {label: " + ".join(own) for label, own in names.items()}

    @abstractmethod
    def label(self, part: Part) -> str:
        """The parameter's name in a fit."""

    @abstractmethod
    def model(self, candidate: Candidate) -> Model:
        """The model to fit."""

    @abstractmethod
    def coefficients(self, fit: Fit, term: Term) -> list[str]:
        """The labels behind a term: one for each level of its covariate but the reference."""


def written(column: str) -> str:
    return column if re.fullmatch(r"[A-Za-z_]\w*", column) else quoted(column)


class SDEs(Family):
    """Its kinds of error are `NOISES`."""

    name, correlated, nonlinear = "sde", False, ("log_sigma", "a1")

    def parts(self, degree: int) -> list[Part]:
        return ["a1", *range(degree + 1), "log_sigma", *["start"] * RULES[self.first_visit].whole]

    def label(self, part: Part) -> str:
        return part if isinstance(part, str) else f"a{part + 2}"

    def model(self, candidate: Candidate) -> Model:
        if (covariates := self.formulas(self.terms(candidate))) and RULES[self.first_visit].whole:
            covariates.setdefault("start", "1")  # it would otherwise take every covariate
        return PolynomialSDE(
            candidate.degree,
            covariates=covariates,
            random=self.effects(candidate),
            correlated=candidate.correlated and len(candidate.random) > 1,
            diffusion_degree=NOISES.index(candidate.errors),
            measurement_error=self.error_option(candidate),
            first_visit=self.first_visit,
            time_scale=self.time_scale,
        )

    def coefficients(self, fit: Fit, term: Term) -> list[str]:
        label = self.label(term[0])
        known = fit.spec.encodings[cast(PolynomialSDE, fit.model).covariates[label]]
        return [f"{label}:{c}" for c, reads in zip(known.columns, known.reads) if term[1] in reads]


class GrowthSDEs(Family):
    """Part 0 is the level. The mean is always the default spline, so there is no degree."""

    name, correlated, nonlinear = "growth", False, ("deviation_sd", "rate")

    def parts(self, degree: int) -> list[Part]:
        return [0, "mean", *self.nonlinear]

    def label(self, part: Part) -> str:
        return part or "level"  # type: ignore[return-value]

    def error_option(self, candidate: Candidate) -> bool | str:
        return "robust" if self.measurement_error == "auto" else self.measurement_error

    def model(self, candidate: Candidate) -> Model:
        terms = self.terms(candidate)
        # An effect on the mean includes one on the level.
        terms = [(part, name) for part, name in terms if part or ("mean", name) not in terms]
        return GrowthSDE(
            covariates=self.formulas(terms),
            random=self.effects(candidate),
            correlated=candidate.correlated and len(candidate.random) > 1,
            measurement_error=self.error_option(candidate),
            first_visit=self.first_visit,
            time_scale=self.time_scale,
        )

    def coefficients(self, fit: Fit, term: Term) -> list[str]:
        """Those of the mean are its changes with age. The level's are all of the covariate's."""
        (part, name), formulas = term, cast(GrowthSDE, fit.model).covariates
        encodings = [fit.spec.encodings[formula] for formula in formulas.values()]
        own = tuple({f":{c}" for x in encodings for c, r in zip(x.columns, x.reads) if name in r})
        start = {0: ("level:", "mean:"), "mean": "mean:ns("}.get(part, f"{part}:")
        return [x for x in fit.spec.parameters.labels if x.endswith(own) and x.startswith(start)]  # type: ignore[arg-type]


class LMMs(Family):
    name, correlated = "lmm", True

    def larger(self, candidate: Candidate) -> Candidate:
        """A covariate's change with age is a column of the kernel's, as it is in no SDE."""
        if not any(power for power, _ in candidate.terms):
            return super().larger(candidate)
        every = product(self.parts(candidate.degree), self.covariates)
        return candidate._replace(terms=frozenset(every))

    def label(self, part: Part) -> str:
        return {0: "1", 1: "t"}.get(int(part), f"I(t**{part})")

    def model(self, candidate: Candidate) -> Model:
        fixed = [self.label(power) for power in range(1, candidate.degree + 1)]
        for power, name in self.terms(candidate):
            fixed.append(f"{self.label(power)}:{written(name)}" if power else written(name))
        error = self.error_option(candidate)
        return LMM(
            " + ".join(fixed) or "1",
            " + ".join(self.effects(candidate)),
            correlated=candidate.correlated or len(candidate.random) == 1,
            residual=candidate.errors,
            measurement_error=False
            if error is True and candidate.errors == "independent"
            else error,
            first_visit=self.first_visit,
            time_scale=self.time_scale,
        )

    def coefficients(self, fit: Fit, term: Term) -> list[str]:
        known, (power, name) = fit.spec.encodings["fixed"], term
        reading, prefix = ({"t", name}, f"{self.label(power)}:") if power else ({name}, "")
        own = (x for x, reads in zip(known.columns, known.reads) if set(reads) == reading)
        return [column for column in own if column.replace(" ", "").startswith(prefix)]

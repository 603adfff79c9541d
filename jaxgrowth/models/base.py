"""What a model must supply, for fitting, sampling, forecasting and simulation to work on it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.layout import Layout, Process
from jaxgrowth.errors import ModelError, require_choice
from jaxgrowth.models.first_visit import RULES, FirstVisitRule, cut_off_side
from jaxgrowth.models.formulas import Encoding

Encodings = Mapping[str, Encoding]


class Link(NamedTuple):
    """Between the engine's unbounded scale and the reported one.

    Each way takes an array and its array module, NumPy or JAX's.
    """

    report: Callable
    unbound: Callable


class Term(NamedTuple):
    """A population coefficient: it adds `column` of the covariates to a child's `parameter`."""

    label: str
    parameter: int
    column: int
    link: Link | None = None


@dataclass(frozen=True)
class Structure:
    """A model's parameters, once its formulas have met data."""

    layout: Layout
    names: tuple[str, ...]
    """A child's parameters, in the layout's order."""
    terms: tuple[Term, ...]
    """In the order that they are shown."""
    shown: tuple[int, ...]
    """The parameters with a random effect, in the order that they are shown."""


class Encoded(NamedTuple):
    """A cohort in a model's terms."""

    encodings: Encodings
    covariates: np.ndarray
    """`[column, child]`. Column 0 is constant."""
    features: Sequence[np.ndarray]
    """Model time, then whatever else the process reads, over visits."""


class Guess(NamedTuple):
    """Where to start, by a child's parameter."""

    mean: np.ndarray
    scale: np.ndarray
    """How far it might plausibly be from the guess, or differ between children."""
    factor: np.ndarray | None = None
    """Of the effects' covariance, where independent ones of SD `scale` would be a poor start."""
    rate: int | None = None
    """The reversion rate, if there is one."""
    rate_power: np.ndarray | None = None
    """The power of the rate that each parameter follows, if the data's level and spread stay."""


@dataclass(frozen=True, kw_only=True)
class Model(ABC):
    """A linear Gaussian model of one child's visits, with parameters that vary between children."""

    first_visit: str = "auto"
    measurement_error: bool | str = False
    time_scale: float = 365.25
    """Days in one unit of model time."""

    has_slice_density: ClassVar[bool] = False
    """Whether the value itself is a diffusion, as streams need."""

    def __post_init__(self) -> None:
        if not (isinstance(self.time_scale, Real) and 0 < float(self.time_scale) < np.inf):
            raise ModelError(f"time_scale is a positive number of days, not {self.time_scale!r}.")
        object.__setattr__(self, "time_scale", float(self.time_scale))
        require_choice("first_visit", self.first_visit, RULES)
        require_choice("measurement_error", self.measurement_error, ["auto", True, False])
        if self.measurement_error != "auto":
            object.__setattr__(self, "measurement_error", bool(self.measurement_error))

    @property
    def first_visit_rule(self) -> FirstVisitRule:
        return RULES[self.first_visit]

    def suited_to(self, cohort: Cohort) -> tuple[Self, tuple[str, ...]]:
        """The model with `first_visit="auto"` resolved, and what the user should be told."""
        if self.first_visit != "auto":
            return self, ()
        if not (side := cut_off_side(cohort)):
            return replace(self, first_visit="model"), ()
        return replace(self, first_visit="given"), (
            f"First values are cut off from {side}, as when children are enrolled because of them. "
            "So the likelihood is of the later visits given the first, and the parameters describe "
            "the population from which the children were chosen.",
        )

    @property
    def has_exact_likelihood(self) -> bool:
        """Otherwise there is only Laplace's approximation."""
        return True

    def lacks_start(self, labels: Iterable[str]) -> bool:
        """Whether values for the parameters `labels` would say nothing of first visits."""
        return False

    @abstractmethod
    def child_columns(self) -> list[str]:
        """The data columns that must be constant within a child."""

    @abstractmethod
    def visit_columns(self) -> list[str]:
        """The data columns that may change from visit to visit."""

    @abstractmethod
    def encode(self, cohort: Cohort, known: Encodings) -> Encoded:
        """Evaluate the formulas, learning the encodings that are not yet `known`."""

    @abstractmethod
    def structure(self, encodings: Encodings) -> Structure:
        """Lay the parameters out."""

    @abstractmethod
    def guess(self, structure: Structure, cohort: Cohort, features: Sequence[np.ndarray]) -> Guess:
        """Starting values from simple moments of the data."""

    @abstractmethod
    def mean_basis(self, structure: Structure, features: Sequence[np.ndarray]) -> np.ndarray:
        """`[linear parameter, visit]`: curves that span what each parameter does to the mean."""

    @abstractmethod
    def describe(self) -> str:
        """A short name, such as "Cubic SDE"."""

    @abstractmethod
    def equation(self) -> str:
        """The model as one line of plain text."""

    @property
    def rate_sign(self) -> float:
        """A child reverts if this times its first parameter is positive. 0 if there is no rate."""
        return 0.0

    @property
    def holds_inputs(self) -> bool:
        """Whether what is read at one visit acts until the next."""
        return False

    def counting_process(self) -> Process | None:
        """For errors that run over visit order, the process with the visit's number as its time."""
        return None

    def visit_frame(self, cohort: Cohort) -> pd.DataFrame:
        """What formulas over visits may read: the data's columns, and model time `t`."""
        columns = {name: cohort.column(name).array for name in self.visit_columns()}
        t = cohort.days / self.time_scale
        return pd.DataFrame(columns | {"t": t}, index=cohort.visits.index, copy=False)


def free_entries(size: int, correlated: bool, full_rows: Iterable[int] = ()) -> tuple:
    """The free entries of a Cholesky factor, row by row."""
    full = range(size) if correlated else set(full_rows)
    return tuple((i, j) for i in range(size) for j in range(i + 1) if i == j or i in full)


def typical_jump(cohort: Cohort) -> float:
    """From one value to the next. It gives measurement error its starting value."""
    return float(np.median(np.abs(np.diff(cohort.values))) or np.std(cohort.values))


class Moments(NamedTuple):
    """A rough split of a cohort's variation, for starting values."""

    coefficients: np.ndarray
    between_sd: float
    within_sd: float
    correlation: float
    """Between a child's successive deviations from its own level."""
    residual: np.ndarray
    """By visit, with gross outliers drawn in."""


def rough_moments(cohort: Cohort, basis: np.ndarray) -> Moments:
    """Regress on `basis` `[column, visit]`, and describe what is left."""
    size = np.sqrt(np.mean(basis**2, axis=1)) + 1e-300
    scaled = basis / size[:, None]
    solution = np.linalg.lstsq(scaled @ scaled.T, scaled @ cohort.values, rcond=1e-13)[0]
    residual = cohort.values - solution @ scaled
    # Gross outliers would otherwise decide the start.
    reach = 4 * np.quantile(np.abs(residual), 0.9)
    residual = np.clip(residual, -reach, reach) if reach > 0 else residual
    level = np.add.reduceat(residual, cohort.first) / cohort.counts
    deviation = residual - np.repeat(level, cohort.counts)
    total, pairs = float(np.mean(residual**2)), max(cohort.n_visits - cohort.n_children, 1)
    within = max(float(deviation @ deviation) / pairs, 0.02 * total)
    lagged = deviation[1:] * deviation[:-1]
    lagged[cohort.last[:-1]] = 0
    correlation = lagged.sum() / pairs / within
    # Taking out each child's mean biases the correlation down, by about (1 + r) / visits.
    correlation += (1 + correlation) * cohort.n_children / pairs
    between = max(total - within, 0.1 * total)
    correlation = np.clip(correlation, 0.1, 0.95)
    return Moments(solution / size, between**0.5, within**0.5, correlation, residual)

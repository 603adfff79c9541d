"""What a model must supply, for fitting, sampling, forecasting and simulation to work on it."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, replace
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from equinox import Module

from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort
from jaxgrowth.engine.state_space.transition import Process
from jaxgrowth.errors import ModelError, require_choice
from jaxgrowth.models.first_visit import RULES, FirstVisitRule, cut_off_side
from jaxgrowth.models.formulas import Encoding
from jaxgrowth.models.parameters import MEASUREMENT_SD, OUTLIERS, Parameter, Structure
from jaxgrowth.models.starting_values import Guess

ERRORS = ("auto", "robust", True, False)
Encodings = Mapping[str, Encoding]


class Encoded(NamedTuple):
    """A cohort in a model's terms."""

    encodings: Encodings
    covariates: np.ndarray
    """`[column, child]`. Column 0 is constant."""
    features: Sequence[np.ndarray]
    """Model time, then whatever else the process reads, over visits."""


class Model(Module):
    """A linear Gaussian model of one child's visits, with parameters that vary between children."""

    _: KW_ONLY
    first_visit: str = "auto"
    measurement_error: bool | str = False
    time_scale: float = 365.25
    """Days in one unit of model time."""

    meaning: ClassVar[str]
    """What the equation says, in words about the `{outcome}`."""
    glosses: ClassVar[Mapping[str, str]] = {}
    """What its own parameters mean, by name, where their roles say too little."""
    has_slice_density: ClassVar[bool] = False
    """Whether the value itself is a diffusion, as streams need."""
    has_linear_mean: ClassVar[bool] = False
    """Whether the mean is a regression that the variances leave alone."""
    level_parameter: ClassVar[str | None] = None
    """The parameter that adds the same to all of a child's values, if there is one."""
    keeps_every_part: ClassVar[bool] = False
    """Whether anchors hold whatever the visits cannot identify, so that nothing is refused."""
    usual_zeros: ClassVar[Mapping[str, str]] = {}
    """SDs that sound fits often put at zero, and what that means."""
    guesses_from_data: ClassVar[bool] = True
    """If not, the starting values are the user's, and may be far out."""

    def __post_init__(self) -> None:
        if not (isinstance(self.time_scale, Real) and 0 < float(self.time_scale) < np.inf):
            raise ModelError(f"time_scale is a positive number of days, not {self.time_scale!r}.")
        self.time_scale = float(self.time_scale)
        require_choice("first_visit", self.first_visit, RULES)
        require_choice("measurement_error", self.measurement_error, ERRORS)
        if not isinstance(self.measurement_error, str):
            self.measurement_error = bool(self.measurement_error)

    @property
    def first_visit_rule(self) -> FirstVisitRule:
        return RULES[self.first_visit]

    @property
    def joint_outcomes(self) -> tuple[str, ...]:
        """The outcomes, if it is a model of several."""
        return ()

    def view_of(self, cohort: Cohort) -> Cohort:
        """What it is fitted to, given one outcome's part of a joint cohort."""
        return cohort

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
    def modelled(self) -> Self:
        """This model, with every visit an observation."""
        return replace(self, first_visit="model")

    @property
    def error_parameters(self) -> list[Parameter]:
        """Those that `measurement_error` adds. Until "auto" is resolved, it adds none."""
        added = {True: [MEASUREMENT_SD], "robust": [MEASUREMENT_SD, *OUTLIERS]}
        return added.get(self.measurement_error, [])

    @property
    def errors_in_words(self) -> str:
        names = {"measurement_sd": "measurement error", "outlier_sd": "outliers"}
        return " and ".join(names[p.name] for p in self.error_parameters if p.name in names)

    def with_errors(self, outliers: bool) -> Self:
        """What `measurement_error="auto"` tries first."""
        return replace(self, measurement_error="robust" if outliers else True)

    def remedy(self, tails: bool) -> str:
        """What to try, if intervals fail in their `tails` or else at some ages."""
        if tails and self.measurement_error != "robust":
            return (
                "measurement_error='robust' (--measurement-error robust), which allows for outliers"
            )
        return "GrowthSDE (--model growth), in which the pace of growth falls with age"

    @property
    def allows_reml(self) -> bool:
        return False

    @property
    def has_exact_likelihood(self) -> bool:
        """Otherwise there is only Laplace's approximation."""
        return True

    def lacks_start(self, labels: Iterable[str]) -> bool:
        """Whether values for the parameters `labels` would say nothing of first visits."""
        return False

    def described_by(self, labels: Iterable[str]) -> Self:
        """The model to simulate from values for `labels`, with no data to choose its terms."""
        return self

    def with_terms(self, cohort: Cohort, by_visit: Sequence[str], by_child: Sequence[str]) -> Self:
        """With formulas' terms added to the mean or, if that is not linear, to the drift."""
        raise ModelError(f"Name the arms in {self.describe()}'s own formulas.")

    @abstractmethod
    def child_columns(self) -> list[str]:
        """The data columns that must be constant within a child."""

    @abstractmethod
    def visit_columns(self) -> list[str]:
        """The data columns that may change from visit to visit."""

    def all_columns(self) -> list[str]:
        """Those that its formulas read, of a child and of a visit."""
        return [*self.child_columns(), *self.visit_columns()]

    @abstractmethod
    def encode(self, cohort: Cohort, known: Encodings) -> Encoded:
        """Evaluate the formulas, learning the encodings that are not yet `known`."""

    def encode_held(self, cohort: Cohort, known: Encodings, ages: np.ndarray) -> Encoded:
        """For visits at `ages`, whose inputs were read at the ages that `cohort` holds."""
        encoded, time = self.encode(cohort, known), ages * DAYS_PER_UNIT[cohort.age_unit]
        return encoded._replace(features=[time / self.time_scale, *encoded.features[1:]])

    @abstractmethod
    def structure(self, encodings: Encodings) -> Structure:
        """Lay the parameters out."""

    def structure_in_clusters(self, encodings: Encodings) -> Structure:
        """With a random level for each cluster."""
        return self.structure(encodings).in_clusters(self.level_parameter)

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

    @abstractmethod
    def options_in_words(self, structure: Structure, entry_day: float) -> list[str]:
        """What the equation leaves unsaid, a sentence at a time."""

    @abstractmethod
    def basis_units(
        self, basis: np.ndarray, guess: Guess, structure: Structure, spread: float
    ) -> Any:
        """How much of each row of `mean_basis` would move a child by the data's `spread`."""

    @abstractmethod
    def for_one_child(self) -> Self:
        """The part of this model that one child's visits can identify."""

    @abstractmethod
    def family(self, mixed: bool) -> tuple[object, Mapping[str, str]]:
        """What nested models share, and the names that this one's parameters have there.

        `mixed` is for a comparison with a model of another class.
        """

    def fixed_effects(self, structure: Structure, encodings: Encodings) -> Iterable[str]:
        return (term.label for term in structure.terms)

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

"""A mean curve, a child's level, and a deviation from both whose pace falls with age."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from equinox import field
from jax import Array

from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort
from jaxgrowth.engine.runtime import settle
from jaxgrowth.engine.state_space.matrices import Matrix
from jaxgrowth.engine.state_space.transition import Measurement, Process, Transition
from jaxgrowth.errors import DataError, ModelError
from jaxgrowth.models.base import Encoded, Encodings
from jaxgrowth.models.formulas import variables
from jaxgrowth.models.formulas.regression import encode_regression, trait_terms
from jaxgrowth.models.parameters import MEASUREMENT_SD, OUTLIERS, Parameter, Structure
from jaxgrowth.models.sde.base import SDE, Rough
from jaxgrowth.models.sde.slices import Slice
from jaxgrowth.models.starting_values import (
    Guess,
    Typical,
    distinct_ages,
    rough_moments,
    typical_errors,
)

MEAN = "~mean"  # a key that no covariate formula can be
MOST_KNOTS, INFANCY_DAYS = 6, 60
SHIFT, HALF_YEAR = 0.08, 0.5  # in years
AGE_OFFSET = 0.05

_LEVEL = Parameter("level", "linear")
_START = Parameter("sd(start)", "shape", "log", natural=True, anchor=0.5, near="deviation_sd")
_POWER = Parameter("measurement_power", "shape", anchor=0.5)


def _slice(shape: Sequence[Array], t0: Array, t1: Array) -> Slice:
    """Of the deviation, between two ages in years."""
    rate, offset, sd = map(jnp.exp, shape[:3])
    power = rate * (offset + HALF_YEAR)
    decay = settle(jnp.exp(power * settle(jnp.log((offset + t0) / (offset + t1)))))
    response = (offset + t1 - (offset + t0) * decay) / (power + 1)
    return Slice(decay, sd**2 * (1 - decay**2), [], response)


def log_age(years: Array) -> Array:
    """What the logarithm of the error's SD is linear in. It is zero at six months."""
    return settle(jnp.log((years + SHIFT) / (HALF_YEAR + SHIFT)))


class Growth(Process):
    """The state is the deviation. The features after time are the mean's, and then the inputs."""

    n_curves: int = field(static=True)
    years: float = field(static=True)
    """In a unit of model time."""

    def step(self, shape: Sequence[Array], before: Array, visit: Array) -> Transition:
        own = _slice(shape, before[0] * self.years, visit[0] * self.years)
        inputs = [own.response * value for value in before[1 + self.n_curves :]]
        return Transition([[own.decay]], [[own.variance]], [[0.0] * (1 + self.n_curves) + inputs])

    def begin(self, shape: Sequence[Array], entry: Array) -> Matrix:
        return [[jnp.exp(2 * shape[3])]]

    def measure(self, shape: Sequence[Array], visit: Array) -> Measurement:
        scale: Any = 1.0
        for power in shape[4:]:
            scale = settle(jnp.exp(2 * power * log_age(visit[0] * self.years)))
        return Measurement((1.0,), [1.0, *visit[1 : 1 + self.n_curves]], scale)


class GrowthSDE(SDE):
    """The model for real children: a measured value is `mean(t) + level + D(t) + error`.

    Each child keeps a `level` of its own. Its deviation `D` reverts to zero at `rate` a year at six
    months, and has the SD `deviation_sd` once its start is forgotten. Its pace is
    `(age_offset + 0.5) / (age_offset + t)`, so it is most volatile in early infancy. The error's SD
    is a power of age, and a few visits are outliers.

    Parameters
    ----------
    mean : str, optional
        A formula in `t`, the age in years, and the columns, which may change between visits. The
        default is a natural spline in `log(t + 0.08)`.
    covariates : dict, optional
        Formulas in columns that describe a child, by what they act on:

        - "mean": an effect that changes with age, as freely as the mean's terms in `t` do.
        - "level": an effect that is the same at every age.
        - "rate", "age_offset", "deviation_sd", "sd(start)" or "outlier_sd": a coefficient is the
          log of a ratio.
        - "measurement_sd": a coefficient is a difference.
    random : list of str, optional
        What differs between children at random. The default is `["level"]`. Add "rate" or
        "deviation_sd" for effects on their logarithms.
    correlated : bool, default False
        Whether a child's random effects are correlated.
    inputs : str, optional
        A formula of time-varying terms that add to the drift of `D`, in the outcome's units a year.
        Each is held at its value from the earlier visit.
    measurement_error : {"auto", "robust", True, False}
        True is a normal error, and "robust" adds outliers to it. "auto" is "robust" wherever the
        visits can identify an error.
    first_visit : {"auto", "model", "given", "condition"}
        "model" treats it like any other. "given", or "condition", suits children who were enrolled
        because of their first value, and "auto" chooses it where first values are plainly cut off.
    time_scale : float, default 365.25
        The days in one unit of the formulas' `t`. It changes nothing else.
    noise, declared
        Inherited from `SDE`. Leave them out.

    Examples
    --------
    >>> cohort = jg.datasets.two_site(200)
    >>> fit = jg.fit(jg.GrowthSDE(covariates={"mean": "site"}), cohort)
    >>> fit.converged
    True
    """

    mean: str | None = None

    has_linear_mean = keeps_every_part = True
    level_parameter = _LEVEL.name
    _deviation_share = 0.85  # of the spread between children, at the start of a fit
    usual_zeros: ClassVar[Mapping[str, str]] = {
        "sd(level)": "the slow deviation alone accounts for the differences between children",
        "measurement_sd": "the deviation alone accounts for the changes between visits",
    }
    glosses: ClassVar[Mapping[str, str]] = {
        "level": "the level",
        "rate": "the speed at which a deviation fades at six months",
        "age_offset": "the age in years over which the pace of growth first halves",
        "deviation_sd": "the SD of a child's deviation from its own level",
        "sd(start)": "the SD of that deviation at the cohort's entry",
        "measurement_power": "the power of age in the error's SD",
        "measurement_sd": "the SD of the error of measurement at six months",
    }
    meaning = (
        "Each child's {outcome} is the population's curve, plus a lasting level of the child's "
        "own, plus a deviation D that drifts back to zero, fastest in early infancy. Each visit "
        "adds an error of measurement, and a few add a gross one."
    )

    def __post_init__(self) -> None:
        if not isinstance(self.mean, str | None):
            raise ModelError("mean is a formula in t and the columns, as in 'ns(t, df=4) + sex'.")
        if self.noise != "log_sigma":
            raise ModelError("GrowthSDE's noise is deviation_sd. Leave `noise` out.")
        self.first_visit = "given" if self.first_visit == "condition" else self.first_visit
        super().__post_init__()

    def declare(self) -> list[Parameter]:
        anchors = {"rate": 2.0, "age_offset": 3.0, "deviation_sd": 1.5}
        own = [Parameter(k, "shape", "log", natural=True, anchor=sd) for k, sd in anchors.items()]
        return [_LEVEL, *own]

    def slice(self, p: Mapping[str, Array], t0: Array, t1: Array) -> Slice:
        return _slice(list(p.values()), t0 * self._years, t1 * self._years)

    def transition(self, params: Mapping[str, Any], t0: Any, t1: Any, x0: Any) -> tuple[Any, Any]:
        """The distribution of the deviation `D(t1)` given `D(t0)`, with no inputs.

        Parameters
        ----------
        params : dict
            `rate`, `age_offset` and `deviation_sd`.
        t0, t1 : float or array
            The earlier and the later age, in model time.
        x0 : float or array
            The deviation at `t0`.

        Returns
        -------
        mean, variance : float or array
            Of a normal distribution.
        """
        return super().transition({"level": 0.0, **params}, t0, t1, x0)

    def typical(self, rough: Rough) -> dict[str, Typical]:
        return {}  # `guess` has its own moments

    @property
    def _years(self) -> float:
        return self.time_scale / DAYS_PER_UNIT["years"]

    @property
    def _entry(self) -> str:
        return "stationary"

    def _process(self, encodings: Encodings) -> Process:
        return Growth(len(curve_names(encodings)), self._years)

    def _parameters(self, encodings: Encodings) -> list[Parameter]:
        level, *others = super()._parameters(encodings)
        curves = [Parameter(f"mean:{name}", "linear") for name in curve_names(encodings)]
        others.insert(3, _START)
        if self.error_parameters:
            others.insert(len(others) + 1 - len(self.error_parameters), _POWER)
        return [level, *curves, *others]

    def _require_known(self, parameters: list[Parameter], inputs_to_come: bool = False) -> None:
        if "mean" in (self.random or ()):
            raise ModelError("A random effect on the mean is the level: use random=['level'].")
        errors = [MEASUREMENT_SD, *OUTLIERS] * (self.measurement_error == "auto")
        super()._require_known([Parameter("mean", "linear"), *parameters, *errors], inputs_to_come)

    def _terms(
        self, shown: Sequence[Parameter], encodings: Encodings
    ) -> list[tuple[str, str, int]]:
        """The level's parameter holds the mean's intercept, and its terms that describe a child."""
        covariates, mean = self._covariates(encodings), encodings[MEAN]
        width = 1 + max((k for own in covariates.values() for k, _ in own), default=0)
        terms = super()._terms(shown, encodings)[1:]
        count = sum(name.startswith("mean:") or name == "level" for _, name, _ in terms)
        added = [(f"mean:{x}", "level", k) for k, x in enumerate(trait_terms(mean), width)]
        of_age = [f"mean:{x}" for x, reads in zip(mean.columns, mean.reads) if reads == ("t",)]
        for k, label in covariates.get("mean", []):
            added += [(f"mean:{label}", "level", k), *((f"{x}:{label}", x, k) for x in of_age)]
        own = sorted(terms[:count], key=lambda term: term[1] == "level")
        return [("mean", "level", 0), *own, *added, *terms[count:]]

    def formulas(self) -> dict[str, str]:
        return dict(self.covariates)

    def lacks_start(self, labels: Any) -> bool:
        return False

    def described_by(self, labels: Iterable[str]) -> Self:
        """With no values for a curve, the mean is flat."""
        has_curve = self.mean or any(label.startswith("mean:ns(") for label in labels)
        return self if has_curve else replace(self, mean="1")

    def with_terms(self, cohort: Cohort, by_visit: Sequence[str], by_child: Sequence[str]) -> Self:
        mean = self.mean or self._default_mean(cohort)
        return replace(self, mean=" + ".join([mean, *by_child, *by_visit]))

    def visit_columns(self) -> list[str]:
        return sorted({*super().visit_columns(), *variables(self.mean or "1")} - {"t"})

    def _default_mean(self, cohort: Cohort) -> str:
        size = min(MOST_KNOTS, ages := distinct_ages(cohort), cohort.n_visits // 10) - 1
        age = f"log({'' if self._years == 1 else f'{self._years!r} * '}t + {SHIFT})"
        # At quantiles alone, monthly visits would leave the fast changes of infancy without a knot.
        is_dense = ages > MOST_KNOTS and np.quantile(cohort.days, 0.02) < INFANCY_DAYS
        return f"ns({age}, df={size}{', even=0.5' * bool(is_dense)})" if size > 0 else "1"

    def encode(self, cohort: Cohort, known: Encodings) -> Encoded:
        if (youngest := cohort.ages.min()) < 0:
            raise DataError(f"GrowthSDE begins at birth, and there is an age of {youngest:g}.")
        encodings, covariates, (t, *inputs) = super().encode(cohort, known)
        learnt = known.get(MEAN)
        formula = learnt.formula if learnt else self.mean or self._default_mean(cohort)
        names, frame = [x for x in variables(formula) if x != "t"], self.visit_frame(cohort)
        mean, by_child, by_visit = encode_regression(formula, frame, cohort, names, learnt)
        if mean.columns[:1] != ("Intercept",):
            raise ModelError(f"The formula {formula!r} may not remove the implied intercept.")
        encodings = {**encodings, MEAN: mean}
        covariates = np.vstack([covariates, *map(by_child.__getitem__, trait_terms(mean))])
        curves = [by_visit[name] for name in curve_names(encodings)]
        return Encoded(encodings, covariates, [t, *curves, *inputs])

    def encode_held(self, cohort: Cohort, known: Encodings, ages: np.ndarray) -> Encoded:
        """The mean goes on with age while the inputs are held."""
        now = self.encode(replace(cohort, visits=cohort.visits.assign(**{cohort.age: ages})), known)
        if not self.inputs:
            return now
        inputs = SDE.encode(self, cohort, known).features[1:]
        return now._replace(features=[*now.features[: -len(inputs) or None], *inputs])

    def mean_basis(self, structure: Structure, features: Sequence[np.ndarray]) -> np.ndarray:
        return np.array([np.ones(len(features[0])), *features[1:]])

    def basis_units(
        self, basis: np.ndarray, guess: Guess, structure: Structure, spread: float
    ) -> Any:
        is_input = np.char.startswith(structure.names[structure.layout.linear.start :], "input:")
        return spread * np.where(is_input, 2 * np.exp(guess.mean[0]), 1)

    def guess(self, structure: Structure, cohort: Cohort, features: Sequence[np.ndarray]) -> Guess:
        typical = self._typical(cohort, features, structure.names[structure.layout.linear.start :])
        return Guess(*np.transpose([typical.get(name, Typical(0, 1)) for name in structure.names]))

    def _typical(
        self, cohort: Cohort, features: Sequence[np.ndarray], linear: Sequence[str]
    ) -> dict[str, Typical]:
        """From the spread about a pooled curve, and the usual change from visit to visit."""
        basis = np.array([np.ones(cohort.n_visits), *features[1:]])
        count = sum(not name.startswith("input:") for name in linear)
        moments = rough_moments(cohort, basis[:count])
        clock = (AGE_OFFSET + HALF_YEAR) * np.log(AGE_OFFSET + features[0] * self._years)
        gaps, jumps = (np.delete(np.diff(x), cohort.last[:-1]) for x in (clock, moments.residual))
        sd = float(np.hypot(moments.between_sd, moments.within_sd))
        # Half the variance of a change, robustly. Rounded values may often not change at all.
        change = max(np.quantile(np.abs(jumps), 0.68) ** 2 / 2, 1e-4 * sd**2)
        error = np.sqrt(0.4 * change) * bool(self.error_parameters)
        deviation = sd * (self._deviation_share if "level" in (self.random or ()) else 1)
        rate = -np.log1p(-min((change - error**2) / deviation**2, 0.8)) / np.median(gaps)
        typical = typical_errors(cohort, moments) | {
            "rate": Typical(np.log(rate), 0.3),
            "age_offset": Typical(np.log(AGE_OFFSET), 0.5),
            "deviation_sd": Typical(np.log(deviation), 0.2),
            "sd(start)": Typical(np.log(deviation), 0.2),
            "measurement_sd": Typical(error, error / 2),
            "measurement_power": Typical(0, 0.2),
        }
        sizes = np.sqrt(np.mean(basis**2, axis=1))
        scales = sd / 2 / np.where(sizes > 0, sizes, 1)
        means = np.pad(moments.coefficients, (0, len(basis) - count))
        return typical | dict(zip(linear, map(Typical, means, scales)))

    def for_one_child(self) -> Self:
        raise ModelError(
            "One child's visits cannot identify GrowthSDE. Fit an OU or an LMM to each."
        )

    def remedy(self, tails: bool) -> str:
        if tails and self.measurement_error != "robust":
            return super().remedy(tails)
        if "deviation_sd" not in (self.random or ()):
            return "random=['level', 'deviation_sd'], so that some children are steadier"
        return "covariates on deviation_sd or measurement_sd, or a fit to a narrower range of ages"

    def family(self, mixed: bool) -> tuple[object, Mapping[str, str]]:
        return GrowthSDE, {"level": "mean"}

    def describe(self) -> str:
        return "GrowthSDE"

    def equation(self) -> str:
        mean = f"mean ~ {self.mean}" if self.mean else "a spline for the mean"
        drift = "(inputs - rate pace D)" if self.inputs else "-rate pace D"
        return (
            f"y = mean(t) + level + D(t) + error, with {mean}, dD = {drift} dt + deviation_sd "
            "sqrt(2 rate pace) dW and pace = (age_offset + 0.5) / (age_offset + years)"
        )


def curve_names(encodings: Encodings) -> list[str]:
    """The mean's columns that change from visit to visit."""
    if (mean := encodings.get(MEAN)) is None:
        return []
    traits = trait_terms(mean)
    return [column for column in mean.columns[1:] if column not in traits]

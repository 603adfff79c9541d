"""The analyses that a simulation study applies to each replicate."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from jaxgrowth.analyses.simulation.simulator import Draw
from jaxgrowth.analyses.velocity.metrics import METRICS, Velocities, measure
from jaxgrowth.analyses.velocity.options import Density, Options, read_density
from jaxgrowth.analyses.velocity.visits import select
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.runtime import spread
from jaxgrowth.errors import JaxgrowthError, listing, require_choice, unknown
from jaxgrowth.inference.intervals.limits import normal_quantile
from jaxgrowth.inference.intervals.regression import regress
from jaxgrowth.inference.maximum_likelihood.fitting import Task, fit_many
from jaxgrowth.inference.maximum_likelihood.identifiability import check_options
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.models.base import Model
from jaxgrowth.models.formulas import encode, variables
from jaxgrowth.models.specification import Specification

COLUMNS = ["estimate", "se", "lower", "upper", "p"]


class Answer(NamedTuple):
    """What one method made of one replicate."""

    terms: tuple[str, ...]
    values: np.ndarray
    """`[term, column]`, for `COLUMNS`."""
    failure: str = ""
    boundary: bool = False
    spec: Specification | None = None
    """What the terms' labels mean, if they are a fit's."""

    @classmethod
    def failed(cls, why: str) -> "Answer":
        return cls((), np.empty((0, len(COLUMNS))), why)

    def joined(self, more: "Answer") -> "Answer":
        values = np.vstack([self.values, more.values])
        return self._replace(terms=self.terms + more.terms, values=values)


@dataclass(frozen=True)
class Batch:
    """Replicates that are analysed together."""

    draws: Sequence[Draw]
    level: float
    device: str
    shared: dict[Any, Any] = field(default_factory=dict)
    """Work that several methods need, done once."""

    @property
    def cohorts(self) -> list[Cohort]:
        return [draw.cohort for draw in self.draws]


class Analysis(ABC):
    @property
    def calls_back(self) -> bool:
        """Whether it runs a user's function, which need not be safe on several threads."""
        return False

    @abstractmethod
    def columns(self) -> list[str]:
        """The data columns that it is known to read."""

    @abstractmethod
    def answers(self, batch: Batch) -> list[Answer]:
        """One for each cohort. A failure is an answer too."""


@dataclass(frozen=True, eq=False)
class Method(Analysis):
    """An analysis for a `study`: a model with the options of `fit`, or a function of a Cohort.

    Parameters
    ----------
    analysis : model or function
        A function returns a Fit; a DataFrame, indexed by term, with some of `estimate`, `se`,
        `lower`, `upper` and `p`; or a dict from each term to an estimate or to `(estimate, se)`.
        Missing intervals and tests are Wald's.
    integration, reml
        As in `fit`.
    sandwich : bool
        Whether errors are robust even without clusters. With clusters they always are.
    terms : list or dict, optional
        The terms to keep. A dict also renames, as in `{"effect": "arm[T.treated]"}`.
    derived : function, optional
        Further terms from each converged Fit, in any form that `analysis` may return.

    Examples
    --------
    >>> method = jg.Method(jg.LMM("t + site"), terms={"TZ": "site[T.TZ]"})
    >>> result = jg.study(jg.datasets.two_site_fit(), method, replicates=2)
    >>> list(result.replicates["term"])
    ['TZ', 'TZ']
    """

    analysis: Model | Callable[[Cohort], Any]
    _: KW_ONLY
    integration: str = "quadrature"
    reml: bool = False
    sandwich: bool = False
    terms: Mapping[str, str] | Sequence[str] | None = None
    derived: Callable[[Fit], Any] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.analysis, Model):
            check_options(self.analysis, self.integration, self.reml)
        elif not callable(self.analysis) or isinstance(self.analysis, type):
            raise JaxgrowthError(
                "A method is a model such as OU(), a name such as 'ancova' or a function of a "
                f"cohort, not {self.analysis!r}."
            )
        elif self.reml or self.integration != "quadrature":
            raise JaxgrowthError("integration and reml are for a model. A function fits its own.")
        if self.terms is not None and not isinstance(self.terms, Mapping):
            names = [self.terms] if isinstance(self.terms, str) else self.terms
            object.__setattr__(self, "terms", {name: name for name in names})

    def columns(self) -> list[str]:
        model = self.analysis
        return model.all_columns() if isinstance(model, Model) else []

    @property
    def calls_back(self) -> bool:
        return self.derived is not None or not isinstance(self.analysis, Model)

    def task(self, draw: Draw) -> tuple[Any, Cohort]:
        """What is fitted in this replicate, and to what."""
        return self.analysis, draw.cohort

    def of_fit(self, fit: Fit, level: float) -> Answer:
        table = fit.table(level, sandwich=self.sandwich or None)
        values = table.to_numpy()[:, list(map(table.columns.get_loc, COLUMNS))]
        return Answer(tuple(table.index), values, "", fit.on_boundary, fit.spec)

    def of_function(self, result: Any, level: float) -> Answer:
        return read_answer(result, level)

    def answers(self, batch: Batch) -> list[Answer]:
        analysis = self.analysis
        if not isinstance(analysis, Model):
            return [guarded(self._answer, analysis, c, batch.level) for c in batch.cohorts]
        fits = self.fits(batch.draws, batch.device)
        return [guarded(self._answer, lambda fit: fit, fit, batch.level) for fit in fits]

    def fits(self, draws: Sequence[Draw], device: str) -> list[Fit | JaxgrowthError]:
        """Of its model, to each replicate."""
        return self.fitted(spread(self.task, draws), device)

    def fitted(self, tasks: Sequence[Task], device: str) -> list[Fit | JaxgrowthError]:
        return fit_many(tasks, integration=self.integration, reml=self.reml, device=device)

    def _answer(self, function: Callable[[Any], Any], argument: Any, level: float) -> Answer:
        if isinstance(result := function(argument), JaxgrowthError):
            raise result
        if not isinstance(result, Fit):
            answer = self.of_function(result, level)
        elif result.failure:
            return Answer.failed(f"did not converge: {result.failure}")
        else:
            answer = self.of_fit(result, level)
            if self.derived:
                answer = answer.joined(read_answer(self.derived(result), level, "statistic"))
        if len(set(answer.terms)) < len(answer.terms):
            raise JaxgrowthError(f"Two terms share a name, among {listing(answer.terms, 20)}.")
        if not isinstance(self.terms, Mapping):
            return answer
        for label in self.terms.values():
            if label not in answer.terms:
                raise JaxgrowthError(unknown("term", label, answer.terms))
        rows = [answer.terms.index(label) for label in self.terms.values()]
        return answer._replace(terms=tuple(self.terms), values=answer.values[rows])


def guarded(work: Callable[..., Answer], *arguments: Any) -> Answer:
    try:
        return work(*arguments)
    except MemoryError:
        raise  # the machine's failure, which would bias the study if it counted as the method's
    except JaxgrowthError as error:
        return Answer.failed(str(error))
    except Exception as error:
        return Answer.failed(f"{type(error).__name__}: {error}")


def read_answer(result: Any, level: float, name: str = "estimate") -> Answer:
    """From what a user's function returned. Intervals and tests that it lacks are Wald's."""
    rows: Mapping[Any, Any]
    if isinstance(result, pd.DataFrame):
        rows = result.to_dict("index")
    elif isinstance(result, Mapping | pd.Series):
        rows = dict(result)
        rows = {name: rows} if rows.keys() & {"estimate", "p"} else rows
    else:
        rows = {name: result}
    if not rows:
        raise JaxgrowthError("The function returned no terms.")
    values = [_row(term, given, level) for term, given in rows.items()]
    return Answer(tuple(map(str, rows)), np.array(values))


def _row(term: Any, given: Any, level: float) -> list[float]:
    if isinstance(given, tuple | list) and len(given) == 2:
        given = dict(zip(COLUMNS, given))
    elif isinstance(given, Real) or getattr(given, "shape", None) == ():
        given = {"estimate": given}
    if not (isinstance(given, Mapping) and given.keys() & {"estimate", "p"}):
        raise JaxgrowthError(
            f"For {term} the function gave a {type(given).__name__}. Expected a number, "
            f"(estimate, se), or some of {listing(COLUMNS)}."
        )
    row = {column: float(given[column]) for column in COLUMNS if column in given}
    estimate, se = row.get("estimate", np.nan), row.get("se", np.nan)
    if not np.isfinite(row["estimate" if "estimate" in row else "p"]):
        raise JaxgrowthError(f"The result for {term} is not finite.")
    if "se" in row and not 0 < se < np.inf:
        raise JaxgrowthError(f"The standard error of {term} is not positive and finite.")
    if abs(row.get("p", 0) - 0.5) > 0.5:
        raise JaxgrowthError(f"The p-value of {term} is not between 0 and 1.")
    reach = normal_quantile(level) * se
    wald = [estimate, se, estimate - reach, estimate + reach, 2 * ndtr(-abs(estimate / se))]
    return [row.get(column, default) for column, default in zip(COLUMNS, wald)]


@dataclass(frozen=True, eq=False)
class VelocityMethod(Analysis):
    """An analysis for a `study`: a velocity metric, regressed on columns that describe a child.

    The terms are `velocity:` and each of the formula's, as in `velocity:arm[T.treated]`. Errors are
    robust to unequal variances (HC2), so two groups get Welch's, and to clusters (CR2).

    Parameters
    ----------
    metric : {"delta", "conditional_delta", "fixed_slope", "random_slope", "crs"}
        As `velocity` gives them.
    by : str
        The regression's formula.
    start, end : float, optional
        The interval of age. The default is from the youngest to the oldest.
    density : int or "all"
        How many visits to use of each child: its first, its last, and those nearest to evenly
        spaced ages between them.
    standardised : bool
        Whether the metric is divided by its SD, which puts the five on one scale.
    options : dict, optional
        Further arguments of `velocity`.

    Examples
    --------
    >>> method = jg.VelocityMethod("crs", by="site", end=365)
    >>> result = jg.study(jg.datasets.two_site_fit(), method, replicates=2)
    >>> list(result.replicates["term"])
    ['velocity:site[T.TZ]', 'velocity:site[T.TZ]']
    """

    metric: str
    by: str
    _: KW_ONLY
    start: float | None = None
    end: float | None = None
    """By default, the youngest and oldest ages."""
    density: Density = "all"
    standardised: bool = True
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_choice("velocity metric", self.metric, METRICS)
        object.__setattr__(self, "density", read_density(self.density))
        self._options(-np.finfo(float).max, np.finfo(float).max)
        if not self.columns():
            raise JaxgrowthError("A velocity method compares children: give by, as in by='arm'.")

    def _options(self, youngest: float, oldest: float) -> Options:
        start = youngest if self.start is None else self.start
        return Options.of(start=start, end=oldest if self.end is None else self.end, **self.options)

    def columns(self) -> list[str]:
        return variables(self.by)

    def answers(self, batch: Batch) -> list[Answer]:
        return [guarded(self._answer, batch, k) for k in range(len(batch.draws))]

    def _answer(self, batch: Batch, position: int) -> Answer:
        cohort = batch.draws[position].cohort
        options = self._options(float(cohort.ages.min()), float(cohort.ages.max()))
        key = (position, options, self.density, self.by)
        if key not in batch.shared:
            velocities = measure(select(cohort, options), self.density)
            batch.shared[key] = (velocities, *self._regressors(cohort, velocities))
        velocities, labels, matrix, cluster = batch.shared[key]
        if self.metric in velocities.failures:
            return Answer.failed(velocities.failures[self.metric])
        slopes = velocities.slopes.get(self.metric)
        vanished = slopes is not None and slopes.limit is not None
        if vanished and not self.standardised:
            return Answer.failed("the slopes' variance is zero, so they have no scale")
        outcome = velocities.children[self.metric + "_z" * self.standardised].to_numpy()
        kept = [k for k, label in enumerate(labels) if label != "Intercept"]
        values = regress(outcome, matrix, cluster, batch.level)[kept]
        return Answer(tuple(f"velocity:{labels[k]}" for k in kept), values, boundary=vanished)

    def _regressors(self, cohort: Cohort, velocities: Velocities) -> tuple[Any, Any, Any]:
        traits = cohort.traits(self.columns(), "So it cannot compare them.")
        kept = velocities.selection.kept
        encoding, matrix = encode(self.by, traits[kept])
        return encoding.columns, matrix.T, cohort.cluster_codes[kept] if cohort.cluster else None

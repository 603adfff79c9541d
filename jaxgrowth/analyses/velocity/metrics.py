"""The five velocity metrics, at one data density."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxgrowth.analyses.velocity.lines import Lines, Slopes, fit_lines, own_lines
from jaxgrowth.analyses.velocity.options import Density, Options, read_density
from jaxgrowth.analyses.velocity.visits import Selection, Series, select
from jaxgrowth.data.cohort import Cohort, audit_table
from jaxgrowth.errors import DataError, ModelError
from jaxgrowth.signatures import passed_on, suggests_options

METRICS = {
    "delta": "Unconditional delta",
    "conditional_delta": "Conditional delta",
    "fixed_slope": "Fixed slope",
    "random_slope": "Random slope",
    "crs": "Conditional random slope",
}
_MIXED = ("random_slope", "crs")
_MODEL_COLUMNS = ["mean_slope", "sd_intercept", "sd_slope", "residual_sd", "loglik"]


@dataclass(frozen=True, eq=False, repr=False)
class Velocities:
    """What `fit_velocity` returns: each child's velocities, and how they were reached.

    Attributes
    ----------
    children : DataFrame
        What `velocity` returns.
    density : int or "all"
        How many visits were used of each child.
    selection, series, slopes, failures
        For the package's own use.
    """

    children: pd.DataFrame
    density: Density
    selection: Selection
    series: Series
    """The visits used at this density."""
    slopes: dict[str, Slopes]
    failures: dict[str, str]
    """The mixed models that could not be fitted, and why. Only `velocity_tables` allows any."""

    @property
    def models(self) -> pd.DataFrame:
        """The mixed models: mean slope a year, SDs, log-likelihood, AIC and BIC."""
        return pd.DataFrame.from_dict(self._models(), orient="index").rename_axis("metric")

    @property
    def left_out(self) -> pd.DataFrame:
        """The children who have no velocity, by id, with the `reason`."""
        return self.selection.left_out()

    @property
    def audit(self) -> pd.DataFrame:
        """The input rows in the interval that were left out for being past `z_limit`."""
        rows = self.selection.cohort.visits.index[self.selection.extreme]
        return audit_table(rows, "dropped", "the outcome is past z_limit")

    @property
    def cautions(self) -> list[str]:
        """What has to be known to read this density's columns."""
        cautions = [f"{metric} is missing. {why}" for metric, why in self.failures.items()]
        for metric, slopes in self.slopes.items():
            if slopes.limit is not None:
                meaning = "It holds the standardised limit, which has an SD of 1 and no unit."
                cautions.append(f"For {metric}, {slopes.note}. {meaning}")
            elif slopes.residual_sd == 0:
                meaning = f"Slopes are not shrunk, and {metric}_z is their standardised limit."
                cautions.append(f"For {metric}, {slopes.note}. {meaning}")
            elif slopes.note:
                cautions.append(f"For {metric}, {slopes.note}.")
        if self.selection.options.residual == "ar1" and self.series.counts.max() == 2:
            cautions.append(
                "With two visits a child, AR(1) errors are part of the random intercept."
            )
        if self.density != "all" and (short := np.sum(self.series.counts < int(self.density))):
            cautions.append(f"Children with fewer than {self.density} visits use all: {short:,}.")
        return cautions

    @property
    def notes(self) -> list[str]:
        """Who was left out, and what has to be known to read the columns."""
        return self.selection.notes() + self.cautions

    def require_fitted(self) -> None:
        for metric, why in self.failures.items():
            raise ModelError(f"There is no {metric} at density {self.density}. {why}")

    def _models(self) -> dict[str, dict[str, float]]:
        prices = {"aic": 2.0, "bic": np.log(len(self.children))}  # as `Fit`, which counts children
        return {
            metric: {name: float(getattr(slopes, name)) for name in _MODEL_COLUMNS}
            | {name: float(p * slopes.n_params - 2 * slopes.loglik) for name, p in prices.items()}
            for metric, slopes in self.slopes.items()
        }

    def __repr__(self) -> str:
        title = f"Velocities of {len(self.children):,} children, at density {self.density}"
        return "\n".join([title, self.models.round(3).to_string(), *self.notes])


@suggests_options
def velocity(
    cohort: Cohort,
    *,
    start: float,
    end: float,
    density: Density = "all",
    min_visits: int = 5,
    z_limit: float | None = 6.0,
    baseline_by: float | None = None,
    follow_up_from: float | None = None,
    covariance: str = "independent",
    baseline_effect: bool = False,
    residual: str = "independent",
) -> pd.DataFrame:
    """Each child's growth velocity between two ages, by the five metrics of Leung et al.

    The defaults are the paper's primary analysis. `fit_velocity` also lists the children who were
    left out.

    Parameters
    ----------
    cohort : Cohort
        The visits.
    start, end : float
        The ages between which to measure growth, inclusive, in the cohort's unit.
    density : int or "all"
        How many visits to use of each child: its first, its last, and those nearest to evenly
        spaced ages between them.
    min_visits : int
        Children with fewer visits in the interval are left out, at every density.
    z_limit : float or None
        Visits further than this from zero are left out. Use None for centimetres or kilograms.
    baseline_by : float, optional
        Children first seen in the interval after this age are left out.
    follow_up_from : float, optional
        Children last seen in the interval before this age are left out. Without it, as in the
        paper, a change over half of the interval can stand for the whole.
    covariance : {"independent", "unstructured"}
        Of the intercept and slope behind `random_slope`. The CRS keeps independent effects, which
        is what makes it uncorrelated with the baseline.
    baseline_effect : bool
        Whether the CRS's model has the baseline as a main effect too.
    residual : {"independent", "ar1"}
        The errors of both mixed models. AR(1) runs over visit order.

    Returns
    -------
    DataFrame
        By id: `baseline`, the changes `delta` and `conditional_delta`, and the slopes a year
        `fixed_slope`, `random_slope` and `crs`. Then those five over their SDs, as `delta_z` and so
        on, and the last two plus the mean slope, as `random_slope_who` and `crs_who`. Its `attrs`
        hold `notes` and the `models`.

    Warns
    -----
    UserWarning
        Where a variance is zero, which changes what some columns mean.

    Examples
    --------
    >>> cohort = jg.datasets.length_for_age(200)
    >>> jg.velocity(cohort, start=0, end=365.25)[["baseline", "delta", "crs_z"]].head(2).round(2)
        baseline  delta  crs_z
    id
    1       0.21  -3.26  -0.11
    2      -2.58   2.29   2.60
    """
    result = fit_velocity(**locals())
    if cautions := result.cautions:
        warnings.warn(" ".join(cautions), stacklevel=3)
    return result.children


@suggests_options
def fit_velocity(
    cohort: Cohort,
    *,
    start: float,
    end: float,
    density: Density = "all",
    min_visits: int = 5,
    z_limit: float | None = 6.0,
    baseline_by: float | None = None,
    follow_up_from: float | None = None,
    covariance: str = "independent",
    baseline_effect: bool = False,
    residual: str = "independent",
) -> Velocities:
    """As `velocity`, with the mixed models and an account of who was left out.

    Parameters
    ----------
    cohort : Cohort
        The visits.
    start, end : float
        The ages between which to measure growth, inclusive, in the cohort's unit.
    density : int or "all"
        How many visits to use of each child: its first, its last, and those nearest to evenly
        spaced ages between them.
    min_visits, z_limit, baseline_by, follow_up_from, covariance, baseline_effect, residual
        As in `velocity`.

    Returns
    -------
    Velocities
        With `children`, `models`, `left_out`, `audit` and `notes`. It gives no warning.

    Examples
    --------
    >>> cohort = jg.datasets.length_for_age(200)
    >>> result = jg.fit_velocity(cohort, start=0, end=365.25)
    >>> len(result.children), len(result.left_out)
    (187, 13)
    """
    options, density = Options(**passed_on(locals(), "cohort", "density")), read_density(density)
    result = measure(select(cohort, options), density)
    result.require_fitted()
    return result


def measure(selection: Selection, density: Density) -> Velocities:
    series = selection.at(density)
    first, last = series.values[series.first], series.values[series.last]
    lines, baseline = own_lines(series), first - first.mean()
    _require_variation(selection, "is the same at every child's baseline", first)
    raw = {
        "delta": last - first,
        "conditional_delta": _given(last, baseline),
        "fixed_slope": lines.coefficients[1],
    }
    for left in (raw["conditional_delta"], _given(raw["fixed_slope"], baseline)):
        _require_variation(selection, "changes alike in all children with one baseline", left)

    slopes, failures, against_who = {}, {}, {}
    for metric, condition in zip(_MIXED, (None, baseline)):
        try:
            model = slopes[metric] = _mixed(series, lines, condition, selection.options)
        except ModelError as error:
            failures[metric] = str(error)
            raw[metric] = against_who[f"{metric}_who"] = np.full(len(first), np.nan)
        else:
            raw[metric] = model.predicted if model.limit is None else _standardised(model.limit)
            against_who[f"{metric}_who"] = model.mean_slope + model.predicted
    standardised = {f"{metric}_z": _standardised(values) for metric, values in raw.items()}
    children = pd.DataFrame({"baseline": first} | raw | standardised | against_who, selection.ids)
    result = Velocities(children, density, selection, series, slopes, failures)
    children.attrs = {"notes": result.notes, "models": result._models()}
    return result


def _mixed(series: Series, lines: Lines, baseline: np.ndarray | None, options: Options) -> Slopes:
    correlated = options.covariance == "unstructured" and baseline is None
    residual = options.residual if lines.freedom else "independent"
    if not correlated and residual == "independent":
        return fit_lines(lines, baseline, options.baseline_effect)
    from jaxgrowth.analyses.velocity.general import fit_general  # only this route loads JAX

    return fit_general(series, baseline, options.baseline_effect, correlated, residual)


def _given(values: np.ndarray, centred: np.ndarray) -> np.ndarray:
    """The residuals of a regression on one centred covariate."""
    return values - values.mean() - centred * np.sum(centred * values) / np.sum(centred**2)


def _standardised(values: np.ndarray) -> np.ndarray:
    return values / values.std(ddof=1)


def _require_variation(selection: Selection, complaint: str, values: np.ndarray) -> None:
    """Dividing by an SD that is only rounding would turn noise into z-scores."""
    if np.ptp(values) <= 1e-10 * np.abs(selection.series.values[selection.series.last]).max():
        raise DataError(
            f"{selection.cohort.outcome} {complaint}, so conditional velocities are undefined."
        )

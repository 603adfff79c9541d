"""The correlation between ages that a fit implies, and what follows for a pair of visits."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxgrowth.analyses.prediction.arguments import populations_of
from jaxgrowth.analyses.prediction.history import too_early
from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort
from jaxgrowth.engine.prediction.moments import pair_moments
from jaxgrowth.errors import DataError, JaxgrowthError, listing, require_number, unknown
from jaxgrowth.inference.estimands.numbers import checked_numbers
from jaxgrowth.inference.estimands.outcomes import for_each_outcome
from jaxgrowth.inference.estimands.visits import held_ages, regular_visits, trait_columns
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.models.specification import Specification

DEFAULT_AGES = 13
MAX_MATRIX_AGES = 400
MAX_PATTERNS = 64
DRAWS = 50

Given: TypeAlias = Mapping[str, Any] | pd.DataFrame | None


class _Pairs(NamedTuple):
    """The distribution of measured values at two ages, `[start or end, pair]`."""

    mean: np.ndarray
    sd: np.ndarray
    correlation: np.ndarray

    def given(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and SD at the end, by linear regression on the start."""
        slope = self.correlation * self.sd[1] / self.sd[0]
        spread = self.sd[1] * np.sqrt(1 - self.correlation**2)
        return self.mean[1] + slope * (z - self.mean[0]), spread


def implied_correlation(
    fit: Estimate,
    ages: ArrayLike | None = None,
    *,
    given: Given = None,
    spacing: float | None = None,
    extrapolate: bool = False,
) -> pd.DataFrame:
    """The correlation between a child's measured values at each pair of ages.

    Parameters
    ----------
    fit : Fit or Posterior
        The fitted model, of any kind.
    ages : list of float, optional
        In the cohort's unit. By default they span it.
    given : dict or DataFrame, optional
        Covariates' values, as in `{"site": "TZ"}`, or one for each pair of ages. Those left out are
        averaged over the fitted children. A time-varying column must be given.
    spacing : float, optional
        The gap between visits, which matters to an SDE's inputs and to AR(1) errors. The default is
        the cohort's median.
    extrapolate : bool
        Whether to answer at ages far from those at which children were seen.

    Returns
    -------
    DataFrame
        The matrix. Its `attrs["extrapolated"]` lists the ages near which few children were seen.

    Examples
    --------
    >>> jg.implied_correlation(jg.datasets.two_site_fit(), [30, 183, 365]).round(2)
    age    30.0   183.0  365.0
    age
    30.0    1.00   0.62   0.59
    183.0   0.62   1.00   0.66
    365.0   0.59   0.66   1.00
    """
    populations_of(fit, 1)
    grid = checked_numbers(fit.support.even_ages(DEFAULT_AGES) if ages is None else ages, "ages")
    if len(grid) > MAX_MATRIX_AGES:
        raise JaxgrowthError(f"ages has {len(grid):,} values, and the limit is {MAX_MATRIX_AGES}.")
    if any(np.ndim(value) for value in _as_dict(given).values()):
        raise JaxgrowthError("For a matrix, `given` takes one value of each covariate.")
    matrix, (row, column) = np.eye(len(grid)), np.triu_indices(len(grid), 1)
    found = _pairs(fit, (grid[row], grid[column]), given, spacing, extrapolate)
    matrix[row, column] = matrix[column, row] = found.correlation
    index = pd.Index(grid, name="age")
    table = pd.DataFrame(matrix, index, index)
    table.attrs["extrapolated"] = grid[fit.support.lacks(grid)].tolist()
    return table


@for_each_outcome
def regression_to_mean(
    fit: Estimate,
    start: ArrayLike,
    start_z: ArrayLike,
    end: ArrayLike,
    *,
    given: Given = None,
    spacing: float | None = None,
    extrapolate: bool = False,
) -> pd.DataFrame:
    """What to expect at a later age from one earlier value, split into trend and regression.

    The ages and values broadcast.

    Parameters
    ----------
    fit : Fit or Posterior
        The fitted model, of any kind.
    start : float or array
        The earlier age, in the cohort's unit.
    start_z : float or array
        The value measured then.
    end : float or array
        The later age.
    given : dict or DataFrame, optional
        Covariates' values, as in `{"site": "TZ"}`, or one for each pair of ages. Those left out are
        averaged over the fitted children. A time-varying column must be given.
    spacing : float, optional
        The gap between visits, which matters to an SDE's inputs and to AR(1) errors. The default is
        the cohort's median.
    extrapolate : bool
        Whether to answer at ages far from those at which children were seen.

    Returns
    -------
    DataFrame
        `expected` has the SD `sd`. Its `change` from `start_z` is the sum of the population's
        `trend` and of `regression` to the mean. `extrapolated` marks a pair with an age near which
        few children were seen.

    Examples
    --------
    >>> fit = jg.datasets.two_site_fit()
    >>> jg.regression_to_mean(fit, 183, -2, 365)[["expected", "trend", "regression"]].round(2)
       expected  trend  regression
    0      -1.4  -0.26        0.86
    """
    start, start_z, end = _columns(given, start=start, start_z=start_z, end=end)
    found = _pairs(fit, (start, end), given, spacing, extrapolate)
    (expected, sd), trend = found.given(start_z), found.mean[1] - found.mean[0]
    table = {"start": start, "start_z": start_z, "end": end, "correlation": found.correlation}
    table |= {"expected": expected, "sd": sd, "change": expected - start_z, "trend": trend}
    lacking = fit.support.lacks(start) | fit.support.lacks(end)
    return pd.DataFrame(table | {"regression": expected - start_z - trend, "extrapolated": lacking})


def conditional_z(
    fit: Estimate,
    start: ArrayLike,
    start_z: ArrayLike,
    end: ArrayLike,
    end_z: ArrayLike,
    *,
    given: Given = None,
    spacing: float | None = None,
    extrapolate: bool = False,
) -> np.ndarray | float:
    """How far a later value is from what an earlier one led one to expect, in SDs.

    Over the population it has mean 0 and SD 1, and is uncorrelated with the earlier value. The
    arguments broadcast, so each child may have its own ages and covariates.

    Parameters
    ----------
    fit : Fit or Posterior
        The fitted model, of any kind.
    start, end : float or array
        The earlier and the later age, in the cohort's unit.
    start_z, end_z : float or array
        The values measured at them.
    given : dict or DataFrame, optional
        Covariates' values, as in `{"site": "TZ"}`, or one for each pair of ages. Those left out are
        averaged over the fitted children. A time-varying column must be given.
    spacing : float, optional
        The gap between visits, which matters to an SDE's inputs and to AR(1) errors. The default is
        the cohort's median.
    extrapolate : bool
        Whether to answer at ages far from those at which children were seen.

    Returns
    -------
    float or array
        NaN for a missing value, or for an age far from the cohort's.

    Examples
    --------
    >>> fit = jg.datasets.two_site_fit()
    >>> round(jg.conditional_z(fit, start=183, start_z=-2.0, end=365, end_z=-1.5), 2)
    -0.11
    """
    arguments = {"start": start, "start_z": start_z, "end": end, "end_z": end_z}
    start, start_z, end, end_z = _columns(given, **arguments)
    expected, sd = _pairs(fit, (start, end), given, spacing, extrapolate).given(start_z)
    z = (end_z - expected) / sd
    return z if len(z) != 1 or any(map(np.ndim, arguments.values())) else float(z[0])


def _as_dict(given: Given) -> dict[str, Any]:
    if not isinstance(given, Mapping | pd.DataFrame | None):
        raise JaxgrowthError("given holds covariates' values by name, as in {'site': 'TZ'}.")
    return {} if given is None else dict(given)


def _columns(given: Given, **arguments: ArrayLike) -> list[np.ndarray]:
    others = [np.shape(x) for x in _as_dict(given).values()]
    try:
        arrays = [np.atleast_1d(np.asarray(x, dtype=float)) for x in arguments.values()]
        (size,) = np.broadcast_shapes(*(x.shape for x in arrays), *others)
    except (TypeError, ValueError):
        raise JaxgrowthError(
            f"{listing(arguments)} each take a number, or a list of one length, which is also "
            "that of any list in `given`."
        ) from None
    return [np.broadcast_to(x, size) for x in arrays]


def _pairs(
    fit: Estimate, ages: Any, given: Given, spacing: float | None, extrapolate: bool
) -> _Pairs:
    (start, end), populations = ages, populations_of(fit, DRAWS)
    # A formula may read the age column itself. A fit without its data cannot say which that is.
    spec, age = populations[0].spec, fit.bound.cohort.age if fit.bound else "~age"
    far, counted = _check_ages(fit, start, end, extrapolate), spec.model.counting_process()
    if spacing is not None and not (counted or spec.model.holds_inputs):
        raise JaxgrowthError("spacing is only for an LMM with residual='ar1', or an SDE's inputs.")
    spacing = fit.support.gap if spacing is None else require_number("spacing", spacing, 0)
    known, patterns = _covariates(fit, age, given, len(start))
    cases = known.assign(**{"~early": np.minimum(start, end), "~late": np.maximum(start, end)})
    complete = cases.notna().all(axis=1).to_numpy() & ~far
    moments, cases = np.full((5, len(cases)), np.nan), cases[complete]
    if len(cases):
        codes = cases.groupby(list(cases), observed=True).ngroup().to_numpy()
        cases = cases.iloc[np.unique(codes, return_index=True)[1]]
        early, late = cases[["~early", "~late"]].to_numpy().T
        (ages, held), total = _steps(spec, early, late, spacing), 0.0
        for traits, share in patterns:
            covariates, visits = _encode(spec, cases.assign(**traits), age, ages, held)
            visits[:, 0] = ages / spacing if counted else visits[:, 0]
            for each in populations:
                slots = each.coefficients(len(covariates)) @ covariates
                found = pair_moments(spec.counting_layout, slots, visits, fit.device)
                found[2:] += each.cluster_sd**2
                total += share / len(populations) * found
        moments[:, complete] = np.asarray(total)[:, codes]
    mean, sd = moments[:2], np.sqrt(moments[2:4] - moments[:2] ** 2)
    correlation = (moments[4] - mean[0] * mean[1]) / (sd[0] * sd[1])
    mean, sd = (np.where(start < end, x, x[::-1]) for x in (mean, sd))
    return _Pairs(mean, sd, correlation)


def _check_ages(fit: Estimate, start: np.ndarray, end: np.ndarray, extrapolate: bool) -> np.ndarray:
    """Which pairs have an age too far from the cohort's to be answered."""
    support, ages = fit.support, np.array([start, end])
    unsupported = too_early(support, ages) | support.is_far_from(ages)
    wrong = np.isinf(ages) | (unsupported & (not extrapolate))
    if np.isinf(ages).any() or (wrong.size and wrong.any(0).all()):
        raise JaxgrowthError(
            f"The fit says nothing of the age {ages[wrong][0]:g}. It covers {support}. "
            "extrapolate=True gives an answer all the same."
        )
    if len(same := np.flatnonzero(start == end)):
        raise JaxgrowthError(f"Pair {same[0]} starts and ends at one age, {start[same[0]]:g}.")
    return wrong.any(0)


def _covariates(
    fit: Estimate, age: str, given: Given, size: int
) -> tuple[pd.DataFrame, list[tuple[dict[str, Any], float]]]:
    """Each pair's given values, and the fitted children's patterns of the rest with shares."""
    traits, values = trait_columns(fit.spec), _as_dict(given)
    read = sorted({*traits, *fit.spec.model.visit_columns()} - {age})
    if not isinstance(given, pd.DataFrame) and (extra := [x for x in values if x not in read]):
        raise DataError(unknown("covariate in this model", extra[0], read or ["-"]))
    columns = {
        name: pd.Series(list(x) if np.ndim(x) else [x]).array.take(np.arange(size) % np.size(x))
        for name, x in values.items()
        if name in read
    }
    known, rest = pd.DataFrame(columns, pd.RangeIndex(size)), [x for x in read if x not in values]
    if needed := [name for name in rest if name not in traits or age == "~age"]:
        raise DataError(f"Give a value of {listing(needed)}, as in given={{{needed[0]!r}: 0}}.")
    if not rest:
        return known, [({}, 1.0)]
    children = pd.DataFrame({name: fit.data.cohort.per_child(name)[0] for name in rest})
    if len(children.drop_duplicates()) > MAX_PATTERNS:
        middles = (np.arange(MAX_PATTERNS) + 0.5) * len(children) // MAX_PATTERNS
        children = children.sort_values(rest).iloc[middles.astype(int)]
    shares = children.value_counts(normalize=True)
    return known, [(dict(zip(rest, key)), share) for key, share in shares[shares > 0].items()]


def _steps(
    spec: Specification, early: np.ndarray, late: np.ndarray, spacing: float
) -> tuple[np.ndarray, np.ndarray]:
    """`[row, case]`: ages from the entry through both of a pair, and where formulas are read."""
    entry = spec.entry_day / DAYS_PER_UNIT[spec.age_unit]
    if not spec.model.holds_inputs:
        return np.array([np.minimum(entry, early), early, late]), np.array([early, early, late])
    # Each leg passes every regular visit. Those outside it make steps of no length.
    regular = regular_visits(entry, late.max(), spacing)[:, None]
    ages = np.vstack([np.minimum(regular, early), early, regular[1:].clip(early, late), late])
    return ages, held_ages(entry, ages, spacing)


def _encode(
    spec: Specification, cases: pd.DataFrame, age: str, ages: np.ndarray, held: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each case as a child with visits at `ages`: its covariates, and `[row, feature, case]`."""
    rows, count = ages.shape
    frame = cases.iloc[np.arange(count).repeat(rows)].assign(**{age: held.T.ravel()})
    children = Cohort(frame, rows * np.arange(count + 1), (), age, spec.age_unit, spec.outcome)
    encoded = spec.model.encode_held(children, spec.encodings, ages.T.ravel())
    return encoded.covariates, np.reshape(encoded.features, (-1, count, rows)).transpose(2, 0, 1)

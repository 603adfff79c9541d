"""The correlation between ages that a fit implies, and what follows for a pair of visits."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxgrowth.analyses.prediction.forecast import EARLY, populations_of
from jaxgrowth.analyses.prediction.future import checked_numbers, trait_columns
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.pairs import pair_moments
from jaxgrowth.engine.runtime import computing
from jaxgrowth.errors import DataError, JaxgrowthError, listing, unknown
from jaxgrowth.inference.estimate import Estimate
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
) -> pd.DataFrame:
    """The correlation between a child's measured values at each pair of `ages`.

    `ages` are in the cohort's unit, and by default span it. `given` holds covariates' values; those
    that it lacks are averaged over the fitted children. Errors that are AR(1) over visit order need
    the `spacing` of visits, which by default is the cohort's median.
    """
    populations_of(fit, 1)
    everywhere = np.linspace(*fit.spec.age_range, DEFAULT_AGES)
    grid = checked_numbers(everywhere if ages is None else ages, "ages")
    if len(grid) > MAX_MATRIX_AGES:
        raise JaxgrowthError(f"ages has {len(grid):,} values, and the limit is {MAX_MATRIX_AGES}.")
    if any(np.ndim(value) for value in _as_dict(given).values()):
        raise JaxgrowthError("For a matrix, `given` takes one value of each covariate.")
    matrix, (row, column) = np.eye(len(grid)), np.triu_indices(len(grid), 1)
    found = _pairs(fit, grid[row], grid[column], given, spacing)
    matrix[row, column] = matrix[column, row] = found.correlation
    index = pd.Index(grid, name="age")
    return pd.DataFrame(matrix, index, index)


def regression_to_mean(
    fit: Estimate,
    start: ArrayLike,
    start_z: ArrayLike,
    end: ArrayLike,
    *,
    given: Given = None,
    spacing: float | None = None,
) -> pd.DataFrame:
    """What to expect at the age `end`, of children who measured `start_z` at the age `start`.

    The arguments broadcast. `expected` has the SD `sd`, and its `change` from `start_z` is the sum
    of the population's `trend` and of `regression` to the mean. See `implied_correlation` for the
    options.
    """
    start, start_z, end = _columns(given, start=start, start_z=start_z, end=end)
    found = _pairs(fit, start, end, given, spacing)
    (expected, sd), trend = found.given(start_z), found.mean[1] - found.mean[0]
    table = {"start": start, "start_z": start_z, "end": end, "correlation": found.correlation}
    table |= {"expected": expected, "sd": sd, "change": expected - start_z, "trend": trend}
    return pd.DataFrame(table | {"regression": expected - start_z - trend})


def conditional_z(
    fit: Estimate,
    start: ArrayLike,
    start_z: ArrayLike,
    end: ArrayLike,
    end_z: ArrayLike,
    *,
    given: Given = None,
    spacing: float | None = None,
) -> np.ndarray | float:
    """How far `end_z` is from what `start_z` led one to expect, in SDs.

    Over the population it has mean 0 and SD 1, and is uncorrelated with `start_z`. The arguments
    broadcast, so each child may have its own ages and `given` values. A missing value gives NaN.
    """
    arguments = {"start": start, "start_z": start_z, "end": end, "end_z": end_z}
    start, start_z, end, end_z = _columns(given, **arguments)
    expected, sd = _pairs(fit, start, end, given, spacing).given(start_z)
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
    fit: Estimate, start: np.ndarray, end: np.ndarray, given: Given, spacing: float | None
) -> _Pairs:
    populations = populations_of(fit, DRAWS)
    spec, age = populations[0].spec, _age_column(fit)
    _check_ages(spec, start, end)
    known, patterns = _covariates(fit, age, given, len(start))
    cases = known.assign(**{"~early": np.minimum(start, end), "~late": np.maximum(start, end)})
    complete = cases.notna().all(axis=1).to_numpy()
    moments, cases = np.full((5, len(cases)), np.nan), cases[complete]
    if len(cases):
        codes = cases.groupby(list(cases), observed=True).ngroup().to_numpy()
        cases = cases.iloc[np.unique(codes, return_index=True)[1]]
        lags, total = _lags(fit, (cases["~late"] - cases["~early"]).to_numpy(), spacing), 0.0
        for traits, share in patterns:
            covariates, visits = _encode(spec, cases.assign(**traits), age)
            for each in populations:
                slots = each.coefficients(len(covariates)) @ covariates
                with computing(fit.device):
                    found = pair_moments(
                        spec.layout, spec.model.rate_sign, each.factor, slots, visits, lags
                    )
                total += share / len(populations) * found
        moments[:, complete] = np.asarray(total)[:, codes]
    mean, sd = moments[:2], np.sqrt(moments[2:4] - moments[:2] ** 2)
    correlation = (moments[4] - mean[0] * mean[1]) / (sd[0] * sd[1])
    mean, sd = (np.where(start < end, x, x[::-1]) for x in (mean, sd))
    return _Pairs(mean, sd, correlation)


def _check_ages(spec: Specification, start: np.ndarray, end: np.ndarray) -> None:
    (low, high), ages = spec.age_range, np.concatenate([start, end])
    if len(wrong := ages[np.isinf(ages) | (ages < low - EARLY * (high - low))]):
        raise JaxgrowthError(
            f"The fit says nothing of the age {wrong[0]:g}. It covers {low:g} to {high:g} "
            f"{spec.age_unit}."
        )
    if len(same := np.flatnonzero(start == end)):
        raise JaxgrowthError(f"Pair {same[0]} starts and ends at one age, {start[same[0]]:g}.")


def _age_column(fit: Estimate) -> str:
    """A formula may read the age column itself. A fit without its data cannot say which that is."""
    try:
        return fit.data.cohort.age
    except JaxgrowthError:
        return "~age"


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


def _lags(fit: Estimate, gaps: np.ndarray, spacing: float | None) -> np.ndarray:
    """How many visits apart two ages are, where the errors run over visit order."""
    if getattr(fit.spec.model, "residual", None) != "ar1":
        if spacing is not None:
            raise JaxgrowthError("spacing is only for an LMM with residual='ar1'.")
        return np.ones_like(gaps)
    if spacing is None:
        cohort = fit.data.cohort
        spacing = float(np.median(np.delete(np.diff(cohort.ages), cohort.last[:-1])))
    if not 0 < spacing < np.inf:
        raise JaxgrowthError(f"spacing is the positive gap between visits, not {spacing!r}.")
    return gaps / spacing


def _encode(spec: Specification, cases: pd.DataFrame, age: str) -> tuple[np.ndarray, np.ndarray]:
    """Each case as a child with two visits: its covariates, and `[row, feature, case]`."""
    frame = cases.iloc[np.arange(2 * len(cases)) // 2]
    frame = frame.assign(**{age: cases[["~early", "~late"]].to_numpy().ravel()})
    pairs = Cohort(frame, 2 * np.arange(len(cases) + 1), (), age, spec.age_unit, spec.outcome)
    encoded = spec.model.encode(pairs, spec.encodings)
    visits = np.reshape(encoded.features, (-1, len(cases), 2)).transpose(2, 0, 1)[[0, 0, 1]]
    visits[0, 0] = np.minimum(spec.entry, visits[1, 0])
    return encoded.covariates, visits

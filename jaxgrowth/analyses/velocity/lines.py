"""The mixed model with an independent random intercept and slope, from each child's own line.

Every fixed effect here moves a child's intercept or slope, so a child's least-squares line and the
scatter about it are sufficient: the line is normal with covariance `D + s (Z'Z)⁻¹`, for `D` the
random effects' covariance and `s` the residual variance. This is the likelihood of `LMM`, in a
form that costs nothing per visit and, unlike the engine's filter, still holds where `s` is zero.
"""

from typing import NamedTuple

import numpy as np

from jaxgrowth.analyses.velocity.visits import SAME_AGE, Series
from jaxgrowth.errors import ModelError

MAX_STEPS = 200
MAX_HALVINGS = 40
SCORING_STEPS = 2  # expected curvature is the safer far from the optimum
ENOUGH = 1e-10  # the fall in deviance that a further step promises


class Lines(NamedTuple):
    """Each child's least-squares line in centred age."""

    coefficients: np.ndarray
    """`[2, child]`: intercepts and slopes."""
    basis: np.ndarray
    """`[3, 2, 2, child]`: what the intercept, slope and residual variances add to a line's."""
    scatter: float
    """The residual sum of squares, exactly zero where it is only rounding."""
    freedom: int
    constant: float
    """The part of the deviance that no parameter changes."""
    separable: bool
    """False with two visits at the same ages for all, which cannot tell slopes from errors."""


class Slopes(NamedTuple):
    """A fitted mixed model."""

    predicted: np.ndarray
    """Each child's random slope."""
    limit: np.ndarray | None
    """`tc' V⁻¹ residual`, where the predicted slopes have no usable scale."""
    mean_slope: float
    sd_intercept: float
    sd_slope: float
    residual_sd: float
    loglik: float
    n_params: int
    note: str


class _Point(NamedTuple):
    """The likelihood at given variances, with the fixed effects at their best."""

    variances: np.ndarray
    deviance: float
    fixed: np.ndarray
    precision: np.ndarray
    weighted: np.ndarray
    """`[2, child]`: `Z' V⁻¹ residual`."""
    information: np.ndarray
    """Of the fixed effects."""


def own_lines(series: Series) -> Lines:
    counts, centred = series.counts, series.years - series.years.mean()
    middle, level = series.total(centred) / counts, series.total(series.values) / counts
    age, value = centred - series.each_visit(middle), series.values - series.each_visit(level)
    spread = series.total(age * age)
    slope = series.total(age * value) / spread
    scatter = float(np.sum((value - series.each_visit(slope) * age) ** 2))
    freedom = len(age) - 2 * len(counts)
    if freedom == 0 or scatter < 1e-20 * np.sum(series.values**2):
        scatter = 0.0
    basis = np.zeros((3, 2, 2, len(counts)))
    basis[0, 0, 0] = basis[1, 1, 1] = 1
    basis[2] = [[1 / counts + middle**2 / spread, -middle / spread], [-middle / spread, 1 / spread]]
    constant = np.log(counts * spread).sum() + len(age) * np.log(2 * np.pi)
    varied = max(np.ptp(centred[series.first]), np.ptp(centred[series.last])) > SAME_AGE
    coefficients = np.array([level - slope * middle, slope])
    return Lines(coefficients, basis, scatter, freedom, constant, freedom > 0 or varied)


def fit_lines(lines: Lines, baseline: np.ndarray | None, main_effect: bool) -> Slopes:
    """Maximum likelihood. A centred `baseline` moves the slope, and may move the intercept."""
    terms: list[tuple[int, float | np.ndarray]] = [(0, 1.0), (1, 1.0)]
    if baseline is not None:
        terms += [(1, baseline), (0, baseline)][: 1 + main_effect]
    design = np.zeros((len(terms), *lines.coefficients.shape))
    for k, (moved, covariate) in enumerate(terms):
        design[k, moved] = covariate

    exact = lines.freedom > 0 and lines.scatter == 0  # the likelihood then has no upper bound
    point = _maximise(lines, design, has_error=lines.separable and not exact)
    _, slope, residual = point.variances
    note = ""
    if not lines.separable:
        note = (
            "with two visits at the same ages for every child, the slope and residual variances "
            "are not identified"
        )
    elif slope == 0 or residual == 0:
        note = f"the {'slope' if slope == 0 else 'residual'} variance is estimated at zero"
    sds = np.sqrt(point.variances) if lines.separable else np.full(3, np.nan)
    return Slopes(
        predicted=slope * point.weighted[1],
        limit=point.weighted[1] if slope == 0 or not lines.separable else None,
        mean_slope=point.fixed[1],
        sd_intercept=sds[0],
        sd_slope=sds[1],
        residual_sd=sds[2],
        loglik=np.inf if exact else -point.deviance / 2,
        n_params=len(terms) + 3,
        note=note,
    )


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each child's matrix times its vector, over any leading axes."""
    return np.einsum("...abc,...bc->...ac", matrices, vectors)


def _inner(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The matrix of products summed over all but the first axes."""
    return left.reshape(len(left), -1) @ right.reshape(len(right), -1).T


def _evaluate(lines: Lines, design: np.ndarray, variances: np.ndarray) -> _Point | None:
    (a, b), (_, d) = np.einsum("k,kabc->abc", variances, lines.basis)
    determinant, error = a * d - b * b, variances[2]
    if not determinant.min() > 0 or (lines.scatter and not error):
        return None
    precision = np.array([[d, -b], [-b, a]]) / determinant
    weighted_design = _times(precision, design)
    information = _inner(weighted_design, design)
    fixed = np.linalg.solve(information, _inner(weighted_design, lines.coefficients[None])[:, 0])
    residual = lines.coefficients - np.einsum("k,kac->ac", fixed, design)
    weighted = _times(precision, residual)
    deviance = lines.constant + np.log(determinant).sum() + (residual * weighted).sum()
    if lines.scatter:
        deviance += lines.freedom * np.log(error) + lines.scatter / error
    return _Point(variances, deviance, fixed, precision, weighted, information)


def _derivatives(lines: Lines, design: np.ndarray, point: _Point) -> tuple[np.ndarray, ...]:
    """The deviance's gradient in the variances, and its expected and observed curvatures."""
    ratio = np.einsum("abc,kbdc->kadc", point.precision, lines.basis)
    moved, weighted_move = _times(lines.basis, point.weighted), _times(ratio, point.weighted)
    gradient = np.einsum("kaac->k", ratio) - _inner(moved, point.weighted[None])[:, 0]
    expected = _inner(ratio, ratio.swapaxes(1, 2))
    cross = _inner(design, weighted_move)
    explained = _inner(moved, weighted_move) - cross.T @ np.linalg.solve(point.information, cross)
    if lines.scatter:
        error = point.variances[2]
        gradient[2] += lines.freedom / error - lines.scatter / error**2
        expected[2, 2] += lines.freedom / error**2
        explained[2, 2] += lines.scatter / error**3
    return gradient, expected, 2 * explained - expected


def _newton(variances: np.ndarray, gradient: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """The minimum of the quadratic approximation, among variances that are not negative."""
    from scipy.optimize import nnls

    size = np.sqrt(np.abs(np.diag(curvature)))
    root = np.linalg.cholesky(curvature / np.outer(size, size) + 1e-13 * np.eye(len(size)))
    target = root.T @ (variances * size) - np.linalg.solve(root, gradient / size)
    return nnls(root.T, target)[0] / size


def _maximise(lines: Lines, design: np.ndarray, has_error: bool) -> _Point:
    """Projected Newton steps, which land on a variance of zero exactly."""
    variances = np.append(lines.coefficients.var(axis=1), 0.0)
    if lines.scatter:
        variances[2] = lines.scatter / lines.freedom
    elif has_error:
        variances[2] = min(variances[:2] / np.diag(lines.basis[2].mean(axis=-1))) / 2
    point = _evaluate(lines, design, variances)
    for count in range(MAX_STEPS):
        if point is None:
            break
        gradient, expected, observed = _derivatives(lines, design, point)
        free = np.flatnonzero(((point.variances > 0) | (gradient < 0))[: 2 + has_error])
        block = np.ix_(free, free)
        convex = count >= SCORING_STEPS and np.linalg.eigvalsh(observed[block])[0] > 0
        goal = np.zeros(3)
        curvature = (observed if convex else expected)[block]
        goal[free] = _newton(point.variances[free], gradient[free], curvature)
        promised = gradient @ (point.variances - goal)
        if promised < ENOUGH:
            return _evaluate(lines, design, goal) or point
        point = _descend(lines, design, point, goal, promised)
    raise ModelError(
        "The mixed model did not converge. The children's own lines may lie exactly on the model, "
        "which leaves no variance to estimate."
    )


def _descend(
    lines: Lines, design: np.ndarray, point: _Point, goal: np.ndarray, promised: float
) -> _Point | None:
    rounding = 1e-13 * (abs(point.deviance) + abs(lines.constant))
    for share in 0.5 ** np.arange(MAX_HALVINGS):
        trial = _evaluate(lines, design, (1 - share) * point.variances + share * goal)
        if trial and trial.deviance < point.deviance - 0.1 * share * promised + rounding:
            return trial
    return None

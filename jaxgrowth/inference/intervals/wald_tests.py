"""Wald tests of linear combinations of a fit's parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from jaxgrowth.errors import JaxgrowthError, listing, unknown
from jaxgrowth.inference.intervals.limits import t_quantile, t_test
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.inference.results.summary import formatted
from jaxgrowth.inference.results.uncertainty import kind_of

Contrast = str | Mapping[str, float]
_TOO_MANY = (
    "There are too few clusters or children for a robust test of so many contrasts at once. Test "
    "fewer, or pass sandwich=False."
)


@dataclass(frozen=True, eq=False, repr=False)
class WaldTest:
    """What `wald_test` returns.

    Attributes
    ----------
    statistic : float
        The joint test's chi-squared.
    df : int
        Its degrees of freedom.
    p : float
        Its p-value.
    denominator_df : float
        Where it is finite, `p` is from an F distribution and not chi-squared.
    table : DataFrame
        Each contrast's `estimate`, `se`, `lower`, `upper` and `p`.
    """

    statistic: float
    df: int
    p: float
    table: pd.DataFrame
    denominator_df: float = np.inf

    def __repr__(self) -> str:
        by = f" by F on {self.df} and {self.denominator_df:.1f} df" * (self.denominator_df < np.inf)
        joint = f"Wald test: chi-squared {self.statistic:.2f} on {self.df} df, p = {self.p:.3g}{by}"
        return f"{joint}\n\n{formatted(self.table).to_string()}"


def find_label(fit: Fit, name: object) -> str:
    """A parameter's label, whatever its spaces."""
    labels = {label.replace(" ", ""): label for label in fit.spec.parameters.labels}
    if name in labels.values():
        return str(name)
    if (label := labels.get(str(name).replace(" ", ""))) is None:
        raise JaxgrowthError(unknown("parameter", name, labels.values()))
    return label


def wald_test(
    fit: Fit,
    contrasts: Contrast | Sequence[Contrast],
    *,
    value: float | Sequence[float] = 0.0,
    level: float = 0.95,
    sandwich: bool | None = None,
) -> WaldTest:
    """Test combinations of a fit's parameters.

    Parameters
    ----------
    fit : Fit
        The fitted model.
    contrasts : str, dict or list
        A label, or weights by label, as in `{"a1": 1, "a1:site[T.TZ]": 1}`. A list of them is
        tested jointly.
    value : float or list of float
        What each contrast equals under the null hypothesis.
    level : float
        The probability of each interval.
    sandwich : bool, optional
        True for robust errors, and False for the model's. The default is robust if the cohort has
        clusters.

    Returns
    -------
    WaldTest
        The joint test, and a `table` of each contrast.

    Examples
    --------
    >>> fit = jg.fit(jg.LMM("t + site"), jg.datasets.two_site(200))
    >>> at_one_year = {"Intercept": 1, "t": 1}
    >>> jg.wald_test(fit, at_one_year).table[["estimate", "lower", "upper"]].round(2)
                   estimate  lower  upper
    Intercept + t       0.6    0.4   0.79
    """
    fit.require_converged()
    weights = _weights(fit, contrasts)
    null = np.ravel(np.asarray(value, dtype=float))
    if len(null) not in (1, len(weights)) or not np.isfinite(null).all():
        raise JaxgrowthError(f"value is one number, or one for each of {len(weights)} contrasts.")
    _refuse_boundaries(fit, weights, null)
    used, matrix = weights.columns, weights.to_numpy()
    estimate = matrix @ fit.params[used].to_numpy()
    covariance = matrix @ fit.cov(sandwich=sandwich).loc[used, used].to_numpy() @ matrix.T
    se = np.sqrt(np.diag(covariance))
    if not (se > 0).all():
        raise JaxgrowthError(f"There is no standard error for {listing(weights.index[~(se > 0)])}.")

    # Redundant contrasts, such as every pair of three sites, add no degree of freedom.
    z = (estimate - null) / se
    roots, axes = np.linalg.eigh(covariance / np.outer(se, se))
    kept, along = roots > 1e-12, z @ axes
    if np.abs(along[~kept]).max(initial=0) > 1e-5 * (1 + np.abs(z).max()):
        raise JaxgrowthError("These contrasts cannot all have these values at once.")
    statistic, df = float(np.sum(along[kept] ** 2 / roots[kept])), int(kept.sum())
    gradients = matrix @ fit.jacobian[fit.spec.parameters.index.get_indexer(used)]
    independent = (axes[:, kept].T / se) @ gradients
    freedom = fit.uncertainty(sandwich=sandwich).freedom(np.vstack([gradients, independent]))
    own, joint = np.split(freedom, [len(z)])
    is_robust = kind_of(fit, sandwich) == "sandwich"
    p, denominator = _joint(statistic, joint, is_robust)
    if is_robust and df < np.linalg.matrix_rank(matrix):  # too few units to span the contrasts
        raise JaxgrowthError(_TOO_MANY)
    reach = t_quantile(level, own) * se
    columns = {"estimate": estimate, "se": se, "lower": estimate - reach, "upper": estimate + reach}
    table = pd.DataFrame(columns | {"p": t_test(z, own)}, index=weights.index)
    return WaldTest(statistic, df, p, table, denominator)


def _joint(statistic: float, freedom: np.ndarray, is_robust: bool) -> tuple[float, float]:
    """The p-value and the denominator's freedom, from that of each independent contrast.

    A sandwich is a noisy matrix, as in Hotelling's test. The model's is noisy only in its scale.
    """
    if np.isinf(freedom).all():
        return float(chdtrc(len(freedom), statistic)), np.inf
    count, typical = len(freedom), 1 / np.mean(1 / freedom)
    denominator = typical - is_robust * (count - 1)
    if denominator <= 0:
        raise JaxgrowthError(_TOO_MANY)
    ratio = statistic / count * denominator / typical
    return float(fdtrc(count, denominator, ratio)), float(denominator)


def _weights(fit: Fit, contrasts: Contrast | Sequence[Contrast]) -> pd.DataFrame:
    """`[contrast, parameter]`, for the parameters that take part."""
    rows, names = [], []
    several = not isinstance(contrasts, str | Mapping | pd.Series)
    for contrast in contrasts if several else [contrasts]:
        if not isinstance(contrast, str | Mapping | pd.Series):
            raise JaxgrowthError("A contrast is a label, or weights by label such as {'a2': 1}.")
        given = {contrast: 1.0} if isinstance(contrast, str) else contrast
        row = {find_label(fit, name): float(w) for name, w in given.items() if w != 0}
        if not row or not np.isfinite(list(row.values())).all():
            raise JaxgrowthError("A contrast needs finite weights, and one that is not zero.")
        rows.append(row)
        names.append(_name(row))
    if not rows:
        raise JaxgrowthError("Give at least one contrast.")
    return pd.DataFrame(rows, index=names).fillna(0.0)


def _name(weights: Mapping[str, float]) -> str:
    parts = [
        f"{'-' if w < 0 else '+'} {f'{abs(w):g} ' * (abs(w) != 1)}{label}"
        for label, w in weights.items()
    ]
    return " ".join(parts).removeprefix("+ ")


def _refuse_boundaries(fit: Fit, weights: pd.DataFrame, null: np.ndarray) -> None:
    parameters = fit.spec.parameters
    is_sd = pd.Series(parameters.kinds == "sd", parameters.labels)[weights.columns]
    at_zero = weights[((weights != 0).sum(axis=1) == 1) & (null == 0)].any() & is_sd
    if edge := [label for label in weights if label in fit.boundary or at_zero[label]]:
        raise JaxgrowthError(
            f"A Wald test does not hold at the edge of a parameter's range: {listing(edge)}. "
            "Use `profile_interval`, or `compare` with the model that leaves it out."
        )

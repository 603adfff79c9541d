"""Wald tests of linear combinations of a fit's parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from jaxgrowth.errors import JaxgrowthError, listing, unknown
from jaxgrowth.inference.intervals.limits import normal_quantile
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.inference.results.summary import formatted

Contrast = str | Mapping[str, float]


@dataclass(frozen=True, eq=False, repr=False)
class WaldTest:
    """The joint test, and in `table` each contrast's `estimate, se, lower, upper, p`."""

    statistic: float
    df: int
    p: float
    table: pd.DataFrame

    def __repr__(self) -> str:
        joint = f"Wald test: chi-squared {self.statistic:.2f} on {self.df} df, p = {self.p:.3g}"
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
    sandwich: bool = False,
) -> WaldTest:
    """Test that every contrast equals `value`.

    A contrast is a label, or weights by label, as in `{"a1": 1, "a1:site[T.TZ]": 1}`. A list of
    them is tested jointly.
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
    reach = normal_quantile(level) * se
    columns = {"estimate": estimate, "se": se, "lower": estimate - reach, "upper": estimate + reach}
    table = pd.DataFrame(columns | {"p": chdtrc(1, z**2)}, index=weights.index)
    return WaldTest(statistic, df, float(chdtrc(df, statistic)), table)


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

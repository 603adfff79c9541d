"""Fits side by side: information criteria, and likelihood-ratio tests where they are nested."""

from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.errors import JaxgrowthError, ModelError
from jaxgrowth.inference.comparison.nesting import (
    beyond,
    is_nested,
    likelihood_ratio,
    same_fixed_effects,
)
from jaxgrowth.inference.intervals.wald_tests import wald_test
from jaxgrowth.inference.results.fit import Fit

_NO_TEST = {"against": None, "chi2": np.nan, "df": np.nan, "p": np.nan}
_LOGLIK_ERROR = 0.05


def compare(fits: Iterable[Fit] | Mapping[Any, Fit], *, force: bool = False) -> pd.DataFrame:
    """Put fits side by side, with likelihood-ratio tests where they are nested.

    A likelihood ratio trusts the model to say how clusters differ. So where a fit with clusters
    only adds coefficients, `p` is from the robust `wald_test` of those.

    Parameters
    ----------
    fits : list or dict of Fit
        Fits to the same visits. A dict's keys name the rows.
    force : bool
        Fits whose likelihoods are not of the same thing are refused. True tabulates them anyway,
        with a note and no test between them.

    Returns
    -------
    DataFrame
        A row for each fit, in the order given: `loglik`, `n_params`, `aic`, `bic`, and the
        distances from the best, `delta_aic` and `delta_bic`. Then `chi2`, `df` and `p`, the test
        `against` the largest fit that is nested in this one, and `converged` and a `note`. A fit
        that did not converge has no figures.

    Examples
    --------
    >>> cohort = jg.datasets.two_site(200)
    >>> fits = {terms: jg.fit(jg.LMM(terms), cohort) for terms in ["t", "t + site"]}
    >>> jg.compare(fits)[["delta_aic", "p"]].round(2)
              delta_aic    p
    model
    t              0.71  NaN
    t + site       0.00  0.1
    """
    named = _named(fits)
    clashes = {
        (a, b): reason for a, b in combinations(named, 2) if (reason := _clash(named[a], named[b]))
    }
    if clashes and not force:
        (a, b), (difference, remedy) = next(iter(clashes.items()))
        raise ModelError(
            f"{a!r} and {b!r} cannot be compared: they differ in {difference}. {remedy} "
            "For a table that is not like for like, pass force=True."
        )
    tests, first = [], next(iter(named))
    for name, fit in named.items():
        test, notes = _test(fit, named), _notes(fit)
        if clash := clashes.get((first, name)):
            notes.append(f"not comparable with {first}: differs in {clash[0]}")
        if test["against"] in named and fit.loglik < named[test["against"]].loglik - _LOGLIK_ERROR:
            notes.append(f"a local maximum, since it fits worse than {test['against']}")
            test = _NO_TEST
        if test["against"] in named and (robust := _robust_test(named[test["against"]], fit)):
            test = test | {"p": robust[0]}
            notes.append(robust[1])
        tests.append({**test, "converged": fit.converged, "note": "; ".join(notes)})
    table = pd.concat([criteria_table(map(criteria, named.values())), pd.DataFrame(tests)], axis=1)
    return table.set_axis(pd.Index(list(named), name="model", tupleize_cols=False))


def criteria(fit: Fit) -> dict[str, float]:
    """A fit's figures. One that failed has none that could be ranked."""
    figures = {"loglik": fit.loglik, "aic": fit.aic, "bic": fit.bic} if fit.converged else {}
    return figures | {"n_params": fit.n_params}


def criteria_table(rows: Iterable[Mapping[str, float]]) -> pd.DataFrame:
    """`criteria` as a table, with each one's distance from the best."""
    table = pd.DataFrame(list(rows)).reindex(columns=["loglik", "n_params", "aic", "bic"])
    return table.assign(**{f"delta_{c}": table[c] - table[c].min() for c in ("aic", "bic")})


def _named(fits: Iterable[Fit] | Mapping[Any, Fit]) -> dict[Any, Fit]:
    given = fits.values() if isinstance(fits, Mapping) else fits
    listed = list(given) if isinstance(given, Iterable) else []
    if not listed or not all(isinstance(fit, Fit) for fit in listed):
        raise JaxgrowthError(
            "compare takes a list or a dict of the results of `fit`, as in compare([sde, lmm])."
        )
    if isinstance(fits, Mapping):
        return dict(fits)
    names = [fit.model.describe() for fit in listed]
    return {
        f"{name} {names[: k + 1].count(name)}" if names.count(name) > 1 else name: fit
        for k, (name, fit) in enumerate(zip(names, listed))
    }


def _clash(one: Fit, other: Fit) -> tuple[str, str] | None:
    """What keeps two likelihoods from being compared, and the remedy."""
    modes = one.model.first_visit, other.model.first_visit
    if not one.model.first_visit_rule.compares_with(other.model.first_visit_rule):
        return (
            f"first_visit ({modes[0]!r} and {modes[1]!r})",
            "Refit both with first_visit='model', or both with first_visit='given'.",
        )
    if one.fingerprint != other.fingerprint:
        sizes = f"{one.n_visits:,} and {other.n_visits:,} visits"
        outcomes = f"of {one.spec.outcome} and of {other.spec.outcome}"
        return (
            f"their rows ({sizes if one.spec.outcome == other.spec.outcome else outcomes})",
            "Refit both to one cohort, having first dropped the rows that lack a covariate of "
            "either model (each fit's `audit` lists them).",
        )
    if one.reml != other.reml:
        return "method (REML and maximum likelihood)", "Refit both with reml=False."
    if one.reml and not same_fixed_effects(one, other):
        return "their fixed effects, under REML", "Refit both with reml=False."
    return None


def _is_approximate(fit: Fit) -> bool:
    return fit.integration == "laplace" and fit.spec.layout.n_nonlinear > 0


def _notes(fit: Fit) -> list[str]:
    if fit.failure:
        return [f"did not converge: {fit.failure}"]
    return ["Laplace approximation"] * _is_approximate(fit) + ["on the boundary"] * fit.on_boundary


def _robust_test(small: Fit, large: Fit) -> tuple[float, str] | None:
    """The p-value and a note, if the two fits have clusters and differ in coefficients alone."""
    if not (small.n_clusters and large.n_clusters):
        return None
    known, parameters = set(small.spec.parameters.labels), large.spec.parameters
    added = {x: kind for x, kind in zip(parameters.labels, parameters.kinds) if x not in known}
    if set(added.values()) != {"fixed"}:
        return None
    # Where a spline replaces a line, the terms that were added are not the ones to test.
    is_plain = len(added) == large.n_params - small.n_params
    if (contrasts := list(added) if is_plain else beyond(small, large)) is None:
        return np.nan, "no robust test, since the smaller fit's terms are not among these"
    try:
        return wald_test(large, contrasts).p, "p is robust by cluster"
    except JaxgrowthError:
        return np.nan, "too few clusters for a robust test"


def _test(fit: Fit, named: Mapping[Any, Fit]) -> dict[str, Any]:
    """Against the largest fit within `fit`, and of those the best."""

    def testable(small: Fit) -> bool:
        exact = not small.spec.layout.n_nonlinear
        alike = exact or small.integration == fit.integration
        return small.converged and alike and not _clash(small, fit) and is_nested(small, fit)

    by_size = sorted(named, key=lambda name: (-named[name].n_params, -named[name].loglik))
    for name in by_size if fit.converged else []:
        if testable(named[name]):
            return dict(zip(_NO_TEST, (name, *likelihood_ratio(named[name], fit))))
    return _NO_TEST

"""Running the search: one set of rows for every model, and the fits spread over the cores."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from threading import Event
from typing import Any

import pandas as pd
from numpy.linalg import LinAlgError

from jaxgrowth.data.cohort import Cohort, require_cohort
from jaxgrowth.engine.blocks import CPU_WIDTH
from jaxgrowth.engine.compiling.options import FEW_VISITS, done_once
from jaxgrowth.engine.runtime import find_devices, n_cores, side_by_side, spread
from jaxgrowth.errors import JaxgrowthError, require_choice, require_count
from jaxgrowth.inference.comparison.table import criteria, criteria_table
from jaxgrowth.inference.intervals.wald_tests import wald_test
from jaxgrowth.inference.maximum_likelihood.fitting import fit_with_normal_errors
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.inference.search.families import (
    NOISES,
    Candidate,
    Family,
    GrowthSDEs,
    LMMs,
    SDEs,
    quoted,
)
from jaxgrowth.inference.search.procedure import Procedure, Trial
from jaxgrowth.inference.search.result import Search
from jaxgrowth.models.base import ERRORS
from jaxgrowth.models.sde.polynomial import PolynomialSDE
from jaxgrowth.models.specification import Bound, bind
from jaxgrowth.progress import listening, report

_FAMILIES: dict[str, Any] = {"growth": GrowthSDEs, "sde": SDEs, "lmm": LMMs}
_PAPER_DEGREES = {"sde": 3, "lmm": 4}


def search(
    cohort: Cohort,
    *,
    covariates: str | Sequence[str] = (),
    families: str | Sequence[str] = ("growth", "sde", "lmm"),
    criterion: str = "bic",
    max_degree: int | None = None,
    trim: float = 0.1,
    first_visit: str = "auto",
    measurement_error: bool | str = "auto",
    max_noise_degree: int = 2,
    residuals: str | Sequence[str] = ("ar1", "independent"),
    time_scale: float = 365.25,
    device: str = "auto",
) -> Search:
    """Search GrowthSDEs, polynomial SDEs and LMMs by the procedure of Lewis et al., and rank them.

    In each family it raises the polynomial's order, adds random effects, tries other kinds of
    error, puts the covariates on every term and trims them, tries the other covariance, and last
    allows for outliers. The winner's intervals do not allow for its having been chosen.

    Parameters
    ----------
    cohort : Cohort
        The visits. Children who lack a covariate are left out of every model.
    covariates : str or list of str, optional
        Columns that describe a child. Make numeric codes categorical first.
    families : list of {"growth", "sde", "lmm"}
        The kinds of model to try. The last two are the paper's.
    criterion : {"bic", "aic"}
        What decides each step.
    max_degree : int, optional
        Of the polynomials. The default is 3 for SDEs and 4 for LMMs.
    trim : float
        A covariate's term is dropped while its p-value is over this.
    first_visit : {"auto", "model", "given", "condition"}
        As in the models. Every family has the same.
    measurement_error : {"auto", "robust", True, False}
        As in the models. The paper's choice is False.
    max_noise_degree : int
        Of the polynomial in age by which an SDE's noise may change. The paper's is 0.
    residuals : list of {"ar1", "independent", "car1"}
        The kinds that the LMMs may have. Add "car1" where visits are irregular.
    time_scale : float
        The days in one unit of model time `t`, which is therefore years by default.
    device : {"auto", "cpu", "gpu"}
        Where to compute. "auto" takes a GPU if JAX has one and the cohort is large.

    Returns
    -------
    Search
        Print it for every model tried. Its `best` is a Fit.

    Examples
    --------
    >>> cohort = jg.datasets.two_site(200)
    >>> small = {"max_degree": 1, "residuals": "independent", "measurement_error": False}
    >>> found = jg.search(cohort, families="lmm", **small)
    >>> print(found.best.model.equation())
    y ~ t + (1 + t || child), with independent errors
    """
    require_choice("criterion", criterion, ["bic", "aic"])
    require_choice("first_visit", first_visit, ["auto", "model", "given", "condition"])
    require_choice("measurement_error", measurement_error, ERRORS)
    require_count("max_noise_degree", max_noise_degree, 0, len(NOISES) - 1)
    if not 0 <= trim <= 1:
        raise JaxgrowthError(f"trim is a p-value from 0 to 1, not {trim!r}.")
    find_devices(device)
    columns = _listed(covariates)
    errors = {
        "growth": NOISES[:1],
        "sde": NOISES[: max_noise_degree + 1],
        "lmm": _chosen("residual", residuals, ["ar1", "independent", "car1"]),
    }
    common = _common_rows(cohort, columns, first_visit, time_scale)
    cohort, audit, first_visit = common.cohort, common.audit, common.spec.model.first_visit
    searched: dict[str, Family] = {}
    shared = columns, first_visit, time_scale, measurement_error
    for name in _chosen("family", families, list(_FAMILIES)):
        degree = _PAPER_DEGREES.get(name, 0)
        degree = PolynomialSDE(max_degree).degree if degree and max_degree is not None else degree
        searched[name] = _FAMILIES[name](degree, errors[name], *shared)
    trials, fits = _run(searched, cohort, criterion, trim, device)
    left_out = audit["reason"].value_counts().items()
    notes = (*common.notes, *(f"The search left out {n:,} rows: {why}." for why, n in left_out))
    fits = {name: replace(found, notes=(*found.notes, *notes)) for name, found in fits.items()}
    models = dict(enumerate((trial.model for trial in trials.values()), 1))
    return Search(_table(searched, trials, criterion), models, fits, criterion, cohort, audit)


def _listed(names: str | Sequence[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names or ()))


def _chosen(option: str, names: str | Sequence[str], choices: list[str]) -> tuple[str, ...]:
    for name in _listed(names) or [""]:
        require_choice(option, name, choices)
    return _listed(names)


def _common_rows(
    cohort: Cohort, columns: Sequence[str], first_visit: str, time_scale: float
) -> Bound:
    """The visits that the largest model can use, with each child's covariates on all of them."""
    require_cohort(cohort)
    traits = cohort.traits(columns, "A search takes covariates that describe a child.")
    filled = traits.iloc[cohort.child].set_axis(cohort.visits.index)
    cohort = replace(cohort, visits=cohort.visits.assign(**filled))
    covariates = {"a2": " + ".join(map(quoted, columns))} if columns else {}
    model = PolynomialSDE(0, covariates=covariates, first_visit=first_visit, time_scale=time_scale)
    return bind(model, cohort)


def _p_value(found: Fit, labels: list[str]) -> float:
    """A term that there are too few clusters to test is kept."""
    try:
        return wald_test(found, labels).p if labels else 1.0
    except JaxgrowthError:
        if not found.n_clusters:
            raise
        return 0.0


def _try(
    families: Mapping[str, Family], cohort: Cohort, device: str, request: tuple[Candidate, str]
) -> tuple[Trial, Fit | None]:
    candidate, step = request
    family = families[candidate.family]
    model = family.model(candidate)
    n_nonlinear = len(candidate.random.intersection(family.nonlinear))
    # Where compiling is most of the work, models share kernels. Only one or two get outliers.
    shares = cohort.n_visits <= FEW_VISITS and not candidate.outliers
    larger = family.model(family.larger(candidate)) if shares else None
    try:
        with listening(None), done_once(cohort.n_visits, n_nonlinear):
            found = fit_with_normal_errors(model, cohort, device, larger)
            terms = family.terms(candidate) if found.converged else []
            p = {term: _p_value(found, family.coefficients(found, term)) for term in terms}
    except (JaxgrowthError, LinAlgError) as error:
        return Trial(step, model, str(error), {}, {}), None
    found = replace(found, bound=found.data._replace(larger=None))
    failure = found.failure and f"{found.failure}."
    return Trial(step, found.model, failure, criteria(found), p), found


def _run(
    families: Mapping[str, Family], cohort: Cohort, criterion: str, trim: float, device: str
) -> tuple[dict[Candidate, Trial], dict[str, Fit]]:
    """Only each family's best Fit is kept, since a Fit holds data."""
    attempt, over = partial(_try, families, cohort, device), Event()
    # A large cohort's own blocks fill the cores, and its fits would crowd the memory.
    is_small = cohort.n_children < 8 * CPU_WIDTH * n_cores()
    trials: dict[Candidate, Trial] = {}
    turns: dict[Candidate, tuple[int, int]] = {}
    fits: dict[str, Fit] = {}

    def follow(family: Family) -> None:
        own: dict[Candidate, Trial] = {}
        steps = Procedure(family, own, criterion, trim).run()
        batches = ([(c, step) for c in candidates if c not in own] for step, candidates in steps)
        for turn, requests in enumerate(filter(None, batches)):
            if over.is_set():
                return
            report(f"Searching, after {len(trials)} models: {family.name.upper()} {requests[0][1]}")
            results = (spread if is_small else map)(attempt, requests)
            for (candidate, _), (trial, found) in zip(requests, results):
                trials[candidate] = own[candidate] = trial
                turns[candidate] = turn, list(families).index(family.name)
                if found is None or trial.failure:
                    continue
                rival = fits.get(family.name)
                if rival is None or getattr(found, criterion) < getattr(rival, criterion):
                    fits[family.name] = found

    works = [partial(follow, family) for family in families.values()]
    try:
        side_by_side(*works) if is_small else [work() for work in works]
    finally:
        over.set()  # after Ctrl-C, the other threads must not go on searching
    # The models are numbered as if the families had kept in step, so alike on every run.
    in_order = {candidate: trials[candidate] for candidate in sorted(trials, key=turns.__getitem__)}
    return in_order, {name: fits[name] for name in families if name in fits}


def _describe(family: Family, candidate: Candidate, trial: Trial) -> dict[str, Any]:
    by_covariate: dict[str, list[str]] = {}
    for part, name in family.terms(candidate):
        by_covariate.setdefault(name, []).append(family.label(part))
    kind = candidate.errors
    errors = [f"{kind} noise" if kind in NOISES else kind] * (kind != NOISES[0])
    names = {"measurement_sd": "measurement", "outlier_sd": "outliers"}
    errors += [names[p.name] for p in trial.model.error_parameters if p.name in names]
    unstructured = candidate.correlated and len(candidate.random) > 1
    return {
        "family": family.name,
        "step": trial.step,
        "degree": candidate.degree,
        "random": " ".join(family.effects(candidate)),
        "covariance": "unstructured" if unstructured else "diagonal",
        "errors": " + ".join(errors) or "none",
        "covariates": "; ".join(f"{name}: {' '.join(on)}" for name, on in by_covariate.items()),
    }


def _table(
    families: Mapping[str, Family], trials: Mapping[Candidate, Trial], criterion: str
) -> pd.DataFrame:
    described = pd.DataFrame([_describe(families[c.family], c, t) for c, t in trials.items()])
    table = described.join(criteria_table(trial.figures for trial in trials.values()))
    table["converged"] = [not trial.failure for trial in trials.values()]
    table["status"] = [trial.failure or "converged" for trial in trials.values()]
    table.index = pd.RangeIndex(1, len(table) + 1, name="model")
    return table.sort_values(criterion, kind="stable")

"""Reading a saved result, and joining it to the cohort that it came from."""

from dataclasses import replace
from typing import Any

from jaxgrowth.data.cohort import Cohort, require_cohort
from jaxgrowth.data.options import spelled
from jaxgrowth.engine.runtime import choose_device
from jaxgrowth.errors import DataError
from jaxgrowth.files import PathLike
from jaxgrowth.inference.bayes.posterior import Posterior
from jaxgrowth.inference.maximum_likelihood.likelihood import population_loglik
from jaxgrowth.inference.optimise.objective import Objective
from jaxgrowth.inference.optimise.problem import Problem
from jaxgrowth.inference.results.base import fingerprint
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.models.base import Model
from jaxgrowth.models.specification import Bound, Specification, bind
from jaxgrowth.storage import redundancy
from jaxgrowth.storage.migrations import migrate
from jaxgrowth.storage.records import read_record
from jaxgrowth.storage.results import fit_from, posterior_from


def load(path: PathLike, cohort: Cohort | None = None, *, model: Model | None = None) -> Any:
    """Read a saved Fit or Posterior. It runs no code from the file, and refuses an edited one.

    Parameters
    ----------
    path : path
        What `save` wrote, in this release or an earlier one.
    cohort : Cohort, optional
        The cohort that was fitted. With it the log-likelihood is checked, and the results for each
        child are available again. Forecasts for new children do not need it.
    model : SDE, optional
        Your own SDE, since its functions are not saved. For a subclass of `SDE`, it is enough to
        define the class first.

    Returns
    -------
    Fit or Posterior
        As it was saved.

    Examples
    --------
    >>> jg.datasets.two_site_fit().save("fit.json")
    >>> jg.load("fit.json").n_children
    200
    """
    with read_record(path) as (kind, record):
        cls, build, check, join = _KINDS[kind]
        result = build(cls, migrate(record), model)
        if record["version"] == 1:
            check(record, result)
    result = replace(result, device=choose_device("auto", result.n_children))
    return result if cohort is None else join(result, cohort)


def _bind(spec: Specification, cohort: Cohort) -> Bound:
    require_cohort(cohort)
    if spec.cluster is not None and cohort.cluster is None:
        raise DataError(
            f"The saved result has a level for each {spec.cluster}. Read the cohort with "
            f"{spelled('cluster', spec.cluster)}."
        )
    return bind(spec, cohort)


def _fit_with(fit: Fit, cohort: Cohort) -> Fit:
    bound = _bind(fit.spec, cohort)
    if fit.reml:
        found = Objective([Problem.of(bound)], reml=True).begin([fit.vector]).detail[0].loglik
    else:
        found = population_loglik(bound, fit.population, fit.integration, fit.device)
    tolerance = max(0.05, 1e-4 * fit.n_children) if fit.nodes < 14 else 0.02 * fit.n_children**0.5
    differs = fit.converged and not abs(found - fit.loglik) < max(tolerance, 0.05)
    if differs or fingerprint(bound.cohort) != fit.fingerprint:
        raise DataError(
            f"This is not the cohort that was fitted: its log-likelihood is {found:.3f} over "
            f"{bound.cohort.n_visits:,} visits, where the saved fit has {fit.loglik:.3f} over "
            f"{fit.n_visits:,}. Load the fit without a cohort to apply it to other children."
        )
    return replace(fit, bound=bound)


def _posterior_with(posterior: Posterior, cohort: Cohort) -> Posterior:
    bound = _bind(posterior.spec, cohort)
    afresh = replace(posterior, bound=bound, stored=None)
    if afresh.fingerprint != posterior.fingerprint or (
        abs(afresh.loglik_at_mean - posterior.loglik_at_mean) > 0.05
    ):
        raise DataError(
            "This is not the cohort that the posterior came from: its visits or covariates differ. "
            "Load the posterior without a cohort to apply it to other children."
        )
    return replace(posterior, bound=bound)


_KINDS: dict[str, tuple] = {
    "fit": (Fit, fit_from, redundancy.check_fit, _fit_with),
    "posterior": (Posterior, posterior_from, redundancy.check_posterior, _posterior_with),
}

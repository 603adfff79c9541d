"""One model fitted to every child separately."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.blocks import Packed, pack, unpack
from jaxgrowth.engine.runtime import devices_for, spread
from jaxgrowth.engine.separate import ENOUGH, Axes, Solution, fit_separately
from jaxgrowth.errors import ModelError, listing
from jaxgrowth.models.base import Link, Model
from jaxgrowth.models.formulas import variables
from jaxgrowth.models.lmm import LMM
from jaxgrowth.models.sde import SDE
from jaxgrowth.models.specification import Bound, bind

TOO_FEW = "too few visits"
FLAT = 0.01
"""A curvature that leaves the log of a rate with a standard error of 10: it has no upper bound."""
_VARIANCE = Link(lambda x, xp: xp.exp(2 * x), lambda variance: np.log(variance) / 2)


def fit_each(model: Model, cohort: Cohort, *, device: str = "auto") -> pd.DataFrame:
    """Fit `model` to every child alone, by maximum likelihood. The result is indexed by id.

    Its columns are the parameters, `se(parameter)` for each, `loglik`, `aic`, `bic`, `n_visits`,
    `n_left_out`, `converged` and `status`. A child that cannot be fitted has the reason as its
    status, and no estimates.

    Every parameter is the child's own, so `random` adds nothing. An SDE conditions on the first
    visit and has no measurement error, since one child can identify neither.
    """
    bound = bind(_for_one_child(model), cohort)
    _refuse_traits(bound)
    solution = _solve(bound, device)
    n_terms = bound.cohort.counts - bound.spec.model.first_visit_rule.conditioned
    size = bound.spec.parameters.size
    status = _status(solution, n_terms < size)
    fitted = status == "converged"

    with np.errstate(all="ignore"):
        columns = _estimates(bound, solution)
        columns["loglik"] = loglik = np.asarray(solution.loglik)
        columns["aic"] = 2 * size - 2 * loglik
        columns["bic"] = np.log(n_terms) * size - 2 * loglik
    numbers = {name: np.where(fitted, values, np.nan) for name, values in columns.items()}
    frame = pd.DataFrame(numbers, index=bound.cohort.ids).reindex(cohort.ids)

    def for_all(values: np.ndarray, absent: object) -> pd.Series:
        return pd.Series(values, bound.cohort.ids).reindex(cohort.ids, fill_value=absent)

    used = for_all(bound.cohort.counts, 0)
    return frame.assign(
        n_visits=used,
        n_left_out=cohort.counts - used,
        converged=for_all(fitted, False),
        status=for_all(status, TOO_FEW),
    )


def _for_one_child(model: Model) -> Model:
    if isinstance(model, LMM):
        if extra := set(variables(model.random or "0")) - set(variables(model.fixed)):
            raise ModelError(
                f"Each child gets its own fixed effects and no random ones. Put {listing(extra)} "
                "in `fixed`."
            )
    elif not isinstance(model, SDE):
        return model
    if model.measurement_error is True:
        raise ModelError(
            "One child's visits cannot tell measurement error from diffusion. Leave "
            "measurement_error out, or use `fit` on the whole cohort."
        )
    if isinstance(model, LMM):
        first_visit = "model" if model.first_visit == "auto" else model.first_visit
        return replace(model, random=None, first_visit=first_visit, measurement_error=False)
    return replace(model, random=(), first_visit="condition", measurement_error=False)


def _refuse_traits(bound: Bound) -> None:
    if traits := [term.label for term in bound.spec.structure.terms if term.column]:
        raise ModelError(
            f"One child's visits cannot identify {listing(traits)}, which is constant within a "
            "child. Remove it, and compare the children's estimates afterwards."
        )


def _axes(bound: Bound) -> Axes:
    """Where to look. A rate's range comes from the child's own visits, and no one else's."""
    spec, cohort, t = bound.spec, bound.cohort, bound.visits.features[0]
    n_shape, ones = spec.layout.n_shape, np.ones(cohort.n_children)
    centre, unit, span = *np.zeros((2, n_shape, len(ones))), np.outer([-4, 4], ones)
    if n_shape and cohort.counts.max() > 1:
        with np.errstate(all="ignore"):
            guess = spec.model.guess(spec.structure, cohort, bound.visits.features)
        centre, unit = np.outer(guess.mean[:n_shape], ones), np.outer(guess.scale[:n_shape], ones)
        if guess.rate == 0:
            gaps = np.diff(t, append=np.inf)
            gaps[cohort.last] = np.inf
            length = t[cohort.last] - t[cohort.first]
            centre[0], unit[0] = 0, spec.model.rate_sign / length
            # From mildly explosive to a rate that forgets everything within the shortest gap.
            shortest = np.minimum.reduceat(gaps, cohort.first)
            span = np.array([-2 * ones, np.arcsinh(30 * length / shortest)])
    return Axes(centre, unit, span)  # type: ignore[arg-type]


def _solve(bound: Bound, device: str) -> Solution:
    structure, axes = bound.spec.structure, _axes(bound)
    free_noise = np.bool_(any(t.parameter == structure.layout.noise for t in structure.terms))

    def one(packed: Packed) -> Solution:
        own = Axes(*(part[:, packed.children] for part in axes))
        return jax.device_get(fit_separately(structure.layout, own, packed.block, free_noise))

    blocks = pack(bound.visits, devices_for(device, bound.cohort.n_children))
    n_children = bound.cohort.n_children
    return jax.tree.map(lambda *parts: unpack(blocks, parts, n_children), *spread(one, blocks))


def _status(solution: Solution, too_few: np.ndarray) -> np.ndarray:
    """The first reason that applies. NaN passes none of the checks."""
    profile = solution.profile
    reasons = {
        TOO_FEW: too_few,
        "terms are collinear at these visits": ~(profile.inflation < 1e11),
        "no variation about the fit": ~(profile.unexplained > 1e-12),
        "flat likelihood": np.abs(solution.curvature) <= FLAT,
        "did not converge": ~((solution.gain <= ENOUGH) & (solution.curvature > 0)),
    }
    return np.select(list(reasons.values()), list(reasons), "converged")  # type: ignore[arg-type]


def _estimates(bound: Bound, solution: Solution) -> dict[str, np.ndarray]:
    layout, estimates, errors = bound.spec.layout, {}, {}
    for term in bound.spec.structure.terms:
        value = np.asarray(solution.profile.estimates[term.parameter])
        se = np.sqrt(solution.profile.variances[term.parameter])
        is_variance = term.parameter == layout.noise and not layout.log_noise
        if link := _VARIANCE if is_variance else term.link:
            se *= np.abs(link.report(value + 1e-30j, np).imag) * 1e30
            value = link.report(value, np)
        estimates[term.label], errors[f"se({term.label})"] = value, se
    return estimates | errors

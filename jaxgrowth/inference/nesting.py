"""Whether one fitted model is a special case of another, and the likelihood-ratio test if so."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from jaxgrowth.inference.result import Fit
from jaxgrowth.models.formulas import encode
from jaxgrowth.models.lmm import LMM
from jaxgrowth.models.ou import OU
from jaxgrowth.models.polynomial import PolynomialSDE
from jaxgrowth.models.sde import SDE

_SPAN_ROWS = 5000


class _Parts(NamedTuple):
    family: object
    fixed: set
    bounded: set
    """Variances, and whatever else is absent when at the edge of its range."""
    free: set
    """Correlations."""


def _rate_varies(model: OU) -> bool:
    return "alpha" in [*model.covariates, *(model.random or ())]


def _parts(fit: Fit, *, as_polynomial: bool = False) -> _Parts:
    model, structure = fit.model, fit.spec.structure
    family: object = model.dynamics() if isinstance(model, SDE) else type(model)
    names = dict(zip(structure.names, structure.names))
    if isinstance(model, PolynomialSDE):
        family = PolynomialSDE
    elif as_polynomial and isinstance(model, OU) and not _rate_varies(model):
        # With one rate for everyone, the level only rescales the drift's constant.
        family, names = PolynomialSDE, names | {"alpha": "a1", "beta": "a2"}

    def key(label: str) -> frozenset[str]:
        return frozenset(names.get(part, part) for part in label.split(":"))

    effects = [key(structure.names[p]) for p in structure.layout.random]
    fixed = {key(term.label) for term in structure.terms}
    bounded: set = {("sd", effect) for effect in effects}
    bounded |= fixed & {key("measurement_sd")}
    free: set = {frozenset([effects[i], effects[j]]) for i, j in fit.spec.parameters.pairs}
    if isinstance(model, LMM):
        fixed = {key(column) for column in fit.spec.encodings["fixed"].columns}
        if model.residual != "independent":
            (bounded if model.residual == "car1" else free).add(model.residual)
    return _Parts(family, fixed, bounded, free)


def same_fixed_effects(one: Fit, other: Fit) -> bool:
    """REML's likelihood changes even when a fixed effect is only rescaled."""
    return _parts(one).fixed == _parts(other).fixed and (
        one.model.time_scale == other.model.time_scale
    )


def _spans(small: Fit, large: Fit) -> bool:
    """Whether an LMM's fixed effects lie within another's, as a line does within a spline."""
    if not (isinstance(large.model, LMM) and small.bound and large.bound):
        return False
    visits = large.bound.cohort.visits
    if not set(small.model.visit_columns()) <= set(large.model.visit_columns()):
        return False
    frame = large.model.visit_frame(large.bound.cohort)
    encodings = [fit.spec.encodings["fixed"] for fit in (small, large)]
    inner, outer = (encode(known.formula, frame, known)[1] for known in encodings)
    # Random mixtures of the rows keep every linear relation, in a problem of bounded size.
    weights = np.random.default_rng(0).normal(size=len(visits))
    starts = np.arange(0, len(visits), -(-len(visits) // _SPAN_ROWS))
    inner, outer = (np.add.reduceat(m * weights, starts, axis=1).T for m in (inner, outer))
    basis = np.linalg.qr(outer)[0]
    left = np.linalg.norm(inner - basis @ (basis.T @ inner), axis=0)
    return bool((left < 1e-8 * np.linalg.norm(inner, axis=0)).all())


def is_nested(small: Fit, large: Fit) -> bool:
    """Whether `small` is `large` with some parameters held. The two must be comparable."""
    if small.n_params >= large.n_params or small.model.time_scale != large.model.time_scale:
        return False
    mixed = type(small.model) is not type(large.model)
    inner, outer = (_parts(fit, as_polynomial=mixed) for fit in (small, large))
    within = (
        inner.family == outer.family and inner.bounded <= outer.bounded and inner.free <= outer.free
    )
    return within and (inner.fixed <= outer.fixed or _spans(small, large))


def likelihood_ratio(small: Fit, large: Fit) -> tuple[float, int, float]:
    """The statistic, its degrees of freedom and p, for nested fits.

    Where `large` adds a variance, the reference is an equal mixture of chi-squared on df and on
    df - 1 (Stram and Lee, 1994). That is exact for one variance, and conservative for more.
    """
    statistic, df = max(2 * (large.loglik - small.loglik), 0.0), large.n_params - small.n_params
    p = chdtrc(df, statistic)
    if len(_parts(large).bounded) > len(_parts(small).bounded):
        p = (p + (chdtrc(df - 1, statistic) if df > 1 else 0)) / 2
        if statistic < 1e-3:  # a variance estimated at zero, to within the optimiser's error
            p = 1.0
    return statistic, df, float(p)

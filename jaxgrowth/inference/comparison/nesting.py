"""Whether one fitted model is a special case of another, and the likelihood-ratio test if so."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.models.formulas import encode

_SPAN_ROWS = 5000


class _Parts(NamedTuple):
    family: object
    fixed: set
    bounded: set
    """Variances, and whatever else is absent when at the edge of its range."""
    free: set
    """Correlations."""


def _parts(fit: Fit, *, mixed: bool = False) -> _Parts:
    structure, (family, names) = fit.spec.structure, fit.model.family(mixed)

    def key(label: str) -> frozenset[str]:
        return frozenset(names.get(part, part) for part in label.split(":"))

    effects = [key(structure.names[p]) for p in structure.layout.random]
    fixed = set(map(key, fit.model.fixed_effects(structure, fit.spec.encodings)))
    own = structure.parameters
    bounded: set = {("sd", effect) for effect in effects}
    bounded |= {key(p.name) for p in own if p.role in ("error", "outlier") or p.link == "loglog"}
    bounded |= {("cluster", fit.spec.cluster)} if fit.n_clusters else set()
    free: set = {frozenset([effects[i], effects[j]]) for i, j in fit.spec.parameters.pairs}
    free |= {key(p.name) for p in own if p.link == "atanh"}
    return _Parts(family, fixed, bounded, free)


def same_fixed_effects(one: Fit, other: Fit) -> bool:
    """REML's likelihood changes even when a fixed effect is only rescaled."""
    same_scale = one.model.time_scale == other.model.time_scale
    return same_scale and _parts(one).fixed == _parts(other).fixed


def beyond(small: Fit, large: Fit) -> list[dict[str, float]] | None:
    """Contrasts in an LMM's fixed effects that are zero where it is the `small` one.

    There are none unless the small one's lie within them, as a line does within a spline.
    """
    if not ("fixed" in large.spec.encodings and small.bound and large.bound):
        return None
    visits = large.bound.cohort.visits
    if not set(small.model.visit_columns()) <= set(large.model.visit_columns()):
        return None
    frame = large.model.visit_frame(large.bound.cohort)
    encodings = [fit.spec.encodings["fixed"] for fit in (small, large)]
    inner, outer = (encode(known.formula, frame, known)[1] for known in encodings)
    # Random mixtures of the rows keep every linear relation, in a problem of bounded size.
    weights = np.random.default_rng(0).normal(size=len(visits))
    starts = np.arange(0, len(visits), -(-len(visits) // _SPAN_ROWS))
    inner, outer = (np.add.reduceat(m * weights, starts, axis=1).T for m in (inner, outer))
    basis = np.linalg.qr(outer)[0]
    left = np.linalg.norm(inner - basis @ (basis.T @ inner), axis=0)
    if not (left < 1e-8 * np.linalg.norm(inner, axis=0)).all():
        return None
    within = np.linalg.qr(np.linalg.lstsq(outer, inner)[0], mode="complete")[0]
    return [dict(zip(encodings[1].columns, x)) for x in within.T[len(inner.T) :]]


def is_nested(small: Fit, large: Fit) -> bool:
    """Whether `small` is `large` with some parameters held. The two must be comparable."""
    if small.n_params >= large.n_params or small.model.time_scale != large.model.time_scale:
        return False
    if small.spec.layout.has_start != large.spec.layout.has_start:
        return False
    mixed = small.model.family(False)[0] != large.model.family(False)[0]
    inner, outer = (_parts(fit, mixed=mixed) for fit in (small, large))
    if inner.family != outer.family or inner.bounded - outer.bounded or inner.free - outer.free:
        return False
    return inner.fixed <= outer.fixed or beyond(small, large) is not None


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

"""The sentences under a summary's table."""

from typing import Any

import numpy as np

from jaxgrowth.data import nesting
from jaxgrowth.errors import listing
from jaxgrowth.inference.estimands.visits import trait_columns
from jaxgrowth.inference.results.uncertainty import kind_of
from jaxgrowth.models.parameters import CLUSTER_SD
from jaxgrowth.models.specification import Bound, Specification

LEVELS_ALONE = "These intervals assume that clusters differ in their level alone."


def on_half_life(spec: Specification, days: float, lower: float, upper: float) -> str:
    varies = any(term.parameter == 0 and term.column for term in spec.structure.terms)
    where = " at the mean covariates" * varies
    if np.isinf(days):
        least = f" The half-life is over {lower:.0f} days." if np.isfinite(lower) else ""
        return f"A typical child{where} does not revert.{least}"
    limits = f"{lower:.1f} to {upper:.1f}" if np.isfinite(upper) else f"{lower:.1f} or more"
    target = "the population's path, since this model gives no child a level of its own"
    if any(p in spec.layout.linear for p in spec.layout.random):
        target = "its own level, not the population's, so this is not the time to catch up"
    figure = f"Half-life of a deviation{where}: {days:.1f} days ({limits})."
    return f"{figure} A child reverts to {target}."


def on_icc(icc: float, lower: float, upper: float) -> str:
    return (
        f"ICC: {icc:.3f} ({lower:.3f} to {upper:.3f}), the share of a measured value's "
        "variance that lies between clusters."
    )


def on_unnamed_clusters(bound: Bound) -> list[str]:
    """Where a covariate looks as if it was given to whole villages, and they were not named."""
    read = trait_columns(bound.spec)
    if not read or bound.spec.cluster is not None:
        return []
    found = nesting.constant_within(bound.cohort).items()
    own = {group: [x for x in constant if x in read] for group, constant in found}
    return [nesting.in_words(k, columns) for k, columns in own.items() if columns and k not in read]


def on_intervals(fit: Any, level: float, sandwich: bool | None) -> str:
    words = "model-based errors"
    if kind_of(fit, sandwich) == "sandwich":
        words = f"errors robust by {fit.spec.cluster}" if fit.n_clusters else "sandwich errors"
    freedom = fit.degrees_of_freedom(sandwich=sandwich)
    if len(freedom := freedom[np.isfinite(freedom)]):
        ends = dict.fromkeys(f"{x:,.{int(x < 10)}f}" for x in (freedom.min(), freedom.max()))
        words += f", and t on {' to '.join(ends)} degrees of freedom"
    return f"{100 * level:g}% intervals; {words}."


def _usual_zeros(fit: Any) -> dict[str, str]:
    alike = "clusters differ no more than their children would by chance"
    return {**fit.model.usual_zeros, CLUSTER_SD: alike}


def _unusual_boundary(fit: Any) -> list[str]:
    return [label for label in fit.boundary if label not in _usual_zeros(fit)]


def on_boundary(fit: Any) -> list[str]:
    usual = _usual_zeros(fit)
    remarks = [
        f"{x} is {'±1' if x.startswith('cor(') else 'zero'}, as it often is: {usual[x]}."
        for x in fit.boundary
        if x in usual
    ]
    if others := _unusual_boundary(fit):
        remarks.append(
            f"On the boundary: {listing(others)}. The fit is valid, but the usual errors and "
            "tests do not hold for these."
        )
    return remarks


def status(fit: Any) -> str:
    """How it was fitted and how that ended, for the heading."""
    method = "REML" if fit.reml else "maximum likelihood"
    if fit.spec.layout.n_nonlinear:
        exact = fit.integration == "quadrature"
        method += f", {fit.nodes}-node quadrature" if exact else ", Laplace approximation"
    ending = "converged" if fit.converged else "DID NOT CONVERGE"
    return f"({method}): {ending}" + ", on the boundary" * bool(_unusual_boundary(fit))

"""Errors that assume only that units are independent: the clusters, or else the children.

A unit pulls the estimates toward itself, so the plain sandwich of the units' scores is too small,
and for a level with one unit it is zero. Here each unit's score is first scaled by its leverage.
That is the change from leaving the unit out, standardised so that the sum of squares is unbiased
when the model holds: Bell and McCaffrey's CR2, from scores and information.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from jaxgrowth.engine.blocks import spans, unpack
from jaxgrowth.engine.likelihood.clusters.hessian import clustered_hessian
from jaxgrowth.engine.likelihood.clusters.marginal import ClusterEvaluation
from jaxgrowth.engine.likelihood.hessian import children_information, hessians, in_elements
from jaxgrowth.engine.likelihood.marginal import Evaluation
from jaxgrowth.inference.maximum_likelihood.identifiability import spare_clusters
from jaxgrowth.inference.optimise.anchors import Anchors
from jaxgrowth.inference.optimise.batches import apply, inverse
from jaxgrowth.inference.optimise.problem import Problem, ladder_for

NEGLIGIBLE = 1e-3  # a leverage whose correction would not show
ALONE = 0.98  # a leverage at which no other unit has anything to say
_CHUNK_VALUES = 2**22


class Leverage(NamedTuple):
    """Each unit's information on the mean, over the few elements that reach it."""

    units: np.ndarray
    elements: np.ndarray
    """`[unit, position]`, among the linear ones."""
    axes: np.ndarray
    """`[unit, position, axis]`. The information is `axes diag(values) axes'`."""
    values: np.ndarray
    """`[unit, axis]`: the unit's share of the whole cohort's information."""
    scores: np.ndarray
    """`[unit, axis]`: the unit's score is `axes` times these."""


class Sandwich(NamedTuple):
    covariance: np.ndarray
    linear: np.ndarray
    of_mean: np.ndarray
    """The model's covariance of the `linear` elements, given the others."""
    of_rest: np.ndarray
    """`[element, axis]`: a root of what the others add to the model's covariance."""
    leverages: list[Leverage]
    n_units: int
    n_spare: int

    @np.errstate(all="ignore")
    def freedom(self, contrasts: np.ndarray) -> np.ndarray:
        """Satterthwaite's degrees of freedom, from how evenly the units share each contrast."""
        pulls, least = contrasts[:, self.linear] @ self.of_mean, 1 / max(self.n_units - 1, 1)
        of_mean = np.sum(pulls * contrasts[:, self.linear], axis=1)
        of_rest = np.sum((contrasts @ self.of_rest) ** 2, axis=1)
        squares, alone = np.zeros((2, len(contrasts)))
        for part in self.leverages:
            is_alone = part.values > ALONE
            for k in np.flatnonzero(of_mean > 0):
                shares = part.values * apply(part.axes.mT, pulls[k, part.elements]) ** 2
                alone[k] += shares[is_alone].sum()
                shares[is_alone] = 0
                squares[k] += shares.sum(1) @ (shares / (1 - part.values.clip(max=ALONE))).sum(1)
        unevenness = np.nan_to_num((squares + alone**2 / self.n_spare) / of_mean**2).clip(least, 1)
        return np.nan_to_num((of_mean + of_rest) / (of_mean * unevenness + of_rest * least), nan=1)


class _Units:
    """The units' scores, and what their information on the linear elements is made of."""

    def __init__(self, problem: Problem, vector: np.ndarray, integration: str) -> None:
        bound, parameters, marginal = problem.bound, problem.parameters, problem.marginal
        (slot, column), linear = parameters.slot_map, parameters.linear
        effort = ladder_for(bound, integration)[1]._replace(rounds=30)
        at, count = marginal.evaluate(vector, effort, None), marginal.n_children
        self.at = at
        self.codes, self.covariates = bound.cohort.cluster_codes, bound.covariates
        self.members = csr_array((np.ones(count), self.codes, np.arange(count + 1)))
        scores = unpack([p.packed for p in marginal.parts], [x.score for x in at.integrals], count)
        by_child = scores[slot] * self.covariates.take(column, axis=0, mode="clip")
        self.scores = by_child @ self.members

        slots = np.unique([*slot[linear], *slot[parameters.cluster]]).astype(int)
        self.slot, self.column = np.searchsorted(slots, slot[linear]), column[linear]
        self.shared = np.zeros((len(self.slot), len(self.scores.T)))
        """Its outer products are the information that each cluster's own level uses up."""
        if not isinstance(at, ClusterEvaluation):
            self.own = children_information(at, slots, problem.stiffness)
            return
        self.scores[at.marginal.element] = at.levels.by_sd
        (given,) = at.given(at.levels.posterior.nodes(1))
        self.own = children_information(given, slots, problem.stiffness)
        with_level = self.own[level := np.searchsorted(slots, at.marginal.slot)]
        precision = 1 + at.sd**2 * np.maximum(with_level[level] @ self.members, 0)
        self.shared = (with_level[self.slot] * self.covariates[self.column]) @ self.members
        self.shared *= at.sd / np.sqrt(precision)

    def information(self) -> np.ndarray:
        whole = in_elements(self.slot, self.column, self.covariates, self.own)
        return (whole + whole.T) / 2 - self.shared @ self.shared.T

    def leverages(self, covariance: np.ndarray, scores: np.ndarray) -> list[Leverage]:
        """Of the units that have any to speak of. `scores` is `[linear element, unit]`."""
        design, traces = self.covariates[self.column], 0.0
        for k in np.unique(self.slot):
            pulls = covariance[:, self.slot == k] @ design[self.slot == k]
            traces += np.sum(pulls * design * self.own[k][self.slot], axis=0)
        units = np.flatnonzero(np.abs(traces) @ self.members > NEGLIGIBLE)
        reaches = (np.abs(design) @ self.members)[:, units].T > 0
        size = reaches.sum(axis=1).max(initial=0)
        elements = np.argsort(~reaches, axis=1, kind="stable")[:, :size]
        order, counts = np.argsort(self.codes, kind="stable"), np.bincount(self.codes)
        first, result = np.cumsum(counts) - counts, []
        chunk = np.cumsum(counts[units]) * size**2 // _CHUNK_VALUES
        for some in (chunk == k for k in np.unique(chunk)):
            who, own = units[some], elements[some]
            rows, offsets = spans(first[who], counts[who])
            child, each = order[rows, None], own.repeat(counts[who], axis=0)
            x, slot = design[each, child], self.slot[each]
            matrices = self.own[slot[:, :, None], slot[:, None], child[..., None]]
            matrices = np.add.reduceat(matrices * x[:, :, None] * x[:, None], offsets[:-1])
            shared = self.shared[own, who[:, None]]
            matrices -= shared[:, :, None] * shared[:, None]
            root = np.linalg.cholesky(covariance[own[:, :, None], own[:, None]])
            values, axes = np.linalg.eigh(root.mT @ matrices @ root)
            along = apply((root @ axes).mT, scores[own, who[:, None]])
            axes = np.linalg.solve(root.mT, axes)
            result.append(Leverage(who, own, axes, values.clip(0, 1), along))
        return result


def _root_of_rest(covariance: np.ndarray, rest: np.ndarray) -> np.ndarray:
    size = np.sqrt(np.diag(covariance)[rest]) + 1e-150
    values, axes = np.linalg.eigh(covariance[np.ix_(rest, rest)] / np.outer(size, size))
    kept = values > 1e-12
    return covariance[:, rest] / size @ axes[:, kept] / np.sqrt(values[kept])


def _standardiser(problem: Problem, at: Evaluation, of_rest: np.ndarray) -> np.ndarray:
    """`[element, axis]`: what gives the scores a variance of one along each axis, by the model.

    That is `of_rest` itself, unless the likelihood has a flat, bending valley. The fit took its
    Hessian a small step away, where the valley ran in another direction, so it is taken again.
    """
    parameters, se = problem.parameters, np.linalg.norm(of_rest, axis=1)
    near_zero = (np.abs(at.vector) < 3 * se)[parameters.roots]
    if not (near_zero.any() or (se > problem.chart.scale / 2)[~parameters.linear].any()):
        return of_rest
    if isinstance(at, ClusterEvaluation):
        hessian = clustered_hessian(at, problem.stiffness)
    else:
        (hessian,) = hessians([at.marginal], [at], [problem.stiffness])
    values, axes = np.linalg.eigh(-of_rest.T @ hessian @ of_rest)
    return of_rest @ (axes / np.sqrt(np.maximum(values, 1))) @ axes.T


def sandwich_of(
    problem: Problem, vector: np.ndarray, covariance: np.ndarray, integration: str, reml: bool
) -> Sandwich:
    """`covariance` is the model's. It stands in wherever the units' scores can show nothing.

    That is so for what only one unit informs. It is also so for an SD near zero, whose scores
    vanish, and for what an anchor holds; so no variance or rate gets less than the model's error.
    """
    units, linear = _Units(problem, vector, integration), problem.parameters.linear
    n_units, size = len(units.scores.T), np.count_nonzero(linear)
    n_spare = max(spare_clusters(problem.bound), 1)
    unseen = Anchors.of(problem).precision[np.ix_(linear, linear)]
    of_mean = inverse(units.information() + unseen)
    of_rest = _root_of_rest(covariance, ~linear)
    standard = _standardiser(problem, units.at, of_rest)
    scores = np.vstack([units.scores[linear], standard.T @ units.scores])
    leverages = units.leverages(of_mean, scores[:size])
    for part in leverages:
        is_alone, pairs = part.values > ALONE, (part.elements[:, :, None], part.elements[:, None])
        scaled = part.scores * ~is_alone / np.sqrt(1 - part.values.clip(max=ALONE))
        scores[part.elements, part.units[:, None]] = apply(part.axes, scaled)
        if (some := is_alone.any(axis=1)).any():
            lost = part.axes[some] * (part.values * is_alone)[some, None] @ part.axes[some].mT
            # Maximum likelihood understates the model's variances by this factor.
            lost *= 1 if reml else n_units / n_spare
            np.add.at(unseen, (pairs[0][some], pairs[1][some]), lost)

    meat = scores @ scores.T
    meat[:size, :size] += unseen
    values, axes = np.linalg.eigh(meat[size:, size:])
    meat[size:, size:] = axes * np.maximum(values, 1) @ axes.T
    bread = np.hstack([np.eye(len(linear))[:, linear] @ of_mean, of_rest])
    robust = bread @ meat @ bread.T * (1 if n_units > 1 else np.nan)
    return Sandwich(robust, linear, of_mean, of_rest, leverages, n_units, n_spare)

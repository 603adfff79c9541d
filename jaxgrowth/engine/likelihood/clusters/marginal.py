"""The marginal log-likelihood of a cohort in clusters.

A cluster's standard normal `z` is one more covariate, the last, whose coefficient is `sd(cluster)`.
Given `z` the children are independent, so each node of it costs one ordinary pass.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from jaxgrowth.engine.blocks import Packed
from jaxgrowth.engine.integration.adaptive import Integral
from jaxgrowth.engine.integration.rules import USUAL_MEMORY, Effort
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.likelihood.clusters.levels import LevelIntegral, Levels, integrate_levels
from jaxgrowth.engine.likelihood.marginal import (
    Evaluation,
    Marginal,
    Part,
    Request,
    SlotMap,
    integrate,
)

MAX_PLACINGS = 10
MISMATCH = 0.5
NO_SD = 1e-7  # below this the nodes are too close together to show any curvature


class Clustered(Marginal):
    """`codes` numbers each child's cluster from zero. Sums by cluster are taken on the host."""

    def __init__(
        self,
        layout: Layout,
        blocks: Sequence[Packed],
        covariates: np.ndarray,
        slot_map: SlotMap,
        floor: float,
        codes: np.ndarray,
    ) -> None:
        with_z = np.vstack([covariates, np.ones(len(codes))])
        super().__init__(layout, blocks, with_z, slot_map, floor)
        if not self.on_host:
            self.on_host = True
            self.parts = [
                part._replace(covariates=np.asarray(part.covariates), live=np.asarray(part.live))
                for part in self.parts
            ]
        (self.element,) = np.flatnonzero(slot_map.column == len(covariates))
        self.slot, self.n_clusters = slot_map.slot[self.element], int(codes.max()) + 1
        self.lane_codes = [codes[packed.children] for packed in blocks]
        self.codes, self._joined_codes = codes, self.joined(self.lane_codes)

    def joined(self, arrays: Sequence[Any]) -> np.ndarray:
        """Arrays `[..., lane]`, one a block, end to end and without their padding."""
        own = (np.asarray(x)[..., : part.packed.size] for x, part in zip(arrays, self.parts))
        return np.concatenate(list(own), axis=-1)

    def sums(self, arrays: Sequence[Any]) -> np.ndarray:
        """By cluster, of arrays `[lane]`."""
        return np.bincount(self._joined_codes, self.joined(arrays), self.n_clusters)

    @cached_property
    def _members(self) -> csr_array:
        count = len(self.codes)
        return csr_array((np.ones(count), self._joined_codes, np.arange(count + 1))).T

    def gradients(self, scores: Sequence[Any]) -> np.ndarray:
        """`[element, cluster]` from scores `[slot, lane]`, where `z` is 1."""
        slot, column = self.slot_map
        scores_, design = self.joined(scores), self.joined([p.covariates for p in self.parts])
        design[-1] = 1
        return (self._members @ (scores_[slot] * design[column]).T).T

    def given(self, z: np.ndarray) -> "Clustered":
        """For `integrate`, which takes the children to be independent."""
        twin, parts = copy(self), []
        for part, codes in zip(self.parts, self.lane_codes):
            parts.append(part._replace(covariates=part.covariates.copy()))
            parts[-1].covariates[-1] = z[codes]
        twin.parts = parts
        return twin

    def passes(
        self, vector: np.ndarray, effort: Effort, nodes: np.ndarray, near: Any
    ) -> list[list[Integral]]:
        """`[node][block]`, with the children's own nodes placed as the integrals `near` suggest."""

        def finish(marginal: Marginal, part: Part, found: list[Integral]) -> Integral:
            loglik, score = np.asarray(found[0].loglik), np.asarray(found[0].score)
            return Integral(loglik, score, found[0].used, found[0].better)

        matrices = [self.coefficients(vector)]
        placements = [x.better for x in near] if near else [None] * len(self.parts)
        return integrate(
            [
                [
                    Request(own, p, matrices, effort, x, finish)
                    for p, x in zip(own.parts, placements)
                ]
                for own in map(self.given, nodes)
            ]
        )

    def _at_nodes(
        self, vector: np.ndarray, effort: Effort, nodes: np.ndarray, near: Any
    ) -> list[list[Integral]]:
        """As `passes`, but with a long memory, which is dear, at the middle node alone.

        What that adds is small and hardly changes with the level, so it is carried in a straight
        line to the other nodes.
        """
        if not (self.layout.memory and effort.memory > USUAL_MEMORY):
            return self.passes(vector, effort, nodes, near)
        found = self.passes(vector, effort._replace(memory=USUAL_MEMORY), nodes, near)
        usual, middle = found[len(nodes) // 2], nodes[len(nodes) // 2]
        (longer,) = self.passes(vector, effort, middle[None], usual)
        added = [(b.loglik - a.loglik, b.score - a.score) for a, b in zip(usual, longer)]

        def corrected(x: Integral, more: tuple, shift: np.ndarray) -> Integral:
            loglik = x.loglik + more[0] + more[1][self.slot] * shift
            return Integral(loglik, x.score + more[1], x.used, x.better)

        return [
            list(map(corrected, own, added, (shift[codes] for codes in self.lane_codes)))
            for own, shift in zip(found, vector[self.element] * (nodes - middle))
        ]

    @np.errstate(all="ignore")
    def evaluate(self, vector: np.ndarray, effort: Effort, near: Any) -> "ClusterEvaluation":
        sd, size, is_linear = vector[self.element], effort.levels, self.layout.is_gaussian
        placed = near.expected_levels(vector) if near else Levels.prior(self.n_clusters)
        children = near and near.integrals
        for turn in range(MAX_PLACINGS):
            nodes = placed.nodes(size)
            found = self._at_nodes(vector, effort, nodes, children)
            logliks = np.array([self.sums([x.loglik for x in own]) for own in found])
            slopes = np.array([self.sums([x.score[self.slot] for x in own]) for own in found])
            integral = integrate_levels(placed, sd, logliks, slopes, is_linear)
            # Two nodes only serve to get near the optimum, and three fit any linear model.
            mismatch = integral.mismatch.mean() / 4 if size == 2 else integral.mismatch.max()
            if not mismatch > (1e6 if is_linear and size > 2 else MISMATCH):
                break
            if turn + 1 < MAX_PLACINGS:
                placed, children = integral.posterior, found[size // 2]

        means, gradient = [], np.zeros((self.layout.n_slots, self.n_columns))
        for part, codes, own in zip(self.parts, self.lane_codes, zip(*found)):
            score = sum(x.score * w[codes] for x, w in zip(own, integral.weights))
            gradient += (score * part.live) @ part.covariates.T
            middle = own[size // 2]
            means.append(Integral(middle.loglik, score, middle.used, middle.better))
        gradient[self.slot, -1] = integral.by_sd.sum()
        totals = float(integral.loglik.sum()), gradient[self.slot_map]
        ends = (nodes[0], slopes[0], found[0]), (nodes[-1], slopes[-1], found[-1])
        return ClusterEvaluation(self, vector, effort, *totals, means, integral, *ends)


@dataclass(frozen=True, eq=False)
class ClusterEvaluation(Evaluation):
    """The scores in its `integrals` are averaged over the levels' posterior."""

    marginal: Clustered
    levels: LevelIntegral
    lowest: tuple[np.ndarray, np.ndarray, Sequence[Integral]]
    highest: tuple[np.ndarray, np.ndarray, Sequence[Integral]]
    """At the outermost nodes: `z`, the slope in the level, and the children's integrals."""

    @property
    def sd(self) -> float:
        return float(self.vector[self.marginal.element])

    @property
    def _per_level(self) -> np.ndarray:
        """What turns a difference between the outermost nodes into a derivative in the level."""
        span = self.sd * (self.highest[0] - self.lowest[0])
        return 1 / span if abs(self.sd) > NO_SD else 0 * span

    @property
    def information(self) -> np.ndarray:
        """What each cluster's children say of its level."""
        return np.maximum((self.lowest[1] - self.highest[1]) * self._per_level, 0)

    def given(self, nodes: np.ndarray) -> list[Evaluation]:
        """The children's own integrals, at each row of values for `z`. They have no totals."""
        found = self.marginal.passes(self.vector, self.effort, nodes, self.integrals)
        at = self.vector, self.effort, np.nan, np.nan * self.gradient
        return [Evaluation(self.marginal.given(z), *at, own) for z, own in zip(nodes, found)]

    @property
    def _pull(self) -> np.ndarray:
        """Each cluster's slope in its level, taken in a straight line to a level of zero."""
        return self.lowest[1] + self.information * self.sd * self.lowest[0]

    @property
    def _score_changes(self) -> list[np.ndarray]:
        return [high.score - low.score for low, high in zip(self.lowest[2], self.highest[2])]

    def linear_pull(self) -> tuple[np.ndarray, np.ndarray]:
        """That slope, and its derivatives `[element, cluster]`."""
        slopes = self.marginal.gradients(self._score_changes) * self._per_level
        slopes[self.marginal.element] = 0
        return self._pull, slopes

    def expected_levels(self, vector: np.ndarray) -> Levels:
        """The posterior at another vector, to first order. A level moves against the mean."""
        marginal = self.marginal
        if not (abs(self.sd) > NO_SD and np.isfinite(self.loglik)):
            return Levels.prior(marginal.n_clusters)
        change = marginal.coefficients(vector) - marginal.coefficients(self.vector)
        moved = [
            np.einsum("sl,sl->l", scores, change[:, :-1] @ part.covariates[:-1])
            for part, scores in zip(marginal.parts, self._score_changes)
        ]
        sd, pull = vector[marginal.element], self._pull + marginal.sums(moved) * self._per_level
        precision = 1 + sd**2 * self.information
        return Levels(sd * pull / precision, precision**-0.5)

    @cached_property
    def outer(self) -> np.ndarray:
        """A stand-in for the information, which a few clusters' own gradients would not span.

        It is what the children's scores suggest, less what the levels use up.
        """
        marginal, sd, k = self.marginal, self.sd, self.marginal.element
        shared = marginal.gradients([x.score * x.score[marginal.slot] for x in self.integrals])
        outer = self.children_outer() - (shared * sd**2 / (1 + sd**2 * shared[k])) @ shared.T
        outer[k] = outer[:, k] = 0
        outer[k, k] = 2 * np.sum((sd * self.information * self.levels.posterior.sd**2) ** 2)
        return outer

"""The penalised log-likelihoods of a batch of problems, in their charts' coordinates."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxgrowth.engine.integration.rules import LAPLACE
from jaxgrowth.engine.likelihood.clusters.hessian import clustered_hessian
from jaxgrowth.engine.likelihood.hessian import hessians
from jaxgrowth.engine.likelihood.marginal import Evaluation, evaluate
from jaxgrowth.engine.likelihood.restricted import restriction
from jaxgrowth.inference.optimise.anchors import Anchors
from jaxgrowth.inference.optimise.ascent import Points, Surface
from jaxgrowth.inference.optimise.batches import apply, congruent, diagonal, stack, take
from jaxgrowth.inference.optimise.chart import Chart
from jaxgrowth.inference.optimise.problem import Problem, ladder_for
from jaxgrowth.progress import report

REACH = 4.0  # the longest step in a nonlinear coordinate, in its scale
DAMPING = 0.01  # keeps steps along a flat valley to a few times the scale


class Detail(NamedTuple):
    evaluation: Evaluation
    loglik: float
    """The value without the anchors."""
    slope: np.ndarray
    """The gradient in the vector's elements."""
    change: np.ndarray
    """The vector's Jacobian in the coordinates."""
    x_curvature: np.ndarray
    last_curvature: np.ndarray
    """These two are the `Penalty`'s."""


class Objective(Surface):
    """The problems have one structure of parameters, and differ in their data."""

    def __init__(
        self, problems: Sequence[Problem], integration: str = "quadrature", reml: bool = False
    ) -> None:
        self.problems, self.integration, self.reml = problems, integration, reml
        self.parameters, self.clustered = problems[0].parameters, problems[0].bound.is_clustered
        self.n_children = np.array([problem.marginal.n_children for problem in problems])
        ladders = [ladder_for(problem.bound, integration) for problem in problems]
        self.ladder, self.top = max(ladders, key=len), np.array(list(map(len, ladders))) - 1
        self._own = stack([(problem.chart, Anchors.of(problem)) for problem in problems])
        self.linear = self.parameters.linear[list(problems[0].chart.elements)]

    def own(self, points: Points) -> tuple[Chart, Anchors]:
        """Those of each point's problem. One problem's broadcast over all of its points."""
        return self._own if len(self.problems) == 1 else take(self._own, points.problem)

    def begin(self, vectors: Any, rung: int = 0) -> Points:
        """A point for each problem, whose nodes have to find each child's posterior from afar."""
        points = Points.unevaluated(self._own[0].coordinates(np.array(vectors)))
        rung = max(rung, self.ladder[0] == self.ladder[1])
        return self.at(points.replace(rung=points.rung + rung), points.x)

    @np.errstate(all="ignore")
    def at(self, points: Points, x: np.ndarray) -> Points:
        if len(x) == 0:
            return points
        (chart, anchors), problems = self.own(points), [self.problems[k] for k in points.problem]
        vectors, nears = chart.vector(x), [detail and detail.evaluation for detail in points.detail]
        efforts = [self.ladder[rung] for rung in points.rung]
        efforts = [e if near else e._replace(rounds=30) for e, near in zip(efforts, nears)]
        tasks: Any = [problem.marginal for problem in problems], vectors, efforts, nears
        if self.clustered:
            evaluations = [marginal.evaluate(*task) for marginal, *task in zip(*tasks)]
        else:
            evaluations = evaluate(*tasks)
        penalty, details = anchors.penalty(chart, x, vectors), np.full(len(x), None)
        kept = chart.jacobian(x), penalty.x_curvature, penalty.last_curvature
        for k, (problem, found) in enumerate(zip(problems, evaluations)):
            loglik, slope = found.loglik, found.gradient - penalty.by_vector[k]
            if self.reml and np.isfinite(loglik):
                more = restriction(problem.marginal, found, self.linear, problem.guess.scale)
                loglik, slope = loglik + more[0], slope + more[1]
            finite = np.isfinite(loglik + slope @ slope)
            details[k] = Detail(found, loglik if finite else -np.inf, slope, *(a[k] for a in kept))
        value = np.array([detail.loglik for detail in details]) - penalty.value
        gradient = apply(kept[0].mT, np.array([d.slope for d in details]))
        report(f"Fitting: log-likelihood {details[0].loglik:,.2f}")
        value, gradient = np.where(np.isfinite(value), value, -np.inf), gradient - penalty.by_x
        curvature, rung = points.curvature.copy(), points.rung.copy()
        return Points(points.problem.copy(), x.copy(), value, gradient, curvature, rung, details)

    def leeway(self, points: Points) -> np.ndarray:
        chart, anchors = self.own(points)
        return anchors.leeway(chart, points.x)

    def reach(self, points: Points) -> np.ndarray:
        return np.where(self.linear, np.inf, REACH * self.own(points)[0].scale) + abs(points.x) / 8

    def damping(self, points: Points) -> np.ndarray:
        return DAMPING * ~self.linear / self.leeway(points) ** 2

    def noise(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        nodes = np.array([effort.nodes for effort in self.ladder])[points.rung]
        move = (nodes != 1) & (nodes != LAPLACE)
        each = np.where(move, 0.3 / np.maximum(nodes, 1) ** 4.0, 1e-9)
        each += 1e-7 * (self.clustered and not self.parameters.structure.layout.is_gaussian)
        return self.n_children[points.problem] * each, move

    def revised(self, before: Points, after: Points, far: np.ndarray) -> np.ndarray:
        """The scores supply the curvature for as long as steps gain much."""
        far &= after.value - before.value > np.maximum(5, 0.01 * self.n_children[after.problem])
        curvature = super().revised(before, after, far)
        if far.any():
            curvature[far] = self.rough_curvature(after[far])
        return curvature

    def _in_chart(self, points: Points, information: np.ndarray) -> np.ndarray:
        change, by_x, by_last = map(np.array, list(zip(*points.detail))[3:])
        information = information + self.own(points)[1].precision
        information[:, -1, -1] += by_last
        information = congruent(change.mT, information)
        diagonal(information)[:] += by_x
        return information

    @np.errstate(all="ignore")
    def rough_curvature(self, points: Points) -> np.ndarray:
        """A positive definite stand-in for minus the Hessian, from the children's scores."""
        roots, evaluations = self.parameters.roots, [detail.evaluation for detail in points.detail]
        information = np.array([evaluation.outer for evaluation in evaluations])
        # Scores vanish with an SD, where the curvature does not. There it is -gradient / SD.
        sds = np.array([evaluation.vector[roots] for evaluation in evaluations])
        slopes = np.array([detail.slope[roots] for detail in points.detail])
        information[:, roots, roots] += np.maximum(0, -slopes / np.where(sds, sds, np.inf))
        curvature = self._in_chart(points, information)
        # With few children the scores span too little, and the scales must stand in.
        few = np.minimum(1.0, (2 * len(self.linear) / self.n_children[points.problem, None]) ** 4)
        extra = np.where(self.linear, few + 1e-8, 1) / self.leeway(points) ** 2
        diagonal(curvature)[:] += extra + 1e-12 * diagonal(curvature)
        return curvature

    def curvature(self, points: Points) -> np.ndarray:
        """Minus the Hessian. Under REML it leaves the restriction out, but for the clusters' SD."""
        problems = [self.problems[k] for k in points.problem]
        marginals, at = [p.marginal for p in problems], [d.evaluation for d in points.detail]
        if self.clustered:
            found = np.array(list(map(self._with_clusters, problems, points.detail)))
        else:
            found = hessians(marginals, at, [problem.stiffness for problem in problems])
        curvature = self._in_chart(points, -found)
        chart, bend = self.own(points)[0], np.zeros_like(curvature)
        slope, change = map(np.array, list(zip(*points.detail))[2:4])
        for k in chart.curved:
            step = 1e-6 * chart.scale[:, [k]]
            moved = chart.jacobian(points.x + step * (np.arange(len(self.linear)) == k))
            bend[:, k] = bend[:, :, k] = apply((moved - change).mT, slope) / step
        return curvature - bend

    def _with_clusters(self, problem: Problem, detail: Any) -> np.ndarray:
        """The Hessian. Clusters may be so few that REML's part matters for their SD."""
        at, (k,) = detail.evaluation, self.parameters.cluster
        hessian = clustered_hessian(at, problem.stiffness)
        if self.reml:
            step = 1e-5 * problem.chart.scale[k] * (np.arange(len(hessian)) == k)
            ends = (at, problem.marginal.evaluate(at.vector + step, at.effort, at))
            low, high = (restriction(x.marginal, x, self.linear, problem.guess.scale) for x in ends)
            hessian[k] = hessian[:, k] = hessian[k] + (high[1] - low[1]) / step[k]
        return hessian

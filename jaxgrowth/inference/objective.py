"""The function that fitting maximises, with its derivatives in a chart's coordinates."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxgrowth.engine.marginal import Effort, Evaluation, Marginal
from jaxgrowth.engine.restricted import restriction
from jaxgrowth.engine.tabulated import Tabulated, can_tabulate
from jaxgrowth.inference.chart import Chart, RateChart, make_chart, starting_vector
from jaxgrowth.models.base import Guess
from jaxgrowth.models.parameters import Parameterisation, jacobian
from jaxgrowth.models.specification import Bound

GUESS_CHILDREN = 600
START_FLOOR = 0.02
"""In SDs of the outcome. Without it, the youngest child could make the likelihood infinite."""

# Anchors keep parameters that the data say nothing about from running away, or from spoiling the
# rest. They are so wide that an identified estimate moves by about a thousandth of its error.
ANCHOR = 50.0  # in a coordinate's scale
# Few children may be seen near the cohort's entry, so the start's anchors count as about one more.
START_ANCHOR = 2.0  # for its mean and its correlations
START_SD_ANCHOR = 0.7  # for the logarithm of its SD, given the other effects
# With few children, paths that explode can mimic a random slope.
EXPLOSION_ANCHOR = 0.5  # for the rate's coordinate, past zero


class Point(NamedTuple):
    x: np.ndarray
    value: float
    gradient: np.ndarray
    loglik: float
    """The value without the anchors."""
    slope: np.ndarray
    """The gradient in the vector's elements."""
    jacobian: np.ndarray
    evaluation: Evaluation

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.value) and np.isfinite(self.evaluation.outer).all())


def subsample(bound: Bound, size: int) -> Bound:
    """At most `size` of the children, always the same ones."""
    if (n_children := bound.cohort.n_children) <= size:
        return bound
    chosen = np.zeros(n_children, bool)
    chosen[np.random.default_rng(0).choice(n_children, size, replace=False)] = True
    return bound.take(chosen)


def make_marginal(bound: Bound, floor: float, device: str) -> Marginal:
    slot_map = bound.spec.parameters.slot_map
    return Marginal(bound.spec.layout, bound.visits, bound.covariates, slot_map, floor, device)


@dataclass(frozen=True, eq=False)
class Objective:
    bound: Bound
    marginal: Marginal
    guess: Guess
    chart: Chart
    reml: bool = False
    held: int | None = None
    """A coordinate that steps leave where it is."""

    @classmethod
    def build(
        cls,
        bound: Bound,
        device: str = "auto",
        floor: float | None = None,
        *,
        tabulate: bool = False,
    ) -> "Objective":
        """With `tabulate`, the Marginal may be one that holds no visits."""
        spec, few = bound.spec, subsample(bound, GUESS_CHILDREN)
        guess = spec.model.guess(spec.structure, few.cohort, few.visits.features)
        if floor is None:
            floor = START_FLOOR * float(np.std(few.cohort.values)) * spec.layout.has_start
        chart = make_chart(spec.parameters, guess, bound.covariates)
        if not (tabulate and can_tabulate(spec.layout)):
            return cls(bound, make_marginal(bound, floor, device), guess, chart)
        data = (
            spec.layout,
            bound.visits,
            bound.covariates,
            spec.parameters.slot_map,
            floor,
            device,
        )
        return cls(bound, Tabulated(guess.mean[spec.layout.linear], *data), guess, chart)

    def using(self, chart: Chart) -> "Objective":
        return replace(self, chart=chart)

    @property
    def parameters(self) -> Parameterisation:
        return self.bound.spec.parameters

    @cached_property
    def origin(self) -> np.ndarray:
        """The default start, as a vector."""
        return starting_vector(self.parameters, self.guess)

    @cached_property
    def linear(self) -> np.ndarray:
        """The elements that only move the mean, and do so linearly."""
        parameters = self.parameters
        is_term = np.arange(parameters.size) < parameters.n_terms
        return is_term & (parameters.owner >= self.marginal.layout.linear.start)

    @cached_property
    def of_start(self) -> np.ndarray:
        """The elements that describe the start."""
        return self.parameters.owner == self.marginal.layout.linear.stop

    @cached_property
    def _start_anchor(self) -> np.ndarray:
        """A precision on the vector: the mean square of the children's starts, and its SD."""
        size = self.parameters.size
        precision = np.diag(self.of_start * 1.0)
        terms = np.flatnonzero(self.of_start & self.linear)
        if len(terms) == 0:
            return np.zeros((size, size))
        design = self.bound.covariates[self.parameters.slot_map.column[terms]]
        precision[np.ix_(terms, terms)] = design @ design.T / design.shape[1]
        return precision / (START_ANCHOR * self.guess.scale[-1]) ** 2

    @cached_property
    def _anchor(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The anchors' centre as a vector and in the chart, and each coordinate's weight."""
        centre = self.origin * (np.arange(self.parameters.size) < self.parameters.n_terms)
        centre[self.parameters.roots] = 0
        weight = ~self.linear[self.chart.elements] / ANCHOR**2
        weight[self.chart.polar[:-1]] = START_ANCHOR**-2
        return centre, self.chart.coordinates(centre), weight

    def _away(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each coordinate's distance from its anchor, and the slope of that.

        It grows as a logarithm far out, so that a poor guess biases nothing.
        """
        away, slope = np.arcsinh((x - self._anchor[1]) / self.chart.scale), 1 / self.leeway(x)
        if isinstance(self.chart, RateChart):
            k, side = self.chart.rate, np.sign(self._anchor[1][self.chart.rate])
            if x[k] * side < 0:
                away[k] += x[k] * ANCHOR / EXPLOSION_ANCHOR
                slope[k] += ANCHOR / EXPLOSION_ANCHOR
        return away, slope

    def leeway(self, x: np.ndarray) -> np.ndarray:
        """The chart's scale, widened where `x` has shown the guess to be far out."""
        return np.hypot(self.chart.scale, x - self._anchor[1])

    def _start_sd_away(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        """The same for the start's SD given the other effects, which is the vector's last element."""
        slope = np.zeros_like(vector)
        if not self.chart.polar:
            return 0.0, slope
        sd = np.hypot(vector[-1], (scale := self.guess.scale[-1]) / 20)
        slope[-1] = vector[-1] / sd**2 / START_SD_ANCHOR
        return np.log(sd / (0.7 * scale)) / START_SD_ANCHOR, slope

    def penalty(self, x: np.ndarray) -> float:
        """What the anchors take from the log-likelihood."""
        centre, _, weight = self._anchor
        moved = (vector := self.chart.vector(x)) - centre
        start = moved @ self._start_anchor @ moved + self._start_sd_away(vector)[0] ** 2
        return float(start + weight @ self._away(x)[0] ** 2) / 2

    def at(self, x: np.ndarray, effort: Effort, near: Point | None) -> Point:
        with np.errstate(all="ignore"):
            vector = self.chart.vector(x)
            evaluation = self.marginal.evaluate(vector, effort, near.evaluation if near else None)
            loglik, slope = evaluation.loglik, evaluation.gradient
            if self.reml and np.isfinite(loglik):
                scale = self.guess.scale
                correction, by_element = restriction(self.marginal, evaluation, self.linear, scale)
                loglik, slope = loglik + correction, slope + by_element
            centre, _, weight = self._anchor
            pull = self._start_anchor @ (vector - centre) + np.multiply(
                *self._start_sd_away(vector)
            )
            away, away_slope = self._away(x)
            value = loglik - self.penalty(x)
            change = jacobian(self.chart.vector, x)
            gradient = (slope - pull) @ change - weight * away * away_slope
        return Point(x, value, gradient, loglik, slope - pull, change, evaluation)

    def _in_chart(self, point: Point, information: np.ndarray) -> np.ndarray:
        change = point.jacobian
        anchors = np.diag(self._anchor[2] * self._away(point.x)[1] ** 2)
        sd = np.diag(self._start_sd_away(point.evaluation.vector)[1] ** 2)
        return change.T @ (information + self._start_anchor + sd) @ change + anchors

    def rough_curvature(self, point: Point) -> np.ndarray:
        """A positive definite stand-in for minus the Hessian, from the children's scores."""
        evaluation, elements = point.evaluation, self.chart.elements
        information, roots = evaluation.outer.copy(), self.parameters.roots
        # Scores vanish with an SD, where the curvature does not. There it is -gradient / SD.
        sds = evaluation.vector[roots]
        information[roots, roots] += np.maximum(0, -point.slope[roots] / np.where(sds, sds, np.inf))
        curvature = self._in_chart(point, information)
        # With few children the scores span too little, and the scales must stand in.
        few = min(1.0, (2 * len(elements) / self.marginal.n_children) ** 4)
        extra = np.where(self.linear[elements], few + 1e-8, 1) / self.leeway(point.x) ** 2
        return curvature + np.diag(extra + 1e-12 * np.diag(curvature))

    def curvature(self, point: Point) -> np.ndarray:
        """Minus the Hessian. Under REML it is that of the likelihood without the restriction."""
        slot_scale = np.ones(self.marginal.layout.n_slots)
        slot, owner = self.parameters.slot_map.slot, self.parameters.owner
        slot_scale[slot] = self.guess.scale[owner] * np.where(self.linear, 300, 1)
        hessian = self.marginal.hessian(point.evaluation, slot_scale**-2)
        curvature = self._in_chart(point, -hessian)
        bend = np.zeros_like(curvature)
        for k in self.chart.curved:
            step = 1e-6 * self.chart.scale[k]
            moved = jacobian(self.chart.vector, point.x + step * np.eye(len(point.x))[k])
            bend[k] = bend[:, k] = point.slope @ (moved - point.jacobian) / step
        return curvature - bend

"""Weak penalties, which keep what the data barely identify from running away or spoiling the rest.

They are SDs, in units of a coordinate's scale unless they say otherwise.
"""

from typing import NamedTuple

import numpy as np

from jaxgrowth.inference.optimise.batches import apply, inner
from jaxgrowth.inference.optimise.chart import Chart
from jaxgrowth.inference.optimise.problem import Problem

ANCHOR = 50.0  # so wide that an identified estimate moves by about a thousandth of its error
# Few children may be seen near the cohort's entry, so the start's anchors count as about one more.
START_ANCHOR = 2.0  # for its mean, its SD and its correlations
START_SD_ANCHOR = 0.7  # for the logarithm of its SD given the other effects, the vector's last
# With few children, paths that explode can mimic a random slope.
EXPLOSION_ANCHOR = 0.5  # for the rate's coordinate, past zero
# Once reversion is complete between visits, the likelihood is flat all the way to infinity.
FAST, FAST_ANCHOR = 2.5, 1.5  # for the rate's logarithm, from this far above its guess


class Penalty(NamedTuple):
    """Each derivative has a part in the chart's coordinates, and a part in the vector."""

    value: np.ndarray
    by_x: np.ndarray
    by_vector: np.ndarray
    x_curvature: np.ndarray
    """Its diagonal."""
    last_curvature: np.ndarray
    """In the vector's last element, beyond `Anchors.precision`."""


def declared_precision(problem: Problem) -> np.ndarray:
    """Of the anchors that parameters declare. Each measures a mean square over the children."""
    parameters, covariates = problem.parameters, problem.bound.covariates
    structure, precision = parameters.structure, np.zeros((parameters.size,) * 2)
    names = np.array(structure.names)[parameters.owner]
    units = np.ones(len(structure.names)) if (own := problem.guess.anchor_units) is None else own
    for parameter, unit in (pair for pair in zip(structure.parameters, units) if pair[0].anchor):
        is_near = (names == parameter.near) & bool(parameter.near)
        terms = np.flatnonzero(
            sign := ((names == parameter.name) - 1 * is_near) * parameters.is_term
        )
        design = covariates[parameters.slot_map.column[terms]] * sign[terms, None] / unit
        precision[np.ix_(terms, terms)] += design @ design.T / design.shape[1] / parameter.anchor**2
    return precision


class Anchors(NamedTuple):
    x: np.ndarray
    weight: np.ndarray
    vector: np.ndarray
    precision: np.ndarray
    """Of the vector: for the children's starts, the start's SD, and the parameters' own."""
    start_scale: np.ndarray

    @classmethod
    def of(cls, problem: Problem) -> "Anchors":
        parameters, chart, scale = problem.parameters, problem.chart, problem.guess.scale[-1]
        centre, of_start = problem.origin * parameters.is_term, parameters.with_role("start")
        centre[parameters.roots] = 0
        weight = ~parameters.linear[list(chart.elements)] / ANCHOR**2
        weight[list(chart.polar[:-1])] = START_ANCHOR**-2
        precision, terms = np.diag(of_start * 1.0), np.flatnonzero(of_start & parameters.linear)
        design = problem.bound.covariates[parameters.slot_map.column[terms]]
        precision[np.ix_(terms, terms)] = design @ design.T / design.shape[1]
        precision /= (START_ANCHOR * scale) ** 2
        precision += declared_precision(problem)
        return cls(chart.coordinates(centre), weight, centre, precision, np.array(scale))

    def leeway(self, chart: Chart, x: np.ndarray) -> np.ndarray:
        """The chart's scale, widened where `x` has shown the guess to be far out."""
        return np.hypot(chart.scale, x - self.x)

    def penalty(self, chart: Chart, x: np.ndarray, vector: np.ndarray) -> Penalty:
        # On a logarithmic scale far out, so that a poor guess biases nothing.
        away, slope = np.arcsinh((x - self.x) / chart.scale), 1 / self.leeway(chart, x)
        if rate := chart.rate:
            k, explosion = rate.element, rate.explosion(x)[..., 0]
            fast = np.sign(away[..., k]) * np.maximum(rate.speed(x)[..., 0] - FAST, 0)
            for beyond, sd in ((explosion, EXPLOSION_ANCHOR), (fast, FAST_ANCHOR)):
                away[..., k] += beyond * ANCHOR / sd
                slope[..., k] += (beyond != 0) * ANCHOR / sd
        pull = apply(self.precision, vector - self.vector)
        value = inner(pull, vector - self.vector) + inner(self.weight, away**2)
        sd_slope = np.zeros_like(value)
        if chart.polar:
            sd = np.hypot(vector[..., -1], self.start_scale / 20)
            sd_away = np.log(sd / (0.7 * self.start_scale)) / START_SD_ANCHOR
            sd_slope, value = vector[..., -1] / sd**2 / START_SD_ANCHOR, value + sd_away**2
            pull[..., -1] += sd_away * sd_slope
        by_x, x_curvature = self.weight * away * slope, self.weight * slope**2
        return Penalty(value / 2, by_x, pull, x_curvature, sd_slope**2)

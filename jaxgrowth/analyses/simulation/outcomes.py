"""Drawing children's parameters and outcomes from a population, on a given schedule."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from jaxgrowth.engine.blocks import Visits
from jaxgrowth.engine.prediction.readings import readings
from jaxgrowth.engine.state_space.simulation import first_values, paths
from jaxgrowth.errors import ModelError
from jaxgrowth.models.specification import Population

_CANDIDATES = 128  # draws of the nonlinear effects, from which a given first visit picks one


class _FirstVisit(NamedTuple):
    """A first measurement is `mean + loadings . (standard normals)`, given the nonlinear effects.

    The normals are the linear effects', the process noise and the measurement error.
    """

    mean: np.ndarray
    loadings: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        return np.sum(self.loadings**2, axis=0)


class Children:
    """The children of one population, before anything about them is drawn."""

    def __init__(
        self, population: Population, covariates: np.ndarray, visits: Visits, device: str
    ) -> None:
        self.layout, self.time_scale = population.spec.layout, population.spec.model.time_scale
        self.visits, self.device = visits, device
        self.means = population.child_means(covariates)
        spec, self.cluster_ratios = population.spec, np.ones(())
        if self.layout.n_outcomes > 1:
            self.spreads = population.coefficients(len(covariates))[len(self.means) :, :1]
            ratios = (spec.only(name).cluster_ratio(self.means[:, 0]) for name in spec.outcomes)
            self.cluster_ratios = np.vstack(list(ratios))
        loadings = np.zeros((self.layout.n_parameters, len(self.layout.random)))
        loadings[list(self.layout.random)] = population.factor
        self.nonlinear, self.linear = np.hsplit(loadings, [self.layout.n_nonlinear])
        if not self.layout.log_noise and (self.means[self.layout.noise] <= 0).any():
            raise ModelError("sigma2 must be positive for every value of the covariates.")

    def _reverts(self, parameters: np.ndarray) -> np.ndarray:
        return self.layout.rate_sign * parameters[0] > 0

    def draw_nonlinear(self, rng: np.random.Generator) -> np.ndarray:
        """Parameters with the nonlinear effects added.

        A child is drawn again if its variance is negative, or if it explodes where its population
        reverts. Each condition holds over half of the time, so the loop soon ends.
        """
        parameters, must_revert = self.means.copy(), self._reverts(self.means)
        waiting = np.arange(parameters.shape[1])
        while len(waiting):
            normals = rng.standard_normal((self.layout.n_nonlinear, len(waiting)))
            drawn = self.means[:, waiting] + _apply(self.nonlinear, normals)
            parameters[:, waiting] = drawn
            negative = (drawn[self.layout.noise] <= 0) & (not self.layout.log_noise)
            waiting = waiting[negative | (must_revert[waiting] & ~self._reverts(drawn))]
        return parameters

    def first_visit(self, parameters: np.ndarray) -> _FirstVisit:
        """If it is no outlier."""
        layout = self.layout
        scale, variance, mean, *slopes = first_values(layout, parameters, self.visits, self.device)
        by_slope = self.linear[layout.linear.start :].T
        effects = _apply(by_slope, np.reshape(slopes, (-1, len(mean))))
        error_sd = layout.measurement_sd(parameters) * np.sqrt(scale)
        return _FirstVisit(mean, np.vstack([effects, np.sqrt(variance), error_sd]))

    def log_densities(self, parameters: np.ndarray, visit: _FirstVisit, first: Any) -> np.ndarray:
        """Of `first` with a sound visit, and with an outlier, up to a constant."""
        share, extra = self.layout.outliers(parameters)
        variance = np.array([visit.variance, visit.variance + extra])
        with np.errstate(divide="ignore"):
            chances = np.log(np.array([1 - share, share]).reshape(2, -1))
        return chances - ((first - visit.mean) ** 2 / variance + np.log(variance)) / 2

    def draw_nonlinear_given(self, first: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """By importance resampling: the candidate with the greatest Gumbel-perturbed weight."""
        chosen, best = self.means, np.full(len(first), -np.inf)
        for _ in range(_CANDIDATES if self.layout.n_nonlinear else 0):
            candidate = self.draw_nonlinear(rng)
            densities = self.log_densities(candidate, self.first_visit(candidate), first)
            score = rng.gumbel(size=len(first)) + np.logaddexp(*densities)
            chosen, best = np.where(score > best, candidate, chosen), np.fmax(score, best)
        return chosen


def _apply(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """`matrix @ vectors` without BLAS, whose rounding can depend on its number of threads."""
    return np.einsum("ij,jk->ik", matrix, vectors)


@np.errstate(over="ignore", invalid="ignore")
def draw_outcomes(
    children: Children, first: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """A measured value for each of the children's visits, or a row of them for each outcome.

    `first` holds the children's first values, if they are given. Where the population relates
    them to the children's effects, the effects are then drawn given them.
    """
    layout, visits, device = children.layout, children.visits, children.device
    if layout.n_outcomes > 1:
        slots = np.vstack([children.means, children.spreads.repeat(children.means.shape[1], 1)])
        return _finite(readings(layout, slots, visits, first, rng, device), children)
    starts, related = visits.offsets[:-1], layout.first_row == 1
    if related and first is not None:
        parameters = children.draw_nonlinear_given(first, rng)
    else:
        parameters = children.draw_nonlinear(rng)
    normals = rng.standard_normal((children.linear.shape[1] + 2, len(starts)))
    share, extra = layout.outliers(parameters)
    error_sd, counts = layout.measurement_sd(parameters), np.diff(visits.offsets)
    visit = children.first_visit(parameters) if related else None
    first_sd = visit.loadings[-1] if visit else error_sd
    if layout.memory:
        chance = share
        if visit and first is not None:
            chance = softmax(children.log_densities(parameters, visit, first), axis=0)[1]
        first_sd = np.sqrt(first_sd**2 + extra * (rng.random(len(starts)) < chance))
    if visit:
        visit.loadings[-1] = first_sd
        drawn = visit.mean + np.sum(visit.loadings * normals, axis=0)
        first = drawn if first is None else first
        # Matheron's rule turns a joint draw into one that is conditional on the first value.
        normals += visit.loadings * (first - drawn) / visit.variance
    parameters = parameters + _apply(children.linear, normals[:-2])

    values = np.zeros(len(visits.values))
    shocks = rng.standard_normal((layout.n_states, len(values)))
    values[starts] = first - first_sd * normals[-1]
    values, scale = paths(layout, parameters, visits._replace(values=values), shocks, device)
    if layout.measured:
        values += np.repeat(error_sd, counts) * np.sqrt(scale) * rng.standard_normal(len(values))
    if layout.memory:
        is_outlier = rng.random(len(values)) < np.repeat(share, counts)
        values += is_outlier * np.repeat(np.sqrt(extra), counts) * rng.standard_normal(len(values))
    values[starts] = first
    return _finite(values, children)


def _finite(values: np.ndarray, children: Children) -> np.ndarray:
    if not np.isfinite(values).all():
        raise ModelError(
            "The simulated paths overflow. Check the sign of the reversion rate, and that the "
            f"parameters are for a time_scale of {children.time_scale:g} days."
        )
    return values

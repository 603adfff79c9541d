"""Drawing children's parameters and outcomes from a population, on a given schedule."""

from typing import Any, NamedTuple

import numpy as np

from jaxgrowth.engine.blocks import Visits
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

    def error_sd(self, parameters: Any) -> np.ndarray:
        return np.zeros(parameters.shape[1]) + self.layout.measurement_sd(parameters)

    def first_visit(self, parameters: np.ndarray) -> _FirstVisit:
        variance, mean, *slopes = first_values(self.layout, parameters, self.visits, self.device)
        by_slope = self.linear[self.layout.linear.start :].T
        effects = _apply(by_slope, np.reshape(slopes, (-1, len(mean))))
        return _FirstVisit(mean, np.vstack([effects, np.sqrt(variance), self.error_sd(parameters)]))

    def draw_nonlinear_given(self, first: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """By importance resampling: the candidate with the greatest Gumbel-perturbed weight."""
        chosen, best = self.means, np.full(len(first), -np.inf)
        for _ in range(_CANDIDATES if self.layout.n_nonlinear else 0):
            candidate = self.draw_nonlinear(rng)
            visit = self.first_visit(candidate)
            misfit = (first - visit.mean) ** 2 / visit.variance + np.log(visit.variance)
            score = rng.gumbel(size=len(first)) - misfit / 2
            chosen, best = np.where(score > best, candidate, chosen), np.fmax(score, best)
        return chosen


def _apply(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """`matrix @ vectors` without BLAS, whose rounding can depend on its number of threads."""
    return np.einsum("ij,jk->ik", matrix, vectors)


@np.errstate(over="ignore", invalid="ignore")
def draw_outcomes(
    children: Children, first: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """A measured value for each of the children's visits.

    `first` holds the children's first values, if they are given. Where the population relates
    them to the children's effects, the effects are then drawn given them.
    """
    layout, visits, device = children.layout, children.visits, children.device
    starts, related = visits.offsets[:-1], layout.first_row == 1
    if related and first is not None:
        parameters = children.draw_nonlinear_given(first, rng)
    else:
        parameters = children.draw_nonlinear(rng)
    normals = rng.standard_normal((children.linear.shape[1] + 2, len(starts)))
    if related:
        visit = children.first_visit(parameters)
        drawn = visit.mean + np.sum(visit.loadings * normals, axis=0)
        first = drawn if first is None else first
        # Matheron's rule turns a joint draw into one that is conditional on the first value.
        normals += visit.loadings * (first - drawn) / visit.variance
    parameters = parameters + _apply(children.linear, normals[:-2])

    error_sd = children.error_sd(parameters)
    values = np.zeros(len(visits.values))
    shocks = rng.standard_normal((layout.n_states, len(values)))
    values[starts] = first - error_sd * normals[-1]
    values = paths(layout, parameters, visits._replace(values=values), shocks, device)
    if layout.measured:
        values += np.repeat(error_sd, np.diff(visits.offsets)) * rng.standard_normal(len(values))
    values[starts] = first
    if not np.isfinite(values).all():
        raise ModelError(
            "The simulated paths overflow. Check the sign of the reversion rate, and that the "
            f"parameters are for a time_scale of {children.time_scale:g} days."
        )
    return values

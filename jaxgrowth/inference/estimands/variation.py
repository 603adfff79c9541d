"""How the error in an estimate carries over to whatever is computed from it.

A figure is held in several *versions*, along its first axis. A Posterior has one for each draw.
A Fit has one for each element of its vector: the figure, with its derivative in that element as a
tiny imaginary part. Either way, arithmetic on the versions gives those of the result.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from jaxgrowth.inference.intervals.limits import central
from jaxgrowth.inference.optimise.batches import root_of
from jaxgrowth.models.specification import Population

STEP = 1e-6  # of a finite difference, in standard errors
IMAGINARY = 1e-30


class Interval(NamedTuple):
    """Each is an array of the figure's shape. `p` is for a value of zero."""

    estimate: np.ndarray
    se: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    p: np.ndarray


class Variation(ABC):
    """A population in which every visit is an observation, and its uncertainty."""

    population: Population
    """The estimate, or else one draw."""
    is_cheap: ClassVar[bool] = True
    """Whether its variants are few."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of versions."""

    @abstractmethod
    def slots(self, covariates: np.ndarray) -> np.ndarray:
        """`[slot, variant, child]`: where to compute a figure. The first is `population`'s.

        The slots are those of `Population.unknown_cluster`.
        """

    @abstractmethod
    def versions(self, figures: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        """`[version, case, child]`, from `figures` `[variant, case, child]` at those slots."""

    @abstractmethod
    def interval(self, versions: np.ndarray, level: float, is_chance: bool = False) -> Interval:
        """The limits of a figure that `is_chance` stay between 0 and 1."""

    @abstractmethod
    def sample(self, count: int, rng: np.random.Generator) -> list[Population]:
        """`count` populations that the data leave plausible."""

    def balanced(self, count: int) -> list[Population]:
        """As `sample`, for averaging over, and always the same."""
        return self.sample(count, np.random.default_rng(0))


class Draws(Variation):
    """Equally likely populations."""

    is_cheap = False

    def __init__(self, populations: Sequence[Population]) -> None:
        self.populations, self.population = populations, populations[0]

    @property
    def size(self) -> int:
        return len(self.populations)

    def slots(self, covariates: np.ndarray) -> np.ndarray:
        matrices = [each.unknown_cluster(len(covariates)) for each in self.populations]
        return np.stack(matrices, 1) @ covariates

    def versions(self, figures: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        return figures

    def interval(self, versions: np.ndarray, level: float, is_chance: bool = False) -> Interval:
        lower, _, upper = np.quantile(versions, central(level), axis=0)
        # The posterior's smaller tail, doubled. One more draw is counted there, so it is never 0.
        tail = 1 + np.minimum((versions <= 0).sum(0), (versions >= 0).sum(0))
        p = np.minimum(2 * tail / (len(versions) + 1), 1) + 0 * lower
        return Interval(versions.mean(0), versions.std(0), lower, upper, p)

    def sample(self, count: int, rng: np.random.Generator) -> list[Population]:
        return [self.populations[k * len(self.populations) // count] for k in range(count)]


@dataclass(eq=False)
class Linearised(Variation):
    """A Fit's, by the delta method."""

    population: Population
    covariance: np.ndarray
    """Of the fit's own vector."""
    freedom: Callable[[np.ndarray], np.ndarray]
    """The degrees of freedom of figures, from their gradients `[figure, fit's element]`."""
    follows: np.ndarray
    """`[fit's element, element]`: how the population's vector moves with the fit's."""
    own_covariance: np.ndarray
    """Of what the population has beyond that; see `entry_error`."""

    @property
    def size(self) -> int:
        return len(self.population.vector)

    @cached_property
    def whole_covariance(self) -> np.ndarray:
        """Of the population's vector."""
        return self.follows.T @ self.covariance @ self.follows + self.own_covariance

    def _steps(self, covariates: np.ndarray) -> np.ndarray:
        """`[slot, child]`. Slopes are taken in the slots, since covariates do not add to those."""
        variances = 0 * self.population.unknown_cluster(len(covariates))
        slot_map = self.population.spec.parameters.unknown_cluster_map
        variances[slot_map] = np.abs(np.diag(self.whole_covariance))
        se = np.sqrt(variances @ covariates**2)
        return STEP * np.where(se > 0, se, 1)

    def slots(self, covariates: np.ndarray) -> np.ndarray:
        centre = self.population.unknown_cluster(len(covariates)) @ covariates
        moves = np.eye(len(centre), len(centre) + 1, 1)[..., None]
        return centre[:, None] + moves * self._steps(covariates)[:, None]

    def versions(self, figures: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        slot, column = self.population.spec.parameters.unknown_cluster_map
        slopes = (figures[1:] - figures[0]) / self._steps(covariates)[:, None]
        return figures[0] + 1j * IMAGINARY * slopes[slot] * covariates[column, None]

    def interval(self, versions: np.ndarray, level: float, is_chance: bool = False) -> Interval:
        estimate, gradient = versions[0].real, versions.imag.reshape(len(versions), -1) / IMAGINARY
        variance = np.abs((self.whole_covariance @ gradient * gradient).sum(0))
        freedom = self.freedom(np.nan_to_num(self.follows @ gradient).T).reshape(estimate.shape)
        se = np.sqrt(variance).reshape(estimate.shape)
        reach = np.multiply.outer([-1, 1], stdtrit(freedom, central(level)[2]) * se)
        with np.errstate(all="ignore"):
            limits, p = estimate + reach, 2 * stdtr(freedom, -np.abs(estimate) / se)
            if is_chance:  # on the probit scale, where it is nearly linear in the parameters
                z = ndtri(estimate.clip(1e-300, 1 - 1e-16))
                limits = ndtr(z + reach * np.sqrt(2 * np.pi) * np.exp(z**2 / 2))
        return Interval(estimate, se, limits[0], limits[1], p)

    def sample(self, count: int, rng: np.random.Generator) -> list[Population]:
        root = root_of(self.whole_covariance)
        vectors = self.population.vector + rng.standard_normal((count, len(root))) @ root
        return [self.population._replace(vector=vector) for vector in vectors]

    def balanced(self, count: int) -> list[Population]:
        """In opposite pairs, so that the luck of the draws does not move a mean."""
        half, centre = super().balanced(-(-count // 2)), self.population.vector
        return [*half, *(each._replace(vector=2 * centre - each.vector) for each in half)]

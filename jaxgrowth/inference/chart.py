"""Coordinates in which the log-likelihood is nearly quadratic."""

from dataclasses import dataclass, field

import numpy as np

from jaxgrowth.models.base import Guess
from jaxgrowth.models.parameters import Parameterisation


@dataclass(frozen=True, eq=False)
class Chart:
    """Maps the optimiser's coordinates to the engine's vector."""

    scale: np.ndarray
    """The size of a plausible change in each coordinate."""
    elements: np.ndarray
    """The element of the vector that each coordinate stands for."""
    polar: list[int] = field(default_factory=list, kw_only=True)
    """The start's row of the factor, taken as a (stereographic) direction and then a length.

    Data fix the length, the start's SD, far better than the direction, its correlations. In the
    entries themselves that is a thin ring.
    """

    @property
    def curved(self) -> list[int]:
        """Every second derivative of `vector` involves one of these coordinates."""
        return self.polar[:-1]

    def vector(self, x: np.ndarray) -> np.ndarray:
        """It maps over leading axes, and takes complex steps."""
        vector = x.copy()
        if self.polar:
            *leading, last = self.polar
            w = x[..., leading] / (2 * self.scale[last])
            square = (w * w).sum(-1, keepdims=True)
            direction = np.concatenate([2 * w, 1 - square], axis=-1) / (1 + square)
            vector[..., self.polar] = x[..., [last]] * direction
        return vector

    def coordinates(self, vector: np.ndarray) -> np.ndarray:
        x = vector[self.elements]
        if self.polar and (length := np.linalg.norm(x[self.polar])):
            *leading, last = self.polar
            x[leading] *= 2 * self.scale[last] / (length + abs(x[last]))
            x[last] = length
        return x


@dataclass(frozen=True, eq=False)
class PartialChart(Chart):
    """Only `elements` move. The rest stay as in `base`."""

    base: np.ndarray

    def vector(self, x: np.ndarray) -> np.ndarray:
        vector = self.base + np.zeros((*x.shape[:-1], 1), x.dtype)
        vector[..., self.elements] = super().vector(x)
        return vector


@dataclass(frozen=True, eq=False)
class RateChart(Chart):
    """The mean reversion rate on a nearly logarithmic scale, with what follows it divided out.

    Data fix the level and spread that a process settles to far better than its speed. In the
    model's own parameters that is a long curved ridge, and here it is an axis.
    """

    rate: int
    unit: float
    """The rate under which its scale turns from logarithmic to linear."""
    reference: float
    """The cosh of the rate's coordinate at which the other coordinates equal their elements."""
    centring: np.ndarray
    """The rate's covariates' means, by element."""
    power: np.ndarray
    log_power: np.ndarray

    @property
    def curved(self) -> list[int]:
        return [self.rate, *super().curved]

    def vector(self, x: np.ndarray) -> np.ndarray:
        speed = np.log(np.cosh(x[..., [self.rate]]) / self.reference)
        vector = super().vector(x) * np.exp(self.power * speed) + self.log_power * speed
        vector[..., self.rate] = self.unit * np.sinh(x[..., self.rate]) - vector @ self.centring
        return vector

    def coordinates(self, vector: np.ndarray) -> np.ndarray:
        rate = np.arcsinh((vector[self.rate] + vector @ self.centring) / self.unit)
        speed = np.log(np.cosh(rate) / self.reference)
        x = (vector - self.log_power * speed) * np.exp(-self.power * speed)
        x[self.rate] = rate
        return super().coordinates(x)


def starting_vector(parameters: Parameterisation, guess: Guess) -> np.ndarray:
    structure = parameters.structure
    layout = structure.layout
    factor = np.diag(guess.scale[list(layout.random)])
    if guess.factor is not None:
        factor = guess.factor
    means = [guess.mean[term.parameter] * (term.column == 0) for term in structure.terms]
    return np.array([*means, *(factor[entry] for entry in layout.entries)])


def make_chart(parameters: Parameterisation, guess: Guess, covariates: np.ndarray) -> Chart:
    """The chart for fitting every parameter."""
    owner, column = parameters.owner, parameters.slot_map.column
    spread = np.append(1, covariates[1:].std(axis=1))
    scale = guess.scale[owner] / np.where(spread > 0, spread, 1)[column]
    elements = np.arange(parameters.size)
    layout = parameters.structure.layout
    polar = elements[-len(layout.random) :].tolist() if layout.has_start else []
    if guess.rate is None or guess.rate_power is None:
        return Chart(scale, elements, polar=polar)

    is_intercept = (elements < parameters.n_terms) & (column == 0)
    rate = int(np.flatnonzero(is_intercept & (owner == guess.rate))[0])
    power = guess.rate_power[owner]
    is_log = (owner == layout.noise) & layout.log_noise
    centring = covariates.mean(axis=1)[column] * (owner == guess.rate) * (column > 0)
    unit = abs(guess.mean[guess.rate]) / 5
    scale[rate] = 0.25
    return RateChart(
        scale,
        elements,
        rate,
        unit,
        np.hypot(1, 5),
        centring,
        power * ~is_log,
        power * (is_log & is_intercept),
        polar=polar,
    )

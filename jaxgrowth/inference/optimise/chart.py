"""Coordinates in which the log-likelihood is nearly quadratic."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jax.tree_util import register_dataclass

from jaxgrowth.inference.optimise.batches import inner
from jaxgrowth.models.parameterisation import Parameterisation
from jaxgrowth.models.starting_values import Guess


@register_dataclass
@dataclass(frozen=True, eq=False)
class Rate:
    """The mean rate of reversion on a logarithmic scale, with what follows it divided out.

    Data fix the level and spread that a process settles to far better than its speed. In the
    model's own parameters that is a long curved ridge, and here it is an axis.
    """

    element: int = field(metadata={"static": True})
    warped: bool = field(metadata={"static": True})
    """Whether the element is the rate itself, `unit sinh(x)`, which may pass through zero."""
    unit: np.ndarray
    guess: np.ndarray
    """The coordinate at which the others equal their elements."""
    centring: np.ndarray
    """The rate's covariates' means, by element."""
    power: np.ndarray
    log_power: np.ndarray

    def speed(self, x: np.ndarray) -> np.ndarray:
        """The logarithm of the rate's size over its guess, keeping a last axis of one."""
        own = x[..., [self.element]]
        return np.log(np.cosh(own) / np.cosh(self.guess)) if self.warped else own - self.guess

    def explosion(self, x: np.ndarray) -> np.ndarray:
        """How far the coordinate is past zero, on the side where children do not revert."""
        own = x[..., [self.element]]
        return own * (own * self.guess < 0) * self.warped


@register_dataclass
@dataclass(frozen=True, eq=False)
class Chart:
    """Maps the optimiser's coordinates to the engine's vector. Arrays may lead with problems."""

    scale: np.ndarray
    """The size of a plausible change in each coordinate."""
    base: np.ndarray
    """The values of the elements that have no coordinate."""
    elements: tuple[int, ...] = field(metadata={"static": True})
    """The element that each coordinate stands for."""
    polar: tuple[int, ...] = field(metadata={"static": True})
    """The start's row of the factor, taken as a (stereographic) direction and then a length.

    Data fix the length, the start's SD, far better than the direction, its correlations. In the
    entries themselves that is a thin ring.
    """
    rate: Rate | None = None

    @property
    def curved(self) -> list[int]:
        """Every second derivative of `vector` involves one of these coordinates."""
        return [*([self.rate.element] if self.rate else []), *self.polar[:-1]]

    def vector(self, x: np.ndarray) -> np.ndarray:
        """It maps over leading axes, and takes complex steps."""
        own = x.copy()
        if self.polar:
            *leading, last = self.polar
            w = x[..., leading] / (2 * self.scale[..., [last]])
            square = (w * w).sum(-1, keepdims=True)
            direction = np.concatenate([2 * w, 1 - square], axis=-1) / (1 + square)
            own[..., self.polar] = x[..., [last]] * direction
        if rate := self.rate:
            k, speed = rate.element, rate.speed(x)
            own = own * np.exp(rate.power * speed) + rate.log_power * speed
            mean = rate.unit[..., 0] * np.sinh(x[..., k]) if rate.warped else x[..., k]
            own[..., k] = mean - inner(own, rate.centring)
        if len(self.elements) == self.base.shape[-1]:
            return own
        vector = self.base + 0 * own[..., :1]
        vector[..., self.elements] = own
        return vector

    def jacobian(self, x: np.ndarray) -> np.ndarray:
        """By complex steps. Most coordinates move their own element alone, so they share one."""
        own, every = [*self.curved, *self.polar[-1:]], np.arange(x.shape[-1])
        steps = np.equal.outer(own, every)
        steps = np.expand_dims(np.vstack([steps, ~steps.any(0)]), tuple(range(1, x.ndim)))
        *columns, shared = self.vector(x + 1e-30j * steps).imag * 1e30
        result = np.zeros((*shared.shape, len(every)))
        result[..., self.elements, every] = shared[..., self.elements]
        if self.rate:  # and its element makes up for its covariates
            result[..., self.rate.element, :] = -self.rate.centring * shared
        for k, column in zip(own, columns):
            result[..., k] = column
        return result

    def coordinates(self, vector: np.ndarray) -> np.ndarray:
        x: Any = vector[..., self.elements]
        if rate := self.rate:
            mean = x[..., [rate.element]] + inner(vector, rate.centring)[..., None]
            x[..., [rate.element]] = mean = np.arcsinh(mean / rate.unit) if rate.warped else mean
            speed = rate.speed(x)
            x = (x - rate.log_power * speed) * np.exp(-rate.power * speed)
            x[..., [rate.element]] = mean
        if self.polar:
            *leading, last = self.polar
            length = np.linalg.norm(x[..., self.polar], axis=-1, keepdims=True)
            x[..., leading] *= 2 * self.scale[..., [last]] / (length + abs(x[..., [last]]) + 1e-300)
            x[..., [last]] = length
        return x

    def only(self, free: np.ndarray, base: np.ndarray) -> "Chart":
        """A chart of the elements `free`, none of which is the rate's. The rest stay at `base`."""
        polar = tuple(np.searchsorted(free, self.polar).tolist())
        return Chart(self.scale[free], base, tuple(free.tolist()), polar)


def make_chart(parameters: Parameterisation, guess: Guess, covariates: np.ndarray) -> Chart:
    """The chart for fitting every parameter."""
    owner, column, structure = parameters.owner, parameters.slot_map.column, parameters.structure
    spread = parameters.by_element(np.append(1, covariates[1:].std(axis=1)), 2)
    scale = guess.scale[owner] / np.where(spread > 0, spread, 1)
    elements, layout, rate = tuple(range(parameters.size)), structure.layout, None
    if structure.rate:
        is_intercept, warped = parameters.is_term & (column == 0), structure.rate.link != "log"
        element = int(np.flatnonzero(is_intercept & (owner == 0))[0])
        is_log = np.array([parameter.link == "log" for parameter in structure.parameters])[owner]
        power, unit = guess.rate_power[owner], np.maximum(abs(guess.mean[:1]), guess.scale[:1]) / 5
        first = np.arcsinh(guess.mean[:1] / unit) if warped else guess.mean[:1]
        centring = parameters.by_element(covariates.mean(axis=1), 0) * (owner == 0) * (column > 0)
        powers = power * ~is_log, power * (is_log & is_intercept)
        scale[element], rate = 0.25, Rate(element, warped, unit, first, centring, *powers)
    polar = elements[-len(layout.random) :] if layout.has_start else ()
    return Chart(scale, np.zeros(parameters.size), elements, polar, rate)

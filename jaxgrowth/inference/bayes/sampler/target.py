"""The posterior density on the host: its mode, its spread, and the quadrature that it needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeVar

import jax
import numpy as np
from scipy.optimize import minimize

from jaxgrowth.engine.integration import refinement
from jaxgrowth.engine.integration.rules import MAX_NODES, Effort, ladder
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.likelihood.marginal import Evaluation, Marginal
from jaxgrowth.engine.runtime import kernel, spread
from jaxgrowth.errors import ModelError
from jaxgrowth.inference.bayes.likelihood import MAX_ROUNDS, MISFIT, PLACING
from jaxgrowth.inference.bayes.priors.coordinates import Located, Space, is_correlation
from jaxgrowth.progress import report

TOLERANCE = 0.05
"""For the SD of the log density's error. No mean moves by more than this many posterior SDs."""


@kernel
def _locate(space: Space, x: jax.Array) -> tuple[Located, tuple]:
    def outputs(x: jax.Array) -> tuple:
        located = space.locate(x)
        return (located.vector, located.log_prior), located

    return jax.jacfwd(outputs, has_aux=True)(x)[::-1]


class Value(NamedTuple):
    log_density: float
    gradient: np.ndarray
    jacobian: np.ndarray
    """Of the vector in the coordinates."""
    evaluation: Evaluation


class Normal(NamedTuple):
    """An approximation to the posterior."""

    centre: np.ndarray
    root: np.ndarray
    """This times its transpose is the covariance."""

    def draw(self, rng: np.random.Generator, count: int, width: float = 1.0) -> np.ndarray:
        return self.centre + width * rng.standard_normal((count, len(self.centre))) @ self.root.T

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Up to a constant."""
        return -np.sum(np.linalg.solve(self.root, (x - self.centre).T) ** 2, axis=0) / 2


@dataclass(frozen=True, eq=False)
class Target:
    """The nodes start from `anchor` at every point, so the density depends on the point alone."""

    space: Space
    marginal: Marginal
    effort: Effort = PLACING
    anchor: Evaluation | None = None

    def expand(self, x: np.ndarray) -> tuple[Located, np.ndarray, np.ndarray]:
        """The point, with the derivatives of its vector and of its log prior."""
        located, (jacobian, prior_slope) = jax.device_get(_locate(self.space, x))
        return located, jacobian, prior_slope

    def locate(self, x: np.ndarray) -> Located:
        """In NumPy. It maps over leading axes."""
        points = [self.expand(row)[0] for row in x.reshape(-1, x.shape[-1])]
        stacked = map(np.array, zip(*points))
        return Located(*(part.reshape(x.shape[:-1] + part.shape[1:]) for part in stacked))  # type: ignore[arg-type]

    def draw(self, normal: Normal, rng: np.random.Generator, count: int) -> np.ndarray:
        """From `normal`, where the prior has density. Limits on correlations can leave holes."""
        x = normal.draw(rng, count)
        priors, entries = self.space.priors, self.space.entries
        limited = np.isfinite(priors.low) | np.isfinite(priors.high)
        outside = np.arange(count * (limited & is_correlation(entries, x.shape[1])).any())
        for _ in range(100):
            if len(outside):
                outside = outside[~np.isfinite(self.locate(x[outside]).log_prior)]
            if not len(outside):
                return x
            x[outside] = normal.draw(rng, len(outside))
        raise ModelError("The priors on the correlations leave almost no possible values.")

    def at(self, x: np.ndarray) -> Value:
        located, jacobian, prior_slope = self.expand(x)
        evaluation = self.marginal.evaluate(located.vector, self.effort, self.anchor)
        with np.errstate(all="ignore"):
            value = evaluation.loglik + located.log_prior
            gradient = evaluation.gradient @ jacobian + prior_slope
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            value, gradient = -np.inf, np.zeros_like(gradient)
        return Value(float(value), gradient, jacobian, evaluation)

    def densities(self, points: np.ndarray) -> np.ndarray:
        return np.array(spread(lambda x: self.at(x).log_density, points))

    def anchored(self, x: np.ndarray) -> Self:
        return replace(self, anchor=replace(self, effort=PLACING).at(x).evaluation)


T = TypeVar("T", bound=Target)


def efforts(layout: Layout) -> list[Effort]:
    """Rules for sampling, cheapest first. Nodes move only for a child that they fit badly."""
    sizes = sorted({3, 4, 5, *(effort.nodes for effort in ladder(layout))})
    rules = (
        [Effort(n, MAX_ROUNDS // 2, MISFIT) for n in sizes] if layout.n_nonlinear else [Effort(1)]
    )
    if not layout.memory:
        return rules
    return [*(rule._replace(memory=1) for rule in rules[:3]), *rules[min(2, len(rules) - 1) :]]


def finer(effort: Effort, layout: Layout) -> Effort:
    memory = 2 * effort.memory if layout.memory and (effort.memory == 1 or effort.nodes == 1) else 2
    return Effort(min(effort.nodes * 3 // 2 + 2, MAX_NODES), MAX_ROUNDS, MISFIT / 4, memory, 5)


def refine(target: Target, points: np.ndarray, tolerance: float) -> tuple[Target, float]:
    """The cheapest rule, from the present one up, that agrees at `points` with a finer rule.

    Also the SD of its error there. An error that is the same everywhere does no harm.
    """
    layout, tried = target.marginal.layout, [(target, 0.0)]

    def attempt(effort: Effort, _: np.ndarray) -> bool:
        report(f"Checking the quadrature on {effort.nodes} nodes")
        own = replace(target, effort=effort)
        exact = replace(target, effort=finer(effort, layout)).densities(points)
        with np.errstate(invalid="ignore"):
            errors = (own.densities(points) - exact)[np.isfinite(exact)]
            tried.append((own, np.nan_to_num(np.std(errors), nan=np.inf) if len(errors) else 0.0))
        return tried[-1][1] < tolerance

    rules, now = efforts(layout), target.effort
    if len(rules) > 1:
        refinement.refine(
            [x for x in rules if x.nodes >= now.nodes and x.memory >= now.memory], 1, attempt
        )
    return tried[-1]


def approximate(target: T, starts: Sequence[np.ndarray]) -> tuple[T, Normal]:
    """Climb from the best of `starts` to the mode, anchor there, and measure the curvature.

    The priors keep this mode off any boundary on which the likelihood's lies.
    """
    report("Finding the posterior's mode")
    x, value = max(((x, target.at(x)) for x in starts), key=lambda pair: pair[1].log_density)
    if not np.isfinite(value.log_density):
        raise ModelError(
            "The posterior has no density at the starting values. Check that the priors allow "
            "values near the maximum likelihood estimates."
        )
    precision = value.jacobian.T @ value.evaluation.outer @ value.jacobian
    precision += np.diag(0.1 + 1e-10 * np.diag(precision))
    normal = Normal(x, np.linalg.inv(np.linalg.cholesky(precision)).T)
    target = replace(target, effort=PLACING._replace(tolerance=MISFIT), anchor=value.evaluation)
    for _ in range(6):
        mode, moved = _climb(target, normal)
        target = target.anchored(mode)
        normal, change = _measure(target, normal._replace(centre=mode))
        if change < 4 and moved < 10:
            break
    return replace(target, effort=efforts(target.marginal.layout)[0]), normal


def _climb(target: Target, normal: Normal) -> tuple[np.ndarray, float]:
    """The mode, and its distance in SDs."""

    def energy(z: np.ndarray) -> tuple[float, np.ndarray]:
        value = target.at(normal.centre + normal.root @ z)
        return min(-value.log_density, 1e100), -value.gradient @ normal.root

    options = {"maxiter": 100, "maxfun": 150, "gtol": 0.05, "ftol": 0}
    z = minimize(energy, 0 * normal.centre, jac=True, method="L-BFGS-B", options=options).x
    return normal.centre + normal.root @ z, float(np.abs(z).max())


def _measure(target: Target, normal: Normal) -> tuple[Normal, float]:
    """Correct the spread by the gradient on either side. Also the largest factor of change."""
    steps = normal.root.T / 2
    points = [*(normal.centre - steps), *(normal.centre + steps)]
    gradients = np.array(spread(lambda x: target.at(x).gradient, points)) @ normal.root
    curvature = np.subtract(*np.split(gradients, 2))
    values, axes = np.linalg.eigh((curvature + curvature.T) / 2)
    values = np.clip(np.abs(values), 1 / 25, 1e4)
    change = float(np.max(np.maximum(values, 1 / values)))
    return normal._replace(root=normal.root @ axes / np.sqrt(values)), change

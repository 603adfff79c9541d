"""The distribution at a cohort's entry for each draw, where first visits were not modelled."""

from dataclasses import dataclass, replace

import numpy as np

from jaxgrowth.engine.runtime import computing, spread
from jaxgrowth.inference.bayes.priors.coordinates import Located, make_space
from jaxgrowth.inference.bayes.priors.densities import make_priors
from jaxgrowth.inference.bayes.sampler.target import Target, approximate
from jaxgrowth.inference.maximum_likelihood.entry import from_entry
from jaxgrowth.inference.optimise.problem import Problem
from jaxgrowth.models.parameterisation import LEAST_FLOOR
from jaxgrowth.models.specification import Bound, Population, bind


@dataclass(frozen=True, eq=False, kw_only=True)
class _StartTarget(Target):
    """Over the start's coordinates alone, whose elements depend on no others."""

    of_start: np.ndarray
    held: np.ndarray
    """The vector's other elements."""

    def expand(self, x: np.ndarray) -> tuple[Located, np.ndarray, np.ndarray]:
        whole = np.zeros(len(self.of_start))
        whole[self.of_start] = x
        located, jacobian, slope = super().expand(whole)
        vector = np.array(located.vector)
        vector[~self.of_start] = self.held
        own = jacobian[:, self.of_start] * self.of_start[:, None]
        return located._replace(vector=vector), own, slope[self.of_start]


def draws_from_entry(bound: Bound, vectors: np.ndarray, seed: int, device: str) -> Population:
    """`vectors` `[draw, element]` under `first_visit="model"`, with their parameters as they are.

    The start's parameters are drawn given each, under their default priors, from a normal
    approximation in the sampler's coordinates. First visits do not move the other parameters.
    """
    spec, mean = bound.spec, vectors.mean(axis=0)
    if spec.layout.has_start or spec.model.has_linear_mean:
        centre = from_entry(bound, Population(spec, mean, LEAST_FLOOR), device)
        return centre._replace(vector=vectors + (centre.vector - mean))

    modelled = spec.modelled
    with computing(device):
        problem = Problem.of(bind(modelled, bound.cohort), device, LEAST_FLOOR)
        space = make_space(problem, make_priors(problem, None))
        start = problem.parameters.with_role("start")
        first = space.near(problem.origin, problem.parameters)[start]
        target = _StartTarget(space, problem.marginal, of_start=start, held=mean)
        target, normal = approximate(target, [first])
        target = replace(target, effort=target.effort._replace(nodes=5))

        def pull(step: np.ndarray) -> np.ndarray:
            """How far the start's mode moves, in its SDs, with this step in the rest."""
            ends = (replace(target, held=mean + s).at(normal.centre) for s in (step, -step))
            return np.subtract(*(end.gradient for end in ends)) @ normal.root / 2

        # The draws' principal axes, each one SD long, and the draws' scores on them.
        scores, lengths, axes = np.linalg.svd(vectors - mean, full_matrices=False)
        size = np.sqrt(len(vectors))
        z = size * scores @ np.array(spread(pull, lengths[:, None] * axes / size))
        z += np.random.default_rng(seed).standard_normal(z.shape)
        extended = np.asarray(target.locate(normal.centre + z @ normal.root.T).vector)
    extended[:, ~start] = vectors
    return Population(problem.bound.spec, extended, LEAST_FLOOR)

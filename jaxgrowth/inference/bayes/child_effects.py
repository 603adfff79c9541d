"""Each child's log-likelihood and random effects, at each draw of the population's parameters."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxgrowth.engine.blocks import unpack
from jaxgrowth.engine.integration.rules import Effort
from jaxgrowth.engine.likelihood.clusters.marginal import ClusterEvaluation
from jaxgrowth.engine.likelihood.marginal import Evaluation, Marginal
from jaxgrowth.engine.likelihood.posterior import draw_nonlinear, proposals
from jaxgrowth.engine.runtime import n_cores, spread
from jaxgrowth.inference.bayes.likelihood import MAX_ROUNDS, MISFIT, PLACING
from jaxgrowth.inference.optimise.problem import make_marginal
from jaxgrowth.models.parameterisation import LEAST_FLOOR
from jaxgrowth.models.specification import Bound, Population


def _anchored(bound: Bound, vectors: np.ndarray, device: str) -> tuple[Marginal, Evaluation]:
    marginal = make_marginal(bound, LEAST_FLOOR, device)
    return marginal, marginal.evaluate(np.median(vectors, axis=0), PLACING, None)


def logliks(bound: Bound, vectors: np.ndarray, nodes: int, device: str) -> np.ndarray:
    """`[draw, cluster]`, or without clusters `[draw, child]`."""
    marginal, anchor = _anchored(bound, vectors, device)
    blocks = [part.packed for part in marginal.parts]
    # The sampler's rule may be off by a constant, which comparisons between models would feel.
    effort = Effort(max(nodes, 7), MAX_ROUNDS, MISFIT)
    result = np.empty((len(vectors), bound.cohort.n_clusters))

    def fill(k: int) -> None:
        found = marginal.evaluate(vectors[k], effort, anchor)
        if isinstance(found, ClusterEvaluation):
            result[k] = found.levels.loglik
        else:
            result[k] = unpack(blocks, [x.loglik for x in found.integrals], marginal.n_children)

    spread(fill, range(len(vectors)))
    return result


def _standard_effects(
    marginal: Marginal, anchor: Evaluation, vector: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """`[effect, child]`: a draw of the standard normals behind the effects."""
    layout, matrix = marginal.layout, marginal.coefficients(vector)
    placed = marginal.evaluate(vector, Effort(3, MAX_ROUNDS, MISFIT), anchor)
    if isinstance(placed, ClusterEvaluation):
        marginal = placed.marginal.given(rng.normal(*placed.levels.posterior))
    # Drawn by child, not by lane, so that a seed gives the same effects on every device.
    (z, log_densities), results = proposals(layout, (marginal.n_children,), rng), []
    normals = rng.standard_normal((len(layout.random), marginal.n_children))
    for part, integral in zip(marginal.parts, placed.integrals):
        who, slots = part.packed.children, matrix @ part.covariates
        arguments = (part.packed.block, integral.better, z[..., who], log_densities[..., who])
        mean, covariance = map(np.asarray, draw_nonlinear(layout, slots, *arguments))
        # The jitter is for the nonlinear effects, which have no variance left.
        root = np.linalg.cholesky(covariance.T + 1e-12 * np.eye(len(mean)))
        results.append(mean + np.einsum("cij,jc->ic", root, normals[:, who]))
    return unpack([part.packed for part in marginal.parts], results, marginal.n_children)


def draw_effects(
    bound: Bound, vectors: np.ndarray, seed: int, device: str
) -> Iterator[pd.DataFrame]:
    """For each vector, the children's deviations, drawn from their conditional posterior."""
    structure, ids = bound.spec.structure, bound.cohort.ids
    shown = [structure.layout.random.index(p) for p in structure.shown]
    if not shown:
        yield from (pd.DataFrame(index=ids) for _ in vectors)
        return
    marginal, anchor = _anchored(bound, vectors, device)
    names = [structure.names[p] for p in structure.shown]

    def one(k: int) -> pd.DataFrame:
        standard = _standard_effects(marginal, anchor, vectors[k], np.random.default_rng([seed, k]))
        deviations = Population(bound.spec, vectors[k], LEAST_FLOOR).factor @ standard
        return pd.DataFrame(deviations[shown].T, ids, names)

    # A few at a time, so that memory does not grow with their number. The first compiles alone.
    for batch in np.split(np.arange(len(vectors)), range(1, len(vectors), 4 * n_cores())):
        yield from spread(one, batch)


def effect_moments(
    bound: Bound, vectors: np.ndarray, seed: int, device: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The means and SDs of `draw_effects`."""
    sums = squares = np.zeros(())
    for frame in draw_effects(bound, vectors, seed, device):
        sums, squares = sums + frame.to_numpy(), squares + frame.to_numpy() ** 2
    mean = sums / len(vectors)
    sd = np.sqrt(np.maximum(squares - sums * mean, 0) / (len(vectors) - 1))
    axes = frame.index, frame.columns
    return pd.DataFrame(mean, *axes), pd.DataFrame(sd, *axes)

"""Results for each child: random effects, fitted values and residuals."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxgrowth.engine.blocks import Packed, by_visit, pack, unpack
from jaxgrowth.engine.integration.expectation import Nodes, prior_placement
from jaxgrowth.engine.integration.rules import LAPLACE, Effort, make_rule
from jaxgrowth.engine.likelihood import posterior
from jaxgrowth.engine.runtime import find_devices, spread
from jaxgrowth.inference.optimise.problem import make_marginal
from jaxgrowth.models.specification import Bound, Population


class Effects(NamedTuple):
    means: pd.DataFrame
    sds: pd.DataFrame
    standard: np.ndarray
    """`[effect, child]`: the standard normals behind `means`, in the layout's order."""


def effects(bound: Bound, population: Population, nodes: int, device: str) -> Effects:
    """Each child's posterior, by quadrature on `nodes`, or at its mode under `LAPLACE`."""
    structure, ids = bound.spec.structure, bound.cohort.ids
    layout = structure.layout
    if not layout.random:
        return Effects(pd.DataFrame(index=ids), pd.DataFrame(index=ids), np.zeros((0, len(ids))))
    marginal = make_marginal(bound, population.floor, device)
    placing = Effort(nodes, 30, 1e-12 if nodes == LAPLACE else 0.01)
    placements = [prior_placement(layout, len(part.packed.children)) for part in marginal.parts]
    if layout.n_nonlinear:
        placements = [x.used for x in marginal.evaluate(population.vector, placing, None).integrals]
    matrix = marginal.coefficients(population.vector)

    def moments(size: int) -> list[np.ndarray]:
        def one(k: int) -> tuple:
            part, block = marginal.parts[k], blocks[k].block
            own = Nodes(placements[k], make_rule(Effort(size), part.packed.device))
            return posterior.effect_moments(layout, matrix @ part.covariates, block, own)

        blocks = [part.packed for part in marginal.parts]
        results = zip(*spread(one, range(len(blocks))))
        return [unpack(blocks, result, len(ids)) for result in results]

    mean, second = moments(nodes or 5)
    factor = population.factor
    variance = np.einsum("ij,jkc,ik->ic", factor, second - mean[:, None] * mean, factor)
    if nodes == LAPLACE:
        mean = moments(1)[0]

    def frame(values: np.ndarray) -> pd.DataFrame:
        columns = {structure.names[p]: values[layout.random.index(p)] for p in structure.shown}
        return pd.DataFrame(columns, index=ids)

    return Effects(frame(factor @ mean), frame(np.sqrt(np.maximum(variance, 0))), mean)


def mixed(one: Effects, other: Effects) -> Effects:
    """Over two equally likely levels of each child's cluster."""
    variance = (one.sds**2 + other.sds**2) / 2 + (one.means - other.means) ** 2 / 4
    return Effects(
        (one.means + other.means) / 2, variance**0.5, (one.standard + other.standard) / 2
    )


def one_step(bound: Bound, population: Population, estimated: Effects, device: str) -> pd.DataFrame:
    """Each visit's prediction from the earlier ones, with the child's effects plugged in."""
    cohort, layout = bound.cohort, bound.spec.layout
    factor, start_variance = population.factor, 0.0
    if layout.has_start:
        # The start's own part is the first visit's innovation, so it stays in the variance.
        start_variance, factor[-1, -1] = factor[-1, -1] ** 2, 0
    parameters = population.child_means(bound.covariates)
    parameters[list(layout.random)] += factor @ estimated.standard

    def one(packed: Packed) -> Any:
        own = parameters[:, packed.children]
        return posterior.one_step(layout, own, start_variance, packed.block)

    result = by_visit(one, pack(bound.visits, find_devices(device)), bound.visits)
    fitted, sd = result[0], np.sqrt(result[1])
    frame = cohort.visits[[*cohort.id, cohort.age, cohort.outcome]]
    return frame.assign(fitted=fitted, sd=sd, residual=(cohort.values - fitted) / sd)

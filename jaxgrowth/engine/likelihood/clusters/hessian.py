"""The Hessian with clusters, by Louis's identity: its posterior mean, plus the scores' variance.

In a large cluster the two nearly cancel, so both come from the same differences.
"""

from typing import Any

import numpy as np

from jaxgrowth.engine.likelihood.clusters.marginal import ClusterEvaluation
from jaxgrowth.engine.likelihood.hessian import differences, in_elements, in_slots
from jaxgrowth.engine.likelihood.marginal import integrate


def clustered_hessian(at: ClusterEvaluation, stiffness: np.ndarray) -> np.ndarray:
    """`[element, element]`. `stiffness` is by slot."""
    marginal, k, sd = at.marginal, at.marginal.element, at.sd

    def reduce(slot: Any, column: Any, covariates: Any, live: Any, *changes: Any) -> tuple:
        own = in_slots(live, *changes)
        by_level = (own[marginal.slot] + own[:, marginal.slot]) / 2
        return in_elements(slot, column, covariates, own), by_level

    nodes, total, rises, bends = at.levels.posterior.nodes(2), 0.0, [], []
    for z, given in zip(nodes, at.given(nodes)):
        (found,) = integrate([differences(given.marginal, given, stiffness, reduce)])
        matrices, by_level = zip(*found)
        total += marginal.add_up(matrices) / 2
        rise = sd * marginal.gradients(by_level)  # of the cluster's gradient, with z
        bends.append(sd * rise[k])
        rise[k] = z * rise[k] + marginal.sums([x.score[marginal.slot] for x in given.integrals])
        rises.append(rise)
    variance = 1 / np.maximum(1 - np.mean(bends, axis=0), 0.1)
    linear = np.mean(rises, axis=0) * np.sqrt(variance)
    quadratic = (rises[1] - rises[0]) / (nodes[1] - nodes[0]) * variance
    return (total + np.transpose(total)) / 2 + linear @ linear.T + quadratic @ quadratic.T / 2

"""Who is in which cluster, and in which group."""

from collections.abc import Collection, Mapping
from functools import reduce
from typing import Any

import numpy as np

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.blocks import spans

Groups = Mapping[str, Mapping[Any, float]]
"""Each level's share, by column."""


def new_clusters(n_children: int, count: int, cv: float, rng: np.random.Generator) -> np.ndarray:
    """Each child's cluster, in order. Sizes are gamma, with the coefficient of variation `cv`."""
    mean = n_children / count
    weights = np.ones(count)
    if cv and mean > 1:
        # A cluster is sure of its first child, so the rest must vary by a little more.
        weights = rng.gamma(((mean - 1) / (mean * cv)) ** 2, size=count) + np.finfo(float).tiny
    return np.repeat(np.arange(count), 1 + _apportion(n_children - count, weights))


def resampled_clusters(
    cohort: Cohort, n_children: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The children of whole clusters, drawn with replacement, and their new clusters.

    The last cluster is cut short.
    """
    sizes, members = np.bincount(cohort.cluster_codes), np.argsort(cohort.cluster_codes)
    chosen = rng.integers(len(sizes), size=-(-n_children // sizes.min()))
    chosen = chosen[: np.searchsorted(np.cumsum(sizes[chosen]), n_children) + 1]
    places = spans((np.cumsum(sizes) - sizes)[chosen], sizes[chosen])[0][:n_children]
    return members[places], np.repeat(np.arange(len(chosen)), sizes[chosen])[:n_children]


def allot(
    groups: Groups,
    by_cluster: Collection[str],
    n_children: int,
    cluster: np.ndarray | None,
    shuffling: np.random.Generator | None,
) -> dict[str, np.ndarray]:
    """Each child's level of each group. Those in `by_cluster` are shared by a whole `cluster`."""
    by_child = {name: levels for name, levels in groups.items() if name not in by_cluster}
    codes = _in_fixed_numbers(by_child, n_children, shuffling)
    if cluster is not None:
        shared = {name: groups[name] for name in by_cluster}
        of_clusters = _in_fixed_numbers(shared, int(cluster.max()) + 1, shuffling)
        codes |= {name: levels[cluster] for name, levels in of_clusters.items()}
    return codes


def _in_fixed_numbers(
    groups: Groups, count: int, shuffling: np.random.Generator | None
) -> dict[str, np.ndarray]:
    """Unless shuffled, levels are spread evenly over the units, and so within any run of them."""
    if not groups:
        return {}
    cells = reduce(np.multiply.outer, [np.array([*x.values()]) for x in groups.values()])
    sizes = _apportion(count, cells.ravel())
    cell = np.repeat(np.arange(cells.size), sizes)
    turn = (np.arange(count) - (np.cumsum(sizes) - sizes)[cell]) / sizes[cell]
    cell = shuffling.permutation(cell) if shuffling else cell[np.argsort(turn, kind="stable")]
    return dict(zip(groups, np.unravel_index(cell, cells.shape)))


def _apportion(total: int, weights: np.ndarray) -> np.ndarray:
    return np.diff(np.rint(np.append(0, np.cumsum(weights)) / weights.sum() * total).astype(int))

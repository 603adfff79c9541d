"""Columns that look as if they were assigned to whole villages, clinics or households."""

import numpy as np

from jaxgrowth.data import values
from jaxgrowth.data.cleaning.repeats import has_levels
from jaxgrowth.data.cohort import Cohort, changes_within
from jaxgrowth.data.options import spelled
from jaxgrowth.errors import listing

FEWEST_GROUPS = 4
CHANCE = 1e-6  # of a column's being constant within groups, if it were dealt to children at random
_FIRST_LOOK = 64


def _traits(cohort: Cohort) -> dict[str, np.ndarray]:
    """Each child's code, or -1, in the columns of labels that never change within a child."""
    found = {}
    for name, column in cohort.visits.items():
        if name in (cohort.age, cohort.outcome) or not has_levels(column):
            continue
        own = column.iloc[cohort.first].dropna()
        if column.dtype.kind in "mM" or (column.dtype.kind == "f" and (own % 1).any()):
            continue
        if not changes_within(codes := values.distinct(column)[0], cohort.offsets).any():
            found[name] = codes[cohort.first]
    return found


def _is_constant(codes: np.ndarray, child: np.ndarray, fellow: np.ndarray) -> bool:
    """Whether each `child` has the code of its `fellow`, and too often for that to be chance."""
    for size in (_FIRST_LOOK, None):  # most columns fail at once
        own, other = codes[child[:size]], codes[fellow[:size]]
        if ((own != other) & (known := (own >= 0) & (other >= 0))).any():
            return False
    shares = np.bincount(codes[codes >= 0]) / np.sum(codes >= 0)
    return bool((shares @ shares) ** np.count_nonzero(known) < CHANCE)


def constant_within(cohort: Cohort) -> dict[str, list[str]]:
    """By grouping column, the others that are constant within its levels, and within none coarser.

    Groups within the cohort's own clusters, or within others that are listed, are left out.
    """
    traits = _traits(cohort)
    counts = {name: len(np.unique(codes[codes >= 0])) for name, codes in traits.items()}
    waiting = [name for name in traits if counts[name] > 1]
    found: dict[str, list[str]] = {}
    for group in sorted(traits, key=counts.__getitem__):
        if not FEWEST_GROUPS <= counts[group] < cohort.n_children:
            continue
        child = np.flatnonzero(traits[group] >= 0)
        _, first, position = np.unique(traits[group][child], True, True)
        fellow = child[first[position]]
        pairs = child[child != fellow], fellow[child != fellow]
        coarser = [name for name in waiting if counts[name] <= counts[group] / 2]
        constant = [name for name in coarser if _is_constant(traits[name], *pairs)]
        waiting = [name for name in waiting if name not in constant]
        allowed = [cohort.cluster_codes, *(traits[name] for name in found)]
        if constant and not any(np.array_equal(*codes[np.array(pairs)]) for codes in allowed):
            found[group] = constant
    return found


def in_words(group: str, constant: list[str]) -> str:
    return (
        f"All the children of one {group} have the same {listing(constant)}. If children were "
        f"sampled or randomised by {group}, pass {spelled('cluster', group)}, or the intervals for "
        "such a column will be too narrow."
    )

"""A child's predictions in several outcomes, with how two of them go together."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, owens_t

from jaxgrowth.data.standards.words import known_score
from jaxgrowth.inference.estimands.outcomes import stacked

_PAIRS = [("zlen", "zwfl"), ("zlen", "zwei")]


def main_pair(outcomes: Sequence[str]) -> tuple[str, str]:
    """Length with weight-for-length, or else with weight, or else the first two."""
    named = {known_score(name): name for name in outcomes}
    known = [(named[a], named[b]) for a, b in _PAIRS if a in named and b in named]
    return known[0] if known else (outcomes[0], outcomes[1])


def together(
    tables: Mapping[str, pd.DataFrame], spread: Callable[[tuple[str, ...]], np.ndarray]
) -> pd.DataFrame:
    """The outcomes' tables, interleaved by child and age, with the `main_pair`'s `correlation`.

    `spread` gives, by row, an SD or an interval's width for the sum of some outcomes.
    """
    a, b = pair = main_pair(list(tables))
    first, second, both = map(spread, [(a,), (b,), pair])
    with np.errstate(all="ignore"):
        correlation = ((both**2 - first**2 - second**2) / (2 * first * second)).clip(-1, 1)
    shared = {"correlation": correlation}
    if "p_below" in tables[a]:
        chances = (tables[name]["p_below"].to_numpy() for name in pair)
        shared["p_below_both"] = chance_of_both(*chances, correlation)  # type: ignore[call-arg]
    table = stacked({x: own.assign(**shared if x in pair else {}) for x, own in tables.items()})
    ends = ["id", "age", "outcome"], ["extrapolated", "note"]
    order = [*ends[0], *table.columns.drop([*ends[0], *ends[1]]), *ends[1]]
    return table.sort_index(kind="stable").reset_index(drop=True)[order]


def interval_of(function: Callable, first: pd.DataFrame, second: pd.DataFrame) -> np.ndarray:
    """`[lower or upper, row]` of a smooth function of two outcomes, from their rows of a table.

    Each limit is its value at the point of their joint interval that moves it most.
    """
    lower, upper = (np.array([first[end], second[end]]) for end in ("lower", "upper"))
    centre, reach, r = (lower + upper) / 2, (upper - lower) / 2, first["correlation"].to_numpy()
    moves = [function(*(centre + reach * unit[:, None])) for unit in np.eye(2)] - function(*centre)
    way = moves + r * moves[::-1]
    step = reach * way / np.sqrt(np.sum(way * moves, axis=0))
    return np.array([function(*(centre - step)), function(*(centre + step))])


def chance_of_both(first: np.ndarray, second: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """Of two events with these chances, under a normal copula. This is Owen's formula."""
    h, k = (ndtri(chance.clip(1e-300, 1 - 1e-16)) + 1e-100 for chance in (first, second))
    left = np.sqrt(1 - correlation**2) + 1e-100
    both = sum(
        ndtr(x) / 2 - owens_t(x, (y - correlation * x) / (x * left)) for x, y in ((h, k), (k, h))
    )
    return np.clip(both - (h * k < 0) / 2, 0, np.minimum(first, second))

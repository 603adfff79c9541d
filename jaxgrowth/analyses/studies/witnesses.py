"""Stored replicates that are worked out again, to show that a checkpoint is this study's.

A witness tests everything that no fingerprint can: users' functions, whatever those read, the
simulator, and the defaults of each analysis.
"""

import numpy as np

from jaxgrowth.analyses.studies.job import Outcome, Replicates
from jaxgrowth.analyses.studies.methods import COLUMNS
from jaxgrowth.inference.intervals.limits import normal_quantile

_COARSE_WITNESSES = 100
# Another device moves an estimate by less than this share of its standard error.
_NEGLIGIBLE = 1e-3


def choose(stored: Replicates) -> list[int]:
    """One replicate for each way in which each method ended: its terms, a boundary, a failure.

    A figure that never repeats cannot agree by chance. One that does, such as a yes or no, can,
    and then more replicates are taken.
    """
    chosen: dict[tuple, int] = {}
    figures = []
    for index, outcomes in sorted(stored.items()):
        for method, (answer, _) in enumerate(outcomes):
            chosen.setdefault((method, answer.terms, answer.boundary), index)
            figures += [(method, t, row.tobytes()) for t, row in zip(answer.terms, answer.values)]
    coarse = len(set(figures)) < len(figures)
    return sorted({*chosen.values(), *sorted(stored)[: _COARSE_WITNESSES * coarse]})


def agree(stored: Outcome, again: Outcome) -> bool:
    """Whether one method's two outcomes are the same, but for rounding and a failure's wording."""
    old, new = stored.answer, again.answer
    if (old.terms, old.boundary) != (new.terms, new.boundary):
        return False
    se = np.nan_to_num(old.values[:, [COLUMNS.index("se")]], posinf=0)
    slack = _NEGLIGIBLE * np.where(np.array(COLUMNS) == "p", se > 0, se)
    same = np.isclose(new.values, old.values, rtol=1e-6, atol=slack + 1e-12, equal_nan=True)
    return bool(same.all()) and np.allclose(again.truth, stored.truth, equal_nan=True)


def same_study(level: float, stored: Outcome, again: Outcome) -> bool:
    """As `agree`, but Wald's stored limits and tests may since have given way to better ones."""
    estimate, se, _, upper, _ = stored.answer.values.T
    if not np.isclose(upper - estimate, normal_quantile(level) * se).any():
        return agree(stored, again)
    kept = np.where(np.isin(COLUMNS, ["estimate", "se"]), 1.0, np.nan)
    old, new = (x.answer._replace(values=x.answer.values * kept) for x in (stored, again))
    return agree(Outcome(old, stored.truth), Outcome(new, again.truth))

"""Saying so where dropped rows pile up at some ages, since those that remain are then selected."""

import numpy as np
import pandas as pd

from jaxgrowth.data.cohort import DAYS_PER_UNIT, PILE_UP

_BAND_ENDS = [8, *(np.array([1, 3, 6, 12, 18, *range(24, 253, 12)]) * DAYS_PER_UNIT["months"])]
_FEWEST_ROWS = 5
_LEAST_SHARE = 0.1
_REMEDIES = {
    "flagged": "To keep them, pass flagged='keep' (--flagged keep).",
    "under 45 cm": "If they are preterm, name gestational_age (--gestational-age).",
}


def notes(used: np.ndarray, lost: pd.Series, unit: str) -> list[str]:
    """A note for each run of ages that lost far more of its rows than the others did.

    `used` holds the ages of the visits that remain, and `lost` the reasons, indexed by age.
    """
    lost = lost[np.isfinite(lost.index) & (lost.index >= 0)]
    if len(lost) < _FEWEST_ROWS:
        return []
    ends = np.array(_BAND_ENDS) / DAYS_PER_UNIT[unit]
    bands = np.digitize(lost.index, ends)
    dropped = np.bincount(bands, minlength=len(ends) + 1)
    rows = dropped + np.histogram(used, [-np.inf, *ends, np.inf])[0]
    seen = np.flatnonzero(rows)
    share = dropped[seen] / rows[seen]
    quiet = seen[share <= np.median(share)]
    if share.min() < np.median(share) > 0.5:  # most ages are lost, so compare with the others
        quiet = seen[share < np.median(share)]
    usual = dropped[quiet].sum() / rows[quiet].sum()
    chance = 3 * np.sqrt(usual * (1 - usual) / rows[seen])
    piled = (dropped[seen] >= _FEWEST_ROWS) & (share >= max(_LEAST_SHARE, 2 * usual))
    piled &= share > usual + chance
    found = []
    for run in np.split(seen, np.flatnonzero(np.diff(piled)) + 1)[0 if piled[0] else 1 :: 2]:
        reasons = lost[np.isin(bands, run)]
        first, last = (f"{age:.4g}" for age in (reasons.index.min(), reasons.index.max()))
        commonest = reasons.value_counts().sort_index().idxmax()
        remedy = "".join(f" {text}" for word, text in _REMEDIES.items() if word in commonest)
        found.append(
            f"{PILE_UP} at {first if first == last else f'{first} to {last}'} {unit}: "
            f"{len(reasons):,} of {rows[run].sum():,} ({len(reasons) / rows[run].sum():.0%}), "
            f"against {usual:.0%} elsewhere, which can bias results at those ages. The "
            f"commonest reason: {commonest}.{remedy}"
        )
    return found

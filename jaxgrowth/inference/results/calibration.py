"""A fit's check of itself: do its intervals for a child's next visit hold, by age and far out?"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import bdtr, bdtrc

from jaxgrowth.data.standards.words import months_per
from jaxgrowth.engine.prediction.mixture import Mixture, Rung
from jaxgrowth.engine.runtime import devices_for
from jaxgrowth.errors import listing
from jaxgrowth.models.specification import Bound, Population

MOST_VISITS, BANDS = 6000, 4
LEVEL, SLACK = 0.9, 0.04
TAIL, TAIL_RATIO = 0.001, 4.0
SURE = 1e-3  # the p-value of a fault that is worth mentioning
COLUMNS = ["age_from", "age_to", "visits", "coverage", "far_out"]


def calibration(bound: Bound, population: Population, device: str) -> pd.DataFrame:
    """`COLUMNS` for equally full bands of age, from a sample of the later visits."""
    cohort, visits = bound.cohort, bound.visits
    rows = np.delete(np.arange(cohort.n_visits), cohort.first)
    if len(rows) == 0:
        return pd.DataFrame(columns=COLUMNS)
    if len(rows) > MOST_VISITS:
        rows = np.sort(np.random.default_rng(0).choice(rows, MOST_VISITS, replace=False))
    child = np.searchsorted(cohort.offsets, rows, "right") - 1
    layout, first = replace(bound.spec.layout, given=False), cohort.first[child]
    slots = population.coefficients(len(bound.covariates)) @ bound.covariates[:, child]
    ahead = np.stack([feature[[rows - 1, rows]] for feature in visits.features], 1)
    past, asked = (visits, first, rows - first), np.ones((1, len(rows)), bool)
    devices = devices_for(device, cohort.n_children)
    mixture = Mixture(layout, devices, *past, ahead, asked, slots[:, None], 0.0 * asked)
    rung = Rung(6, 4) if layout.n_nonlinear < 3 else Rung(3, 3)
    with np.errstate(all="ignore"):
        below = mixture.evaluate(rung, np.tile(cohort.values[rows], (3, 1, 1))).below[0, 0]
    tail, age = 2 * np.minimum(below, 1 - below), pd.Series(cohort.ages[rows])
    edges = np.unique(np.quantile(age, np.arange(1, BANDS) / BANDS, method="lower"))
    frame = pd.DataFrame({"age": age, "inside": tail >= 1 - LEVEL, "far": tail < TAIL})
    bands = frame[np.isfinite(tail)].groupby(np.searchsorted(edges, age[np.isfinite(tail)]))
    parts = [bands["age"].min(), bands["age"].max(), bands.size(), bands["inside"].mean()]
    return pd.DataFrame(dict(zip(COLUMNS, [*parts, bands["far"].sum()]))).reset_index(drop=True)


def in_words(table: pd.DataFrame, bound: Bound) -> list[str]:
    """Remarks on faults that are both large and sure, with what to try."""
    if table.empty:
        return []
    count, coverage = table["visits"].to_numpy(), table["coverage"].to_numpy()
    inside = np.rint(count * coverage).astype(int)
    sure = np.minimum(bdtr(inside, count, LEVEL), bdtrc(inside - 1, count, LEVEL)) < SURE
    model, remarks = bound.spec.model, []
    months = months_per(bound.cohort.age_unit)
    if (wrong := sure & (np.abs(coverage - LEVEL) > SLACK)).any():
        bands = [
            f"{row.coverage:.0%} at {row.age_from * months:.3g} to {row.age_to * months:.3g} months"
            for row in table[wrong].round({"coverage": 2}).itertuples()
        ]
        remarks.append(
            f"This model misjudges how much children vary. Its {LEVEL:.0%} intervals for the next "
            f"visit hold {listing(bands)}. Try {model.remedy(tails=False)}."
        )
    far, total = int(table["far_out"].sum()), int(count.sum())
    if far > TAIL_RATIO * TAIL * total and bdtrc(far - 1, total, TAIL) < SURE:
        remarks.append(
            f"Of {total:,} visits checked, {far:,} fall outside their {1 - TAIL:.1%} intervals, "
            f"where {TAIL * total:.1f} should. Try {model.remedy(tails=True)}."
        )
    return remarks

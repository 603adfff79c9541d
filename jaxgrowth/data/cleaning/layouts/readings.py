"""Repeated readings of one measurement, in several columns."""

from dataclasses import replace

import numpy as np

from jaxgrowth.data import values
from jaxgrowth.data.cleaning import repeats
from jaxgrowth.data.cleaning.records import Records
from jaxgrowth.data.options import MEASUREMENTS
from jaxgrowth.errors import listing

_GROSS_SHARE = {"weight": 0.18, "length": 0.055, "height": 0.055, "head": 0.045, "muac": 0.12}
"""For each measurement, `repeats.GROSS_SDS` of WHO's SDs as a share of the median."""


def combine(records: Records, used: list[str]) -> list[str]:
    """Add a column such as `length_median` for each role with several, and return their names.

    The audit hears of disagreements in the roles that are `used`.
    """
    added = []
    for role, columns in records.options.named(MEASUREMENTS).items():
        if not isinstance(columns, tuple):
            continue
        readings = np.column_stack([values.floats(records.frame[name]) for name in columns])
        rows = np.repeat(np.arange(len(readings)), len(columns))
        median, odd = (
            part.reshape(readings.shape) for part in agreed(role, readings.ravel(), rows)
        )
        median, odd = median[:, 0], odd.sum(axis=1) > 0
        if role in used:
            records.mark("dropped", disagreement(role), odd & np.isnan(median))
            records.mark("noted", f"a reading of {role} is far from the others", odd & (median > 0))
        added.append(name := f"{role}_median")
        records.put(name, median.round(10))
        records.options = replace(records.options, **{role: name})  # type: ignore[arg-type]
        records.notes.append(f"Computed {name} from {listing(columns)}.")
    return added


def agreed(role: str, readings: np.ndarray, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each reading, its group's median (NaN unless most agree), and whether it is far off."""
    readings = np.where(np.isfinite(readings) & (readings > 0), readings, np.nan)  # 0 is not taken
    return repeats.consensus(readings, group, lambda median: _GROSS_SHARE[role] * median)


def disagreement(role: str) -> str:
    return f"the readings of {role} disagree grossly"

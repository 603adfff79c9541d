"""The velocity tables of several cohorts side by side, as the paper sets out its two."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from jaxgrowth.analyses.velocity.tables import (
    TITLES,
    VelocityTables,
    in_text,
    parts_of,
    texts_of,
    velocity_tables,
)
from jaxgrowth.data.cohort import Cohort, require_cohort
from jaxgrowth.data.limits import require_within
from jaxgrowth.errors import DataError, JaxgrowthError, listing
from jaxgrowth.inference.results.summary import Part

MOST_COHORTS = 24


@dataclass(frozen=True, eq=False, repr=False)
class VelocityComparison:
    """It has each table of `VelocityTables`, with the `cohort` as the index's first level."""

    cohorts: dict[str, VelocityTables]

    def __getattr__(self, name: str) -> pd.DataFrame:
        if name not in TITLES:
            raise AttributeError(name)
        return pd.concat({k: getattr(x, name) for k, x in self.cohorts.items()}, names=["cohort"])

    @property
    def notes(self) -> list[str]:
        each = (f"{name}: {note}" for name, own in self.cohorts.items() for note in own.notes)
        return ["Table 1 gives the mean ± SD, and then the median with the range.", *each]

    @property
    def sources(self) -> tuple[Path, ...]:
        return tuple(path for own in self.cohorts.values() for path in own.sources)

    def to_dict(self) -> dict[str, Any]:
        """Every table by name, and the `notes`. It holds no child's data."""
        return {name: getattr(self, name) for name in TITLES} | {"notes": self.notes}

    def readable(self) -> dict[str, pd.DataFrame]:
        """The tables as text, by title. The first has a column for each cohort."""
        columns = {name: _described(own.description) for name, own in self.cohorts.items()}
        return texts_of(self) | {TITLES["description"]: pd.DataFrame(columns).fillna("")}

    def parts(self) -> dict[str, Part]:
        """The tables as `write_tables` takes them."""
        return parts_of(self)

    def __repr__(self) -> str:
        return in_text(self)


def _described(table: pd.DataFrame) -> pd.Series:
    """A count with its percentage, or else the mean ± SD and the median with the range."""

    def cell(row: pd.Series) -> str:
        if pd.isna(row["mean"]):
            return f"{row['n']:,.0f} ({row['percent']:.1f}%)"
        return "{mean:z.2f} ± {sd:.2f}; {median:z.3g} ({min:z.3g} to {max:z.3g})".format(**row)

    return table.apply(cell, axis=1)


def compare_velocity(
    cohorts: Mapping[str, Cohort] | Cohort, *, by: str | None = None, **options: Any
) -> VelocityComparison:
    """`velocity_tables` for each of several `cohorts`, side by side. They share its `options`.

    `cohorts` holds them by name, or is one Cohort to divide by the column `by`. Each is analysed,
    and its velocities are standardised, on its own.
    """
    if isinstance(cohorts, Cohort) == (by is None) or not isinstance(cohorts, Cohort | Mapping):
        raise JaxgrowthError("Give cohorts by name, as in {'A': a, 'B': b}, or one with by='site'.")
    if isinstance(cohorts, Cohort):
        column = cohorts.traits([str(by)], "Divide by a column that describes a child.")[by]
        codes, levels = pd.factorize(column, sort=True, use_na_sentinel=False)
        require_within(len(levels), MOST_COHORTS, repr(by), "levels", "Merge some.")
        cohorts = {str(x): cohorts.select_children(codes == k) for k, x in enumerate(levels)}
    for cohort in cohorts.values():
        require_cohort(cohort)
    if len(units := {cohort.age_unit for cohort in cohorts.values()}) != 1:
        raise DataError(f"The cohorts need one unit of age, but have: {listing(sorted(units))}.")
    found = {}
    for name, cohort in cohorts.items():
        try:
            found[str(name)] = velocity_tables(cohort, **options)
        except DataError as error:
            raise DataError(f"In {name}: {error}") from None
    return VelocityComparison(found)

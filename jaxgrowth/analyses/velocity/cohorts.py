"""The velocity tables of several cohorts side by side, as the paper sets out its two."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from jaxgrowth.analyses.velocity.options import Density
from jaxgrowth.analyses.velocity.tables import (
    DENSITIES,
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
from jaxgrowth.signatures import passed_on, suggests_options

MOST_COHORTS = 24


@dataclass(frozen=True, eq=False, repr=False)
class VelocityComparison:
    """What `compare_velocity` returns.

    It has each table of `VelocityTables`, with the `cohort` as the index's first level.

    Attributes
    ----------
    cohorts : dict
        Each cohort's own VelocityTables, by name.
    """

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


@suggests_options
def compare_velocity(
    cohorts: Mapping[str, Cohort] | Cohort,
    *,
    by: str | None = None,
    start: float,
    end: float,
    densities: Iterable[Density] = DENSITIES,
    threshold: float | None = None,
    event_age: float | None = None,
    event: str | None = None,
    min_visits: int = 5,
    z_limit: float | None = 6.0,
    baseline_by: float | None = None,
    follow_up_from: float | None = None,
    covariance: str = "independent",
    baseline_effect: bool = False,
    residual: str = "independent",
) -> VelocityComparison:
    """The velocity tables of several cohorts, side by side.

    Each is analysed, and its velocities are standardised, on its own.

    Parameters
    ----------
    cohorts : dict of Cohort, or one Cohort
        By name, with one unit of age.
    by : str, optional
        The column by which to divide one Cohort.
    start, end : float
        The ages between which to measure growth, inclusive, in the cohort's unit.
    densities, threshold, event_age, event
        As in `velocity_tables`.
    min_visits, z_limit, baseline_by, follow_up_from, covariance, baseline_effect, residual
        As in `velocity`.

    Returns
    -------
    VelocityComparison
        Print it for the tables.

    Examples
    --------
    >>> cohort = jg.datasets.two_site(200)
    >>> both = jg.compare_velocity(cohort, by="site", start=0, end=365.25, densities=["all"])
    >>> both.baseline_correlation[["delta", "crs"]].round(2)
                    delta  crs
    cohort density
    SA     all      -0.69 -0.0
    TZ     all      -0.68 -0.0
    """
    options = passed_on(locals(), "cohorts", "by")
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

"""A clean cohort: one row a visit, sorted by child and then by age."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from jaxgrowth.data.options import ReadOptions
from jaxgrowth.errors import DataError, listing, require_choice, unknown

DAYS_PER_UNIT = {"days": 1.0, "weeks": 7.0, "months": 30.4375, "years": 365.25}
PILE_UP = "Dropped rows pile up"
_NO_LINES = pd.DataFrame({"row": np.zeros(0, int), "action": "", "reason": ""})


def audit_table(
    rows: Sequence | np.ndarray = (), action: str = "", reason: str = ""
) -> pd.DataFrame:
    """Audit lines for input `rows`. The action is "dropped", "merged" or "noted"."""
    if len(rows) == 0:
        return _NO_LINES.copy()
    return pd.DataFrame({"row": np.asarray(rows, dtype=int), "action": action, "reason": reason})


def changes_within(cells: np.ndarray | ExtensionArray, offsets: np.ndarray) -> np.ndarray:
    """Where a cell differs from the same child's previous one. No cell may be missing."""
    # Comparing neighbours is several times quicker than finding the distinct values.
    changes = np.zeros(len(cells) + 1, bool)
    changes[1:-1] = cells[1:] != cells[:-1]
    changes[offsets] = False
    return changes[:-1]


@dataclass(frozen=True, eq=False, repr=False)
class Cohort:
    """Children's visits: one row a visit, sorted by child and then by age.

    `read_cohort` and `simulate` make one. Every visit has a finite age and outcome, and a child's
    ages strictly increase.

    Attributes
    ----------
    visits : DataFrame
        Your columns, indexed by input row.
    id : tuple of str
        The columns that identify a child.
    age : str
        The column of ages.
    age_unit : str
        The unit of every age that you give or get back.
    outcome : str
        The column that is modelled, or for several their names together.
    outcomes : tuple of str
        Their columns, if several were read. A visit may then lack some, which are NaN.
    cluster : str or None
        The column of villages, clinics or households. Each child is in exactly one.
    audit : DataFrame
        What was done to the input: `row`, `action` and `reason`.
    notes : tuple of str
        What was recognised or computed while reading.
    offsets, sources, options
        For the package's own use.

    Examples
    --------
    >>> cohort = jg.datasets.two_site(200)
    >>> cohort.select(cohort.ages < 365)
    Cohort(zwfl by agedays in days: 200 children, 2,394 visits)
    >>> cohort.to_frame().head(2).round(2)
       id  agedays site  zwfl
    0   1        2   SA -0.00
    1   1       37   SA  1.42
    """

    visits: pd.DataFrame
    offsets: np.ndarray
    """The position of each child's first visit, then the number of visits."""
    id: tuple[str, ...]
    age: str
    age_unit: str
    outcome: str
    audit: pd.DataFrame = field(default_factory=audit_table)
    notes: tuple[str, ...] = ()
    sources: tuple[Path, ...] = ()
    """The files read, which nothing may write over."""
    cluster: str | None = None
    options: ReadOptions = field(default_factory=ReadOptions)
    """How it was read, which says what its columns of sex and measurements are."""
    outcomes: tuple[str, ...] = ()

    @property
    def is_joint(self) -> bool:
        """Whether it is of several outcomes."""
        return bool(self.outcomes) and self.outcome not in self.outcomes

    def only(self, outcome: str) -> "Cohort":
        """The cohort of one of its outcomes, which any model or analysis takes.

        Parameters
        ----------
        outcome : str
            Its column. Visits that lack it are left out, and added to the `audit`.

        Returns
        -------
        Cohort
            The other outcomes stay in it as columns.
        """
        require_choice("outcome", outcome, self.outcomes or [self.outcome])
        absent, audit = self.visits[outcome].isna().to_numpy(), self.audit
        if absent.any():
            lines = audit_table(self.visits.index[absent], "dropped", f"{outcome} is missing")
            audit = pd.concat([audit, lines]).sort_values("row", kind="stable", ignore_index=True)
        return replace(self, outcome=outcome, audit=audit).select(~absent)

    def each_outcome(self) -> dict[str, "Cohort"]:
        """By name, the cohort of each outcome."""
        return {x: self.only(x) for x in self.outcomes} if self.is_joint else {self.outcome: self}

    def require_one_outcome(self) -> None:
        """Raise if it is of several."""
        if self.is_joint:
            raise DataError(
                f"This is for one outcome, and the cohort has {self.outcome}. Choose one, with "
                f".only({self.outcomes[0]!r}) of the cohort or of a joint fit, or with a single "
                "--outcome. The model for several is JointSDE."
            )

    @property
    def readings(self) -> np.ndarray:
        """The outcomes' values, with a row for each outcome and a column for each visit."""
        if not self.is_joint:
            return self.values[None]
        return np.array([self.visits[name].to_numpy(dtype=float) for name in self.outcomes])

    @property
    def n_children(self) -> int:
        """The number of children."""
        return len(self.offsets) - 1

    @property
    def cautions(self) -> list[str]:
        """The notes on ages at which dropped rows pile up. They quote no id."""
        return [note for note in self.notes if note.startswith(PILE_UP)]

    @property
    def n_visits(self) -> int:
        """The number of visits, of all the children together."""
        return len(self.visits)

    @cached_property
    def counts(self) -> np.ndarray:
        """Each child's number of visits."""
        return np.diff(self.offsets)

    @cached_property
    def child(self) -> np.ndarray:
        """Each visit's child, as a position in `ids`."""
        return np.repeat(np.arange(self.n_children, dtype=np.int32), self.counts)

    @property
    def first(self) -> np.ndarray:
        """The position of each child's first visit."""
        return self.offsets[:-1]

    @property
    def last(self) -> np.ndarray:
        """The position of each child's last visit."""
        return self.offsets[1:] - 1

    @cached_property
    def ids(self) -> pd.Index:
        """The children's ids: a MultiIndex where several columns identify a child."""
        return self.visits[list(self.id)].iloc[self.first].set_index(list(self.id)).index

    @cached_property
    def _clusters(self) -> tuple[np.ndarray, pd.Index]:
        codes, labels = pd.factorize(self.column(str(self.cluster)).iloc[self.first])
        return codes, pd.Index(labels, name=self.cluster)

    @property
    def cluster_codes(self) -> np.ndarray:
        """Each child's cluster, as a position in `cluster_ids`. Without clusters, its own."""
        return np.arange(self.n_children) if self.cluster is None else self._clusters[0]

    @property
    def cluster_ids(self) -> pd.Index:
        """The clusters' labels, in the order of their first children. Without clusters, `ids`."""
        return self.ids if self.cluster is None else self._clusters[1]

    @property
    def n_clusters(self) -> int:
        """How many independent units there are: clusters, or else children."""
        return self.n_children if self.cluster is None else len(self.cluster_ids)

    @cached_property
    def ages(self) -> np.ndarray:
        """Each visit's age, in the cohort's unit."""
        return self.visits[self.age].to_numpy(dtype=float)

    @property
    def days(self) -> np.ndarray:
        """Each visit's age in days."""
        return self.ages * DAYS_PER_UNIT[self.age_unit]

    @cached_property
    def values(self) -> np.ndarray:
        """Each visit's outcome."""
        self.require_one_outcome()
        return self.visits[self.outcome].to_numpy(dtype=float)

    def to_frame(self) -> pd.DataFrame:
        """The visits that were kept, with all their columns."""
        return self.visits.reset_index(drop=True)

    def column(self, name: str) -> pd.Series:
        """One column, over visits."""
        if name not in self.visits.columns:
            raise DataError(unknown("column", name, self.visits.columns))
        return self.visits[name]

    def per_child(self, name: str) -> tuple[pd.Series, np.ndarray]:
        """Each child's first known value of a column, and the children in whom it changes."""
        column = self.column(name)
        cells, offsets, source = column.array, self.offsets, self.first
        if (missing := np.asarray(cells.isna())).any():
            known = np.flatnonzero(~missing)
            cells, offsets = cells.take(known), known.searchsorted(offsets)
            source = np.where(np.diff(offsets), np.append(known, 0)[offsets[:-1]], source)
        changes = np.flatnonzero(changes_within(cells, offsets))
        owners = offsets.searchsorted(changes, side="right") - 1
        return column.iloc[source].reset_index(drop=True), np.unique(owners)

    def traits(self, names: Iterable[str], advice: str) -> pd.DataFrame:
        """Columns that describe a child, by child. One that changes is refused with `advice`."""
        columns = {}
        for name in names:
            columns[name], changing = self.per_child(name)
            if len(changing):
                who = f"{len(changing):,} children ({listing(self.ids[changing[:3]])})"
                raise DataError(f"The column {name!r} changes within {who}. {advice}")
        return pd.DataFrame(columns, index=pd.RangeIndex(self.n_children))

    def select(self, keep: np.ndarray) -> "Cohort":
        """Some of the visits. A child with none left disappears.

        Parameters
        ----------
        keep : array of bool
            A value for each visit, as from `cohort.ages < 365`.

        Returns
        -------
        Cohort
            The visits where `keep` is true.
        """
        if keep.all():
            return self
        return self.take(np.flatnonzero(keep))

    def take(self, rows: np.ndarray) -> "Cohort":
        """The visits at the rising positions `rows`."""
        offsets = np.unique(np.searchsorted(rows, self.offsets))
        return replace(self, visits=self.visits.take(rows), offsets=offsets)

    def select_children(self, keep: np.ndarray) -> "Cohort":
        """Some of the children, with all of their visits.

        Parameters
        ----------
        keep : array of bool
            A value for each child, in the order of `ids`, as from `cohort.counts >= 3`.

        Returns
        -------
        Cohort
            The children where `keep` is true.
        """
        return self.select(np.repeat(keep, self.counts))

    def __repr__(self) -> str:
        actions = self.audit["action"].value_counts()
        done = "".join(f"; {count:,} rows {action}" for action, count in actions.items())
        size = f"{self.n_children:,} children, {self.n_visits:,} visits"
        if self.cluster is not None:
            size += f", {self.n_clusters:,} clusters by {self.cluster}"
        line = f"Cohort({self.outcome} by {self.age} in {self.age_unit}: {size}{done})"
        return "\n".join([line, *self.cautions])


def require_cohort(cohort: object) -> None:
    if not isinstance(cohort, Cohort):
        raise DataError(f"Expected a Cohort from read_cohort, but got {type(cohort).__name__}.")

"""Who is enrolled in a simulated study, when they are seen, and who is lost."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.analyses.simulation.allocation import allot, new_clusters, resampled_clusters
from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort, require_cohort
from jaxgrowth.data.limits import MAX_LEVELS, MAX_ROWS, MAX_VISITS_PER_CHILD, require_within
from jaxgrowth.errors import JaxgrowthError, listing, require_choice, require_count, require_number
from jaxgrowth.signatures import passed_on

_MOST = {"jitter": np.inf, "enrolment": np.inf, "missed": 1, "dropout": 1}
_MOST |= {"cluster_cv": 3, "cluster_trend": np.inf}
_OPTIONAL = {"optional": True}  # for a checkpoint's fingerprint, which skips them if left alone
_PIECE_VISITS = 1_000_000  # a large cohort is drawn in pieces of about this size


def _normal(name: str, pair: Any) -> tuple[float, float]:
    if np.shape(pair) != (2,):
        raise JaxgrowthError(f"{name} is a mean and an SD, as in (0, 1.2), not {pair!r}.")
    sd = require_number(f"The SD of {name}", pair[1], 0, ends=True)
    return require_number(f"The mean of {name}", pair[0]), sd


def _shares(name: str, levels: Any) -> dict[Any, float]:
    if isinstance(levels, str) or not isinstance(levels, Iterable) or not (listed := list(levels)):
        raise JaxgrowthError(f"The group {name!r} needs levels, as in ['control', 'treated'].")
    if len(set(listed)) < len(listed):
        raise JaxgrowthError(f"The group {name!r} repeats a level: {listing(listed)}.")
    shares = dict(levels) if isinstance(levels, Mapping) else dict.fromkeys(listed, 1.0)
    return {x: require_number(f"The share of {x!r}", share, 0) for x, share in shares.items()}


@dataclass(frozen=True, eq=False)
class Design:
    """A study's plan: who is enrolled, when they are seen, and who is lost.

    `Design.like(cohort)` copies a real cohort's schedule instead.

    Parameters
    ----------
    n_children : int
        In all groups and clusters together.
    ages : list of float
        The planned visits.
    age_unit : {"days", "weeks", "months", "years"}
        The unit of `ages`, `jitter`, `enrolment` and `entry`.
    groups : dict, optional
        Sites or arms: a column's levels, or each level's share, as in `{"site": {"SA": 2, "TZ": 1},
        "arm": ["control", "treated"]}`. Sizes are fixed, each group is balanced within those before
        it, and the first level is the reference. A fit keeps its own reference, and reads levels
        such as `[0, 1]` as numbers if its column held numbers.
    covariates : dict, optional
        Columns that describe a child: a normal's `(mean, sd)`, or a function of `(rng, n)`.
    inputs : dict, optional
        Columns that vary by visit: the chance of a 1, or a function of `(rng, visits)`.
    jitter : float
        A visit falls evenly within this much of its planned age. An age below zero is reflected.
    enrolment : float
        A child's whole schedule is put back by up to this much.
    whole_days : bool
        Whether ages are rounded to days.
    missed : float
        The chance of missing each visit after the first.
    dropout : float
        The chance of leaving within a year, for a child whose z stays at zero. It does not depend
        on how often children are seen.
    dropout_ratio : float
        Multiplies the rate of leaving, for each unit that the last measured z is lower.
    start : (float, float), optional
        The mean and SD of first visits, in place of the model's own. Where the model makes groups
        differ at the first visit, they are the reference group's.
    entry : float, optional
        The age that a model's `start` parameters describe. The default is that of the first visits.
        A fit has its own.
    clusters : int, optional
        The number of villages or clinics, which are numbered in the column `cluster`.
    icc : float, optional
        The share of a visit's variance that is its cluster's level, on average over the visits. The
        level is added to what the model gives a child. The default is the source's own
        `sd(cluster)`, and `power` needs one or the other.
    cluster_cv : float
        The SD of the clusters' sizes, over their mean. Sizes are gamma, at least 1, and drawn again
        for each replicate.
    cluster_trend : float
        The SD of the clusters' own changes in z a year, from the youngest age on.
    randomise : {"cluster", "child"} or dict
        "cluster" allots all groups by cluster, in fixed numbers, and "child" balances them within
        each. `{"sex": "child"}` chooses by group.
    age, outcome : str
        The names of those columns.
    template, first_visits, resample, keep
        Set by `Design.like`.

    Examples
    --------
    >>> design = jg.Design(100, [0, 6, 12], "months", groups={"site": ["SA", "TZ"]}, missed=0.1)
    >>> jg.simulate(jg.datasets.two_site_fit(), design)
    Cohort(z by age in months: 100 children, 277 visits)
    """

    n_children: int
    ages: Sequence[float] | np.ndarray
    age_unit: str
    _: KW_ONLY
    groups: Mapping[str, Any] = field(default_factory=dict)
    covariates: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, Any] = field(default_factory=dict)
    jitter: float = 0.0
    enrolment: float = 0.0
    whole_days: bool = False
    missed: float = 0.0
    dropout: float = 0.0
    dropout_ratio: float = 1.0
    start: tuple[float, float] | None = None
    entry: float | None = field(default=None, metadata=_OPTIONAL)
    clusters: int | None = field(default=None, metadata=_OPTIONAL)
    icc: float | None = field(default=None, metadata=_OPTIONAL)
    cluster_cv: float = field(default=0.0, metadata=_OPTIONAL)
    cluster_trend: float = field(default=0.0, metadata=_OPTIONAL)
    randomise: str | Mapping[str, str] = field(default="cluster", metadata=_OPTIONAL)
    age: str = "age"
    outcome: str = "z"
    template: Cohort | None = None
    first_visits: bool = False
    """Whether the template's first values are copied."""
    resample: bool = False
    """Whether the template's children are drawn with replacement, even for its own size."""
    keep: Sequence[str] = ()
    """The template's columns to copy, beyond those that the model reads."""

    @classmethod
    def like(
        cls,
        cohort: Cohort,
        n_children: int | None = None,
        *,
        first_visits: bool | None = None,
        resample: bool = False,
        keep: Sequence[str] = (),
        groups: Mapping[str, Any] | None = None,
        covariates: Mapping[str, Any] | None = None,
        inputs: Mapping[str, Any] | None = None,
        missed: float = 0.0,
        dropout: float = 0.0,
        dropout_ratio: float = 1.0,
        start: tuple[float, float] | None = None,
        entry: float | None = None,
        clusters: int | None = None,
        icc: float | None = None,
        cluster_cv: float = 0.0,
        cluster_trend: float = 0.0,
        randomise: str | Mapping[str, str] = "cluster",
        age: str | None = None,
        outcome: str | None = None,
    ) -> "Design":
        """A design with a real cohort's children, ages and first values.

        What is simulated from it still holds real children's data, so it is not anonymous.

        Parameters
        ----------
        cohort : Cohort
            What to copy. Its clusters are kept, and resampled whole.
        n_children : int, optional
            For another size than the cohort's, the children are drawn with replacement.
        first_visits : bool, optional
            Whether first values are copied. By default they are, unless `start` is given.
        resample : bool
            Whether to draw the children with replacement even at the cohort's own size.
        keep : list of str, optional
            Columns to copy, beyond those that the model reads.
        groups, covariates, inputs, missed, dropout, dropout_ratio, start, entry, age, outcome
            As in `Design`.
        clusters, icc, cluster_cv, cluster_trend, randomise
            As in `Design`.

        Returns
        -------
        Design
            In the cohort's unit of age.
        """
        given = passed_on(locals(), "cls", "cohort", "n_children")
        require_cohort(cohort)
        size = cohort.n_children if n_children is None else n_children
        options: dict[str, Any] = {"age": cohort.age, "outcome": cohort.outcome}
        options["first_visits"] = start is None
        options |= {name: value for name, value in given.items() if value is not None}
        return cls(size, (), cohort.age_unit, template=cohort, **options)

    def __post_init__(self) -> None:
        require_count("n_children", self.n_children)
        require_choice("age_unit", self.age_unit, DAYS_PER_UNIT)
        for name, most in _MOST.items():
            require_number(name, getattr(self, name), 0, most, ends=True)
        if require_number("dropout_ratio", self.dropout_ratio, 0) != 1 and not self.dropout:
            raise JaxgrowthError("dropout_ratio multiplies the rate of dropout. Give dropout too.")
        for name in ("groups", "covariates", "inputs"):
            if not isinstance(getattr(self, name), Mapping):
                raise JaxgrowthError(f"{name} is a mapping, by the name of each column.")
        for name, rule in self.inputs.items():
            if not callable(rule):
                require_number(f"The chance of {name}", rule, 0, 1, ends=True)
        covariates = self.covariates.items()
        tidy = {
            "ages": self._checked_ages(),
            "groups": {name: _shares(name, levels) for name, levels in self.groups.items()},
            "covariates": {k: v if callable(v) else _normal(k, v) for k, v in covariates},
            "start": None if self.start is None else _normal("start", self.start),
            "keep": (self.keep,) if isinstance(self.keep, str) else tuple(self.keep),
        }
        for name, value in tidy.items():
            object.__setattr__(self, name, value)
        names = pd.Index([*self._id, self.age, self.outcome, *self.drawn_columns])
        if names.has_duplicates:
            raise JaxgrowthError(f"Two columns would be called {names[names.duplicated()][0]!r}.")
        cells = int(np.prod([float(len(levels)) for levels in self.groups.values()]))
        require_within(cells, 100 * MAX_LEVELS, "The design", "groups", "Cross fewer factors.")
        self._check_clusters()
        if self.entry is not None:
            require_number("entry", self.entry, 0, ends=True)
            if self.entry > self.age_range[0]:
                raise JaxgrowthError(f"entry, {self.entry:g}, may not follow the first visits.")
        advice = "Simulate it in replicates."
        require_within(self.planned_visits, MAX_ROWS, "The design", "visits", advice)

    def _check_clusters(self) -> None:
        how = self.randomise
        for unit in how.values() if isinstance(how, Mapping) else [how]:
            require_choice("unit of randomisation", unit, ["cluster", "child"])
        for name in how if isinstance(how, Mapping) else ():
            require_choice("group", name, self.groups)
        if self.icc is not None:
            require_number("icc", self.icc, 0, 1, ends=True)
        if self.clusters is not None:
            require_count("clusters", self.clusters, max(self.cluster_cells, 2))
            if self.clusters > self.n_children:
                raise JaxgrowthError(
                    f"{self.n_children:,} children cannot fill {self.clusters:,} clusters. "
                    "n_children counts those of all clusters together."
                )
        elif self.cluster_cv or ((self.icc or self.cluster_trend) and not self.cluster):
            raise JaxgrowthError("icc, cluster_cv and cluster_trend need a number of `clusters`.")

    def _checked_ages(self) -> tuple[float, ...]:
        if self.template:
            if len(self.ages) or self.jitter or self.enrolment or self.whole_days:
                raise JaxgrowthError("A copied cohort keeps its own ages, so they cannot be moved.")
            if self.first_visits and self.start is not None:
                raise JaxgrowthError("Either copy the first visits or give their start, not both.")
            return ()
        if self.first_visits or self.resample or self.keep:
            raise JaxgrowthError("first_visits, resample and keep are for Design.like(cohort).")
        ages = np.asarray(self.ages)
        if ages.ndim != 1 or not len(ages) or ages.dtype.kind not in "iuf":
            raise JaxgrowthError("ages lists the planned visits, as in range(0, 25, 3).")
        require_within(len(ages), MAX_VISITS_PER_CHILD, "A child", "visits", "Plan fewer.")
        gap = np.diff(ages.astype(float)).min(initial=np.inf)
        if not (np.isfinite(ages).all() and ages[0] >= 0 and gap > 0):
            raise JaxgrowthError(f"ages must increase from zero or more, unlike {listing(ages)}.")
        if 2 * self.jitter + self.whole_days / DAYS_PER_UNIT[self.age_unit] > gap:
            raise JaxgrowthError(
                f"Visits {gap:g} {self.age_unit} apart could meet or change places, with a jitter "
                f"of {self.jitter:g}{' and whole days' * self.whole_days}."
            )
        return tuple(ages.astype(float).tolist())

    @property
    def _id(self) -> tuple[str, ...]:
        return self.template.id if self.template else ("id",)

    @property
    def drawn_columns(self) -> list[str]:
        return [*["cluster"] * bool(self.clusters), *self.groups, *self.covariates, *self.inputs]

    @property
    def cluster(self) -> str | None:
        """The column of clusters: the design's own, or else the template's."""
        return "cluster" if self.clusters else self.template.cluster if self.template else None

    @property
    def cluster_groups(self) -> list[str]:
        """The groups that are allotted by cluster."""
        how = self.randomise
        units = how if isinstance(how, Mapping) else dict.fromkeys(self.groups, how)
        return [x for x in self.groups if self.cluster and units.get(x, "cluster") == "cluster"]

    @property
    def cluster_cells(self) -> int:
        """The combinations of those groups, each of which needs a cluster."""
        return math.prod(len(self.groups[name]) for name in self.cluster_groups)

    @cached_property
    def age_range(self) -> tuple[float, float]:
        """The youngest and oldest ages at which visits are meant to fall."""
        if copied := self.template:
            return float(copied.ages.min()), float(copied.ages.max())
        return self.ages[0], self.ages[-1] + self.enrolment

    @property
    def planned_visits(self) -> int:
        """Of all the children, before any is missed."""
        copied = self.template
        each = copied.n_visits / copied.n_children if copied else len(self.ages)
        return round(self.n_children * each)

    @property
    def sets_first_values(self) -> bool:
        return self.first_visits or self.start is not None

    @property
    def enrols_at_one_age(self) -> bool:
        return not (self.template or self.jitter or self.enrolment)

    @property
    def _resamples(self) -> bool:
        copied = self.template
        return copied is not None and (self.resample or copied.n_children != self.n_children)

    @property
    def is_one_piece(self) -> bool:
        """A copied cohort always is, so that every level of its covariates shows, however rare."""
        return self.template is not None or self.planned_visits <= _PIECE_VISITS

    @property
    def fixes_children(self) -> bool:
        """Whether every replicate is one piece, of children with the same traits."""
        return self.is_one_piece and not (self.template or self.covariates or self.cluster_cv)

    @property
    def fixes_visits(self) -> bool:
        """Whether every replicate has the same schedule and columns."""
        if self.template:
            return not (self._resamples or self.missed or self.drawn_columns)
        return self.fixes_children and self.enrols_at_one_age and not (self.missed or self.inputs)

    def schedules(self, rng: np.random.Generator, columns: Sequence[str]) -> Iterator[Cohort]:
        """The visits attended before any dropout, in pieces. `columns` are those a model needs."""
        if self.outcome in columns:
            raise JaxgrowthError(f"A model that reads {self.outcome} cannot also simulate it.")
        children, cluster = self._enrol(rng)
        shuffling = rng if self.template else None
        allocation = allot(self.groups, self.cluster_groups, self.n_children, cluster, shuffling)
        size = self.n_children if self.is_one_piece else max(_PIECE_VISITS // len(self.ages), 1)
        for first in range(0, self.n_children, size):
            count = min(size, self.n_children - first)
            if self.template:
                table, counts, index = self._copy(self.template, children, rng, columns)
            else:
                table, counts, index = self._plan(rng, first, count)
            if cluster is not None and (self.clusters or self._resamples):
                table[self.cluster] = np.repeat(cluster[first : first + count] + 1, counts)
            for name, levels in self.groups.items():
                codes = np.repeat(allocation[name][first : first + count], counts)
                table[name] = pd.Categorical.from_codes(codes, list(levels))
            for name, rule in self.covariates.items():
                drawn = rule(rng, count) if callable(rule) else rng.normal(rule[0], rule[1], count)
                table[name] = np.repeat(_one_each(name, drawn, count), counts)
            table[self.outcome] = table.pop(self.outcome)
            visits, rows = pd.DataFrame(table, index, copy=False), int(counts.sum())
            for name, rule in self.inputs.items():
                drawn = rule(rng, visits) if callable(rule) else 1 * (rng.random(rows) < rule)
                visits[name] = _one_each(name, drawn, rows)
            offsets = np.append(0, np.cumsum(counts))
            names = self._id, self.age, self.age_unit, self.outcome
            yield Cohort(visits, offsets, *names, cluster=self.cluster)

    def _enrol(self, rng: np.random.Generator) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The template's children where its clusters decide them, and each child's cluster."""
        copied = self.template
        if self.clusters:
            cluster = new_clusters(self.n_children, self.clusters, self.cluster_cv, rng)
            return None, rng.permutation(cluster) if copied else cluster
        if not (copied and copied.cluster):
            return None, None
        if self._resamples:
            return resampled_clusters(copied, self.n_children, rng)
        return None, copied.cluster_codes

    def _plan(self, rng: np.random.Generator, first: int, count: int) -> tuple[dict, Any, Any]:
        shape = (count, len(self.ages))
        ages = np.abs(np.add(self.ages, rng.uniform(-self.jitter, self.jitter, shape)))
        ages += rng.uniform(0, self.enrolment, (count, 1))
        if self.whole_days:
            ages = np.floor(ages * (days := DAYS_PER_UNIT[self.age_unit]) + 0.5) / days
            ages = ages.astype(int) if self.age_unit == "days" else ages
        attended = rng.random(shape) >= self.missed
        attended[:, 0] = True
        counts = attended.sum(axis=1)
        ids = np.repeat(np.arange(first + 1, first + count + 1), counts)
        return {"id": ids, self.age: ages[attended], self.outcome: np.zeros(len(ids))}, counts, None

    def _copy(
        self, cohort: Cohort, children: Any, rng: np.random.Generator, columns: Sequence[str]
    ) -> tuple[dict, Any, Any]:
        resampled = self._resamples
        if not resampled:
            children = np.arange(self.n_children)
        elif children is None:
            children = rng.integers(cohort.n_children, size=self.n_children)
        counts = cohort.counts[children]
        owner = np.repeat(np.arange(self.n_children), counts)
        order = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
        attended = (rng.random(len(owner)) >= self.missed) | (order == 0)
        rows, owner = (cohort.first[children][owner] + order)[attended], owner[attended]
        # Other columns, such as real weights, would contradict the simulated outcome.
        wanted = filter(None, (self.cluster, *columns, *self.keep))
        copied = [name for name in wanted if name not in self.drawn_columns]
        table = {name: cohort.column(name).array[rows] for name in (*cohort.id, *copied)}
        table |= {self.age: cohort.ages[rows], self.outcome: cohort.values[rows]}
        if resampled:
            table[cohort.id[-1]] = owner + 1
        return table, np.bincount(owner), None if resampled else cohort.visits.index[rows]

    def first_values(self, schedule: Cohort, rng: np.random.Generator) -> np.ndarray | None:
        """Each child's first outcome, unless that is left to the model."""
        if self.start is not None:
            return rng.normal(*self.start, schedule.n_children)
        return schedule.values[schedule.first] if self.first_visits else None

    def after_dropout(self, cohort: Cohort, rng: np.random.Generator) -> Cohort:
        """The visits before each child leaves, at a rate that follows the last z measured."""
        if not self.dropout:
            return cohort
        years = np.diff(cohort.days) / DAYS_PER_UNIT["years"]
        with np.errstate(over="ignore"):
            rate = -np.log1p(-self.dropout) * self.dropout_ratio ** -cohort.values[:-1]
        departures = np.append(0, np.cumsum(rng.standard_exponential(len(years)) < rate * years))
        return cohort.select(departures == np.repeat(departures[cohort.first], cohort.counts))

    def with_visits(self, count: int) -> "Design":
        """The same span of ages, with `count` evenly spaced visits."""
        require_count("The number of visits", count, 2)
        if self.template:
            raise JaxgrowthError("A copied cohort keeps its own visits. Give a Design with ages.")
        return replace(self, ages=np.linspace(self.ages[0], self.ages[-1], count))


def _one_each(name: str, values: Any, count: int) -> np.ndarray:
    if (shape := np.shape(values)) != (count,):
        raise JaxgrowthError(f"The function for {name!r} must give {count:,} values, not {shape}.")
    return np.asarray(values)

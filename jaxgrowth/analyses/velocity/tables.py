"""The paper's tables, which compare the five metrics over data densities."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.analyses.velocity import association
from jaxgrowth.analyses.velocity.agreement import agree, correlation_p
from jaxgrowth.analyses.velocity.metrics import METRICS, Velocities, measure
from jaxgrowth.analyses.velocity.options import Density, Options, read_density
from jaxgrowth.analyses.velocity.visits import Selection, in_years, select, years_old
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.errors import JaxgrowthError, require_choice, require_number
from jaxgrowth.inference.results.summary import Part, formatted
from jaxgrowth.progress import report
from jaxgrowth.signatures import passed_on, suggests_options

DENSITIES = (2, 3, 4, 5, "all")
TITLES = {
    "description": "The cohort (Table 1)",
    "mean_slope": "Mean slope a year, by each method",
    "baseline_correlation": "Correlation of velocity with baseline (Table 2)",
    "baseline_p": "P-values for Table 2",
    "agreement": "Agreement between metrics, and on growth under the 10th percentile (Table 3)",
    "agreement_p": "P-values for Table 3",
    "association": "Odds ratio for one SD of slower growth, with its 95% interval (Table 4)",
    "models": "The mixed models",
}


@dataclass(frozen=True, eq=False, repr=False)
class VelocityTables:
    """What `velocity_tables` returns. Print it for all the tables, which are indexed by density.

    Attributes
    ----------
    events : Series
        Each child's outcome: 1, 0 or missing.
    event : str
        What the outcome is, in words.
    selection, velocities
        For the package's own use.
    """

    selection: Selection
    velocities: dict[Density, Velocities]
    events: pd.Series
    event: str

    @cached_property
    def description(self) -> pd.DataFrame:
        """Counts, and summaries over the children who were analysed, from all their visits."""
        cohort, series = self.selection.cohort, self.selection.series
        ages = series.years / in_years(cohort)
        summarised = {
            "Visits a child in the interval": series.counts,
            f"Age at baseline, {cohort.age_unit}": ages[series.first],
            f"Baseline {cohort.outcome}": series.values[series.first],
            f"Age at follow-up, {cohort.age_unit}": ages[series.last],
            f"Follow-up {cohort.outcome}": series.values[series.last],
        }
        summary = pd.DataFrame(summarised).agg(["mean", "std", "median", "min", "max"]).T
        n, kept = cohort.n_children, len(series.counts)
        counts = {"Children recruited": n, "Children left out": n - kept, "Children analysed": kept}
        table = pd.Series(counts).to_frame("n").assign(percent=lambda t: 100 * t["n"] / n)
        summary = summary.rename(columns={"std": "sd"}).assign(n=kept)
        return pd.concat([table, summary]).rename_axis("item")

    @cached_property
    def mean_slope(self) -> pd.DataFrame:
        """The cohort's change a year. For both deltas it is the mean change over the mean span."""

        def row(at: Velocities) -> dict[str, float]:
            span = np.mean(at.series.years[at.series.last] - at.series.years[at.series.first])
            change = at.children["delta"].mean() / span
            means = {"delta": change, "conditional_delta": change}
            means["fixed_slope"] = at.children["fixed_slope"].mean()
            return means | {metric: slopes.mean_slope for metric, slopes in at.slopes.items()}

        return self._by_density(row)

    @cached_property
    def baseline_correlation(self) -> pd.DataFrame:
        """Pearson's r. A negative one is regression to the mean."""
        return self._by_density(lambda at: at.children[["baseline", *METRICS]].corr()["baseline"])

    @cached_property
    def baseline_p(self) -> pd.DataFrame:
        """The test of each of `baseline_correlation`, as in the footnote of Table 2."""

        def row(at: Velocities) -> dict[str, float]:
            own = at.children["baseline"].to_numpy()
            return {
                x: correlation_p(at.children[x].to_numpy(), own, self._clusters) for x in METRICS
            }

        return self._by_density(row)

    @property
    def _clusters(self) -> np.ndarray | None:
        cohort = self.selection.cohort
        return cohort.cluster_codes[self.selection.kept] if cohort.cluster else None

    @property
    def agreement(self) -> pd.DataFrame:
        """`r`, Cohen's `kappa` and `discordance` in %, for each pair of metrics, the CRS first."""
        return self._agreement[["r", "kappa", "discordance"]]

    @property
    def agreement_p(self) -> pd.DataFrame:
        """`r_p` and `kappa_p`: the tests in the footnote of Table 3."""
        return self._agreement[["r_p", "kappa_p"]]

    @cached_property
    def _agreement(self) -> pd.DataFrame:
        rows = {}
        for density, at in self.velocities.items():
            values = {metric: at.children[metric].to_numpy() for metric in reversed(METRICS)}
            for one, other in combinations(values, 2):
                rows[density, one, other] = agree(values[one], values[other], self._clusters)
        return _stacked(rows, ["density", "metric", "against"])

    @cached_property
    def association(self) -> pd.DataFrame:
        """The event's odds ratio and C-statistic, or a `note` on why there is none."""
        rows = {
            (density, metric): association.associate(
                at.children[f"{metric}_z"].to_numpy(), self.events.to_numpy(), self._clusters
            )
            for density, at in self.velocities.items()
            for metric in METRICS
        }
        return _stacked(rows, ["density", "metric"])

    @cached_property
    def models(self) -> pd.DataFrame:
        """The mixed models' estimates, AIC and BIC."""
        each = ((density, at.models) for density, at in self.velocities.items())
        rows = {(density, metric): dict(row) for density, x in each for metric, row in x.iterrows()}
        return _stacked(rows, ["density", "metric"])

    @property
    def left_out(self) -> pd.DataFrame:
        """The children who have no velocity, by id, with the `reason`."""
        return self.selection.left_out()

    @property
    def notes(self) -> list[str]:
        """Who was left out, and what has to be known to read the tables."""
        notes = self.selection.notes()
        for density, at in self.velocities.items():
            notes += [f"Density {density}: {caution}" for caution in at.cautions]
        notes.append(f"The event in Table 4 is {self.event}.")
        if cluster := self.selection.cohort.cluster:
            notes.append(f"P-values, and Table 4's intervals, are robust by {cluster}.")
        if unknown := self.events.isna().sum():
            notes.append(f"Children left out of Table 4 for having no outcome: {unknown:,}.")
        return notes + [f"Table 4: {note}." for note in self.association["note"].unique() if note]

    def at(self, density: Density | None = None) -> Velocities:
        """The velocities at one density.

        Parameters
        ----------
        density : int or "all", optional
            The default is the last.

        Returns
        -------
        Velocities
            What `fit_velocity` would return.
        """
        density = list(self.velocities)[-1] if density is None else read_density(density)
        require_choice("density", density, self.velocities)
        return self.velocities[density]

    def roc(self, metric: str = "crs", density: Density | None = None) -> pd.DataFrame:
        """The ROC curve behind a C-statistic.

        Parameters
        ----------
        metric : str
            One of the five.
        density : int or "all", optional
            The default is the last.

        Returns
        -------
        DataFrame
            A row for each point of the curve.
        """
        require_choice("metric", metric, METRICS)
        at = self.at(density)
        row = self.association.loc[(at.density, metric)]
        if np.isnan(row["c_statistic"]):
            raise JaxgrowthError(f"There is no ROC curve for {metric}: {row['note']}.")
        return association.roc_curve(at.children[f"{metric}_z"].to_numpy(), self.events.to_numpy())

    def to_dict(self) -> dict[str, Any]:
        """Every table by name, the `event` and the `notes`. It holds no child's data."""
        tables = {name: getattr(self, name) for name in TITLES}
        return tables | {"event": self.event, "notes": self.notes}

    def readable(self) -> dict[str, pd.DataFrame]:
        """The tables as text, by title."""
        return texts_of(self)

    def parts(self) -> dict[str, Part]:
        """The tables as `write_tables` takes them."""
        return parts_of(self)

    @property
    def sources(self) -> tuple[Path, ...]:
        return self.selection.cohort.sources

    def _by_density(self, row: Callable[[Velocities], Any]) -> pd.DataFrame:
        rows = [dict(row(at)) for at in self.velocities.values()]
        return pd.DataFrame(rows, pd.Index(list(self.velocities), name="density"), list(METRICS))

    def __repr__(self) -> str:
        return in_text(self)


def in_text(tables: Any) -> str:
    blocks = [f"{title}\n{table.to_string()}" for title, table in tables.readable().items()]
    return "\n\n".join([*blocks, "\n".join(tables.notes)])


@suggests_options
def velocity_tables(
    cohort: Cohort,
    *,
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
) -> VelocityTables:
    """The five velocity metrics at several densities, compared as in the paper's Tables 1 to 4.

    Parameters
    ----------
    cohort : Cohort
        The visits.
    start, end : float
        The ages between which to measure growth, inclusive, in the cohort's unit.
    densities : list of int or "all"
        Each is a number of visits to use of each child, as in `velocity`.
    threshold : float, optional
        Table 4's event is a value under this, by default -2, at the child's latest visit after
        `end` and up to `event_age`.
    event_age : float, optional
        In the cohort's unit. The default is 2 years.
    event : str, optional
        In place of those two, a column with one value for each child: 1 or 0, true or false, yes or
        no, or empty.
    min_visits, z_limit, baseline_by, follow_up_from, covariance, baseline_effect, residual
        As in `velocity`.

    Returns
    -------
    VelocityTables
        Print it for the tables, or give it to `write_tables`.

    Examples
    --------
    >>> cohort = jg.datasets.length_for_age(200)
    >>> tables = jg.velocity_tables(cohort, start=0, end=365.25, densities=[5, "all"])
    >>> tables.baseline_correlation[["delta", "crs"]].round(2)
             delta  crs
    density
    5        -0.58 -0.0
    all      -0.58 -0.0
    """
    options = passed_on(locals(), "cohort", "densities", "threshold", "event_age", "event")
    listed = [densities] if isinstance(densities, str | int) else densities
    if not (chosen := list(dict.fromkeys(map(read_density, listed)))):
        raise JaxgrowthError("densities is empty. Give at least one, such as 'all'.")
    selection = select(cohort, Options(**options))
    if event is None:
        threshold = -2.0 if threshold is None else threshold
        require_number("threshold", threshold)
        if event_age is None:
            event_age = years_old(2, cohort)
        else:
            require_number("event_age", event_age, above=end)
        events = association.low_later(selection, threshold, event_age)
        event = (
            f"{cohort.outcome} under {threshold:g} at the latest visit after {end:g} and up to "
            f"{event_age:g} {cohort.age_unit}"
        )
    elif threshold is not None or event_age is not None:
        raise JaxgrowthError("Give either an event column, or threshold and event_age.")
    else:
        events, event = association.recorded(selection, event), f"the column {event}"
    velocities = {}
    for density in chosen:
        report(f"Velocities at density {density}")
        velocities[density] = measure(selection, density)
    outcome = pd.Series(events, selection.ids, name="event")
    return VelocityTables(selection, velocities, outcome, event)


def _stacked(rows: dict[Any, Any], names: list[str]) -> pd.DataFrame:
    """Levels keep the order of the rows, so that pandas can look up mixed densities as sorted."""
    levels = [list(dict.fromkeys(key[k] for key in rows)) for k in range(len(names))]
    if len(names) == 3:
        levels[1] = levels[2] = list(reversed(METRICS))
    codes = [[level.index(key[k]) for key in rows] for k, level in enumerate(levels)]
    return pd.DataFrame(list(rows.values()), pd.MultiIndex(levels, codes, names=names))


def texts_of(tables: Any) -> dict[str, pd.DataFrame]:
    """Table 3's tests stand beside it."""
    shown = {name: _as_text(getattr(tables, name), name) for name in TITLES}
    shown["agreement"] = pd.concat([shown["agreement"], shown.pop("agreement_p")], axis=1)
    return {TITLES[name]: table for name, table in shown.items()}


def parts_of(tables: Any) -> dict[str, Part]:
    shown, numbers = tables.readable(), {name: getattr(tables, name) for name in TITLES}
    numbers["agreement"] = pd.concat([numbers["agreement"], numbers.pop("agreement_p")], axis=1)
    return {
        name: Part(TITLES[name], shown[TITLES[name]].reset_index().astype(str), table.reset_index())
        for name, table in numbers.items()
    }


def _as_text(table: pd.DataFrame, name: str) -> pd.DataFrame:
    decimals = dict.fromkeys(["n", "children", "events"], 0)
    decimals |= dict.fromkeys(["percent", "discordance", "loglik", "aic", "bic"], 1)

    def text(column: pd.Series) -> pd.Series:
        if name.endswith("_p"):
            return formatted(column.to_frame("p"))["p"]
        places = decimals.get(column.name, 2)
        return column.map(lambda value: "" if pd.isna(value) else f"{value:z,.{places}f}")

    shown = table.drop(columns="note", errors="ignore").apply(text)
    if "note" in table:
        shown["note"] = table["note"].str.partition(":")[0]
    return shown.loc[:, (shown != "").any()]

"""What a fit predicts: the population's mean, the streams, and one child's future."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy.ndimage import gaussian_filter1d

from jaxgrowth.analyses.epidemiology.prevalence import prevalence as prevalence_table
from jaxgrowth.analyses.prediction.forecast import DRAWS
from jaxgrowth.analyses.prediction.forecast import forecast as forecast_table
from jaxgrowth.analyses.prediction.future import Future
from jaxgrowth.analyses.prediction.population_mean import population_mean as mean_table
from jaxgrowth.analyses.prediction.streams import COLUMNS, PAPER_Z
from jaxgrowth.analyses.prediction.streams import streams as streams_table
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.data.standards.words import low_in_words
from jaxgrowth.errors import DataError, JaxgrowthError
from jaxgrowth.inference.estimands.groups import By, Groups, group_children, model_groups
from jaxgrowth.inference.estimands.numbers import Numbers
from jaxgrowth.inference.estimands.observed import all_round_ages, observed_means
from jaxgrowth.inference.estimands.profiles import Setting
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.inference.results.support import Support
from jaxgrowth.plot import style
from jaxgrowth.plot.children import one_child
from jaxgrowth.signatures import passed_on

MARGIN = 0.11  # of the ages, for each density beside the streams
FEW_VISITS = 10


def _rows_of(table: pd.DataFrame, groups: Groups, k: int) -> pd.DataFrame:
    return table.merge(groups.keys.iloc[[k]]) if groups.keys.shape[1] else table


def _mark_extrapolation(ax: Axes, support: Support, ages: pd.Series) -> None:
    """Hatch the part of the range of `ages` near which few children were seen."""
    edges = np.array([-np.inf, *np.ravel(support.spans), np.inf]).clip(ages.min(), ages.max())
    gaps = [(low, high) for low, high in edges.reshape(-1, 2) if high - low > 1e-9]
    for k, gap in enumerate(gaps):
        label = "" if k else "Extrapolated"
        ax.axvspan(*gap, fill=False, hatch="//", ec=style.VERMILION, lw=0, alpha=0.3, label=label)


def _observed(ax: Axes, ages: np.ndarray, values: pd.Series, counts: pd.Series, least: int) -> None:
    """Points that rest on few visits are hollow. On under `least` they would say nothing."""
    dots: dict[str, Any] = {"marker": "o", "ls": "", "color": style.BLACK, "ms": 3.5}
    few = counts < FEW_VISITS
    ax.plot(ages, values.where(~few), label="Observed", **dots)
    if (shown := few & (counts >= least)).any():
        ax.plot(ages, values.where(shown), mfc="none", label=f"Under {FEW_VISITS} seen", **dots)


def population_mean(
    fits: Estimate | Sequence[Estimate] | Mapping[str, Estimate],
    *,
    by: By = "auto",
    level: float = 0.95,
    ages: Numbers | None = None,
    at: Setting | None = None,
    extrapolate: bool = False,
    draws: int = 400,
    device: str | None = None,
    axes: style.Panels = None,
) -> Figure:
    """Each fit's mean by age, with its confidence band, over the observed means.

    Parameters
    ----------
    fits : Fit or Posterior, or a list or dict of them
        The observed means are of the first one's data. A dict's keys name the curves.
    by : str, list of str or None
        Each group has a panel. "auto" is the first model's categorical covariates.
    level : float
        The probability of each band.
    ages, at, extrapolate, draws, device
        As in `jaxgrowth.population_mean`. By default the ages span those supported.
    axes : list of Axes, optional
        Where to draw, one for each panel. The default is a new figure.

    Returns
    -------
    Figure
        Save it with `.savefig(path)`.

    Examples
    --------
    >>> figure = jg.plot.population_mean(jg.datasets.two_site_fit())
    """
    options = passed_on(locals(), "fits", "by", "ages", "axes")
    if isinstance(fits, Mapping):
        named = list(fits.items())
    else:
        listed = fits if isinstance(fits, Sequence) else [fits]
        named = [(fit.spec.model.describe(), fit) for fit in listed]
    spec, cohort = named[0][1].spec, named[0][1].data.cohort
    if any(fit.spec.age_unit != spec.age_unit for _, fit in named):
        raise JaxgrowthError(
            "These fits have different units of age, so they cannot share an axis."
        )
    by = model_groups(spec, cohort) if isinstance(by, str) and by == "auto" else by
    groups = group_children(cohort, by)
    panels = style.panels(len(groups.keys), axes)
    for j, (name, fit) in enumerate(named):
        grid = np.linspace(fit.support.low, fit.support.high, 96) if ages is None else ages
        table = mean_table(fit, by=by, ages=grid, **options)
        for k, ax in enumerate(panels):
            own = _rows_of(table, groups, k)
            ax.fill_between(
                "age", "lower", "upper", data=own, fc=style.colour(j), alpha=0.2, label=""
            )
            ax.plot(own["age"], own["mean"], label=style.plain(name), **style.line(j))
    support = named[0][1].support
    ages = all_round_ages(cohort, support)
    for k, (ax, observed) in enumerate(zip(panels, observed_means(cohort, groups, ages, support))):
        _observed(ax, ages, observed["observed"], observed["n"], 2)
        _mark_extrapolation(ax, support, table["age"])
        style.title(ax, groups.name(k))
        style.label_axes(ax, spec.age_unit, spec.outcome, "Mean")
    style.legend(panels[0], loc="best")
    return style.figure_of(panels[0])


def prevalence(
    fit: Estimate,
    *,
    threshold: float = -2,
    by: By = None,
    level: float = 0.95,
    ages: Numbers | None = None,
    at: Setting | None = None,
    extrapolate: bool = False,
    draws: int = 400,
    device: str | None = None,
    axes: style.Panels = None,
) -> Figure:
    """The share under a threshold that a fit implies, with its band, over the observed shares.

    Parameters
    ----------
    fit : Fit or Posterior
        With its data.
    threshold : float
        The value under which a child counts as low.
    by : str or list of str, optional
        Columns that describe a child. Each of their groups has a panel.
    level : float
        The probability of the band.
    ages, at, extrapolate, draws, device
        As in `jaxgrowth.prevalence`. By default the ages span those supported.
    axes : list of Axes, optional
        Where to draw, one for each panel. The default is a new figure.

    Returns
    -------
    Figure
        Save it with `.savefig(path)`.

    Examples
    --------
    >>> figure = jg.plot.prevalence(jg.datasets.two_site_fit())
    """
    options = passed_on(locals(), "fit", "ages", "axes")
    cohort, support = fit.data.cohort, fit.support
    grid = np.linspace(support.low, support.high, 64) if ages is None else ages
    table, ages = prevalence_table(fit, grid, **options), all_round_ages(cohort, support)
    seen = prevalence_table(cohort, ages, threshold=threshold, by=by, level=level)
    groups = group_children(cohort, by)
    panels = style.panels(len(groups.keys), axes)
    for k, ax in enumerate(panels):
        own, observed = _rows_of(table, groups, k), _rows_of(seen, groups, k)
        ax.fill_between("age", "lower", "upper", data=own, fc=style.BLUE, alpha=0.2, label="")
        ax.plot(
            own["age"], own["estimate"], label=style.plain(fit.model.describe()), **style.line(0)
        )
        _observed(ax, ages, observed["estimate"], observed["children"], 5)
        _mark_extrapolation(ax, support, table["age"])
        style.title(ax, groups.name(k))
        style.label_age(ax, cohort.age_unit)
        ax.set_ylabel(style.plain(f"Prevalence of {low_in_words(cohort.outcome, threshold)}"))
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    panels[0].set_ylim(bottom=0)
    style.legend(panels[0], loc="best")
    return style.figure_of(panels[0])


def streams(
    fit: Fit,
    paths: pd.DataFrame | None = None,
    *,
    by: By = None,
    seed: int = 0,
    start_ages: Numbers | None = None,
    start_z: Numbers = PAPER_Z,
    step: float | None = None,
    end: float | None = None,
    extrapolate: bool = False,
    device: str | None = None,
    axes: style.Panels = None,
) -> Figure:
    """The streams, between the densities of the children's first and last values.

    Parameters
    ----------
    fit : Fit
        Of an SDE, with its data.
    paths : DataFrame, optional
        What `jaxgrowth.streams` returned. Without it they are found now.
    by, seed, start_ages, start_z, step, end, extrapolate, device
        As in `jaxgrowth.streams`, where there are no `paths`. Each group has a panel.
    axes : list of Axes, optional
        Where to draw, one for each panel. The default is a new figure.

    Returns
    -------
    Figure
        Save it with `.savefig(path)`.

    Examples
    --------
    >>> figure = jg.plot.streams(jg.datasets.two_site_fit(), start_ages=183)
    """
    options = passed_on(locals(), "fit", "paths", "axes")
    if not isinstance(fit, Fit):
        raise JaxgrowthError("Give the fit first, as in plot.streams(fit, by='site').")
    paths = streams_table(fit, **options) if paths is None else paths
    cohort = fit.data.cohort
    groups = group_children(cohort, [name for name in paths.columns if name not in COLUMNS])
    panels = style.panels(len(groups.keys), axes, columns=2, size=(5.4, 4.4))
    low, high = min(fit.support.low, paths["age"].min()), paths["age"].max()
    ends = np.concatenate([cohort.values[cohort.first], cohort.values[cohort.last]])
    span = [
        *np.quantile(ends, [0.005, 0.995]),
        *paths.loc[paths["fold"] == 0, "z"].agg(["min", "max"]),
    ]
    edges = np.linspace(min(span) - 0.4, max(span) + 0.9, 201)
    for k, ax in enumerate(panels):
        own, members = _rows_of(paths, groups, k), groups.codes == k
        main, folds = own[own["fold"] == 0], own[own["fold"] > 0]
        dots: dict[str, Any] = {
            "color": style.SKY,
            "ms": 1.6,
            "mew": 0,
            "alpha": 0.35,
            "rasterized": True,
        }
        ax.plot(folds["age"], folds["z"], "o", **dots)
        ax.plot([], [], "o", color=style.SKY, ms=3, label="10-fold sensitivity")
        by_start = main.groupby(["start_age", "start_z"])[["age", "z"]]
        lines = [path.to_numpy() for _, path in by_start]
        ax.add_collection(LineCollection(lines, colors=style.BLUE, lw=1, label="Path", zorder=3))
        starts = by_start.first()
        ax.plot(starts["age"], starts["z"], "o", color=style.BLACK, ms=2.5, label="Start", zorder=4)
        for visits, base, way in ((cohort.first, low, -1), (cohort.last, high, 1)):
            _density(ax, cohort.values[visits[members]], edges, base, way * MARGIN * (high - low))
        _mark_extrapolation(ax, fit.support, paths["age"])
        style.title(ax, groups.name(k), f"{members.sum():,} children")
        style.label_axes(ax, cohort.age_unit, cohort.outcome)
        room = 1.1 * MARGIN * (high - low)
        ticks = ax.xaxis.get_major_locator().tick_values(low, high)
        ax.set_xticks([tick for tick in ticks if low - room / 9 <= tick <= high + room / 9])
        ax.set(xlim=(low - room, high + room), ylim=edges[[0, -1]])
    style.legend(panels[0], loc="upper center", ncols=3, columnspacing=1, handletextpad=0.4)
    return style.figure_of(panels[0])


def _density(ax: Axes, values: np.ndarray, edges: np.ndarray, base: float, width: float) -> None:
    """A kernel density on its side, from bins, so that its cost hardly grows with the cohort."""
    step = edges[1] - edges[0]
    bandwidth = max(np.std(values) * len(values) ** -0.2, 2 * step)
    height = gaussian_filter1d(np.histogram(values, edges)[0] * 1.0, bandwidth / step)
    outline = base + width * height / (height.max() or 1)
    ax.fill_betweenx(edges[1:] - step / 2, base, outline, fc=style.ORANGE, alpha=0.6)
    name = "Last\nvisit" if width > 0 else "First\nvisit"
    ax.text(base + width / 2, edges[2], name, ha="center", va="bottom", fontsize="small")


def forecast(
    fit: Estimate,
    history: Cohort,
    ages: Sequence[float] | np.ndarray | None = None,
    *,
    child: Any = None,
    levels: Sequence[float] = (0.5, 0.9),
    threshold: float = -2,
    future: Future | None = None,
    spacing: float | None = None,
    extrapolate: bool = False,
    plug_in: bool = False,
    draws: int = DRAWS,
    nodes: int | None = None,
    device: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One child's visits, and a fan of forecast intervals.

    Parameters
    ----------
    fit : Fit or Posterior
        The fitted model, of any kind.
    history : Cohort
        The visits so far.
    ages : list of float, optional
        The ages to forecast, in the history's unit.
    child : optional
        The child's id, unless the history holds no other.
    levels : list of float
        The probability of each interval.
    threshold : float
        Where to draw a line.
    future, spacing, extrapolate, plug_in, draws, nodes, device
        As in `jaxgrowth.forecast`.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        Save it with `.figure.savefig(path)`.

    Examples
    --------
    >>> fit = jg.datasets.two_site_fit()
    >>> cohort = jg.datasets.two_site(200)
    >>> ax = jg.plot.forecast(fit, cohort.select(cohort.ages < 365), child=1)
    """
    options = passed_on(locals(), "fit", "history", "ages", "child", "levels", "ax")
    history = one_child(history, child)
    ordered = sorted(levels, reverse=True)
    tables = [forecast_table(fit, history, ages, level=level, **options) for level in ordered]
    if tables[0]["mean"].isna().all():
        raise DataError(f"There is no forecast to draw: {tables[0]['note'].iloc[-1]}.")
    ax = style.one_axes(ax)
    for k, (level, table) in enumerate(zip(ordered, tables)):
        shade = style.shade(k, f"{100 * level:g}% interval")
        if table["mean"].count() > 1:
            ax.fill_between(table["age"], table["lower"], table["upper"], linewidth=0, **shade)
        else:
            ax.vlines(table["age"], table["lower"], table["upper"], linewidth=10, **shade)
    ax.plot(table["age"], table["mean"], ".-", color=style.BLUE, label="Mean")
    ax.plot(history.ages, history.values, "o-", color=style.BLACK, ms=4, lw=0.8, label="Observed")
    _mark_extrapolation(ax, fit.support.to(history.age_unit), table["age"])
    style.reference_line(ax, threshold)
    style.title(ax, f"Child {history.ids[0]}")
    style.label_axes(ax, history.age_unit, history.outcome)
    style.legend(ax, loc="best")
    return ax

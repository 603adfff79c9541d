"""Figures of power, of methods' performance, and of a predictive check."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from jaxgrowth.analyses.studies.performance import MEASURES
from jaxgrowth.data.standards.words import outcome_in_words
from jaxgrowth.errors import JaxgrowthError, require_choice
from jaxgrowth.plot import style

if TYPE_CHECKING:
    from jaxgrowth.analyses.simulation.predictive_check import PredictiveCheck
    from jaxgrowth.analyses.studies.power import Power
    from jaxgrowth.analyses.studies.study import Study

_MAX_ROWS = 120


def power_curves(result: "Power", *, x: str | None = None, ax: Axes | None = None) -> Axes:
    """Power, with its Monte Carlo intervals.

    Parameters
    ----------
    result : Power
        What `power` returned.
    x : {"n_children", "clusters", "visits", "effect"}, optional
        What to draw it against: by default whichever takes most values. The others make the curves.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        Save it with `.figure.savefig(path)`.

    Examples
    --------
    >>> pilot = jg.datasets.two_site_fit()
    >>> design = jg.Design(200, [6, 12, 18], "months", groups={"site": ["SA", "TZ"]})
    >>> effect = jg.Effect(0.5, at=18, start=6)
    >>> result = jg.power(pilot, design, effect=effect, n_children=[50, 200], replicates=5)
    >>> ax = jg.plot.power_curves(result)
    """
    table = result.table
    labels = {"clusters": "Clusters", "n_children": "Children", "visits": "Visits a child"}
    labels = {k: v for k, v in (labels | {"effect": result.term}).items() if k in table}
    x = x or max(labels, key=lambda name: table[name].nunique())
    require_choice("x", x, labels)
    others = [name for name in labels if name != x]
    if result.find == "clusters" and x in ("clusters", "n_children"):  # which rise together
        others = ["visits", "effect"]
    words = {"n_children": "{:,} children", "visits": "{} visits", "effect": "effect {:g}"}
    words["clusters"] = "{:,} clusters"
    ax = style.one_axes(ax)
    for k, (key, rows) in enumerate(table.sort_values(x).groupby(others)):
        label = ", ".join(words[name].format(value) for name, value in zip(others, key))
        label += f" ({rows['failed'].sum():,} failed)" * bool(rows["failed"].any())
        reach = [rows["power"] - rows["lower"], rows["upper"] - rows["power"]]
        look: dict[str, Any] = style.line(k) | {
            "marker": style.MARKERS[k % len(style.MARKERS)],
            "markersize": 4,
        }
        ax.errorbar(rows[x], rows["power"], reach, label=label, capsize=2, **look)
    if result.target:
        style.reference_line(ax, result.target)
    ax.set(xlabel=style.plain(labels[x]), ylabel="Power", ylim=(0, 1.02))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    style.legend(ax, loc="lower right")
    return ax


def performance(
    result: "Study",
    *,
    terms: str | Sequence[str] | None = None,
    measures: Sequence[str] = ("bias", "coverage", "rejection"),
    axes: Sequence[Axes] | None = None,
) -> Figure:
    """Each method's performance, with 95% Monte Carlo intervals and a colour for each scenario.

    Parameters
    ----------
    result : Study
        What `study` returned.
    terms : str or list of str, optional
        The default is all of them.
    measures : list of str
        A panel for each: "bias", "empirical_se", "model_se", "rmse", "coverage" or "rejection".
    axes : list of Axes, optional
        Where to draw, one for each panel. The default is a new figure.

    Returns
    -------
    Figure
        Save it with `.savefig(path)`.

    Examples
    --------
    >>> pilot = jg.datasets.two_site_fit()
    >>> design = jg.Design(200, [6, 12, 18], "months", groups={"site": ["SA", "TZ"]})
    >>> effect = jg.Effect(0.5, at=18, start=6)
    >>> scenario = jg.Scenario(pilot, design, effect=effect)
    >>> figure = jg.plot.performance(jg.study(scenario, ["change", "ancova"], replicates=5))
    """
    table = result.table.reset_index()
    measures = [measures] if isinstance(measures, str) else measures
    for name in measures:
        require_choice("measure", name, MEASURES)
    if terms is not None:
        terms = [terms] if isinstance(terms, str) else terms
        for term in terms:
            require_choice("term", term, table["term"].unique())
        table = table[table["term"].isin([*terms, ""])]  # a method that always failed has none
    failed = table.groupby(["term", "method"], sort=False)["failed"].sum()
    if len(failed) > _MAX_ROWS:
        raise JaxgrowthError(f"That makes {len(failed):,} rows. Choose a few with `terms`.")
    named = [table[key].nunique() > 1 for key in ("term", "method")]
    labels = [
        ", ".join(style.plain(part) for part, shown in zip(key, named) if shown or not any(named))
        + f" ({count:,} failed)" * bool(count)
        for key, count in failed.items()
    ]
    height = 1.4 + len(failed) * (0.2 + 0.08 * table["scenario"].nunique())
    panels = style.panels(len(measures), axes, size=(3.6, height), share=False)
    marks = {"bias": 0, "coverage": result.level, "rejection": 1 - result.level}
    scenarios = table.groupby("scenario", sort=False)
    for ax, name in zip(panels, measures):
        for k, (scenario, rows) in enumerate(scenarios):
            y = failed.index.get_indexer(pd.MultiIndex.from_frame(rows[["term", "method"]]))
            y = y + 0.7 * ((k + 0.5) / len(scenarios) - 0.5)
            look: dict[str, Any] = {
                "color": style.colour(k),
                "fmt": style.MARKERS[k % len(style.MARKERS)],
            }
            reach = 1.96 * rows[f"{name}_mcse"]
            ax.errorbar(rows[name], y, xerr=reach, label=style.plain(scenario), ms=4, **look)
        if name in marks:
            ax.axvline(marks[name], color=style.GREY, linewidth=0.8, linestyle="--")
        ax.set_yticks(np.arange(len(failed)), labels)
        ax.set(xlabel=MEASURES[name], ylim=(len(failed) - 0.5, -0.5))
        ax.tick_params(labelleft=panels.index(ax) % 3 == 0)
    if len(scenarios) > 1:
        style.legend(panels[-1], loc="upper left", bbox_to_anchor=(1, 1))
    return style.figure_of(panels[0])


def predictive_bands(check: "PredictiveCheck", *, axes: Sequence[Axes] | None = None) -> Figure:
    """For each group: percentiles, prevalence and incidence by age, over their simulated bands.

    Parameters
    ----------
    check : PredictiveCheck
        What `predictive_check` returned.
    axes : list of Axes, optional
        Where to draw, one for each panel. The default is a new figure.

    Returns
    -------
    Figure
        Save it with `.savefig(path)`.

    Examples
    --------
    >>> check = jg.predictive_check(jg.datasets.two_site_fit(), replicates=10)
    >>> figure = jg.plot.predictive_bands(check)
    """
    groups = check.table.groupby("group", sort=False, dropna=False, observed=True)
    panels = style.panels(3 * len(groups), axes, size=(4.0, 3.2), share=False)
    below = f"below {check.threshold:g}"
    labels = [
        style.plain(outcome_in_words(check.outcome)),
        f"Prevalence {below}",
        f"Falls {below}, a child-year",
    ]
    for row, (group, table) in enumerate(groups):
        three = panels[3 * row : 3 * row + 3]
        for statistic, rows in table.groupby("statistic", sort=False):
            ax = three[{"prevalence": 1, "incidence": 2}.get(statistic, 0)]
            age, outside = rows["age"], rows[rows["outside"]]
            band = f"Simulated, {100 * check.level:g}%"
            ax.fill_between(age, rows["lower"], rows["upper"], fc=style.SKY, alpha=0.4, label=band)
            ax.plot(age, rows["median"], color=style.BLUE, linewidth=1)
            ax.plot(age, rows["observed"], "o-", c=style.BLACK, ms=3, lw=1, label="Observed")
            ax.plot(outside["age"], outside["observed"], "D", c=style.VERMILION, ms=5)
            if ax is three[0]:
                end = (age.iloc[-1], rows["observed"].iloc[-1])
                ax.annotate(statistic, end, (4, -3), textcoords="offset points", size="small")
        for ax, label in zip(three, labels):
            style.label_age(ax, check.age_unit)
            ax.set(ylabel=label, title=style.plain(f"{check.by} {group}") if check.by else "")
        three[0].margins(x=0.1)
        three[1].yaxis.set_major_formatter(PercentFormatter(1))
    style.legend(panels[2])
    return style.figure_of(panels[0])

"""Figures of growth velocity. They take what `velocity_tables` returns."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxgrowth.analyses.velocity.metrics import METRICS, Velocities
from jaxgrowth.analyses.velocity.options import Density
from jaxgrowth.analyses.velocity.tables import VelocityTables
from jaxgrowth.analyses.velocity.visits import in_years
from jaxgrowth.errors import JaxgrowthError, listing, require_choice
from jaxgrowth.plot import style

MOST_POINTS = 3000
AGE_BINS = 12


def velocity_trajectories(
    tables: VelocityTables,
    ids: Sequence[Hashable] | None = None,
    *,
    density: Density | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Children's visits, with their unconditional (dashed) and conditional (solid) slopes.

    Both lines pass through the child's mean, and the conditional one shows a slope only.

    Parameters
    ----------
    tables : VelocityTables
        What `velocity_tables` returned.
    ids : list, optional
        The children. The default is two unnamed ones, with like unconditional slopes but unlike
        baselines.
    density : int or "all", optional
        Which of the tables' densities to show. The default is the last.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        Save it with `.figure.savefig(path)`.

    Examples
    --------
    >>> cohort = jg.datasets.length_for_age(200)
    >>> tables = jg.velocity_tables(cohort, start=0, end=365.25, densities=["all"])
    >>> ax = jg.plot.velocity_trajectories(tables, ids=[1, 2])
    """
    at = _at(tables, density)
    cohort, series = at.selection.cohort, at.series
    chosen = _contrasting(at) if ids is None else _named(at, ids)
    ax = style.one_axes(ax, (7.2, 4.4))
    for k, (name, child) in enumerate(chosen.items()):
        rows = slice(series.first[child], series.last[child] + 1)
        years, values, colour = series.years[rows], series.values[rows], style.colour(k)
        ages = years / in_years(cohort)
        ax.plot(ages, values, style.MARKERS[k], color=colour, markersize=4, label=name)
        for column, dashes in (("random_slope_who", "--"), ("crs_who", "-")):
            slope = at.children[column].iloc[child]
            ax.plot(ages, values.mean() + slope * (years - years.mean()), dashes, color=colour)
    ax.plot([], [], "--", color=style.GREY, label="Unconditional slope")
    ax.plot([], [], "-", color=style.GREY, label="Conditional slope")
    style.label_axes(ax, cohort.age_unit, cohort.outcome)
    style.legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def velocity_against_baseline(
    tables: VelocityTables,
    metrics: Sequence[str] = tuple(METRICS),
    *,
    density: Density | None = None,
    axes: Axes | Sequence[Axes] | None = None,
) -> Figure:
    """Standardised velocity against baseline. A tilt is regression to the mean.

    The line and r use every child; at most 3,000 are drawn.

    Parameters
    ----------
    tables : VelocityTables
        What `velocity_tables` returned.
    metrics : list of str
        A panel for each. The default is all five.
    density : int or "all", optional
        Which of the tables' densities to show. The default is the last.
    axes : list of Axes, optional
        Where to draw, one for each panel. The default is a new figure.

    Returns
    -------
    Figure
        Save it with `.savefig(path)`.

    Examples
    --------
    >>> cohort = jg.datasets.length_for_age(200)
    >>> tables = jg.velocity_tables(cohort, start=0, end=365.25, densities=["all"])
    >>> figure = jg.plot.velocity_against_baseline(tables, ["delta", "crs"])
    """
    at, metrics = _at(tables, density), _checked(metrics)
    baseline = at.children["baseline"].to_numpy()
    shown = slice(None, None, -(-len(baseline) // MOST_POINTS))
    ends = np.array([baseline.min(), baseline.max()])
    panels = style.panels(len(metrics), axes, size=(3.3, 3.0))
    for ax, metric in zip(panels, metrics):
        speed = at.children[f"{metric}_z"].to_numpy()
        r = tables.baseline_correlation.loc[at.density, metric]
        ax.plot(baseline[shown], speed[shown], ".", color=style.BLUE, alpha=0.4, markersize=4)
        trend = speed.mean() + r * (ends - baseline.mean()) / baseline.std(ddof=1)
        ax.plot(ends, trend, color=style.VERMILION)
        figure = f"r = {r:z.2f}" if np.isfinite(r) else "not fitted"
        ax.set_title(f"{METRICS[metric]}, {figure}", fontsize="medium")
        ax.set_xlabel(f"Baseline {style.plain(at.selection.cohort.outcome)}")
        ax.set_ylabel("Velocity (SDs)")
    return style.figure_of(panels[0])


def velocity_roc(
    tables: VelocityTables,
    metrics: Sequence[str] = tuple(METRICS),
    *,
    density: Density | None = None,
    ax: Axes | None = None,
) -> Axes:
    """How well each metric predicts the later event.

    Parameters
    ----------
    tables : VelocityTables
        What `velocity_tables` returned.
    metrics : list of str
        A curve for each. The default is all five.
    density : int or "all", optional
        Which of the tables' densities to show. The default is the last.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        Save it with `.figure.savefig(path)`.

    Examples
    --------
    >>> cohort = jg.datasets.length_for_age(200)
    >>> tables = jg.velocity_tables(cohort, start=0, end=365.25, densities=["all"])
    >>> ax = jg.plot.velocity_roc(tables, ["random_slope", "crs"])
    """
    density = _at(tables, density).density
    curves = {metric: tables.roc(metric, density) for metric in _checked(metrics)}
    ax = style.one_axes(ax, (5.6, 5.4))
    ax.plot([0, 1], [0, 1], color=style.LIGHT_GREY, linewidth=0.8)
    for k, (metric, curve) in enumerate(reversed(curves.items())):
        area = tables.association.loc[(density, metric), "c_statistic"]
        ax.plot(*curve.to_numpy().T, label=f"{METRICS[metric]}, C = {area:.2f}", **style.line(k))
    ax.set(xlabel="1 − specificity", ylabel="Sensitivity", aspect="equal")
    style.legend(ax, loc="lower right")
    return ax


def mean_trajectory(tables: VelocityTables, *, ax: Axes | None = None) -> Axes:
    """The mean of all visits by age, against the straight line that the slopes assume.

    Parameters
    ----------
    tables : VelocityTables
        What `velocity_tables` returned.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        Save it with `.figure.savefig(path)`.

    Examples
    --------
    >>> cohort = jg.datasets.length_for_age(200)
    >>> tables = jg.velocity_tables(cohort, start=0, end=365.25, densities=["all"])
    >>> ax = jg.plot.mean_trajectory(tables)
    """
    selection = _at(tables, None).selection
    cohort, series = selection.cohort, selection.series
    visits = pd.DataFrame({"age": series.years / in_years(cohort), "value": series.values})
    bins = visits.groupby(pd.cut(visits["age"], AGE_BINS), observed=True)
    means, reach = bins.mean(), 1.96 * bins["value"].sem()
    line = np.polynomial.Polynomial.fit(visits["age"], visits["value"], 1)
    ax = style.one_axes(ax)
    ax.plot(*line.linspace(2), "--", color=style.VERMILION, label="Least-squares line")
    ax.errorbar(
        means["age"], means["value"], reach, fmt="o-", color=style.BLUE, label="Mean, 95% interval"
    )
    style.label_axes(ax, cohort.age_unit, cohort.outcome, "Mean")
    style.legend(ax, loc="upper right" if line.coef[1] < 0 else "upper left")
    return ax


def _at(tables: VelocityTables, density: Density | None) -> Velocities:
    if not isinstance(tables, VelocityTables):
        raise JaxgrowthError(
            f"Expected the result of velocity_tables, not {type(tables).__name__}."
        )
    return tables.at(density)


def _checked(metrics: Sequence[str]) -> list[str]:
    listed = [metrics] if isinstance(metrics, str) else list(metrics)
    for metric in listed or [""]:
        require_choice("metric", metric, METRICS)
    return listed


def _named(at: Velocities, ids: Sequence[Hashable]) -> dict[str, int]:
    listed = list(ids) if pd.api.types.is_list_like(ids) else [ids]
    if not 0 < len(listed) <= len(style.MARKERS):
        raise JaxgrowthError(f"Choose 1 to {len(style.MARKERS)} children, not {len(listed):,}.")
    positions = at.children.index.get_indexer(listed)
    if absent := [repr(child) for child, position in zip(listed, positions) if position < 0]:
        raise JaxgrowthError(
            f"These children have no velocity: {listing(absent)}. Those who do include "
            f"{listing(map(repr, at.children.index[:3].tolist()))}; see also `left_out`."
        )
    return {f"Child {style.plain(child)}": k for child, k in zip(listed, positions)}


def _contrasting(at: Velocities) -> dict[str, int]:
    """The shortest and the tallest at baseline of the few children nearest the median slope."""
    slope, baseline = at.children["fixed_slope"].to_numpy(), at.children["baseline"].to_numpy()
    alike = np.argsort(np.abs(slope - np.median(slope)), kind="stable")[:20]
    ranked = alike[np.argsort(baseline[alike], kind="stable")]
    return {"A child who began low": ranked[0], "A child who began high": ranked[-1]}

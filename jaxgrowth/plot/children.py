"""Children's own visits: all together, and a few with models fitted to each alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from jaxgrowth.data.cohort import Cohort, require_cohort
from jaxgrowth.errors import DataError
from jaxgrowth.inference.estimands.groups import By, group_children
from jaxgrowth.inference.estimands.observed import all_round_ages, observed_means
from jaxgrowth.inference.maximum_likelihood.separate_fits import fit_each
from jaxgrowth.inference.results.support import Support
from jaxgrowth.models.sde.ou import OU
from jaxgrowth.plot import style

MOST_LINES = 250


def trajectories(
    cohort: Cohort, *, by: By = None, highlight: int = 3, seed: int = 0, axes: style.Panels = None
) -> Figure:
    """The children's trajectories and their mean.

    A panel draws a random 250 children at most. Its mean is of all of them.

    Parameters
    ----------
    cohort : Cohort
        The visits.
    by : str or list of str, optional
        Columns that describe a child. Each of their groups has a panel.
    highlight : int
        How many children to pick out in colour.
    seed : int
        Decides which children are drawn.
    axes : list of Axes, optional
        Where to draw, one for each panel. The default is a new figure.

    Returns
    -------
    Figure
        Save it with `.savefig(path)`.

    Examples
    --------
    >>> figure = jg.plot.trajectories(jg.datasets.two_site(200), by="site")
    """
    groups, rng = group_children(cohort, by), np.random.default_rng(seed)
    support = Support.of(cohort).to(cohort.age_unit)
    ages = all_round_ages(cohort, support)
    panels = style.panels(len(groups.keys), axes)
    points = np.column_stack([cohort.ages, cohort.values])
    for k, (ax, observed) in enumerate(zip(panels, observed_means(cohort, groups, ages, support))):
        members = rng.permutation(np.flatnonzero(groups.codes == k))
        drawn = members[:MOST_LINES]
        lines = [points[cohort.offsets[child] : cohort.offsets[child + 1]] for child in drawn]
        ax.add_collection(LineCollection(lines, colors=style.GREY, linewidths=0.5, alpha=0.2))
        alone = points[cohort.first[drawn[cohort.counts[drawn] == 1]]]
        ax.plot(*alone.T, ".", color=style.LIGHT_GREY, markersize=3)
        for j, line in enumerate([line for line in lines if len(line) > 1][:highlight]):
            ax.plot(*line.T, color=style.colour(j), marker=style.MARKERS[j % 7], ms=2.5, lw=1.1)
        # The few who came between two routine visits would make the mean jump about.
        seen = observed["n"].to_numpy() > observed["n"].max() / 5
        ax.plot(ages[seen], observed["observed"][seen], color=style.BLACK, lw=2.5, label="Mean")
        shown = f"{len(drawn):,} of " * (len(drawn) < len(members))
        style.title(ax, groups.name(k), f"{shown}{len(members):,} children")
        style.label_axes(ax, cohort.age_unit, cohort.outcome)
    style.legend(panels[0])
    return style.figure_of(panels[0])


def find_children(cohort: Cohort, ids: Sequence[Any]) -> np.ndarray:
    """Their positions in the cohort."""
    positions = cohort.ids.get_indexer(list(ids))
    if (positions < 0).any():
        raise DataError(f"The cohort has no child {ids[int(np.argmin(positions))]!r}.")
    return positions


def one_child(history: Cohort, child: Any) -> Cohort:
    """The child whose id is `child`, which may be None if the history holds no other."""
    require_cohort(history)
    if child is None and history.n_children > 1:
        raise DataError(
            f"The history has {history.n_children:,} children. Choose one with `child`."
        )
    position = 0 if child is None else find_children(history, [child])[0]
    return history.select_children(np.arange(history.n_children) == position)


def child_fits(
    cohort: Cohort,
    children: Any = None,
    *,
    seed: int = 0,
    named: bool = True,
    axes: style.Panels = None,
) -> Figure:
    """An OU process and a straight line, each fitted to one child alone.

    The OU's values are its predictions from the visit before.

    Parameters
    ----------
    cohort : Cohort
        The visits.
    children : optional
        An id, or a list of them. The default is three at random, of those who are seen most.
    seed : int
        Decides that choice.
    named : bool
        Whether the titles show the ids.
    axes : list of Axes, optional
        Where to draw, one for each panel. The default is a new figure.

    Returns
    -------
    Figure
        Save it with `.savefig(path)`.

    Examples
    --------
    >>> figure = jg.plot.child_fits(jg.datasets.two_site(200), [1, 2])
    """
    if children is None:
        often = np.flatnonzero(cohort.counts >= np.quantile(cohort.counts, 0.75))
        chosen = np.sort(np.random.default_rng(seed).permutation(often)[:3])
    else:
        several = isinstance(children, list | np.ndarray | range) or hasattr(children, "to_list")
        chosen = find_children(cohort, list(children) if several else [children])
    model, panels = OU(), style.panels(len(chosen), axes, size=(3.6, 3.2))
    fits = fit_each(model, cohort.select_children(np.isin(np.arange(cohort.n_children), chosen)))
    for k, (ax, child) in enumerate(zip(panels, chosen)):
        rows = slice(cohort.offsets[child], cohort.offsets[child + 1])
        ages, values, t = cohort.ages[rows], cohort.values[rows], cohort.days[rows] / 365.25
        ax.plot(ages, values, "o-", color=style.GREY, ms=3.5, lw=0.6, label="Observed")
        own = fits.loc[[cohort.ids[child]]].iloc[0]
        if own["converged"]:
            mean, _ = model.transition(own.to_dict(), t[:-1], t[1:], values[:-1])
            ax.plot(ages[1:], mean, label="OU process", **style.line(0))
        if len(ages) > 1:
            straight = np.polynomial.Polynomial.fit(ages, values, 1)
            ax.plot(ages, straight(ages), label="Regression", **style.line(1))
        name = f"Child {cohort.ids[child]}" if named else f"Example {k + 1}"
        style.title(ax, name, "" if own["converged"] else f"no OU fit: {own['status']}")
        style.label_axes(ax, cohort.age_unit, cohort.outcome)
    style.legend(max(panels, key=lambda ax: len(ax.lines)), loc="best")
    return style.figure_of(panels[0])

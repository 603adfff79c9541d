"""What a change in one outcome does to each outcome afterwards."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxgrowth.analyses.joint.response import response as response_table
from jaxgrowth.data.standards.words import months, outcome_in_words
from jaxgrowth.inference.estimands.headline import usual_start
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.plot import style


def response(
    fit: Estimate,
    start: float | None = None,
    *,
    change: float = -1,
    level: float = 0.95,
    at: dict[str, Any] | None = None,
    axes: style.Panels = None,
) -> Figure:
    """A panel for each outcome that changes, with every outcome's course after it.

    Parameters
    ----------
    fit : Fit or Posterior
        Of a `JointSDE`.
    start : float, optional
        The age of the change, in the cohort's unit. The default is near six months.
    change : float
        The size of the change, in the outcome's units.
    level : float
        The probability of the bands.
    at : dict, optional
        A value that every child is given, for any covariates.
    axes : list of Axes, optional
        Where to draw, one for each outcome.

    Returns
    -------
    Figure
        The numbers behind it are those of `jaxgrowth.response`.

    Examples
    --------
    >>> figure = jg.plot.response(jg.datasets.length_and_weight_fit())
    """
    start, unit = usual_start(fit.support) if start is None else start, fit.spec.age_unit
    ages = np.linspace(start, max(fit.support.high, start), 60)
    table = response_table(fit, start, ages, change=change, level=level, at=at)
    panels = style.panels(len(fit.spec.outcomes), axes)
    for ax, (cause, courses) in zip(panels, table.groupby("cause", sort=False)):
        for k, (name, own) in enumerate(courses.groupby("outcome", sort=False)):
            ax.fill_between(own["age"], own["lower"], own["upper"], fc=style.colour(k), alpha=0.2)
            label = style.plain(outcome_in_words(str(name)))
            ax.plot(own["age"], own["estimate"], label=label, **style.line(k))
        style.reference_line(ax, 0)
        way = "falls" if change < 0 else "rises"
        style.title(ax, f"If {cause} {way} by {abs(change):g} at {months(start, unit)} months")
        style.label_age(ax, unit)
    panels[0].set_ylabel("Difference in the true value")
    style.legend(panels[0], loc="lower right" if change < 0 else "upper right")
    return style.figure_of(panels[0])

"""A posterior's chains and intervals."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxgrowth.errors import JaxgrowthError, unknown
from jaxgrowth.plot import style

if TYPE_CHECKING:
    from jaxgrowth.inference.bayes.posterior import Posterior

Labels = str | Sequence[str] | None


def _chosen(posterior: "Posterior", parameters: Labels) -> list[str]:
    labels = posterior.spec.parameters.labels
    chosen = [parameters] if isinstance(parameters, str) else parameters
    chosen = list(labels if chosen is None else chosen)
    for label in chosen or [""]:
        if label not in labels:
            raise JaxgrowthError(unknown("parameter", label, labels))
    if len(chosen) > style.MAX_PANELS:
        raise JaxgrowthError(f"Choose at most {style.MAX_PANELS} with `parameters`.")
    return chosen


def traces(
    posterior: "Posterior", parameters: Labels = None, *, axes: Sequence[Axes] | None = None
) -> Figure:
    """Each chain's path, a panel for each parameter. Marks along the foot are divergences.

    Parameters
    ----------
    posterior : Posterior
        What `sample` returned.
    parameters : str or list of str, optional
        Their labels. The default is all of them.
    axes : list of Axes, optional
        Where to draw, one for each panel. The default is a new figure.

    Returns
    -------
    Figure
        Save it with `.savefig(path)`.

    Examples
    --------
    >>> model = jg.OU(first_visit="condition", measurement_error=False)
    >>> cohort = jg.datasets.two_site(60)
    >>> posterior = jg.sample(model, cohort, draws=300, chains=2, progress=False)
    >>> figure = jg.plot.traces(posterior, ["alpha", "beta"])
    """
    chosen, labels = _chosen(posterior, parameters), posterior.spec.parameters.labels
    panels = style.panels(len(chosen), axes, size=(3.2, 1.6), share=False)
    r_hat = posterior.summary()["r_hat"]
    diverged = np.nonzero(posterior.statistics.get("diverging", np.zeros((0, 0))))[1]
    for ax, label in zip(panels, chosen):
        for k, chain in enumerate(posterior.values[..., labels.index(label)]):
            ax.plot(chain, color=style.colour(k), linewidth=0.4, alpha=0.6)
        ax.vlines(diverged, 0, 0.1, transform=ax.get_xaxis_transform(), color=style.BLACK)
        ax.set_title(style.plain(label), loc="left", fontsize="medium")
        if not np.isnan(r_hat[label]):
            ax.set_title(
                f"R-hat {r_hat[label]:.3f}", loc="right", fontsize="small", color=style.GREY
            )
        ax.margins(x=0)
        ax.tick_params(labelsize="small")
    for ax in panels[-3:]:
        ax.set_xlabel("Draw")
    return style.figure_of(panels[0])


def posterior_intervals(
    posterior: "Posterior",
    parameters: Labels = None,
    *,
    level: float = 0.95,
    axes: Sequence[Axes] | None = None,
) -> Figure:
    """Each parameter's median, central half and interval, under the histogram of its draws.

    Each has a scale of its own. Zero is marked where it is in view.

    Parameters
    ----------
    posterior : Posterior
        What `sample` returned.
    parameters : str or list of str, optional
        Their labels. The default is all of them.
    level : float
        The probability of each interval.
    axes : list of Axes, optional
        Where to draw, one for each panel. The default is a new figure.

    Returns
    -------
    Figure
        Save it with `.savefig(path)`.

    Examples
    --------
    >>> model = jg.OU(first_visit="condition", measurement_error=False)
    >>> cohort = jg.datasets.two_site(60)
    >>> posterior = jg.sample(model, cohort, draws=300, chains=2, progress=False)
    >>> figure = jg.plot.posterior_intervals(posterior, ["alpha", "beta"])
    """
    chosen, draws = _chosen(posterior, parameters), posterior.draws
    wide, half = posterior.summary(level), posterior.summary(0.5)
    panels = style.panels(len(chosen), axes, size=(3.2, 1.3), share=False)
    for ax, label in zip(panels, chosen):
        tail = min(0.002, (1 - level) / 2)
        low, high = draws[label].quantile([tail, 1 - tail])
        counts, edges = np.histogram(draws[label], 30, (low, high))
        ax.stairs(counts / counts.max(), edges, fill=True, color=style.SKY, alpha=0.45)
        for table, width in ((wide, 1.5), (half, 4.5)):
            ax.hlines(-0.2, table["lower"][label], table["upper"][label], style.BLUE, lw=width)
        ax.plot(wide["median"][label], -0.2, "o", color="white", mec=style.BLUE, mew=1.5, ms=6)
        if low < 0 < high:
            ax.axvline(0, color=style.GREY, linewidth=0.8, linestyle="--")
        ax.set_title(style.plain(label), loc="left", fontsize="medium")
        ax.set(yticks=[], ylim=(-0.45, 1.05))
        ax.spines["left"].set_visible(False)
        ax.xaxis.set_major_locator(MaxNLocator(5))
        ax.tick_params(labelsize="small")
    return style.figure_of(panels[0])

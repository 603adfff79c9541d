"""A fit's standardised one-step residuals, summarised so that any number of them stay legible."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtr, ndtri

from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.plot import style

QQ_POINTS, QQ_EXTREMES = 300, 50
AGE_BANDS, BAND_VISITS = 24, 40
LAGS = 10


def residuals(fit: Fit, *, axes: style.Panels = None) -> Figure:
    """Three panels: `residual_qq`, `residuals_by_age` and `residual_autocorrelation`.

    Parameters
    ----------
    fit : Fit
        With its data.
    axes : list of Axes, optional
        Where to draw, one for each panel. The default is a new figure.

    Returns
    -------
    Figure
        Save it with `.savefig(path)`.

    Examples
    --------
    >>> figure = jg.plot.residuals(jg.datasets.two_site_fit())
    """
    fit.require_converged()
    panels = style.panels(3, axes, size=(3.6, 3.4), share=False)
    for draw, ax in zip((residual_qq, residuals_by_age, residual_autocorrelation), panels):
        draw(fit, ax=ax)
    return style.figure_of(panels[0])


def residual_qq(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """The residuals against normal quantiles: every extreme one, and an even spread of the rest.

    Parameters
    ----------
    fit : Fit
        With its data.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        Save it with `.figure.savefig(path)`.

    Examples
    --------
    >>> ax = jg.plot.residual_qq(jg.datasets.two_site_fit())
    """
    values = np.sort(fit.residuals.dropna().to_numpy())
    count, extremes = len(values), np.arange(min(QQ_EXTREMES, len(values)))
    even = (ndtr(np.linspace(-5, 5, QQ_POINTS)) * count).astype(int)
    ranks = np.unique(np.concatenate([extremes, even, count - 1 - extremes]).clip(0, count - 1))
    ax = style.one_axes(ax)
    ax.axline((0, 0), slope=1, color=style.GREY, linewidth=0.8)
    ax.plot(ndtri((ranks + 0.5) / count), values[ranks], "o", color=style.BLUE, markersize=2.5)
    ax.set(xlabel="Normal quantile", ylabel="Standardised residual")
    style.title(ax, "Normality")
    return ax


def residuals_by_age(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """The residuals' median and central 68% and 95%, in bands of age. The rules are a normal's.

    Parameters
    ----------
    fit : Fit
        With its data.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        Save it with `.figure.savefig(path)`.

    Examples
    --------
    >>> ax = jg.plot.residuals_by_age(jg.datasets.two_site_fit())
    """
    cohort = fit.data.cohort
    table = pd.DataFrame({"age": cohort.ages, "residual": fit.residuals.to_numpy()}).dropna()
    count = np.clip(len(table) // BAND_VISITS, 2, AGE_BANDS)
    edges = np.unique(np.quantile(table["age"], np.linspace(0, 1, count + 1)[1:-1]))
    bands = table.groupby(np.searchsorted(edges, table["age"]))
    ages, ax = bands["age"].median(), style.one_axes(ax)
    quantiles = bands["residual"].quantile(ndtr(np.arange(-2, 3))).to_numpy().reshape(-1, 5).T
    for k, label in enumerate(["95%", "68%"]):
        ax.fill_between(ages, quantiles[k], quantiles[4 - k], **style.shade(k, label), linewidth=0)
    ax.plot(ages, quantiles[2], ".-", color=style.BLUE, label="Median")
    for value in range(-2, 3):
        style.reference_line(ax, value)
    ax.margins(y=0.2)
    style.title(ax, "By age")
    style.label_axes(ax, cohort.age_unit, "Standardised residual")
    style.legend(ax, loc="upper center", ncols=3, columnspacing=1, handlelength=1.2)
    return ax


def residual_autocorrelation(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """The correlation of a child's residuals some visits apart, with the 95% range of chance.

    Parameters
    ----------
    fit : Fit
        With its data.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        Save it with `.figure.savefig(path)`.

    Examples
    --------
    >>> ax = jg.plot.residual_autocorrelation(jg.datasets.two_site_fit())
    """
    child, values = fit.data.cohort.child, fit.residuals.to_numpy()
    child, values = child[np.isfinite(values)], values[np.isfinite(values)]
    values, rows = (values - values.mean()) / values.std(), []
    for lag in range(1, LAGS + 1):
        products = (values[lag:] * values[:-lag])[child[lag:] == child[:-lag]]
        if len(products) >= 10:
            rows.append((lag, products.mean(), 1.96 / np.sqrt(len(products))))
    lags, correlation, chance = np.reshape(rows, (-1, 3)).T
    ax = style.one_axes(ax)
    ax.bar(lags, 2 * chance, 1, -chance, color=style.LIGHT_GREY, alpha=0.5)
    ax.bar(lags, correlation, 0.4, color=style.BLUE)
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    reach = 1.15 * np.max([0.2, *np.abs(correlation), *chance])
    ax.set(xlabel="Visits apart", ylabel="Correlation", ylim=(-reach, reach))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    style.title(ax, "Autocorrelation")
    return ax

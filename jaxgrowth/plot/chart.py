"""One child on a growth chart."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

from jaxgrowth.analyses.prediction.arguments import populations_of
from jaxgrowth.analyses.prediction.forecast import forecast
from jaxgrowth.analyses.prediction.future import Future
from jaxgrowth.analyses.prediction.smooth import DRAWS, Grid
from jaxgrowth.analyses.prediction.units import UNITS, in_units
from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort
from jaxgrowth.data.names import score_in
from jaxgrowth.data.standards.children import sex_column
from jaxgrowth.data.standards.words import known_score
from jaxgrowth.errors import DataError
from jaxgrowth.inference.intervals.limits import normal_quantile
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.plot import style
from jaxgrowth.plot.children import one_child
from jaxgrowth.progress import report
from jaxgrowth.signatures import passed_on

CENTILES = {3: "3rd", 15: "15th", 50: "50th", 85: "85th", 97: "97th"}
SIZE = (7.2, 5.0)
AHEAD_DAYS, AHEAD_POINTS, PAST_POINTS = 183, 12, 60
_AXES = {
    "zlen": "Length or height (cm)",
    "zwei": "Weight (kg)",
    "zbmi": "BMI (kg/m²)",
    "zhc": "Head circumference (cm)",
    "zac": "Arm circumference (cm)",
}


def child_chart(
    fit: Estimate,
    history: Cohort,
    ages: Sequence[float] | np.ndarray | None = None,
    *,
    child: Any = None,
    level: float = 0.9,
    units: bool = True,
    sex: str | None = None,
    male: str | int | None = None,
    future: Future | None = None,
    spacing: float | None = None,
    extrapolate: bool = False,
    plug_in: bool = False,
    draws: int = DRAWS,
    nodes: int | None = None,
    device: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A child's visits over WHO's centiles, with its true course, likely errors and forecast.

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
    level : float
        The probability of each band.
    units : bool
        Whether to draw centimetres or kilograms, where the outcome is a score for age and the
        child's sex is known. Otherwise the chart is in z-scores.
    sex, male
        As in `in_units`.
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
    >>> ax = jg.plot.child_chart(fit, cohort.select(cohort.ages < 365), child=1)
    """
    options = passed_on(locals(), "fit", "history", "ages", "child", "units", "sex", "male", "ax")
    history, populations = one_child(history, child), populations_of(fit, draws)
    support, (first, last) = fit.support.to(history.age_unit), history.ages[[0, -1]]
    score = known_score(history.outcome) or ""
    units = bool(units and score in _AXES and (sex or sex_column(history)))

    def shown(at: Any, z: Any) -> np.ndarray:
        if not units:
            return np.asarray(z + 0 * at)
        table = pd.DataFrame({"id": history.ids.to_flat_index().repeat(len(at)), "age": at})
        return in_units(table.assign(value=z), history, sex=sex, male=male)[UNITS[score]].to_numpy()

    past = np.linspace(first, last, PAST_POINTS)
    grid = Grid(fit, history, np.union1d(past, history.ages), extrapolate, device)
    mean, variance, outlier = grid.moments(populations)
    mean, reach = grid.filled(mean), normal_quantile(level) * np.sqrt(grid.filled(variance))
    end = min(last + AHEAD_DAYS / DAYS_PER_UNIT[history.age_unit], support.high)
    if ages is None and end > last:
        ages = np.linspace(last + (end - last) / 100, end, AHEAD_POINTS)
    later = None
    if ages is not None and np.max(ages) > last + 1e-9:
        later = forecast(fit, history, ages, **options).dropna()

    ax, percent = style.one_axes(ax, SIZE), f"{100 * level:g}%"
    if score_in(history.outcome):
        oldest = max(last, first + support.gap, *(() if later is None else later["age"]))
        _centiles(ax, np.linspace(min(first, support.low), oldest, 200), shown)
    low, middle, high = (shown(grid.ages, z) for z in (mean - reach, mean, mean + reach))
    ax.fill_between(grid.ages, low, high, fc=style.GREEN, alpha=0.25, lw=0)
    ax.plot(grid.ages, middle, color=style.GREEN, label=f"True course, with its {percent} band")
    if later is not None and len(later):
        at = later["age"].to_numpy()
        low, middle, high = (shown(at, later[x].to_numpy()) for x in ("lower", "mean", "upper"))
        ax.fill_between(at, low, high, fc=style.BLUE, alpha=0.2, lw=0)
        single = (
            {"fmt": "o", "yerr": [middle - low, high - middle]} if len(at) == 1 else {"fmt": "--"}
        )
        ax.errorbar(
            at, middle, color=style.BLUE, label=f"Forecast, with its {percent} band", **single
        )
    ax.plot(
        history.ages,
        shown(history.ages, history.values),
        "o",
        color=style.BLACK,
        ms=4,
        label="Measured",
    )
    used, odd = grid.bound.cohort, outlier[~np.isnan(grid.visits.values)] > 0.5
    if odd.any():
        ring: dict[str, Any] = {"mfc": "none", "mec": style.VERMILION, "ms": 12, "mew": 1.8}
        ax.plot(
            used.ages[odd],
            shown(used.ages[odd], used.values[odd]),
            "o",
            label="Likely error",
            **ring,
        )
    style.title(ax, f"Child {history.ids[0]}")
    style.label_axes(ax, history.age_unit, history.outcome)
    if units:
        ax.set_ylabel(_AXES[score])
    style.legend(ax, loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=2)
    return ax


def write_charts(
    fit: Estimate, history: Cohort, path: Path, ages: Any, **options: Any
) -> dict[Any, str]:
    """A PDF with a page for each child, or one child's picture. Returns why some have none."""
    from matplotlib.backends.backend_pdf import PdfPages

    failures, each = {}, [(fit, history)]
    if fit.is_joint:
        each = [(fit.only(name), own) for name, own in history.each_outcome().items()]
    with PdfPages(path) if path.suffix.lower() == ".pdf" else nullcontext() as pages:
        for k, child in enumerate(history.ids):
            report(f"Charts: {k:,} of {history.n_children:,}")
            figure = Figure(figsize=(SIZE[0], SIZE[1] * len(each)), layout="constrained")
            try:
                for (own, seen), ax in zip(each, figure.subplots(len(each), squeeze=False).flat):
                    child_chart(own, seen, ages, child=child, ax=ax, **options)
            except DataError as error:
                failures[child] = str(error)
                continue
            if pages is None:
                figure.savefig(path, dpi=150)
            else:
                pages.savefig(figure)
    if len(failures) == history.n_children:
        raise DataError(f"There is no chart to draw. {failures[history.ids[0]]}")
    return failures


def _centiles(ax: Axes, ages: np.ndarray, shown: Any) -> None:
    ax.grid(False)
    for centile, name in CENTILES.items():
        curve, label = shown(ages, ndtri(centile / 100)), "WHO centiles" * (centile == 50)
        ax.plot(ages, curve, color=style.LIGHT_GREY, lw=1.4 if label else 0.8, label=label)
        for k in np.flatnonzero(np.isfinite(curve))[-1:]:
            ax.text(ages[k], curve[k], f" {name}", va="center", fontsize="small", color=style.GREY)
    ax.margins(x=0.06)

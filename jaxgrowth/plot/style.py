"""What the figures share: axes, colours, labels for ages, and users' text kept as text."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxgrowth.data.standards.words import months_per, outcome_in_words
from jaxgrowth.errors import JaxgrowthError

# Okabe and Ito's palette, which colour-blind readers can tell apart. Its yellow is too faint.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, BLACK = COLOURS
GREY, LIGHT_GREY = "#666666", "#BBBBBB"
DASHES = ("-", "--", "-.", ":")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
MAX_PANELS = 36
MAX_LABEL = 60

Panels = Axes | Sequence[Axes] | np.ndarray | None


def colour(k: int) -> str:
    """For the k-th series."""
    return COLOURS[k % len(COLOURS)]


def line(k: int) -> dict[str, Any]:
    """Colour and dashes for the k-th series, so that it can be told apart in grey too."""
    return {"color": colour(k), "linestyle": DASHES[k % len(DASHES)]}


def shade(k: int, label: str) -> dict[str, Any]:
    """For the k-th of some nested bands, from the widest."""
    return {"color": BLUE, "alpha": 0.18 + 0.12 * k, "label": label}


def plain(text: object) -> str:
    """A user's text as a label: never read as mathtext, and never hidden from a legend."""
    shown = "".join(c if c.isprintable() else " " for c in str(text))
    shown = shown if len(shown) <= MAX_LABEL else f"{shown[: MAX_LABEL - 1]}…"
    return " " * shown.startswith("_") + shown.replace("$", r"\$")


def new_figure(width: float, height: float) -> Figure:
    """A figure that `pyplot.show` and notebooks display. Sizes are in inches."""
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout="constrained")


def tidy(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#EEEEEE", linewidth=0.8)
    ax.set_axisbelow(True)
    return ax


def one_axes(ax: Axes | None = None, size: tuple[float, float] = (6.4, 4.0)) -> Axes:
    """The caller's axes, or new ones."""
    return tidy(new_figure(*size).add_subplot() if ax is None else ax)


def panels(
    count: int,
    axes: Panels = None,
    *,
    columns: int = 3,
    size: tuple[float, float] = (4.4, 3.6),
    share: bool = True,
) -> list[Axes]:
    """`count` of the caller's axes, or a new grid of them, each of `size`."""
    if axes is not None:
        given = list(np.ravel(np.asarray(axes, dtype=object)))
        if len(given) < count:
            raise JaxgrowthError(f"This figure needs {count} axes, but was given {len(given)}.")
        return [tidy(ax) for ax in given[:count]]
    if count > MAX_PANELS:
        raise JaxgrowthError(f"That makes {count:,} panels, and the limit is {MAX_PANELS}.")
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = new_figure(max(size[0] * columns, 6.4), size[1] * rows)
    made: list[Axes] = []
    for k in range(count):
        like = made[0] if made and share else None
        made.append(tidy(figure.add_subplot(rows, columns, k + 1, sharex=like, sharey=like)))
    return made


def figure_of(ax: Axes) -> Figure:
    """The whole figure that holds these axes."""
    return cast(Figure, ax.figure.figure)


class _Months(MaxNLocator):
    """Ticks at round months, on an axis whose unit is `per` months."""

    def __init__(self, per: float) -> None:
        super().__init__("auto", steps=[1, 2, 3, 6, 10])
        self.per = per

    def tick_values(self, vmin: float, vmax: float) -> Any:
        return np.asarray(super().tick_values(vmin * self.per, vmax * self.per)) / self.per


def label_age(ax: Axes, age_unit: str) -> None:
    """Label the x axis as age in months. What is drawn on it stays in the cohort's own unit."""
    ax.set_xlabel("Age (months)")
    ax.xaxis.set_major_locator(_Months(per := months_per(age_unit)))
    ax.xaxis.set_major_formatter(lambda age, _: f"{round(age * per, 6) + 0.0:g}")


def reference_line(ax: Axes, value: float) -> None:
    """A faint horizontal rule, as at zero or at a threshold."""
    ax.axhline(value, color=GREY, linewidth=0.8, linestyle=(0, (4, 3)), zorder=1.5)


def legend(ax: Axes, **options: Any) -> None:
    """In a fixed place, since matplotlib's search for the best one is slow on many lines."""
    ax.legend(**{"loc": "upper right", "fontsize": "small", "edgecolor": "none"} | options)


def label_outcome(ax: Axes, outcome: str, lead: str = "") -> None:
    """In words up the y axis, after any `lead` such as "Mean"."""
    words = outcome_in_words(outcome)
    first = words if words == outcome else words[0].upper() + words[1:]
    ax.set_ylabel(plain(f"{lead} {words}" if lead else first))


def label_axes(ax: Axes, age_unit: str, outcome: str, lead: str = "") -> None:
    """Age along the x axis, and the outcome up the y axis."""
    label_age(ax, age_unit)
    label_outcome(ax, outcome, lead)


def title(ax: Axes, name: str, detail: str = "") -> None:
    ax.set_title(", ".join(plain(part) for part in (name, detail) if part), fontsize="medium")

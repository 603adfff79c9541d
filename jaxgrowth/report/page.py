"""Sections of text, tables and figures, as one HTML page that needs no other file.

All text is escaped, and the page forbids scripts and outside resources.
"""

import base64
import io
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import jinja2
import pandas as pd

from jaxgrowth import __version__
from jaxgrowth.files import PathLike, atomic_output
from jaxgrowth.inference.results.summary import Part, formatted

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

DOTS_PER_INCH = 130
WIDTHS = (20, 30, 40, 50, 60, 70, 80, 90, 100, 110, 120, 130, 999)  # in characters


class Table(NamedTuple):
    """Made by `table`."""

    header: list[str]
    rows: list[list[str]]
    numeric: list[bool]
    caption: str

    @property
    def width(self) -> int:
        """The first of `WIDTHS` that it fits in. Where there is less room, rows become cards."""
        needed = 0
        for name, is_number, cells in zip(self.header, self.numeric, zip(*self.rows)):
            longest = max(map(len, cells))
            word = max((len(x) for cell in cells for x in cell.split()), default=0)
            # Text may wrap, but not into a ribbon.
            own = longest if is_number else min(longest, max(min(word, 24), longest // 3, 12))
            needed += 2 + max([own, *map(len, name.split())])
        return next((width for width in WIDTHS if needed <= width), WIDTHS[-1])


class Picture(NamedTuple):
    """Made by `picture`."""

    png: str
    caption: str


class Code(NamedTuple):
    """Text in a fixed-width font, such as an equation."""

    text: str


class Alert(NamedTuple):
    """Text that a reader must not miss."""

    text: str


class Bullets(NamedTuple):
    items: Sequence[str]


Item = str | Table | Picture | Code | Alert | Bullets


class Section(NamedTuple):
    """A heading, and what is under it. A plain string is a paragraph."""

    title: str
    items: Sequence[Item]


def table(frame: pd.DataFrame, caption: str = "", *, index: bool = True) -> Table:
    """A DataFrame, with its numbers rounded for reading. A column named `p` holds p-values."""
    if index:
        names = [name or " " * (k + 1) for k, name in enumerate(frame.index.names)]
        frame = frame.reset_index(names=names, allow_duplicates=True)
    columns = [frame.iloc[:, k] for k in range(frame.shape[1])]
    numeric = [column.dtype.kind in "iuf" for column in columns]
    rows = [list(row) for row in zip(*map(_cells, columns))]
    return Table([str(name).strip() for name in frame.columns], rows, numeric, caption)


def part_items(part: Part) -> list[Item]:
    return [table(part.shown, part.title, index=False), *[part.note] * bool(part.note)]


def _cells(column: pd.Series) -> list[str]:
    if column.dtype.kind == "f":
        return formatted(column.astype(float).to_frame()).iloc[:, 0].tolist()
    shown = {"b": lambda v: "yes" if v else "no", "i": "{:,}".format, "u": "{:,}".format}
    text = shown.get(column.dtype.kind, str)
    return ["" if gap else text(value) for value, gap in zip(column, column.isna())]


def picture(drawn: "Figure | Axes", caption: str) -> Picture:
    """A figure, or the one that holds some axes. It is rendered now, and closed."""
    from matplotlib import pyplot
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    figure = drawn.figure.figure
    image = io.BytesIO()
    figure.set_dpi(DOTS_PER_INCH)
    FigureCanvasAgg(figure).print_png(image)  # `savefig` would draw it twice
    pyplot.close(figure)
    return Picture(base64.b64encode(image.getvalue()).decode(), caption)


def render(title: str, sections: Iterable[Section], *, subtitle: str = "") -> str:
    """The page's HTML."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxgrowth.report", ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda item: type(item).__name__
    template = environment.get_template("page.html")
    return template.render(
        title=title, subtitle=subtitle, sections=list(sections), version=__version__, widths=WIDTHS
    )


def write_page(
    path: PathLike,
    title: str,
    sections: Iterable[Section],
    *,
    subtitle: str = "",
    inputs: Iterable[PathLike | None] = (),
) -> None:
    """Write the page atomically, and never over one of `inputs`."""
    with atomic_output(path, inputs) as partial:
        partial.write_text(render(title, sections, subtitle=subtitle), encoding="utf-8")

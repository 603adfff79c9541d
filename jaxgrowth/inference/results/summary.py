"""A result in words and figures, for a terminal or a notebook."""

import html
import textwrap
from typing import Any

import numpy as np
import pandas as pd

ADVICE = (
    "Do not use these estimates. Try fewer random effects, independent ones or a lower degree, and "
    "look for gross outliers with `jaxgrowth check`."
)


class Summary(str):
    """The summary's text, with its parts for other displays."""

    heading: str
    lines: list[str]
    table: pd.DataFrame
    remarks: list[str]

    @classmethod
    def of(cls, title: str, lines: list[str], table: pd.DataFrame, remarks: list[str]) -> "Summary":
        above = [textwrap.fill(line, 96, subsequent_indent="  ") for line in [title, *lines]]
        below = [textwrap.fill(line, 96, subsequent_indent="  ") for line in remarks]
        summary = cls("\n".join([*above, "", formatted(table).to_string(), "", *below]).rstrip())
        summary.heading, summary.lines = title, lines
        summary.table, summary.remarks = table, remarks
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        above, below = ("<br>".join(map(html.escape, part)) for part in (self.lines, self.remarks))
        table = formatted(self.table).to_html(border=0)
        heading = f"<strong>{html.escape(self.heading)}</strong>"
        return f"<p>{heading}<br>{above}</p>{table}<p>{below}</p>"


class Shown:
    """A result whose `summary` shows as text in a terminal, and as a table in a notebook."""

    def _shown(self: Any) -> Summary:
        return self.summary()

    def __repr__(self) -> str:
        return str(self._shown())

    def _repr_html_(self) -> str:
        return self._shown()._repr_html_()


def formatted(table: pd.DataFrame) -> pd.DataFrame:
    """Numbers as text, with as many digits as a reader needs."""

    def number(value: float) -> str:
        plain = value == 0 or 1e-3 <= abs(value) < 1e6
        digits = max(3, 2 - int(np.floor(np.log10(abs(value) or 1)))) if plain else 0
        return "" if np.isnan(value) else f"{value:.{digits}f}" if plain else f"{value:.3g}"

    def probability(value: float) -> str:
        return "" if np.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"

    def text(column: pd.Series) -> pd.Series:
        if column.dtype.kind == "f":
            return column.map(probability if column.name == "p" else number)
        return column.map("{:,}".format if column.dtype.kind == "i" else str)

    return pd.DataFrame({name: text(column) for name, column in table.items()})

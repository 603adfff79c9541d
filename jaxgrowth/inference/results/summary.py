"""A result in words and figures, for a terminal or a notebook."""

import html
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

ADVICE = (
    "Do not use these estimates. Try fewer random effects, independent ones or a lower degree, and "
    "look for gross outliers with `jaxgrowth check`."
)


class Part(NamedTuple):
    """One table of results."""

    title: str
    shown: pd.DataFrame
    """As text for a reader, with no index."""
    numbers: pd.DataFrame
    note: str = ""


class Summary(str):
    """The summary's text, with its parts for other displays."""

    heading: str
    lead: list[str]
    parts: list[Part]
    """Results, which come ahead of the `lines` and the `table`."""
    lines: list[str]
    table: pd.DataFrame
    glosses: dict[str, str]
    """What each of the table's rows means."""
    remarks: list[str]

    @classmethod
    def of(
        cls,
        title: str,
        lines: list[str],
        table: pd.DataFrame,
        remarks: list[str],
        *,
        lead: Sequence[str] = (),
        parts: Iterable[Part] = (),
        glosses: Mapping[str, str] | None = None,
    ) -> "Summary":
        parts, glosses = list(parts), dict(glosses or {})
        blocks = [_filled([title, *lead, *lines * (not parts)])]
        for part in parts:
            rows = part.shown.to_string(index=False)
            blocks.append("\n".join([_filled([part.title]), rows, _filled([part.note])]).rstrip())
        blocks += [_filled(lines)] * bool(parts)
        blocks += [formatted(table).to_string()] * bool(len(table.columns))
        blocks += [_filled(_key(glosses)), _filled(remarks)]
        summary = cls("\n\n".join(filter(None, blocks)))
        summary.heading, summary.lead, summary.parts, summary.lines = (
            title,
            list(lead),
            parts,
            lines,
        )
        summary.table, summary.glosses, summary.remarks = table, glosses, remarks
        return summary

    @property
    def glossed(self) -> pd.DataFrame:
        """The table, with a column for the glosses if there are any."""
        return self.table.assign(meaning=self.glosses) if self.glosses else self.table

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        def paragraph(lines: Iterable[str]) -> str:
            return f"<p>{'<br>'.join(map(html.escape, lines))}</p>"

        blocks = [f"<p><strong>{html.escape(self.heading)}</strong></p>", paragraph(self.lead)]
        for title, shown, _, note in self.parts:
            blocks += [paragraph([title]), shown.to_html(border=0, index=False), paragraph([note])]
        table = formatted(self.glossed).to_html(border=0) if len(self.table.columns) else ""
        return "".join([*blocks, paragraph(self.lines), table, paragraph(self.remarks)])


def _filled(lines: Iterable[str]) -> str:
    return "\n".join(textwrap.fill(line, 96, subsequent_indent="  ") for line in lines)


def _key(glosses: Mapping[str, str]) -> Iterator[str]:
    """Rows that run together with one gloss, as a spline's do, share a line."""
    for gloss, run in groupby(glosses, glosses.__getitem__):
        first, *rest = run
        yield f"{first}{f' and the next {len(rest)}' * bool(rest)}: {gloss}"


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
            return column.map(
                probability if re.fullmatch(r"(\w+_)?p", str(column.name)) else number
            )
        return column.map("{:,}".format if column.dtype.kind == "i" else str)

    return pd.DataFrame({name: text(column) for name, column in table.items()})


def with_limits(
    table: pd.DataFrame,
    columns: Sequence[str] = ("estimate", "lower", "upper"),
    *,
    digits: int = 2,
    percent: bool = False,
) -> pd.Series:
    """Text such as "0.20 (0.11 to 0.29)", from the `columns` of an estimate and its limits."""

    def text(estimate: float, lower: float, upper: float) -> str:
        value, low, high = (
            f"{x * 100:z.1f}" if percent else f"{x:z.{digits}f}" for x in (estimate, lower, upper)
        )
        limits = f"{low} to {high}" if np.isfinite(upper) else f"{low} or more"
        shown = value + "%" * percent + f" ({limits})" * (not np.isnan(lower))
        return "" if np.isnan(estimate) else shown

    return pd.Series(
        [text(*row) for row in table[list(columns)].to_numpy(float)], table.index, object
    )


def widened(long: pd.DataFrame, headers: str, cells: str) -> pd.DataFrame:
    """A column of `cells` for each of the `headers`, with everything in the order that it came."""
    keys = long.drop(columns=[headers, cells]).astype(str)
    row = (
        keys.groupby(list(keys) or np.zeros(len(keys)), sort=False, dropna=False)
        .ngroup()
        .to_numpy()
    )
    first = np.unique(row, return_index=True)[1]
    column, names = pd.factorize(long[headers])
    table = np.full((len(first), len(names)), "", object)
    table[row, column] = long[cells]
    return pd.concat(
        [keys.iloc[first].reset_index(drop=True), pd.DataFrame(table, columns=names)], axis=1
    )

"""A fit in words and figures."""

import html
import textwrap
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxgrowth.errors import listing
from jaxgrowth.models.sde import SDE
from jaxgrowth.models.specification import Specification

if TYPE_CHECKING:
    from jaxgrowth.inference.result import Fit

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
        summary.heading, summary.lines, summary.table, summary.remarks = (
            title,
            lines,
            table,
            remarks,
        )
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        above, below = ("<br>".join(map(html.escape, part)) for part in (self.lines, self.remarks))
        table = formatted(self.table).to_html(border=0)
        return (
            f"<p><strong>{html.escape(self.heading)}</strong><br>{above}</p>{table}<p>{below}</p>"
        )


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


def model_in_words(spec: Specification) -> list[str]:
    """What was assumed, a sentence at a time."""
    model, structure = spec.model, spec.structure
    unit = "years" if model.time_scale == 365.25 else f"units of {model.time_scale:g} days"
    lines = [f"{model.equation()}; t is age in {unit}."]
    first = f"The first visit is {model.first_visit_rule.words}"
    if not isinstance(model, SDE):
        return [*lines, f"{first}."]
    random = [structure.names[p] for p in structure.shown if structure.names[p] != "start"]
    kind = "" if len(random) < 2 else "correlated " if model.correlated else "independent "
    effects = f"{kind}random effects on {listing(random, 20)}" if random else "no random effects"
    covariates = "".join(f"; {name} ~ {formula}" for name, formula in model.covariates.items())
    inputs = f"; inputs ~ {model.inputs}" if model.inputs else ""
    start = f", from a random start at {spec.entry_day:.4g} days"
    error = "with" if model.measurement_error else "without"
    return [
        *lines,
        f"{effects[0].upper()}{effects[1:]}{covariates}{inputs}.",
        f"{first}{start * spec.layout.has_start}; {error} measurement error.",
    ]


def summarise(fit: "Fit", level: float, sandwich: bool) -> Summary:
    spec = fit.spec
    method = "REML" if fit.reml else "maximum likelihood"
    if spec.layout.n_nonlinear:
        exact = fit.integration == "quadrature"
        method += f", {fit.nodes}-node quadrature" if exact else ", Laplace approximation"
    status = "converged" if fit.converged else "DID NOT CONVERGE"
    status += ", on the boundary" * fit.on_boundary
    title = f"{fit.model.describe()} for {spec.outcome} ({method}): {status}"
    ages = f"{spec.age_range[0]:g} to {spec.age_range[1]:g} {spec.age_unit}"
    lines = [
        *model_in_words(spec),
        f"{fit.n_children:,} children, {fit.n_visits:,} visits, ages {ages}.",
        f"Log-likelihood {fit.loglik:.3f}, AIC {fit.aic:.1f}, BIC {fit.bic:.1f}.",
    ]
    if fit.failure:
        remarks = [f"It did not converge: {fit.failure}. {ADVICE}"]
    else:
        remarks = [
            f"{100 * level:g}% intervals; {'sandwich' if sandwich else 'model-based'} errors."
        ]
        if not np.isnan(fit.half_life):
            limits = fit.half_life_interval(level, sandwich=sandwich)
            remarks.append(half_life_in_words(spec, fit.half_life, *limits))
    if fit.boundary:
        remarks.append(
            f"On the boundary: {listing(fit.boundary)}. The fit is valid, but the usual errors and "
            "tests do not hold for these."
        )
    remarks += fit.notes
    remarks += [f"Left out {count:,} rows: {why}." for why, count in fit.sample.left_out.items()]
    return Summary.of(title, lines, fit.table(level, sandwich=sandwich), remarks)


def half_life_in_words(spec: Specification, days: float, lower: float, upper: float) -> str:
    varies = any(term.parameter == 0 and term.column for term in spec.structure.terms)
    where = " at the mean covariates" * varies
    if np.isinf(days):
        least = f" The half-life is over {lower:.0f} days." if np.isfinite(lower) else ""
        return f"A typical child{where} does not revert.{least}"
    limits = f"{lower:.1f} to {upper:.1f}" if np.isfinite(upper) else f"{lower:.1f} or more"
    target = (
        "its own level, not the population's, so this is not the time that it takes to catch up"
        if spec.layout.random_linear
        else "the population's path, since this model gives no child a level of its own"
    )
    return (
        f"Half-life of a deviation{where}: {days:.1f} days ({limits}). A child reverts to {target}."
    )

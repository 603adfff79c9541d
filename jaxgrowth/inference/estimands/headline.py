"""The results that a reader wants first, in the outcome's units and at ages in months.

They hold nothing that was observed, so that a saved fit can keep them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.data.names import score_in
from jaxgrowth.data.standards import words
from jaxgrowth.engine.blocks import evenly
from jaxgrowth.errors import JaxgrowthError, listing, require_number
from jaxgrowth.inference.estimands import tables
from jaxgrowth.inference.estimands.numbers import checked_numbers
from jaxgrowth.inference.estimands.profiles import Basis
from jaxgrowth.inference.estimands.tables import Query
from jaxgrowth.inference.estimands.visits import trait_columns
from jaxgrowth.inference.results.summary import (
    Part,
    Shown,
    Summary,
    formatted,
    widened,
    with_limits,
)
from jaxgrowth.inference.results.support import Support

MONTHS = np.array([0, 3, 6, 12, 18, *range(24, 241, 12)])
MOST_AGES, MOST_LEVELS = 5, 12
RARE = 0.01
_TAKEN = ("age", "months", "mean", "se", "lower", "upper", "estimate", "prevalence")


@dataclass(frozen=True, eq=False, repr=False)
class Headline(Shown):
    """What `Fit.results` returns. `results["means"]` gives one table's numbers."""

    tables: tuple[tuple[str, Part], ...] = ()
    remarks: tuple[str, ...] = ()

    def parts(self) -> dict[str, Part]:
        """Those that apply, of "means", "differences" and "recovery".

        A joint fit has "response", and then each of those for each outcome, as in "means_zlen".
        """
        return dict(self.tables)

    def __getitem__(self, name: str) -> pd.DataFrame:
        return self.parts()[name].numbers

    def summary(self) -> Summary:
        lead, parts = self.remarks, self.parts().values()
        return Summary.of("Results", [], pd.DataFrame(), [], lead=lead, parts=parts)

    def record(self) -> list:
        """In plain lists, which keep their order in any file."""

        def plain(frame: pd.DataFrame) -> list:
            return [[name, column.tolist()] for name, column in frame.items()]

        parts = [[k, x.title, plain(x.shown), plain(x.numbers), x.note] for k, x in self.tables]
        return [parts, self.remarks]

    @classmethod
    def from_record(cls, record: Any) -> "Headline":
        if not record:
            return cls((), ("For results by age, load this with its cohort.",))

        def part(title: str, shown: Any, numbers: Any, note: str) -> Part:
            return Part(title, pd.DataFrame(dict(shown)), pd.DataFrame(dict(numbers)), note)

        return cls(tuple((name, part(*rest)) for name, *rest in record[0]), record[1])


def headline(basis: Basis, ages: Any, level: float, threshold: float) -> Headline:
    spec, threshold = basis.spec, require_number("threshold", threshold)
    grid = usual_ages(basis.support) if ages is None else checked_numbers(ages, "ages")
    pooled = Query(basis, basis.groups(None, (), {}), {}, require_number("level", level, 0, 1))
    pooled.require_answers(grid)
    if spec.is_joint:
        each = {name: headline(basis.only(name), ages, level, threshold) for name in spec.outcomes}
        own = ((f"{k}_{name}", part) for name, found in each.items() for k, part in found.tables)
        return Headline((("response", _response(pooled)), *own), each[spec.outcomes[0]].remarks)
    traits = [x for x in _covariates(basis) if x in trait_columns(spec) and x not in _TAKEN]
    by = [x for x in traits if 0 < len(tables.levels_of(basis, x)) <= MOST_LEVELS][:1]
    means = _means(pooled._replace(groups=basis.groups(by, (), {})), grid, threshold)
    parts, (differences, skipped) = {"means": means}, _differences(pooled, grid)
    if differences:
        parts["differences"] = differences
    if score_in(spec.outcome) and len(grid) > 1:
        parts["recovery"] = _recovery(pooled, grid, threshold)
    remarks = [f"Brackets hold {100 * level:g}% intervals."]
    remarks += [f"For differences by {listing(skipped)}, use contrast."] * bool(skipped)
    return Headline(tuple(parts.items()), tuple(remarks))


def usual_ages(support: Support) -> np.ndarray:
    """A few round months that span the supported ages."""
    per, monthly = words.months_per(support.unit), support.round_ages()
    ages = MONTHS[~support.lacks(MONTHS / per)] / per
    if len(ages) < 2:
        ages = monthly
    reach = (support.high - support.low) / 10
    ages = np.r_[monthly[:1][monthly[:1] < ages[0] - reach], ages]
    ages = np.r_[ages, monthly[-1:][monthly[-1:] > ages[-1] + 2 * reach]]
    return np.append(evenly(ages[:-1], MOST_AGES - 1), ages[-1])


def usual_start(support: Support) -> float:
    """The usual age, other than the last, that is nearest six months."""
    ages = usual_ages(support)[:-1] if support.high > support.low else np.array([support.low])
    return float(ages[np.abs(ages * words.months_per(support.unit) - 6).argmin()])


def _response(query: Query) -> Part:
    """To a fall of 1, up to a year later."""
    support, start = query.basis.support, usual_start(query.basis.support)
    ages = start + np.array([1, 3, 6, 12]) / words.months_per(support.unit)
    ages = ages[ages <= support.high] if ages[0] <= support.high else np.array([support.high])
    table = tables.responses(query, start, ages, -1.0)
    long = pd.DataFrame({"a fall in": table["cause"], "months": _months(query, table["age"])})
    text = with_limits(table, digits=_digits(table["se"]))
    shown = widened(long.assign(outcome=table["outcome"], text=text), "outcome", "text")
    title = f"What a true fall of 1 at {_months(query, [start])[0]} months does to each outcome"
    return Part(title, shown, table, "This shows what leads what in time, which need not be cause.")


def _covariates(basis: Basis) -> list[str]:
    """In the order that the model names them, since the first is likely the one of interest."""
    encodings = basis.spec.encodings.values()
    named = (name for encoding in encodings for reads in encoding.reads for name in reads)
    return [name for name in dict.fromkeys(named) if name in basis.columns]


def _months(query: Query, ages: Any) -> list[str]:
    return [words.months(age, query.basis.spec.age_unit) for age in ages]


def _digits(se: pd.Series) -> int:
    """Two decimals, or as many as show an interval's width."""
    typical = se[se > 0].median()
    return int(np.clip(-np.floor(np.log10(typical * 4)), 2, 8)) if np.isfinite(typical) else 2


def _means(query: Query, ages: np.ndarray, threshold: float) -> Part:
    outcome, keys = query.basis.spec.outcome, list(query.groups.keys)
    table = tables.means(query, ages).astype(dict.fromkeys(keys, str))
    shown = table[keys].assign(months=_months(query, table["age"]))
    shown["mean"] = with_limits(table, ["mean", "lower", "upper"], digits=_digits(table["se"]))
    title = f"Mean {words.outcome_in_words(outcome)}"
    if score_in(outcome):
        below = tables.implied_prevalence(query, ages, threshold)
        title += f", and prevalence of {words.low_in_words(outcome, threshold)}"
        shown["prevalence"] = with_limits(below, percent=True)
        table["prevalence"] = below["estimate"]
        table = table.join(below[["lower", "upper"]].add_prefix("prevalence_"))
    unadjusted = bool(keys) and len(query.basis.columns) > 1
    return Part(title, shown, table, "Each group keeps its own other covariates." * unadjusted)


def _differences(query: Query, ages: np.ndarray) -> tuple[Part | None, list[str]]:
    """Also the covariates that are left out."""
    found, skipped = [], []
    for column in _covariates(query.basis):
        try:
            if (count := len(tables.levels_of(query.basis, column))) > MOST_LEVELS:
                raise JaxgrowthError("too many levels")
            found.append(
                _of_covariate(query, column, np.unique(ages[[0, -1]]) if count > 4 else ages)
            )
        except JaxgrowthError:  # as where more of a quantity is beyond a spline's bounds
            skipped.append(column)
    if not (found := [table for table in found if len(table)]):
        return None, skipped
    table = pd.concat(found, ignore_index=True)
    text = (with_limits(own, digits=_digits(own["se"])) for own in found)
    shown = table[["comparison", "months"]].assign(difference=np.concatenate(list(text)))
    title = f"Differences in mean {words.outcome_in_words(query.basis.spec.outcome)}"
    title += ", with the other covariates held" * (len(query.basis.columns) > 1)
    note = "A span of months is the difference in change over it." * bool(table["since"].count())
    return Part(
        title, shown.join(formatted(table[["p"]])), table.drop(columns="months"), note
    ), skipped


def _of_covariate(query: Query, column: str, ages: np.ndarray) -> pd.DataFrame:
    """A constant effect has one row for all ages, and no effect has none."""
    more = 1.0 if tables.levels_of(query.basis, column) else _step(query.basis.data.column(column))
    table = tables.differences(query, column, ages, more=more).assign(since=np.nan)
    reference, table["months"] = table.attrs.pop("reference"), _months(query, table["age"])
    if len(ages) > 1:
        change = tables.differences(query, column, ages[-1:], ages[0], more=more)
        if (change["se"] < 1e-6 * table["se"].max()).all():
            table = table.groupby("level", sort=False).head(1).assign(months="all", age=np.nan)
        else:
            change = change.assign(since=ages[0], months=" to ".join(_months(query, ages[[0, -1]])))
            table = pd.concat([table, change], ignore_index=True)
            table = table.iloc[np.argsort(pd.factorize(table["level"])[0], kind="stable")]
    names = [
        f"{column}: " + (f"{more:g} more" if reference is None else f"{x} less {reference}")
        for x in table["level"]
    ]
    table = table.assign(comparison=names)[table["se"] > 1e-9 * table["estimate"].abs()]
    return table[["comparison", "months", "since", "age", "estimate", "se", "lower", "upper", "p"]]


def _step(quantity: pd.Series) -> float:
    """One unit, or a power of ten where one unit is too much or too little to be of interest."""
    sd = float(quantity.astype(float).std())
    return 10.0 ** np.floor(np.log10(sd)) if 0 < sd < 0.3 or sd > 30 else 1.0


def _recovery(query: Query, ages: np.ndarray, threshold: float) -> Part:
    """From the age nearest six months, to the next age and the last."""
    basis = query.basis
    k = int(np.abs(ages[:-1] * words.months_per(basis.spec.age_unit) - 6).argmin())
    z, end = np.reshape(
        np.meshgrid([threshold - 1, threshold], np.unique(ages[[k + 1, -1]]), indexing="ij"),
        (2, -1),
    )
    table = tables.recovery(query, ages[k] + 0 * z, z, end, threshold)
    shown = {"measured": [f"{x:g}" for x in z], "months": _months(query, end)}
    shown["expected"] = with_limits(table, ["expected", "lower", "upper"]).tolist()
    chance = with_limits(table, ["p_above", "p_above_lower", "p_above_upper"], percent=True)
    shown[f"chance of {threshold:g} or more"] = chance.tolist()
    title = f"Recovery of children measured low at {_months(query, ages[k : k + 1])[0]} months"
    note = "This includes their regression to the mean."
    if (np.diff(table["expected"].to_numpy().reshape(2, -1), axis=0) < 0).any():
        note += " The lower value is more often an error, and so foretells less."
    if tables.implied_prevalence(query, ages[k : k + 1], threshold)["estimate"][0] < RARE:
        note += " Hardly any of these children are so low, so it rests on the model's tails."
    return Part(title, pd.DataFrame(shown), table, note)

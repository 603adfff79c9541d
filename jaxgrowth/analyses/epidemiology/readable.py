"""The figures of episodes as tables for a reader."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxgrowth.analyses.epidemiology.figures import COLUMNS, NOT_SHARES, RECOVERY_BY
from jaxgrowth.data.standards.words import months
from jaxgrowth.inference.results.summary import Part, widened, with_limits


class _Layout(NamedTuple):
    title: str
    headers: dict[str, str]
    """By measure."""
    counts: dict[str, str]
    """The headers of the first measure's `events` and `of`."""


_LAYOUTS = {
    "children": _Layout(
        "Children",
        {name: name for name in ("episodes per child", "low at first visit", "ever low")},
        {"of": "children", "events": "episodes"},
    ),
    "incidence": _Layout(
        "Onsets for each child-year at risk, and the share of children seen low so far",
        {
            "incidence": "incidence",
            "relapse incidence": "of relapse",
            "cumulative incidence": "so far",
        },
        {"events": "onsets", "of": "child-years"},
    ),
    "duration": _Layout(
        "Duration, and the share recovered, by age at onset",
        {"median duration": "median days"}
        | {f"recovered within {days} days": f"in {days} days" for days in RECOVERY_BY},
        {"of": "episodes"},
    ),
    "overlap": _Layout(
        "Low in both scores",
        {
            "low in both at a visit": "at a visit",
            "low in both at onset": "at an episode's onset",
            "ever low in each": "in each at some time",
        },
        {},
    ),
}


def readable(figures: pd.DataFrame, unit: str, gap_days: float) -> dict[str, Part]:
    """Recovery in much less than the usual gap between visits cannot be seen, and is not shown."""
    unseen = [f"recovered within {days} days" for days in RECOVERY_BY if days < 0.9 * gap_days]
    bands = zip(figures["age_from"], figures["age_to"])
    ages = ["all" if np.isnan(a) else f"{months(a, unit)} to {months(b, unit)}" for a, b in bands]
    keys = figures[[name for name in figures if name not in COLUMNS]].assign(months=ages)
    measure, text = figures["measure"], with_limits(figures, percent=True)
    text = text.mask(measure.isin(NOT_SHARES), with_limits(figures))
    text = text.mask(measure == "median duration", with_limits(figures, digits=0))
    parts = {}
    for name, (title, headers, counts) in _LAYOUTS.items():
        if not (rows := measure.isin(headers)).any():
            continue
        first = measure == next(iter(headers))
        cells = [(first, label, figures[x].map("{:,.0f}".format)) for x, label in counts.items()]
        cells += [(measure == x, label, text) for x, label in headers.items() if x not in unseen]
        long = pd.concat(
            keys[own].assign(**{"~header": label, "~cell": x[own]}) for own, label, x in cells
        )
        shown = widened(long.drop(columns=["months"] * (name == "children")), "~header", "~cell")
        parts[name] = Part(title, shown, figures[rows].reset_index(drop=True))
    return parts

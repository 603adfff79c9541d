"""The velocity analysis as one HTML page. It names no child."""

from collections.abc import Mapping
from dataclasses import asdict

import pandas as pd

from jaxgrowth.analyses.velocity.cohorts import VelocityComparison
from jaxgrowth.analyses.velocity.metrics import METRICS
from jaxgrowth.analyses.velocity.options import Density
from jaxgrowth.analyses.velocity.tables import TITLES, VelocityTables
from jaxgrowth.data.standards.words import outcome_in_words
from jaxgrowth.files import PathLike, check_output
from jaxgrowth.plot import velocity as plot
from jaxgrowth.report import page

_MEANINGS = {
    "delta": "the last value less the first",
    "conditional_delta": "the last value less what the first predicts",
    "fixed_slope": "the slope of the child's own least-squares line",
    "random_slope": "the child's predicted slope in a mixed model, less the mean slope",
    "crs": "the same, in a model that also lets the slope depend on the baseline",
}


def write_velocity_report(
    tables: VelocityTables | VelocityComparison, path: PathLike, *, density: Density | None = None
) -> None:
    """Write the velocity tables and their figures as one self-contained HTML page.

    It holds no ids, but its figures show children's points.

    Parameters
    ----------
    tables : VelocityTables or VelocityComparison
        What `velocity_tables` or `compare_velocity` returned.
    path : path
        The file to write, which may not be one that the cohort was read from.
    density : int or "all", optional
        Which of the tables' densities the figures show. The default is the last.

    Examples
    --------
    >>> cohort = jg.datasets.length_for_age(200)
    >>> tables = jg.velocity_tables(cohort, start=0, end=365.25, densities=["all"])
    >>> jg.write_velocity_report(tables, "velocity.html")
    """
    each = tables.cohorts if isinstance(tables, VelocityComparison) else {"": tables}
    selection = next(iter(each.values())).selection
    cohort, options = selection.cohort, selection.options
    check_output(path, tables.sources)
    subtitle = (
        f"{outcome_in_words(cohort.outcome)} from {options.start:g} to {options.end:g} "
        f"{cohort.age_unit}, in {sum(len(own.events) for own in each.values()):,} children"
    )
    sections = _sections(tables, each, density)
    page.write_page(path, "Growth velocity", sections, subtitle=subtitle, inputs=tables.sources)


def _sections(
    tables: VelocityTables | VelocityComparison,
    each: Mapping[str, VelocityTables],
    density: Density | None,
) -> list[page.Section]:
    readable, first = tables.readable(), next(iter(each.values()))
    items: dict[str, list[page.Item]] = {
        name: [_table(readable[title])] for name, title in TITLES.items() if title in readable
    }
    settings = ", ".join(f"{k} = {v}" for k, v in asdict(first.selection.options).items())
    leads = {
        "agreement": "Pearson's r, Cohen's kappa, and the % of children whom only one metric calls "
        "slow, with the p-values of the first two.",
        "association": f"The event is {first.event}.",
        "models": "Fitted by maximum likelihood. BIC counts children.",
    }
    for name, lead in leads.items():
        items[name].insert(0, lead)
    for label, own in each.items():
        for name, figures in _figures(
            own, own.at(density).density, f"{label}. " * bool(label)
        ).items():
            items[name] += figures
    metrics = [f"{METRICS[metric]} ({metric}): {text}." for metric, text in _MEANINGS.items()]
    introduction: list[page.Item] = [
        page.Bullets(metrics),
        "The density is the number of visits used of each child. The methods are those of Leung "
        "and colleagues, American Journal of Human Biology, 2017.",
        page.Code(settings),
    ]
    return [
        page.Section("The metrics", introduction),
        page.Section("Notes", [page.Bullets(tables.notes)]),
        *(page.Section(TITLES[name], content) for name, content in items.items()),
    ]


def _table(text: pd.DataFrame) -> page.Table:
    numeric = [False] * text.index.nlevels + [name != "note" for name in text.columns]
    return page.table(text)._replace(numeric=numeric)


def _figures(tables: VelocityTables, density: Density, lead: str) -> dict[str, list[page.Item]]:
    """By the table that they follow. Each caption begins with `lead`."""
    rows = tables.association.loc[density]
    roc: list[page.Item] = [page.Alert(f"{lead}Note: {n}.") for n in rows["note"].unique() if n]
    if metrics := list(rows["c_statistic"].dropna().index):
        curves = plot.velocity_roc(tables, metrics, density=density)
        roc.append(page.picture(curves, f"{lead}ROC curves at density {density}."))
    mean = page.picture(
        plot.mean_trajectory(tables),
        f"{lead}The slopes assume that the mean is a straight line over the interval.",
    )
    tilt = page.picture(
        plot.velocity_against_baseline(tables, density=density),
        f"{lead}At density {density}. A downward tilt is regression to the mean.",
    )
    pair = page.picture(
        plot.velocity_trajectories(tables, density=density),
        f"{lead}Two children whose own slopes are alike. Given its baseline, a child who began "
        "low is usually expected to gain more, so the same change is slower growth.",
    )
    return {"mean_slope": [mean], "baseline_p": [tilt, pair], "association": roc}

"""The velocity analysis as one HTML page. It names no child."""

from dataclasses import asdict

import pandas as pd

from jaxgrowth.analyses.velocity.metrics import METRICS
from jaxgrowth.analyses.velocity.options import Density
from jaxgrowth.analyses.velocity.tables import TITLES, VelocityTables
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
    tables: VelocityTables, path: PathLike, *, density: Density | None = None
) -> None:
    """Write the tables, and the figures at one `density`, by default the last."""
    cohort, options = tables.selection.cohort, tables.selection.options
    check_output(path, cohort.sources)
    subtitle = (
        f"{cohort.outcome} from {options.start:g} to {options.end:g} {cohort.age_unit}, "
        f"in {len(tables.events):,} children"
    )
    sections = _sections(tables, tables.at(density).density)
    page.write_page(path, "Growth velocity", sections, subtitle=subtitle, inputs=cohort.sources)


def _sections(tables: VelocityTables, density: Density) -> list[page.Section]:
    readable = tables.readable()
    shown = {name: _table(readable[title]) for name, title in TITLES.items()}
    settings = ", ".join(f"{k} = {v}" for k, v in asdict(tables.selection.options).items())
    items: dict[str, list[page.Item]] = {
        "description": [shown["description"]],
        "mean_slope": [
            shown["mean_slope"],
            page.picture(
                plot.mean_trajectory(tables),
                "The slopes assume that the mean is a straight line over the interval.",
            ),
        ],
        "baseline_correlation": [
            shown["baseline_correlation"],
            page.picture(
                plot.velocity_against_baseline(tables, density=density),
                f"At density {density}. A downward tilt is regression to the mean.",
            ),
            page.picture(
                plot.velocity_trajectories(tables, density=density),
                "Two children whose own slopes are alike. Given its baseline, a child who began "
                "low is usually expected to gain more, so the same change is slower growth.",
            ),
        ],
        "agreement": [
            "Pearson's r, Cohen's kappa, and the % of children whom only one metric calls slow.",
            shown["agreement"],
        ],
        "association": [
            f"The event is {tables.event}.",
            shown["association"],
            *_roc(tables, density),
        ],
        "models": ["Fitted by maximum likelihood. BIC counts children.", shown["models"]],
    }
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


def _roc(tables: VelocityTables, density: Density) -> list[page.Item]:
    rows = tables.association.loc[density]
    items: list[page.Item] = [page.Alert(f"Note: {n}.") for n in rows["note"].unique() if n]
    if metrics := list(rows["c_statistic"].dropna().index):
        curves = plot.velocity_roc(tables, metrics, density=density)
        items.append(page.picture(curves, f"ROC curves at density {density}."))
    return items

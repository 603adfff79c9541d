"""A fit as one page: the data, the model, the estimates, diagnostics and figures.

It names no child, so it can be shared more freely than the data.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import pandas as pd

from jaxgrowth import plot
from jaxgrowth.analyses.prediction.streams import stream_groups, streams
from jaxgrowth.data.checks import check_cohort
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.errors import JaxgrowthError
from jaxgrowth.files import PathLike, check_output
from jaxgrowth.inference.comparison.table import compare
from jaxgrowth.inference.estimands.groups import By, few_groups, group_children
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.inference.results.summary import ADVICE
from jaxgrowth.progress import report
from jaxgrowth.report.page import Alert, Bullets, Code, Item, Section, picture, table, write_page

MOST_GROUPS, MOST_ERRORS = 12, 20
_CHECKS = {"jump": "implausible jumps", "shrinking": "lengths that shrink", "gap": "long gaps"}

Comparison: TypeAlias = pd.DataFrame | Iterable[Fit] | Mapping[Any, Fit]


def write_report(
    fit: Fit,
    path: PathLike,
    *,
    comparison: Comparison | None = None,
    sections: Iterable[Section] = (),
    by: By = "auto",
) -> None:
    """Write one self-contained HTML page about `fit`.

    `comparison` is a table from `compare`, or the fits to compare, and `sections` are added at the
    end. `by` groups the figures: by default on the model's categorical covariates.
    """
    cohort = fit.bound.cohort if fit.bound else None
    sources = cohort.sources if cohort else ()
    check_output(path, sources)
    report("Writing the report")
    parts = [_data(fit, cohort), _model(fit), _estimates(fit)]
    if comparison is not None:
        parts.append(_comparison(comparison))
    if fit.failure:
        parts.insert(
            0, Section("Status", [Alert(f"The fit did not converge: {fit.failure}."), ADVICE])
        )
    elif fit.bound:
        groups = (
            few_groups(fit.spec, fit.bound.cohort, MOST_GROUPS)
            if isinstance(by, str) and by == "auto"
            else by
        )
        parts += [_diagnostics(fit), _figures(fit, groups)]
    size = f"{fit.n_children:,} children and {fit.n_visits:,} visits"
    title = f"{fit.model.describe()} for {fit.spec.outcome}"
    write_page(path, title, [*parts, *sections], subtitle=size, inputs=sources)


def _data(fit: Fit, cohort: Cohort | None) -> Section:
    left_out = [("left out by the model", why, rows) for why, rows in fit.sample.left_out.items()]
    columns = ["action", "reason", "rows"]
    if cohort is None:
        items: list[Item] = [
            "This fit was loaded without its cohort, so it has no audit or figures."
        ]
        if left_out:
            items.append(table(pd.DataFrame(left_out, columns=columns), index=False))
        return Section("Data", items)
    done = [(*key, rows) for key, rows in cohort.audit.groupby(columns[:2]).size().items()]
    read = fit.n_visits + sum(rows for action, _, rows in done + left_out if action != "noted")
    # The reader's other notes stay off the page, since they can quote ids.
    items = [f"Of {read:,} rows read, {fit.n_visits:,} were used.", *cohort.cautions]
    if done or left_out:
        audit = pd.DataFrame(done + left_out, columns=columns)
        items.append(table(audit, "What was done to the input", index=False))
    check = check_cohort(cohort)
    found = {title: check.counts[k] for k, title in _CHECKS.items() if k in check.counts}
    return Section(
        "Data",
        [
            *items,
            table(check.spread.map("{:.4g}".format), "The visits that were used"),
            table(
                pd.Series(found, name="rows").rename_axis("check").to_frame(),
                "Checks. The command jaxgrowth check lists the rows behind them.",
            ),
        ],
    )


def _model(fit: Fit) -> Section:
    model = fit.model
    meaning = model.meaning.format(outcome=fit.spec.outcome)
    first, *rest = fit.spec.in_words()
    time = first.removeprefix(f"{model.equation()}; ")
    return Section("Model", [meaning, Code(model.equation()), Bullets([time, *rest])])


def _estimates(fit: Fit) -> Section:
    summary = fit.summary()
    return Section(
        "Estimates",
        [
            f"{summary.heading}. {summary.lines[-1]}",
            table(summary.table.rename_axis("parameter")),
            Bullets(summary.remarks),
        ],
    )


def _comparison(comparison: Comparison) -> Section:
    frame = comparison if isinstance(comparison, pd.DataFrame) else compare(comparison)
    frame = frame.loc[:, (frame.notna() & (frame != "")).any()]
    described = [f"{name}: {text}" for name, text in frame.get("description", {}).items()]
    frame, caption = (
        frame.drop(columns="description", errors="ignore"),
        "Lower AIC and BIC are better.",
    )
    shown = table(frame, caption, index=any(frame.index.names))
    return Section("Comparison", [shown, *described])


def _diagnostics(fit: Fit) -> Section:
    caption = (
        "Each visit against its prediction from the child's earlier visits and estimated effects. "
        "A good model leaves residuals on the line, even across ages and uncorrelated, but for a "
        "slight negative correlation that estimating each child's level brings."
    )
    checked = (
        "Each visit as forecast from the child's earlier ones. Of a good model's 90% intervals, "
        "about 90% hold at every age, and about one visit in a thousand is far out."
    )
    items = [picture(plot.residuals(fit), caption), table(fit.calibration, checked, index=False)]
    return Section("Diagnostics", [*items, *(_errors(fit) if fit.spec.layout.memory else [])])


def _errors(fit: Fit) -> list[Item]:
    """By input row, since the page names no child."""
    found = fit.likely_errors().drop(columns=list(fit.data.cohort.id)).rename_axis("row")
    if found.empty:
        return ["No visit is likely to be a recording error."]
    shown = f", of which these are the surest {MOST_ERRORS}" * (len(found) > MOST_ERRORS)
    caption = (
        f"{len(found):,} visits are likely to be recording errors{shown}. The fit allows for them. "
        "The command jaxgrowth check names their children."
    )
    return [table(found.head(MOST_ERRORS), caption)]


def _figures(fit: Fit, by: By) -> Section:
    cohort = fit.data.cohort
    group_children(cohort, by)  # a mistaken column is the caller's to hear of

    def trajectories() -> list[Item]:
        caption = "Children's trajectories and their mean, with three picked out at random."
        return [picture(plot.trajectories(cohort, by=by), caption)]

    def examples() -> list[Item]:
        caption = "An OU process and a straight line, each fitted to one child alone."
        return [picture(plot.child_fits(cohort, named=False), caption)]

    def means() -> list[Item]:
        caption = (
            "The model's population mean with its 95% confidence band, and the observed means."
        )
        return [picture(plot.population_mean(fit, by=by), caption)]

    def paths() -> list[Item]:
        caption = (
            "Streams: the most likely path from each starting age and value, between the "
            "densities of the children's first and last values."
        )
        found = streams(fit, by=by)
        merged = "The streams into which the paths merge, with the share of starts that reach each"
        drawn = picture(plot.streams(fit, found), caption)
        return [drawn, table(stream_groups(found).summary, merged, index=False)]

    makers = [trajectories, examples, means, *[paths] * fit.model.has_slice_density]
    return Section("Figures", [item for make in makers for item in _or_why_not(make)])


def _or_why_not(make: Callable[[], list[Item]]) -> list[Item]:
    """One figure that these data cannot support should not cost the reader the whole page."""
    try:
        return make()
    except JaxgrowthError:
        # The message itself may name children.
        return [Alert(f"The figure of {make.__name__} could not be made from this fit.")]

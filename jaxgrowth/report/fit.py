"""A fit as one page: the data, the model, the estimates, diagnostics and figures.

It names no child, so it can be shared more freely than the data.
"""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias, cast

import pandas as pd

from jaxgrowth import plot
from jaxgrowth.analyses.prediction.streams import CAVEAT
from jaxgrowth.data.checks import check_cohort
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.data.standards.words import months, outcome_in_words
from jaxgrowth.files import PathLike, check_output
from jaxgrowth.inference.comparison.table import compare
from jaxgrowth.inference.estimands.groups import By, few_groups, group_children
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.inference.results.summary import ADVICE
from jaxgrowth.progress import report
from jaxgrowth.report.page import Alert, Bullets, Code, Item, Section, picture, table, write_page
from jaxgrowth.report.posterior import posterior_sections
from jaxgrowth.report.results import or_why_not, results_sections, titled

MOST_GROUPS, MOST_ERRORS = 12, 20
_CHECKS = {"jump": "implausible jumps", "shrinking": "lengths that shrink", "gap": "long gaps"}

Comparison: TypeAlias = pd.DataFrame | Iterable[Fit] | Mapping[Any, Fit]


def write_report(
    fit: Estimate,
    path: PathLike,
    *,
    comparison: Comparison | None = None,
    sections: Iterable[Section] = (),
    by: By = "auto",
) -> None:
    """Write one self-contained HTML page about a fit.

    It has the results, the audit of the data, the model, the estimates, diagnostics and figures. It
    names no child, but its figures do draw single children's trajectories.

    Parameters
    ----------
    fit : Fit or Posterior
        The fitted model, of any kind.
    path : path
        The file to write, which may not be one that the cohort was read from.
    comparison : DataFrame, or list or dict of Fit, optional
        A table from `compare`, or the fits to compare.
    sections : list, optional
        Further sections from `jaxgrowth.report.page`, to add at the end.
    by : str, list of str or None
        The columns that group the figures. "auto" is the model's categorical covariates.

    Examples
    --------
    >>> fit = jg.fit(jg.LMM("t"), jg.datasets.two_site(60))
    >>> jg.write_report(fit, "report.html")
    """
    cohort = fit.bound.cohort if fit.bound else None
    sources = cohort.sources if cohort else ()
    check_output(path, sources)
    if cohort and isinstance(by, str) and by == "auto":
        by = few_groups(fit.spec, cohort, MOST_GROUPS)
    if cohort:
        group_children(cohort, by)  # a mistaken column is the caller's to hear of
    report("Writing the report")
    with fit.done_once():
        parts = _sections(fit, comparison, by)
    size = f"{fit.n_children:,} children and {fit.n_visits:,} visits"
    title = f"{fit.model.describe()} for {outcome_in_words(fit.spec.outcome)}"
    write_page(path, title, [*parts, *sections], subtitle=size, inputs=sources)


def _sections(fit: Estimate, comparison: Comparison | None, by: By) -> list[Section]:
    cohort = fit.bound.cohort if fit.bound else None
    if failure := getattr(fit, "failure", ""):
        parts = [Section("Status", [Alert(f"The fit did not converge: {failure}."), ADVICE])]
    else:
        parts = results_sections(fit, by)
    parts += [_data(fit, cohort), _model(fit)]
    parts += (
        [_estimates(fit)]
        if isinstance(fit, Fit)
        else posterior_sections(cast(Any, fit), results=False)
    )
    if comparison is not None:
        parts.append(_comparison(comparison))
    if cohort and not failure:
        each = fit.each_outcome().values()
        parts += [_diagnostics(own) for own in each if isinstance(own, Fit)]
        if isinstance(fit, Fit) and fit.spec.layout.memory:
            parts.append(Section("Recording errors", _errors(fit)))
        parts += [_figures(own, by) for own in each]
    return parts


def _data(fit: Estimate, cohort: Cohort | None) -> Section:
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
    checks = {name: check_cohort(own) for name, own in cohort.each_outcome().items()}
    spread = pd.concat([check.spread for check in checks.values()]).groupby(level=0, sort=False)
    found = {
        name if cohort.is_joint else "rows": {
            title: check.counts[k] for k, title in _CHECKS.items() if k in check.counts
        }
        for name, check in checks.items()
    }
    return Section(
        "Data",
        [
            *items,
            table(spread.first().map("{:.4g}".format), "The visits that were used"),
            table(
                pd.DataFrame(found).fillna(0).astype(int).rename_axis("check"),
                "Checks. The command jaxgrowth check lists the rows behind them.",
            ),
        ],
    )


def _model(fit: Estimate) -> Section:
    model = fit.model
    meaning = model.meaning.format(outcome=outcome_in_words(fit.spec.outcome))
    first, *rest = fit.spec.in_words()
    time = first.removeprefix(f"{model.equation()}; ")
    return Section("Model", [meaning, Code(model.equation()), Bullets([time, *rest])])


def _estimates(fit: Fit) -> Section:
    summary = fit.summary()
    return Section(
        "Estimates",
        [
            f"{summary.heading}. {summary.lines[-1]}",
            table(summary.glossed.rename_axis("parameter")),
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
    bands, unit = fit.calibration.copy(), fit.spec.age_unit
    ends = zip(bands.pop("age_from"), bands.pop("age_to"))
    bands.insert(0, "months", [f"{months(a, unit)} to {months(b, unit)}" for a, b in ends])
    items: list[Item] = [
        picture(plot.residuals(fit), caption),
        table(bands, checked, index=False),
    ]
    return Section(titled("Diagnostics", fit), items)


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


def _figures(fit: Estimate, by: By) -> Section:
    cohort = fit.data.cohort

    def trajectories() -> list[Item]:
        caption = "Children's trajectories and their mean, with three picked out at random."
        return [picture(plot.trajectories(cohort, by=by), caption)]

    def examples() -> list[Item]:
        caption = "An OU process and a straight line, each fitted to one child alone."
        return [picture(plot.child_fits(cohort, named=False), caption)]

    def paths() -> list[Item]:
        caption = (
            "Streams: the most likely path from each starting age and value, between the "
            f"densities of the children's first and last values. {CAVEAT}"
        )
        return [picture(plot.streams(cast(Fit, fit), by=by), caption)]

    has_streams = isinstance(fit, Fit) and fit.model.has_slice_density and not fit.whole
    makers = [trajectories, examples, *[paths] * has_streams]
    return Section(titled("Figures", fit), [item for make in makers for item in or_why_not(make)])

"""The report's section on the predictive check."""

from jaxgrowth.analyses.simulation.predictive_check import predictive_check
from jaxgrowth.errors import JaxgrowthError
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.plot.studies import predictive_bands
from jaxgrowth.report import page
from jaxgrowth.report.results import titled

_TITLE = "Predictive check"
_REPLICATES = 200
_FEWEST_REPLICATES = 40
_SIMULATED_VISITS = 50_000_000  # a large cohort's bands are narrow, so fewer replicates will do


def predictive_section(estimate: Estimate, by: str | None = None) -> page.Section:
    """The fitted cohort beside simulations of it, or why there can be none."""
    try:
        affordable = _SIMULATED_VISITS // estimate.data.cohort.n_visits
        replicates = min(max(affordable, _FEWEST_REPLICATES), _REPLICATES)
        check = predictive_check(estimate, by=by, replicates=replicates)
        figure = predictive_bands(check)
    except JaxgrowthError as error:
        return page.Section(
            titled(_TITLE, estimate), [page.Alert(f"There is no predictive check. {error}")]
        )
    summary = check.summary()
    caption = (
        "Observed percentiles, prevalence and incidence by age, over the bands of cohorts that "
        "were simulated from the model on the same visits. Diamonds lie outside their band."
    )
    counts = page.table(summary.table, "Bins of age in which the data lie below or above the band.")
    items: list[page.Item] = [
        *summary.lines,
        page.picture(figure, caption),
        counts,
        *summary.remarks,
    ]
    return page.Section(titled(_TITLE, estimate), items)

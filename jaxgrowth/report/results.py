"""The sections with which a report begins: its results in the outcome's units."""

from collections.abc import Callable

from jaxgrowth import plot
from jaxgrowth.analyses.epidemiology.episodes import episodes
from jaxgrowth.data.names import score_in
from jaxgrowth.errors import JaxgrowthError
from jaxgrowth.inference.estimands.groups import By
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.report.page import Alert, Bullets, Item, Section, part_items, picture


def results_sections(fit: Estimate, by: By) -> list[Section]:
    """Without its cohort, a fit has the tables that were saved with it."""

    def means() -> list[Item]:
        caption = "The model's mean with its 95% confidence band, and the observed means."
        return [picture(plot.population_mean(fit, by=by), caption)]

    def prevalence() -> list[Item]:
        caption = "The prevalence that the model implies with its 95% band, and that observed."
        return [picture(plot.prevalence(fit, by=by), caption)]

    summary, is_score = fit._shown(), bool(fit.bound and score_in(fit.spec.outcome))
    items: list[Item] = [*map(Alert, getattr(fit, "misfit", ())), " ".join(summary.lead)]
    for k, part in enumerate(summary.parts):
        items += part_items(part)
        makers = [means, *[prevalence] * is_score] if fit.bound and k == 0 else []
        items += [item for make in makers for item in or_why_not(make)]
    return [Section("Results", items), *([_episodes(fit)] if is_score else [])]


def _episodes(fit: Estimate) -> Section:
    found = episodes(fit.data.cohort)
    if found.table.empty:
        return Section("Episodes", ["No child was measured under -2."])
    tables = [item for part in found.parts().values() for item in part_items(part)]
    return Section("Episodes", [f"{found.title}, as observed.", *tables, Bullets(found.remarks)])


def or_why_not(make: Callable[[], list[Item]]) -> list[Item]:
    """One figure that these data cannot support should not cost the reader the whole page."""
    try:
        return make()
    except JaxgrowthError:
        # The message itself may name children.
        return [Alert(f"The figure of {make.__name__} could not be made from this fit.")]

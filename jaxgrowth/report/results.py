"""The sections with which a report begins: its results in the outcome's units."""

from collections.abc import Callable

from jaxgrowth import plot
from jaxgrowth.analyses.epidemiology.episodes import episodes
from jaxgrowth.data.names import score_in
from jaxgrowth.data.standards.words import outcome_in_words
from jaxgrowth.errors import JaxgrowthError
from jaxgrowth.inference.estimands.groups import By
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.report.page import Alert, Bullets, Item, Section, part_items, picture


def results_sections(fit: Estimate, by: By) -> list[Section]:
    """Without its cohort, a fit has the tables that were saved with it."""

    def response() -> list[Item]:
        caption = "What a true fall in one outcome does to each afterwards, with 95% bands."
        return [picture(plot.response(fit), caption)]

    makers, episodic = {"response": [response]}, []
    for name, own in fit.each_outcome().items():
        is_score = bool(fit.bound and score_in(name))
        makers["means" + f"_{name}" * fit.is_joint] = _figures_of(own, by)[: 1 + is_score]
        episodic += [_episodes(own)] if is_score else []
    items: list[Item] = [*map(Alert, getattr(fit, "misfit", ())), " ".join(fit._shown().lead)]
    for name, part in fit.results().parts().items():
        items += part_items(part)
        items += [item for make in makers.get(name, []) if fit.bound for item in or_why_not(make)]
    return [Section("Results", items), *episodic]


def _figures_of(fit: Estimate, by: By) -> list[Callable[[], list[Item]]]:
    def means() -> list[Item]:
        caption = "The model's mean with its 95% confidence band, and the observed means."
        return [picture(plot.population_mean(fit, by=by), caption)]

    def prevalence() -> list[Item]:
        caption = "The prevalence that the model implies with its 95% band, and that observed."
        return [picture(plot.prevalence(fit, by=by), caption)]

    return [means, prevalence]


def _episodes(fit: Estimate) -> Section:
    found, title = episodes(fit.data.cohort), titled("Episodes", fit)
    if found.table.empty:
        return Section(title, ["No child was measured under -2."])
    tables = [item for part in found.parts().values() for item in part_items(part)]
    return Section(title, [f"{found.title}, as observed.", *tables, Bullets(found.remarks)])


def titled(title: str, fit: Estimate) -> str:
    """With its outcome, if `fit` is one part of a joint result."""
    return f"{title}: {outcome_in_words(fit.spec.outcome)}" if fit.whole else title


def or_why_not(make: Callable[[], list[Item]]) -> list[Item]:
    """One figure that these data cannot support should not cost the reader the whole page."""
    try:
        return make()
    except JaxgrowthError:
        # The message itself may name children.
        return [Alert(f"The figure of {make.__name__} could not be made from this fit.")]

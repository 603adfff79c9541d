"""A posterior as sections of a report."""

from typing import TYPE_CHECKING

import pandas as pd

from jaxgrowth.plot.posterior import posterior_intervals, traces
from jaxgrowth.report.page import Alert, Bullets, Item, Section, part_items, picture, table

if TYPE_CHECKING:
    from jaxgrowth.inference.bayes.posterior import Posterior

PANELS = 18  # in one picture
MAX_DRAWN = 72


def posterior_sections(
    posterior: "Posterior", level: float = 0.95, *, results: bool = True
) -> list[Section]:
    """The summary with its intervals and any `results`, the chains, and the priors."""
    summary, labels = posterior.describe(level), posterior.spec.parameters.labels
    # Of very many parameters, the worst mixed are those worth a look.
    worst = posterior.summary()["r_hat"].fillna(0).nlargest(MAX_DRAWN).index
    drawn = [label for label in labels if label in worst]
    groups = [drawn[k : k + PANELS] for k in range(0, len(drawn), PANELS)]
    remarks = [remark for remark in summary.remarks if remark not in posterior.problems]
    if len(drawn) < len(labels):
        remarks.append(f"The figures show {len(drawn)} parameters, the worst mixed among them.")

    caption = f"The draws, with their median, central half and {100 * level:g}% interval."
    estimates: list[Item] = [
        *map(Alert, posterior.problems),
        summary.heading,
        *(item for part in summary.parts * results for item in part_items(part)),
        Bullets(summary.lines),
        table(summary.glossed.rename_axis("parameter")),
        Bullets(remarks),
        *(picture(posterior_intervals(posterior, part, level=level), caption) for part in groups),
    ]
    sections = [Section("Posterior", estimates)]
    if posterior.run.method == "nuts":
        caption = (
            "Each chain has its own colour. They should overlap in one level band. Black marks "
            "along the foot, if there are any, are divergent transitions."
        )
        sections.append(
            Section("Chains", [picture(traces(posterior, part), caption) for part in groups])
        )
    priors = pd.DataFrame({"prior": posterior.priors})
    caption = "Default normal priors are joint. Each is shown by its own mean and SD."
    return [*sections, Section("Priors", [table(priors, caption)])]

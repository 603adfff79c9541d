"""Designs for a model of several outcomes.

A Design plans the visits of the first. The others ride along as columns until the cohort is drawn.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxgrowth.analyses.simulation.design import Design
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.errors import JaxgrowthError, listing


def for_outcomes(design: Design, outcomes: Sequence[str], has_effect: bool) -> Design:
    """`design` for a model of these `outcomes`, or as it is for a model of one."""
    if not outcomes:
        return design
    if has_effect or design.start is not None:
        raise JaxgrowthError(
            "An Effect, or a design's `start`, describes one outcome, and this model has several. "
            "Give arms to the model instead, as in covariates={'mean': 'arm'}."
        )
    if taken := set(outcomes) & {design.age, *design.drawn_columns}:
        raise JaxgrowthError(f"Two columns would be called {taken.pop()!r}.")
    if not (template := design.template):
        return replace(design, outcome=outcomes[0])
    if lacking := [x for x in outcomes if x not in (template.outcome, *template.outcomes)]:
        if design.first_visits:
            raise JaxgrowthError(
                f"The cohort has no first values of {listing(lacking)}. Give first_visits=False."
            )
        template = replace(template, visits=template.visits.assign(**dict.fromkeys(lacking, 0.0)))
    first, *others = outcomes
    template = replace(template, outcome=first, outcomes=())
    return replace(design, outcome=first, template=template, keep=(*design.keep, *others))


def planned(schedule: Cohort, outcomes: Sequence[str]) -> np.ndarray:
    """`[outcome, visit]`: a copied cohort's own values, with its gaps, or else zeros."""
    return schedule.visits.reindex(columns=outcomes, fill_value=0.0).to_numpy(float).T

"""What an estimate makes of each visit: its chance of being an outlier, and its true value."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.prediction.paths import Paths
from jaxgrowth.engine.runtime import devices_for
from jaxgrowth.errors import ModelError
from jaxgrowth.inference.results.clusters import at_levels
from jaxgrowth.inference.results.summary import Summary
from jaxgrowth.models.specification import Bound, Population


def judge_visits(bound: Bound, populations: Sequence[Population], device: str) -> pd.DataFrame:
    """Beside each visit's id, age and values, the `expected` values and the `probability`."""
    cohort, spec = bound.cohort, bound.spec
    if not spec.layout.memory:
        raise ModelError("This model has no outliers. Fit it with measurement_error='robust'.")
    names = spec.outcomes if spec.is_joint else (spec.outcome,)
    # Every child counts here, as in the likelihood, whether or not it reverts.
    layout = replace(spec.layout, given=False, rate_sign=0.0)
    nodes, devices = 14 if layout.n_nonlinear < 2 else 7, devices_for(device, cohort.n_children)

    def under(population: Population) -> np.ndarray:
        covariates = at_levels(bound, population, device).covariates
        slots = population.coefficients(len(covariates)) @ covariates
        asked = (spec.asking(bound.visits, [name]) for name in names)
        return np.array([Paths(layout, devices, visits, slots).moments(nodes) for visits in asked])

    with np.errstate(all="ignore"):
        found = sum(map(under, populations), np.zeros((1, 3, 1))) / len(populations)
    expected = {f"expected{f'_{x}' * spec.is_joint}": own[0] for x, own in zip(names, found)}
    frame = cohort.visits[[*cohort.id, cohort.age, *names]]
    return frame.assign(**expected, probability=found[0, 2].clip(0, 1))


def errors_in_words(errors: pd.DataFrame, cohort: Cohort, most: int = 10) -> Summary | str:
    """The head of `Estimate.likely_errors`, for a reader."""
    if errors.empty:
        return "No visit is likely to be a recording error."
    title = f"Likely recording errors: {len(errors):,} of {cohort.n_visits:,} visits"
    line = "The fit allows for them. Check them against the original records before removing any."
    how = "--json lists" if cohort.is_joint else "`jaxgrowth check -o FILE` writes"
    rest = [f"And {len(errors) - most:,} more: {how} all."]
    # Ids are names: 11070 must not be shown as 11,070.
    shown = errors.head(most).astype(dict.fromkeys(cohort.id, str))
    return Summary.of(title, [line], shown.rename_axis("row"), rest * (len(errors) > most))

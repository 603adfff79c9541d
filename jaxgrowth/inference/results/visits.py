"""What an estimate makes of each visit: its chance of being an outlier, and its true value."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.engine.blocks import Packed, by_visit
from jaxgrowth.engine.integration.expectation import Nodes
from jaxgrowth.engine.integration.rules import Effort, make_rule
from jaxgrowth.engine.likelihood.posterior import visit_moments
from jaxgrowth.errors import ModelError
from jaxgrowth.inference.optimise.problem import make_marginal
from jaxgrowth.inference.results.clusters import PLACING, at_levels
from jaxgrowth.inference.results.summary import Summary
from jaxgrowth.models.specification import Bound, Population


def judge_visits(bound: Bound, populations: Sequence[Population], device: str) -> pd.DataFrame:
    """Beside each visit's id, age and value, the `expected` value and the `probability`."""
    cohort, layout = bound.cohort, bound.spec.layout
    if not layout.memory:
        raise ModelError("This model has no outliers. Fit it with measurement_error='robust'.")
    nodes = 14 if layout.n_nonlinear < 2 else 7

    def under(population: Population) -> np.ndarray:
        marginal = make_marginal(at_levels(bound, population, device), population.floor, device)
        blocks = [part.packed for part in marginal.parts]
        placed = marginal.evaluate(population.vector, PLACING, None).integrals
        matrix, own = marginal.coefficients(population.vector), zip(marginal.parts, placed)
        inputs = {id(part.packed): (matrix @ part.covariates, x.better) for part, x in own}

        def one(packed: Packed) -> Any:
            (slots, placement), rule = inputs[id(packed)], make_rule(Effort(nodes), packed.device)
            return visit_moments(layout, slots, packed.block, Nodes(placement, rule))

        return by_visit(one, blocks, bound.visits)[:2]

    probability, expected = sum(map(under, populations), np.zeros((2, 1))) / len(populations)
    frame = cohort.visits[[*cohort.id, cohort.age, cohort.outcome]]
    return frame.assign(expected=expected, probability=probability.clip(0, 1))


def errors_in_words(errors: pd.DataFrame, n_visits: int, most: int = 10) -> Summary | str:
    """The head of `Estimate.likely_errors`, for a reader."""
    if errors.empty:
        return "No visit is likely to be a recording error."
    title = f"Likely recording errors: {len(errors):,} of {n_visits:,} visits"
    line = "The fit allows for them. Check them against the original records before removing any."
    rest = [f"And {len(errors) - most:,} more: `jaxgrowth check -o FILE` writes all."]
    # Ids come first, and are names: 11070 must not be shown as 11,070.
    shown = errors.head(most).astype(dict.fromkeys(errors.columns[:-4], str))
    return Summary.of(title, [line], shown.rename_axis("row"), rest * (len(errors) > most))

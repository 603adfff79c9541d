"""What a model reads of a child at ages when it was not seen."""

from typing import Any

import numpy as np

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.data.limits import MAX_AGES, require_within
from jaxgrowth.models.specification import Specification


def trait_columns(spec: Specification) -> list[str]:
    """The data columns that the model takes to be constant within a child."""
    found = (name for encoding in spec.encodings.values() for name in encoding.child_level)
    return sorted({*spec.model.child_columns(), *found})


def varying_columns(spec: Specification, cohort: Cohort) -> list[str]:
    """The data columns whose later values cannot be told from a history."""
    known = {*trait_columns(spec), cohort.age}
    return [name for name in spec.model.visit_columns() if name not in known]


def latest_visits(cohort: Cohort, children: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """`[child, age]`: the position of the latest visit by each age, or else of the first.

    `ages` are the same for all, or are `[child, age]`.
    """
    lowest, reach = cohort.ages.min(), np.ptp(cohort.ages) + 1
    keys = cohort.child * reach + (cohort.ages - lowest)
    asked = children[:, None] * reach + np.clip(ages - lowest, 0, reach - 1)
    return np.searchsorted(keys, asked, side="right").clip(cohort.first[children, None] + 1) - 1


def steps_until(start: Any, ages: Any, spacing: float) -> np.ndarray:
    """The number of regular visits after `start`, up to each of `ages`."""
    steps = np.floor(np.maximum(ages - start, 0) / spacing + 1e-9)
    advice = "Ask for younger ages, or a wider spacing."
    require_within(int(steps.max()), MAX_AGES, "The schedule", "visits", advice)
    return steps.astype(int)


def regular_visits(start: float, end: float, spacing: float) -> np.ndarray:
    return start + spacing * np.arange(steps_until(start, end, spacing) + 1)


def held_ages(start: Any, ages: np.ndarray, spacing: float) -> np.ndarray:
    """The age at which the inputs that act at `ages` were read: the latest regular visit's."""
    return np.minimum(start + spacing * steps_until(start, ages, spacing), ages)

"""The model for a user who has not chosen one."""

import numpy as np

from jaxgrowth.data.cohort import Cohort

USUAL_DEGREE = 3


def default_degree(cohort: Cohort | None) -> int:
    """The paper's cubic, or less where a typical child has too few visits to show one."""
    if cohort is None:
        return USUAL_DEGREE
    return int(np.clip(np.quantile(cohort.counts, 0.75) - 4, 0, USUAL_DEGREE))

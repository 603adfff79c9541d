"""Models for a user who has not spelt one out."""

from typing import Any

import numpy as np

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.models.lmm import LMM
from jaxgrowth.models.sde.ou import OU
from jaxgrowth.models.sde.polynomial import PolynomialSDE

USUAL_DEGREE = 3
KINDS: dict[str, Any] = {"sde": PolynomialSDE, "ou": OU, "lmm": LMM}


def distinct_ages(cohort: Cohort) -> int:
    """How many ages the visits fall on, where a cluster about one planned age counts once."""
    ages = np.quantile(cohort.days, np.linspace(0.02, 0.98, 49), method="nearest")
    apart, count, last = min(np.ptp(ages) / 10, 45.0), 0, -np.inf
    for age in ages:
        if age > last + apart:
            count, last = count + 1, age
    return count


def default_degree(kind: str, cohort: Cohort | None) -> int:
    """The paper's cubic, or the most that the cohort's ages identify. An SDE's start takes one."""
    most = USUAL_DEGREE if cohort is None else distinct_ages(cohort) - 1 - (kind != "lmm")
    return int(np.clip(most, 0, USUAL_DEGREE))

"""Models for a user who has not spelt one out."""

from typing import Any

import numpy as np

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.models.lmm import LMM
from jaxgrowth.models.sde.growth import GrowthSDE
from jaxgrowth.models.sde.joint import JointSDE
from jaxgrowth.models.sde.ou import OU
from jaxgrowth.models.sde.polynomial import PolynomialSDE
from jaxgrowth.models.starting_values import distinct_ages

USUAL_DEGREE = 3
KINDS: dict[str, Any] = {"growth": GrowthSDE, "sde": PolynomialSDE, "ou": OU, "lmm": LMM}
KINDS["joint"] = JointSDE
LEVELS = {"growth": "mean", "sde": "a2", "ou": "beta", "joint": "mean"}
"""What an SDE's covariates act on, unless the user says."""


def default_degree(kind: str, cohort: Cohort | None) -> int:
    """The paper's cubic, or the most that the cohort's ages identify. An SDE's start takes one."""
    most = USUAL_DEGREE if cohort is None else distinct_ages(cohort) - 1 - (kind != "lmm")
    return int(np.clip(most, 0, USUAL_DEGREE))

"""Models for a user who has not spelt one out."""

import numpy as np

from jaxgrowth.data.cohort import Cohort
from jaxgrowth.errors import ModelError, require_choice
from jaxgrowth.models.base import Model
from jaxgrowth.models.lmm import LMM, polynomial_formula
from jaxgrowth.models.ou import OU
from jaxgrowth.models.polynomial import PolynomialSDE

USUAL_DEGREE = 3
KINDS: dict[str, type[Model]] = {"sde": PolynomialSDE, "ou": OU, "lmm": LMM}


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


def rival(kind: str, model: Model, cohort: Cohort) -> Model:
    """A plain model of one of `KINDS` that can be compared with `model`, and has its covariates."""
    require_choice("model to compare", kind, KINDS)
    if model.first_visit == "drop" and kind != "lmm":
        raise ModelError("An SDE cannot drop its first visit. Compare with 'model' or 'condition'.")
    columns = [*model.child_columns(), *model.visit_columns()]
    varying = [f"`{name}`" for name in columns if len(cohort.per_child(name)[1])]
    constant = [f"`{name}`" for name in columns if f"`{name}`" not in varying]
    degree = getattr(model, "degree", default_degree(kind, cohort))
    shared: dict = {"first_visit": model.first_visit, "time_scale": model.time_scale}
    if kind == "lmm":
        fixed = " + ".join([polynomial_formula(degree), *constant, *varying])
        return LMM(fixed, "1 + t", residual="car1", **shared)
    covariates = {"beta" if kind == "ou" else "a2": " + ".join(constant)} if constant else {}
    shared |= {"covariates": covariates, "inputs": " + ".join(varying) or None}
    return OU(**shared) if kind == "ou" else PolynomialSDE(degree, **shared)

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


def default_degree(cohort: Cohort | None) -> int:
    """The paper's cubic, or less where a typical child has too few visits to show one."""
    if cohort is None:
        return USUAL_DEGREE
    return int(np.clip(np.quantile(cohort.counts, 0.75) - 4, 0, USUAL_DEGREE))


def rival(kind: str, model: Model, cohort: Cohort) -> Model:
    """A plain model of one of `KINDS` that can be compared with `model`, and has its covariates."""
    require_choice("model to compare", kind, KINDS)
    if model.first_visit == "drop" and kind != "lmm":
        raise ModelError("An SDE cannot drop its first visit. Compare with 'model' or 'condition'.")
    columns = [*model.child_columns(), *model.visit_columns()]
    varying = [f"`{name}`" for name in columns if len(cohort.per_child(name)[1])]
    constant = [f"`{name}`" for name in columns if f"`{name}`" not in varying]
    degree = getattr(model, "degree", default_degree(cohort))
    shared: dict = {"first_visit": model.first_visit, "time_scale": model.time_scale}
    if kind == "lmm":
        fixed = " + ".join([polynomial_formula(degree), *constant, *varying])
        return LMM(fixed, "1 + t", residual="car1", **shared)
    covariates = {"beta" if kind == "ou" else "a2": " + ".join(constant)} if constant else {}
    shared |= {"covariates": covariates, "inputs": " + ".join(varying) or None}
    return OU(**shared) if kind == "ou" else PolynomialSDE(degree, **shared)

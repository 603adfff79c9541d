"""What each coefficient means, and whether a test of its being zero would mean anything."""

import re

import numpy as np

from jaxgrowth.models.parameters import CLUSTER_SD, Parameter, Term
from jaxgrowth.models.specification import Specification

_BY_NAME = {
    "residual_sd": "the SD of a visit about the child's own curve",
    "rho": "the correlation between errors one step apart",
    "log_sigma": "the log of the noise's SD",
    "sigma2": "the noise's variance",
    "outlier_share": "the share of visits that have a gross error",
    "outlier_sd": "the SD of a gross error",
}
_BY_ROLE = {
    "rate": "the speed at which a deviation fades",
    "shape": "a parameter of the process",
    "noise": "the size of the noise",
    "error": "the SD of the error of measurement",
    "linear": "a term of the drift",
    "start": "the value at the cohort's entry",
}
_OF_MEAN = re.compile(r"^mean(\([^:]*\))?:")
_BASIS = re.compile(r"\)\[\d+\]")  # as in ns(t, df=4)[2]


def glosses(spec: Specification) -> dict[str, str]:
    """By label."""
    structure, found = spec.structure, {}
    terms = {term.label: term for term in structure.terms}
    for label in spec.parameters.labels:
        if label in terms:
            found[label] = _of_term(spec, terms[label])
        elif label == CLUSTER_SD:
            found[label] = "the SD between clusters' levels"
        elif label.startswith("sd("):
            name = label[3:-1]
            own = _of_parameter(spec, structure.parameters[structure.names.index(name)])
            found[label] = f"the SD between children of {own.partition(' (')[0]}"
        else:
            found[label] = "the correlation between two of a child's own effects"
    return found


def _of_parameter(spec: Specification, parameter: Parameter) -> str:
    name = parameter.name
    if name.startswith("input:"):
        return f"the push that {name.removeprefix('input:')} gives to the drift"
    if name not in spec.model.glosses and parameter.role == "linear" and spec.model.has_linear_mean:
        return "the level" if name == "Intercept" else f"the slope in {name.removeprefix('mean:')}"
    return spec.model.glosses.get(name) or _BY_NAME.get(name) or _BY_ROLE[parameter.role]


def _of_term(spec: Specification, term: Term) -> str:
    parameter = spec.structure.parameters[term.parameter]
    own = _of_parameter(spec, parameter)
    if _BASIS.search(term.label):
        return "parts of a curve, which mean nothing one at a time"
    if spec.model.has_linear_mean and parameter.role == "linear" and "input:" not in term.label:
        if re.fullmatch(r"Intercept|mean(\([^:]*\))?", term.label):
            return "the mean where all its other terms are zero"
        covariate = re.sub(r"^(mean|level)(\([^:]*\))?:", "", term.label)
        linear = spec.layout.linear
        own = spec.structure.same_outcome(range(len(linear)))[linear.index(term.parameter)]
        beside = np.array(linear)[own]
        others = (x for x in spec.structure.terms if x != term and x.parameter in beside)
        shared = any(covariate in x.label.split(":") for x in others)
        where = "where its interactions are zero" if shared else "with the other terms held"
        return f"what {covariate} adds to the mean, {where}"
    if not term.column:
        return own
    covariate = term.label.removeprefix(f"{parameter.name}:")
    return f"what {covariate} adds to {'the log of ' * parameter.natural}{own.partition(' (')[0]}"


def has_null(spec: Specification) -> np.ndarray:
    """By label: whether zero would mean no effect of a covariate, no trend or no correlation."""
    structure, model = spec.structure, spec.model

    def is_effect(term: Term) -> bool:
        parameter = structure.parameters[term.parameter]
        if term.column or parameter.name.startswith("input:"):
            return True
        if parameter.role == "linear":
            # Each outcome's linear parameters begin with its level.
            place, layout = term.parameter - structure.layout.linear.start, structure.layout
            is_first = (
                model.has_slice_density and place % (layout.n_linear // layout.n_outcomes) == 0
            )
            return not (is_first or parameter.name == "Intercept")
        return parameter.role == "shape" and parameter.name in model.glosses

    plain = {x.label for x in structure.terms if not is_effect(x) or _BASIS.search(x.label)}
    # Beside its own curve, a covariate's effect is that at the spline's bound, beyond the data.
    curved = {part for label in plain if _BASIS.search(label) for part in label.split(":")}
    plain |= {x.label for x in structure.terms if _OF_MEAN.sub("", x.label) in curved}
    return np.array([label not in plain for label in spec.parameters.labels])

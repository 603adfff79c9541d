"""Records of a model, of what its formulas learnt, and of its parameters' values."""

from collections.abc import Mapping
from typing import Any

from jaxgrowth.errors import ModelError
from jaxgrowth.models.base import Model
from jaxgrowth.models.formulas import Encoding, variables
from jaxgrowth.models.linear_sde import LinearSDE, StoredSDE
from jaxgrowth.models.lmm import LMM
from jaxgrowth.models.ou import OU
from jaxgrowth.models.polynomial import PolynomialSDE
from jaxgrowth.models.specification import Population, Specification
from jaxgrowth.storage.records import fields_of, rebuild

_MODELS: dict[str, Any] = {"OU": OU, "PolynomialSDE": PolynomialSDE, "LMM": LMM}


def model_record(model: Model) -> dict:
    """A model's options. A LinearSDE's functions are code, so only their roles are kept."""
    options = {name: value for name, value in fields_of(model).items() if not callable(value)}
    if isinstance(model, LinearSDE):
        return options | {"kind": "LinearSDE", "stored_roles": model.roles()}
    return options | {"kind": type(model).__name__}


def _model_from(record: dict, given: Model | None) -> Model:
    options = dict(record)
    if (kind := options.pop("kind")) != "LinearSDE":
        if given is not None:
            raise ModelError("`model` is only for a LinearSDE. This file holds its whole model.")
        return _MODELS[kind](**options)
    stored = StoredSDE(**options)
    return stored if given is None else stored.with_functions(given)


def population_record(population: Population) -> dict:
    # The order of a model's covariates matters, and a JSON tool may sort an object's keys.
    model = {
        name: {"@items": list(value.items())} if isinstance(value, Mapping) else value
        for name, value in model_record(population.spec.model).items()
    }
    values = {"model": model, "vector": population.vector, "floor": population.floor}
    return fields_of(population.spec) | values


def population_from(record: dict, model: Model | None) -> Population:
    """`model` is the user's own LinearSDE, if the record is of one."""
    encodings = {role: rebuild(Encoding, parts) for role, parts in record["encodings"].items()}
    for encoding in encodings.values():
        variables(encoding.formula)  # refuses anything that is not on the allow-list
    model = _model_from(record["model"], model)
    spec = rebuild(Specification, record, model=model, encodings=encodings)
    if record["vector"].shape[-1] != spec.parameters.size:
        raise ValueError("the estimates do not suit the model")
    return Population(spec, record["vector"], float(record["floor"]))

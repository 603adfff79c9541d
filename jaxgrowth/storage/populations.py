"""Records of a model, of what its formulas learnt, and of its parameters' values."""

from collections.abc import Mapping

from jaxgrowth.models.base import Model
from jaxgrowth.models.formulas import Encoding, variables
from jaxgrowth.models.records import model_from, model_record
from jaxgrowth.models.specification import Population, Specification
from jaxgrowth.storage.records import fields_of, rebuild


def population_record(population: Population) -> dict:
    # The order of a model's covariates matters, and a JSON tool may sort an object's keys.
    model = {
        name: {"@items": list(value.items())} if isinstance(value, Mapping) else value
        for name, value in model_record(population.spec.model).items()
    }
    values = {"model": model, "vector": population.vector, "floor": population.floor}
    return fields_of(population.spec) | values


def population_from(record: dict, model: Model | None) -> Population:
    """`model` is the user's own SDE, if the record is of one."""
    encodings = {role: rebuild(Encoding, parts) for role, parts in record["encodings"].items()}
    for encoding in encodings.values():
        variables(encoding.formula)  # refuses anything that is not on the allow-list
    model = model_from(record["model"], model)
    spec = rebuild(Specification, record, model=model, encodings=encodings)
    if record["vector"].shape[-1] != spec.parameters.size:
        raise ValueError("the estimates do not suit the model")
    return Population(spec, record["vector"], float(record["floor"]))

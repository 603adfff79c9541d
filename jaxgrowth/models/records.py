"""A model as plain data, and back. No code is stored, and none is imported or run on loading."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, fields, replace
from typing import Any

from equinox import field
from jax import Array

from jaxgrowth.errors import ModelError
from jaxgrowth.models.base import Model
from jaxgrowth.models.lmm import LMM
from jaxgrowth.models.parameters import Parameter
from jaxgrowth.models.sde.base import SDE, Rough
from jaxgrowth.models.sde.growth import GrowthSDE
from jaxgrowth.models.sde.joint import JointSDE
from jaxgrowth.models.sde.ou import OU
from jaxgrowth.models.sde.polynomial import PolynomialSDE
from jaxgrowth.models.sde.slices import Slice
from jaxgrowth.models.starting_values import Typical

BUILT_IN: dict[str, Any] = {
    cls.__name__: cls for cls in (GrowthSDE, JointSDE, OU, PolynomialSDE, LMM)
}


class StoredSDE(SDE):
    """A user's SDE as a file holds it: enough to show a fit, but not to compute from it."""

    kind: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)

    def declare(self) -> list[Parameter]:
        return []

    def slice(self, p: Mapping[str, Array], t0: Array, t1: Array) -> Slice:
        raise ModelError(
            f"A {self.kind}'s functions are not saved. Use load(path, model=your_model)."
        )

    def typical(self, rough: Rough) -> dict[str, Typical]:
        return {}

    def describe(self) -> str:
        return "User-defined SDE"


def model_record(model: Model) -> dict:
    """A model's options and, if it is the user's own, what it declares."""
    options = {f.name: getattr(model, f.name) for f in fields(model) if f.repr}
    record: dict = {"kind": type(model).__name__} | {
        k: v for k, v in options.items() if not callable(v)
    }
    if isinstance(model, StoredSDE):
        record |= record.pop("options")
    if isinstance(model, SDE) and type(model) not in BUILT_IN.values():
        record["declared"] = [asdict(parameter) for parameter in model.own]
    return record


def _subclasses(cls: type) -> Iterator[Any]:
    subclass: type
    for subclass in reversed(cls.__subclasses__()):  # the latest definition first
        yield from (subclass, *_subclasses(subclass))


def model_from(record: Mapping[str, Any], given: Model | None) -> Model:
    """A user's SDE takes its functions from `given`, or from a class that is already defined."""
    options = dict(record)
    kind, declared = options.pop("kind"), options.pop("declared", None)
    if declared is None:
        if given is not None:
            raise ModelError("`model` is only for your own SDE. This file holds its whole model.")
        return BUILT_IN[kind](**options)
    declared = tuple(Parameter(**parts) for parts in declared)
    if given is not None:
        return _with_functions(given, options, declared)
    for cls in (cls for cls in _subclasses(SDE) if cls.__name__ == kind):
        with suppress(TypeError, ModelError):
            return _with_functions(cls(**options), options, declared)
    shared = {f.name: options.pop(f.name) for f in fields(SDE) if f.name in options}
    return StoredSDE(kind, options, **shared, declared=declared)


def _with_functions(given: Model, options: dict, declared: tuple[Parameter, ...]) -> Model:
    def outline(parameters: tuple[Parameter, ...]) -> list[tuple]:
        return [(p.name, p.role.replace("rate", "shape"), p.link) for p in parameters]

    if not isinstance(given, SDE) or outline(given.own) != outline(declared):
        raise ModelError("`model` does not have the parameters of the SDE that was saved.")
    # Format 1 did not put the rate first, and the estimates follow the effects' order.
    now, then = replace(given, **options), replace(given, **options, declared=declared)
    orders = ([k for k in m.named("rate", "shape") if k in options["random"]] for m in (now, then))
    return now if next(orders) == next(orders) else then

"""How a kernel's results are nested, as plain data, since JAX can only pickle that."""

from typing import Any

import jax
from equinox import Module

from jaxgrowth.engine.compiling.keys import ForeignCode, defined, own_name

_ARRAY = "array"
_PLAIN = {"tuple": tuple, "list": list}


def outline(tree: Any) -> Any:
    """Of a PyTreeDef. It raises ForeignCode unless `tree_of` gives the same tree back."""
    try:
        if tree_of(found := _outline(tree)) == tree:
            return found
    except (TypeError, ValueError):  # a record with static fields
        pass
    raise ForeignCode


def _outline(tree: Any) -> Any:
    if tree.node_data() is None:
        return _ARRAY
    (kind, names), parts = tree.node_data(), list(map(_outline, tree.children()))
    if kind is type(None):
        return None
    if kind is dict:
        return {str(name): part for name, part in zip(names, parts)}
    return [kind.__name__ if kind in _PLAIN.values() else own_name(kind), *parts]


def tree_of(outline: Any) -> Any:
    return jax.tree.structure(_example(outline))


def _example(outline: Any) -> Any:
    if isinstance(outline, dict):
        return {name: _example(part) for name, part in outline.items()}
    if not isinstance(outline, list):
        return outline
    name, parts = outline[0], map(_example, outline[1:])
    if name in _PLAIN:
        return _PLAIN[name](parts)
    record = defined(name)
    if not (isinstance(record, type) and issubclass(record, Module | tuple) and own_name(record)):
        raise ForeignCode
    return record(*parts)

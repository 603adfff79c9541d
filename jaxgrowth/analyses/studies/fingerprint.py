"""A digest of a study's definition that is the same in another process."""

import dataclasses
import dis
import hashlib
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Set
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.data.cohort import Cohort

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def fingerprint(definition: Any) -> str:
    """A user's function counts by its code and the values that it reads, and a library's by name.

    Floats count to ten digits, so that a fit which is repeated on another machine is the same.
    """
    digest = hashlib.sha256()
    for token in _tokens(definition, {}):
        digest.update(f"{len(token)}:{token}".encode(errors="backslashreplace"))
    return digest.hexdigest()


def _is_users(value: Any) -> bool:
    module = getattr(value, "__module__", None) or ""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    ours = module.partition(".")[0] in ("jaxgrowth", "builtins")
    return not (ours or file.startswith(_LIBRARIES))


def _tokens(value: Any, inside: dict[int, Any]) -> Iterator[str]:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, int | float) and not isinstance(value, bool):
        yield f"{value:.10g}" if isinstance(value, float) else str(value)
    elif value is None or isinstance(value, str | bytes | bool):
        yield repr(value)
    elif id(value) not in inside:
        yield f"<{type(value).__name__}"
        inside[id(value)] = value
        for part in _parts(value):
            yield from _tokens(part, inside)
        del inside[id(value)]
        yield ">"


def _parts(value: Any) -> Any:
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, Cohort):
        return [value.visits, value.id, value.age, value.age_unit, value.outcome]
    if isinstance(value, pd.DataFrame | pd.Series):
        rows = pd.util.hash_pandas_object(value).to_numpy()
        return [list(pd.DataFrame(value).columns), hashlib.sha256(rows.tobytes()).hexdigest()]
    if isinstance(value, type):
        own = vars(value).values() if _is_users(value) else ()
        return [value.__qualname__, *(item for item in own if isinstance(item, FunctionType))]
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        whole = array.size < 10_000 or array.dtype.hasobject
        return [array.shape, array.tolist() if whole else hashlib.sha256(array.tobytes()).digest()]
    if dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        return [type(value), *(getattr(value, field.name) for field in fields)]
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, Set):
        return sorted(map(fingerprint, value))
    if isinstance(value, list | tuple):
        return value
    return _code_parts(value)


def _code_parts(value: Any) -> list[Any]:
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, FunctionType) and _is_users(value):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        read = [value.__globals__.get(name) for name in _names(value.__code__)]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, read]
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if _is_users(type(value)):
        return [type(value), getattr(value, "__dict__", None)]
    return [re.sub(r"0x[0-9a-fA-F]+", "", repr(value))]


def _names(code: CodeType) -> list[str]:
    """The global variables that it reads."""
    own = (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    inner = (_names(item) for item in code.co_consts if isinstance(item, CodeType))
    return [*own, *(name for names in inner for name in names)]

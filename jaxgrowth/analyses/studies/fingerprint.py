"""A digest of a study's declared inputs, which is the same in any process and any Python."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.data.cohort import Cohort


def fingerprint(definition: Any) -> str:
    """Numbers, text, tables and the fields of dataclasses count.

    A function does not, since nothing short of running it says what it does: see `witnesses`.
    """
    return hashlib.sha256(json.dumps(_plain(definition)).encode()).hexdigest()


def _counts(field: dataclasses.Field, owner: Any) -> bool:
    """An optional field that is left alone does not, so adding one keeps old digests valid."""
    is_unused = field.metadata.get("optional") and getattr(owner, field.name) == field.default
    return field.init and not is_unused


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, float):
        # To ten digits, so that a fit which is repeated on another machine is the same.
        value = float(f"{value:.10g}")
        return int(value) if value.is_integer() else value
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Cohort):
        rows = pd.util.hash_pandas_object(value.visits).to_numpy("<u8")
        names = [*value.visits.columns, value.id, value.age, value.age_unit, value.outcome]
        names += [value.cluster] * bool(value.cluster)
        return [hashlib.sha256(rows.tobytes()).hexdigest(), _plain(names)]
    if dataclasses.is_dataclass(value) and not callable(value):
        fields = (field for field in dataclasses.fields(value) if _counts(field, value))
        return {type(value).__name__: {f.name: _plain(getattr(value, f.name)) for f in fields}}
    if isinstance(value, Mapping | list | tuple):
        return [_plain(item) for item in (value.items() if isinstance(value, Mapping) else value)]
    return {}

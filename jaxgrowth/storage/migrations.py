"""Bringing the record of an older file up to today's format.

A field that has since been added to a dataclass needs nothing here, if its default is what the
older files meant.
"""

import math
import re

from jaxgrowth.data.cohort import DAYS_PER_UNIT
from jaxgrowth.models.formulas.expressions import transforms_in
from jaxgrowth.models.formulas.syntax import parse


def migrate(record: dict) -> dict:
    """A copy of `record` in the latest format."""
    if record["version"] > 1:
        return record
    record = dict(record)
    # Format 1 wrote null for every number that was not finite.
    for key in ("loglik", "loglik_at_mean"):
        if record.get(key, 0) is None:
            record[key] = math.nan
    if "run" in record:
        record["run"] = {k: math.inf if v is None else v for k, v in record["run"].items()}
    for key in ("population", "draws", "from_entry"):
        if old := record.get(key):
            record[key] = old | {
                "encodings": {role: _encoding(parts) for role, parts in old["encodings"].items()},
                "model": _model(old["model"]),
                "entry_day": old["age_range"][0] * DAYS_PER_UNIT[old["age_unit"]],
            }
    return record


def _model(old: dict) -> dict:
    """Format 1 listed a LinearSDE's parameters by role."""
    model = dict(old)
    if roles := model.pop("stored_roles", None):
        shape, noise, _, shown = roles
        kinds = {name: {"role": "shape" if name in shape else "linear"} for name in shown}
        kinds[noise] = {"role": "noise", "link": "log"}
        model["declared"] = [{"name": name, **kinds[name]} for name in shown]
    return model


def _encoding(old: dict) -> dict:
    """Format 1 had Python's logic, and kept the state of scale(`a b`) under scale(a_b)."""

    def identifier(quoted: re.Match) -> str:
        return re.sub(r"^(?=\d)|\W", "_", quoted[1])

    factors = parse(old["formula"], python_logic=True).factors.values()
    calls = [call for tree in factors for call in transforms_in(tree)]
    state = {call: old["state"][re.sub("`(.*?)`", identifier, call)] for call in calls}
    return old | {"state": state, "python_logic": True}

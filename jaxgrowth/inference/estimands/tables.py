"""Means, differences, recovery and prevalence as tables, from arguments that have been checked."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxgrowth.errors import DataError, JaxgrowthError, unknown
from jaxgrowth.inference.estimands.groups import Groups, is_factor
from jaxgrowth.inference.estimands.profiles import Basis, More, Profiles, Setting


class Query(NamedTuple):
    """What the tables have in common."""

    basis: Basis
    groups: Groups
    at: Setting
    level: float
    extrapolate: bool = False

    def answerable(self, ages: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`ages`, with a stand-in for each that gets no answer, and NaN for those or else 0."""
        support = self.basis.support
        far = support.is_far_from(ages) & (not self.extrapolate)
        return np.where(far, support.high, ages), np.where(far, np.nan, 0)

    def require_answers(self, ages: np.ndarray) -> None:
        if np.isnan(self.answerable(ages)[1]).all():
            raise JaxgrowthError(
                f"The fit says nothing of the age {ages[0]:g}. It covers {self.basis.support}. "
                "extrapolate=True gives an answer all the same."
            )

    def table(self, columns: Mapping[str, Any]) -> pd.DataFrame:
        """From arrays that broadcast to `[group, ...]`."""
        arrays = np.broadcast_arrays(*columns.values())
        count = arrays[0].size // len(self.groups.keys)
        keys = {name: column.array.repeat(count) for name, column in self.groups.keys.items()}
        return pd.DataFrame(keys | dict(zip(columns, map(np.ravel, arrays))))


def means(query: Query, ages: np.ndarray) -> pd.DataFrame:
    (basis, groups, at, level, _), (used, blank) = query, query.answerable(ages)
    versions = Profiles(basis, groups, used, [at]).means(used)[:, 0] + blank
    mean, se, lower, upper, _ = basis.variation.interval(versions, level)
    table = query.table({"age": ages, "mean": mean, "se": se, "lower": lower, "upper": upper})
    return table.assign(extrapolated=basis.support.lacks(table["age"].to_numpy()))


def levels_of(basis: Basis, column: str, reference: Any = None) -> list[Any]:
    """A factor's levels, from the `reference` or else the model's. A quantity has none."""
    if not is_factor(basis.spec, basis.data, column):
        if reference is not None:
            raise DataError(f"{column} is a quantity, so it has no reference level.")
        return []
    present = pd.Categorical(basis.data.column(column).unique()).remove_unused_categories()
    levels = [
        int(x) if isinstance(x, float) and x.is_integer() else x
        for x in present.categories.tolist()
    ]
    if reference is None:
        # The model's own reference is the one level that has no coefficient.
        encodings = basis.spec.encodings.values()
        labels = " ".join(x for e in encodings for x, r in zip(e.columns, e.reads) if column in r)
        unnamed = [level for level in levels if f"[T.{level}]" not in labels]
        reference = unnamed[0] if len(unnamed) == 1 else levels[0]
    if not (found := [x for x in levels if x == reference or str(x) == str(reference)]):
        raise DataError(unknown(f"level of {column}", reference, levels))
    return [found[0], *(level for level in levels if level != found[0])]


def differences(
    query: Query,
    column: str,
    ages: np.ndarray,
    since: float | None = None,
    reference: Any = None,
    more: float = 1,
) -> pd.DataFrame:
    """The `attrs` name the `reference`."""
    basis, groups, at, level, _ = query
    levels = levels_of(basis, column, reference)
    settings = [{**at, column: x} for x in levels] or [{**at}, {**at, column: More(more)}]
    used, blank = query.answerable(asked := np.append(ages, [] if since is None else since))
    found = Profiles(basis, groups, used, settings).means(used) + blank
    versions, lacking = (found[:, 1:] - found[:, :1]).swapaxes(1, 2), basis.support.lacks(asked)
    if since is not None:
        versions, lacking = versions[..., :-1] - versions[..., -1:], lacking[:-1] | lacking[-1]
    names = np.array(levels[1:] or [f"{more:+g}"], object)[:, None]
    figures = basis.variation.interval(versions, level)._asdict()
    table = query.table({"level": names, "age": ages, **figures, "extrapolated": lacking})
    table.attrs["reference"] = levels[0] if levels else None
    return table


def implied_prevalence(query: Query, ages: np.ndarray, threshold: float) -> pd.DataFrame:
    (basis, groups, at, level, _), (used, blank) = query, query.answerable(ages)
    found = Profiles(basis, groups, used, [at]).pairs(used, used, 0 * used, threshold)
    figures = basis.variation.interval(found[0, :, 0] + blank, level, is_chance=True)._asdict()
    del figures["p"]
    table = query.table({"age": ages, **figures})
    return table.assign(extrapolated=basis.support.lacks(table["age"].to_numpy()))


def responses(query: Query, start: float, ages: np.ndarray, change: float) -> pd.DataFrame:
    """Of a joint model."""
    (basis, groups, at, level, _), (used, blank) = query, query.answerable(ages)
    names, one = np.array(basis.spec.outcomes, object), basis.spec.only(basis.spec.outcomes[0])
    profiles = Profiles(basis._replace(spec=one), groups, np.append(start, used), [at])
    found = profiles.responses(start, used)[:, 0]
    versions = change * found.reshape(*found.shape[:2], len(names), len(names), -1) + blank
    keys = {"cause": names[:, None, None], "outcome": names[:, None], "start": start, "age": ages}
    table = query.table(keys | basis.variation.interval(versions, level)._asdict())
    table["p"] = table["p"].where((table["cause"] != table["outcome"]) & (table["se"] > 0))
    return table.assign(extrapolated=basis.support.lacks(table["age"].to_numpy()))


def recovery(
    query: Query, start: np.ndarray, start_z: np.ndarray, end: np.ndarray, threshold: float
) -> pd.DataFrame:
    """The arrays have an entry for each row of a group."""
    (basis, groups, at, level, _), (used, blank) = query, query.answerable(np.array([start, end]))
    used = np.where(np.isnan(blank := blank.sum(0)), basis.support.high, used)
    found = Profiles(basis, groups, used, [at]).pairs(used[0], used[1], start_z, threshold)[:, :, 0]
    with np.errstate(all="ignore"):
        # A kind of child counts as often as it is measured at `start_z`.
        mean, square, above = found[2:] / found[1] + blank
        expected, chance = (basis.variation.interval(x, level, x is above) for x in (mean, above))
        sd = np.sqrt(square.real.mean(0) - expected.estimate**2)
    table = {"start": start, "start_z": start_z, "end": end, "expected": expected.estimate}
    table |= {"se": expected.se, "lower": expected.lower, "upper": expected.upper, "sd": sd}
    table |= {"p_above": chance.estimate, "p_above_lower": chance.lower}
    lacking = basis.support.lacks(start) | basis.support.lacks(end)
    return query.table(table | {"p_above_upper": chance.upper, "extrapolated": lacking})

"""First values that a design imposes, moved so that groups differ as the model says.

Later visits are drawn given the first. So if a model makes two arms differ from the outset, and
their first values do not, the children's own effects make up the gap and cancel most of it.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.analyses.simulation.outcomes import Children
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.blocks import Visits
from jaxgrowth.models.specification import Population, Specification


def columns_behind(labels: Iterable[str], spec: Specification) -> set[str]:
    """The data columns whose effects are among the parameters `labels`."""
    ends = [":" + label.replace(" ", "") for label in labels]
    pairs = (pair for each in spec.encodings.values() for pair in zip(each.columns, each.reads))
    used = (reads for x, reads in pairs if any(y.endswith(":" + x.replace(" ", "")) for y in ends))
    return set().union(*used) - {"t"}


def modelled_differences(
    population: Population, schedule: Cohort, columns: Collection[str], device: str
) -> np.ndarray:
    """Each child's expected first value, less that with `columns` at their reference values."""
    count, spec = schedule.n_children, population.spec
    twice = schedule.visits.take(np.tile(schedule.first, 2)).reset_index(drop=True)
    for name in columns:
        twice.loc[count:, name] = _reference(twice[name])
    pairs = replace(schedule, visits=twice, offsets=np.arange(2 * count + 1))
    encoded = spec.model.encode(pairs, spec.encodings)
    visits = Visits(encoded.features, pairs.values, pairs.offsets, spec.entry)
    children = Children(population, encoded.covariates, visits, device)
    expected = children.first_visit(children.means).mean  # with no random effects
    return expected[:count] - expected[count:]


def without_differences(cohort: Cohort, columns: Collection[str]) -> Cohort:
    """`cohort`, less what `columns` explain of its first values by least squares, given age."""
    children = pd.DataFrame({name: cohort.per_child(name)[0] for name in columns}).dropna()
    contrasts = np.column_stack([_contrasts(children[name]) for name in columns])
    first = cohort.first[children.index]
    basis = np.column_stack([contrasts, np.ones(len(first)), cohort.ages[first]])
    slopes = np.linalg.lstsq(basis, cohort.values[first], rcond=None)[0]
    values = cohort.values.copy()
    values[first] -= contrasts @ slopes[:-2]
    return replace(cohort, visits=cohort.visits.assign(**{cohort.outcome: values}))


def _is_quantity(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column) and column.nunique() > 2


def _reference(column: pd.Series) -> Any:
    """A quantity's median, or else the first level."""
    return column.sort_values().iloc[len(column) // 2 * _is_quantity(column)]


def _contrasts(column: pd.Series) -> np.ndarray:
    """Columns that are zero at the reference."""
    if _is_quantity(column):
        return column.to_numpy(float) - float(_reference(column))
    codes, levels = pd.factorize(column, sort=True)
    return np.eye(len(levels))[codes, 1:]

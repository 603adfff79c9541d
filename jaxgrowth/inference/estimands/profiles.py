"""A model's figures at some ages, averaged over the covariates of a cohort's children.

Children with the same covariates are of one *kind*, and are worked out once. A *setting* gives all
of them the same value of some columns, as a comparison of groups needs.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort
from jaxgrowth.engine.prediction.moments import decays, mean_paths, pair_chances
from jaxgrowth.errors import DataError, JaxgrowthError, listing, unknown
from jaxgrowth.inference.estimands import visits
from jaxgrowth.inference.estimands.groups import TOGETHER, By, Groups, group_children, model_groups
from jaxgrowth.inference.estimands.variation import Variation
from jaxgrowth.inference.results.support import Support
from jaxgrowth.models.formulas.encoding import distinct_rows
from jaxgrowth.models.specification import Specification

BAND_CHILDREN = 128
"""The most kinds of child in a group from which an interval's width is found. Estimates use all."""
_CHUNK_VALUES = 2**20
_AGE = "~age"  # no column's name

Setting = Mapping[str, Any]
Measure = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From `[slot, variant, child]` and `[age, feature, child]` to `[variant, case, child]`."""


@dataclass(frozen=True)
class More:
    """In a setting, in place of a value: so much more than each child has."""

    amount: float = 1.0


class Basis(NamedTuple):
    """All that an estimate gives to its figures."""

    variation: Variation
    cohort: Cohort | None
    support: Support
    device: str
    spec: Specification
    """The population's, which for a joint model may be of one of its outcomes."""

    def only(self, outcome: str) -> "Basis":
        return self._replace(
            spec=self.spec.only(outcome), cohort=self.cohort and self.cohort.only(outcome)
        )

    @property
    def data(self) -> Cohort:
        if self.cohort is None:
            raise JaxgrowthError(
                "A saved fit holds no child's data. Use load(path, cohort=...) for this."
            )
        return self.cohort

    @property
    def columns(self) -> list[str]:
        """The model's covariates."""
        read = {*visits.trait_columns(self.spec), *self.spec.model.visit_columns()}
        return sorted(read - {self.cohort.age if self.cohort else None})

    def require_covariate(self, name: str) -> None:
        if name not in self.columns:
            raise DataError(unknown("covariate in this model", name, self.columns or ["-"]))

    def groups(self, by: By, taken: Collection[str], at: Setting) -> Groups:
        """With `by="auto"`, by the model's categorical covariates, unless `at` fixes them."""
        if not isinstance(at, Mapping):
            raise JaxgrowthError("at holds covariates' values by name, as in {'sex': 'F'}.")
        for name, value in at.items():
            self.require_covariate(name)
            if np.ndim(value) or pd.isna(value):
                raise DataError(f"`at` takes one value of {name}.")
        is_auto = isinstance(by, str) and by == "auto"
        if self.cohort is None and (is_auto or not by) and set(self.columns) <= set(at):
            return TOGETHER
        if is_auto:
            by = [name for name in model_groups(self.spec, self.data) if name not in at]
        groups = group_children(self.data, by, taken)
        if both := [name for name in groups.keys if name in at]:
            raise DataError(f"{both[0]} cannot both divide the children and be the same for all.")
        return groups


class _Kinds(NamedTuple):
    """A child of each kind, in order of group, and the kind's share of its group."""

    child: np.ndarray
    group: np.ndarray
    share: np.ndarray

    def thinned(self, most: int) -> "_Kinds":
        """An even sample from each group that has many."""
        parts, even = [], (np.arange(most) + 0.5) / most
        for rows in np.split(np.arange(len(self.group)), np.flatnonzero(np.diff(self.group)) + 1):
            share = self.share[rows]
            if len(rows) > most:
                rows = rows[np.searchsorted(share.cumsum(), even)]
                share = np.full(most, 1 / most)
            parts.append((self.child[rows], self.group[rows], share))
        return _Kinds(*map(np.concatenate, zip(*parts)))


class Profiles:
    """Its figures are versions `[version, setting, group, case]`; see `Variation`."""

    def __init__(
        self, basis: Basis, groups: Groups, ages: np.ndarray, settings: Sequence[Setting]
    ) -> None:
        self.basis, self.groups, self.settings = basis, groups, settings
        spec, gap = basis.spec, basis.support.gap
        self.ages = self.held = np.unique(ages)
        if spec.model.holds_inputs:
            entry = spec.entry_day / DAYS_PER_UNIT[spec.age_unit]
            self.ages = np.union1d(ages, visits.regular_visits(entry, ages.max(), gap))
            self.held = visits.held_ages(entry, self.ages, gap)

    def means(self, ages: np.ndarray) -> np.ndarray:
        spec, asked = self.basis.spec, np.searchsorted(self.ages, ages)

        def measure(slots: np.ndarray, features: np.ndarray) -> np.ndarray:
            if spec.model.has_linear_mean and not spec.model.holds_inputs:
                flat = features[asked].swapaxes(0, 1).reshape(features.shape[1], -1)
                curves = spec.model.mean_basis(spec.structure, list(flat))
                curves = curves.reshape(-1, len(asked), slots.shape[-1])
                return np.einsum("pvk,pak->vak", slots[spec.layout.linear[: len(curves)]], curves)
            slots = slots[: spec.layout.n_slots]
            lanes = slots.reshape(len(slots), -1), np.tile(features, slots.shape[1])
            paths = mean_paths(spec.layout, *lanes, spec.entry, self.basis.device)[asked]
            return paths.reshape(len(asked), *slots.shape[1:]).swapaxes(0, 1)

        return self._average(measure, len(self.ages))

    def pairs(
        self, early: np.ndarray, late: np.ndarray, first: np.ndarray, threshold: float
    ) -> np.ndarray:
        """The rows of `pair_chances`, ahead of the versions, for pairs of ages."""
        spec, begin, end = self.basis.spec, *np.searchsorted(self.ages, [early, late])
        rows = np.array([0 * begin, begin, end])
        if spec.model.holds_inputs:  # each leg passes every regular visit
            every = np.arange(len(self.ages))[:, None]
            rows = np.vstack([rows[:1], np.minimum(every, begin), every.clip(begin, end)])

        def measure(slots: np.ndarray, features: np.ndarray) -> np.ndarray:
            path, shape = features[rows].swapaxes(1, 2), (slots.shape[1], len(end), slots.shape[2])
            path[0, 0] = spec.entry
            if spec.model.counting_process():
                path[:, 0] = self.ages[rows, None] / self.basis.support.gap

            def lanes(array: np.ndarray) -> np.ndarray:
                leading = array.shape[:-3]
                return np.broadcast_to(array, (*leading, *shape)).reshape(*leading, -1)

            own, cluster_sd = np.split(lanes(slots[:, :, None]), [spec.layout.n_slots])
            cluster_sd = cluster_sd * spec.cluster_ratio(own)
            values = lanes(np.array([first, threshold + 0 * first])[:, None, :, None])
            given = own, lanes(path[:, :, None]), np.vstack([values, np.sum(cluster_sd**2, 0)])
            found = pair_chances(spec.counting_layout, *given, self.basis.device)
            return found.reshape(-1, *shape).swapaxes(0, 1).reshape(shape[0], -1, shape[2])

        versions = self._average(measure, 2 * rows.size)
        return np.array(np.split(versions, versions.shape[-1] // len(end), axis=-1))

    def responses(self, start: float, ages: np.ndarray) -> np.ndarray:
        """Of a joint model, to a unit change at `start`. Cases are `[cause, outcome, age]`."""
        layout, rows = self.basis.spec.layout, np.searchsorted(self.ages, [0 * ages + start, ages])

        def measure(slots: np.ndarray, features: np.ndarray) -> np.ndarray:
            _, count, width = slots.shape
            lanes = np.tile(slots[: layout.n_slots].reshape(layout.n_slots, -1), len(ages))
            ends = np.tile(features[rows].swapaxes(1, 2), count).reshape(2, -1, len(lanes.T))
            found = decays(layout, lanes, ends, self.basis.device).swapaxes(0, 1)
            return found.reshape(-1, count, width).swapaxes(0, 1)

        return self._average(measure, layout.n_slots * len(ages))

    def _average(self, measure: Measure, size: int) -> np.ndarray:
        """`size` is about the number of values that `measure` needs for one child and variant."""
        variation, kinds = self.basis.variation, self._kinds()

        def varied(covariates: np.ndarray, features: np.ndarray) -> np.ndarray:
            return variation.versions(measure(variation.slots(covariates), features), covariates)

        def central(covariates: np.ndarray, features: np.ndarray) -> np.ndarray:
            slots = variation.population.unknown_cluster(len(covariates)) @ covariates
            return measure(slots[:, None], features)

        few = kinds.thinned(BAND_CHILDREN if variation.is_cheap else BAND_CHILDREN // 4)
        versions = self._sum(varied, few, size * variation.size)
        if len(few.child) < len(kinds.child):
            versions += self._sum(central, kinds, size) - versions[0].real
        return versions

    def _sum(self, compute: Measure, kinds: _Kinds, size: int) -> np.ndarray:
        count, total = len(self.settings), np.zeros(0)
        step = max(_CHUNK_VALUES // (size * count), 1)
        for some in (slice(k, k + step) for k in range(0, len(kinds.child), step)):
            found = compute(*self._encode(kinds.child[some]))
            found = found.reshape(*found.shape[:2], count, -1) * kinds.share[some]
            if not len(total):
                total = np.zeros((*found.shape[:3], len(self.groups.keys)), found.dtype)
            groups, starts = np.unique(kinds.group[some], return_index=True)
            total[..., groups] += np.add.reduceat(found, starts, axis=-1)
        return np.moveaxis(total, 1, -1)

    def _kinds(self) -> _Kinds:
        basis, codes = self.basis, self.groups.codes
        settings, traits = self.settings, visits.trait_columns(basis.spec)
        free = [x for x in basis.columns if not all(_fixes(setting, x) for setting in settings)]
        own = [basis.data.per_child(x)[0] for x in free if x in traits]
        if len(own) < len(free):  # each child has a course of its own
            own.append(pd.Series(range(len(codes))))
        kind, child = distinct_rows([codes, *own], len(codes))
        ranks = [pd.factorize(column.take(child), sort=True)[0] for column in own]
        order = np.lexsort([*ranks[::-1], codes[child]])
        share = np.bincount(kind) / np.bincount(codes)[codes[child]]
        return _Kinds(child[order], codes[child][order], share[order])

    def _encode(self, who: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The covariates and `[age, feature, child]` of `who`, under each setting in turn."""
        spec, cohort, count = self.basis.spec, self.basis.cohort, len(self.ages)
        size, age = len(who) * len(self.settings), cohort.age if cohort else _AGE
        columns = {name: self._column(name, who) for name in self.basis.columns}
        frame = pd.DataFrame(columns | {age: np.tile(self.held, size)}, copy=False)
        children = Cohort(frame, count * np.arange(size + 1), (), age, spec.age_unit, spec.outcome)
        encoded = spec.model.encode_held(children, spec.encodings, np.tile(self.ages, size))
        features = np.reshape(encoded.features, (-1, size, count)).transpose(2, 0, 1)
        # Before the entry a child is at its start, so an early age must not set the path going.
        features[:, 0] = np.maximum(features[:, 0], spec.entry)
        return encoded.covariates, features

    def _column(self, name: str, who: np.ndarray) -> Any:
        """Unless it is set, a column that changes follows each child's latest value."""
        cohort, size, parts = self.basis.cohort, len(who) * len(self.ages), []
        for setting in self.settings:
            if _fixes(setting, name):
                parts.append(_constant(cohort, name, setting[name], size))
                continue
            assert cohort is not None
            if name in visits.trait_columns(self.basis.spec):
                own = cohort.per_child(name)[0].take(who.repeat(len(self.ages)))
            else:
                own = cohort.column(name).take(visits.latest_visits(cohort, who, self.held).ravel())
            parts.append(own.astype(float) + setting[name].amount if name in setting else own)
        return pd.concat(parts).array


def _fixes(setting: Setting, name: str) -> bool:
    return not isinstance(setting.get(name, More()), More)


def _constant(cohort: Cohort | None, name: str, value: Any, size: int) -> pd.Series:
    if cohort is None or (column := cohort.column(name)).dtype != "category":
        return pd.Series([value] * size)
    if value not in (levels := column.cat.categories):
        raise DataError(f"{name} has no level {value!r}. Choose from: {listing(levels)}.")
    return pd.Series([value] * size, dtype=column.dtype)

"""Several replicates as one large cohort, so that formulas and kernels run once for them all.

Each replicate keeps its own random numbers, and so is just what it would have been alone.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.analyses.simulation.outcomes import Children, draw_outcomes
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.runtime import choose_device
from jaxgrowth.errors import JaxgrowthError
from jaxgrowth.models.base import Encoded, Encodings, Model


def _end_to_end(offsets: Sequence[np.ndarray]) -> np.ndarray:
    return np.append(0, np.cumsum(np.concatenate(list(map(np.diff, offsets)))))


def _split(array: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray]:
    return [np.ascontiguousarray(x) for x in np.split(array, np.cumsum(sizes)[:-1], axis=-1)]


def encode_together(model: Model, cohorts: Sequence[Cohort], known: Encodings) -> list[Encoded]:
    """`model.encode` of each cohort. Where nothing was left to learn, they hold `known` itself."""

    def encode(cohort: Cohort) -> Encoded:
        found = model.encode(cohort, known)
        return found._replace(encodings=known) if found.encodings.keys() <= known.keys() else found

    if len(cohorts) > 1:
        visits = pd.concat([cohort.visits for cohort in cohorts], ignore_index=True)
        whole = replace(
            cohorts[0], visits=visits, offsets=_end_to_end([x.offsets for x in cohorts])
        )
        with suppress(JaxgrowthError):  # alone, the cohort at fault will name its own row
            encodings, covariates, features = encode(whole)
            if encodings is known:
                by_child = _split(covariates, [cohort.n_children for cohort in cohorts])
                by_visit = zip(*(_split(x, [c.n_visits for c in cohorts]) for x in features))
                return [Encoded(known, x, list(own)) for x, own in zip(by_child, by_visit)]
    return list(map(encode, cohorts))


class _Streams:
    """The replicates' generators as one, for draws whose last axis is of children or of visits."""

    def __init__(self, rngs: Sequence[np.random.Generator], each: Sequence[Children]) -> None:
        self.rngs = rngs
        counts = [len(x.visits.offsets) - 1 for x in each], [len(x.visits.values) for x in each]
        self._shares = {sum(own): own for own in counts}

    def _drawn(self, kind: str, size: Any) -> np.ndarray:
        *leading, count = np.atleast_1d(size)
        pairs = zip(self.rngs, self._shares[count])
        return np.concatenate([getattr(rng, kind)(size=(*leading, n)) for rng, n in pairs], axis=-1)

    def standard_normal(self, size: Any) -> np.ndarray:
        return self._drawn("standard_normal", size)

    def random(self, size: Any) -> np.ndarray:
        return self._drawn("random", size)

    def gumbel(self, size: Any) -> np.ndarray:
        return self._drawn("gumbel", size)


class _Joined(Children):
    """Those of several replicates of one population."""

    def __init__(self, each: Sequence[Children]) -> None:
        vars(self).update(vars(each[0]))
        self.each, self.means = each, np.hstack([own.means for own in each])
        features, values, offsets, _ = zip(*(own.visits for own in each))
        self.visits = self.visits._replace(
            features=list(map(np.concatenate, zip(*features))),
            values=np.concatenate(values),
            offsets=_end_to_end(offsets),
        )
        self.device = choose_device(self.device, len(offsets[0]) - 1)

    def draw_nonlinear(self, rng: Any) -> np.ndarray:
        """Apart, since how many are drawn again differs between replicates."""
        return np.hstack([own.draw_nonlinear(x) for own, x in zip(self.each, rng.rngs)])


def draw_together(
    each: Sequence[Children], firsts: Sequence[Any], rngs: Sequence[np.random.Generator]
) -> list[np.ndarray]:
    """`draw_outcomes` for each of several replicates of one population and one design."""
    if len(each) == 1:
        return [draw_outcomes(each[0], firsts[0], rngs[0])]
    first = None if firsts[0] is None else np.hstack(firsts)
    streams: Any = _Streams(rngs, each)
    values = draw_outcomes(_Joined(each), first, streams)
    return _split(values, [len(own.visits.values) for own in each])

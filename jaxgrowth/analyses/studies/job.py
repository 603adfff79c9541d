"""One scenario's replicates, each simulated and then analysed by every method."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxgrowth import progress as reporting
from jaxgrowth.analyses.simulation.simulator import Draw, Simulator
from jaxgrowth.analyses.studies.estimand.target import is_effect
from jaxgrowth.analyses.studies.methods import COLUMNS, Analysis, Answer, Batch, Method
from jaxgrowth.analyses.studies.own_model import truth_under


class Outcome(NamedTuple):
    """One method's answer to one replicate, with the true value of each term."""

    answer: Answer
    truth: np.ndarray

    def compact(self) -> "Outcome":
        """With one copy of each tuple of labels, which would otherwise outweigh the numbers."""
        return self._replace(answer=self.answer._replace(terms=_first_copy(self.answer.terms)))


@lru_cache(1024)
def _first_copy(terms: tuple[str, ...]) -> tuple[str, ...]:
    return terms


Replicates = dict[int, list[Outcome]]
"""One scenario's outcomes, by replicate and then by method."""


@dataclass(frozen=True, eq=False)
class Job:
    """A scenario and its methods: all that a worker needs."""

    simulator: Simulator
    methods: Mapping[str, Analysis]
    truth: Mapping[str, float]

    def run(self, seed: int, level: float, indices: Sequence[int]) -> Replicates:
        return self.begin(seed, level, indices)()

    def begin(self, seed: int, level: float, indices: Sequence[int]) -> Callable[[], Replicates]:
        """All that any thread may do. What it returns calls users' methods, and gives the rest."""

        def outcomes(method: Analysis) -> list[Outcome]:
            return [self._beside_truth(method, *x) for x in zip(method.answers(batch), batch.draws)]

        def finish() -> Replicates:
            with reporting.listening(None):
                by_method = [done.get(name) or outcomes(x) for name, x in self.methods.items()]
            return dict(zip(indices, map(list, zip(*by_method))))

        with reporting.listening(None):
            batch = Batch(self.simulator.draws(seed, indices), level, self.simulator.device)
            done = {name: outcomes(x) for name, x in self.methods.items() if not x.calls_back}
        return finish

    def _beside_truth(self, method: Analysis, answer: Answer, draw: Draw) -> Outcome:
        renamed = method.terms if isinstance(method, Method) else None
        labels = renamed if isinstance(renamed, Mapping) else {}
        known = dict(truth_under(answer.spec, draw) if answer.spec else draw.truth)
        named = dict(self.truth)
        if effect := self.simulator.effect:
            effects = filter(is_effect, [*answer.terms, *labels.values()])
            named = dict.fromkeys(effects, effect.size) | named
        known |= named
        truth = [named.get(t, known.get(labels.get(t, t), np.nan)) for t in answer.terms]
        return Outcome(answer._replace(spec=None), np.array(truth, float))

    def definition(self) -> Any:
        """What decides its results, which the device does not."""
        own = self.simulator
        values = [sorted(own.params.items()), sorted(self.truth.items())]
        specs = [population.spec for population in own.populations[:1]]
        draws = [(population.vector, population.floor) for population in own.populations]
        return [
            own.model,
            own.design,
            values,
            specs,
            draws,
            self.methods,
            *filter(None, [own.effect]),
        ]


def tabulate(done: Mapping[str, Replicates], methods: Sequence[str]) -> pd.DataFrame:
    """A row for each scenario, method, replicate and term."""
    tables = [
        _table(scenario, method, {k: replicates[k][m] for k in sorted(replicates)})
        for scenario, replicates in done.items()
        for m, method in enumerate(methods)
    ]
    return pd.concat(tables, ignore_index=True)


def _table(scenario: str, method: str, by_replicate: Mapping[int, Outcome]) -> pd.DataFrame:
    """A failed replicate has an empty row for each term, so that no count can miss it."""
    outcomes = by_replicate.values()
    answers = [outcome.answer for outcome in outcomes]
    every = list(dict.fromkeys(term for answer in answers for term in answer.terms)) or [""]
    terms = [answer.terms or every for answer in answers]
    blank = np.full((len(every), 1 + len(COLUMNS)), np.nan)
    numbers = np.vstack([np.column_stack([t, a.values]) if a.terms else blank for a, t in outcomes])
    owner = np.repeat(np.arange(len(answers)), list(map(len, terms)))
    keys = {"scenario": scenario, "method": method, "replicate": np.array([*by_replicate])[owner]}
    return pd.DataFrame(keys).assign(
        term=[term for own in terms for term in own],
        **dict(zip(["truth", *COLUMNS], numbers.T)),
        boundary=np.array([answer.boundary for answer in answers])[owner],
        failure=np.array([answer.failure for answer in answers], object)[owner],
    )

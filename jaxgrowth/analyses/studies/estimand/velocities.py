"""A velocity metric as a test of the difference between arms."""

from dataclasses import dataclass

import numpy as np

from jaxgrowth.analyses.simulation.design import Design
from jaxgrowth.analyses.studies.estimand.target import Estimand, terms_for
from jaxgrowth.analyses.studies.methods import COLUMNS, Analysis, Answer, Batch, VelocityMethod


@dataclass(frozen=True, eq=False)
class VelocityTest(Analysis):
    """It keeps the arms' p-values alone, since a velocity is no difference in z at an age."""

    method: VelocityMethod
    column: str

    @classmethod
    def of(cls, metric: str, estimand: Estimand, design: Design) -> "VelocityTest":
        """Over the visits from the start to the age, in every child who has two."""
        by = " + ".join(f"`{name}`" for name in (*estimand.strata, estimand.column))
        rounds, reach = np.array(estimand.rounds), design.jitter + design.enrolment
        reach = estimand.slack if design.template else reach
        start = rounds[rounds <= estimand.start + estimand.slack].max(initial=rounds[0])
        start = min(start, max(estimand.start, rounds[0])) - design.jitter
        end = rounds[rounds >= estimand.at].min(initial=max(rounds[-1], estimand.at)) + reach
        limits: dict = {"start": None if start <= rounds[0] else float(start), "end": float(end)}
        method = VelocityMethod(metric, by, **limits, options={"min_visits": 2})
        return cls(method, estimand.column)

    def columns(self) -> list[str]:
        return self.method.columns()

    def answers(self, batch: Batch) -> list[Answer]:
        return list(map(self._tests, self.method.answers(batch)))

    def _tests(self, answer: Answer) -> Answer:
        own = f"velocity:{self.column}"
        rows = [k for k, term in enumerate(answer.terms) if term.partition("[T.")[0] == own]
        if not rows:
            return answer
        levels = [answer.terms[k].partition("[T.")[2][:-1] for k in rows]
        values = np.where(np.array(COLUMNS) == "p", answer.values[rows], np.nan)
        return answer._replace(terms=tuple(terms_for(levels)), values=values)

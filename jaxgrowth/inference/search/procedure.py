"""The order in which one family's models are tried.

The procedure only decides. It yields the candidates that it needs next, and reads the outcomes
from `trials`, so that the driver can fit several at once.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from jaxgrowth.inference.search.families import Candidate, Family, Term
from jaxgrowth.models.base import Model

Requests = Iterator[tuple[str, list[Candidate]]]


class Trial(NamedTuple):
    step: str
    model: Model
    failure: str
    figures: Mapping[str, float]
    """Log-likelihood and criteria, which a failure lacks."""
    p: Mapping[Term, float]
    """The Wald test of each covariate term."""


@dataclass
class Procedure:
    family: Family
    trials: Mapping[Candidate, Trial]
    criterion: str
    trim: float

    def score(self, candidate: Candidate) -> float:
        return self.trials[candidate].figures.get(self.criterion, math.inf)

    @property
    def best(self) -> Candidate:
        return min(self.trials, key=self.score)

    def run(self) -> Requests:
        family = self.family
        plain = Candidate(family.name, 0, family.errors[0], correlated=family.correlated)
        yield "order", [plain.to_degree(k) for k in range(family.max_degree + 1)]
        if math.isinf(self.score(self.best)):
            yield "errors", [plain._replace(errors=kind) for kind in family.errors]
        if math.isinf(self.score(self.best)):
            return
        yield from self._add_effects()
        yield "errors", [self.best._replace(errors=kind) for kind in family.errors]
        if family.covariates:
            yield from self._covariates()
        if len((best := self.best).random) > 1:
            yield "covariance", [best._replace(correlated=not best.correlated)]
        yield from self._simplify()
        # Outliers come last, since each model takes several times as long with them.
        robust, own = self.best._replace(outliers=True), self.trials[self.best].model
        if family.measurement_error == "auto" and own.measurement_error != "robust":
            # Effects on the noise or the rate may only have stood in for them.
            plainer = robust._replace(random=robust.random - set(family.nonlinear))
            yield "outliers", list(dict.fromkeys([robust, plainer]))

    def _add_effects(self) -> Requests:
        for name in self.family.nonlinear:
            yield "random effects", [self.best._replace(random=self.best.random | {name})]
        for degree in range(1, self.family.max_degree + 1):
            yield "random effects", [larger := self.best.to_random_degree(degree)]
            if self.best != larger:
                break
        # The paper's general form, in which every power has an effect.
        yield "random effects", [self.best.to_random_degree(self.best.degree)]

    def _covariates(self) -> Requests:
        base, names = self.best, self.family.covariates
        parts = self.family.parts(base.degree)
        current = base._replace(terms=frozenset((part, name) for part in parts for name in names))
        yield "covariates", [current]
        if self.trials[current].failure:
            # Too much for the data at once, so each covariate is tried on the level in turn.
            for name in names:
                current = self.best._replace(terms=self.best.terms | {(0, name)})
                yield "covariates", [current]
            current = self.best
        # Terms go one at a time, since those of one covariate stand in for each other.
        while tests := self.trials[current].p:
            weakest = max(tests, key=tests.__getitem__)
            smaller = current._replace(terms=current.terms - {weakest})
            needless = tests[weakest] > self.trim
            yield "trim", [smaller]
            if not needless and self.score(smaller) >= self.score(current):
                break
            current = smaller

    def _simplify(self) -> Requests:
        """Early steps can take up a power or an effect that only stood in for a later one."""
        while True:
            best, simpler = self.best, []
            if best.random_degree > 0:
                fewer = best.to_random_degree(best.random_degree - 1)
                if len(fewer.random) == 1:  # which has only one covariance, perhaps tried already
                    fewer = fewer._replace(correlated=self.family.correlated)
                simpler.append(fewer)
            if best.degree > best.random_degree:
                simpler.append(best.to_degree(best.degree - 1))
            yield "simplify", simpler
            if self.best == best:
                return

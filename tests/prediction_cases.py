"""Fits that the tests of prediction share, since each new model takes seconds to compile."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

import jaxgrowth as jg
from jaxgrowth.inference.estimands.profiles import Basis
from jaxgrowth.inference.estimands.variation import Draws
from jaxgrowth.inference.results.support import Support
from jaxgrowth.models.parameterisation import LEAST_FLOOR
from jaxgrowth.models.specification import Population, bind
from tests.oracles import as_cohort, simulate_ou

MONTH = 30.4375
_SPLINE = "bs(t, knots=[0.25], lower_bound=0, upper_bound=1.5)"
SPLINE_LMM = jg.LMM(f"{_SPLINE} + arm + x", "1 + t", residual="ar1")


@cache
def cubic_fit():
    return jg.fit(jg.datasets.TWO_SITE_MODEL, jg.datasets.two_site(240))


def with_arms(seed, n=120, **options):
    frame = simulate_ou(seed, n, trend=-0.5, half_life=40, **options)
    return frame.assign(arm=np.where(frame["group"], "b", "a"))


@cache
def lmm_fit():
    return jg.fit(SPLINE_LMM, as_cohort(with_arms(1)))


@dataclass
class Known:
    """An Estimate made of given values, with equal weight on each set of them."""

    data: object
    values: list
    device: str = "auto"
    is_joint: bool = False

    @classmethod
    def of(cls, model, cohort, *values):
        return cls(bind(model, cohort), list(values))

    @property
    def spec(self):
        return self.data.spec

    @property
    def bound(self):
        return self.data

    @property
    def support(self):
        return Support.of(self.data.cohort).to(self.spec.age_unit).within(*self.spec.age_range)

    def populations(self, count):
        vectors = map(self.spec.parameters.vector, self.values[:count])
        return [Population(self.spec, vector, LEAST_FLOOR) for vector in vectors]

    def basis(self, count):
        draws = Draws(self.populations(count))
        return Basis(draws, self.data.cohort, self.support, self.device, draws.population.spec)


def entry_params(fit):
    population = fit.from_entry
    parameters = population.spec.parameters
    return dict(zip(parameters.labels, parameters.report(population.vector, population.floor)))


def child(days, values, **columns):
    return as_cohort(pd.DataFrame({"id": "c", "agedays": days, "zwfl": values, **columns}))

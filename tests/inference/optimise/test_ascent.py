import numpy as np
import pytest
from scipy.optimize import BFGS, rosen, rosen_der

import jaxgrowth as jg
from benchmarks.validate_defaults import Plan, simulate
from jaxgrowth.inference.maximum_likelihood.fitting import _fit_batch
from jaxgrowth.inference.optimise.ascent import Points, Surface, bfgs, climb
from tests.oracles import as_cohort


@pytest.mark.parametrize("seed", range(8))
def test_the_curvature_is_updated_as_by_scipys_damped_bfgs(seed):
    root, (moved, change) = np.split(np.random.default_rng(seed).normal(size=(7, 5)), [5])
    curvature = root @ root.T + np.eye(5)
    theirs = BFGS("damp_update", init_scale=curvature)
    theirs.initialize(5, "hess")
    theirs.update(moved, 10 * change)
    (ours,) = bfgs(curvature[None], moved[None], 10 * change[None])
    np.testing.assert_allclose(ours, theirs.get_matrix(), rtol=1e-10)


class Valleys(Surface):
    """Rosenbrock's, each moved by its problem's number."""

    def at(self, points, x):
        own = (x - points.problem[:, None]).T
        return points.replace(x=x, value=-rosen(own), gradient=-rosen_der(own).T)

    def reach(self, points):
        return np.ones_like(points.x)


def test_each_problem_of_a_batch_reaches_its_own_top():
    start = Points.unevaluated(
        np.arange(20)[:, None] + np.random.default_rng(0).normal(size=(20, 2))
    )
    points, stalled = climb(Valleys(), Valleys().at(start, start.x), 1e-14)
    np.testing.assert_allclose(points.x, 1 + np.arange(20)[:, None] + [0, 0], atol=1e-5)
    assert not stalled.any()


@pytest.mark.optimised
def test_a_batch_of_weak_fits_gives_each_what_it_gets_alone():
    model = jg.PolynomialSDE(3, covariates={"a2": "arm"})
    cohorts = [as_cohort(simulate(Plan("birth", "quarterly", 0.25, 40), k)) for k in range(6)]
    batch = _fit_batch([(model, cohort) for cohort in cohorts], "quadrature", False, "cpu")
    for together, cohort in zip(batch, cohorts):
        np.testing.assert_allclose(together.table(), jg.fit(model, cohort).table(), rtol=1e-9)

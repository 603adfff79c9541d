import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import jaxgrowth as jg
from jaxgrowth.inference.bayes import prior
from jaxgrowth.inference.bayes.priors import make_priors
from jaxgrowth.inference.bayes.space import Space
from jaxgrowth.inference.objective import Objective
from jaxgrowth.models.parameters import LEAST_FLOOR
from jaxgrowth.models.specification import bind


def rich_model(**changes):
    options = {
        "covariates": {"a1": "year", "a2": "site"},
        "random": ["a1", "a2"],
        "correlated": True,
        "measurement_error": True,
    }
    return jg.PolynomialSDE(1, **options | changes)


def test_the_density_over_coordinates_is_the_prior_on_the_labels(ou_cohort):
    given = {
        "a3": dist.Uniform(-9, 9),
        "sd(a2)": dist.LogNormal(1, 0.5),
        "cor(a1,a2)": dist.Uniform(0, 1),
        "start": dist.TruncatedNormal(0, 1, high=2),
    }
    objective = Objective.build(bind(rich_model(), ou_cohort), floor=LEAST_FLOOR)
    parameters, chart = objective.parameters, objective.chart
    priors = make_priors(objective, given)
    follows = (chart.power * (np.arange(parameters.size) != chart.rate), chart.log_power)
    entries = parameters.structure.layout.entries
    space = Space(priors, chart.scale, *follows, chart.centring, chart.unit, 7.0, entries, 0)

    @jax.jit
    def parts(x):
        located = space.locate(x)
        change = jax.jacfwd(lambda x: space.locate(x).elements)(x)
        return located, change, priors.log_density(located.elements)

    gaps = []
    for x in np.random.default_rng(0).normal(size=(6, parameters.size)):
        with jax.enable_x64(True):
            located, change, density = jax.device_get(parts(x))
        values = parameters.report(located.vector, 0.0)
        np.testing.assert_allclose(values, located.elements[parameters.elements], atol=1e-12)
        named = dict(zip(parameters.labels, values))
        assert abs(named["a3"]) < 9 and named["start"] < 2 and named["cor(a1,a2)"] > 0
        gaps.append(located.log_prior - density - np.linalg.slogdet(change)[1])
    assert np.ptp(gaps) < 1e-7


@pytest.mark.parametrize(
    "make", [rich_model, lambda **options: jg.LMM("t + site", "t", residual="car1", **options)]
)
def test_the_defaults_do_not_depend_on_the_unit_of_time(ou_cohort, make):
    cohorts = [
        jg.simulate(prior(make(time_scale=scale), ou_cohort, draws=1, seed=2)).values
        for scale in (365.25, 30.0)
    ]
    np.testing.assert_allclose(*cohorts, rtol=1e-5, atol=1e-5)


def test_the_defaults_follow_the_scale_of_the_outcome(ou_cohort, mixed_ou):
    frame = ou_cohort.to_frame().assign(z=lambda f: 1000 * f["z"])
    grams = jg.read_cohort(frame, id="id", age="age", age_unit="months", outcome="z")
    small, large = (prior(mixed_ou, cohort, draws=20).draws for cohort in (ou_cohort, grams))
    np.testing.assert_allclose(large["alpha"], small["alpha"])
    np.testing.assert_allclose(large[["beta", "sd(beta)"]], 1000 * small[["beta", "sd(beta)"]])
    np.testing.assert_allclose(large["log_sigma"], small["log_sigma"] + np.log(1000))


def test_prior_draws_have_the_stated_distributions(ou_cohort):
    given = {"sd(a2)": dist.Normal(0, 2), "a1": dist.Uniform(-9, -3)}
    drawn = prior(rich_model(), ou_cohort, priors=given, draws=3000)
    expected = {
        "a1": stats.uniform(-9, 6),
        "sd(a2)": stats.halfnorm(scale=2),
        # Uniform over 3 by 3 correlation matrices gives each correlation this.
        "cor(a1,a2)": stats.beta(1.5, 1.5, -1, 2),
        "cor(start,a2)": stats.beta(1.5, 1.5, -1, 2),
    }
    for label, distribution in expected.items():
        assert stats.kstest(drawn.draws[label], distribution.cdf).pvalue > 0.001
    assert drawn.summary().loc["a1", "prior"] == "Uniform(-9, -3), as given"


def test_a_covariate_far_from_zero_leaves_the_average_child_plausible(ou_cohort):
    draws = prior(rich_model(), ou_cohort).draws
    rate = -(draws["a1"] + 2012 * draws["a1:year"])
    assert (rate > 0).mean() > 0.9 and 2 < rate.median() < 30


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"bta": dist.Normal()}, "Did you mean 'beta'"),
        ({"beta": (0, 1)}, "NumPyro distribution"),
        ({"beta": dist.Poisson(2)}, "one continuous number"),
        ({"beta": dist.Normal(np.zeros(2), 1)}, "one continuous number"),
        ({"sd(beta)": dist.Uniform(-2, -1)}, "rules out every value"),
    ],
)
def test_bad_priors_are_refused(ou_cohort, mixed_ou, given, message):
    with pytest.raises(jg.ModelError, match=message):
        prior(mixed_ou, ou_cohort, priors=given)

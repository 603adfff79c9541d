import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import transforms
from scipy import stats

import jaxgrowth as jg
from jaxgrowth.inference.bayes.priors.coordinates import Space, make_space
from jaxgrowth.inference.bayes.priors.densities import make_priors
from jaxgrowth.inference.bayes.priors.predictive import prior
from jaxgrowth.inference.bayes.priors.support import support
from jaxgrowth.inference.bayes.sampler.target import Normal, Target
from jaxgrowth.inference.optimise.problem import Problem
from jaxgrowth.models.parameterisation import LEAST_FLOOR
from jaxgrowth.models.specification import bind


def rich_model(**changes):
    options = {
        "covariates": {"a1": "year", "a2": "site"},
        "random": ["a1", "a2"],
        "correlated": True,
        "measurement_error": True,
    }
    return jg.PolynomialSDE(1, **options | changes)


def shifted(base, loc, scale=1.0):
    return dist.TransformedDistribution(base, transforms.AffineTransform(loc, scale))


def mixed(*parts):
    return dist.MixtureGeneral(dist.Categorical(np.full(2, 0.5)), list(parts))


def chained(base, *steps):
    return dist.TransformedDistribution(base, transforms.ComposeTransform(steps))


@pytest.mark.parametrize(
    ("distribution", "ends"),
    [
        (dist.StudentT(3), (-np.inf, np.inf)),
        (dist.LogNormal(), (0, np.inf)),
        (dist.InverseGamma(2.0), (0, np.inf)),
        (dist.Pareto(2.0, 3.0), (2, np.inf)),
        (dist.LogUniform(2.0, 3.0), (2, 3)),
        (dist.TruncatedCauchy(high=-1.0), (-np.inf, -1)),
        (dist.ImproperUniform(dist.constraints.greater_than(2.0), (), ()), (2, np.inf)),
        (shifted(dist.Exponential(), 7), (7, np.inf)),
        (shifted(dist.LogNormal(), 7, -2).mask(True), (-np.inf, 7)),
        (shifted(shifted(dist.Beta(2, 2), -1, 2), 0, -3), (-3, 3)),
        (
            chained(dist.Normal(), transforms.SigmoidTransform(), transforms.AffineTransform(2, 3)),
            (2, 5),
        ),
        (chained(dist.Uniform(1, 4), transforms.PowerTransform(-0.5)), (0.5, 1)),
        (chained(dist.Beta(2, 2), transforms.ExpTransform().inv), (-np.inf, 0)),
        (chained(dist.HalfNormal(), transforms.ExpTransform()), (1, np.inf)),
        (dist.FoldedDistribution(dist.Normal(1)), (0, np.inf)),
        (dist.FoldedDistribution(dist.Uniform(-3, -2)), (2, 3)),
        (mixed(dist.Uniform(0, 1), dist.Uniform(-2, 5)), (-2, 5)),
        (mixed(shifted(dist.Exponential(), 1), shifted(dist.Gamma(2), 1)), (1, np.inf)),
    ],
)
def test_a_priors_support_is_where_it_has_density(distribution, ends):
    assert support(distribution) == pytest.approx(ends, abs=1e-6)


def test_every_kind_of_parameter_stays_within_its_prior(ou_cohort):
    limits = {"t": (2, 3), "sd(t)": (1, 2), "cor(Intercept,t)": (-0.9, -0.5)}
    limits |= {"rho": (0.2, 0.3), "residual_sd": (4, 5), "measurement_sd": (0.5, 0.6)}
    given = {k: shifted(dist.Uniform(), high, low - high) for k, (low, high) in limits.items()}
    model = jg.LMM("t", "t", residual="car1", measurement_error=True)
    problem = Problem.of(bind(model, ou_cohort), floor=LEAST_FLOOR)
    parameters = problem.parameters
    with jax.enable_x64(True):
        space = make_space(problem, make_priors(problem, given))
        x = np.random.default_rng(0).normal(0, 5, (300, parameters.size))
        located = jax.device_get(jax.jit(jax.vmap(space.locate))(x))
    assert np.isfinite(located.log_prior).all()
    sampled = dict(zip(parameters.labels, parameters.report(located.vector, 0.0).T))
    for draws in (sampled, prior(model, ou_cohort, priors=given, draws=300).draws):
        for label, ends in limits.items():
            assert (draws[label].min(), draws[label].max()) == pytest.approx(ends, rel=0.02)
            assert ends[0] <= draws[label].min() and draws[label].max() <= ends[1]


def test_limits_on_correlations_hold_together(ou_cohort):
    """The first two leave the third, which is uniform, only its higher values."""
    given = dict.fromkeys(["cor(start,a1)", "cor(start,a2)"], shifted(dist.Uniform(), 0.8, 0.1))
    problem = Problem.of(bind(rich_model(), ou_cohort), floor=LEAST_FLOOR)
    parameters = problem.parameters
    with jax.enable_x64(True):
        space = make_space(problem, make_priors(problem, given))
        target, start = Target(space, problem.marginal), space.near(problem.origin, parameters)
        assert np.isfinite(target.locate(start).log_prior)
        x = target.draw(Normal(start, np.eye(len(start))), np.random.default_rng(0), 100)
        draws = dict(zip(parameters.labels, parameters.report(target.locate(x).vector, 0.0).T))
    assert all(draws[label].min() >= 0.8 and draws[label].max() <= 0.9 for label in given)
    assert draws["cor(a1,a2)"].min() > 2 * 0.8**2 - 1


def test_the_density_over_coordinates_is_the_prior_on_the_labels(ou_cohort):
    given = {
        "a3": dist.Uniform(-9, 9),
        "sd(a2)": dist.LogNormal(1, 0.5),
        "cor(a1,a2)": dist.Uniform(0, 1),
        "start": dist.TruncatedNormal(0, 1, high=2),
    }
    problem = Problem.of(bind(rich_model(), ou_cohort), floor=LEAST_FLOOR)
    parameters, chart = problem.parameters, problem.chart
    priors = make_priors(problem, given)
    rate, entries = chart.rate, parameters.structure.layout.entries
    follows = (rate.power * (np.arange(parameters.size) != rate.element), rate.log_power)
    space = Space(priors, chart.scale, *follows, rate.centring, rate.unit[0], 7.0, entries, 0)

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
    frame = frame.rename(columns={"z": "grams"})
    grams = jg.read_cohort(frame, id="id", age="age", age_unit="months", outcome="grams")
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
        ({"sd(beta)": shifted(dist.Exponential(), -1, -1)}, "rules out every value"),
        ({"beta": dist.Delta(1.0)}, "beta is a single point"),
        ({"beta": mixed(dist.Uniform(0, 1), dist.Uniform(2, 3))}, "has a gap"),
        ({"beta": mixed(shifted(dist.Exponential(), 1), dist.Normal())}, "hides its bounds"),
    ],
)
def test_bad_priors_are_refused(ou_cohort, mixed_ou, given, message):
    with pytest.raises(jg.ModelError, match=message):
        prior(mixed_ou, ou_cohort, priors=given)

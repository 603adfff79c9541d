import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import jaxgrowth as jg
from jaxgrowth.engine.integration.rules import Effort
from jaxgrowth.inference.bayes import sampling
from jaxgrowth.inference.bayes.likelihood import PLACING
from jaxgrowth.inference.bayes.posterior import SamplingWarning
from jaxgrowth.inference.bayes.sampler.target import efforts
from jaxgrowth.inference.optimise.problem import make_marginal
from jaxgrowth.models.parameterisation import LEAST_FLOOR
from jaxgrowth.models.specification import bind

VISITS = 4
PRIORS = {
    "Intercept": dist.Normal(0.5, 1),
    "sd(Intercept)": dist.HalfNormal(1),
    "residual_sd": dist.Uniform(0.5, 2),
}


def as_cohort(z):
    child, age = (index.ravel() for index in np.indices(z.shape))
    frame = pd.DataFrame({"id": child, "age": age, "z": z.ravel()})
    return jg.read_cohort(frame, id="id", age="age", age_unit="months", outcome="z")


def child_loglik(z, mean, between, within):
    """Of a random intercept model, in closed form."""
    whole = within**2 + VISITS * between**2
    deviance = VISITS * (z.var() / within**2 + (z.mean() - mean) ** 2 / whole)
    deviance += np.log(whole) + (VISITS - 1) * np.log(within**2) + VISITS * np.log(2 * np.pi)
    return -deviance / 2


@pytest.fixture(scope="module")
def alike():
    """Children whose means differ less than chance would have them."""
    z = np.random.default_rng(1).normal(size=(12, VISITS))
    return z - 0.5 * z.mean(axis=1, keepdims=True)


@pytest.fixture(scope="module")
def posterior(alike):
    options = {"draws": 2000, "chains": 2, "priors": PRIORS, "progress": False}
    return jg.sample(jg.LMM("1"), as_cohort(alike), **options)


@pytest.mark.optimised
def test_a_boundary_fit_gives_the_posterior_of_a_grid(alike, posterior):
    assert jg.fit(jg.LMM("1"), as_cohort(alike)).boundary == ("sd(Intercept)",)
    middles = (np.arange(90) + 0.5) / 90
    grid = np.meshgrid(2.4 * middles - 1.2, 1.5 * middles, 0.5 + 1.5 * middles)
    log = sum(child_loglik(z, *grid) for z in alike)
    weight = np.exp(log - log.max()) * stats.norm.pdf(grid[0], 0.5) * stats.norm.pdf(grid[1])
    summary = posterior.summary()
    assert posterior.converged and posterior.divergences == 0
    for label, values in zip(PRIORS, grid):
        mean = np.average(values, weights=weight)
        sd = np.sqrt(np.average((values - mean) ** 2, weights=weight))
        assert summary.loc[label, "mean"] == pytest.approx(mean, abs=0.08 * sd)
        assert summary.loc[label, "sd"] == pytest.approx(sd, rel=0.07)


@pytest.mark.parametrize("method", ["nuts", "svi"])
def test_a_transformed_prior_keeps_its_support_against_the_data(alike, method):
    above = dist.TransformedDistribution(dist.Exponential(), dist.transforms.AffineTransform(1, 1))
    options = {"priors": PRIORS | {"Intercept": above}, "method": method, "progress": False}
    posterior = jg.sample(jg.LMM("1"), as_cohort(alike), chains=2, **options)
    middles = (np.arange(60) + 0.5) / 60
    grid = np.meshgrid(1 + 1.5 * middles, 3 * middles, 0.5 + 1.5 * middles)
    log = sum(child_loglik(z, *grid) for z in alike) - grid[0] - grid[1] ** 2 / 2
    expected = np.average(grid[0], weights=np.exp(log - log.max()))
    assert posterior.draws["Intercept"].min() > 1
    assert posterior.params["Intercept"] == pytest.approx(expected, abs=0.03)
    assert posterior.priors["Intercept"] == "TransformedDistribution from 1 to inf, as given"


def test_arviz_gets_each_childs_likelihood_and_agrees_on_the_diagnostics(alike, posterior):
    arviz = pytest.importorskip("arviz")
    data = posterior.to_arviz()
    expected = [child_loglik(z, *(posterior.draws[k].to_numpy() for k in PRIORS)) for z in alike]
    logliks = data.log_likelihood["visits"]
    assert logliks.dims == ("chain", "draw", "child")
    np.testing.assert_allclose(logliks.values.reshape(-1, len(alike)).T, expected, atol=1e-8)
    assert arviz.loo(data, pointwise=True).pareto_k.shape == (len(alike),)
    summary = posterior.summary()
    for label in PRIORS:
        assert float(arviz.rhat(data)[label]) == pytest.approx(summary["r_hat"][label], abs=1e-4)
        assert float(arviz.ess(data)[label]) == pytest.approx(summary["ess"][label], rel=0.1)


@pytest.mark.filterwarnings("ignore::jaxgrowth.inference.bayes.posterior.SamplingWarning")
def test_the_seed_decides_the_draws(alike):
    options = {"draws": 20, "chains": 3, "warmup": 30, "priors": PRIORS, "progress": False}
    first, again, other = (
        jg.sample(jg.LMM("1"), as_cohort(alike), seed=seed, **options).values for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other) and not np.allclose(first[0], first[1])


def test_a_sampler_that_fails_says_so_and_predicts_nothing(alike):
    options = {"draws": 100, "chains": 2, "target_accept": 0.02, "priors": PRIORS}
    with pytest.warns(SamplingWarning, match="diverged"):
        failed = jg.sample(jg.LMM("1"), as_cohort(alike), progress=False, **options)
    assert not failed.converged and "SAMPLING FAILED" in str(failed)
    with pytest.raises(jg.JaxgrowthError, match="Sampling failed"):
        jg.simulate(failed)


@pytest.mark.optimised
def test_divergences_under_the_default_step_are_tried_again(alike, monkeypatch):
    for name in ("EASY", "HARD"):
        monkeypatch.setattr(sampling, name, (150, 0.02))
    options = {"draws": 700, "chains": 2, "priors": PRIORS, "progress": False}
    posterior = jg.sample(jg.LMM("1"), as_cohort(alike), **options)
    assert posterior.run.target_accept == sampling.CAREFUL and posterior.divergences == 0


def test_the_variational_option_matches_the_fit_of_a_large_cohort():
    rng = np.random.default_rng(0)
    cohort = as_cohort(rng.normal(size=(1000, VISITS)) + rng.normal(size=(1000, 1)))
    fit = jg.fit(jg.LMM("1"), cohort)
    posterior = jg.sample(jg.LMM("1"), cohort, method="svi", priors=PRIORS, progress=False)
    summary = posterior.summary()
    assert posterior.converged and summary["r_hat"].isna().all()
    assert ((summary["mean"] - fit.params).abs() < 0.15 * fit.se).all()
    np.testing.assert_allclose(summary["sd"], fit.se, rtol=0.06)
    assert "variational" in str(posterior)


def test_a_mixed_ou_recovers_the_truth(ou_posterior, ou_truth):
    summary = ou_posterior.summary(0.99)
    assert ou_posterior.converged and ou_posterior.run.quadrature_error < 0.1
    assert list(summary.index) == list(ou_truth)
    assert pd.Series(ou_truth).between(summary["lower"], summary["upper"]).all()


@pytest.mark.optimised
def test_a_rule_that_is_too_coarse_is_replaced_and_sampled_again(mixed_ou, ou_cohort, monkeypatch):
    warm_up = sampling.nuts.warm_up

    def spoilt(*arguments):
        target, *rest = warm_up(*arguments)
        return replace(target, effort=Effort(1)), *rest

    monkeypatch.setattr(sampling.nuts, "warm_up", spoilt)
    with pytest.warns(SamplingWarning, match="effective draws"):
        posterior = jg.sample(mixed_ou, ou_cohort, draws=40, chains=2, warmup=60, progress=False)
    assert posterior.run.nodes >= 3 and posterior.run.quadrature_error < 0.1


@pytest.mark.parametrize(
    "options",
    [
        {"draws": 0},
        {"draws": 100.5},
        {"draws": 10**9},
        {"chains": 0},
        {"seed": -1},
        {"warmup": 3},
        {"target_accept": 1},
        {"method": "gibbs"},
        {"warmup": 100, "method": "svi"},
    ],
)
def test_bad_options_are_refused(mixed_ou, ou_cohort, options):
    with pytest.raises(jg.JaxgrowthError, match=next(iter(options))):
        jg.sample(mixed_ou, ou_cohort, **options)


def test_an_effect_on_the_variance_itself_is_refused(ou_cohort):
    with pytest.raises(jg.ModelError, match="no posterior"):
        jg.sample(jg.OU(noise="sigma2", random=["sigma2"]), ou_cohort)


SCRIPT = """
import sys, jax, jaxgrowth as jg
jax.numpy.ones(2).sum()
model, truth = jg.LMM("1", None), {"Intercept": 0.0, "residual_sd": 1.0}
cohort = jg.simulate(model, jg.Design(20, [0, 1, 2], "months"), truth)
jg.fit(model, cohort)
assert "numpyro" not in sys.modules
assert jg.sample(model, cohort, draws=200, chains=3).values.shape == (3, 200, 2)
assert jax.local_device_count() == 2 and not jax.config.jax_enable_x64
"""


def test_chains_run_with_a_bar_on_two_devices_in_a_process_that_has_used_jax():
    environment = {name: value for name, value in os.environ.items() if name != "CI"}
    environment |= {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu", "FORCE_COLOR": "1"}
    command = [sys.executable, "-c", SCRIPT]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Sampling" in done.stderr and "600/600" in done.stderr and not done.stdout


def test_nodes_follow_a_posterior_that_shrinks_onto_one_of_them(ou_cohort):
    """With the start almost a function of the effect on alpha, the first visit pins that effect."""
    model = jg.OU(random=["alpha", "beta"], measurement_error=False)
    params = {"alpha": 8, "beta": -0.5, "log_sigma": 0.7, "sd(alpha)": 1, "sd(beta)": 0.8}
    params |= {"start": 0, "sd(start)": 1.1, "cor(start,beta)": 0, "cor(start,alpha)": 0}
    pinned = params | {"cor(start,alpha)": 0.99}
    bound = bind(model, ou_cohort)
    marginal, vector = make_marginal(bound, LEAST_FLOOR, "auto"), bound.spec.parameters.vector
    anchor = marginal.evaluate(vector(params), PLACING, None)
    found = marginal.evaluate(vector(pinned), efforts(marginal.layout)[2], anchor).loglik
    assert found == pytest.approx(jg.loglik(model, ou_cohort, pinned), abs=0.1)

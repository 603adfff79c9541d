import json
from dataclasses import replace

import jax
import numpy as np
import pytest

import jaxgrowth as jg
from jaxgrowth.inference.bayes import child_effects
from jaxgrowth.inference.bayes.diagnostics import mixing
from jaxgrowth.models.specification import bind
from jaxgrowth.report.page import render
from jaxgrowth.report.posterior import posterior_sections


@pytest.fixture(scope="module")
def likelihood(mixed_ou, ou_cohort):
    return jg.marginal_likelihood(mixed_ou, ou_cohort)


def test_the_jax_likelihood_has_the_right_value_and_gradient(
    likelihood, mixed_ou, ou_cohort, ou_truth
):
    def exact(label="alpha", step=0.0):
        return jg.loglik(mixed_ou, ou_cohort, ou_truth | {label: ou_truth[label] + step})

    with jax.enable_x64(True):
        both = jax.jit(jax.value_and_grad(likelihood))
        value, gradient = jax.device_get(both(ou_truth))
        assert both(ou_truth | {"sd(beta)": -0.1})[0] == -np.inf
    assert value == pytest.approx(exact(), abs=1e-3)
    for label, slope in gradient.items():
        assert slope == pytest.approx((exact(label, 1e-3) - exact(label, -1e-3)) / 2e-3, abs=5e-3)


def test_the_jax_likelihood_refuses_single_precision_and_wrong_labels(likelihood, ou_truth):
    with pytest.raises(jg.JaxgrowthError, match="float64"):
        jax.grad(likelihood)(ou_truth)
    with pytest.raises(jg.ModelError, match="no value: beta"):
        likelihood({label: value for label, value in ou_truth.items() if label != "beta"})


@pytest.mark.optimised
def test_effects_drawn_at_fixed_parameters_have_the_moments_of_quadrature(likelihood, ou_truth):
    fit = replace(likelihood.fit, vector=likelihood.fit.spec.parameters.vector(ou_truth))
    count = 1000
    means, sds = child_effects.effect_moments(fit.data, np.tile(fit.vector, (count, 1)), 0, "auto")
    errors = (means - fit.random_effects) / fit.random_effects_sd * np.sqrt(count)
    assert errors.abs().max(axis=None) < 4
    np.testing.assert_allclose((sds / fit.random_effects_sd).mean(), 1, atol=0.02)


@pytest.mark.optimised
def test_effect_draws_are_indexed_by_draw_and_child(ou_posterior):
    effects = ou_posterior.effect_draws(5)
    assert effects.index.names == ["draw", "id"] and effects.shape == (5 * 30, 2)
    assert list(effects) == ["alpha", "beta"] and effects.notna().all(axis=None)


def test_populations_keep_their_draws_and_add_an_uncertain_start(ou_posterior, ou_cohort):
    populations = ou_posterior.populations(700)
    parameters = populations[0].spec.parameters
    values = dict(
        zip(parameters.labels, np.array([parameters.report(*p[1:]) for p in populations]).T)
    )
    np.testing.assert_allclose(values["alpha"], ou_posterior.draws["alpha"][::2])
    first = ou_cohort.values[ou_cohort.first]
    assert values["start"].mean() == pytest.approx(first.mean(), abs=0.03)
    assert values["start"].std() == pytest.approx(first.std() / np.sqrt(len(first)), rel=0.15)
    assert values["sd(start)"].mean() == pytest.approx(first.std(), rel=0.1)


def test_simulation_carries_the_uncertainty(ou_posterior):
    design = jg.Design(2000, [0, 12], "months")
    means = [jg.simulate(ou_posterior, design, seed=k).values[1::2].mean() for k in range(25)]
    assert np.std(means) == pytest.approx(ou_posterior.draws["beta"].std(), rel=0.4)


def test_a_forecast_is_the_mixture_over_draws(ou_posterior, ou_cohort):
    history = ou_cohort.select(ou_cohort.ages < 2)
    every = ou_posterior.from_entry

    def from_draws(*rows):
        chosen = {"from_entry": every._replace(vector=every.vector[list(rows)])}
        return jg.forecast(replace(ou_posterior, stored=chosen), history, [11], nodes=9)

    low, high = (pick(ou_posterior.draws["beta"]) for pick in (np.argmin, np.argmax))
    both, one, other = from_draws(low, high), from_draws(low, low), from_draws(high, high)
    np.testing.assert_allclose(both["mean"], (one["mean"] + other["mean"]) / 2, atol=1e-6)
    variance = (one["sd"] ** 2 + other["sd"] ** 2) / 2 + (one["mean"] - other["mean"]) ** 2 / 4
    np.testing.assert_allclose(both["sd"] ** 2, variance, rtol=1e-5)


def test_the_mean_curve_has_the_posteriors_band(ou_posterior):
    curve = jg.population_mean(ou_posterior, ages=[11]).iloc[0]
    beta = ou_posterior.summary().loc["beta"]  # by then the start is forgotten
    assert curve["mean"] == pytest.approx(beta["mean"], abs=0.05)
    width = curve["upper"] - curve["lower"]
    assert width == pytest.approx(beta["upper"] - beta["lower"], rel=0.2)


def test_a_saved_posterior_comes_back_the_same(ou_posterior, ou_cohort, tmp_path):
    path = tmp_path / "posterior.json"
    ou_posterior.save(path)
    loaded = jg.load(path)
    assert str(loaded) == str(ou_posterior)
    np.testing.assert_array_equal(loaded.from_entry.vector, ou_posterior.from_entry.vector)
    with pytest.raises(jg.JaxgrowthError, match="no child's data"):
        loaded.effect_draws()
    assert jg.load(path, ou_cohort).effect_draws(2).equals(ou_posterior.effect_draws(2))
    with pytest.raises(jg.DataError, match="not the cohort"):
        jg.load(path, ou_cohort.select(ou_cohort.ages < 9))

    few = bind(ou_posterior.spec, ou_cohort.select_children(np.arange(30) < 2))
    with pytest.raises(jg.DataError, match="allow_rare_levels"):
        replace(ou_posterior, bound=few).save(path)

    record = json.loads(path.read_text())
    record["draws"]["vector"]["@array"][0][0][0] += 50
    path.write_text(json.dumps(record))
    with pytest.raises(jg.DataError, match="edited"):
        jg.load(path)


def test_chains_that_disagree_are_named_in_the_summary_and_the_report(ou_posterior):
    vectors = ou_posterior.vectors.copy()
    vectors[0, :, 1] += 1
    apart = replace(ou_posterior, vectors=vectors)
    assert "do not yet agree on beta:" in apart.failure and "not converged" in apart.params.name
    page = render("Posterior", posterior_sections(apart))
    assert "do not yet agree on beta" in page and page.count("data:image/png") == 2
    assert "Half-t(3, " in page


def test_short_chains_that_miss_a_tail_still_have_an_effective_size():
    independent = np.random.default_rng(0).normal(size=(2, 100, 200))
    tail = mixing(independent)["ess_tail"]
    assert np.isfinite(tail).all()
    assert np.median(tail) == pytest.approx(200, rel=0.3)

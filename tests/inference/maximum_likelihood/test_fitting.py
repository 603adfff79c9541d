"""Known truth, invariance and honest failure."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxgrowth as jg
from benchmarks.common import paper_cohort, paper_model
from benchmarks.validate_convergence import varied
from jaxgrowth.engine.compiling import kernels
from jaxgrowth.inference.optimise import convergence, pilot
from tests.oracles import as_cohort, simulate_ou

PLAIN_OU = jg.OU(measurement_error=False)


@pytest.mark.parametrize("error", [0, 0.35])
@pytest.mark.parametrize("enrol", [(0, 0), (365, 365), (0, 600)])
@pytest.mark.optimised
def test_defaults_recover_the_truth_whenever_children_enrol(enrol, error):
    frame = simulate_ou(7, n=3000, visits=9, enrol=enrol, half_life=40, error=error)
    fit = jg.fit(jg.OU(), as_cohort(frame))
    assert fit.converged
    assert fit.model.measurement_error == "robust"
    truth = pd.Series({"alpha": np.log(2) / 40 * 365.25, "sd(beta)": 0.9})
    assert fit.params["measurement_sd"] == pytest.approx(error, abs=0.15)
    assert ((fit.params - truth) / fit.se).abs().max() < 3
    assert fit.half_life == pytest.approx(40, rel=0.2)
    assert fit.params["sd(beta)"] == pytest.approx(0.9, rel=0.05)


def test_a_site_first_seen_long_after_entry_does_not_spoil_the_fit():
    frame = simulate_ou(8, n=400, visits=8, enrol=(500, 500))
    early = simulate_ou(9, n=400, visits=8)
    frame = pd.concat([frame[frame.group == 1], early[early.group == 0]])
    fit = jg.fit(replace(PLAIN_OU, covariates={"beta": "group"}), as_cohort(frame))
    assert fit.converged
    assert abs(fit.half_life - 20) < 3 and fit.se["beta:group"] < 0.15
    assert "say little about start:group" in str(fit)


def test_units_time_scale_and_row_order_do_not_change_the_fit():
    frame = paper_cohort(120, seed=2)
    base = jg.fit(paper_model(), as_cohort(frame))
    for unit, days in [("months", 30.4375), ("years", 365.25)]:
        shuffled = frame.assign(agedays=frame["agedays"] / days).sample(frac=1, random_state=0)
        fit = jg.fit(paper_model(), as_cohort(shuffled, age_unit=unit))
        np.testing.assert_allclose(fit.params, base.params, rtol=1e-6)
        assert fit.fingerprint == base.fingerprint
    fit = jg.fit(paper_model(time_scale=1), as_cohort(frame))
    assert fit.loglik == pytest.approx(base.loglik, abs=1e-5)
    assert fit.half_life == pytest.approx(base.half_life, rel=1e-5)
    assert fit.se["a5"] * 730.5**4 == pytest.approx(base.se["a5"], rel=1e-4)


def test_other_covariates_and_cohort_sizes_compile_nothing():
    jg.fit(paper_model(), as_cohort(paper_cohort(100)))
    compiled = set(kernels._loaded)
    frame = paper_cohort(700).eval("birthwt = 3000 + id % 7 * 100")
    fit = jg.fit(paper_model(covariates={"a2": "site * birthwt"}), as_cohort(frame))
    assert fit.converged and "a2:site[T.TZ]:birthwt" in fit.params
    assert set(kernels._loaded) == compiled
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("seed", [0, 5, 10, 15, 20, 25, 30, 35, 31, 46])
@pytest.mark.optimised
def test_varied_cohorts_converge(seed):
    model, frame = varied(seed)
    # With normal errors, the gross outliers of the last defeat a random rate.
    model = replace(model, measurement_error=seed != 46)
    fit = jg.fit(model, as_cohort(frame))
    assert fit.converged
    assert jg.loglik(model, as_cohort(frame), fit.params) == pytest.approx(fit.loglik, abs=0.01)


def test_a_user_sde_gives_the_fit_of_the_built_in_one():
    model = jg.LinearSDE(
        a=lambda t, p: -p["alpha"],
        b=lambda t, p: p["alpha"] * p["beta"],
        g=lambda t, p: jnp.exp(p["log_sigma"]),
        parameters={"alpha": 1, "beta": 0, "log_sigma": 0},
        measurement_error=False,
    )
    cohort = as_cohort(simulate_ou(10))
    ours, built_in = jg.fit(model, cohort), jg.fit(PLAIN_OU, cohort)
    assert ours.loglik == pytest.approx(built_in.loglik, abs=1e-5)
    np.testing.assert_allclose(ours.se, built_in.se, rtol=0.01)


def test_a_variance_at_zero_is_a_valid_fit_on_the_boundary():
    frame = simulate_ou(11, between=0)
    frame["zwfl"] -= frame.groupby("id")["zwfl"].transform("mean") / 2
    model = replace(PLAIN_OU, first_visit="condition")
    fit, simpler = (jg.fit(m, as_cohort(frame)) for m in (model, replace(model, random=[])))
    assert fit.converged and fit.boundary == ("sd(beta)",)
    assert fit.params["sd(beta)"] == 0 == fit.intervals().loc["sd(beta)", "lower"]
    assert fit.loglik == pytest.approx(simpler.loglik, abs=1e-5)
    assert (fit.random_effects == 0).all(axis=None)
    assert "on the boundary" in str(fit)
    assert simpler.bic == pytest.approx(3 * np.log(200 * 11) - 2 * simpler.loglik)
    assert fit.bic == pytest.approx(4 * np.log(200) - 2 * fit.loglik)


def test_reversion_too_fast_to_see_is_said():
    frame = simulate_ou(12, half_life=0.1, gap=90)
    frame["zwfl"] -= 0.05 * frame["zwfl"].shift(fill_value=0)
    fit = jg.fit(PLAIN_OU, as_cohort(frame))
    assert fit.converged and "alpha" in fit.boundary and "too fast" in str(fit)
    assert fit.params["sd(beta)"] == pytest.approx(0.86, abs=0.1)


def test_a_fit_that_did_not_converge_says_so_everywhere(monkeypatch, tmp_path):
    monkeypatch.setattr(convergence, "MAX_HESSIANS", 0)
    fit = jg.fit(PLAIN_OU, as_cohort(simulate_ou(13)))
    fit.save(tmp_path / "fit.json")
    for shown in (fit, jg.load(tmp_path / "fit.json")):
        assert not shown.converged and shown.se.isna().all()
        assert "DID NOT CONVERGE" in str(shown) and "Try fewer" in shown._repr_html_()
        assert "not converged" in str(shown.params)
        with pytest.raises(jg.JaxgrowthError, match="did not converge"):
            shown.populations(1)


@pytest.mark.parametrize(
    ("model", "visits", "message"),
    [
        (jg.OU(covariates={"beta": "one"}), 5, "beta, beta:one"),
        (jg.OU(covariates={"beta": "text"}), 5, "text.* is constant"),
        (jg.OU(covariates={"alpha": "group + twice"}), 5, "alpha:group, alpha:twice"),
        (jg.OU(inputs="one"), 5, "beta, input:one"),
        (jg.PolynomialSDE(3), 3, "a2, a3, a4, a5.* 3 distinct ages"),
        (jg.LMM("t + I(t**2) + I(t**3)"), 3, r"I\(t \*\* 3\)"),
        (replace(PLAIN_OU, first_visit="condition"), 2, r"log_sigma, sd\(beta\)"),
        (jg.OU(), 1, "No child has two visits"),
        (jg.OU(covariates={"beta": "gruop"}), 5, "Did you mean 'group'"),
        (jg.OU(covariates={"beta": "x"}), 5, "changes within .* `inputs`"),
        (jg.OU(noise="sigma2", random=["sigma2"]), 5, "laplace"),
    ],
)
def test_what_cannot_be_fitted_is_named(model, visits, message):
    frame = simulate_ou(14, visits=visits, jitter=0)
    frame = frame.assign(one=1.0, text="same", twice=2 * frame["group"])
    with pytest.raises(jg.JaxgrowthError, match=message):
        jg.fit(model, as_cohort(frame))


def test_a_fit_lists_the_rows_that_its_model_leaves_out():
    frame = simulate_ou(15, n=60, visits=5).drop([1, 2, 3, 4]).reset_index(drop=True)
    frame.loc[frame["id"] == 1, "group"] = np.nan
    frame.loc[6, "group"] = np.nan  # known from the child's other visits
    model = replace(PLAIN_OU, covariates={"beta": "group"}, first_visit="condition")
    fit = jg.fit(model, as_cohort(frame))
    assert sorted(fit.audit["row"]) == [0, 1, 2, 3, 4, 5]
    assert fit.n_visits + len(fit.audit) == len(frame)
    assert "Left out 5 rows: the child's group is missing" in str(fit)


def test_residuals_are_standard_and_follow_the_transition():
    frame = simulate_ou(16, n=300, visits=30)
    fit = jg.fit(PLAIN_OU, as_cohort(frame))
    assert fit.residuals.std() == pytest.approx(1, abs=0.03)
    own = dict(fit.params) | {"beta": fit.params["beta"] + fit.random_effects.loc[3, "beta"]}
    child = fit.fitted[fit.fitted["id"] == 3]
    t, z = child["agedays"].to_numpy() / 365.25, child["zwfl"].to_numpy()
    mean, variance = fit.model.transition(own, t[:-1], t[1:], z[:-1])
    np.testing.assert_allclose(child[["fitted", "sd"]][1:].T, [mean, variance**0.5])
    np.testing.assert_allclose(fit.sandwich_se, fit.se, rtol=0.2)


def test_sandwich_errors_grow_when_the_model_is_wrong():
    frame = simulate_ou(17, n=500, half_life=0.01)
    fit = jg.fit(jg.LMM("1", None), as_cohort(frame))
    means = frame.groupby("id")["zwfl"].mean()
    assert fit.sandwich_se["Intercept"] == pytest.approx(means.std(ddof=0) / 500**0.5, rel=5e-3)
    assert fit.sandwich_se["Intercept"] > 2 * fit.se["Intercept"]


def test_asking_for_a_gpu_that_is_absent_is_an_error():
    if jax.default_backend() != "cpu":
        pytest.skip("there is a GPU")
    with pytest.raises(jg.JaxgrowthError, match="finds none"):
        jg.fit(PLAIN_OU, as_cohort(simulate_ou(18)), device="gpu")


def test_a_conditioned_lmm_predicts_from_a_mean_that_follows_the_data():
    cohort = as_cohort(paper_cohort(460))
    model = jg.LMM("t + I(t**2) + I(t**3)", "t", residual="ar1", first_visit="condition")
    simulated = jg.simulate(jg.fit(model, cohort), seed=0)
    assert simulated.values.mean() == pytest.approx(cohort.values.mean(), abs=0.15)


def test_a_large_cohort_with_a_level_too_rare_for_its_pilot_sample(monkeypatch):
    frame = simulate_ou(19, n=8500, visits=5)
    cohort = as_cohort(frame.assign(rare=(frame["id"] < 2) * 1.0))
    model = replace(PLAIN_OU, covariates={"beta": "rare"})
    piloted = jg.fit(model, cohort)
    monkeypatch.setattr(pilot, "LEAST_CHILDREN", 10**6)
    assert ((piloted.params - jg.fit(model, cohort).params) / piloted.se).abs().max() < 1e-3


@pytest.mark.parametrize("model", [jg.OU(), jg.LMM("1", "1")])
def test_an_outcome_that_is_a_trait_of_the_child_is_refused(model):
    cohort = as_cohort(simulate_ou(3, n=50, visits=5))
    trait = cohort.visits.assign(**{cohort.outcome: np.cos(cohort.child)})
    with pytest.raises(jg.DataError, match="never changes within a child"):
        jg.fit(model, as_cohort(trait))


def test_a_model_that_passes_through_every_visit_has_no_maximum():
    cohort = as_cohort(simulate_ou(3, n=50, visits=5))
    lines = np.cos(cohort.child) + np.sin(cohort.child) * cohort.days / 300
    fit = jg.fit(jg.LMM("t", "1 + t"), as_cohort(cohort.visits.assign(**{cohort.outcome: lines})))
    assert "no maximum" in fit.failure
    assert fit.se.isna().all()


@pytest.mark.parametrize("seed", [0, 5, 15, 25])
@pytest.mark.optimised
def test_varied_cohorts_converge_with_outliers(seed):
    model, frame = varied(seed)
    assert jg.fit(model, as_cohort(frame)).converged


def test_a_true_model_that_conditions_on_first_visits_is_calibrated():
    fit = jg.fit(paper_model(), as_cohort(paper_cohort(300)))
    assert not fit.misfit and fit.calibration["coverage"].between(0.87, 0.93).all()

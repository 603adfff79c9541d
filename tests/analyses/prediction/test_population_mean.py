from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from scipy.special import stdtrit

import jaxgrowth as jg
from tests.oracles import as_cohort, covariance_of
from tests.prediction_cases import (
    MONTH,
    SPLINE_LMM,
    Known,
    cubic_fit,
    entry_params,
    lmm_fit,
    with_arms,
)


def design_at(fit, rows):
    fitted = fit.data.cohort.to_frame().assign(t=fit.data.cohort.days / 365.25)
    return model_matrix(fit.model.fixed, fitted).model_spec.get_model_matrix(rows)


def test_an_lmms_mean_and_band_are_those_of_its_fixed_effects():
    fit = lmm_fit()
    found = jg.population_mean(fit, ages=[10, 100, 300], at={"x": 1})
    design = design_at(fit, found.assign(t=found["age"] / 365.25, x=1))
    names = list(design.columns)
    se = np.sqrt(np.diag(design @ fit.cov().loc[names, names] @ design.T))
    assert found["arm"].tolist() == ["a"] * 3 + ["b"] * 3
    np.testing.assert_allclose(found["mean"], design @ fit.params[names])
    np.testing.assert_allclose(found["se"], se, rtol=1e-5)
    freedom = [jg.wald_test(fit, row).denominator_df for _, row in design.iterrows()]
    np.testing.assert_allclose(found["upper"] - found["mean"], stdtrit(freedom, 0.975) * se, 1e-5)


def test_a_pooled_mean_averages_each_childs_latest_values():
    fit = jg.fit(SPLINE_LMM, as_cohort(with_arms(4, 300)))
    rows = fit.data.cohort.to_frame().query("agedays <= 100").groupby("id").last()
    design = design_at(fit, rows.assign(t=100 / 365.25)).mean()
    found = jg.population_mean(fit, by=None, ages=100).iloc[0]
    se = np.sqrt(design @ fit.cov().loc[design.index, design.index] @ design)
    assert found["mean"] == pytest.approx(design @ fit.params[design.index])
    assert found["se"] == pytest.approx(se, rel=0.02)


def test_an_lmm_that_conditions_on_first_visits_still_follows_the_data():
    frame = with_arms(5, 300)
    frame.loc[frame["agedays"] == 0, "zwfl"] -= 2
    cohort = as_cohort(frame)
    fits = [jg.fit(replace(SPLINE_LMM, first_visit=k), cohort) for k in ("condition", "model")]
    conditioned, modelled = (jg.population_mean(fit, by=None) for fit in fits)
    np.testing.assert_allclose(conditioned["mean"], modelled["mean"], atol=0.1)


def test_an_sdes_mean_is_that_of_its_reverting_children():
    fit, ages = cubic_fit(), np.array([0, 20, 200, 730])
    params, names = entry_params(fit), ["a1", "a2", "a3", "start"]
    covariance, rate = covariance_of(params, names), (np.arange(4000) + 0.5) * -0.02
    moved = (rate - params["a1"]) * covariance[0, :, None] / covariance[0, 0]
    own = params | {name: params[name] + effect for name, effect in zip(names, moved)}
    weights = np.exp(-(moved[0] ** 2) / (2 * covariance[0, 0]))
    means = [fit.model.transition(own, 0, age / 730.5, own["start"])[0] for age in ages]
    found = jg.population_mean(fit, ages=ages).query("site == 'SA'")
    np.testing.assert_allclose(found["mean"], means @ weights / weights.sum(), atol=1e-6)


def test_the_band_has_the_error_of_the_start_and_holds_the_observed_means():
    found = jg.population_mean(cubic_fit())
    np.testing.assert_allclose(found["age"], np.tile(np.arange(25) * MONTH, 2))
    birth, later = found.query("age == 0"), found.query("age > 0")
    np.testing.assert_allclose(birth["se"], birth["observed_se"], rtol=0.3)
    assert (later["se"] < 1.2 * later["observed_se"]).all()
    assert (abs(later["mean"] - later["observed"]) < 3.5 * later["observed_se"]).all()


def test_observed_means_are_of_the_nearest_visits():
    frame = cubic_fit().data.cohort.to_frame()
    expected = frame.groupby(["site", np.rint(frame["agedays"] / MONTH)])["zwfl"]
    found = jg.population_mean(cubic_fit())[["observed", "observed_se", "n"]]
    np.testing.assert_allclose(found, expected.agg(["mean", "sem", "size"]))


def test_draws_give_the_band_by_their_quantiles():
    fit, shifts = lmm_fit(), np.linspace(-1, 1, 41)
    draws = [fit.params.add(pd.Series({"Intercept": shift}), fill_value=0) for shift in shifts]
    found = jg.population_mean(Known.of(fit.model, fit.data.cohort, *draws), level=0.5, ages=50)
    centre = jg.population_mean(fit, ages=50)[["mean"]].to_numpy()
    np.testing.assert_allclose(found[["lower", "mean", "upper"]], centre + np.array([-0.5, 0, 0.5]))


def test_ages_far_apart_do_not_pool_the_visits_between():
    monthly = jg.population_mean(cubic_fit())
    sparse = jg.population_mean(cubic_fit(), ages=[3 * MONTH, 20 * MONTH])
    np.testing.assert_allclose(sparse["observed"], monthly["observed"][[3, 20, 28, 45]])


def test_an_input_moves_an_ous_level():
    params = {"alpha": 5, "beta": 0, "log_sigma": 0, "input:x": 2, "start": 0}
    params |= {"sd(beta)": 1, "sd(start)": 1, "cor(start,beta)": 0}
    known = Known.of(jg.OU(inputs="x", measurement_error=False), as_cohort(with_arms(0)), params)
    found = jg.population_mean(known, ages=[0, 45, 300], at={"x": 1})
    np.testing.assert_allclose(found["mean"], -0.4 * np.expm1(-5 * found["age"] / 365.25))

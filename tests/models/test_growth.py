"""GrowthSDE against TMB, dense Gaussians and known truth."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad
from scipy.stats import multivariate_normal

import jaxgrowth as jg
from benchmarks.peers import growth_exact
from tests.growth_cases import CUBIC, TRUTH, dense, frame, labelled, reference_fit, unlabelled
from tests.oracles import as_cohort, reference

REFERENCE = reference("growth.json")
NORMAL = {name: value for name, value in TRUTH.items() if "outlier" not in name}


def require_match(fit, expected):
    """The reference has no level unless it says so, which is a level with an SD of zero."""
    estimates, errors = (pd.Series(labelled(expected[k])) for k in ("estimate", "se"))
    assert fit.converged
    assert ((fit.params[estimates.index] - estimates) / errors).abs().max() < 0.3
    found = jg.loglik(fit.model, fit.data.cohort, estimates)
    assert found == pytest.approx(expected["loglik"], abs=0.01)


def test_tmb_is_matched_on_a_simulated_cohort():
    fit, expected = reference_fit(), REFERENCE["simulated_460"]
    require_match(fit, expected["outliers_level"])
    errors = pd.Series(labelled(expected["outliers_level"]["se"]))
    np.testing.assert_allclose(fit.se[errors.index], errors, rtol=0.03)
    normal = jg.fit(jg.GrowthSDE(CUBIC, measurement_error=True), fit.data.cohort)
    require_match(normal, expected["normal_level"])
    assert jg.compare([normal, fit])["p"].iloc[1] < 1e-100
    assert not fit.misfit and "measurement_error='robust'" in normal.misfit[-1]


@pytest.mark.parametrize(
    ("name", "file", "age", "unit", "outcome"),
    [
        ("content_zwfl", "content", "agedays", "days", "zwfl"),
        ("content_zlen", "content", "agedays", "days", "zlen"),
        ("smocc_zlen", "smocc", "age", "years", "hgt_z"),
    ],
)
def test_tmb_is_matched_on_real_cohorts(shared, name, file, age, unit, outcome):
    columns = {"id": "id", "age": age, "age_unit": unit, "outcome": outcome}
    cohort = jg.read_cohort(shared(f"data/{file}.csv"), **columns)
    for kind, error in (("normal", True), ("outliers", "auto")):
        model = jg.GrowthSDE(CUBIC, random=[], measurement_error=error)
        require_match(jg.fit(model, cohort), REFERENCE[name][kind])


def test_covariates_inputs_and_a_season_have_the_dense_likelihood():
    data, rng = frame(6, 2, 7), np.random.default_rng(0)
    data = data.assign(g=data["id"] % 2, w=data["id"] / 5, x=rng.random(42), s=rng.random(42))
    data["agedays"] -= data.groupby("id")["agedays"].transform("min")
    on = {"mean": "g", "level": "w", "rate": "g", "sd(start)": "g", "measurement_sd": "g"}
    model = jg.GrowthSDE("t + s + I(w ** 2)", covariates=on, inputs="x", measurement_error=True)
    own = {k: v for k, v in NORMAL.items() if not k.startswith("mean")}
    params = own | {"mean": 0.1, "mean:t": -0.5, "mean:s": 0.3, "mean:I(w ** 2)": -0.2}
    params |= {"mean:g": 0.2, "mean:t:g": 0.4, "level:w": 0.7, "input:x": -3.0, "rate:g": 0.5}
    params |= {"sd(start):g": -0.3, "measurement_sd:g": 0.1}
    expected = 0
    for _, child in data.groupby("id"):
        (g, w), t = child[["g", "w"]].iloc[0], child["agedays"].to_numpy() / 365.25
        p = NORMAL | {"rate": 0.9 * np.exp(0.5 * g), "sd(start)": 1.1 * np.exp(-0.3 * g)}
        power, pushed = p["rate"] * 0.53, np.zeros(len(t))
        for k, x in enumerate(child["x"][:-1]):
            for j in range(k + 1, len(t)):
                left = quad(lambda s, a=power: (0.03 + s) ** a, t[k], t[k + 1])[0]
                pushed[j] += -3 * x * left / (0.03 + t[j]) ** power
        mean = 0.1 - 0.5 * t + 0.3 * child["s"] - 0.2 * w**2 + g * (0.2 + 0.4 * t) + 0.7 * w
        covariance = growth_exact.moments(t, p | {"measurement_sd": 0.16 + 0.1 * g}, 0)[1]
        expected += multivariate_normal(mean + pushed, covariance).logpdf(child["zwfl"])
    assert jg.loglik(model, as_cohort(data), params) == pytest.approx(expected, abs=1e-8)


def test_the_unit_of_time_changes_nothing():
    cohort = as_cohort(frame(60, 3, 10))
    models = (jg.GrowthSDE(measurement_error=True, time_scale=days) for days in (365.25, 30.0))
    one, other = (jg.fit(model, cohort) for model in models)
    np.testing.assert_allclose(one.params.to_numpy(), other.params.to_numpy(), atol=2e-3)


def test_simulated_cohorts_have_the_dense_moments():
    days, p = [0, 30, 200, 600], TRUTH | {"measurement_sd": 0.5, "outlier_share": 0.1}
    design = jg.Design(40_000, days, "days")
    values = jg.simulate(jg.GrowthSDE(CUBIC), design, labelled(p), seed=1).values.reshape(-1, 4)
    mean, covariance, error = dense(days, p)
    np.testing.assert_allclose(values.mean(0), mean, atol=0.02)
    np.testing.assert_allclose(np.cov(values.T), covariance + np.diag(error + 0.1), atol=0.04)


def test_implied_means_and_correlations_are_the_dense_ones():
    fit, days = reference_fit(), [10, 90, 600]
    p = unlabelled(fit.params)
    mean, covariance, error = dense(days, p)
    covariance += np.diag(error + p["outlier_share"] * p["outlier_sd"] ** 2)
    sd = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(jg.implied_correlation(fit, days), covariance / np.outer(sd, sd))
    np.testing.assert_allclose(jg.population_mean(fit, ages=days)["mean"], mean)


def test_a_stream_follows_the_slice_density_of_one_child():
    fit = reference_fit()
    one = replace(fit, bound=fit.data.take(np.arange(460) == 7))
    found = jg.streams(one, start_ages=100, start_z=-2, step=50, end=300).query("fold == 0")
    p, ages = unlabelled(fit.params), found["age"].to_numpy()
    own = dense(ages, p)[0] + one.random_effects["level"].iloc[0]
    left = fit.model.transition(p, ages[0] / 365.25, ages / 365.25, -2 - own[0])[0]
    np.testing.assert_allclose(
        left / left[0],
        ((100 / 365.25 + p["age_offset"]) / (ages / 365.25 + p["age_offset"]))
        ** (p["rate"] * (p["age_offset"] + 0.5)),
    )
    np.testing.assert_allclose(found["z"], own + left)


@pytest.mark.parametrize("days", [[0, 365], [1800, 1900, 2000, 2100]])
def test_every_part_is_kept_however_few_the_visits(days):
    design = jg.Design(300, days, "days")
    cohort = jg.simulate(jg.GrowthSDE(CUBIC), design, labelled(TRUTH))
    fit = jg.fit(jg.GrowthSDE(CUBIC if len(days) > 3 else None), cohort)
    assert fit.converged and not fit.notes and "boundary" not in str(fit)
    assert fit.model.measurement_error == "robust" and np.isfinite(fit.se).all()
    values = cohort.values.reshape(300, -1)
    found = jg.implied_correlation(fit, days).iloc[0, -1]
    assert found == pytest.approx(np.corrcoef(values.T)[0, -1], abs=0.04)


def test_a_constant_pace_is_told_that_it_misjudges_infancy():
    fit = jg.fit(jg.OU(measurement_error=False), reference_fit().data.cohort)
    assert fit.calibration["coverage"].iloc[0] < 0.85 < 0.95 < fit.calibration["coverage"].iloc[-1]
    assert "GrowthSDE" in fit.misfit[0] and "Try GrowthSDE" in " ".join(str(fit).split())


def test_a_profile_interval_is_near_walds_for_a_sure_parameter():
    fit, columns = reference_fit(), ["lower", "upper"]
    found = jg.profile_interval(fit, "outlier_share")[columns]
    np.testing.assert_allclose(found, fit.intervals().loc[["outlier_share"]], rtol=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"random": ["mean"]}, "level"),
        ({"covariates": {"a2": "x"}}, "no parameter 'a2'"),
        ({"noise": "sigma2"}, "deviation_sd"),
        ({"mean": 3}, "formula"),
        ({"mean": "0 + t"}, "intercept"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(jg.ModelError, match=message):
        jg.fit(jg.GrowthSDE(**options), as_cohort(frame(10, 0, 4)))

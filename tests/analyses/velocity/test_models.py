"""The mixed models, against dense Gaussians and the general LMM."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import jaxgrowth as jg

UNIT = {"start": 0, "end": 1, "min_visits": 2}


def grow(seed, n, visits, sds, jitter=0.05, rho=0.0):
    rng = np.random.default_rng(seed)
    ages = np.linspace(0.05, 0.95, visits) + rng.uniform(-jitter, jitter, (n, visits))
    errors = rng.normal(size=(n, visits)) @ np.linalg.cholesky(lags(visits, rho)).T
    level, slope = rng.normal(size=(2, n, 1))
    return ages, sds[0] * level + (sds[1] * slope - 1) * (ages - 0.5) + sds[2] * errors


def lags(visits, rho):
    return rho ** np.abs(np.subtract.outer(*[np.arange(visits)] * 2))


def dense(ages, values, terms, sds, cor=0.0, rho=0.0):
    """The deviance, `tc' V⁻¹ residual` and the predicted slopes, with the fixed effects by GLS."""
    tc, base = ages - ages.mean(), values[:, :1] - values[:, 0].mean()
    x = np.stack([tc**0, tc, tc * base, tc**0 * base][:terms], axis=-1)
    z, d = x[..., :2], np.outer(sds[:2], sds[:2]) * [[1, cor], [cor, 1]]
    v = z @ d @ z.mT + sds[2] ** 2 * lags(ages.shape[1], rho)
    weighted = x.mT @ np.linalg.inv(v)
    beta = np.linalg.solve((weighted @ x).sum(0), (weighted @ values[..., None]).sum(0))
    residual = values[..., None] - x @ beta
    solved = np.linalg.solve(v, residual)
    deviance = np.linalg.slogdet(2 * np.pi * v)[1].sum() + (residual * solved).sum()
    return deviance, (z.mT @ solved)[:, 1, 0], (d @ z.mT @ solved)[:, 1, 0]


def sds_of(result, metric):
    return result.models.loc[metric, ["sd_intercept", "sd_slope", "residual_sd"]].to_numpy()


def test_the_likelihood_is_at_its_maximum_inside_and_on_each_boundary(cohort_of):
    boundaries = set()
    for seed in range(12):
        ages, values = grow(seed, 60, [2, 2, 4][seed % 3], (0.8, seed % 2, 0.5))
        result = jg.fit_velocity(cohort_of(ages, values), **UNIT, baseline_effect=seed > 8)
        for metric, terms in (("random_slope", 2), ("crs", 3 + (seed > 8))):
            sds, ours = sds_of(result, metric), result.children
            deviance, limit, predicted = dense(ages, values, terms, sds)
            best = minimize(lambda s, *data: dense(*data, s)[0], [1, 1, 0.5], (ages, values, terms))
            assert -2 * result.models.loc[metric, "loglik"] == pytest.approx(deviance, abs=1e-8)
            assert deviance < best.fun + 1e-7
            limit /= limit.std(ddof=1)
            assert_allclose(ours[f"{metric}_z"], limit, atol=1e-8)
            assert_allclose(ours[metric], predicted if sds[1] else limit, atol=1e-8)
            for kind, sd in (("slope", sds[1]), ("residual", sds[2])):
                said = f"For {metric}, the {kind} variance is estimated at zero"
                assert (said in " ".join(result.notes)) == (sd == 0)
            boundaries.add(tuple(sds[1:] == 0))
    assert boundaries == {(False, False), (True, False), (False, True)}


def test_it_is_the_general_lmm(cohort_of):
    ages, values = grow(0, 150, 7, (0.8, 1, 0.5))
    values[:, 1:][np.random.default_rng(1).random((150, 6)) < 0.15] = np.nan
    cohort = cohort_of(ages, values, base=values[:, 0] - values[:, 0].mean())
    frame = cohort.to_frame().assign(tc=lambda f: f["age"] - f["age"].mean())
    general = jg.fit(
        jg.LMM("tc + tc:base", "1 + tc", correlated=False),
        jg.read_cohort(frame, id="id", age="age", age_unit="years", outcome="z"),
    )
    ours = jg.fit_velocity(cohort, **UNIT)
    estimates = general.params[["tc", "sd(Intercept)", "sd(tc)", "residual_sd"]]
    expected = [*estimates, general.loglik, general.aic, general.bic]
    assert_allclose(ours.models.loc["crs"], expected, atol=1e-3, rtol=0)
    assert_allclose(ours.children["crs"], general.random_effects["tc"], atol=1e-3)


@pytest.mark.parametrize("sds", [(0.8, 1, 0.5), (0, 2, 0.1), (1, 0, 0.1)])
def test_two_visits_at_the_same_ages_give_the_standardised_limit(cohort_of, sds):
    with pytest.warns(UserWarning, match="not identified. It holds the standardised limit"):
        ours = jg.velocity(cohort_of(*grow(0, 80, 5, sds, jitter=0)), **UNIT, density=2)
    assert np.isfinite(ours).all(axis=None)
    # The paper's proof: on a balanced design the CRS is the conditional delta.
    assert_allclose(ours["crs"], ours["conditional_delta_z"], atol=1e-9)
    assert_allclose(ours["random_slope"], ours["delta_z"] - ours["delta_z"].mean(), atol=1e-9)
    assert np.isnan(ours.attrs["models"]["crs"]["sd_slope"])


def test_children_exactly_on_their_lines_keep_their_own_slopes(cohort_of):
    with pytest.warns(UserWarning, match="residual variance is estimated at zero"):
        ours = jg.velocity(cohort_of(*grow(0, 40, 6, (1, 1, 0))), **UNIT)
    assert_allclose(ours["random_slope_who"], ours["fixed_slope"])
    assert ours["crs"].corr(ours["baseline"]) == pytest.approx(0, abs=1e-9)


def test_unstructured_covariance_changes_the_unconditional_model_alone(cohort_of):
    ages, values = grow(3, 120, 5, (0.8, 1, 0.5))
    values += 0.6 * values.mean(axis=1, keepdims=True) * (ages - 0.5)
    cohort = cohort_of(ages, values)
    ours = jg.fit_velocity(cohort, **UNIT, covariance="unstructured")

    def at(p):
        return dense(ages, values, 2, p[:3], cor=np.tanh(p[3]))

    best = minimize(lambda p: at(p)[0], [1, 1, 0.5, 0])
    assert ours.models.loc["random_slope", "aic"] == pytest.approx(best.fun + 12, abs=1e-3)
    assert_allclose(ours.children["random_slope"], at(best.x)[2], atol=2e-3)
    pd.testing.assert_series_equal(ours.children["crs"], jg.velocity(cohort, **UNIT)["crs"])


@pytest.mark.parametrize("slope_sd", [0, 1.5])
def test_ar1_errors(cohort_of, slope_sd):
    ages, values = grow(0, 120, 7, (0.8, slope_sd, 0.6), rho=0.5)
    ours = jg.fit_velocity(cohort_of(ages, values), **UNIT, residual="ar1")

    def at(p):
        return dense(ages, values, 3, p[:3], rho=np.tanh(p[3]))

    best = minimize(lambda p: at(p)[0], [1, 1, 0.5, 0])
    limit = at(best.x)[1]
    assert ours.models.loc["crs", "aic"] == pytest.approx(best.fun + 14, abs=1e-3)
    assert_allclose(ours.children["crs_z"], limit / limit.std(ddof=1), atol=2e-3)
    assert ("For crs, the slope variance" in " ".join(ours.notes)) == (slope_sd == 0)


def test_a_model_that_cannot_be_fitted_is_an_error_and_a_gap_in_the_tables(cohort_of):
    cohort = cohort_of(*grow(0, 120, 5, (0.8, 1, 0.5), jitter=0))
    with pytest.raises(jg.ModelError, match="no random_slope at density 2"):
        jg.velocity(cohort, **UNIT, density=2, covariance="unstructured")
    tables = jg.velocity_tables(cohort, **UNIT, densities=[2, 5], covariance="unstructured")
    assert tables.baseline_correlation["random_slope"].isna().tolist() == [True, False]
    assert tables.agreement.loc[(2, "crs", "random_slope")].isna().all()
    assert "Density 2: random_slope is missing" in str(tables)

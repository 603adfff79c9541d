"""Fits from default starts against other software's."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal

import jaxgrowth as jg
from benchmarks.common import paper_cohort, paper_model
from jaxgrowth.engine.likelihood import tabulated
from tests.oracles import as_cohort, covariance_of, reference, simulate_ou

SDE, LMM = reference("sde.json"), reference("lmm.json")


@pytest.fixture(scope="module")
def simulated():
    frame = paper_cohort(460)
    return frame.assign(haydom=(frame["site"] == "TZ") * 1.0)


def check_sde(frame, group, key, expected):
    noise = "sigma2" if "sigma2" in key else "log_sigma"
    model = paper_model(
        covariates=dict.fromkeys(["a1", "a4", noise], group),
        random=["a1", "a2", "a3", noise],
        noise=noise,
        measurement_error="measurement" in key,
    )
    integration = "laplace" if "laplace" in key else "quadrature"
    cohort = as_cohort(frame)
    fit = jg.fit(model, cohort, integration=integration)
    estimate, se = pd.Series(expected["estimate"]), pd.Series(expected["se"])
    assert fit.converged and not fit.on_boundary
    assert list(fit.params.index) == list(estimate.index)
    assert fit.loglik == pytest.approx(expected["loglik"], abs=0.01)
    assert ((fit.params - estimate) / se).abs().max() < 0.02
    np.testing.assert_allclose(fit.se, se, rtol=0.02)
    again = jg.loglik(model, cohort, fit.params, integration=integration)
    assert again == pytest.approx(fit.loglik, abs=1e-3)


@pytest.mark.parametrize("key", ["exact", "laplace", "laplace_sigma2"])
@pytest.mark.optimised
def test_sde_on_the_simulated_cohort(key, simulated):
    check_sde(simulated, "site", key, SDE["simulated_460"][key])


@pytest.mark.parametrize("key", SDE["content"])
@pytest.mark.optimised
def test_sde_on_content(key, shared):
    check_sde(shared("data/content.csv"), "ma1fe0", key, SDE["content"][key])


def check_lmm(fit, expected):
    n, se = len(expected["se"]), np.array(list(expected["se"].values()))
    assert fit.converged
    assert fit.loglik == pytest.approx(expected["loglik"], abs=0.001)
    assert np.abs((fit.params[:n] - list(expected["fixed"].values())) / se).max() < 0.01
    np.testing.assert_allclose(fit.se[:n], se, rtol=0.01)
    np.testing.assert_allclose(fit.params.filter(like="sd("), expected["random_sd"], rtol=0.01)
    assert fit.params["residual_sd"] == pytest.approx(expected["residual_sd"], rel=0.01)
    assert fit.params.get("rho", 0) == pytest.approx(expected["rho"] or 0, rel=0.01)


@pytest.mark.parametrize("key", ["ml", "reml", "ml_diagonal", "ml_ar1", "reml_ar1", "ml_car1"])
def test_lmm_on_content(key, shared):
    residual = key.split("_")[-1] if "ar1" in key else "independent"
    model = jg.LMM("t + I(t**2) + ma1fe0", "1 + t", "diagonal" not in key, residual)
    check_lmm(jg.fit(model, as_cohort(shared("data/content.csv")), reml="reml" in key), LMM[key])


CUBIC = "t + I(t**2) + I(t**3)"
PUBLISHED = jg.LMM(f"{CUBIC} + I(t**2):haydom", CUBIC, residual="ar1", first_visit="drop")


def test_the_published_lmm(simulated):
    fit = jg.fit(replace(PUBLISHED, time_scale=730.5), as_cohort(simulated))
    check_lmm(fit, LMM["simulated_460_published_form"])
    assert len(fit.audit) == 460


@pytest.mark.parametrize("extra", ["", " + I(t**4)"])
def test_the_published_lmms_converge_with_time_in_days_or_years(extra, simulated):
    model = replace(PUBLISHED, fixed=PUBLISHED.fixed + extra, random=CUBIC + extra)
    days, years = (jg.fit(replace(model, time_scale=s), as_cohort(simulated)) for s in (1, 365.25))
    assert days.converged and years.converged
    assert days.loglik == pytest.approx(years.loglik, abs=1e-3)
    assert days.se["t"] * 365.25 == pytest.approx(years.se["t"], rel=1e-3)


def dense_lmm(frame, params, residual):
    """Each child's design, values and covariance."""
    for _, child in frame.groupby("id"):
        t = child["agedays"].to_numpy() / 365.25
        design = np.column_stack([t**0, t, child["group"]])
        order = np.arange(len(t)) if residual == "ar1" else t
        errors = params["residual_sd"] ** 2 * params["rho"] ** np.abs(order[:, None] - order)
        effects = design[:, :2] @ covariance_of(params, ["Intercept", "t"]) @ design[:, :2].T
        yield design, child["zwfl"].to_numpy(), errors + effects


@pytest.mark.parametrize(("residual", "rho"), [("ar1", -0.4), ("car1", 0.01)])
def test_a_conditioned_lmm_is_the_dense_gaussian_given_the_first_visit(residual, rho):
    frame = simulate_ou(4, n=9, visits=6, enrol=(0, 100)).drop([2, 3, 20])
    params = {"Intercept": 0.2, "t": -0.5, "group": 0.3, "sd(Intercept)": 0.8, "sd(t)": 1.1}
    params |= {"cor(Intercept,t)": -0.3, "residual_sd": 0.6, "rho": rho}
    expected = 0
    for design, y, covariance in dense_lmm(frame, params, residual):
        mean = design @ [0.2, -0.5, 0.3]
        expected += multivariate_normal.logpdf(y, mean, covariance)
        expected -= multivariate_normal.logpdf(y[0], mean[0], covariance[0, 0])
    model = jg.LMM("t + group", "t", residual=residual, first_visit="condition")
    assert jg.loglik(model, as_cohort(frame), params) == pytest.approx(expected, abs=1e-9)


def test_reml_maximises_the_dense_restricted_likelihood():
    frame = simulate_ou(5, n=14, visits=8, gap=90, half_life=60)
    frame["zwfl"] += frame["id"] % 3 * frame["agedays"] / 365.25
    fit = jg.fit(jg.LMM("t + group", "t", residual="ar1"), as_cohort(frame), reml=True)

    def restricted(params):
        children = list(dense_lmm(frame, params, "ar1"))
        information = sum(x.T @ np.linalg.solve(v, x) for x, _, v in children)
        beta = np.linalg.solve(
            information, sum(x.T @ np.linalg.solve(v, y) for x, y, v in children)
        )
        value = sum(multivariate_normal.logpdf(y, x @ beta, v) for x, y, v in children)
        return value - np.linalg.slogdet(information / (2 * np.pi))[1] / 2, information

    best, information = restricted(fit.params)
    assert fit.loglik == pytest.approx(best, abs=1e-5)
    np.testing.assert_allclose(fit.se[:3], np.diag(np.linalg.inv(information)) ** 0.5, rtol=5e-3)
    for label in ["sd(Intercept)", "sd(t)", "residual_sd", "rho"]:
        for factor in (0.99, 1.01):
            assert restricted(dict(fit.params) | {label: fit.params[label] * factor})[0] < best


@pytest.mark.parametrize("reml", [False, True])
def test_tabulating_independent_errors_changes_nothing(reml, monkeypatch):
    frame = simulate_ou(6, n=1200, visits=5, gap=120, half_life=200)
    cohort = as_cohort(frame.assign(zwfl=3000 + frame["zwfl"]), trust_values=True)
    model = jg.LMM("t + x + group", "t")
    quick = jg.fit(model, cohort, reml=reml)
    monkeypatch.setattr(tabulated, "MOST_COLUMNS", 0)
    general = jg.fit(model, cohort, reml=reml)
    assert quick.loglik == pytest.approx(general.loglik, abs=1e-6)
    np.testing.assert_allclose(quick.table().iloc[:, :2], general.table().iloc[:, :2], rtol=1e-4)

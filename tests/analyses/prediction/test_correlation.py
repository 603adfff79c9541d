from dataclasses import replace

import numpy as np
import pytest

import jaxgrowth as jg
from jaxgrowth.models.parameterisation import LEAST_FLOOR
from jaxgrowth.models.specification import bind
from tests.oracles import as_cohort, covariance_of, simulate_ou

AGES = np.array([0.0, 30, 90, 330])


@pytest.fixture(scope="module")
def cohort():
    return as_cohort(simulate_ou(1, n=80, jitter=0))


@pytest.fixture(scope="module")
def holding(cohort):
    """A Fit with chosen values, so that each model need not be compiled and fitted."""
    template = jg.fit(jg.LMM("t", "1"), cohort)

    def make(model, params):
        bound = bind(model, cohort)
        vector = bound.spec.parameters.vector(params)
        return replace(template, spec=bound.spec, vector=vector, floor=LEAST_FLOOR, bound=bound)

    return make


def as_correlation(covariance):
    return covariance / np.sqrt(np.outer(*[np.diag(covariance)] * 2))


@pytest.mark.parametrize(("residual", "lag"), [("ar1", 30), ("car1", 365.25)])
def test_an_lmm_matches_its_dense_covariance(holding, residual, lag):
    params = {"Intercept": 0.2, "t": -0.5, "group": 0.8, "sd(Intercept)": 0.8, "sd(t)": 0.6}
    params |= {"cor(Intercept,t)": -0.4, "residual_sd": 0.5, "rho": 0.3}
    fit = holding(jg.LMM("t + group", "1 + t", residual=residual), params)
    design = np.column_stack([np.ones(4), AGES / 365.25])
    covariance = design @ covariance_of(params, ["Intercept", "t"]) @ design.T
    covariance += 0.25 * 0.3 ** (np.abs(AGES[:, None] - AGES) / lag)
    within = jg.implied_correlation(fit, AGES, given={"group": 1})
    np.testing.assert_allclose(within, as_correlation(covariance))
    pooled = jg.implied_correlation(fit, AGES)
    np.testing.assert_allclose(pooled, as_correlation(covariance + 0.4**2))

    mean, slope = design @ [0.2, -0.5], covariance[1, 3] / covariance[1, 1]
    table = jg.regression_to_mean(fit, 30, -2, 330, given={"group": [0, 1]})
    expected = mean[3] + np.array([0, 0.8]) + slope * (-2 - mean[1] - np.array([0, 0.8]))
    np.testing.assert_allclose(table["expected"], expected)
    np.testing.assert_allclose(table["trend"], mean[3] - mean[1])
    np.testing.assert_allclose(table["regression"] + table["trend"], expected + 2)
    sd = np.sqrt(covariance[3, 3] - slope * covariance[1, 3])
    z = jg.conditional_z(fit, 30, -2, 330, -1, given={"group": 0})
    assert isinstance(z, float) and z == pytest.approx((-1 - expected[0]) / sd)
    backward = jg.regression_to_mean(fit, 330, mean[3] + 1, 30, given={"group": 0})
    assert backward["expected"][0] == pytest.approx(mean[1] + covariance[1, 3] / covariance[3, 3])


@pytest.fixture(scope="module")
def sde(holding):
    """One child in twenty would not revert. Returns the fit and simulated values at `AGES`."""
    names = ["alpha", "beta", "log_sigma", "start"]
    params = {"alpha": 8, "beta": 0.3, "log_sigma": 0.8, "start": -0.5, "measurement_sd": 0.3}
    params |= {f"sd({name})": sd for name, sd in zip(names, [5, 0.9, 0.3, 1.2])}
    params |= {"cor(alpha,beta)": 0.3, "cor(alpha,log_sigma)": 0.4, "cor(beta,log_sigma)": -0.2}
    params |= {"cor(start,alpha)": -0.2, "cor(start,beta)": 0.4, "cor(start,log_sigma)": 0.1}
    model = jg.OU(random=names[:3], correlated=True, measurement_error=True)
    rng = np.random.default_rng(0)
    draws = rng.multivariate_normal([params[x] for x in names], covariance_of(params, names), 10**6)
    alpha, beta, log_sigma, x = draws[draws[:, 0] > 0].T
    values = []
    for gap in np.diff(AGES, prepend=0) / 365.25:
        sd = np.exp(log_sigma) * np.sqrt(-np.expm1(-2 * alpha * gap) / (2 * alpha))
        x = beta + np.exp(-alpha * gap) * (x - beta) + sd * rng.normal(size=len(x))
        values.append(x + 0.3 * rng.normal(size=len(x)))
    return holding(model, params), np.array(values)


def test_an_sde_matches_a_simulation_of_its_reverting_children(sde):
    fit, values = sde
    np.testing.assert_allclose(jg.implied_correlation(fit, AGES), np.corrcoef(values), atol=0.004)
    assert np.linalg.eigvalsh(jg.implied_correlation(fit))[0] > 0


def test_conditional_scores_are_standard_and_unrelated_to_the_start(sde):
    fit, values = sde
    children = np.arange(200_000)
    start = children % 3
    start_z = values[start, children]
    z = jg.conditional_z(fit, AGES[start], start_z, AGES[3], values[3, children])
    assert [z.mean(), z.std(), np.corrcoef(z, start_z)[0, 1]] == pytest.approx([0, 1, 0], abs=0.008)
    assert np.isnan(jg.conditional_z(fit, [0, np.nan, 0], [np.nan, 0, 0], 90, 0)).tolist() == [
        1,
        1,
        0,
    ]


def test_an_input_needs_a_value_and_moves_the_level(holding):
    params = {"alpha": 8, "beta": 0.3, "input:x": -4, "log_sigma": 0.8, "start": 0, "sd(start)": 1}
    fit = holding(jg.OU(random=[], inputs="x", measurement_error=False), params)
    table = jg.regression_to_mean(fit, 30, 0, 3000, given={"x": [0, 1]}, extrapolate=True)
    np.testing.assert_allclose(table["expected"], [0.3, -0.2])
    with pytest.raises(jg.DataError, match="Give a value of x"):
        jg.implied_correlation(fit)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((30, 0, 30), {}, "one age"),
        ((-100, 0, 30), {}, "covers 0 to 330 days"),
        (([0, 30], [0, 1, 2], 90), {}, "one length"),
        ((0, 0, 30), {"given": {"site": "a"}}, "no covariate"),
        ((0, 0, 30), {"spacing": 30}, "only for an LMM"),
    ],
)
def test_bad_arguments_are_refused(sde, arguments, options, message):
    with pytest.raises(jg.JaxgrowthError, match=message):
        jg.regression_to_mean(sde[0], *arguments, **options)

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxgrowth as jg
from jaxgrowth.models.specification import bind
from tests.oracles import as_cohort, simulate_ou

COHORT = as_cohort(simulate_ou(0, n=8, visits=4))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jg.OU(random=["alpah"]), "Did you mean 'alpha'"),
        (lambda: jg.PolynomialSDE(1, covariates={"a4": "group"}), "no parameter 'a4'"),
        (lambda: jg.OU(first_visit="drop"), "model, given, condition"),
        (lambda: jg.OU(time_scale=0), "positive"),
        (lambda: jg.OU(covariates={"beta": "t"}), "Time cannot be a covariate"),
        (lambda: jg.PolynomialSDE(1.5), "whole number"),
        (lambda: jg.LMM("t", residual="AR1"), "Did you mean 'ar1'"),
        (lambda: jg.LMM("t + t**2"), r"inside I\(\)"),
        (lambda: jg.LMM("zwfl ~ t"), "right-hand side"),
        (lambda: jg.LMM("t + (1 | id)"), "In the formula"),
        (lambda: jg.LMM("I(t.__class__)"), "may not contain"),
        (lambda: jg.LMM("{__import__('os')}"), "no formula function"),
        (lambda: jg.LMM("np.load(t)"), "no formula function"),
        (lambda: jg.LMM("bs(t, df=10**9)"), "at most"),
        (lambda: jg.LinearSDE(*[lambda t, p: p["kk"]] * 3, {"k": 1}), "Did you mean 'k'"),
    ],
)
def test_a_bad_option_is_named(make, message):
    with pytest.raises(jg.JaxgrowthError, match=message):
        make()


MODEL = jg.OU(random=["alpha", "beta"], correlated=True, measurement_error=True)
PARAMETERS = bind(MODEL, COHORT).spec.parameters


def test_labels():
    assert PARAMETERS.labels == [
        *["alpha", "beta", "log_sigma", "start", "sd(alpha)", "sd(beta)", "sd(start)"],
        *["cor(alpha,beta)", "cor(start,alpha)", "cor(start,beta)", "measurement_sd"],
    ]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.integers(-3, 3), min_size=11, max_size=11))
def test_reported_values_give_back_the_same_distribution(elements):
    """Small integers put many of the vectors on a boundary."""
    vector = np.array(elements, dtype=float)
    again = PARAMETERS.vector(dict(zip(PARAMETERS.labels, PARAMETERS.report(vector, 0))))
    np.testing.assert_allclose(
        PARAMETERS.covariance(again, 0), PARAMETERS.covariance(vector, 0), atol=1e-6
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sd(beta)": -1}, r"sd\(beta\) cannot be -1"),
        ({"alpha": np.nan}, "alpha cannot be nan"),
        ({"sd(bta)": 1}, r"Did you mean 'sd\(beta\)'"),
        ({"cor(alpha,beta)": -0.9, "cor(start,alpha)": 0.9, "cor(start,beta)": 0.9}, "at once"),
    ],
)
def test_impossible_values_are_named(change, message):
    with pytest.raises(jg.ModelError, match=message):
        jg.loglik(MODEL, COHORT, dict.fromkeys(PARAMETERS.labels, 0.1) | change)


def test_numpy_values_are_taken_as_they_are_meant():
    model = jg.OU(measurement_error=np.True_, time_scale=np.int64(7))
    assert "measurement_sd" in bind(model, COHORT).spec.parameters.labels

from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import jaxgrowth as jg
from benchmarks.peers import each_scipy
from tests.oracles import as_cohort, simulate_ou

OU = ["alpha", "beta", "log_sigma"]


@pytest.fixture(scope="module")
def frame():
    return simulate_ou(1, n=30, visits=24, half_life=35, jitter=0.45)


@pytest.fixture(scope="module")
def each(frame):
    return jg.fit_each(jg.OU(), as_cohort(frame))


def errors_by_differences(loss, x):
    steps = np.diag(1e-4 * np.maximum(np.abs(x), 1))
    signs = [(1, 1), (-1, -1), (1, -1), (-1, 1)]
    hessian = [
        [
            sum(s * r * loss(x + s * a + r * b) for s, r in signs) / (4 * a.sum() * b.sum())
            for a in steps
        ]
        for b in steps
    ]
    return np.sqrt(np.diag(np.linalg.inv(hessian)))


def test_ou_matches_scipy(frame, each):
    theirs = each_scipy.fit_children(frame)
    assert each["converged"].mean() > 0.9
    for child, row in each[each["converged"]].iterrows():
        visits = frame[frame["id"] == child]
        data = np.diff(visits["agedays"]) / 365.25, visits["zwfl"].to_numpy()
        x, se = row[OU].to_numpy(float), row[[f"se({name})" for name in OU]].to_numpy(float)
        assert row["loglik"] == pytest.approx(-each_scipy.loss(x, *data), abs=1e-8)
        assert row["loglik"] > theirs.loc[child, "loglik"] - 1e-8
        assert (np.abs(x - theirs.loc[child, OU]) < 1e-3 * se).all()
        expected = errors_by_differences(lambda p, data=data: each_scipy.loss(p, *data), x)
        np.testing.assert_allclose(se, expected, rtol=2e-3)
        assert row["bic"] == pytest.approx(3 * np.log(23) - 2 * row["loglik"])


def test_a_child_does_not_depend_on_the_others_or_on_the_time_scale(frame, each):
    alone = jg.fit_each(jg.OU(time_scale=1), as_cohort(frame[frame["id"] == 4])).loc[4]
    assert alone["alpha"] * 365.25 == pytest.approx(each.loc[4, "alpha"], rel=1e-6)
    assert alone["loglik"] == pytest.approx(each.loc[4, "loglik"])


def test_children_that_cannot_be_fitted_have_a_reason_and_no_numbers(frame, each):
    series = {
        100: ([0.3], "too few visits"),
        101: ([0.3, 0.1, 0.5], "too few visits"),
        102: ([0.5] * 9, "no variation about the fit"),
        103: ([1.0, -1.1, 0.9, -1.0, 1.2, -0.8, 1.0, -1.0], "flat likelihood"),
    }
    odd = [
        pd.DataFrame({"id": child, "agedays": 30.0 * np.arange(len(z)), "zwfl": z})
        for child, (z, _) in series.items()
    ]
    found = jg.fit_each(jg.OU(), as_cohort(pd.concat([frame, *odd])))
    assert found.loc[100:, "status"].tolist() == [status for _, status in series.values()]
    assert found.loc[100:, :"bic"].isna().all(axis=None)
    assert not found.loc[100:, "converged"].any()
    pd.testing.assert_frame_equal(found.loc[:99], each)


@pytest.mark.parametrize("first_visit", ["model", "drop"])
def test_regression_is_least_squares(frame, first_visit):
    frame = frame.assign(x=frame["x"].where(frame["id"] != 2, 0.0))
    frame.loc[5, "x"] = np.nan
    found = jg.fit_each(jg.LMM("t + x", None, first_visit=first_visit), as_cohort(frame))
    assert found.loc[2, "status"] == "terms are collinear at these visits"
    visits = frame[frame["id"] == 0].dropna().iloc[int(first_visit == "drop") :]
    design = np.column_stack([np.ones(len(visits)), visits["agedays"] / 365.25, visits["x"]])
    coefficients, (squares,), *_ = np.linalg.lstsq(design, visits["zwfl"])
    row, sd = found.loc[0], np.sqrt(squares / len(visits))
    se = sd * np.sqrt(np.diag(np.linalg.inv(design.T @ design)))
    expected = [*coefficients, sd, *se, sd / np.sqrt(2 * len(visits))]
    np.testing.assert_allclose(row.iloc[:8].astype(float), expected)
    residuals = visits["zwfl"] - design @ coefficients
    assert row["loglik"] == pytest.approx(np.log(residuals.map(NormalDist(0, sd).pdf)).sum())
    assert (row["n_visits"], row["n_left_out"]) == (len(visits), 24 - len(visits))


def test_regression_with_ar1_errors_matches_a_dense_gaussian(frame):
    row = jg.fit_each(jg.LMM("1", None, residual="ar1"), as_cohort(frame)).loc[3]
    z = frame.loc[frame["id"] == 3, "zwfl"].to_numpy()

    def loss(x):
        covariance = x[1] ** 2 * x[2] ** np.abs(np.subtract.outer(range(24), range(24)))
        squares = (z - x[0]) @ np.linalg.solve(covariance, z - x[0])
        return (squares + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2

    best = minimize(loss, [z.mean(), z.std(), 0.3], bounds=[(-9, 9), (0.1, 9), (-0.95, 0.95)])
    expected = [*best.x, *errors_by_differences(loss, best.x), -best.fun]
    np.testing.assert_allclose(row.iloc[:7].astype(float), expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (jg.OU(covariates={"beta": "group"}), "beta:group"),
        (jg.LMM("t + group", None), "constant within a child"),
        (jg.LMM("1", "1 + t"), "Put t in"),
        (jg.OU(measurement_error=True), "measurement error"),
    ],
)
def test_what_one_child_cannot_identify_is_refused(frame, model, message):
    with pytest.raises(jg.ModelError, match=message):
        jg.fit_each(model, as_cohort(frame))

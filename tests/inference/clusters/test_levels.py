"""The likelihood with a level for each cluster, against lme4 and brute force."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import norm

import jaxgrowth as jg
from jaxgrowth.engine.integration.rules import Effort
from jaxgrowth.inference.optimise.problem import make_marginal
from tests import cluster_cases as cases
from tests import growth_cases
from tests.oracles import as_cohort, dense_cohort, over_outliers, reference, simulate_ou

GRID = np.linspace(-6, 6, 49)
LOG_WEIGHTS = norm.logpdf(GRID) + np.log(GRID[1] - GRID[0])


@pytest.mark.parametrize("name", ["ml", "reml", "small_reml"])
def test_a_real_trial_matches_lme4_and_lmertest(shared, name):
    columns = {"id": ["dataid", "childid"], "age": "aged", "age_unit": "days", "outcome": "laz"}
    cohort = jg.read_cohort(shared("data/washb.csv"), **columns, cluster="clusterid")
    cohort = cohort.select((cohort.column("block") <= (10 if "small" in name else 90)).to_numpy())
    fit, known = jg.fit(jg.LMM("t + tr"), cohort, reml="reml" in name), reference("clusters.json")
    known, arms = known[name], list(known[name]["se"])[2:]
    labels = ["Intercept", "t", *(f"tr[T.{arm[2:]}]" for arm in arms)]
    assert (fit.n_visits, fit.loglik) == (known["rows"], pytest.approx(known["loglik"], abs=1e-5))
    np.testing.assert_allclose(fit.params[labels], list(known["estimate"].values()), atol=1e-5)
    np.testing.assert_allclose(fit.se[labels], list(known["se"].values()), rtol=1e-3)
    freedom = fit.degrees_of_freedom(sandwich=False)[labels]
    np.testing.assert_allclose(freedom, list(known["satterthwaite_df"].values()), rtol=0.01)
    sds = fit.params[["sd(Intercept)", "sd(cluster)", "residual_sd"]]
    np.testing.assert_allclose(sds, list(known["sd"].values()), rtol=1e-4)


def derivatives(function, params, step=1e-3):
    """The gradient and Hessian in the labelled parameters, by central differences."""
    steps = step * np.eye(len(params))

    def slopes(own, at):
        return np.array([own(at + x) - own(at - x) for x in steps]) / (2 * step)

    return slopes(function, params), slopes(lambda at: slopes(function, at), params)


@pytest.mark.parametrize("reml", [False, True])
def test_an_lmm_is_at_the_maximum_of_the_dense_likelihood(reml):
    fit, villages = cases.lmm_fit(reml), [rows for _, rows in cases.frame().groupby("village")]
    assert fit.loglik == pytest.approx(cases.dense_loglik(cases.frame(), fit.params, reml), 1e-9)
    x, total = cases.design(cases.frame()), cases.covariance(cases.frame(), fit.params)
    se = np.sqrt(np.diag(np.linalg.inv(x.T @ np.linalg.solve(total, x))))
    np.testing.assert_allclose(fit.se[:4], se, rtol=5e-3)

    def of_sds(sds):
        return cases.dense_loglik(cases.frame(), {**fit.params, **sds}, reml)

    gradient, hessian = derivatives(of_sds, fit.params[4:])
    np.testing.assert_allclose(gradient * fit.se[4:], 0, atol=2e-3)
    np.testing.assert_allclose(fit.se[4:], np.sqrt(np.diag(np.linalg.inv(-hessian))), rtol=0.02)
    assert fit.n_clusters == len(villages)
    variances = fit.params[4:] ** 2
    assert fit.icc == pytest.approx(variances["sd(cluster)"] / variances.sum())
    assert fit.icc_interval()[0] < fit.icc < fit.icc_interval()[1]


@pytest.mark.parametrize("sd", [0.0, 1e-9, 0.3, 30.0])
@pytest.mark.parametrize("intercept", [0.0, 50.0])
def test_a_linear_model_is_exact_however_far_from_the_data(sd, intercept):
    params = {**cases.lmm_fit().params, "sd(cluster)": sd, "Intercept": intercept}
    expected = cases.dense_loglik(cases.frame(), params)
    assert jg.loglik(cases.LMM, cases.cohort(), params) == pytest.approx(expected, 1e-9)


def test_levels_and_childrens_effects_are_the_dense_posteriors():
    fit, rows = cases.lmm_fit(), cases.frame()
    inverse = np.linalg.inv(cases.covariance(rows, fit.params))
    miss = rows["zwfl"].to_numpy() - cases.design(rows) @ fit.params[:4]
    effects = fit.random_effects["Intercept"], fit.random_effects_sd["Intercept"]
    for column, label, (mean, sd) in [
        ("village", "sd(cluster)", fit.cluster_effects.T.to_numpy()),
        ("id", "sd(Intercept)", effects),
    ]:
        keys = fit.cluster_effects.index if column == "village" else fit.random_effects.index
        shared = np.equal.outer(keys.to_numpy(), rows[column].to_numpy()) * fit.params[label] ** 2
        np.testing.assert_allclose(mean, shared @ inverse @ miss, atol=1e-8)
        left = fit.params[label] ** 2 - np.diag(shared @ inverse @ shared.T)
        np.testing.assert_allclose(sd, np.sqrt(left), atol=1e-8)


def test_an_sde_with_a_random_rate_has_its_values_shifted():
    frame = cases.in_villages(simulate_ou(2, 12, 5, rate_cv=0.2), 4)
    model = jg.OU(random=["alpha", "beta"], first_visit="condition", measurement_error=False)
    params = {"alpha": 12, "beta": 0.2, "log_sigma": 1.2, "sd(alpha)": 2.0, "sd(beta)": 0.7}

    def given(rows, z):
        return dense_cohort(rows.assign(zwfl=rows["zwfl"] - 0.5 * z), params, None)[0]

    expected = sum(
        logsumexp([given(rows, z) for z in GRID[::2]] + LOG_WEIGHTS[::2] + np.log(2))
        for _, rows in frame.groupby("village")
    )
    found = jg.loglik(model, as_cohort(frame, cluster="village"), params | {"sd(cluster)": 0.5})
    assert found == pytest.approx(expected, abs=1e-3)


def test_with_outliers_it_is_the_full_sum_and_the_errors_are_its_curvature():
    frame = cases.in_villages(growth_cases.frame(150, 3, visits=4, outlier_share=0.05), 50)
    cohort, model = as_cohort(frame, cluster="village"), jg.GrowthSDE(growth_cases.CUBIC)
    fit = jg.fit(model, cohort)
    p, expected = growth_cases.unlabelled(fit.params), 0.0
    for _, village in frame.groupby("village"):
        total = LOG_WEIGHTS.copy()
        for _, child in village.groupby("id"):
            mean, *rest = *growth_cases.dense(child["agedays"], p), p["outlier_share"]
            shifted = (mean + p["sd(cluster)"] * z for z in GRID)
            y = child["zwfl"].to_numpy()
            total += [over_outliers(y, x, *rest, p["outlier_sd"])[0] for x in shifted]
        expected += logsumexp(total)
    assert fit.loglik == pytest.approx(expected, abs=0.01)

    labels = ["mean", "sd(cluster)"]

    def at(values):
        return jg.loglik(model, cohort, {**fit.params, **values})

    gradient, hessian = derivatives(at, fit.params[labels], 0.01)
    elements = fit.spec.parameters.elements[fit.params.index.get_indexer(labels)]
    information = np.linalg.inv(fit.vector_covariance)[np.ix_(elements, elements)]
    np.testing.assert_allclose(np.diag(information), -np.diag(hessian), rtol=0.02)
    np.testing.assert_allclose(gradient / np.sqrt(np.diag(information)), 0, atol=0.05)
    assert fit.outlier_probability.between(0, 1).all()

    # The longest memory is exact for four visits, though it is taken at one node of the level.
    marginal = make_marginal(fit.data, fit.floor, "cpu")
    assert marginal.evaluate(fit.vector, Effort(1, memory=4, levels=9), None).loglik == (
        pytest.approx(expected, abs=2e-4)
    )


@pytest.mark.parametrize(("children", "villages"), [(9000, 6), (9000, 3000), (60, 30)])
def test_the_truth_is_found_in_clusters_of_any_size(children, villages):
    frame = cases.in_villages(simulate_ou(5, children, 3, gap=200, between=0.6), villages)
    fit = jg.fit(cases.LMM, as_cohort(frame, cluster="village"))
    limits = fit.intervals(0.999)
    assert fit.converged
    assert limits.loc["sd(cluster)", "lower"] < 0.5 < limits.loc["sd(cluster)", "upper"]
    assert limits.loc["arm", "lower"] < 0 < limits.loc["arm", "upper"]


def test_clusters_that_do_not_differ_give_the_unclustered_fit():
    frame = cases.frame()
    frame = frame.assign(zwfl=frame["zwfl"] - frame.groupby("village")["zwfl"].transform("mean"))
    fits = [jg.fit(cases.LMM, as_cohort(frame, cluster=name)) for name in (None, "village")]
    assert (fits[1].boundary, fits[1].icc) == (("sd(cluster)",), 0)
    assert fits[1].loglik == pytest.approx(fits[0].loglik, abs=1e-5)
    assert fits[1].intervals().loc["sd(cluster)", "upper"] > 0.05
    assert jg.compare(fits)["p"].iloc[1] == 1


def test_clusters_that_cannot_be_told_from_something_else_are_refused():
    frame = cases.frame().assign(own=lambda rows: rows["id"] + 1000)
    with pytest.raises(jg.ModelError, match="No two children share a own"):
        jg.fit(cases.LMM, as_cohort(frame, cluster="own"))
    with pytest.raises(jg.ModelError, match="a group needs more than one cluster"):
        jg.fit(cases.LMM, as_cohort(frame, cluster="arm"))
    with pytest.raises(jg.ModelError, match="cannot also be a covariate"):
        jg.fit(jg.LMM("t + C(village)"), cases.cohort())


def test_a_specification_follows_the_cohort_and_each_child_is_still_fitted_alone():
    fit = cases.lmm_fit()
    assert "sd(cluster)" not in jg.fit(fit.spec, as_cohort(cases.frame())).params
    assert jg.fit(replace(fit.spec, cluster=None), cases.cohort()).loglik == fit.loglik
    assert jg.fit_each(jg.LMM("t"), cases.cohort())["converged"].all()

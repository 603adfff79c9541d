"""Robust errors and degrees of freedom, against their definitions in dense matrices."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import fdtrc, stdtrit

import jaxgrowth as jg
from tests import cluster_cases as cases
from tests.oracles import as_cohort, simulate_ou


def test_by_default_the_table_is_bell_and_mccaffreys():
    fit, rows = cases.lmm_fit(), cases.frame()
    given = rows["zwfl"].to_numpy(), cases.covariance(rows, fit.params), rows["village"].to_numpy()
    covariance, freedom = cases.bell_mccaffrey(cases.design(rows), *given)
    np.testing.assert_allclose(fit.cov().iloc[:4, :4], covariance, rtol=1e-3, atol=1e-6)
    found, table = fit.degrees_of_freedom()[:4], fit.table()[:4]
    assert (found / freedom).between(0.85, 1.05).all()
    np.testing.assert_allclose(
        table["upper"] - table["estimate"], stdtrit(found, 0.975) * table["se"]
    )
    pd.testing.assert_series_equal(fit.table(sandwich=False)["se"], fit.se)
    assert (fit.sandwich_se[4:] >= fit.se[4:] * (1 - 1e-9)).all()
    assert "robust by village" in str(fit) and "ICC: " in str(fit)

    for row in jg.wald_test(fit, "arm").table, jg.contrast(fit, "arm", [200]):
        np.testing.assert_allclose(row[list(table)].iloc[0], table.loc["arm"], rtol=1e-5)
    joint = jg.wald_test(fit, ["arm", "t"])
    ratio = joint.statistic / 2 * joint.denominator_df / (joint.denominator_df + 1)
    assert joint.denominator_df < 9
    assert joint.p == pytest.approx(fdtrc(2, joint.denominator_df, ratio))


def balanced(count):
    """Children with the same visits, of whom `count` are in a rare level."""
    frame = simulate_ou(count, 40, 4, gap=120, jitter=0)
    return frame.assign(rare=1.0 * (frame["id"] < count))


def test_a_balanced_lmm_has_the_degrees_of_freedom_of_the_analysis_of_variance():
    fit = jg.fit(
        jg.LMM("t + rare + x"), as_cohort(balanced(5).assign(x=[0, 1, 1, 0] * 40)), reml=True
    )
    np.testing.assert_allclose(fit.degrees_of_freedom()[["rare", "t"]], [38, 118], rtol=0.005)
    assert np.isinf(fit.degrees_of_freedom()["residual_sd"])


@pytest.mark.parametrize("count", [1, 2, 3, 20])
def test_the_sandwich_holds_for_a_rare_level(count):
    frame = balanced(count)
    fit = jg.fit(jg.LMM("t + rare + x"), as_cohort(frame.assign(x=[0, 1, 1, 0] * 40)), reml=True)
    rare, others = np.split(frame.groupby("id")["zwfl"].mean().to_numpy(), [count])
    # It is Welch's error. One child shows no variance, and so borrows the model's.
    own = rare.var(ddof=1) if count > 1 else others.var(ddof=1)
    se = np.sqrt(own / count + others.var(ddof=1) / len(others))
    assert fit.sandwich_se["rare"] == pytest.approx(se, rel=1e-3)
    shares = np.array([1 / count, 1 / len(others)]) / (1 / count + 1 / len(others))
    welch = 1 / np.sum(shares**2 / [count - 1 or 38, len(others) - 1])
    assert fit.degrees_of_freedom(sandwich=True)["rare"] == pytest.approx(welch, rel=0.1)


@pytest.mark.optimised
def test_a_real_trial_gives_its_published_effect(shared):
    columns = {"id": ["dataid", "childid"], "age": "aged", "age_unit": "days", "outcome": "laz"}
    cohort = jg.read_cohort(shared("data/washb.csv"), **columns, cluster="clusterid")
    fit = jg.fit(jg.GrowthSDE(covariates={"mean": "tr", "level": "C(block)"}), cohort)
    row = jg.contrast(fit, "tr", [679]).set_index("level").loc["Nutrition"]
    assert list(row[["estimate", "lower", "upper"]]) == pytest.approx([0.25, 0.15, 0.36], abs=0.02)
    # Two visits a child leave these in a flat valley, which must not blow their errors up.
    weak = ["deviation_sd", "sd(start)", "measurement_sd", "age_offset"]
    assert (fit.sandwich_se / fit.se)[weak].between(0.999, 1.3).all()


def test_more_contrasts_than_the_clusters_can_show_are_refused():
    frame = cases.in_villages(simulate_ou(0, 60, 4), 4)
    fit = jg.fit(cases.LMM, as_cohort(frame, cluster="village"))
    labels = ["Intercept", "t", "arm", "x"]
    with pytest.raises(jg.JaxgrowthError, match="too few clusters"):
        jg.wald_test(fit, labels)
    assert jg.wald_test(fit, labels, sandwich=False).df == 4


def test_compare_tests_added_terms_robustly_and_the_clusters_by_their_likelihood():
    large, plain = cases.lmm_fit(), jg.fit(cases.LMM, as_cohort(cases.frame()))
    small = jg.fit(jg.LMM("t + x"), cases.cohort())
    assert jg.compare([small, large])["p"].iloc[1] == jg.wald_test(large, "arm").p
    turned = jg.fit(jg.LMM("I(t + arm) + I(t - arm) + x"), cases.cohort())
    assert jg.compare([small, turned])["p"].iloc[1] == pytest.approx(large.pvalues["arm"], 1e-3)
    row = jg.compare([plain, large]).iloc[1]
    assert (row["df"], row["chi2"]) == (1, pytest.approx(2 * (large.loglik - plain.loglik)))


def test_a_saved_fit_keeps_its_errors_and_names_no_cluster(tmp_path):
    named = cases.frame().assign(village=lambda rows: "Kaliganj " + rows["village"].astype(str))
    fit = jg.fit(cases.LMM, cohort := as_cohort(named, cluster="village"))
    fit.save(path := tmp_path / "fit.json")
    assert "Kaliganj" not in path.read_text()
    for loaded in jg.load(path), jg.load(path, cohort):
        assert str(loaded) == str(fit)
        pd.testing.assert_frame_equal(loaded.table(sandwich=False), fit.table(sandwich=False))
    with pytest.raises(jg.DataError, match="cluster='village'"):
        jg.load(path, as_cohort(named))

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.stats import mannwhitneyu

import jaxgrowth as jg
from jaxgrowth.analyses.velocity.metrics import METRICS

YEAR = {"start": 0, "end": 365.25}
AGES = np.array([0, 0.25, 0.5, 0.75, 1, 1.5, 2, 2.5])
VALUES = np.random.default_rng(0).normal(size=(60, 8))


@pytest.fixture(scope="module")
def tables(cohort):
    return jg.velocity_tables(cohort, **YEAR)


def test_association_matches_glm(shared):
    cohort = jg.read_cohort(
        shared("data/smocc.csv"), id="id", age="age", age_unit="years", outcome="hgt_z"
    )
    reference = pd.read_csv(shared("reference/velocity_smocc_association.csv"), index_col="metric")
    ours = jg.velocity_tables(cohort, start=0, end=1, threshold=-1).association.loc["all"]
    assert_allclose(ours.loc[reference.index, reference.columns], reference, rtol=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_the_papers_findings(seed):
    tables = jg.velocity_tables(jg.datasets.length_for_age(seed=seed), **YEAR)
    correlation = tables.baseline_correlation
    assert correlation.index.tolist() == [2, 3, 4, 5, "all"]
    assert_allclose(correlation[["crs", "conditional_delta"]], 0, atol=1e-9)
    assert (correlation[["delta", "fixed_slope", "random_slope"]] < -0.3).all(axis=None)
    assert tables.agreement.loc[(2, "crs", "conditional_delta"), "r"] >= 0.98
    assert tables.agreement.loc[(2, "crs", "delta"), "r"] < 0.9
    odds = tables.association["odds_ratio"].unstack()
    assert (odds["crs"] > odds["random_slope"]).all()


def test_description_is_like_the_papers_first_cohort(tables):
    table = tables.description
    assert table["n"].iloc[:3].tolist() == [373, 25, 348]
    assert len(tables.left_out) == 25
    assert_allclose(table.loc["Baseline zlen", ["mean", "sd"]], [-0.94, 1.3], atol=0.15)
    assert_allclose(table.loc["Follow-up zlen", ["mean", "sd"]], [-1.97, 1.3], atol=0.15)
    assert table.loc["Visits a child in the interval", "median"] == 11
    ages = table.loc[["Age at baseline, days", "Age at follow-up, days"], "median"]
    assert_allclose(ages, [29, 347], atol=5)
    assert_allclose(tables.mean_slope, (-1.97 + 0.94) / (347 - 29) * 365.25, atol=0.1)


def test_agreement_of_every_pair(tables):
    children, rows = tables.at(4).children, tables.agreement.loc[4]
    assert len({frozenset(pair) for pair in rows.index}) == len(rows) == 10
    for (one, other), row in rows.iterrows():
        slow = [children[name] < children[name].quantile(0.1) for name in (one, other)]
        (a, b), (c, d) = pd.crosstab(*slow).to_numpy()
        kappa = 2 * (a * d - b * c) / ((a + b) * (b + d) + (a + c) * (c + d))
        discordance = 100 * (b + c) / len(children)
        assert_allclose(row, [children[one].corr(children[other]), kappa, discordance])


@pytest.mark.parametrize("metric", ["delta", "crs"])
def test_odds_ratio_interval_and_c_statistic(tables, metric):
    slower, event = -tables.at(3).children[f"{metric}_z"].to_numpy(), tables.events.to_numpy()
    x = np.column_stack([slower**0, slower])
    beta = minimize(lambda b: np.sum(np.logaddexp(0, x @ b) - event * (x @ b)), [0, 0]).x
    se = np.sqrt(np.linalg.inv(x.T / (2 + 2 * np.cosh(x @ beta)) @ x)[1, 1])
    cases, others = slower[event == 1], slower[event == 0]
    area = mannwhitneyu(cases, others).statistic / len(cases) / len(others)
    odds = np.exp(beta[1] + np.array([0, -1.959964, 1.959964]) * se)
    row = tables.association.drop(columns="note").loc[(3, metric)]
    assert_allclose(row, [len(event), event.sum(), *odds, area], rtol=1e-5)


def test_the_event_is_read_at_the_latest_plausible_visit(cohort_of):
    values = VALUES.copy()
    values[:5, 5:] = [[-3, 0, -3], [0, -3, 0], [-3, -7, 0], [np.nan, np.nan, -3], [0, -2, 0]]
    cohort = cohort_of(AGES, values)

    def events(**options):
        return jg.velocity_tables(cohort, start=0, end=1, densities="all", **options).events[:5]

    assert_allclose(events(), [0, 1, 1, np.nan, 0])
    assert_allclose(events(threshold=-1), [0, 1, 1, np.nan, 1])
    assert_allclose(events(event_age=3), [1, 0, 0, 1, 0])


def own_event(cohort_of, sick, **options):
    cohort = cohort_of(AGES, VALUES, sick=sick)
    return jg.velocity_tables(cohort, start=0, end=1, densities="all", event="sick", **options)


def test_own_event_may_be_words_with_gaps_and_may_favour_slow_growth(cohort_of):
    fast = VALUES[:, 4] - VALUES[:, 0] + VALUES[:, 7] > 0
    tables = own_event(cohort_of, [None, *np.where(fast, "Yes", "no")[1:]])
    assert_allclose(tables.events, [np.nan, *fast[1:]])
    row = tables.association.loc[("all", "delta")]
    assert row["children"] == 59 and row["upper"] < 1 and row["c_statistic"] > 0.7
    assert "having no outcome: 1." in str(tables)


def test_separation_and_too_few_events_are_said_plainly(cohort_of):
    row = own_event(cohort_of, VALUES[:, 4] < VALUES[:, 0]).association.loc[("all", "delta")]
    assert row["note"].startswith("separation") and np.isnan(row["odds_ratio"])
    assert row["c_statistic"] == pytest.approx(1)
    rare = own_event(cohort_of, np.arange(60) < 3)
    assert rare.association["odds_ratio"].isna().all()
    assert "too few for an odds ratio: 3 of 60" in str(rare)
    with pytest.raises(jg.JaxgrowthError, match="no ROC curve"):
        rare.roc()
    assert "interval is unreliable" in str(own_event(cohort_of, np.arange(60) < 7))
    late = jg.velocity_tables(cohort_of(AGES, VALUES), start=0, end=2)
    assert "no child's outcome is known" in str(late)
    assert late.baseline_correlation[list(METRICS)].notna().all(axis=None)


def test_bad_events_are_refused(cohort_of):
    with pytest.raises(jg.DataError, match="holds 2"):
        own_event(cohort_of, np.arange(60) % 3)
    with pytest.raises(jg.JaxgrowthError, match="either an event column"):
        own_event(cohort_of, np.arange(60) % 2, threshold=-1)
    cohort = cohort_of(AGES, VALUES)
    with pytest.raises(jg.DataError, match=r"changes within .* \(0, 1"):
        jg.velocity_tables(cohort, start=0, end=1, event="z")
    with pytest.raises(jg.JaxgrowthError, match="event_age must be a finite number above 1"):
        jg.velocity_tables(cohort, start=0, end=1, event_age=0.5)

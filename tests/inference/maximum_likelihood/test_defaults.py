"""Default settings give right answers, on cohorts that are simulated in plain NumPy."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import jaxgrowth as jg
from benchmarks.validate_defaults import HALF_LIFE, Plan, measure, simulate
from jaxgrowth.models.default import default_degree
from jaxgrowth.models.first_visit import cut_off_side, entry_day
from jaxgrowth.models.specification import bind
from tests.oracles import as_cohort, simulate_ou

CUBIC = jg.PolynomialSDE(3, covariates={"a2": "arm"})


@pytest.mark.optimised
def test_intervals_cover_where_error_and_reversion_are_hard_to_tell_apart():
    found = measure("sde", 12, Plan("birth", "quarterly", 0.25, 200))
    assert (np.rint(12 * found[:3]) >= [10, 10, 12]).all()


def test_a_weak_rate_has_the_interval_of_its_profile_likelihood():
    fit = jg.fit(CUBIC, as_cohort(simulate(Plan("birth", "quarterly", 0.25, 600), 0)))
    profiled = jg.profile_interval(fit, ["a1", "a2:arm"])[["lower", "upper"]]
    np.testing.assert_allclose(fit.intervals().loc[profiled.index], profiled, rtol=0.04)
    days = -np.log(2) * 365.25 / fit.intervals().loc["a1"]
    np.testing.assert_allclose(fit.half_life_interval(), days)
    assert "{:.1f} to {:.1f}".format(*days) in " ".join(str(fit).split())
    lower = fit.intervals(1 - fit.pvalues["a2:arm"]).loc["a2:arm", "lower"]
    assert fit.pvalues["a2:arm"] < 0.001 and lower == pytest.approx(0, abs=0.05)


def test_a_profile_on_coarser_nodes_gives_the_interval_of_the_finest():
    cohort = as_cohort(simulate_ou(0, n=80, visits=5, error=0.3, noise_sd=0.25))
    fit = jg.fit(jg.OU(random=["beta", "log_sigma"], measurement_error=True), cohort)
    assert fit.ridge is not None and fit.nodes > 6
    profiled = jg.profile_interval(fit, ["alpha"]).loc["alpha", ["lower", "upper"]]
    np.testing.assert_allclose(fit.intervals().loc["alpha"], profiled.astype(float), rtol=0.06)


def test_a_best_fit_that_never_reverts_does_not_rule_out_the_true_rate():
    """Here a random walk with error fits best, and has a start of its own to fit with."""
    plan = Plan("selected", "six-monthly", 0.25, 120, gross=0.01)
    fit = jg.fit(CUBIC, as_cohort(simulate(plan, 279)))
    assert fit.half_life > 700
    assert fit.half_life_interval()[0] < HALF_LIFE


def test_error_that_the_design_cannot_identify_is_left_out_and_said():
    model = jg.OU(first_visit="condition", random=[])
    fit = jg.fit(model, as_cohort(simulate_ou(0, visits=2, jitter=0)))
    assert fit.model.measurement_error is False and "cannot tell measurement error" in str(fit)


def test_the_half_life_is_at_the_mean_covariates():
    frame = simulate_ou(1, n=300, half_life=40)
    model = jg.OU(covariates={"alpha": "weeks"}, measurement_error=False)
    weeks = np.random.default_rng(0).normal(0, 1.5, 300)[frame["id"]]
    centred, raw = (jg.fit(model, as_cohort(frame.assign(weeks=weeks + c))) for c in (0, 39))
    assert raw.half_life_interval() == pytest.approx(centred.half_life_interval(), rel=1e-3)
    assert raw.half_life_interval()[0] < 40 < raw.half_life_interval()[1]
    assert "at the mean covariates" in str(raw) and "its own level" in " ".join(str(raw).split())


@pytest.mark.parametrize(
    ("visits", "enrol", "sde", "lmm"),
    [(2, (0, 0), 0, 1), (3, (0, 0), 1, 2), (5, (0, 0), 3, 3), (2, (0, 450), 3, 3)],
)
def test_the_default_degree_follows_the_cohorts_ages(visits, enrol, sde, lmm):
    cohort = as_cohort(simulate_ou(2, visits=visits, gap=180, jitter=0.03, enrol=enrol))
    assert (default_degree("sde", cohort), default_degree("lmm", cohort)) == (sde, lmm)


@pytest.mark.parametrize("seed", range(20))
def test_the_entry_is_no_one_childs_age_and_ignores_a_mistyped_one(seed):
    rng = np.random.default_rng(seed)
    first = rng.normal(270, rng.uniform(1, 60), rng.integers(50, 500))
    entry = entry_day(np.append(first, 2.7))
    assert entry % 7 == 0 and entry >= first.min() - 7
    assert np.sum(first <= entry + 21) >= 9 and np.sum(first < entry) < 10
    assert entry_day(np.append(first, [1.0] * 10)) == 1


@pytest.mark.parametrize("seed", range(4))
def test_the_start_does_not_collapse_on_the_youngest_child(seed):
    frame = simulate_ou(seed, n=300, visits=9, enrol=(200, 600))
    frame.loc[0, ["agedays", "zwfl"]] = 23, 3.3
    fit = jg.fit(jg.OU(measurement_error=False), as_cohort(frame))
    assert fit.params["sd(start)"] > 0.5 and abs(fit.params["start"] - 0.3) < 1.5
    assert fit.spec.age_range[0] == 20


@pytest.mark.parametrize("model", [CUBIC, jg.LMM("t + I(t**2) + arm", residual="car1")])
def test_a_cohort_enrolled_for_low_values_gives_its_source_population(model):
    cohort = as_cohort(simulate(Plan("selected", "quarterly", 0, 1500), 0))
    fit = jg.fit(model, cohort)
    assert fit.model.first_visit == "given" and "cut off from above" in str(fit)
    table = fit.table(0.999)
    rate = np.log(2) * 365.25 / HALF_LIFE
    truth = {"a1": -rate, "sd(a2)": 0.8 * rate, "arm": 0.3, "sd(Intercept)": 0.8}
    for label in table.index.intersection(list(truth)):
        assert table.lower[label] < truth[label] < table.upper[label]
    naive = jg.fit(model.modelled, cohort).table(0.999)
    assert (naive.upper < table.lower).filter(regex=r"sd\((a2|Intercept)").all()


@pytest.mark.parametrize("seed", range(10))
def test_first_values_that_are_cut_off_are_told_from_those_that_are_not(seed):
    frame = simulate_ou(seed, n=1500, visits=4, gap=90, enrol=(100, 400))
    first = frame.groupby("id")["zwfl"].transform("first")
    assert cut_off_side(as_cohort(frame[first < -1])) == "above"
    assert cut_off_side(as_cohort(frame[first.between(-2, -1)])) == "above"
    assert cut_off_side(as_cohort(frame[first > 1])) == "below"
    assert cut_off_side(as_cohort(frame)) == ""
    growing = frame["zwfl"] * (1 + frame.groupby("id").cumcount()) / 2
    assert cut_off_side(as_cohort(frame.assign(zwfl=growing))) == ""


@pytest.mark.parametrize("first_visit", ["model", "given"])
def test_an_lmm_with_measurement_error_is_its_dense_gaussian(first_visit):
    frame = simulate_ou(4, n=9, visits=6, enrol=(0, 100)).drop([2, 3, 20])
    params = {"Intercept": 0.2, "t": -0.5, "sd(Intercept)": 0.8, "residual_sd": 0.6}
    params |= {"rho": 0.01, "measurement_sd": 0.3}
    expected = 0
    for _, child in frame.groupby("id"):
        t, y = child["agedays"].to_numpy() / 365.25, child["zwfl"].to_numpy()
        covariance = 0.64 + 0.36 * 0.01 ** np.abs(t[:, None] - t) + 0.09 * np.eye(len(t))
        expected += multivariate_normal.logpdf(y, 0.2 - 0.5 * t, covariance)
        if first_visit == "given":
            expected -= multivariate_normal.logpdf(y[0], 0.2 - 0.5 * t[0], covariance[0, 0])
    model = jg.LMM("t", residual="car1", measurement_error=True, first_visit=first_visit)
    assert jg.loglik(model, as_cohort(frame), params) == pytest.approx(expected, abs=1e-9)


def test_a_conditioned_fit_with_two_formulas_can_predict():
    cohort = as_cohort(simulate_ou(5).eval("third = id % 3"))
    covariates = {"beta": "group", "alpha": "third"}
    model = jg.OU(covariates=covariates, first_visit="condition", measurement_error=False)
    expected = jg.forecast(jg.fit(model.modelled, cohort), cohort, [345])
    found = jg.forecast(jg.fit(model, cohort), cohort, [345])
    np.testing.assert_allclose(found["mean"], expected["mean"], atol=0.05)


def test_a_trial_in_selected_children_is_told_that_its_start_is_free():
    cohort = as_cohort(simulate(Plan("selected", "quarterly", 0, 120), 0))
    free, alike = (
        bind(jg.OU(covariates={"beta": "arm", **start}), cohort).notes[-1]
        for start in ({}, {"start": "1"})
    )
    assert "start=1" in free and "start=1" not in alike


def test_children_enrolled_by_a_gross_error_do_not_hide_the_cut_off():
    for entry, least, most in (("selected", 36, 40), ("birth", 0, 1)):
        frames = (simulate(Plan(entry, "six-monthly", 0.25, 30, 0.01), seed) for seed in range(40))
        rules = [jg.OU().suited_to(as_cohort(frame))[0].first_visit for frame in frames]
        assert least <= rules.count("given") <= most

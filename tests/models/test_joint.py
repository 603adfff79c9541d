import json
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm

import jaxgrowth as jg
from benchmarks.peers import joint_exact
from benchmarks.peers.joint_exact import Truth, covariance
from jaxgrowth.engine.blocks import pack
from jaxgrowth.engine.likelihood.robust import RobustEffects
from jaxgrowth.engine.runtime import find_devices
from jaxgrowth.engine.state_space.coupled import Coupled
from jaxgrowth.engine.state_space.outliers import after_visits
from jaxgrowth.models.specification import Population, bind
from tests.joint_cases import MODEL, NORMAL, ROBUST, cohort_of, fit, for_openmx, frame, given

DRIFTS = {
    "real eigenvalues": [[-2.0, 0.8], [0.3, -4.0]],
    "complex": [[-1.5, 3.0], [-4.0, -1.0]],
    "equal": [[-2.0, 0.0], [0.0, -2.0]],
    "equal, with one eigenvector": [[-2.0, 1.5], [0.0, -2.0]],
    "one that does not revert": [[-0.5, 1.0], [1.0, -0.5]],
}


@pytest.mark.parametrize("drift", DRIFTS.values(), ids=DRIFTS)
def test_the_likelihood_is_a_dense_gaussians_with_gaps_in_either_outcome(drift):
    truth = NORMAL._replace(drift=np.array(drift))
    visits = joint_exact.simulate(12, 1, truth, visits=6, gap=70, missing=0.25)
    assert visits["zlen"].isna().any() and visits["zwfl"].isna().any()
    found = jg.loglik(MODEL, cohort_of(visits), truth.params())
    assert found == pytest.approx(joint_exact.loglik(truth, visits), abs=1e-8)


def filtered(model, visits, truth):
    """The log-likelihood from one pass, which is far quicker to compile than its gradient."""
    bound = bind(model, cohort_of(visits))
    vector, layout = bound.spec.parameters.vector(truth.params()), bound.spec.layout
    slots = Population(bound.spec, vector, 0.0).coefficients(1) * np.ones(256)
    (packed,) = pack(bound.visits, find_devices("cpu"))
    with jax.enable_x64(True):
        work = jax.jit(lambda x, block: after_visits(RobustEffects.of(layout, x).system([]), block))
        return np.asarray(work(slots, packed.block)[0])[: packed.size].sum()


def test_with_outliers_it_is_the_full_sum():
    model = jg.JointSDE("1", measurement_error="robust")
    for count, tolerance in ((3, 1e-8), (7, 0.01)):  # the filter merges nothing before a fourth
        visits = joint_exact.simulate(10, 2, ROBUST, visits=count, missing=0.15)
        expected = joint_exact.loglik(ROBUST, visits)
        assert filtered(model, visits, ROBUST) == pytest.approx(expected, abs=tolerance)


def test_three_outcomes_match_a_dense_gaussian():
    parts = {
        name: covariance([sd, 1.2 * sd, 0.7 * sd], -0.4, 0.3, 0.2)
        for name, sd in {"shock": 1.0, "level": 0.7, "start": 0.6, "error": 0.2}.items()
    }
    drift = np.array([[-2.0, 2.0, 0.3], [-3.0, -1.0, 0.5], [0.2, 0.4, -3.0]])
    truth = Truth(drift, **parts, share=0, powers=(0.1, -0.2, 0.3), mean=(-1.0, 0.0, 0.5))
    truth = truth._replace(outlier=parts["start"])
    visits = joint_exact.simulate(8, 1, truth, visits=5, gap=60, missing=0.2)
    assert filtered(MODEL, visits, truth) == pytest.approx(
        joint_exact.loglik(truth, visits), abs=1e-8
    )


@pytest.mark.parametrize("size", [2, 3])
def test_a_step_is_scipys_exponential_at_any_speed(size):
    rng = np.random.default_rng(size)
    for scale in 10.0 ** rng.uniform(-3, 2, 20):
        drift = scale * (rng.normal(0, 0.4, (size, size)) - np.diag(rng.uniform(0.5, 2, size)))
        with jax.enable_x64(True):
            step = Coupled.of(drift.tolist(), np.eye(size).tolist()).step(0.7)
        np.testing.assert_allclose(np.array(step.decay), expm(0.7 * drift), atol=1e-10)


def test_a_fit_matches_openmx():
    theirs = json.loads((Path(__file__).parents[1] / "reference/joint_openmx.json").read_text())
    ours = jg.fit(replace(MODEL, pace="constant"), cohort_of(for_openmx()))
    assert ours.converged and ours.loglik == pytest.approx(theirs["loglik"], abs=0.01)
    same = {"drift(zlen<-zwfl)": "a_b", "drift(zwfl<-zlen)": "b_a", "mean(zlen)": "mean_a"}
    for label, name in (same | {"sd(level(zwfl))": "level_b"}).items():
        se = theirs["se"][name]
        assert ours.params[label] == pytest.approx(theirs["estimate"][name], abs=0.1 * se)
        assert ours.se[label] == pytest.approx(se, rel=0.05)


def test_a_fit_recovers_the_truth_and_compare_tests_each_direction():
    full, truth = fit(), NORMAL.params()
    assert full.converged and set(truth) == set(full.params.index)
    assert (abs(full.params - [truth[x] for x in full.params.index]) < 3.5 * full.se).all()
    for link in ("zlen<-zwfl", "zwfl<-zlen"):
        less = jg.fit(replace(MODEL, without=link), full.data.cohort)
        assert set(full.params.index) - set(less.params.index) == {f"drift({link})"}
        test = jg.compare([less, full]).dropna(subset="p").iloc[0]
        wald = (full.params / full.se)[f"drift({link})"] ** 2
        assert test["df"] == 1 and 2 * (full.loglik - less.loglik) == pytest.approx(wald, rel=0.35)


def test_the_default_allows_for_outliers_and_finds_them_as_the_full_sum_does():
    truth = ROBUST._replace(share=0.03)
    visits = joint_exact.simulate(250, 5, truth, visits=7, gap=45, missing=0.1)
    found, true = jg.fit(jg.JointSDE("1"), cohort_of(visits)), pd.Series(truth.params())
    assert found.converged and (abs(found.params - true) / found.se).max() < 3.5
    at_truth = replace(found, vector=found.spec.parameters.vector(true))
    errors = at_truth.likely_errors()
    assert {"zlen", "expected_zlen", "zwfl", "expected_zwfl"} < set(errors)
    for who in errors["id"][:3]:
        child = visits[visits["id"] == who]
        odd, chances, *_ = given(truth, child["agedays"], child[["zlen", "zwfl"]], 400)
        ours = at_truth.outlier_probability[child.index]
        np.testing.assert_allclose(ours, (chances @ odd)[:-1], atol=0.02)


def test_the_outcomes_order_and_units_change_nothing():
    visits = frame().assign(grams=1000 * frame()["zwfl"])
    cohort = jg.read_cohort(
        visits, id="id", age="agedays", age_unit="days", outcome=["grams", "zlen"]
    )
    found, label = jg.fit(MODEL, cohort), "drift(zlen<-zwfl)"
    lead = 1000 * found.params["drift(zlen<-grams)"]
    assert lead == pytest.approx(fit().params[label], abs=0.03 * fit().se[label])


def test_clusters_have_a_level_and_robust_errors():
    level = np.random.default_rng(0).normal(0, 0.6, 25)[frame()["village"]]
    visits = frame().assign(zlen=frame()["zlen"] + level, zwfl=frame()["zwfl"] - level / 2)
    found = jg.fit(MODEL, cohort_of(visits, cluster="village"))
    assert found.converged and "robust by village" in found.summary() and np.isnan(found.icc)
    for label, value in {"sd(cluster)": level.std(), "cluster_ratio(zwfl)": -0.5}.items():
        assert found.params[label] == pytest.approx(value, abs=2.5 * found.se[label])
    again = jg.simulate(found, jg.Design(2000, [0, 6], "months", clusters=200)).visits
    means = again.groupby("cluster")[["zlen", "zwfl"]].mean()
    assert means["zlen"].corr(means["zwfl"]) < -0.4
    assert jg.prevalence(found, 300).eval("abs(estimate - observed)").max() < 0.04


@pytest.mark.parametrize(
    "model",
    [
        jg.GrowthSDE(inputs="zwfl"),
        jg.GrowthSDE("t + zwfl"),
        jg.OU(inputs="height"),
        jg.LMM("t + whz"),
    ],
)
def test_a_term_that_shares_a_measurement_with_the_outcome_is_refused(model):
    visits = (
        frame().dropna().assign(height=lambda x: 50 + x["agedays"] / 20, whz=lambda x: x["zwfl"])
    )
    cohort = jg.read_cohort(visits, id="id", age="agedays", age_unit="days", outcome="zlen")
    with pytest.raises(jg.ModelError, match=r"measured length.*JointSDE"):
        jg.fit(model, cohort)


def test_what_does_not_suit_says_so():
    cohort = fit().data.cohort
    for call, words in [
        (lambda: jg.fit(jg.GrowthSDE(), cohort), "for one outcome"),
        (lambda: jg.fit(jg.LMM("t"), cohort), "for one outcome"),
        (lambda: jg.fit(jg.JointSDE(), cohort.only("zlen")), "two or three outcomes"),
        (lambda: jg.fit(fit().model, cohort.only("zlen")), "Read the cohort with each"),
        (lambda: jg.fit(jg.JointSDE(without="zlen<-zwei"), cohort), "zlen<-zwfl"),
        (lambda: jg.JointSDE(random="rate"), "level"),
        (lambda: jg.streams(fit()), "no joint meaning"),
        (lambda: jg.streams(fit().only("zlen")), "no joint meaning"),
        (lambda: jg.implied_correlation(fit()), "one outcome at a time"),
        (lambda: jg.draw_trajectories(fit()), "one outcome"),
        (lambda: jg.episodes(cohort), "for one outcome"),
        (lambda: jg.velocity(cohort, start=0, end=365), "for one outcome"),
        (lambda: jg.search(cohort), "for one outcome"),
        (lambda: jg.fit_each(jg.OU(), cohort), "for one outcome"),
    ]:
        with pytest.raises(jg.JaxgrowthError, match=words):
            call()


def test_content_without_its_lead_reaches_the_higher_of_two_peaks(shared):
    columns = {"id": "id", "age": "agedays", "age_unit": "days", "outcome": ["zlen", "zwfl"]}
    cohort = jg.read_cohort(shared("data/content.csv"), **columns)
    full, less = (jg.fit(replace(MODEL, without=x), cohort) for x in ((), "zlen<-zwfl"))
    assert full.converged and less.converged and less.params["sd(level(zlen))"] > 0.5
    assert full.table().loc["drift(zlen<-zwfl)", "lower"] > 0

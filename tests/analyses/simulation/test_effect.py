"""An effect at an age, on a model or a pilot, and the two ways of planning from a pilot wrongly."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import jaxgrowth as jg

ARMS = {"arm": ["control", "treated"]}
TRIAL = jg.Design(20_000, [6, 12, 18, 24], "months", groups=ARMS)
EFFECT = jg.Effect(0.4, at=18, start=12)
# Children are born unlike what they become, so a start at the wrong age shows.
BORN = {"alpha": 3, "beta": -1.5, "log_sigma": -0.3, "sd(beta)": 0.6}
BORN |= {"start": 0.5, "sd(start)": 1.8, "cor(start,beta)": 0.1}
OU = jg.OU(measurement_error=False)


def by_arm(cohort, column="arm"):
    wide = cohort.to_frame().pivot(index=[column, "id"], columns="age", values="z")
    return [arm.to_numpy() for _, arm in wide.groupby(column, observed=True)]


def assert_differences(cohort, expected, column="arm"):
    control, *others = by_arm(cohort, column)
    for arm in others:
        se = np.hypot(stats.sem(control), stats.sem(arm))
        assert (np.abs(arm.mean(0) - control.mean(0) - expected) < 4 * se).all()


def moments(p, years):
    """Of an OU process that starts at birth."""
    decay = np.exp(-p["alpha"] * years)
    loadings = np.array([decay * p["sd(start)"], (1 - decay) * p["sd(beta)"]])
    effects = loadings.T @ [[1, p["cor(start,beta)"]], [p["cor(start,beta)"], 1]] @ loadings
    memory = np.exp(-p["alpha"] * abs(years - years[:, None])) - np.outer(decay, decay)
    noise = np.exp(2 * p["log_sigma"]) / (2 * p["alpha"]) * memory
    return p["start"] * decay + p["beta"] * (1 - decay), effects + noise


@pytest.fixture(scope="module")
def pilot():
    return jg.fit(OU, jg.simulate(OU, jg.Design(300, range(0, 25, 2), "months"), BORN))


@pytest.fixture(scope="module")
def armed_pilot():
    model = replace(OU, covariates={"beta": "arm"})
    design = jg.Design(300, range(0, 25, 2), "months", groups={"arm": ["usual", "eggs", "milk"]})
    gaps = {f"{x}:arm[T.{arm}]": 1 for x in ("beta", "start") for arm in ("eggs", "milk")}
    return jg.fit(model, jg.simulate(model, design, BORN | gaps))


@pytest.mark.parametrize(
    ("shape", "half_way"), [("linear", 0.5), ("early", 0.8176), ("late", 0.25), ("immediate", 1)]
)
def test_the_effect_is_all_that_it_adds(shape, half_way):
    design = jg.Design(10, [0, 12, 15, 18, 24], "months")
    treated = jg.simulate(OU, design, BORN, effect=replace(EFFECT, shape=shape))
    added = (treated.values - jg.simulate(OU, design, BORN).values).reshape(10, 5)
    is_treated = (treated.per_child("arm")[0] == "treated").to_numpy()
    assert is_treated.sum() == 5
    assert added == pytest.approx(np.outer(is_treated, [0, 0, half_way, 1, 1]) * 0.4, abs=1e-4)


def test_a_pilots_birth_is_not_moved_to_the_trials_first_age(pilot):
    mean, covariance = moments(pilot.params, np.array(TRIAL.ages) / 12)
    control = by_arm(jg.simulate(pilot, TRIAL, effect=EFFECT))[0]
    assert control.mean(0) == pytest.approx(mean, abs=0.03)
    assert np.cov(control.T) == pytest.approx(covariance, abs=0.03)

    bare = jg.simulate(OU, TRIAL, pilot.params, effect=EFFECT)
    assert by_arm(bare)[0][:, 0].var() > 4 * covariance[0, 0]
    assert "taken to describe 6 months" in bare.notes[1]
    dated = jg.simulate(OU, replace(TRIAL, entry=0), pilot.params, effect=EFFECT)
    assert by_arm(dated)[0] == pytest.approx(control, abs=0.01)


def test_a_model_with_no_start_is_standard_normal_at_the_designs_entry():
    params = {label: BORN[label] for label in ("alpha", "beta", "log_sigma", "sd(beta)")}
    first = by_arm(jg.simulate(OU, replace(TRIAL, entry=0), params))[0][:, 0]
    assert first.mean() == pytest.approx(-1.5 * (1 - np.exp(-1.5)), abs=0.03)
    with pytest.raises(jg.JaxgrowthError, match="Leave `entry` out"):
        jg.simulate(OU, replace(TRIAL, entry=0, start=(0, 1)), params)


def test_children_are_not_treated_from_birth(armed_pilot):
    design = replace(TRIAL, groups={"arm": ["usual", "eggs"]})
    usual, eggs = by_arm(jg.simulate(armed_pilot, design))
    assert eggs[:, 0].mean() - usual[:, 0].mean() > 0.7  # as the pilot's own terms have it
    for groups in ({}, ARMS, design.groups, {"arm": [0, 1, 2]}):
        cohort = jg.simulate(armed_pilot, replace(TRIAL, groups=groups), effect=EFFECT)
        assert_differences(cohort, [0, 0, 0.4, 0.4])
        assert by_arm(cohort)[0].mean(0) == pytest.approx(usual.mean(0), abs=0.04)


def test_power_from_a_pilot_is_that_of_ancova_at_the_trials_own_ages(pilot):
    covariance = moments(pilot.params, np.array([0.5, 1.5]))[1]
    residual = covariance[1, 1] - covariance[0, 1] ** 2 / covariance[0, 0]
    size = 2.83 * np.sqrt(4 * residual / 100)
    design = jg.Design(100, [6 * 30.4375, 18 * 30.4375], "days")
    effect = jg.Effect(size, at=design.ages[1], start=design.ages[0])
    result = jg.power(pilot, design, effect=effect, n_children=100, replicates=200)
    assert result.table["lower"][0] < 0.8 < result.table["upper"][0]
    assert result.replicates["se"].mean() == pytest.approx(size / 2.83, rel=0.02)
    assert "Analysis: ANCOVA" in str(result) and "already differ" not in str(result)


@pytest.mark.parametrize("source", ["model", "numbers", "start", "copied"])
def test_the_effect_replaces_any_difference_between_the_arms(trial, trial_fit, source):
    model, design, params = trial
    effect, design = jg.Effect(0.4, at=9, start=3), replace(design, n_children=10_000)
    if source == "numbers":
        frame = trial_fit.data.cohort.to_frame()
        frame["arm"] = frame["arm"].cat.codes
        coded = jg.read_cohort(frame, id="id", age="age", age_unit="months", outcome="z")
        model, params = jg.fit(model, coded), None
    elif source == "start":
        design = replace(design, start=(-2, 0.5))
        params = {label: value for label, value in params.items() if "arm" not in label}
    elif source == "copied":
        model, design, params = trial_fit, jg.Design.like(trial_fit.data.cohort, 10_000), None
    assert_differences(jg.simulate(model, design, params, effect=effect), [0, 0, 0.2, 0.4, 0.4])


def test_growth_sde_needs_no_curve_and_keeps_a_pilots_own():
    params = {"mean": -1, "rate": 1, "age_offset": 0.1, "deviation_sd": 0.8, "sd(start)": 0.8}
    params |= {"sd(level)": 0.6}
    flat = jg.simulate(jg.GrowthSDE(), TRIAL, params, effect=EFFECT)
    assert_differences(flat, [0, 0, 0.4, 0.4])
    assert by_arm(flat)[0].mean(0) == pytest.approx(-1, abs=0.04)
    assert by_arm(flat)[0].std(0) == pytest.approx(1, abs=0.03)


def test_a_design_may_not_move_a_pilots_ages(pilot):
    late = jg.fit(OU, jg.simulate(OU, jg.Design(100, range(12, 25, 2), "months"), BORN))
    with pytest.raises(
        jg.ModelError, match="from 12 months, and says nothing of a first visit at 6"
    ):
        jg.simulate(late, TRIAL)
    assert "extrapolated" in jg.simulate(pilot, jg.Design(5, [2, 5], "years")).notes[1]
    with pytest.raises(jg.JaxgrowthError, match="keeps its own age of entry"):
        jg.simulate(pilot, replace(TRIAL, entry=0))


@pytest.mark.parametrize(
    ("effect", "design", "message"),
    [
        ({"size": np.nan}, {}, "size must be a finite number"),
        ({"at": 12}, {}, "follows its start"),
        ({"shape": "erly"}, {}, "Did you mean 'early'"),
        ({"start": 180, "at": 540}, {}, "in the design's unit"),
        ({}, {"groups": {"arm": ["only"]}}, "two arms or more"),
        ({"column": "dose"}, {"covariates": {"dose": (0, 1)}}, "is on groups"),
    ],
)
def test_a_bad_effect_is_refused(effect, design, message):
    with pytest.raises(jg.JaxgrowthError, match=message):
        jg.simulate(OU, replace(TRIAL, **design), BORN, effect=replace(EFFECT, **effect))

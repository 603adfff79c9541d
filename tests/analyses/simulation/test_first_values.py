"""A requested effect is in the data, wherever first values come from."""

from dataclasses import replace

import numpy as np
import pytest

import jaxgrowth as jg

N = 20_000
YEARS = np.array([0.5, 0.6, 1.0, 2.0])
DESIGN = jg.Design(N, YEARS, "years", groups={"arm": ["a", "b"]})
SHARED = {"Intercept": -1, "t": -0.5, "sd(Intercept)": 0.8, "residual_sd": 0.6}
OU = {"alpha": 3, "beta": -1, "log_sigma": 0.3, "sd(beta)": 0.8, "measurement_sd": 0.3}
OU |= {"start": 0, "sd(start)": 1, "cor(start,beta)": 0.7}
CASES = {
    "lasting": (jg.LMM("t + arm"), SHARED, {"arm[T.b]": 0.5}, 0.5 + 0 * YEARS),
    "growing": (jg.LMM("t + t:arm"), SHARED, {"t:arm[T.b]": 0.5}, 0.5 * YEARS),
    "reverting": (
        jg.OU(covariates={"beta": "arm"}),
        OU,
        {"beta:arm[T.b]": 0.5, "start:arm[T.b]": -0.4},
        0.5 - 0.9 * np.exp(-3 * (YEARS - 0.5)),
    ),
}


def by_arm(cohort):
    """`[arm, visit]`: the means."""
    return cohort.to_frame().groupby(["arm", "age"])["z"].mean().unstack().to_numpy()


@pytest.fixture(scope="module")
def other_cohort():
    """Its arms differ in a way that none of the cases does."""
    return jg.simulate(jg.LMM("t + arm"), DESIGN, SHARED | {"arm[T.b]": -1}, seed=5)


@pytest.mark.parametrize("source", ["start", "copied", "resampled", "randomised"])
@pytest.mark.parametrize("rule", ["auto", "given"])
@pytest.mark.parametrize("case", CASES)
def test_the_arms_differ_as_the_model_says(case, rule, source, other_cohort):
    model, params, effects, expected = CASES[case]
    design = {
        "start": replace(DESIGN, start=(-2.5, 0.4)),
        "copied": other_cohort,
        "resampled": jg.Design.like(other_cohort, resample=True),
        "randomised": jg.Design.like(other_cohort, groups=DESIGN.groups),
    }[source]
    means = by_arm(jg.simulate(replace(model, first_visit=rule), design, params | effects))
    assert means[1] - means[0] == pytest.approx(expected, abs=0.06)
    reference = {"start": -2.5, "randomised": -1.75}.get(source, -1.25)
    assert means[0, 0] == pytest.approx(reference, abs=0.04)


def test_a_fits_copied_values_move_only_by_what_is_changed():
    design = replace(DESIGN, n_children=400, covariates={"kg": (3, 0.5)})
    model = jg.LMM("t + arm + kg")
    cohort = jg.simulate(model, design, SHARED | {"arm[T.b]": 0, "kg": 0.4})
    fit, first = jg.fit(model, cohort), cohort.values[cohort.first]
    for params in (None, {"residual_sd": 0.3, "t": 0}):
        assert np.array_equal(jg.simulate(fit, cohort, params).values[cohort.first], first)
    moved = jg.simulate(fit, cohort, {"arm[T.b]": 0.5}).values[cohort.first]
    treated = cohort.visits["arm"].to_numpy()[cohort.first] == "b"
    assert moved[~treated] == pytest.approx(first[~treated])
    assert np.ptp((moved - first)[treated]) < 1e-12
    assert moved[treated].mean() - moved[~treated].mean() == pytest.approx(0.5)


def test_a_quantitys_effect_leaves_the_start_about_its_median():
    design = replace(DESIGN, covariates={"kg": (3, 0.5)}, start=(-2, 0.3))
    cohort = jg.simulate(jg.LMM("t + kg"), design, SHARED | {"kg": 0.4})
    frame = cohort.to_frame()
    slopes = [np.polyfit(rows["kg"], rows["z"], 1)[0] for _, rows in frame.groupby("age")]
    assert slopes == pytest.approx([0.4] * 4, abs=0.04)
    assert cohort.values[cohort.first].mean() == pytest.approx(-2, abs=0.02)

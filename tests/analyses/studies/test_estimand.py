"""Every method estimates the same difference in z at an age."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import jaxgrowth as jg

MODEL, PARAMS = jg.LMM("1"), {"Intercept": -1, "sd(Intercept)": 0.8, "residual_sd": 0.6}
DESIGN = jg.Design(80, [0, 6, 12, 18], "months", jitter=0.2)
EFFECT = jg.Effect(0.4, at=12, start=6)


def rows_of(design, methods, effect=EFFECT, replicates=1):
    scenario = jg.Scenario(MODEL, design, PARAMS, effect=effect)
    result = jg.study(scenario, methods, replicates=replicates)
    assert result.failures.empty
    return result.replicates.set_index("method")


def test_the_usual_analyses_read_the_right_visits_of_those_who_came():
    design = replace(DESIGN, missed=0.2, dropout=0.3)
    rows = rows_of(design, ["last_visit", "change", "ancova"])
    frame = jg.simulate(MODEL, design, PARAMS, effect=EFFECT).to_frame()
    wide = frame.assign(age=frame["age"].round()).pivot(index=["arm", "id"], columns="age")["z"]
    baseline = wide[6].fillna(wide[0])
    for method, values in {"last_visit": wide[12], "change": wide[12] - baseline}.items():
        test = stats.ttest_ind(
            *(values[x].dropna() for x in ("treated", "control")), equal_var=False
        )
        assert rows["estimate"][method] / rows["se"][method] == pytest.approx(test.statistic)
    seen = wide[12].notna()
    matrix = np.column_stack([wide.index.codes[0], baseline, baseline**0])[seen]
    assert rows["estimate"]["ancova"] == pytest.approx(
        np.linalg.lstsq(matrix, wide[12][seen])[0][0]
    )
    assert set(zip(rows["term"], rows["truth"])) == {("effect", 0.4)}


def test_each_further_arm_has_a_term_and_strata_are_adjusted_for():
    groups = {"site": ["a", "b"], "arm": ["usual", "milk", "eggs"]}
    design, params = replace(DESIGN, n_children=600, groups=groups), PARAMS | {"site[T.b]": 3}
    scenario = jg.Scenario(jg.LMM("site"), design, params, effect=EFFECT)
    table = jg.study(scenario, ["last_visit", "delta"], replicates=1).replicates
    assert list(table["term"]) == ["effect[T.milk]", "effect[T.eggs]"] * 2
    assert table["se"][:2].tolist() == pytest.approx([0.1, 0.1], rel=0.12)


@pytest.mark.parametrize(
    ("method", "ages"),
    [(jg.LMM("1"), [0, 6, 12, 18]), (jg.OU(measurement_error=False), [6, 8, 10, 12])],
)
def test_a_model_is_given_the_arms_and_estimates_the_difference(method, ages):
    """The mean falls with age, which the LMM does not allow for and must not take for an effect."""
    truth = {"alpha": 2, "beta": -3, "log_sigma": -0.5, "sd(beta)": 0.5}
    design = replace(DESIGN, n_children=3000, ages=ages, start=(0, 0.5), groups={"sex": ["f", "m"]})
    scenario = jg.Scenario(jg.OU(), design, truth, effect=EFFECT)
    (row,) = jg.study(scenario, method, replicates=1).replicates.itertuples()
    assert (row.term, row.truth) == ("effect", 0.4)
    assert abs(row.estimate - 0.4) < 3 * row.se < 0.15


def test_a_model_that_names_the_arms_is_fitted_as_it_is():
    model, label = jg.LMM("arm"), "arm[T.treated]"
    methods = {"model": model, "function": lambda cohort: jg.fit(model, cohort)}
    methods["term"] = jg.Method(model, terms={"effect": label})
    methods["pair"] = lambda cohort: (0.5, 0.1)
    rows = rows_of(DESIGN, methods)
    fit = jg.fit(model, jg.simulate(MODEL, DESIGN, PARAMS, effect=EFFECT))
    assert rows["estimate"].tolist() == pytest.approx([fit.params[label]] * 3 + [0.5])
    assert set(zip(rows["term"], rows["truth"])) == {("effect", 0.4)}


def test_a_velocity_only_tests_and_over_the_time_of_treatment():
    row = rows_of(replace(DESIGN, jitter=0), "delta").iloc[0]
    change = rows_of(replace(DESIGN, jitter=0), "change").iloc[0]
    assert np.isnan(row["estimate"]) and row["p"] == pytest.approx(change["p"])


def test_all_are_valid_in_few_unequal_villages_that_differ_in_level_and_trend():
    villages = {"clusters": 12, "icc": 0.1, "cluster_cv": 0.7, "cluster_trend": 0.5}
    design = jg.Design(240, [6, 12], "months", **villages)
    methods = ["last_visit", "change", "ancova", "conditional_delta"]
    rows = rows_of(design, methods, replace(EFFECT, size=0), replicates=100)
    assert ((rows["p"] < 0.05).groupby("method").mean() < 0.11).all()


def test_without_an_effect_the_estimand_is_at_the_last_visit(trial):
    scenario = jg.Scenario(*trial, truth={"effect": 0.5})
    row = jg.study(scenario, "last_visit", replicates=1).replicates.iloc[0]
    last = jg.simulate(*trial).to_frame().query("age == 12").groupby("arm")["z"].mean()
    assert (row["estimate"], row["truth"]) == pytest.approx((last.diff().iloc[1], 0.5))
    with pytest.raises(jg.JaxgrowthError, match="compares arms"):
        jg.study((MODEL, DESIGN, PARAMS), "ancova")


def test_a_checkpoint_knows_its_effect_and_clusters(tmp_path):
    design = replace(DESIGN, clusters=8, icc=0.1)

    def run(design, effect):
        scenario = jg.Scenario(MODEL, design, PARAMS, effect=effect)
        return jg.study(scenario, replicates=2, checkpoint=tmp_path / "saved").replicates

    assert run(design, EFFECT).equals(run(design, EFFECT))
    for change in [(replace(design, icc=0.2), EFFECT), (design, replace(EFFECT, shape="late"))]:
        with pytest.raises(jg.JaxgrowthError, match="scenarios, methods or seed differ"):
            run(*change)

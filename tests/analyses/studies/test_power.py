from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxgrowth as jg
from jaxgrowth.analyses.studies.power import Power

ARM = "arm[T.treated]"


def closed_form(n_children, visits, effect):
    shift = effect / np.sqrt((0.8**2 + 0.6**2 / visits) * 4 / n_children)
    return stats.nct.sf(1.96, n_children - 2, shift) + stats.nct.sf(1.96, n_children - 2, -shift)


@pytest.mark.optimised
def test_power_agrees_with_the_closed_form(trial, difference):
    grid = {"n_children": 100, "visits": [2, 9], "effects": [0, 0.5]}
    table = jg.power(*trial, term=ARM, method=difference, replicates=250, **grid).table
    expected = closed_form(*(table[key] for key in ("n_children", "visits", "effect")))
    assert len(table) == 4
    assert (abs(table["power"] - expected) < 3 * np.sqrt(expected * (1 - expected) / 250)).all()
    interval = stats.binomtest(round(table["power"][1] * 250), 250).proportion_ci(method="wilson")
    assert table.loc[1, ["lower", "upper"]].tolist() == pytest.approx(list(interval))


@pytest.mark.optimised
def test_the_search_finds_the_closed_forms_sample_size(trial, difference, tmp_path):
    options = {"term": ARM, "method": difference, "effects": 0.3, "checkpoint": tmp_path / "saved"}
    result = jg.power(*trial, replicates=200, **options)
    needed = next(n for n in range(10, 1000) if closed_form(n, 5, 0.3) >= 0.8)
    found = result.sample_size().iloc[0]
    assert found["lower"] <= needed <= found["upper"] < 1.6 * found["lower"]
    assert f"{found['n_children']} ({found['lower']} to {found['upper']})" in str(result)
    saved = options["checkpoint"].read_bytes()
    pd.testing.assert_frame_equal(jg.power(*trial, replicates=200, **options).table, result.table)
    assert options["checkpoint"].read_bytes() == saved


@pytest.mark.parametrize("source", ["start", "copied"])
@pytest.mark.optimised
def test_imposed_first_values_leave_the_closed_forms_power(trial, trial_fit, source):
    model, design, params = trial
    arguments = {
        "start": (model, replace(design, start=(-2, 1)), params),
        "copied": (trial_fit, trial_fit.data.cohort),
    }[source]
    result = jg.power(*arguments, term=ARM, n_children=60, effects=0.5, replicates=100)
    rows, expected = result.replicates, closed_form(60, 5, 0.5)
    assert result.table["lower"][0] < expected < result.table["upper"][0]
    assert abs(rows["estimate"].mean() - 0.5) < 3 * rows["estimate"].sem()
    assert rows["estimate"].std() == pytest.approx(rows["se"].mean(), rel=0.2)


def test_regression_to_the_mean_is_not_taken_for_a_trend(trial):
    params = {"Intercept": -1, "t": 0, "sd(Intercept)": 0.8, "residual_sd": 0.6}
    design = replace(trial[1], start=(-3, 0.5))
    result = jg.power(jg.LMM("t"), design, params, term="t", n_children=60, replicates=20)
    assert result.table["power"][0] <= 0.2


def made_up(shares, failed=0):
    rows = [
        {"visits": 5, "effect": 1.0, "n_children": n, "p": p, "failure": failure}
        for n, share in shares.items()
        for p, failure in [*((float(k >= share * 1000), "") for k in range(1000))]
        + [(np.nan, "no")] * failed
    ]
    return Power(pd.DataFrame(rows), ARM, 0.05, 0.8)


def test_the_sample_size_is_exact_for_a_wald_test_and_never_extrapolated():
    result = made_up({n: stats.norm.cdf(0.2 * n**0.5 - 1.96) for n in (50, 300)}, failed=100)
    assert result.sample_size()["n_children"][0] == pytest.approx(196.2, abs=1.5)
    assert list(result.table["failed"]) == [100, 100]
    for target, note in [(0.99, "not reached by 300"), (0.1, "at most 50")]:
        row = result.sample_size(target).iloc[0]
        assert (pd.isna(row["n_children"]), row["note"]) == (True, note)
    assert made_up({50: 0.5, 99: 0.9}, 2000).sample_size()["note"][0] == "most analyses failed"


def test_the_models_own_fit_is_the_default_and_the_search_has_an_end(trial):
    result = jg.power(*trial, term=ARM, effects=0.01, replicates=4, max_children=100)
    assert list(result.table["n_children"]) == [60, 100]
    fit = jg.fit(trial[0], jg.simulate(*trial[:2], trial[2] | {ARM: 0.01}))
    assert result.replicates["p"][0] == fit.pvalues[ARM]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"term": "arm[T.treat]"}, "Did you mean"),
        ({"method": "delta"}, "Name it with `test`"),
        ({"term": "sd(Intercept)"}, "no p-value"),
        ({"method": lambda cohort: 1 / 0}, "Every analysis failed.*ZeroDivisionError"),
        ({"target": 80}, "target must be a finite number"),
        ({"n_children": []}, "lists numbers"),
        ({"visits": [1]}, "at least 2"),
    ],
)
def test_a_bad_question_is_refused(trial, options, message):
    with pytest.raises(jg.JaxgrowthError, match=message):
        jg.power(*trial, **{"term": ARM, "replicates": 2} | options)

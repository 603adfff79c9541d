from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxgrowth as jg
from tests.oracles import as_cohort, simulate_ou
from tests.prediction_cases import child, cubic_fit

SAVED = Path(__file__).parents[2] / "reference" / "saved" / "1"


@pytest.mark.parametrize("name", ["sde", "lmm", "posterior"])
def test_a_saved_result_refuses_centimetres_and_takes_a_wasted_child(name):
    saved = jg.load(SAVED / f"{name}.json")
    frame = pd.DataFrame({"id": 1, "agedays": [30, 90], "zwfl": [-4.5, -5], "site": "TZ"})
    assert jg.forecast(saved, as_cohort(frame), [200, 1500])["mean"].notna().tolist() == [1, 0]
    with pytest.raises(jg.DataError, match=r"another unit.*has 54 at 30 days"):
        jg.forecast(saved, as_cohort(frame.assign(zwfl=[54, 61]), trust_values=True), 200)


@pytest.mark.parametrize("first_visit", ["model", "given"])
def test_pounds_and_kilograms_are_told_apart(first_visit):
    frame = simulate_ou(0, 60, 6, trend=6).assign(w=lambda f: 7 + 0.8 * f["zwfl"])
    kg, lb = (as_cohort(frame.assign(w=frame["w"] * x), outcome="w") for x in (1, 2.2046))
    for fitted, other in ((kg, lb), (lb, kg)):
        fit = jg.fit(jg.LMM("t", first_visit=first_visit), fitted)
        assert jg.forecast(fit, fitted, 170)["mean"].notna().all()
        with pytest.raises(jg.DataError, match="another unit"):
            jg.forecast(fit, other, 170)


def test_a_fit_that_knows_little_of_the_mean_refuses_nobody():
    cohort = as_cohort(simulate_ou(0, 60, 6))
    fit = jg.fit(jg.LMM("t", first_visit="given"), cohort)
    level = np.eye(fit.n_params)[0]
    vague = replace(fit, vector=fit.vector - 30 * level, vector_covariance=np.diag(400 * level))
    assert jg.forecast(vague, cohort, 170)["mean"].notna().all()


def test_one_child_in_another_unit_gets_no_forecast():
    frame = pd.DataFrame({"id": [1, 2, 3], "agedays": 50, "zwfl": [0, 56, -3], "site": "SA"})
    found = jg.forecast(cubic_fit(), as_cohort(frame, trust_values=True), 100)
    assert found["mean"].notna().tolist() == [1, 0, 1] and "another unit" in found["note"][1]


def test_the_outcome_goes_by_its_name_or_a_known_synonym():
    frame = child([50], [0.5], site="SA", WHZ=0.5, haz=0.5, score=0.5).to_frame()
    same, synonym = (
        jg.forecast(cubic_fit(), as_cohort(frame, outcome=x), 99) for x in ("zwfl", "WHZ")
    )
    pd.testing.assert_frame_equal(same, synonym)
    for name in ("haz", "score"):
        with pytest.raises(jg.DataError, match="model is for zwfl"):
            jg.forecast(cubic_fit(), as_cohort(frame, outcome=name), 99)


def test_days_read_as_months_are_refused():
    history = as_cohort(child([60, 90], [0, 0], site="SA").to_frame(), age_unit="months")
    with pytest.raises(jg.DataError, match="Check the history's age unit"):
        jg.forecast(cubic_fit(), history, 120)

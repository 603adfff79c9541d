import numpy as np
import pandas as pd
import pyreadstat
import pytest

import jaxgrowth as jg
from tests.data.helpers import refused


@pytest.fixture
def survey(visits):
    """The simulated visits as DHS would store them, each as a child of its own."""
    lay = visits.index % 2 == 0
    usual_lying = visits["agedays"] < 731
    length = visits["length"] + 0.7 * (lay * 1 - usual_lying) * (visits["agedays"] > 274)
    columns = {
        "caseid": visits["id"].map("  1 {:3}".format),
        "bidx": visits.index % 6 + 1,
        "b4": np.where(visits["sex"] == "male", 1, 2),
        "hw1": visits["agedays"] // 30.4375,
        "hw1a": visits["agedays"],
        "hw2": (visits["weight"] * 10).round(),
        "hw3": (length * 10).round(),
        "hw15": np.where(lay, 1, 2),
        "hw70": (visits["z"] * 100).round(),
    }
    frame = pd.DataFrame(columns)
    frame.loc[71, ["hw2", "hw3", "hw15", "hw70"]] = 9994, 9995, 0, 9998
    return frame


@pytest.mark.parametrize("suffix", ["csv", "dta"])
@pytest.mark.parametrize(("outcome", "tolerance"), [("hw70", 1e-9), ("zlen", 0.03), ("zwei", 0.13)])
def test_dhs_columns_need_no_options(suffix, outcome, tolerance, survey, visits, tmp_path):
    labels = {
        "b4": {1: "male", 2: "female"},
        "hw15": {0: "not measured", 1: "lying", 2: "standing"},
        "hw2": {9994: "not present"},
        "hw3": {9995: "refused"},
        "hw70": {9998: "flagged cases"},
    }
    survey.to_csv(tmp_path / "kr.csv", index=False)
    pyreadstat.write_dta(survey, str(tmp_path / "kr.dta"), variable_value_labels=labels)
    cohort = jg.read_cohort(tmp_path / f"kr.{suffix}", outcome=outcome)
    assert cohort.n_children == 71
    np.testing.assert_allclose(
        cohort.visits.sort_index()[outcome], visits["z"][:71], atol=tolerance
    )


def test_a_unit_that_is_given_is_not_applied_twice(survey):
    plain = jg.read_cohort(survey, outcome="zlen")
    stated = jg.read_cohort(survey, outcome="zlen", length="hw3", length_unit="mm")
    np.testing.assert_allclose(stated.values, plain.values)
    divided = jg.read_cohort(survey, outcome="hw70", outcome_divisor=100)
    np.testing.assert_array_equal(divided.values, jg.read_cohort(survey).values)


def test_months_and_siblings_are_asked_about(survey):
    with refused("whole months"):
        jg.read_cohort(survey.drop(columns="hw1a"), outcome="zlen")
    with refused("--id caseid --id bidx"):
        jg.read_cohort(survey, id="caseid")


def test_the_same_habits_under_other_names(visits, read, assert_clean):
    visits["haz"], visits["weight"] = visits["z"] * 100, visits["weight"] * 10
    with refused("does not look like a z-score.*--outcome-divisor 100"):
        read(visits, outcome="haz")
    assert_clean(read(visits, outcome="haz", outcome_divisor=100))
    with refused("--weight-unit hg"):
        read(visits, outcome="zwei", sex="sex", weight="weight")
    assert_clean(read(visits, outcome="zwei", sex="sex", weight="weight", weight_unit="hg"), 0.002)


def test_another_studys_hw2_is_left_alone(visits, read):
    visits["hw2"] = visits["length"].round()
    assert read(visits, outcome="hw2").values.tolist() == visits["hw2"].tolist()

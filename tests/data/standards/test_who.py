from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxgrowth as jg

REFERENCE = pd.read_csv(Path(__file__).parents[2] / "reference" / "who_zscores.csv")
BY_AGE = {"sex": "sex", "age": "agedays", "age_unit": "days"}
ALL = BY_AGE | {name: name for name in ("weight", "length", "position", "oedema", "head", "muac")}


def test_scores_gaps_and_flags_match_the_anthro_package():
    frame = REFERENCE.set_axis(REFERENCE.index[::-1] * 2)
    scores = jg.who_zscores(frame, **ALL)
    assert list(scores) == list(REFERENCE)[8:]
    pd.testing.assert_frame_equal(scores, frame[list(scores)], atol=0.005 + 1e-9, rtol=0)
    assert (scores["zwei"].dropna() != scores["zwei"].dropna().round(2)).any()


def test_a_long_table_scores_as_its_rows_do():
    long = pd.concat([REFERENCE] * 30)
    np.testing.assert_allclose(
        jg.who_zscores(long, **ALL).tail(len(REFERENCE)), jg.who_zscores(REFERENCE, **ALL)
    )


def test_the_scores_of_content_are_reproduced(shared):
    content = pd.read_csv(shared("data/content.csv"))
    raw = {"sex": "ma1fe0", "male": 1, "weight": "weightkg", "length": "height"}
    names = ["zlen", "zwei", "zwfl", "zbmi"]
    scores = jg.who_zscores(content, **BY_AGE | raw)
    np.testing.assert_allclose(scores[names], content[names], atol=0.03, rtol=0)


@pytest.mark.parametrize(("unit", "days"), [("days", 1), ("months", 30.4375), ("years", 365.25)])
def test_age_is_rounded_half_up(unit, days):
    frame = pd.DataFrame({"sex": 1, "age": np.array([10.49, 10, 10.5, 11]) / days, "kg": 3.5})
    z = jg.who_zscores(frame, sex="sex", age="age", age_unit=unit, weight="kg")["zwei"]
    assert z[0] == z[1] != z[2] == z[3]


def test_impossible_input_has_no_score():
    frame = pd.DataFrame(
        {
            "sex": ["m", "m", "m", None, "f"],
            "agedays": [-1, 9, 9, 9, None],
            "kg": [3, 0, np.inf, 3, 3],
        }
    )
    assert jg.who_zscores(frame, **BY_AGE, weight="kg").isna().all(axis=None)


@pytest.mark.parametrize(
    ("score", "role"),
    [("zlen", "length"), ("zwei", "weight"), ("zwfl", "weight"), ("zhc", "head"), ("zac", "muac")],
)
def test_the_inverse_returns_the_score(score, role):
    rng = np.random.default_rng(1)
    z = rng.uniform(-5, 5, 500)
    frame = pd.DataFrame(
        {"sex": rng.choice(["F", "M"], 500), "agedays": rng.integers(91, 1826, 500)}
    )
    who = {"sex": frame["sex"], "age": frame["agedays"], "age_unit": "days"}
    frame["length"] = jg.who_measurement("zlen", 0, **who)
    frame[role] = jg.who_measurement(score, z, **who, length=frame["length"])
    scores = jg.who_zscores(frame, **BY_AGE | {"length": "length", role: role})
    np.testing.assert_allclose(scores[score], z, atol=1e-9)


def test_the_inverse_gives_the_published_medians():
    assert jg.who_measurement("waz", 0, sex="girl", age=0, age_unit="days") == 3.2322
    assert jg.who_measurement("zwfl", 0, sex=2, length=45) == 2.4607
    with pytest.raises(jg.DataError, match="needs length"):
        jg.who_measurement("zwfl", 0, sex=2, age=1, age_unit="days")


def test_a_height_alone_is_a_standing_height():
    standing = REFERENCE[REFERENCE["position"] == "h"]
    scores = jg.who_zscores(standing, **BY_AGE, height="length")
    np.testing.assert_allclose(scores["zlen"], standing["zlen"], atol=0.005 + 1e-9, rtol=0)


def test_position_as_a_number_or_for_all_rows():
    numbered = REFERENCE.assign(position=REFERENCE["position"].map({"l": 1, "h": 2}))
    expected = jg.who_zscores(REFERENCE, **ALL)
    pd.testing.assert_frame_equal(jg.who_zscores(numbered, **ALL), expected)
    lying = REFERENCE["position"] == "l"
    scores = jg.who_zscores(REFERENCE[lying], **ALL | {"position": "lying"})
    pd.testing.assert_frame_equal(scores, expected[lying])
    with pytest.raises(jg.DataError, match="the young children stood"):
        jg.who_zscores(numbered.assign(position=1 + (numbered["agedays"] < 731)), **ALL)

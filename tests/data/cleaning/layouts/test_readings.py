import numpy as np
import pandas as pd
import pytest

import jaxgrowth as jg
from tests.data.helpers import reasons, refused


@pytest.mark.parametrize("length", [["a", "b", "c"], "A, b,c"])
def test_the_median_of_the_readings_that_were_taken(length, read):
    readings = [
        (75.6, 75.8, None),
        (75.6, 57.5, 75.9),
        (None, 75.7, 0),
        (75.6, 57.5, None),
        (None,) * 3,
    ]
    frame = pd.DataFrame(readings, columns=list("abc")).assign(id=range(5), agedays=365, sex="M")
    cohort = read(frame, outcome="zlen", sex="sex", length=length)
    assert cohort.visits["length_median"].tolist() == [75.7, 75.6, 75.7]
    assert reasons(cohort) == {
        1: "a reading of length is far from the others",
        3: "the readings of length disagree grossly",
        4: "missing length",
    }


@pytest.mark.parametrize(
    ("role", "score"), [("weight", "zwei"), ("head", "zhc"), ("height", "zlen")]
)
def test_any_measurement_may_be_repeated(role, score):
    frame = pd.DataFrame({"sex": ["M", "F"], "days": 800})
    frame["a"] = jg.who_measurement(score, 1, sex=frame["sex"], age=800, age_unit="days") - 0.1
    frame["b"] = frame["a"] + 0.2
    scores = jg.who_zscores(frame, sex="sex", age="days", age_unit="days", **{role: ["a", "b"]})
    np.testing.assert_allclose(scores[score], 1)


def test_a_code_in_any_reading_is_refused(visits, read, assert_clean):
    visits["again"] = visits["length"].mask(visits.index == 9, 999.9)
    options = {"outcome": "zlen", "sex": "sex", "length": ["length", "again"]}
    with refused("999.9 in row 9 of column 'again'"):
        read(visits, **options)
    assert_clean(read(visits, **options, missing=999.9), 0.03)
    with pytest.raises(jg.JaxgrowthError, match="age names one column"):
        read(visits, age=["agedays", "z"])

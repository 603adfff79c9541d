import numpy as np
import pandas as pd
import pytest

import jaxgrowth as jg
from tests.data.helpers import LENGTH, refused


@pytest.fixture
def median_boys():
    """Simulated, at all ages to two years, of which only the completed months were recorded."""
    days = np.arange(15, 730)
    length = jg.who_measurement("zlen", 0, sex="M", age=days, age_unit="days")
    return pd.DataFrame({"id": days, "sex": "M", "agedays": days // 30.4375, "length": length})


def test_whole_months_are_asked_about(median_boys, read):
    months = LENGTH | {"age_unit": "months"}
    with refused("whole months.*--whole-ages completed.*--whole-ages exact"):
        read(median_boys, **months)
    with refused("whole months"):
        jg.who_zscores(median_boys, sex="sex", age="agedays", age_unit="months", length="length")
    assert read(median_boys, **months, whole_ages="exact").values.mean() > 0.25
    assert abs(read(median_boys, **months, whole_ages="completed").values.mean()) < 0.02
    assert read(median_boys, outcome="length", age_unit="months").ages.max() == 23


def test_whole_years_are_refused_and_whole_weeks_noted(visits, read):
    with refused("whole years"):
        read(visits.assign(agedays=visits["agedays"] // 365), **LENGTH, age_unit="years")
    weeks = read(visits.assign(agedays=visits["agedays"] // 7), **LENGTH, age_unit="weeks")
    assert "--whole-ages completed" in weeks.notes[0]


def test_ages_as_durations_and_small_unsigned_integers(visits, read, assert_clean):
    assert_clean(read(visits.assign(agedays=visits["seen"] - visits["born"]), age_unit="weeks"))
    frame = pd.DataFrame({"id": 1, "agedays": np.array([0, 1, 200], np.uint8), "z": 0.0})
    assert read(frame, birth_day=1).ages.tolist() == [0, 199]

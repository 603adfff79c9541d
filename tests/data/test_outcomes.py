import numpy as np
import pandas as pd
import pytest

import jaxgrowth as jg

COLUMNS = {"id": "id", "age": "days", "age_unit": "days"}
VISITS = pd.DataFrame(
    {
        "id": [2, 1, 1, 1, 2, 2, 3],
        "days": [10, 0, 40, 90, 100, 100, 50],
        "sex": "F",
        "cm": [51.0, 49.0, None, 60.0, 61.0, 61.4, None],
        "kg": [3.4, 3.2, 4.4, None, 6.0, 6.0, None],
    }
)
RAW = COLUMNS | {"sex": "sex", "length": "cm", "weight": "kg"}


def test_each_outcome_is_what_it_would_be_alone_and_every_row_is_accounted_for():
    cohort = jg.read_cohort(VISITS, **RAW, outcome=["zlen", "zwei"])
    assert cohort.outcomes == ("zlen", "zwei") and list(cohort.counts) == [3, 2]
    for name in cohort.outcomes:
        alone, own = jg.read_cohort(VISITS, **RAW, outcome=name), cohort.only(name)
        np.testing.assert_array_equal([own.ages, own.values], [alone.ages, alone.values])
        assert own.n_visits + (own.audit["action"] != "noted").sum() == len(VISITS)
    gone = cohort.audit.query("action != 'noted'")["row"]
    assert sorted([*gone, *cohort.visits.index]) == list(VISITS.index)
    assert cohort.audit.query("row == 2")["reason"].str.startswith("zlen: ").all()


def test_a_value_that_one_outcome_drops_does_not_return_with_the_others_row():
    visits = VISITS.iloc[:5].assign(haz=[0, 9.0, 1, 0, 1], whz=[0, 1, 1, 0, 8.0])
    cohort = jg.read_cohort(visits, **COLUMNS, outcome=["haz", "whz"], flagged="drop")
    np.testing.assert_array_equal(cohort.readings, [[np.nan, 1, 0, 0, 1], [1, 1, 0, 0, np.nan]])


def test_wide_and_stacked_layouts_give_the_same_values():
    wide = pd.DataFrame({"id": [1, 2], "haz_0": [0.1, None], "haz_90": [0.3, 0.4]})
    wide = wide.assign(whz_0=[-1.0, -2.0], whz_90=[None, -0.5])
    long = wide.melt("id").dropna().assign(days=lambda x: x["variable"].str[4:].astype(int))
    long["variable"] = long["variable"].str[:3]
    for cohort in (
        jg.read_cohort(wide, id="id", age="*", age_unit="days", outcome=["haz_*", "whz_*"]),
        jg.read_cohort(long, **COLUMNS, measure="variable", value="value", outcome=["haz", "whz"]),
    ):
        expected = [[0.1, 0.3, np.nan, 0.4], [-1, np.nan, -2, -0.5]]
        np.testing.assert_array_equal(cohort.readings, expected)


@pytest.mark.parametrize(
    ("outcome", "words"),
    [
        (["zlen", "zlen"], "named twice"),
        (["zlen", "zwei", "zwfl"], "one follows from the rest"),
        (["zlen", "cm"], "one follows from the rest"),
        (["zlen", "zwei", "zwfl", "zbmi"], "4 outcomes"),
    ],
)
def test_outcomes_that_cannot_go_together_are_refused(outcome, words):
    with pytest.raises(jg.JaxgrowthError, match=words):
        jg.read_cohort(VISITS, **RAW, outcome=outcome)

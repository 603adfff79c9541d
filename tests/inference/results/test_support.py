import numpy as np
import pandas as pd
import pytest

from jaxgrowth.inference.results.support import Support, _children_near
from tests.oracles import as_cohort, simulate_ou


def test_children_are_counted_once_near_each_age():
    frame = simulate_ou(0, 40, 6, enrol=(0, 200))
    cohort, grid = as_cohort(frame), np.arange(-50.0, 450, 7)
    expected = [frame["id"][abs(frame["agedays"] - age) <= 40].nunique() for age in grid]
    assert _children_near(cohort, cohort.days, grid, 40).tolist() == expected


@pytest.mark.parametrize("mistyped", [[11], [11, 47, 95, 131, 167, 599]])
def test_mistyped_ages_widen_nothing(mistyped):
    frame = simulate_ou(1)
    clean = Support.of(as_cohort(frame))
    frame.loc[mistyped, "agedays"] *= np.arange(len(mistyped)) + 3
    assert Support.of(as_cohort(frame)) == clean
    assert clean.spans == ((0, 336),)


def test_a_gap_between_waves_is_not_supported_but_one_between_routine_visits_is():
    frame = simulate_ou(2, visits=37)
    support = Support.of(as_cohort(frame[~frame["agedays"].between(190, 890)]))
    ages = np.array([100, 300, 540, 1000, 1150, 1400])
    assert support.lacks(ages).tolist() == [0, 1, 1, 0, 1, 1]
    assert support.is_far_from(ages).tolist() == [0, 0, 1, 0, 0, 1]
    assert not ((support.round_ages() > 250) & (support.round_ages() < 830)).any()
    half_yearly = Support.of(as_cohort(simulate_ou(2, visits=5, gap=182.625, jitter=0)))
    assert half_yearly.to("months").spans == ((0, 24),)


@pytest.mark.parametrize("children", [1, 4, 30, 300])
def test_the_spans_hold_most_visits_and_no_childs_age(children):
    cohort = as_cohort(
        simulate_ou(children, children, enrol=(20, 300)).eval("agedays = agedays + 0.3")
    )
    support = Support.of(cohort)
    assert support.lacks(cohort.days).mean() < (0.5 if children < 30 else 0.05)
    assert not np.isclose(np.ravel(support.spans)[:, None], cohort.days, 0, 1e-6).any()


def test_children_seen_once_at_one_age_support_only_that():
    frame = pd.DataFrame({"id": range(9), "agedays": 365, "zwfl": np.arange(9) / 9})
    assert Support.of(as_cohort(frame)).lacks(np.array([300, 365, 400])).tolist() == [1, 0, 1]


def test_a_schedule_that_thins_out_is_supported_throughout():
    days = 30.4375 * np.array([0, 1, 2, 3, 6, 9, 12, 15, 18, 24])
    frame = pd.DataFrame({"id": np.arange(20).repeat(10), "agedays": np.tile(days, 20)})
    support = Support.of(as_cohort(frame.assign(zwfl=np.arange(200) / 200)))
    assert not support.lacks(np.arange(730.0)).any()

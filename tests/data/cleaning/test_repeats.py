import numpy as np
import pandas as pd
import pytest

from jaxgrowth.data.cleaning.repeats import AVERAGED, DISAGREES, HOLDS_MEAN
from tests.data.helpers import LENGTH, accounted, reasons, refused


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [("pair", "A", "B"), ("order", 1, 2), ("birthweight", 2.41, 2.63), ("sex", "male", "female")],
)
@pytest.mark.parametrize("gap", [0, 0.2])
def test_twins_are_told_apart_by_any_column(name, first, second, gap, visits, read):
    visits[name] = first
    twin = visits[visits["id"] == 1].assign(**{name: second}, z=lambda d: d["z"] + gap)
    both = pd.concat([visits, twin], ignore_index=True)
    with refused(f"{name}.*--id id --id {name}"):
        read(both)
    assert read(both, id=["id", name]).n_children == 13


def test_a_study_of_twins_alone(visits, read):
    both = pd.concat([visits.assign(k=1), visits.assign(k=2, z=visits["z"] + 0.3)])
    with refused("differ in 'k'"):
        read(both)


def test_the_name_of_a_measure_tells_rows_apart(visits, read):
    long = visits.melt(["id", "agedays"], ["weight", "length"], "what", "size")
    with refused("differ in 'what'.*--measure what.*--value size"):
        read(long, outcome="size")


@pytest.mark.parametrize("name", ["reading", "Observer", "rep_no"])
def test_numbered_readings_are_averaged(name, visits, read, assert_clean):
    both = [visits.assign(**{name: k}, z=visits["z"] + 0.1 * k) for k in (-1, 1)]
    cohort = read(pd.concat(both))
    assert_clean(cohort)
    assert accounted(cohort) == list(range(144))


def test_a_serial_number_or_another_measurement_does_not_tell_rows_apart(visits, read):
    again = visits.loc[[7]].assign(z=lambda d: d["z"] + 0.2, weight=lambda d: d["weight"] + 0.05)
    cohort = read(pd.concat([visits, again]).assign(record=range(73)))
    assert cohort.values[7] == pytest.approx(visits["z"][7] + 0.1)


@pytest.mark.parametrize(
    ("readings", "kept", "fates"),
    [
        ([0, 0.4], [0.2], [AVERAGED, HOLDS_MEAN]),
        ([0, 3], [], [DISAGREES] * 2),
        ([0, 0.2, 4], [0.1], [AVERAGED, DISAGREES, HOLDS_MEAN]),
        ([-3, 0, 3], [], [DISAGREES] * 3),
    ],
)
@pytest.mark.parametrize("trusted", [False, True])
def test_readings_that_disagree_grossly_are_not_averaged(readings, kept, fates, trusted, read):
    frame = pd.DataFrame({"id": 1, "agedays": [0] + [90] * len(readings), "z": [1, *readings]})
    cohort = read(frame, trust_values=trusted)
    assert cohort.values[1:].tolist() == pytest.approx(kept)
    assert sorted(reasons(cohort).values()) == fates
    assert accounted(cohort) == list(range(len(frame)))


@pytest.mark.parametrize("copies", [1, 5])
@pytest.mark.parametrize("options", [{"outcome": "length"}, LENGTH])
def test_gross_is_judged_on_the_outcomes_own_scale(copies, options, visits, read):
    many = pd.concat([visits.assign(id=visits["id"] + 20 * k) for k in range(copies)])
    again = visits.loc[[4, 5]].assign(length=lambda d: d["length"] + np.array([0.4, -16]))
    cohort = read(pd.concat([many, again]), **options, flagged="keep")
    assert [row for row, why in reasons(cohort).items() if why == DISAGREES] == [5, len(many) + 1]
    assert cohort.n_visits == len(many) - 1

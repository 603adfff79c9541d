import numpy as np
import pandas as pd
import pytest

from jaxgrowth.data.cleaning.visits import FLAGGED
from tests.data.helpers import LENGTH, reasons


@pytest.fixture
def schedule():
    days = np.tile([0, 60, 120, 240, 400, 600], 100)
    return pd.DataFrame({"id": np.arange(600) // 6, "agedays": days, "z": 0.5})


@pytest.mark.parametrize("share", [0.02, 0.2, 0.6])
def test_losses_at_random_do_not_pile_up(share, schedule, read):
    for seed in range(5):
        lost = np.random.default_rng(seed).random(600) < share
        assert not read(schedule.assign(z=schedule["z"].mask(lost))).cautions


@pytest.mark.parametrize(
    ("ages", "expected"),
    [
        ([0], ["at 0 days: 70 of 100 (70%)"]),
        ([0, 400, 600], ["at 0 days", "at 400 to 600 days: 140 of 200"]),
        ([120, 240, 400, 600], ["at 120 to 600 days: 280 of 400"]),
    ],
)
def test_losses_at_some_ages_are_named(ages, expected, schedule, read):
    schedule.loc[schedule["agedays"].isin(ages) & (schedule["id"] < 70), "z"] = np.nan
    found = read(schedule).cautions
    assert len(found) == len(expected) and all(map(str.__contains__, found, expected))


def test_flagged_scores_can_be_kept_or_dropped(visits, read):
    visits.loc[visits["agedays"] < 30, ["length", "z"]] = 36, -7.5
    dropped = read(visits, **LENGTH)
    assert dropped.n_visits == 60 and "--flagged keep" in repr(dropped)
    kept = read(visits, **LENGTH, flagged="keep")
    assert kept.n_visits == 72 and not kept.cautions
    assert set(reasons(kept).values()) == {f"{FLAGGED}, but kept"}
    assert (read(visits).n_visits, read(visits, flagged="drop").n_visits) == (72, 60)

"""Files that R itself wrote, by `tests/reference/r/make.R`."""

from pathlib import Path

import pytest

from tests.data.helpers import DATED, refused

FOLDER = Path(__file__).parents[2] / "reference" / "r"
SAVED = ["visits.rds", "workspace.RData"]


@pytest.mark.parametrize("name", [*SAVED, "spaces.txt", "commas.txt", "tabs.txt", "semicolons.txt"])
@pytest.mark.parametrize("ages", [{}, DATED])
def test_each_way_of_saving_gives_the_same_visits(name, ages, read):
    cohort = read(FOLDER / name, **ages)
    assert cohort.ids.tolist() == [100_000, 100_001]
    assert (cohort.ages.tolist(), cohort.values.tolist()) == ([30, 90, 95], [0.5, -1.25, 2])
    assert cohort.visits["note"].tolist() == ["São Paulo", 'a "thin" boy', "two words"]


@pytest.mark.parametrize("name", SAVED)
def test_factors_labels_and_durations_survive(name, read):
    cohort = read(FOLDER / name, age="span")
    assert cohort.ages.tolist() == pytest.approx([30, 90, 95])
    assert list(cohort.visits["arm"].cat.categories) == ["placebo", "low", "high"]
    assert cohort.visits["sex"].tolist() == ["Boy", "Boy", "Girl"]
    assert cohort.visits["scaled"].dtype == float


def test_a_workspaces_data_frame_can_be_chosen(read):
    assert "Read the data frame 'visits'." in read(FOLDER / "workspace.RData").notes
    with refused("no column 'id'"):
        read(FOLDER / "workspace.RData", sheet="sites")
    with refused("no data frame 'model'"):
        read(FOLDER / "workspace.RData", sheet="model")

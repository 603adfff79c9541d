import pandas as pd
import pytest

import jaxgrowth as jg
from tests.data.helpers import WEIGHT, reasons


def test_a_wide_file_with_age_columns(visits, read, assert_clean, tmp_path):
    visits["visit"] = visits.groupby("id").cumcount() + 1
    wide = visits.pivot(index=["id", "sex"], columns="visit", values=["agedays", "z", "weight"])
    wide.columns = [f"{name}_{visit}" for name, visit in wide.columns]
    wide.to_csv(tmp_path / "wide.csv")
    cohort = read(tmp_path / "wide.csv", age="agedays_*", outcome="z_*")
    assert_clean(cohort)
    assert cohort.visits["weight"].tolist() == visits["weight"].tolist()
    assert_clean(read(wide, age="agedays_*", **WEIGHT | {"weight": "weight_*"}), 0.002)


def test_a_wide_table_with_ages_in_its_headers(read):
    wide = pd.DataFrame({"id": [1, 2], "haz_birth": [0.1, 0.2], "HAZ_6m": [0.3, None]})
    cohort = read(wide, age="*", age_unit="months", outcome="haz_*")
    assert cohort.to_frame()[["id", "age", "haz"]].to_numpy().tolist() == [
        [1, 0, 0.1],
        [1, 6, 0.3],
        [2, 0, 0.2],
    ]
    assert list(reasons(cohort)) == [1]
    with pytest.raises(jg.DataError, match="where a wide file's ages are"):
        read(wide, outcome="haz_*")


def test_repeated_readings_at_each_visit(read):
    wide = pd.DataFrame(
        {"id": [1], "sex": "M", "a_0": 49.8, "b_0": 50, "a_365": 75.7, "b_365": None}
    )
    cohort = read(wide, age="*", outcome="zlen", sex="sex", length=["a_*", "b_*"])
    assert cohort.visits["length_median"].tolist() == [49.9, 75.7]
    assert abs(cohort.values).max() < 0.03


def test_stacked_categories_keep_their_order(read):
    wide = pd.DataFrame({"id": [1, 2], "z_0": 0.1, "z_90": 0.2})
    wide["diet_0"] = pd.Categorical(["milk", "milk"])
    wide["diet_90"] = pd.Categorical(["milk", "cereal"], ["milk", "cereal"])
    assert list(read(wide, age="*", outcome="z_*").visits["diet"].cat.categories) == [
        "milk",
        "cereal",
    ]

import numpy as np
import pandas as pd
import pytest

import jaxgrowth as jg
from tests.data.helpers import WEIGHT, accounted


def lines(cohort):
    return [tuple(line) for line in cohort.audit[["row", "action"]].to_numpy()]


def test_shuffled_rows_are_sorted_and_the_input_is_untouched(visits, read, assert_clean):
    shuffled = visits.sample(frac=1, random_state=0)
    shuffled["site"] += " "
    before = shuffled.copy()
    cohort = read(shuffled, **WEIGHT)
    assert_clean(cohort, 0.002)
    pd.testing.assert_frame_equal(shuffled, before)
    assert shuffled["agedays"].iloc[cohort.visits.index].tolist() == cohort.ages.tolist()
    assert cohort.audit.empty


def test_unusable_and_repeated_rows_are_listed(read):
    frame = pd.DataFrame(
        {
            "id": [1, 1, 1, 1, None, 2, 2, 2, 2],
            "agedays": [0, 30, 30, 30, 5, np.inf, 60, -3, 90],
            "z": [0.5, 1.0, 1.0, 2.0, 0, 0, np.nan, 0, -7],
        }
    )
    cohort = read(frame)
    assert cohort.ids.tolist() == [1, 2]
    assert cohort.values.tolist() == [0.5, 1.5, -7]
    assert cohort.audit["action"].value_counts().to_dict() == {
        "dropped": 5,
        "noted": 2,
        "merged": 1,
    }
    assert accounted(cohort) == list(range(9))


@pytest.mark.parametrize("seed", range(10))
def test_messy_tables_match_a_plain_groupby_in_any_order(seed, read):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "id": rng.choice(["b", "a", "007", "7", None], 80),
            "agedays": rng.integers(0, 40, 80) * 10,
            "z": rng.choice([-0.5, 0, 0.25, np.nan], 80),
            "diet": rng.choice(["Milk", "milk ", "MILK"], 80),
        }
    )
    frame.loc[frame["agedays"] > 300, "diet"] = "rice"
    cohort = read(frame)
    plain = frame.assign(diet=frame["diet"].str.strip().str.lower()).dropna().drop_duplicates()
    expected = plain.groupby(["id", "agedays"])["z"].mean()
    pd.testing.assert_series_equal(cohort.visits.set_index(["id", "agedays"])["z"], expected)
    assert cohort.visits["diet"].nunique() == 2
    assert accounted(cohort) == list(range(80))
    pd.testing.assert_frame_equal(read(frame[::-1]).to_frame(), cohort.to_frame())


@pytest.mark.parametrize(
    ("written", "ids"), [(["007", "7", "10"], ["007", "10", "7"]), (["10", " 7.0 ", "NA"], [7, 10])]
)
def test_ids_in_a_file_are_integers_only_if_all_plainly_are(written, ids, tmp_path, read):
    path = tmp_path / "ids.csv"
    path.write_text("id,agedays,z\n" + "".join(f"{child},90,0.5\n" for child in written))
    assert read(path).ids.tolist() == ids


def test_ids_of_several_columns_mixed_types_and_an_index(visits, read, assert_clean):
    assert_clean(read(visits.set_index("id").assign(tags=[["a"]] * len(visits))))
    assert read(visits, id=["site", "id"]).ids[:2].tolist() == [("Lima", 2), ("Lima", 4)]
    mixed = pd.DataFrame({"id": [7, "007", "7"], "agedays": [0, 0, 99], "z": 0.0})
    assert read(mixed).counts.tolist() == [1, 2]


def test_categories_keep_their_order(visits, read):
    visits["site"] = pd.Categorical(visits["site"], ["São Paulo", "Lima", "LIMA"])
    visits.loc[6, "site"] = "LIMA"
    assert read(visits).visits["site"].cat.categories.tolist() == ["São Paulo", "Lima"]


def test_computed_scores_that_who_flags_are_left_out(visits, read):
    visits.loc[3, "weight"], visits.loc[4, "weight"], visits["zwei"] = 40, np.nan, 0.0
    cohort = read(visits, **WEIGHT)
    assert lines(cohort) == [(3, "dropped"), (4, "dropped")]
    assert cohort.audit["reason"].tolist() == ["flagged by WHO as implausible", "missing weight"]
    assert (cohort.visits["zwei_supplied"] == 0).all()


def test_ki_columns_are_recognised(visits, assert_clean):
    ki = visits.rename(columns={"id": "SUBJID", "weight": "wtkg"}).assign(studyid="A")
    ki["lencm"] = ki["length"].where(ki["agedays"] < 731)
    ki["htcm"] = ki["length"].where(ki["agedays"] >= 731)
    cohort = jg.read_cohort(ki, outcome="haz")
    assert_clean(cohort, 0.03)
    assert "id = SUBJID; age = agedays; sex = sex; length = lencm; height = htcm" in cohort.notes[0]
    assert jg.read_cohort(pd.concat([ki, ki.assign(studyid="B")]), outcome="waz").n_children == 24


def test_clinepidb_columns_are_recognised(visits, assert_clean, tmp_path):
    headers = {
        "id": "Participant_Id",
        "agedays": "Age (days) [EUPATH_0000579]",
        "sex": "Sex [PATO_0000047]",
        "weight": "Weight (kg) [EUPATH_0000732]",
        "length": "Recumbent length (cm) [EUPATH_0011011]",
    }
    visits["length"] += 0.7 * (visits["agedays"] >= 731)
    export = visits.rename(columns=headers)
    export.to_csv(tmp_path / "export.txt", sep="\t", index=False)
    assert_clean(jg.read_cohort(tmp_path / "export.txt", outcome="zwei"), 0.002)
    assert_clean(jg.read_cohort(export, age="Age (days)", age_unit="days", outcome="zlen"), 0.03)


def test_a_misspelt_name_gets_the_nearest(visits, read):
    with pytest.raises(jg.DataError, match="Did you mean 'agedays'"):
        read(visits, age="agedyas")
    with pytest.raises(jg.JaxgrowthError, match="Did you mean 'weight_unit'"):
        read(visits, weight_units="g")
    with pytest.raises(jg.DataError, match="days, weeks, months or years"):
        read(visits, age_unit=None)


CONTENT = {"id": "id", "age": "agedays", "age_unit": "days", "outcome": "zwfl"}
CONTENT_RAW = {"sex": "ma1fe0", "male": 1, "weight": "weightkg", "length": "height"}
SMOCC = {"id": "id", "age": "age", "age_unit": "years", "outcome": "hgt_z"}


@pytest.mark.parametrize(
    ("name", "options", "used"),
    [
        ("content", CONTENT, 4405),
        ("content", CONTENT | CONTENT_RAW, 4404),
        ("smocc", SMOCC, 1904),
        ("smocc", SMOCC | {"outcome": "zlen", "length": "hgt"}, 1902),
        ("cpp", {"outcome": "haz", "birth_day": 1}, 1441),
        ("cpp", {"outcome": "zlen", "birth_day": 1}, 1052),
    ],
)
def test_every_row_of_the_real_cohorts_is_accounted_for(name, options, used, shared):
    path = shared(f"data/{name}.csv")
    cohort = jg.read_cohort(path, **options)
    assert cohort.n_visits == used
    assert accounted(cohort) == list(range(2, len(pd.read_csv(path)) + 2))


@pytest.mark.parametrize("dtype", ["float", "Int64", "string", "category", "object"])
@pytest.mark.parametrize("missing", [0, 0.5, 1])
def test_a_childs_value_is_its_first_known_one(dtype, missing):
    rng = np.random.default_rng(0)
    x = pd.Series(rng.choice([1, 1, 1, 2], 120)).astype(dtype).mask(rng.random(120) < missing)
    frame = pd.DataFrame({"id": np.arange(120) // 3, "age": np.arange(120) % 3, "y": 0.5, "x": x})
    cohort = jg.read_cohort(frame, id="id", age="age", age_unit="years", outcome="y")
    values, changing = cohort.per_child("x")
    by_child = cohort.visits.groupby("id")["x"]
    assert values.dropna().to_dict() == by_child.first().dropna().to_dict()
    assert changing.tolist() == np.flatnonzero(by_child.nunique() > 1).tolist()

"""What could be misread is refused, and the option that the message names settles it."""

import numpy as np
import pandas as pd
import pytest

import jaxgrowth as jg
from jaxgrowth.data import limits
from jaxgrowth.data.cleaning.guards import check_covariate
from tests.data.helpers import WEIGHT, refused


def test_sex_coded_zero_and_one(visits, read, assert_clean):
    girl = (visits["sex"] == "female") * 1
    assert_clean(read(visits.assign(sex=girl + 1), **WEIGHT), 0.002)
    with refused("0/1.*--male"):
        read(visits.assign(sex=girl), **WEIGHT)
    assert_clean(read(visits.assign(sex=girl), **WEIGHT, male=0), 0.002)
    with refused("not among the codes"):
        read(visits.assign(sex=girl), **WEIGHT, male=2)


@pytest.mark.parametrize(
    ("role", "score", "unit", "factor"),
    [
        ("weight", "zwei", "g", 1000),
        ("weight", "zwei", "lb", 1 / 0.45359237),
        ("length", "zlen", "m", 0.01),
        ("length", "zlen", "mm", 10),
        ("length", "zlen", "in", 1 / 2.54),
    ],
)
def test_measurements_in_another_unit(role, score, unit, factor, visits, read, assert_clean):
    visits[role] *= factor
    options = {"outcome": score, "sex": "sex", role: role}
    with refused(f"--{role}-unit {unit}"):
        read(visits, **options)
    assert_clean(read(visits, **options, **{f"{role}_unit": unit}), 0.03)


def test_grades_of_oedema_are_not_read_as_yes_and_no(visits, read):
    visits["oedema"] = 2
    visits.loc[3, "oedema"] = 1
    assert read(visits, **WEIGHT, oedema="oedema").audit["row"].tolist() == [3]
    visits.loc[4, "oedema"] = 0
    with refused("Cannot read '2'"):
        read(visits, **WEIGHT, oedema="oedema")


def test_ages_that_do_not_suit_the_unit(visits, read):
    months = visits.assign(agedays=visits["agedays"] / 30.4375)
    with refused("past childhood.*--age-unit"):
        read(visits, age_unit="months")
    with refused("fractions.*--age-unit"):
        read(months)
    with refused("ordinary with .*--age-unit months"):
        read(months.round({"agedays": 0}), **WEIGHT)
    assert read(months, trust_values=True).n_visits == len(visits)


@pytest.mark.parametrize("code", [999.9, 9999, -99, 99.9])
@pytest.mark.parametrize(("column", "options"), [("z", {}), ("weight", WEIGHT)])
def test_codes_for_missing(code, column, options, visits, read):
    visits.loc[5, column] = code
    with refused(f"{code} in row 5 of column '{column}'.*--missing"):
        read(visits, **options)
    for missing in (code, {column: code}, [f"{column}={code}"]):
        assert read(visits, **options, missing=missing).audit["row"].tolist() == [5]


def test_a_missing_code_spares_ids_and_fair_ages(read):
    frame = pd.DataFrame({"id": 99, "agedays": [0, 99, 200, 9999], "z": [99, 1, 1, 1]})
    assert read(frame, missing=[99, 9999]).ages.tolist() == [99, 200]


@pytest.mark.parametrize(
    ("low", "high", "fair"), [(3, 15, 9.99), (50, 105, 99.9), (2500, 14000, 9999), (700, 4000, 999)]
)
def test_outcomes_in_kg_cm_and_grams_are_not_mistaken_for_codes(low, high, fair, visits, read):
    visits["size"] = np.linspace(low, high, len(visits))
    visits.loc[:3, "size"] = fair
    assert read(visits, outcome="size").audit.empty


def test_one_id_in_two_sites(visits, read):
    shared = visits.assign(id=(visits["id"] + 1) // 2)
    with refused("more than one site.*--id site --id id"):
        read(shared)
    assert read(shared, id=["site", "id"]).n_children == 12
    visits.loc[3:5, "site"] = "Lima"
    assert read(visits).audit.to_numpy().tolist() == [[3, "noted", "site changes"]]


def test_an_id_that_cannot_identify_a_child(visits, read):
    visits["agedays"] //= 240
    with refused("sex does not identify a child"):
        read(visits.drop(columns="site"), id="sex")


def test_a_ki_file_that_starts_at_day_one(visits, read, assert_clean):
    ki = visits.rename(columns={"id": "subjid"}).assign(agedays=visits["agedays"] + 1)
    with refused("day 1.*--birth-day 1"):
        jg.read_cohort(ki, outcome="z")
    with refused("--birth-day 1"):
        read(ki, id="subjid", **WEIGHT)
    assert "--birth-day 1" in read(ki, id="subjid").notes[0]
    assert_clean(jg.read_cohort(ki, **WEIGHT, birth_day=1), 0.002)
    assert jg.read_cohort(ki, outcome="z", birth_day=0).ages.min() == 1


def test_a_stray_word_among_numbers(visits, read, tmp_path):
    visits["weight"] = visits["weight"].astype(object)
    visits.loc[7, "weight"] = "refused"
    visits.to_csv(path := tmp_path / "visits.csv", index=False)
    with refused("'refused' in row 9 of column 'weight'.*--missing refused"):
        read(path, **WEIGHT)
    with refused("'refused' in row 9"):
        check_covariate(read(path).column("weight"))
    assert read(path, **WEIGHT, missing="Refused").audit["row"].tolist() == [9]


def test_limits(visits, read, monkeypatch, tmp_path):
    with refused("20,001 visits, and the limit is 20,000"):
        read(pd.DataFrame({"id": 1, "agedays": np.arange(20_001) / 10, "z": 0.0}))
    with refused("1,001 levels"):
        check_covariate(pd.Series([f"village {n}" for n in range(1001)], name="village"))
    monkeypatch.setattr(limits, "MAX_ROWS", 50)
    visits.to_csv(tmp_path / "v.csv")
    visits.to_parquet(tmp_path / "v.parquet")
    for source in (visits, tmp_path / "v.csv", tmp_path / "v.parquet"):
        with refused("72 rows, and the limit is 50"):
            read(source)

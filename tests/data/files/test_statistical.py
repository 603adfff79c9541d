"""Stata, SPSS and SAS: codes, labels, dates and missing values."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from jaxgrowth.data.cleaning.guards import check_covariate
from tests.data.helpers import DATED, WEIGHT, reasons, refused

WRITERS = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}


@pytest.fixture(params=["dta", "sav"])
def labelled(request, tmp_path):
    def save(frame, **labels):
        path = str(tmp_path / f"visits.{request.param}")
        WRITERS[request.param](frame, path, variable_value_labels=labels)
        return path

    return save


def test_categories_are_in_the_order_of_their_codes(visits, read, labelled):
    visits["arm"] = (visits["id"] % 5).replace(4, 10)
    path = labelled(visits, arm={0: "placebo", 1: "NA", 2: "high", 10: "high", 7: "unused"})
    arm = read(path).visits["arm"]
    assert list(arm.cat.categories) == ["placebo", "NA", "high (2)", "3", "high (10)"]
    assert arm.cat.codes.tolist() == (visits["id"] % 5).tolist()


def test_a_label_never_makes_a_word_of_a_number(visits, read, assert_clean, labelled):
    visits["parity"] = visits["id"] % 6
    names = {child: f"Child {child}" for child in range(1, 13)}
    cohort = read(labelled(visits, id=names, agedays={0: "Birth"}, parity={0: "None", 5: "5+"}))
    assert_clean(cohort)
    assert cohort.visits["parity"].tolist() == visits["parity"].tolist()


@pytest.mark.parametrize("missing", [99, {"mother": 99}, "don't know", "mother=Don't know"])
def test_a_labelled_code_for_missing(missing, visits, read, labelled):
    visits["mother"] = (visits["id"] + 20).replace(21, 99)
    path = labelled(visits, mother={99: "Don't know"})
    with refused("Don't know.* is not a number"):
        check_covariate(read(path).column("mother"))
    mother = read(path, missing=missing).visits["mother"]
    np.testing.assert_array_equal(mother, visits["mother"].replace(99, np.nan))


def test_a_label_exposes_a_code_that_could_be_a_measurement(visits, read, labelled):
    visits.loc[5, "weight"] = 15
    path = labelled(visits, weight={15: "Not weighed"})
    with refused("15 in row 6 .* 'Not weighed'.*--missing weight=15"):
        read(path, **WEIGHT)
    assert reasons(read(path, **WEIGHT, missing="weight=15")) == {6: "missing weight"}


@pytest.mark.parametrize(
    ("names", "male"),
    [
        *((("Female", "Male"), male) for male in (None, 2, "2", "male")),
        (("1. Girl", "2. Boy"), None),
        (("Kike", "Kiume"), 2),
    ],
)
def test_sex_by_its_labels_or_its_code(names, male, visits, read, assert_clean, labelled):
    visits["sex"] = (visits["sex"] == "male") + 1
    path = labelled(visits, sex=dict(zip((1, 2), names)))
    assert_clean(read(path, **WEIGHT, male=male), 0.002)
    with refused("--male" if "Kike" in names else "male=1 is the code that 'sex' labels"):
        read(path, **WEIGHT, male=None if "Kike" in names else 1)


def test_labels_in_a_wide_file(read, labelled):
    wide = pd.DataFrame({"id": [1, 2], "z_0": 0.1, "z_90": 0.2, "diet_0": 1, "diet_90": [2, 1]})
    diets = {1: "milk", 2: "cereal"}
    diet = read(labelled(wide, diet_0=diets, diet_90=diets), age="*", outcome="z_*").visits["diet"]
    assert list(diet.cat.categories) == ["milk", "cereal"]


CALENDARS = [
    *(("dta", f, "1960-01-01", "D") for f in ("%td", "%tdDD/NN/CCYY", "%d", "%dD_m_Y", "%-td")),
    *(("dta", f, "1960-01-01", "ms") for f in ("%tc", "%tCDDmonCCYY_HH:MM")),
    *(("sav", f, "1582-10-14", "s") for f in ("DATE9", "EDATE8", "SDATE10", "JDATE7", "YMDHMS19")),
    *(("xpt", f, "1960-01-01", "D") for f in ("DATE7", "DDMMYYS10", "WORDDATX18", "E8601DA10")),
    *(("xpt", f, "1960-01-01", "s") for f in ("DATETIME16", "DTDATE9", "E8601DT19")),
]


@pytest.mark.parametrize(("suffix", "form", "first_day", "unit"), CALENDARS)
def test_every_family_of_date_formats(
    suffix, form, first_day, unit, visits, read, assert_clean, tmp_path
):
    spans = visits["seen"].to_numpy(f"datetime64[{unit}]") - np.datetime64(first_day)
    stored = visits.assign(seen=spans.astype(float), born=visits["born"].dt.strftime("%Y-%m-%d"))
    WRITERS[suffix](stored, path := str(tmp_path / f"v.{suffix}"), variable_format={"seen": form})
    assert_clean(read(path, **DATED))


def test_the_programs_own_kinds_of_missing(visits, read, tmp_path):
    visits.loc[3, "z"] = 77
    pyreadstat.write_sav(visits, str(tmp_path / "v.sav"), missing_ranges={"z": [77]})
    visits["z"] = visits["z"].astype(object).mask(visits["z"] == 77, "a")
    pyreadstat.write_dta(visits, str(tmp_path / "v.dta"), missing_user_values={"z": ["a"]})
    for path in tmp_path.iterdir():
        assert reasons(read(path)) == {4: "missing or infinite outcome"}


@pytest.mark.parametrize("code", [".a", ".Z", "._", "R", "#NULL!"])
def test_their_missing_codes_in_exported_text(code, read, tmp_path):
    (path := tmp_path / "v.csv").write_text(f"id,agedays,z,mother\n1,0,{code},.b\n2,90,0.5,31\n")
    cohort = read(path)
    assert list(reasons(cohort)) == [2] and cohort.visits["mother"].tolist() == [31]


def test_single_precision_gives_the_numbers_as_typed(visits, read, tmp_path):
    visits.astype({"z": np.float32, "id": np.int8}).to_stata(tmp_path / "v.dta", version=118)
    assert read(tmp_path / "v.dta").values.tolist() == visits["z"].tolist()

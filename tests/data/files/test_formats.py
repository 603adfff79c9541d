import bz2
import gzip
import lzma
import sys
import zipfile

import pandas as pd
import pyreadstat
import pytest

import jaxgrowth as jg
from benchmarks.common import COLUMNS, paper_cohort
from jaxgrowth.data import limits

FROM_DATES = {"age": None, "birth_date": "born", "visit_date": "seen"}


def csv(frame, **options):
    return frame.to_csv(index=False, lineterminator="\n", **options)


def shouted(frame):
    frame.loc[::3, ["site", "sex"]] = frame.loc[::3, ["site", "sex"]].map(str.upper)
    return frame.rename(columns=str.title)


SAVED_AS = {
    "plain": lambda f: csv(f).encode(),
    "tabs": lambda f: csv(f, sep="\t").encode(),
    "decimal commas": lambda f: csv(f, sep=";", decimal=",").encode(),
    "quoted decimal commas": lambda f: csv(f, decimal=",").encode(),
    "bom": lambda f: csv(f).encode("utf-8-sig"),
    "utf-16": lambda f: csv(f, sep="\t").encode("utf-16"),
    "windows-1252": lambda f: csv(f).encode("cp1252"),
    "crlf": lambda f: csv(f).replace("\n", "\r\n").encode(),
    "titles": lambda f: ("Growth study, wave 2\n\nExported:,2024-01-01\n" + csv(f)).encode(),
    "empty rows": lambda f: csv(f).replace("\n3,", "\n\n,,,,,,,,\n3,").encode(),
    "spaces": lambda f: csv(f).replace(",", " , ").encode(),
    "letter case": lambda f: csv(shouted(f)).encode(),
    "minus sign": lambda f: csv(f).replace(",-", ",−").encode(),
    "padded with NUL": lambda f: csv(f).replace("Lima", "Lima\0", 1).encode(),
    "footer": lambda f: (csv(f) + "Total,,,,,4000,1.5,,\n\nSource: clinic\n").encode(),
    "thousands": lambda f: csv(f.assign(agedays=f["agedays"].map("{:,}".format))).encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_text_as_people_save_it(form, visits, read, assert_clean, tmp_path):
    path = tmp_path / "visits.csv"
    path.write_bytes(SAVED_AS[form](visits))
    cohort = read(path)
    assert_clean(cohort)
    assert set(cohort.visits.rename(columns=str.lower)["site"]) == {"São Paulo", "Lima"}
    assert_clean(read(path, outcome="zwei", sex="sex", weight="weight", **FROM_DATES), 0.002)


@pytest.mark.parametrize("blank", ["", "NA", "n/a", ".", "NULL", "-", "#N/A", " ", "missing"])
def test_missing_cells_are_listed_by_spreadsheet_row(blank, read, tmp_path):
    path = tmp_path / "visits.csv"
    path.write_text(f"A title\nid,agedays,z\n1,0,0.5\n\n1,30,{blank}\n1,90,1\n")
    cohort = read(path)
    assert cohort.visits.index.tolist() == [3, 6]
    assert cohort.audit["row"].tolist() == [4, 5]


WRITERS = {
    "xlsx": lambda f, path: f.to_excel(path, index=False, startrow=2, startcol=1),
    "parquet": lambda f, path: f.to_parquet(path),
    "dta": lambda f, path: f.to_stata(path, write_index=False, version=118),
    "sav": lambda f, path: pyreadstat.write_sav(f, str(path)),
    "xpt": lambda f, path: pyreadstat.write_xport(f, str(path)),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_binary_formats(suffix, visits, read, assert_clean, tmp_path):
    path = tmp_path / f"visits.{suffix}"
    WRITERS[suffix](visits, path)
    cohort = read(path)
    assert_clean(cohort)
    assert cohort.ages[0] == 0
    assert cohort.visits.index[0] == (4 if suffix == "xlsx" else 1)
    assert_clean(read(path, outcome="zwei", sex="sex", weight="weight", **FROM_DATES), 0.002)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(jg.DataError, match="Cannot read"):
        read(path)


def test_value_labels_settle_sex(visits, read, assert_clean, tmp_path):
    visits["sex"] = (visits["sex"] == "male") * 1.0
    labels = {"sex": {0: "Girl", 1: "Boy"}}
    pyreadstat.write_sav(visits, str(tmp_path / "v.sav"), variable_value_labels=labels)
    assert_clean(read(tmp_path / "v.sav", outcome="zwei", sex="sex", weight="weight"), 0.002)


def test_the_sheet_is_found_or_asked_for(visits, read, assert_clean, tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["Simulated"]}).to_excel(book, sheet_name="Notes")
        visits.to_excel(book, sheet_name="Visits", index=False)
    assert_clean(read(path))
    with pd.ExcelWriter(path, mode="a") as book:
        visits.head(6).to_excel(book, sheet_name="Pilot", index=False)
    with pytest.raises(jg.DataError, match="--sheet"):
        read(path)
    assert read(path, sheet="Pilot").n_visits == 6


@pytest.mark.parametrize(
    ("suffix", "module"),
    [
        ("xlsx", "python_calamine"),
        ("parquet", "pyarrow.parquet"),
        ("sas7bdat", "pyreadstat"),
        ("rds", "rdata"),
    ],
)
def test_a_missing_extra_says_what_to_install(suffix, module, read, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    (path := tmp_path / f"visits.{suffix}").touch()
    with pytest.raises(jg.JaxgrowthError, match=f"pip install {module[:6]}"):
        read(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no table"),
        ("id,agedays,z\n", "no rows"),
        ("id,agedays,z,z\n1,0,1,2\n", "Several columns are named z"),
        ("id,agedays,z\n1,0,1\n1,30,0,5\n1,60,1\n", "Row 3 .* more cells"),
        ('id,agedays,z\n1,0,1\n1,"1,095",2\n', "--decimal"),
        ("id,agedays,z\n1,200,1\n1,500,1\n1,800,1\n1,1.095,2\n", "--decimal"),
    ],
)
def test_files_that_cannot_be_read_say_why(text, message, read, tmp_path):
    (path := tmp_path / "visits.csv").write_text(text)
    with pytest.raises(jg.DataError, match=message):
        read(path)


def test_the_decimal_option_settles_thousands(read, tmp_path):
    (path := tmp_path / "visits.csv").write_text("id;agedays;z\n1;800;1\n1;1.095;1,250\n")
    cohort = read(path, decimal="comma")
    assert (cohort.ages.tolist(), cohort.values.tolist()) == ([800, 1095], [1, 1.25])


def test_utf8_whose_only_special_character_is_a_minus_sign(tmp_path):
    frame = paper_cohort(5)
    path = tmp_path / "visits.csv"
    path.write_bytes(frame.to_csv(index=False).replace("-", "−").encode())
    assert jg.read_cohort(path, **COLUMNS).values.tolist() == frame["zwfl"].tolist()


@pytest.mark.parametrize(("packing", "ending"), [(gzip, "gz"), (bz2, "bz2"), (lzma, "xz")])
@pytest.mark.parametrize("suffix", ["csv", "dta", "parquet"])
def test_compressed_files(packing, ending, suffix, visits, read, assert_clean, tmp_path):
    plain = tmp_path / f"v.{suffix}"
    WRITERS.get(suffix, lambda f, p: f.to_csv(p, encoding="utf-16"))(visits, plain)
    path = tmp_path / f"v.{suffix}.{ending}"
    path.write_bytes(packing.compress(plain.read_bytes()))
    assert_clean(read(path))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(jg.DataError, match="Cannot read"):
        read(path)


def test_the_table_in_a_zip_is_found_or_asked_for(
    visits, read, assert_clean, tmp_path, monkeypatch
):
    WRITERS["xlsx"](visits, tmp_path / "v.xlsx")
    with zipfile.ZipFile(path := tmp_path / "study.zip", "w") as archive:
        archive.write(tmp_path / "v.xlsx", "study/V.XLSX")
        for name in ("README.txt", "study/load.do", "__MACOSX/study/._V.XLSX"):
            archive.writestr(name, "Simulated, all of it")
    assert_clean(read(path))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("pilot.csv", csv(visits.head(6)))
    with pytest.raises(jg.DataError, match=r"several files.*--member"):
        read(path)
    assert read(path, member="pilot.csv").n_visits == 6
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 100)
    with pytest.raises(jg.DataError, match="the limit is 100"):
        read(path, member="pilot.csv")

import openpyxl
import pandas as pd
import pytest

import jaxgrowth as jg
from jaxgrowth.data.files.writing import write_table

TEXTS = ["=1+1", "@SUM(A1)", "+A1", "-A1", "a\r=1", "-0.5", "plain"]
FRAME = pd.DataFrame({"=name": TEXTS, "z": -1.5}, index=pd.RangeIndex(7, name="id"))


def test_csv_text_is_not_a_formula(tmp_path):
    write_table(FRAME, tmp_path / "out.csv")
    back = pd.read_csv(tmp_path / "out.csv")
    assert list(back) == ["id", "'=name", "z"]
    assert back["'=name"].tolist() == [f"'{text}" for text in TEXTS[:4]] + TEXTS[4:]
    assert (back["z"] == -1.5).all()
    assert FRAME["=name"].tolist() == TEXTS


def test_excel_text_is_not_a_formula(tmp_path):
    write_table(FRAME, tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert {cell.data_type for cell in sheet["B"]} == {"s"}
    assert (sheet["B2"].value, sheet["C2"].value) == ("=1+1", -1.5)


def test_parquet_keeps_text_as_it_is(tmp_path):
    write_table(FRAME, tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), FRAME.reset_index())


def test_inputs_and_unknown_formats_are_refused(tmp_path):
    (path := tmp_path / "in.csv").write_text("kept")
    with pytest.raises(jg.JaxgrowthError, match="over the input"):
        write_table(FRAME, path, [path])
    with pytest.raises(jg.JaxgrowthError, match="output format"):
        write_table(FRAME, tmp_path / "out.doc")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["kept"]


@pytest.mark.parametrize("suffix", ["xlsx", "csv", "parquet"])
def test_long_ids_keep_every_digit(suffix, read, tmp_path):
    ids = [10**17 + 1, 10**17 + 2, 254_701_000_001]
    frame = pd.DataFrame({"id": pd.array([*ids, None], "Int64"), "agedays": 90, "z": 0.5})
    write_table(frame, path := tmp_path / f"out.{suffix}")
    assert read(path).visits.sort_index()["id"].tolist() == ids

import pandas as pd
import pytest

from tests.data.helpers import refused
from tests.oracles import as_cohort


@pytest.mark.parametrize("late", ["007", '"007"', "7b", "12345678901234567890"])
@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_an_id_far_down_a_file_of_plain_integers_keeps_its_text(late, order, tmp_path):
    rows = [("id", "site", "agedays", "zwfl")]
    rows += [(str(k // 2), "a", str(100 * (k % 2)), "0.5") for k in range(2000)]
    rows += [(late, "12", "50", "1.5")]
    (path := tmp_path / "visits.csv").write_text("".join(",".join(r[order]) + "\n" for r in rows))
    cohort = as_cohort(path)
    assert cohort.n_children == 1001
    assert cohort.to_frame().set_index("id").loc[late.strip('"'), "site"] == "12"


@pytest.mark.parametrize("ids", [[3, 1, 2], [2**61, 5, 2**40], [-4, 2, -9]])
def test_shuffled_rows_are_sorted_whatever_the_size_of_the_ids(ids):
    frame = pd.DataFrame({"id": ids * 3, "agedays": [90] * 3 + [0] * 3 + [400] * 3, "zwfl": 0.1})
    expected = frame.sort_values(["id", "agedays"], ignore_index=True)
    pd.testing.assert_frame_equal(as_cohort(frame).to_frame(), expected)


@pytest.mark.parametrize("separator", [",", "\t", ";"])
@pytest.mark.parametrize(("opens", "closes"), [(9, 50), (9, 10), (9, None), (400, 500), (0, 5)])
def test_a_stray_quote_never_swallows_rows(separator, opens, closes, read, tmp_path):
    lines = ["id,agedays,z,note", *(f"{k},90,0.5,ok" for k in range(1, 600))]
    lines[opens] = lines[opens].rpartition(",")[0] + ',"thin'
    if closes:
        lines[closes] += '"'
    (path := tmp_path / "v.txt").write_text("\n".join(lines).replace(",", separator))
    with refused(f"quote .* on line {opens + 1} of v.txt"):
        read(path)


@pytest.mark.parametrize("note", ['"seen twice,\nat 9, 10, 11 and noon"', '5" scar', '"a ""b"""'])
def test_quotes_that_lose_nothing(note, read, tmp_path):
    (path := tmp_path / "v.csv").write_text(f"id,agedays,z,note\n1,0,1,{note}\n1,90,2,ok\n")
    assert read(path).values.tolist() == [1, 2]


@pytest.mark.parametrize("end", ["\r", "\r\n", "\r\r\n", "\n"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_marks_and_line_ends_lose_no_cell(end, encoding, read, tmp_path):
    lines = ['"note, if any","id","agedays","z"', ",1,0,0.5", "né,1,90,1", ",1,120,2"]
    (path := tmp_path / "v.csv").write_bytes(end.join(lines).encode(encoding))
    cohort = read(path)
    assert cohort.values.tolist() == [0.5, 1, 2] and cohort.visits.columns[0] == "note, if any"


def test_a_decimal_comma_in_every_row_is_not_taken_for_row_names(read, tmp_path):
    (path := tmp_path / "v.csv").write_text("id,agedays,z\n1,0,0,5\n1,90,1,5\n")
    with refused("more cells than the header"):
        read(path)


def test_words_and_labels_stay_as_they_were_written(read, tmp_path):
    rows = [f"{k},90,0.5,Lima,TRUE" for k in range(1, 400)] + ["400,90,0.5,007,FALSE"]
    (path := tmp_path / "v.csv").write_text("id,agedays,z,site,ill\n" + "\n".join(rows))
    assert read(path).visits[["site", "ill"]].iloc[-1].tolist() == ["007", "FALSE"]


def test_text_is_read_without_the_extras(read, tmp_path, monkeypatch):
    (path := tmp_path / "v.csv").write_text("id,agedays,z,clinic\n007,0,1,01\n7,0,2,\nNA,0,3,02\n")
    expected = read(path).visits
    monkeypatch.setattr("jaxgrowth.data.files.delimited.find_spec", lambda name: None)
    pd.testing.assert_frame_equal(read(path).visits.fillna(""), expected.fillna(""))
    assert expected["id"].tolist() == ["007", "7"]

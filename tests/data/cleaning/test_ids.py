import numpy as np
import pandas as pd
import pyreadstat
import pytest

from tests.data.helpers import refused


def saved(tmp_path, ids):
    rows = (f"{child},{10 * k},0.5\n" for k, child in enumerate(ids))
    (path := tmp_path / "visits.csv").write_text("id,agedays,z\n" + "".join(rows))
    return path


@pytest.mark.parametrize(
    "ids",
    [
        ["2.54701E+11", "2.54701E+11"],
        ["17", '"2,54701E+11"'],
        ["2.54701e+11", "2.54702e+11"],  # rounded, and then passed through R
        ["12345678", "1.23e+07"],  # Stata's display format
        ["123456789012345000", "123456789012346000"],
    ],
)
def test_ids_that_have_lost_digits_are_refused(ids, read, tmp_path):
    with refused("in row . of column 'id' has lost digits"):
        read(saved(tmp_path, ids))
    assert read(saved(tmp_path, ids), trust_values=True).n_visits == 2


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (["1e+05", "100000", "2e+05"], [100_000, 200_000]),
        (['"1,1e+07"', "11000001"], [11_000_000, 11_000_001]),
        (["254699999999", "2.547e+11", "254700000001"], [254_699_999_999 + k for k in range(3)]),
        (["12345678901234567", "12345678901234560"], [12345678901234560, 12345678901234567]),
        (["12E3", "1e5"], ["12E3", "1e5"]),
    ],
)
def test_exact_ids_keep_every_digit(ids, expected, read, tmp_path):
    assert read(saved(tmp_path, ids)).ids.tolist() == expected


def test_an_id_with_an_exponent_joins_its_plain_spelling(read, tmp_path):
    children = pd.DataFrame({"id": ["1e+05", "100001"], "arm": ["a", "b"]})
    cohort = read(saved(tmp_path, [100_000, 100_001]), children=children)
    assert cohort.visits["arm"].tolist() == ["a", "b"]


def test_numbers_too_long_for_their_format_are_refused(visits, read, tmp_path):
    long = visits.assign(id=visits["id"] + 2 * 10**15)
    long.to_excel(tmp_path / "v.xlsx", index=False)
    single = visits.assign(id=(visits["id"] + 20_000_000).astype(np.float32))
    single.to_stata(tmp_path / "v.dta", version=118)
    double = visits.assign(id=visits["id"] + 1e16)
    pyreadstat.write_sav(double, str(tmp_path / "v.sav"))
    for source in (single, double, *tmp_path.iterdir()):
        with refused("has lost digits"):
            read(source)
    long.astype({"id": str}).to_excel(tmp_path / "v.xlsx", index=False)
    assert read(tmp_path / "v.xlsx").ids.tolist() == read(long).ids.tolist()


def test_siblings_who_were_never_seen_at_one_age(visits, read):
    visits["childid"] = np.where(visits["id"] == 2, "T2", "T1")
    visits = visits.assign(id=visits["id"].replace(2, 1), site="Lima")
    with refused(r"more than one childid \(T1, T2.*--id id --id childid"):
        read(visits)
    assert read(visits, id=["id", "childid"]).n_children == 12

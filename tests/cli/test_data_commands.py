import io
import json
import subprocess
import sys
from functools import partial

import pandas as pd
import pyreadstat
import pytest
from typer.testing import CliRunner

from jaxgrowth.cli import app

TEXT = """subjid;agedays;sex;wtkg;lencm;clinic;note
007;0;F;3,2322;49,1477;01;=1+1
007;0;F;3,2322;49,1477;01;NA
7;30;M;;54;02;
7;60;M;5,5;51;02;[bold]
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "visits.csv").write_text(TEXT)
    return tmp_path / "visits.csv"


def run(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def test_zscores_keeps_every_row_and_column(file):
    result = run("zscores", file)
    table = pd.read_csv(io.StringIO(result.stdout), dtype=str, keep_default_na=False)
    assert list(table)[:7] == TEXT.splitlines()[0].split(";")
    assert table["subjid"].tolist() == ["007", "007", "7", "7"]
    assert table["clinic"].tolist() == ["01", "01", "02", "02"]
    assert table["note"].tolist() == ["'=1+1", "NA", "", "[bold]"]
    assert table.loc[0, ["wtkg", "zwei", "zlen", "flen"]].tolist() == ["3.2322", "0.0", "0.0", "0"]
    assert "weight = wtkg" in result.stderr


@pytest.mark.parametrize(
    ("name", "load"),
    [("z.xlsx", partial(pd.read_excel, engine="openpyxl")), ("z.parquet", pd.read_parquet)],
)
def test_zscores_writes_a_file_and_json(name, load, file):
    result = run("zscores", file, "-o", file.with_name(name), "--json")
    assert [row["fwei"] for row in json.loads(result.stdout)] == [0, 0, None, 0]
    assert load(file.with_name(name))["zwei"].isna().tolist() == [False, False, True, False]


def test_check_reports_as_text_json_and_a_table(file):
    assert "54 to 51 cm" in run("check", file, "--quick", "--outcome", "zlen").stdout
    result = run(
        "check", file, "--quick", "--outcome", "zlen", "--json", "-o", file.with_name("found.csv")
    )
    report = json.loads(result.stdout, parse_constant=pytest.fail)
    assert [report["counts"][name] for name in ("rows", "used", "merged")] == [4, 3, 1]
    assert len(pd.read_csv(file.with_name("found.csv"))) == len(report["findings"]) > 0


def test_errors_have_no_traceback_and_spare_the_input(file):
    for arguments, message in [
        (["zscores", file, "-o", file], "over the input"),
        (["check", file.with_name("absent.csv")], "no file"),
        (["check", file, "--outcome", "wtgk"], "Did you mean 'wtkg'"),
        (["zscores", file, "--weight-unit", "stone"], "kg, g, lb"),
    ]:
        result = run(*arguments)
        assert (result.exit_code, result.stdout) == (1, "")
        assert result.stderr.startswith("Error: ") and message in result.stderr
    assert file.read_text() == TEXT


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "jaxgrowth", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "zscores" in result.stdout and "typer" in loaded
    assert not loaded & {"jax", "numpy", "pandas"}


def test_washb_goes_from_repeated_lengths_to_scores_in_one_command(shared):
    options = "--id dataid --id childid --age aged --age-unit days --sex sex --position lying "
    options += "--weight weight --length length1 --length length2 --length length3 --missing 999.9"
    result = run("zscores", shared("data/washb.csv"), *options.split())
    table = pd.read_csv(io.StringIO(result.stdout))
    assert (
        "zlen: 9,290 of 9,340 scored, 14 flagged.\n  50 not scored: missing length" in result.stderr
    )
    pd.testing.assert_series_equal(table["length_median"], table["length"], check_names=False)
    ours = table["zlen"].where(table["flen"] == 0)
    assert ours.isna().equals(table["laz"].isna())
    assert (ours - table["laz"]).abs().dropna().lt(0.01).mean() > 0.9
    result = run(
        "check",
        shared("data/washb.csv"),
        "--quick",
        *options.split(),
        "--outcome",
        "zlen",
        "--json",
    )
    counts = json.loads(result.stdout)["counts"]
    assert [counts[name] for name in ("rows", "used", "dropped")] == [9340, 9276, 64]


def test_readings_preterm_birth_and_completed_months_as_options(tmp_path):
    (file := tmp_path / "v.csv").write_text(
        "id,sex,ga,months,a,b\n1,M,28,0,38.6,38.8\n1,,,12,72.5,\n"
    )
    options = "--id id --age months --age-unit months --length a,b --gestational-age ga "
    options += "--gestational-age-unit weeks --whole-ages completed"
    rows = json.loads(run("zscores", file, *options.split(), "--json").stdout)
    assert [row["length_median"] for row in rows] == [38.7, 72.5]
    assert all(abs(row["zlen"]) < 0.3 for row in rows)
    report = run("check", file, "--quick", *options.split(), "--flagged", "keep").stdout
    assert "2 used" in report and "shrink by more than 1.5 cm: 0" in report


def test_one_row_a_measure_and_scaled_scores_as_options(tmp_path):
    rows = "".join(f"1,{days},HAZ,-150\n1,{days},WAZ,20\n" for days in (0, 90, 180))
    (file := tmp_path / "v.csv").write_text("id,days,what,value\n" + rows)
    options = "--id id --age days --age-unit days --measure what --value value --outcome haz"
    assert "--outcome-divisor 100" in run("check", file, "--quick", *options.split()).stderr
    result = run("check", file, "--quick", *options.split(), "--outcome-divisor", 100, "--json")
    assert json.loads(result.stdout)["spread"]["haz"]["median"] == -1.5


def test_zscores_keeps_long_ids_codes_and_labels(tmp_path):
    ids = [10**15 + 1, 10**15 + 2]
    frame = pd.DataFrame({"subjid": ids, "agedays": [0, 30], "sex": [1, 0], "wtkg": 3.5})
    labels = {"sex": {0: "Girl", 1: "Boy"}, "agedays": {0: "Birth", 30: "A month"}}
    pyreadstat.write_sav(frame, str(tmp_path / "v.sav"), variable_value_labels=labels)
    assert run("zscores", tmp_path / "v.sav", "-o", tmp_path / "z.xlsx").exit_code == 0
    back = pd.read_excel(tmp_path / "z.xlsx", dtype=str, engine="openpyxl").iloc[:, :3]
    assert back.to_numpy().tolist() == [[str(ids[0]), "0", "Boy"], [str(ids[1]), "30", "Girl"]]

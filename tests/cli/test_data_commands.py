import io
import json
import subprocess
import sys
from functools import partial

import pandas as pd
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
    assert "54 to 51 cm" in run("check", file, "--outcome", "zlen").stdout
    result = run("check", file, "--outcome", "zlen", "--json", "-o", file.with_name("found.csv"))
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

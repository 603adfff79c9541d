import json

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import jaxgrowth as jg
from jaxgrowth.cli import app

OUTCOME = "<b>z$_{$"


@pytest.fixture
def cohort():
    return jg.datasets.length_for_age(120)


@pytest.fixture
def run(cohort, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = cohort.to_frame().rename(columns={"zlen": OUTCOME})
    frame.assign(id=[f"=child{k:03}" for k in frame["id"]]).to_csv("visits.csv", index=False)
    reading = ["--id", "id", "--age", "agedays", "--age-unit", "days", "--outcome", OUTCOME]
    return lambda extra: CliRunner().invoke(
        app, ["velocity", "visits.csv", *reading, *extra.split()]
    )


def test_tables_children_and_report(run, cohort, tmp_path):
    result = run("--density 4 -o v.csv --left-out out.csv --report v.html")
    assert result.exit_code == 0, result.output
    assert all(f"(Table {k})" in result.stdout for k in (1, 2, 3, 4))
    expected = jg.fit_velocity(cohort, start=0, end=365.25, density=4)
    written = pd.read_csv("v.csv", index_col="id")
    assert_allclose(written, expected.children, atol=1e-9)
    assert written.index[0] == "'=child001"
    assert pd.read_csv("out.csv")["reason"].tolist() == expected.left_out["reason"].tolist()
    page = (tmp_path / "v.html").read_text(encoding="utf-8")
    assert page.count("<img") == 4 and page.count("<table") == 7
    assert "<b>z" not in page and "&lt;b&gt;z" in page and "=child0" not in page


def test_json_and_options(run, cohort):
    result = run("--start 20 --end 400 --baseline-effect --baseline-by 40 --threshold -1 --json")
    options = {"baseline_effect": True, "baseline_by": 40, "threshold": -1}
    expected = jg.velocity_tables(cohort, start=20, end=400, **options)
    printed = json.loads(result.stdout)
    assert_allclose([row["crs"] for row in printed["children"]], expected.at().children["crs"])
    odds = [row["odds_ratio"] for row in printed["association"]]
    assert_allclose(odds, expected.association["odds_ratio"])
    assert len(printed["left_out"]) == len(expected.left_out)


def test_report_without_events_says_why(run, tmp_path):
    assert run("--threshold -9 --report v.html").exit_code == 0
    page = (tmp_path / "v.html").read_text(encoding="utf-8")
    assert page.count("<img") == 3 and "too few for an odds ratio" in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o visits.csv", "Will not write over the input"),
        ("--report visits.csv", "Will not write over the input"),
        ("-o a.csv --left-out a.csv", "a file of their own"),
        ("--density many", "density is"),
        ("--end 1", "0 of 120 qualify"),
    ],
)
def test_refusals(run, arguments, message):
    result = run(arguments)
    assert result.exit_code == 1 and message in result.stderr and not result.stdout


def test_a_second_file_stands_beside_the_first(run, tmp_path):
    pd.read_csv("visits.csv").head(800).to_csv("other.csv", index=False)
    result = run("--beside other.csv --follow-up-from 340 -o v.csv --tables t.md")
    assert result.exit_code == 0, result.output
    assert pd.read_csv("v.csv")["cohort"].unique().tolist() == ["visits", "other"]
    assert "other: Children left out with a last visit before 340 days" in result.stdout
    assert "| item | visits | other |" in (tmp_path / "t.md").read_text(encoding="utf-8")

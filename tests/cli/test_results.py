import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxgrowth as jg
from jaxgrowth.cli import app
from tests.prediction_cases import lmm_fit, with_arms

COLUMNS = " --id id --age agedays --age-unit days --outcome zwfl"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lmm_fit().save("fit.json")
    with_arms(1).assign(sex="F", zlen=-1.0).to_csv("visits.csv", index=False)

    def run(line, status=0):
        result = CliRunner().invoke(app, (line + COLUMNS).split())
        assert result.exit_code == status, (result.output, result.exception)
        return result

    return run


def piped(result):
    return pd.read_csv(io.StringIO(result.stdout))


def test_the_commands_give_the_librarys_tables(run):
    fit = lmm_fit()
    for line, expected in [
        (
            "contrast fit.json visits.csv --column arm --ages 100,300 --reference b --at x=1",
            jg.contrast(fit, "arm", [100, 300], reference="b"),
        ),
        (
            "recovery fit.json visits.csv --start 30 --end 200 --start-z -1 --by arm",
            jg.recovery(fit, 30, 200, start_z=-1, by="arm"),
        ),
        (
            "prevalence visits.csv --ages 90 --threshold 0",
            jg.prevalence(fit.data.cohort, 90, threshold=0),
        ),
        ("prevalence visits.csv --fit fit.json --level 0.5", jg.prevalence(fit, level=0.5)),
    ]:
        found = piped(run(line))
        assert list(found) == list(expected)
        np.testing.assert_allclose(found["upper"], expected["upper"], atol=1e-6)
    assert "Did you mean 'arm'" in run("contrast fit.json visits.csv --column arms", 1).stderr


def test_episodes_are_shown_listed_and_exported(run):
    result = run("episodes visits.csv --threshold -1 --by arm -o rows.csv --tables tables.md")
    expected = jg.episodes(lmm_fit().data.cohort, threshold=-1)
    pd.testing.assert_frame_equal(pd.read_csv("rows.csv"), expected.table)
    assert "child-years" in result.stdout and "| arm | months |" in Path("tables.md").read_text()
    assert json.loads(run("episodes visits.csv --json").stdout)["figures"][0]["of"] == 120
    assert "needs a fit" in run("episodes visits.csv --schedule 90", 1).stderr
    assert "same name" in run("episodes visits.csv -o a.csv --tables a.csv", 1).stderr


def test_smooth_writes_one_row_a_child(run):
    found = piped(run("smooth fit.json visits.csv --ages 100,250 --units"))
    expected = jg.smooth(lmm_fit(), ages=250)
    assert list(found)[:5] == ["id", "zwfl_100", "zwfl_100_sd", "kg_100", "zwfl_250"]
    np.testing.assert_allclose(
        found[["id", "zwfl_250", "zwfl_250_sd"]], expected[["id", "mean", "sd"]], atol=1e-6
    )
    length = jg.who_measurement("zlen", -1, sex="F", age=250, age_unit="days")
    kg = jg.who_measurement(
        "zwfl", expected["mean"], sex="F", length=length, age=250, age_unit="days"
    )
    np.testing.assert_allclose(found["kg_250"], kg)


def test_forecast_draws_the_children_asked_for(run):
    line = "forecast fit.json visits.csv --ages 350,380 --future x=0 --child 3"
    assert piped(run(f"{line} --child 4 --plot charts.pdf"))["id"].tolist() == [3, 3, 4, 4]
    assert b"/Count 2" in Path("charts.pdf").read_bytes()
    assert "or write a .pdf" in run(f"{line} --child 4 --plot chart.png", 1).stderr
    assert "no child 'x'" in run(f"{line} --child x", 1).stderr

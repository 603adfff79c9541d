import io
import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxgrowth as jg
from jaxgrowth.cli import app
from tests.oracles import as_cohort
from tests.prediction_cases import lmm_fit, with_arms

HISTORY = with_arms(2, 3, visits=3)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lmm_fit().save("fit.json")
    HISTORY.to_csv("new.csv", index=False)
    start = "forecast fit.json new.csv --id id --age agedays --age-unit days "
    return lambda options: CliRunner().invoke(app, (start + options).split())


def test_json_is_the_librarys_forecast(run):
    result = run("--ages 100,380 --future x=1,0 --threshold -1 --level 0.5 --any-below --json")
    options = {"future": {"x": [1, 0]}, "threshold": -1, "level": 0.5, "any_below": True}
    expected = jg.forecast(lmm_fit(), as_cohort(HISTORY), [100, 380], **options)
    found = pd.DataFrame(json.loads(result.stdout))
    pd.testing.assert_frame_equal(found, expected.astype({"note": str}), check_dtype=False)
    assert "3 rows are marked as extrapolated" in result.stderr


def test_a_pipe_gets_csv_without_the_ages_that_have_passed(run):
    result = run("--ages 10 --ages 100 --future x=0 --id arm")
    found = pd.read_csv(io.StringIO(result.stdout))
    assert found[["id", "arm", "age"]].to_numpy().tolist() == [
        [0, "a", 100],
        [1, "b", 100],
        [2, "a", 100],
    ]
    assert "3 rows left out: not after" in result.stderr


def test_a_far_age_has_no_forecast_unless_the_user_insists(run):
    refused, insisted = (run("--ages 900 --future x=0 " + x) for x in ("", "--extrapolate"))
    assert "3 rows have no answer without --extrapolate" in refused.stderr
    counts = [pd.read_csv(io.StringIO(x.stdout))["mean"].count() for x in (refused, insisted)]
    assert counts == [0, 3]


def test_default_ages_go_to_a_file(run):
    assert run("--future x=0 -o out.csv").stdout == ""
    assert np.isclose(pd.read_csv("out.csv")["age"].max(), 11 * 30.4375)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--ages 100", "needs future values of x"),
        ("--ages soon --future x=0", "takes numbers"),
        ("--future x", "COLUMN=VALUE"),
        ("--future x=0 -o new.csv", "over the input"),
    ],
)
def test_mistakes_get_a_message(run, options, message):
    result = run(options)
    assert result.exit_code == 1
    assert message in result.stderr

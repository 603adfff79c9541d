import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxgrowth as jg
from jaxgrowth.cli import app
from jaxgrowth.cli.model_options import ModelChoice
from jaxgrowth.inference.optimise import convergence
from tests.oracles import as_cohort, simulate_ou

COLUMNS = "--id id --age agedays --age-unit days --outcome zwfl"
OU = "--model ou --measurement-error false"


@pytest.fixture
def visits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = simulate_ou(30, n=80, visits=9)
    frame.loc[4, "zwfl"] = None
    frame.to_csv("visits.csv", index=False)
    return frame


def run(line, status=0):
    result = CliRunner().invoke(app, line.split())
    assert result.exit_code == status, (result.output, result.exception)
    return result


def test_json_is_the_librarys_fit_and_the_outputs_are_written(visits):
    outputs = "--save fit.json --effects effects.csv --audit audit.csv"
    result = run(f"fit visits.csv {COLUMNS} {OU} --covariates group --compare lmm --json {outputs}")
    record = json.loads(result.stdout)
    fit = jg.fit(jg.OU(covariates={"beta": "group"}, measurement_error=False), as_cohort(visits))
    assert record["converged"] and record["params"] == pytest.approx(fit.params.to_dict())
    assert record["se"] == pytest.approx(fit.se.to_dict())
    assert [row["delta_aic"] > 0 for row in record["comparison"]] == [False, True]
    assert jg.load("fit.json").loglik == pytest.approx(fit.loglik)
    assert pd.read_csv("effects.csv")["beta"].tolist() == pytest.approx(fit.random_effects["beta"])
    assert pd.read_csv("audit.csv")["row"].tolist() == [6]


@pytest.mark.parametrize("method", [OU, "--search", f"{OU} --bayes"])
def test_saving_a_level_of_one_child_is_refused_before_fitting(visits, method, monkeypatch):
    visits.assign(twin=1 * (visits["id"] == 3)).to_csv("visits.csv", index=False)
    line = f"fit visits.csv {COLUMNS} {method} --covariates twin --save fit.json"
    with monkeypatch.context() as patch:
        for name in ("fit", "search"):
            patch.setattr(jg, name, None)
        refusal = run(line, 1).output
    assert "twin = 1 (1 child)" in refusal and not Path("fit.json").exists()
    if method == OU:
        run(f"{line} --allow-rare-levels")
        assert "beta:twin" in jg.load("fit.json").params


def test_with_no_model_options_it_says_what_it_fitted(visits):
    text = run(f"fit visits.csv {COLUMNS}").stdout
    assert text.startswith("GrowthSDE for zwfl") and ": converged" in text
    assert "Random effects on level" in text and "recording error" in text


def test_check_lists_a_recording_error_with_the_value_expected(visits):
    frame = pd.read_csv("visits.csv")
    frame.loc[10, "zwfl"] += 4 * (-1) ** int(frame.loc[10, "zwfl"] > 0)
    frame.to_csv("spoilt.csv", index=False)
    found = json.loads(run(f"check spoilt.csv {COLUMNS} --json").stdout)["findings"]
    (error,) = [x for x in found if x["check"] == "error" and x["row"] == 12]
    assert "is expected" in error["detail"] and error["age"] == frame.loc[10, "agedays"]


@pytest.mark.parametrize(
    ("options", "model"),
    [
        (
            {"degree": 2, "covariates": ["a1,a4=site", "a1=sex"], "random": ["a1,a2", "a3"]},
            jg.PolynomialSDE(
                2, covariates={"a1": "site + sex", "a4": "site"}, random=["a1", "a2", "a3"]
            ),
        ),
        (
            {"covariates": ["sex", "sd(start)=w"]},
            jg.GrowthSDE(covariates={"mean": "sex", "sd(start)": "w"}),
        ),
        ({"random": ["a1,a2"]}, jg.PolynomialSDE(3, random=["a1", "a2"])),
        ({"model": "OU", "covariates": ["bs(w, df=4)"]}, jg.OU(covariates={"beta": "bs(w, df=4)"})),
        ({"model": "ou", "random": ["none"]}, jg.OU(random=[])),
        ({"model": "lmm", "degree": 2}, jg.LMM("1 + t + I(t**2)", "1 + t")),
        ({"fixed": "t", "random": ["1"], "residual": "ar1"}, jg.LMM("t", "1", residual="ar1")),
    ],
)
def test_options_mirror_the_arguments(options, model):
    assert ModelChoice(options).build() == model


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--random a22", "Did you mean 'a2'"),
        ("--covariates gruop", "Did you mean 'group'"),
        ("--model ou --degree 2", "--degree does not go with"),
        ("--save visits.csv", "over the input"),
        ("--save out.html --report out.html", "same name"),
        ("--search --random a1", "chooses the terms"),
        ("--device tpu", "no device 'tpu'"),
    ],
)
def test_errors_have_no_traceback(visits, options, message):
    result = run(f"fit visits.csv {COLUMNS} {options}", status=1)
    assert message in result.stderr and not result.stdout
    assert isinstance(result.exception, SystemExit)


def test_a_failed_fit_fails_the_command(visits, monkeypatch):
    monkeypatch.setattr(convergence, "MAX_HESSIANS", 0)
    assert "DID NOT CONVERGE" in run(f"fit visits.csv {COLUMNS} {OU}", status=3).stdout


def test_search(visits):
    options = "--search --model lmm --degree 1 --covariates group --json"
    record = json.loads(run(f"fit visits.csv {COLUMNS} {options}").stdout)
    assert record["converged"] and record["model"]["kind"] == "LMM" and record["search"]


def test_bayes_with_a_report(visits, tmp_path):
    options = "--bayes --chains 2 --json --report page.html --save draws.json"
    record = json.loads(run(f"fit visits.csv {COLUMNS} {OU} {options}").stdout)
    posterior = record["posterior"]["summary"]["beta"]
    assert posterior["mean"] == pytest.approx(record["params"]["beta"], abs=posterior["sd"] / 3)
    assert isinstance(jg.load("draws.json"), jg.Posterior)
    assert "Posterior" in (tmp_path / "page.html").read_text()


def test_the_demo_recovers_its_truth_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "jaxgrowth-demo.html").write_text("mine")
    record = json.loads(run("demo --json").stdout)
    errors = (pd.Series(record["params"]) - pd.Series(record["truth"])) / pd.Series(record["se"])
    assert errors.abs().max() < 3.5
    assert (tmp_path / "jaxgrowth-demo.html").read_text() == "mine"
    assert "Streams" in (tmp_path / "jaxgrowth-demo-2.html").read_text()


@pytest.mark.parametrize(
    "line",
    [
        f"content.csv {COLUMNS}",
        "smocc.csv --id id --age age --age-unit years --outcome zlen --sex sex --length hgt",
        "cpp.csv --birth-day 1 --outcome haz",
    ],
)
def test_real_cohorts_go_from_file_to_fit(line, shared, monkeypatch, tmp_path):
    monkeypatch.chdir(shared("data"))
    record = json.loads(run(f"fit {line} --json --audit {tmp_path / 'audit.csv'}").stdout)
    gone = pd.read_csv(tmp_path / "audit.csv").query("action != 'noted'")
    assert record["converged"]
    assert record["n_visits"] + gone["row"].nunique() == len(pd.read_csv(line.split()[0]))


def python(code, *arguments, **environment):
    """With JAX and the cache set up as a user's are."""
    env = {k: v for k, v in os.environ.items() if not k.startswith("JAX")} | environment
    command = [sys.executable, *code, *arguments]
    return subprocess.run(command, env=env, check=True, capture_output=True, text=True)


def test_help_imports_nothing_heavy():
    imported = python(["-X", "importtime", "-m", "jaxgrowth"], "fit", "--help").stderr
    modules = {line.rpartition("|")[2].strip() for line in imported.splitlines()}
    assert "typer" in modules and not modules & {"jax", "pandas", "numpy"}


def test_a_second_fit_traces_and_compiles_nothing(visits, tmp_path):
    arguments = f"fit visits.csv {COLUMNS} {OU}".split()
    settings = {"XDG_CACHE_HOME": str(tmp_path), "JAX_LOG_COMPILES": "1"}
    first, second = (python(["-m", "jaxgrowth"], *arguments, **settings) for _ in range(2))
    assert "tracing" in first.stderr and second.stdout == first.stdout
    assert "tracing" not in second.stderr and "XLA compilation" not in second.stderr

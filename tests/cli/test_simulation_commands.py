import io
import json

import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxgrowth as jg
from jaxgrowth.cli import app

ARM = "arm[T.treated]"
PARAMS = {"Intercept": -1, ARM: 0.5, "sd(Intercept)": 0.8, "residual_sd": 0.6}
DESIGN = jg.Design(
    40, range(0, 13, 3), "months", groups={"arm": ["control", "treated"]}, missed=0.1
)
PLAN = """
seed = 3

[model]
fixed = "arm"
random = "1"

[params]
Intercept = -1
"arm[T.treated]" = 0.5
"sd(Intercept)" = 0.8
residual_sd = 0.6

[design]
n_children = 40
ages = "0:12:3"
age_unit = "months"
groups = { arm = { control = 1, treated = 1 } }
missed = 0.1

[power]
term = "arm[T.treated]"
sizes = [40, 200]
replicates = 6
"""


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def printed(*arguments):
    result = run(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def simulated(*arguments):
    return pd.read_csv(io.StringIO(printed("simulate", *arguments)))


@pytest.fixture
def plan(tmp_path):
    (tmp_path / "plan.toml").write_text(PLAN)
    return tmp_path / "plan.toml"


def test_simulate_defaults_to_the_two_site_example():
    frame = simulated("--n-children", 12, "--seed", 2)
    assert frame["zwfl"].to_numpy() == pytest.approx(jg.datasets.two_site(12, 2).values)


def test_options_and_a_plan_give_the_librarys_cohort(plan):
    expected = jg.simulate(jg.LMM("arm"), DESIGN, PARAMS, seed=3).values
    options = "--fixed arm --random 1 --n-children 40 --ages 0,3:12:3 --age-unit months --seed 3"
    options += " --groups arm=control,treated --missed 0.1"
    params = [f"--params={label}={value}" for label, value in PARAMS.items()]
    assert simulated(*options.split(), *params)["z"].to_numpy() == pytest.approx(expected)
    assert simulated(plan)["z"].to_numpy() == pytest.approx(expected)
    assert simulated(plan, "--n-children", 8)["id"].max() == 8


def test_a_typed_parameter_changes_only_that_one_of_a_plans(plan):
    moved = simulated(plan, "--params", "Intercept=9")["z"] - simulated(plan)["z"]
    assert moved.to_numpy() == pytest.approx(10)


def test_simulate_takes_a_saved_fit(tmp_path):
    fit = jg.fit(jg.LMM("arm"), jg.simulate(jg.LMM("arm"), DESIGN, PARAMS))
    fit.save(tmp_path / "fit.json")
    design = "--n-children 40 --ages 0:12:3 --age-unit months --groups arm=control,treated"
    frame = simulated("--fit", tmp_path / "fit.json", *design.split(), "--missed", 0.1)
    assert frame["z"].to_numpy() == pytest.approx(jg.simulate(fit, DESIGN).values)


def test_power_gives_the_librarys_table(plan, tmp_path):
    result = run("power", plan, "--json", "-o", tmp_path / "t.csv", "--plot", tmp_path / "p.svg")
    assert result.exit_code == 0, result.output
    options = {"term": ARM, "n_children": [40, 200], "replicates": 6, "seed": 3}
    expected = jg.power(jg.LMM("arm"), DESIGN, PARAMS, **options).table
    pd.testing.assert_frame_equal(pd.DataFrame(json.loads(result.stdout)["power"]), expected)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "t.csv"), expected)
    assert "<svg" in (tmp_path / "p.svg").read_text()


@pytest.mark.optimised
def test_power_with_a_start_asks_for_the_closed_forms_children(plan):
    options = "--start -1,1 --missed 0 --sizes 40,200 --replicates 60 --json"
    found = json.loads(printed("power", plan, *options.split()))["sample_size"][0]
    needed = 4 * (0.8**2 + 0.6**2 / 5) * ((1.96 + 0.84) / 0.5) ** 2
    assert found["lower"] < needed < found["upper"] < 200


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("missed =", "mised =", "'missed'?"),
        ("missed = 0.1", 'missed = "some"', "valid"),
        ("n_children = 40", "n_children = 40.5", "valid"),
        ("seed = 3", "seed 3", "TOML"),
        ("seed = 3", 'output = "x.csv"', "--output"),
        ("seed = 3", "missed = 0.2", "twice"),
        ('"0:12:3"', '"0:12"', "takes a range"),
        ('age_unit = "months"', "", "needs --age-unit"),
        ('"arm"', "\"__import__('os')\"", "formula function"),
    ],
)
def test_a_bad_plan_is_refused_without_a_traceback(plan, old, new, message):
    plan.write_text(PLAN.replace(old, new))
    result = run("simulate", plan)
    assert isinstance(result.exception, SystemExit)
    assert message in result.stderr


TRIAL = """
[design]
n_children = 80
ages = [3, 12]
age_unit = "months"
groups = { arm = ["usual", "eggs"], sex = ["f", "m"] }
clusters = 8
icc = 0.05
cluster_cv = 0.3
randomise = { sex = "child" }

[effect]
size = 0.5
at = 12
start = 3

[power]
cluster_counts = [8, 16]
replicates = 4
"""


def test_a_plan_finds_power_from_a_pilot(tmp_path, plan):
    fit = jg.fit(jg.LMM("arm"), jg.simulate(jg.LMM("arm"), DESIGN, PARAMS))
    fit.save(pilot := tmp_path / "pilot.json")
    plan.write_text(TRIAL)
    groups = {"arm": ["usual", "eggs"], "sex": ["f", "m"]}
    villages = {"clusters": 8, "icc": 0.05, "cluster_cv": 0.3, "randomise": {"sex": "child"}}
    design, effect = (
        jg.Design(80, [3, 12], "months", groups=groups, **villages),
        jg.Effect(0.5, 12, 3),
    )
    found = json.loads(printed("power", plan, "--fit", pilot, "--json"))
    expected = jg.power(fit, design, effect=effect, clusters=[8, 16], replicates=4).table
    pd.testing.assert_frame_equal(pd.DataFrame(found["power"]), expected)
    options = ["--find", "effect", "--effects", "0.1,3", "--method", "change"]
    assert "Smallest effect for 80% power" in printed("power", plan, "--fit", pilot, *options)
    values = jg.simulate(fit, design, effect=effect).values
    assert simulated(plan, "--fit", pilot)["z"].to_numpy() == pytest.approx(values)
    plan.write_text(TRIAL.replace("at = 12", ""))
    assert "needs its at" in run("power", plan, "--fit", pilot).stderr


@pytest.mark.parametrize(
    ("options", "values", "model"),
    [
        ("--first-visit condition", "a1=-9 a2=0 a3=0 a4=0 a5=0 log_sigma=0 sd(a2)=1", "Cubic SDE"),
        ("", "mean=-1 rate=1 age_offset=0.1 deviation_sd=1 sd(start)=1 sd(level)=0", "GrowthSDE"),
    ],
)
def test_the_labels_say_which_model_is_meant(options, values, model):
    options += " --n-children 4 --ages 0,6 --age-unit months"
    result = run("simulate", *options.split(), *(f"--params={item}" for item in values.split()))
    assert result.exit_code == 0 and model in result.stderr

"""Files written by each released format version still open. Add files here; never rewrite them.

They come from simulated cohorts, and `expected.json` holds what they gave when they were written.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import jaxgrowth as jg
from tests.oracles import as_cohort

SAVED = Path(__file__).parent / "reference" / "saved"
VERSIONS = sorted(SAVED.iterdir())
HISTORY = pd.DataFrame({"id": 1, "agedays": [30, 90], "zwfl": [-1.0, -1.6], "site": "TZ"})


def small_study(checkpoint, replicates=2, **options):
    model = jg.OU(first_visit="condition", measurement_error=False)
    truth = {"alpha": 8, "beta": 0, "log_sigma": 1, "sd(beta)": 0.7}
    design = jg.Design(40, [0, 2, 4, 6, 8], "months")
    return jg.study((model, design, truth), replicates=replicates, checkpoint=checkpoint, **options)


def figures(saved):
    forecast = jg.forecast(saved, as_cohort(HISTORY), [200], plug_in=True)
    return [*saved.params, *forecast[["mean", "sd"]].iloc[0]]


@pytest.mark.parametrize("name", ["sde", "lmm", "posterior"])
@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
def test_a_saved_result_gives_the_same_figures(version, name):
    expected = json.loads((version / "expected.json").read_text())[name]
    assert figures(jg.load(version / f"{name}.json")) == pytest.approx(expected, abs=1e-4)


def joint_figures(saved):
    return [*saved.params, *jg.response(saved, 180, 360)["estimate"]]


def test_a_saved_joint_fit_gives_the_same_figures():
    expected = json.loads((SAVED / "2" / "expected.json").read_text())["joint"]
    assert joint_figures(jg.load(SAVED / "2" / "joint.json")) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
def test_a_checkpoint_is_read_and_resumed(version, tmp_path):
    path = Path(shutil.copy(version / "study.checkpoint", tmp_path))
    expected = json.loads((version / "expected.json").read_text())["study"]
    assert jg.read_checkpoint(path).replicates["estimate"].tolist() == expected
    assert small_study(path).replicates["estimate"].tolist() == expected
    assert path.read_bytes() == (version / "study.checkpoint").read_bytes()


@pytest.mark.parametrize("change", [{"replicates": 3}, {"level": 0.9}, {"seed": 1}])
def test_version_1s_wald_limits_are_never_mixed_with_profiles(change, tmp_path):
    path = Path(shutil.copy(SAVED / "1" / "study.checkpoint", tmp_path))
    with pytest.raises(jg.JaxgrowthError, match="read_checkpoint"):
        small_study(path, **change)
    assert path.read_bytes() == (SAVED / "1" / "study.checkpoint").read_bytes()

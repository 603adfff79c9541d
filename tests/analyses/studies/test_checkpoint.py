"""Checkpoints and clusters change no result."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pandas as pd
import pytest

import jaxgrowth as jg

SCRIPT = """
import os, signal, sys
import jaxgrowth as jg

def mean(cohort):
    return {"Intercept": (cohort.values.mean(), SE)}

def stop(done, total):
    print(done, flush=True)
    if done == 6 and sys.argv[1] == "kill":
        os.kill(os.getpid(), signal.SIGKILL)

SE = 0.2
params = {"Intercept": -1, "sd(Intercept)": 0.8, "residual_sd": 0.6}
scenario = jg.LMM("1"), jg.Design(20, [0, 1], "years"), params
result = jg.study(scenario, mean, replicates=10, batch_size=3, checkpoint="saved", progress=stop)
assert result.replicates.equals(jg.study(scenario, mean, replicates=10).replicates)
"""


def assert_same(one, other):
    pd.testing.assert_frame_equal(one.replicates, other.replicates, check_exact=True)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_killed_study_resumes_in_a_new_process(tmp_path):
    def run(how):
        command = [sys.executable, "-c", SCRIPT, how]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout.split()

    assert run("kill") == (-signal.SIGKILL, ["0", "3", "6"])
    assert run("finish") == (0, ["6", "9", "10"])
    assert len((tmp_path / "saved").read_bytes().splitlines()) == 11


def test_torn_damaged_and_repeated_lines_lose_nothing(trial, tmp_path):
    path, seen = tmp_path / "saved", []
    methods = [trial[0], lambda cohort: 1 / int(cohort.values[0] > -1)]
    jg.study(trial, methods, replicates=5, checkpoint=path)
    lines = path.read_bytes().splitlines(keepends=True)
    damaged = lines[2].replace(b"0.", b"1.", 1)
    path.write_bytes(b"".join([*lines[:2], lines[1], damaged, *lines[3:5], lines[5][:40]]))
    whole = jg.study(trial, methods, replicates=8)
    for _ in range(2):
        options = {"checkpoint": path, "progress": lambda done, total: seen.append(done)}
        assert_same(jg.study(trial, methods, replicates=8, **options), whole)
    assert seen == [3, 8, 8]
    assert len(whole.failures) == 1


def test_another_studys_checkpoint_is_refused_and_left_alone(trial, tmp_path):
    model, design, params = trial

    def shifted(by):
        return {"m": lambda cohort: cohort.values.mean() + by}

    same = {"scenarios": trial, "methods": shifted(1), "checkpoint": tmp_path / "saved"}
    jg.study(**same, replicates=2)
    saved = same["checkpoint"].read_bytes()
    for change in [
        {"seed": 1},
        {"level": 0.9},
        {"methods": shifted(2)},
        {"methods": {"m": lambda cohort: cohort.values.max()}},
        {"methods": {"m": model}},
        {"scenarios": (model, replace(design, missed=0.1), params)},
        {"scenarios": (model, design, params | {"Intercept": -1.001})},
        {"scenarios": (model, jg.simulate(*trial), params)},
    ]:
        with pytest.raises(jg.JaxgrowthError, match="different study"):
            jg.study(**same | change, replicates=2)
    jg.study(**same | {"methods": shifted(1)}, replicates=2)
    assert same["checkpoint"].read_bytes() == saved


def test_a_file_that_is_no_checkpoint_is_left_alone(trial, tmp_path):
    path = tmp_path / "visits.csv"
    path.write_text("id,age\n1,2\n")
    with pytest.raises(jg.JaxgrowthError, match="is not a checkpoint"):
        jg.study(trial, checkpoint=path)
    assert path.read_text() == "id,age\n1,2\n"


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_cluster_gives_the_same_study_though_a_worker_is_killed(trial, trial_fit):
    distributed = pytest.importorskip("distributed")
    scenarios = {"model": trial, "fit": trial_fit}
    methods = {"lmm": trial[0], "slow": lambda cohort: time.sleep(0.02) or cohort.values.mean()}
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        distributed.LocalCluster(host="127.0.0.1", **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        victims = client.run(os.getpid)

        def kill_one(done, total):
            if done == 8:
                tasks = client.processing()
                os.kill(
                    victims.pop(max(tasks, key=lambda worker: len(tasks[worker]))), signal.SIGKILL
                )

        away = jg.study(
            scenarios, methods, replicates=20, client=client, batch_size=2, progress=kill_one
        )
    assert len(victims) == 1
    assert away.failures.empty
    assert_same(away, jg.study(scenarios, methods, replicates=20))

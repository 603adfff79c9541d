"""Checkpoints and clusters change no result."""

import hashlib
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxgrowth as jg
from jaxgrowth.analyses.studies import checkpoint
from jaxgrowth.analyses.studies.fingerprint import fingerprint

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


def test_what_a_function_reads_is_part_of_the_study(trial, tmp_path):
    def run(weight):
        drawn = {"kg": lambda rng, n: weight.rvs(n, random_state=rng)}
        scenario = trial[0], replace(trial[1], covariates=drawn), trial[2]
        mean = {"mean": lambda cohort: cohort.visits["kg"].mean()}
        return jg.study(scenario, mean, replicates=3, checkpoint=tmp_path / "saved")

    assert_same(run(stats.norm(3.2, 0.5)), run(stats.norm(3.2, 0.5)))
    with pytest.raises(jg.JaxgrowthError, match=r"different study: replicate 0 .* 'mean'"):
        run(stats.norm(2.5, 0.5))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda z: float(z > 0.5), lambda z: float(z > 0.8)),
        (lambda z: z / int(z < 0.5), lambda z: z),
    ],
    ids=["a yes or no", "a failure mended"],
)
def test_a_change_that_few_replicates_show_is_found(trial, tmp_path, before, after):
    def run(rule, **options):
        method = {"m": lambda cohort: rule(float(cohort.values[0]))}
        return jg.study(trial, method, replicates=60, **options)

    old = run(before, checkpoint=tmp_path / "saved").replicates["estimate"]
    same = old == run(after).replicates["estimate"]
    assert same[0] and 0.85 < same.mean() < 1
    with pytest.raises(jg.JaxgrowthError, match="different study"):
        run(after, checkpoint=tmp_path / "saved")


def test_resuming_works_out_one_stored_replicate_again(trial, tmp_path):
    seen = []
    options = {"methods": lambda cohort: seen.append(1) or cohort.values.mean()}
    jg.study(trial, replicates=8, checkpoint=tmp_path / "saved", **options)
    seen.clear()
    jg.study(trial, replicates=10, checkpoint=tmp_path / "saved", **options)
    assert len(seen) == 1 + 2


def test_every_stored_point_of_a_power_curve_is_checked(trial, tmp_path):
    def run(se, n_children):
        options = {"n_children": n_children, "replicates": 2, "checkpoint": tmp_path / "saved"}
        method = lambda cohort: {"Intercept": (cohort.values.mean(), se)}  # noqa: E731
        return jg.power(*trial, term="Intercept", method=method, **options)

    run(0.5, 20)
    assert len(run(0.5, [20, 30]).table) == 2
    with pytest.raises(jg.JaxgrowthError, match="different study"):
        run(0.6, 40)


def test_a_method_that_never_repeats_is_refused_at_once(trial, tmp_path):
    def unseeded(cohort):
        return np.random.default_rng().normal()

    def seeded(cohort):
        return np.random.default_rng(cohort.values.view("uint64")).normal()

    with pytest.raises(jg.JaxgrowthError, match="needs results that repeat"):
        jg.study(trial, {"m": unseeded}, checkpoint=tmp_path / "saved")
    for count in (2, 3):
        jg.study(trial, {"m": seeded}, replicates=count, checkpoint=tmp_path / "saved")
    assert len(jg.read_checkpoint(tmp_path / "saved").replicates) == 3


def as_version_1(path):
    header = {"kind": "jaxgrowth checkpoint", "version": 1, "study": "of bytecode"}
    path.write_bytes(checkpoint._line(header) + path.read_bytes().partition(b"\n")[2])
    return path.read_bytes()


def test_version_1_is_added_to_only_if_every_replicate_is_as_todays(trial, tmp_path):
    path, odd = tmp_path / "saved", jg.simulate(*trial, replicate=3).values[0]
    today = {"m": lambda cohort: cohort.values[0]}
    earlier = {"m": lambda cohort: cohort.values[0] + (cohort.values[0] == odd)}
    stored = jg.study(trial, earlier, replicates=5, checkpoint=path)
    saved = as_version_1(path)
    for scenarios, methods, options in [
        (trial, today, {"replicates": 6}),
        (trial, earlier, {"replicates": 5, "seed": 1}),
        (trial, earlier | {"more": trial[0]}, {"replicates": 5}),
        ({"other": trial}, earlier, {"replicates": 5}),
    ]:
        with pytest.raises(jg.JaxgrowthError, match=r"different study.*read_checkpoint"):
            jg.study(scenarios, methods, checkpoint=path, **options)
    assert path.read_bytes() == saved
    read = jg.read_checkpoint(path)
    assert read.replicates.equals(stored.replicates.assign(method="method 1"))
    assert "5 replicates;" in str(read)

    longer = jg.study(trial, earlier, replicates=7, checkpoint=path)
    assert_same(longer, jg.study(trial, earlier, replicates=7))
    assert_same(longer, jg.read_checkpoint(path))
    assert checkpoint.Checkpoint(path).header["version"] == 2


def test_a_checkpoint_is_read_with_its_gaps_names_and_level(trial, tmp_path):
    path = tmp_path / "saved"
    whole = jg.study(trial, replicates=3, level=0.8, seed=4, checkpoint=path).replicates
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join([lines[0], lines[3], lines[1]]))
    read = jg.read_checkpoint(path)
    assert read.replicates.equals(whole[whole["replicate"] != 1].reset_index(drop=True))
    assert (read.level, read.seed) == (0.8, 4)


def test_the_fingerprint_is_of_plain_values_alone():
    @dataclass
    class Plan:
        size: Any
        rule: Any

    text = b'{"Plan": {"size": [["n", [1, 0.3]]], "rule": {}}}'
    for size, rule in [((1, 0.3), len), (np.array([1, 0.1 + 0.2]), lambda: 0)]:
        assert fingerprint(Plan({"n": size}, rule)) == hashlib.sha256(text).hexdigest()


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

import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxgrowth as jg
from benchmarks import bench_study
from jaxgrowth.engine import blocks, runtime, sharing
from jaxgrowth.engine.likelihood import marginal
from jaxgrowth.inference.bayes.child_effects import draw_effects
from jaxgrowth.inference.maximum_likelihood import fitting
from tests import cluster_cases, growth_cases, joint_cases
from tests.oracles import as_cohort, simulate_ou

SCRIPT = """
import json
import jaxgrowth as jg
from jaxgrowth.inference.optimise.problem import make_marginal
from tests.oracles import as_cohort, simulate_ou

fit = jg.fit(jg.OU(measurement_error=False), as_cohort(simulate_ou(0, n=900)))
marginal = make_marginal(fit.data, fit.floor, "auto")
used = {part.packed.block.values.device.id for part in marginal.parts}
print(json.dumps([len(used), fit.params.tolist(), fit.random_effects["beta"].tolist()]))
"""


def test_several_devices_share_the_children():
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    root = Path(__file__).parents[2]
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=env, cwd=root)
    used, params, effects = json.loads(output)
    alone = jg.fit(jg.OU(measurement_error=False), as_cohort(simulate_ou(0, n=900)))
    assert used == 3
    assert params == pytest.approx(alone.params.tolist(), rel=1e-7)
    assert effects == pytest.approx(alone.random_effects["beta"].tolist(), abs=1e-7)


@pytest.mark.parametrize("as_a_gpu", [False, True])
def test_fits_that_share_kernel_calls_equal_fits_alone(as_a_gpu, monkeypatch):
    monkeypatch.setattr(sharing, "is_host", lambda device: not as_a_gpu)
    monkeypatch.setattr(sharing, "SIDE_BY_SIDE", 1)  # a width that needs no further kernel
    model = jg.OU(random=["alpha", "beta"], first_visit="condition", measurement_error=False)
    sizes = [(60, 5), (300, 9), (70, 5), (200, 9), (150, 5)]
    cohorts = [as_cohort(simulate_ou(n, n, v, rate_cv=0.3)) for n, v in sizes]
    cohorts.insert(1, as_cohort(simulate_ou(0, 20, 1)))  # refused, which must hold no one up

    tasks, shared = [(model, x) for x in cohorts], sharing.Sharing(jax.devices("cpu")[0])
    fits = fitting._fit_batch(tasks, "quadrature", False, "cpu", shared)
    assert isinstance(fits.pop(1), jg.JaxgrowthError) and shared._recent
    for fit in fits:
        alone = jg.fit(model, fit.data.cohort, device="cpu")
        np.testing.assert_allclose(fit.table(), alone.table(), rtol=1e-6 * as_a_gpu)


@pytest.mark.parametrize("model", [jg.OU(measurement_error=False), jg.LMM("t + group", "t")])
def test_wide_blocks_that_are_reduced_on_the_device_give_the_same_fit(model, monkeypatch):
    """The path that a GPU takes, here on the CPU."""
    cohort, reml = as_cohort(simulate_ou(0, n=700, trend=1)), isinstance(model, jg.LMM)
    expected = jg.fit(model, cohort, reml=reml)
    effects = expected.random_effects
    for module in (blocks, marginal, runtime):
        monkeypatch.setattr(module, "is_host", lambda device: False)
    found = jg.fit(model, cohort, reml=reml)
    np.testing.assert_allclose(found.params, expected.params, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(found.se, expected.se, rtol=1e-5)
    np.testing.assert_allclose(found.random_effects, effects, atol=1e-7)


def test_clusters_in_wide_blocks_give_the_same_fit(monkeypatch):
    model, frame = jg.LMM("t + group", "t"), simulate_ou(0, n=700, trend=1)
    cohort = as_cohort(cluster_cases.in_villages(frame, 30), cluster="village")
    expected = jg.fit(model, cohort).table()
    for module in (blocks, marginal, runtime):
        monkeypatch.setattr(module, "is_host", lambda device: False)
    np.testing.assert_allclose(jg.fit(model, cohort).table(), expected, rtol=1e-4, atol=1e-9)


def test_a_seed_gives_the_same_effect_draws_whatever_the_blocks(monkeypatch):
    fit = jg.fit(jg.OU(measurement_error=False), as_cohort(simulate_ou(0, n=700)))
    (expected,) = draw_effects(fit.data, fit.vector[None], 1, "cpu")
    monkeypatch.setattr(blocks, "is_host", lambda device: False)
    (found,) = draw_effects(fit.data, fit.vector[None], 1, "cpu")
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_a_small_loaded_fit_stays_on_the_cpu(tmp_path):
    jg.fit(jg.LMM("t"), as_cohort(simulate_ou(0, n=50))).save(tmp_path / "fit.json")
    assert jg.load(tmp_path / "fit.json").device == "cpu"


WAVE = jg.LinearSDE(
    a=lambda t, p: -p["rate"],
    b=lambda t, p: p["rate"] * p["level"] + p["swing"] * jax.numpy.sin(t),
    g=lambda t, p: jax.numpy.exp(p["log_sigma"]),
    parameters={"rate": 10, "level": 0, "swing": 0, "log_sigma": 1},
    measurement_error=False,
)


needs_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="there is no GPU")


@needs_gpu
@pytest.mark.parametrize(
    ("model", "options"),
    [
        (jg.OU(random=["alpha", "beta"], correlated=True, measurement_error=True), {}),
        (jg.OU(random=["alpha", "beta"], measurement_error=False), {"integration": "laplace"}),
        (jg.LMM("t + group", "t", residual="car1"), {"reml": True}),
        (jg.LMM("t + group", "t"), {}),
        (WAVE, {}),
        (jg.GrowthSDE(covariates={"mean": "group"}), {}),
    ],
)
def test_a_gpu_agrees_with_the_cpu(model, options):
    cohort = as_cohort(simulate_ou(0, n=700, trend=1, rate_cv=0.3, error=0.3))
    cpu, gpu = (jg.fit(model, cohort, device=device, **options) for device in ("cpu", "gpu"))
    assert gpu.converged
    np.testing.assert_allclose(gpu.params, cpu.params, rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(gpu.se, cpu.se, rtol=1e-4)
    np.testing.assert_allclose(gpu.residuals, cpu.residuals, atol=1e-6)
    ahead = (jg.forecast(fit, cohort, [2000], extrapolate=True)["mean"] for fit in (gpu, cpu))
    np.testing.assert_allclose(*ahead, atol=1e-6)


def assert_close(gpu, cpu):
    """For tables of estimates and their errors."""
    np.testing.assert_allclose((gpu["estimate"] - cpu["estimate"]) / cpu["se"], 0, atol=1e-4)
    np.testing.assert_allclose(gpu["se"], cpu["se"], rtol=1e-4)


@needs_gpu
@pytest.mark.parametrize("cluster", [None, "village"])
@pytest.mark.parametrize("model", [jg.GrowthSDE(), jg.OU(measurement_error=True)])
def test_a_gpu_agrees_on_a_large_cohort_with_or_without_clusters(model, cluster):
    frame = growth_cases.frame(blocks.LARGE_COHORT, 1, visits=12)
    cohort = as_cohort(cluster_cases.in_villages(frame, 200), cluster=cluster)
    assert_close(*(jg.fit(model, cohort, device=device).table() for device in ("gpu", "cpu")))


@needs_gpu
def test_a_gpu_agrees_on_a_joint_fit():
    cohort = joint_cases.cohort_of(joint_cases.frame())
    assert_close(*(jg.fit(jg.JointSDE(), cohort, device=x).table() for x in ("gpu", "cpu")))


@needs_gpu
@pytest.mark.parametrize("model", bench_study.MODELS)
def test_a_gpu_gives_the_same_study_whatever_its_batches(model):
    def study(device, batch_size):
        options = {"replicates": 5, "device": device, "batch_size": batch_size}
        return jg.study(bench_study.scenario(model, 200), **options).replicates

    expected = study("cpu", None)
    assert set(expected["failure"]) == {""}
    assert_close(study("gpu", None), expected)
    assert_close(study("gpu", 2), expected)

"""The cache of kernels. Emptying `kernels._loaded` stands for a new run, where that will do."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgrowth as jg
from jaxgrowth.engine.compiling import kernels, keys, options, programs, store
from jaxgrowth.engine.compiling.outline import outline, tree_of
from jaxgrowth.engine.integration.adaptive import Integral
from jaxgrowth.engine.runtime import computing, kernel, side_by_side, spread
from jaxgrowth.inference.bayes.sampler.nuts import State

OU = {"alpha": 2.0, "beta": 1.0, "log_sigma": 0.0}
STEP = 1 - np.exp(-1), (1 - np.exp(-2)) / 4
EVENTS = {"jaxpr_to_mlir_module_duration": "trace", "backend_compile_duration": "compile"}
posix = pytest.mark.skipif(os.name != "posix", reason="it needs signals and file modes")


def step(model=None):
    return (model or jg.OU()).transition(OU, 0.0, 0.5, 0.0)


@pytest.fixture
def home(tmp_path, monkeypatch):
    for thread in threading.enumerate():  # an earlier test's may still be compiling
        if thread.name == "sequel":
            thread.join()
    monkeypatch.setenv("JAXGROWTH_CACHE", str(tmp_path))
    monkeypatch.setattr(kernels, "_loaded", {})
    return tmp_path / "kernels"


@pytest.fixture
def new_run(home, monkeypatch):
    """Calls a function as a new run would, checks its answer, and gives what JAX had to do."""
    done, compile_ = [], programs._compile
    monkeypatch.setattr(programs, "_compile", lambda *x: done.append("compile") or compile_(*x))

    def listen(event, seconds, **_):
        done.extend(word for name, word in EVENTS.items() if event.endswith(name))

    def run(work=step, expected=STEP):
        kernels._loaded.clear()
        done.clear()
        assert work() == pytest.approx(expected, rel=1e-12)
        return list(done)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield run
    jax.monitoring.unregister_event_duration_listener(listen)


def test_a_second_run_traces_and_compiles_nothing(new_run):
    settings = dict(jax.config.values)
    assert [new_run(), new_run()] == [["trace", "compile"], []]
    assert jax.config.values == settings


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "swapped"])
def test_a_damaged_entry_is_replaced(new_run, home, damage):
    new_run()
    paths = list(home.iterdir())
    whole = [path.read_bytes() for path in paths]
    for path, x, other in zip(paths, whole, whole[::-1]):
        flipped = x[:-9] + bytes([x[-9] ^ 1]) + x[-8:]
        path.write_bytes({"empty": b"", "cut": x[:-9], "flipped": flipped}.get(damage, other))
    assert [new_run(), new_run()] == [["trace", "compile"], []]


def test_it_can_be_switched_off(new_run, home, monkeypatch):
    monkeypatch.chdir(home.parent)
    monkeypatch.setenv("XDG_CACHE_HOME", str(home.parent))
    monkeypatch.setenv("JAXGROWTH_CACHE", "off")
    assert [new_run(), new_run()] == [["trace", "compile"]] * 2
    assert list(home.parent.iterdir()) == []


def test_a_folder_that_cannot_be_written_is_done_without(new_run, home, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    home.touch()
    assert new_run() == ["trace", "compile"]
    home.unlink()
    monkeypatch.setattr(Path, "write_bytes", full)
    assert new_run() == ["trace", "compile"]
    assert list(home.iterdir()) == []


@posix
def test_a_folder_is_private_or_unused(home):
    store.write("key", b"code")
    assert home.stat().st_mode & 0o077 == 0 and store.read("key") == b"code"
    home.chmod(0o777)
    assert store.read("key") is None


def test_the_entries_longest_unused_make_room(home, monkeypatch):
    monkeypatch.setattr(store, "MOST_BYTES", 310_000)
    for age, key in enumerate("abc"):
        store.write(key, bytes(10**5))
        os.utime(home / f"{key}.kernel", (age, age))
    (home / "notes.txt").touch()
    store.read("a")
    store.write("d", bytes(10**5))
    assert sorted(path.stem for path in home.iterdir()) == ["a", "c", "d", "notes"]


def test_runs_at_the_same_time_read_only_whole_entries(home, monkeypatch):
    monkeypatch.setattr(store, "MOST_BYTES", 4 * store.LEAST_BYTES)

    def work(k):
        store.write(key := str(k % 5), key.encode() * 50_000)
        return store.read(key) in (None, key.encode() * 50_000)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(100)))


def test_a_change_of_source_traces_again_and_one_of_compiler_compiles_again(new_run, monkeypatch):
    new_run()
    monkeypatch.setattr(keys, "_source", lambda: "another release")
    assert [new_run(), new_run()] == [["trace"], []]
    changes = [
        lambda: monkeypatch.setattr(keys.jaxlib, "__version__", "9"),
        lambda: monkeypatch.setattr(keys, "__cpu_features__", {}),
        lambda: monkeypatch.setenv("XLA_FLAGS", os.environ.get("XLA_FLAGS", "") + " "),
        lambda: monkeypatch.setitem(options.USUAL, "xla_cpu_prefer_vector_width", 128),
    ]
    for change in changes:
        change()
        assert new_run() == ["trace", "compile"]


def test_every_source_file_is_in_the_key_and_an_edit_under_a_run_stops_recall(
    new_run, tmp_path, monkeypatch
):
    (module := tmp_path / "source" / "inner" / "module.py").parent.mkdir(parents=True)
    monkeypatch.setattr(keys, "PACKAGE", tmp_path / "source")
    digests = set()
    for text in ("x = 1", "x = 2"):
        module.write_text(text)
        monkeypatch.setattr(keys, "_AS_IMPORTED", list(keys._source_files()))
        digests.add(keys._source.__wrapped__())
    assert len(digests) == 2
    monkeypatch.setattr(keys, "_source", lambda: "as imported")
    new_run()
    module.write_text("x = 33")
    assert new_run() == ["trace"]


def test_a_users_own_code_is_traced_in_every_run(new_run):
    class OU(jg.OU):
        __module__, __qualname__ = jg.OU.__module__, "OU"

        def slice(self, p, t0, t1):
            return super().slice(p, t0, t1 * stretch)

    new_run()
    stretch, later = 1.5, (1 - np.exp(-1.5), (1 - np.exp(-3)) / 4)
    assert new_run(lambda: step(OU()), later) == ["trace", "compile"]
    assert new_run(lambda: step(OU()), later) == ["trace"]
    stretch = 2.0
    assert new_run(lambda: step(OU()), (1 - np.exp(-2), (1 - np.exp(-4)) / 4))


def test_a_built_in_model_that_is_patched_is_a_users_own(new_run, monkeypatch):
    new_run()
    usual = jg.OU.slice
    monkeypatch.setattr(jg.OU, "slice", lambda self, p, t0, t1: usual(self, p, t0, 2 * t1))
    assert new_run(step, (1 - np.exp(-2), (1 - np.exp(-4)) / 4))


def test_options_that_a_slice_reads_have_kernels_of_their_own():
    values = {"rate": 1.0, "age_offset": 0.1, "deviation_sd": 1.0}
    in_years = jg.GrowthSDE().transition(values, 0.5, 1.0, 1.0)
    assert in_years[0] == pytest.approx((0.6 / 1.1) ** 0.6)
    assert jg.GrowthSDE(time_scale=730.5).transition(values, 0.25, 0.5, 1.0) == in_years

    class Stretched(jg.OU):
        by: dict

        def slice(self, p, t0, t1):
            return super().slice(p, t0, t1 * self.by["time"])

    means = [step(Stretched({"time": x}))[0] for x in (1, 2)]
    assert means == pytest.approx(1 - np.exp([-1, -2]))


@computing("cpu")
def test_a_kernel_takes_what_jit_takes(home):
    def affine(x, *, slope, unused=None):
        return {"y": jnp.where(x > 0, slope * x, jax.pure_callback(np.cos, x, x)), "none": None}

    compiled, x = kernel(affine), np.array([[0.0, 1.0], [2.0, 0.0]]).T
    found = compiled(x, slope=3, unused=np.ones(4))
    assert found["y"].tolist() == [[1, 6], [3, 1]] and found["none"] is None
    assert list(home.iterdir()) == []  # a callback's address would mean nothing to another run
    assert jax.grad(kernel(jnp.square))(3.0) == 6
    assert kernel(jnp.multiply)(np.float32(2), 2.0).dtype == np.float32


@computing("cpu")
def test_a_large_constant_is_stored_with_its_program(new_run):
    table = np.arange(1000.0)
    look_up = partial(kernel(lambda k: jnp.asarray(table)[k]), 999)
    assert [new_run(look_up, 999), new_run(look_up, 999)] == [["trace", "compile"], ["trace"]]
    table = -table
    assert new_run(look_up, -999) == ["trace", "compile"]


def test_the_nesting_of_results_is_plain_data_that_names_only_our_records():
    class Theirs(NamedTuple):
        x: int

    tree = jax.tree.structure([Integral(1, 2, None, (3,)), {"a": State(1, 2, 3, (4, 5))}])
    assert tree_of(outline(tree)) == tree
    for foreign in (Theirs(1), {1: 2}):
        with pytest.raises(keys.ForeignCode):
            outline(jax.tree.structure(foreign))
    for name in ("os:getcwd", "jaxgrowth.files:Path", "jaxgrowth.files:unused_name"):
        with pytest.raises(keys.ForeignCode):
            tree_of([name, "array"])


@pytest.mark.skipif(not kernels.n_maps(), reason="this system has no limit on memory maps")
@computing("cpu")
def test_a_long_run_frees_its_memory_maps(home, monkeypatch):
    shifted, counts = kernel(lambda x: x + 1), []
    monkeypatch.setattr(kernels, "FEW_PROGRAMS", 4)
    monkeypatch.setattr(kernels, "MOST_MAPS", 0)
    monkeypatch.setattr(kernels, "_loads", count())
    for size in range(1, 10):
        assert shifted(np.zeros(size)).tolist() == [1] * size
        counts.append((len(kernels._loaded), len(jax.devices("cpu")[0].client.live_executables())))
    held, alive = np.array(counts).T
    assert held.max() == 4 and np.ptp((alive - held)[4:]) == 0 and alive[4] < alive[3]


RUN = """
import os, sys, numpy as np
from jaxgrowth.engine.compiling import kernels
from jaxgrowth.engine.runtime import computing, kernel, side_by_side, spread
from jaxgrowth.inference.bayes.sampler.variational import _loss

for os.environ["JAXGROWTH_CACHE"] in sys.argv[1:]:
    kernels._loaded.clear()
    with computing("cpu"):
        print(kernel(_loss)((np.zeros(2), np.zeros((2, 2))), np.ones(2), np.ones(2)))
"""


def test_another_process_runs_a_kernel_that_calls_lapack(home, tmp_path):
    """The second folder must not be filled from JAX's own cache, which the first might fill."""
    env = {
        "JAX_LOG_COMPILES": "1",
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    for names, traces in (("ab", True), ("b", False)):
        command = [sys.executable, "-c", RUN, *(str(tmp_path / name) for name in names)]
        done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
        assert done.stdout == "-4.0\n" * len(names), done.stderr
        assert ("Finished tracing" in done.stderr) == traces


INTERRUPTED = """
import signal, threading, time, jaxgrowth as jg
from jaxgrowth.engine.compiling import programs

def interrupt_then_compile(*arguments, compile=programs._compile):
    time.sleep(0.2)  # as a user's Ctrl-C would, it comes once the main thread is waiting
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    return compile(*arguments)

signal.signal(signal.SIGINT, signal.default_int_handler)
programs._compile = interrupt_then_compile
jg.OU().transition({"alpha": 2.0, "beta": 1.0, "log_sigma": 0.0}, 0.0, 0.5, 0.0)
"""


@posix
def test_an_interrupted_run_exits_only_when_the_compiler_has_finished(home):
    done = subprocess.run([sys.executable, "-c", INTERRUPTED], capture_output=True, text=True)
    assert done.returncode == -signal.SIGINT and done.stderr.endswith("KeyboardInterrupt\n")
    assert len(list(home.iterdir())) == 1


def test_little_work_is_hurried_on_every_thread_and_other_work_is_not():
    def level(*_):
        return options.for_cpu(()).get("xla_backend_optimization_level")

    def levels(n_visits, n_nonlinear):
        options.haste.set("none")
        with options.done_once(n_visits, n_nonlinear):
            found = {level(), *spread(level, range(3)), *side_by_side(level, level)}
        return found, level()

    cases = [(4000, 0), (40_000, 0), (4000, 1), (4000, 2)]
    found = [copy_context().run(levels, *case) for case in cases]
    assert found == [({0}, None), ({None}, None), ({1}, None), ({None}, None)]


def test_a_commands_fit_hurries_only_the_check_with_a_longer_memory():
    def level(n_visits, memory, n_nonlinear):
        options.haste.set("none")
        with options.fitted_once(n_visits):
            chosen = options.for_cpu((SimpleNamespace(memory=memory, n_nonlinear=n_nonlinear),))
        return chosen.get("xla_backend_optimization_level")

    cases = [(4000, 2, 0), (4000, 1, 0), (4000, 0, 0), (4000, 2, 1), (40_000, 2, 0)]
    assert [copy_context().run(level, *case) for case in cases] == [0, None, None, None, None]


@computing("cpu")
def test_a_sequel_is_compiled_beside_its_kernel_and_only_once(home):
    traced, both = [], threading.Barrier(2, timeout=300)

    def total(x):
        traced.append(len(x))
        both.wait()
        return x.sum()

    compiled = kernel(total, lambda x: (np.ones(2),) if len(x) == 1 else None)
    assert [compiled(np.ones(size)) for size in (1, 2, 1)] == [1, 2, 1]
    assert sorted(traced) == [1, 2]

"""The GPU against the same machine's CPU, for speed and agreement.

usage: python -m benchmarks.gpu [fit] [growth] [joint] [clusters] [million] [study] [streams] [nuts]

It runs from a checkout that is not installed. Times are warm, except for work that takes over 25
seconds, which runs once.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxgrowth as jg
from benchmarks import bench_clusters, bench_growth, bench_study
from benchmarks.common import COLUMNS, once, paper_cohort, paper_model
from benchmarks.peers import joint_exact
from jaxgrowth.engine.runtime import find_devices, n_cores

LONG = 25


def beside(name: str, work: Callable[[str], Any], differ: Callable[[Any, Any], str]) -> None:
    """Run `work` on each device, and print a line of the table."""
    results: dict[str, Any] = {}

    def run(device: str) -> None:
        results[device] = work(device)

    def first_and_warm(device: str) -> tuple[float, float]:
        first = once(partial(run, device))
        return first, once(partial(run, device)) if first < LONG else first

    (cold, gpu), (_, cpu) = first_and_warm("gpu"), first_and_warm("cpu")
    agreement = differ(results["gpu"], results["cpu"])
    print(
        f"| {name} | {gpu:.2f} s | {cold:.1f} s | {cpu:.2f} s | {cpu / gpu:.1f} | {agreement} |",
        flush=True,
    )


def relative(a: Any, b: Any) -> str:
    return f"{np.nanmax(np.abs(np.asarray(a) / np.asarray(b) - 1)):.0e}"


def fits_differ(a: jg.Fit, b: jg.Fit) -> str:
    moved = ((a.params - b.params) / b.se).abs().max()
    return f"estimates {moved:.0e} errors, errors {relative(a.se, b.se)} of themselves"


def cohort_of(n_children: int) -> jg.Cohort:
    return jg.read_cohort(paper_cohort(n_children), **COLUMNS)


def fits(name: str, model: Any, cohort: jg.Cohort) -> None:
    def work(device: str) -> jg.Fit:
        return jg.fit(model, cohort, device=device)

    beside(f"{name}, {cohort.n_children:,} children", work, fits_differ)


def fit(sizes: Sequence[int] = (460, 4600, 46_000)) -> None:
    for n in sizes:
        fits("Cubic SDE", paper_model(), cohort_of(n))


def growth(sizes: Sequence[int] = (460, 4600, 46_000)) -> None:
    for n in sizes:
        frame = bench_growth.growth_exact.simulate(n, 1, bench_growth.TRUTH)
        fits("GrowthSDE", jg.GrowthSDE(), jg.read_cohort(frame, **bench_growth.OPTIONS))


def joint(sizes: Sequence[int] = (460, 46_000)) -> None:
    for n in sizes:
        frame = joint_exact.simulate(n, 1, joint_exact.Truth())
        cohort = jg.read_cohort(frame, **COLUMNS | {"outcome": ["zlen", "zwfl"]})
        fits("JointSDE", jg.JointSDE(), cohort)


def clusters(n_children: int = 46_000) -> None:
    cohort = jg.read_cohort(bench_clusters.in_villages(n_children), **COLUMNS, cluster="village")
    for name, model in bench_clusters.MODELS.items():
        fits(f"{name} with villages", model, cohort)


def million() -> None:
    fit([1_000_000])
    growth([1_000_000])


def study(replicates: int = 1000) -> None:
    def work(scenario: tuple, device: str) -> Any:
        return jg.study(scenario, replicates=replicates, progress=False, device=device).replicates

    def differ(a: Any, b: Any) -> str:
        return f"estimates {((a['estimate'] - b['estimate']) / b['se']).abs().max():.0e} errors"

    for name in bench_study.MODELS:
        title = f"{name}, a study of {replicates:,} replicates of 200 children"
        beside(title, partial(work, bench_study.scenario(name, 200)), differ)


def streams() -> None:
    fitted = jg.fit(paper_model(), cohort_of(46_000), device="cpu")
    beside(
        "Streams, 46,000 children",
        lambda device: jg.streams(fitted, by="site", device=device),
        lambda a, b: f"z {np.nanmax(np.abs(a['z'] - b['z'])):.0e}",
    )


def nuts() -> None:
    cohort = cohort_of(4600)

    def work(device: str) -> Any:
        options = {"draws": 100, "warmup": 50, "chains": 2, "progress": False, "device": device}
        return jg.sample(paper_model(), cohort, **options).summary()

    def differ(a: Any, b: Any) -> str:
        return f"means within {((a['mean'] - b['mean']) / b['sd']).abs().max():.2f} SD"

    beside("NUTS, 4,600 children, 2 chains of 100", work, differ)


def main() -> None:
    suite = {f.__name__: f for f in (fit, growth, joint, clusters, million, study, streams, nuts)}
    print(f"{find_devices('gpu')[0].device_kind}, {n_cores()} CPU cores, jax {jax.__version__}\n")
    print("| Work | GPU | GPU, first run | CPU | Ratio | Largest difference |")
    print("|---" * 6 + "|")
    for name in sys.argv[1:] or suite:
        suite[name]()


if __name__ == "__main__":
    main()

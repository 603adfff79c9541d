"""The GPU against the same machine's CPU, for speed and agreement, in under 8 minutes.

usage: python -m benchmarks.gpu [fit] [million] [study] [streams] [nuts]

It runs from a checkout that is not installed. Times are warm, except for work that takes over 25
seconds, which runs once.
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxgrowth as jg
from benchmarks.common import COLUMNS, once, paper_cohort, paper_model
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
    return f"estimates {relative(a.params, b.params)}, errors {relative(a.se, b.se)}"


def cohort_of(n_children: int) -> jg.Cohort:
    return jg.read_cohort(paper_cohort(n_children), **COLUMNS)


def fit(sizes: tuple[int, ...] = (460, 4600, 46_000)) -> None:
    for n in sizes:
        work = partial(lambda cohort, d: jg.fit(paper_model(), cohort, device=d), cohort_of(n))
        beside(f"Cubic SDE, {n:,} children", work, fits_differ)


def million() -> None:
    fit((1_000_000,))


def study() -> None:
    design = replace(jg.datasets.TWO_SITE_DESIGN, n_children=200)
    scenario = (jg.datasets.TWO_SITE_MODEL, design, jg.datasets.TWO_SITE_PARAMS)
    beside(
        "Study, 200 replicates of 200 children",
        lambda device: jg.study(scenario, replicates=200, progress=False, device=device),
        lambda a, b: "estimates " + relative(a.replicates["estimate"], b.replicates["estimate"]),
    )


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
    suite = {f.__name__: f for f in (fit, million, study, streams, nuts)}
    print(f"{find_devices('gpu')[0].device_kind}, {n_cores()} CPU cores, jax {jax.__version__}\n")
    print("| Work | GPU | GPU, first run | CPU | Ratio | Largest difference |")
    print("|---" * 6 + "|")
    for name in sys.argv[1:] or suite:
        suite[name]()


if __name__ == "__main__":
    main()

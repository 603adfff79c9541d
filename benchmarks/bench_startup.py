"""What it costs to start."""

import sys

from benchmarks.common import process, row


def run() -> list[dict]:
    def seconds(code: str) -> float:
        return min(process([sys.executable, "-c", code]).seconds for _ in range(5))

    theirs = seconds("import jax, pandas")
    ready = seconds("from jaxgrowth import PolynomialSDE, fit, read_cohort")
    return [
        row("import jaxgrowth", "import jax, pandas", theirs, seconds("import jaxgrowth"), 1 / 1.3),
        row("The same, with what a fit needs", "import jax, pandas", theirs, ready, 1 / 1.3),
    ]

"""What a user waits for: whole processes on CONTENT, beside the import of JAX and pandas.

A first run has an empty cache of kernels. Python's bytecode is cached, as after a pip install.
"""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks.common import COLUMNS, SHARED, process, row

UNIT = "import jax, pandas"
CONTENT = SHARED / "data" / "content.csv"
FIT = ["-m", "jaxgrowth", "fit", CONTENT]
FIT += [f"--{name.replace('_', '-')}={value}" for name, value in COLUMNS.items()]
SCRIPT = f"""
import jaxgrowth as jg
assert jg.fit(jg.GrowthSDE(), jg.read_cohort({str(CONTENT)!r}, **{COLUMNS!r})).converged
"""


def run() -> list[dict]:
    if not CONTENT.exists():
        raise SystemExit(f"{CONTENT} is missing. Set JAXGROWTH_SHARED to the folder that has it.")
    with tempfile.TemporaryDirectory() as folder:
        env = {k: v for k, v in os.environ.items() if not k.startswith(("JAX", "PYTHONDONT"))}
        env["PYTHONPYCACHEPREFIX"] = str(Path(folder, "bytecode"))

        def seconds(arguments: list, cache: str) -> float:
            own = env | {"JAXGROWTH_CACHE": str(Path(folder, cache))}
            return process([sys.executable, *arguments], own).seconds

        def first(arguments: list, repeats: int) -> float:
            return min(seconds(arguments, tempfile.mkdtemp(dir=folder)) for _ in range(repeats))

        def again(arguments: list) -> float:
            return min(seconds(arguments, "kept") for _ in range(6))

        report = [*FIT, "--report", Path(folder, "report.html")]
        times = {
            "import jaxgrowth": (again(["-c", "import jaxgrowth"]), 1.3),
            "`jaxgrowth fit`, again": (again(FIT), 1.4),
            "A script that fits, again": (again(["-c", SCRIPT]), 1.5),
            "With `--report`, again": (again(report), 3),
            "With `--report`, the first time": (first(report, 3), 5.5),
            "With `--search`, the first time": (first([*FIT, "--search"], 1), 12),
        }
        unit = again(["-c", UNIT])
    return [
        row(work, UNIT, unit, ours, 1 / most, f"{ours / unit:.2f} times the import; at most {most}")
        for work, (ours, most) in times.items()
    ]

"""The cubic SDE beside TMB on two threads, standard errors included. TMB's C++ compile is not
counted; our compile is, in the row for a whole process."""

import os
import sys
import tempfile
from pathlib import Path

import jaxgrowth as jg
from benchmarks.common import (
    COLUMNS,
    best_of,
    paper_cohort,
    paper_model,
    process,
    r_command,
    row,
    rscript,
)

ONE_FIT = """
import sys
import jaxgrowth as jg
from benchmarks.common import COLUMNS, paper_model
assert jg.fit(paper_model(), jg.read_cohort(sys.argv[1], **COLUMNS)).se.notna().all()
"""


def warm(n_children: int, repeats: int, **changes: object) -> float:
    """From a DataFrame to standard errors."""
    frame, model = paper_cohort(n_children), paper_model(**changes)

    def work() -> None:
        if not jg.fit(model, jg.read_cohort(frame, **COLUMNS)).se.notna().all():
            raise SystemExit(f"The fit to {n_children} children failed.")

    return best_of(work, repeats)


def run() -> list[dict]:
    ours = {460: warm(460, 9), 4600: warm(4600, 3), 46_000: warm(46_000, 2)}
    defaults = warm(460, 5, first_visit="model", measurement_error=True)
    cold = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}  # which ours obeys too
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        files = {n: Path(folder, f"{n}.csv") for n in ours}
        for n, file in files.items():
            paper_cohort(n).to_csv(file, index=False)
        tmb = min(rscript("sde_tmb.R", files[460], "log", 2)["seconds"]["fit"] for _ in range(3))
        rows.append(row("Cubic SDE, 460 children", "TMB", tmb, ours[460], 70))
        theirs = process(r_command("sde_tmb.R", files[4600], "log", 2))
        tmb = theirs.record["seconds"]["fit"]
        mine = process([sys.executable, "-c", ONE_FIT, files[4600]], cold)
        memory = f"peak {mine.megabytes:,.0f} MB, against {theirs.megabytes:,.0f}"
        rows.append(row("Cubic SDE, 4,600 children", "TMB", tmb, ours[4600], 150, memory))

        theirs = min(process(r_command("sde_tmb.R", files[460], "log", 2)) for _ in range(3))
        mine = min(process([sys.executable, "-c", ONE_FIT, files[460]], cold) for _ in range(3))
        rows.append(row("The same at 460, whole process, cold", "TMB", theirs[0], mine[0], 1))
        rows.append(
            row(
                "The same, with the start and an error",
                "ours, as above",
                ours[460],
                defaults,
                1 / 6,
            )
        )
        large = process([sys.executable, "-c", ONE_FIT, files[46_000]], cold)
        memory = f"peak {large.megabytes:,.0f} MB (limit 1,000)"
        rows.append(
            row("46,000 children", "ours at 4,600", ours[4600], ours[46_000], 1 / 11, memory)
        )
    return rows

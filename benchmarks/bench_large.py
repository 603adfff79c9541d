"""A million children, from Parquet to standard errors, beside 46,000."""

import sys
import tempfile
from pathlib import Path

from benchmarks.common import process, row

WRITE = """
import sys
from benchmarks.common import paper_cohort
paper_cohort(int(sys.argv[2])).to_parquet(sys.argv[1], index=False)
"""
FIT = """
import json, sys, time
import jaxgrowth as jg
from benchmarks.common import COLUMNS, paper_cohort, paper_model
jg.fit(paper_model(), jg.read_cohort(paper_cohort(4600), **COLUMNS))  # compiles
began = time.perf_counter()
assert jg.fit(paper_model(), jg.read_cohort(sys.argv[1], **COLUMNS)).se.notna().all()
print(json.dumps(time.perf_counter() - began))
"""


def run() -> list[dict]:
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for n_children in (46_000, 1_000_000):
            file = Path(folder, f"{n_children}.parquet")
            process([sys.executable, "-c", WRITE, file, n_children])
            results.append(process([sys.executable, "-c", FIT, file]))
    small, large = results
    memory = f"peak {large.megabytes:,.0f} MB (limit 6,000)"
    return [row("A million children", "ours at 46,000", small.record, large.record, 1 / 25, memory)]

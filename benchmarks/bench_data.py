"""Scoring simulated visits and building a cohort from them, beside `pandas.read_csv`."""

import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

import jaxgrowth as jg

VISITS_EACH = 25
TARGET = 1 / 5


def simulated_visits(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    child, visit = np.divmod(np.arange(rows), VISITS_EACH)
    frame = pd.DataFrame(
        {
            "id": child + 1,
            "site": np.where(child % 2, "SA", "TZ"),
            "sex": np.where(child % 4 < 2, "male", "female"),
            "agedays": 30 * visit + rng.integers(0, 20, rows),
            "haz": rng.normal(-1, 1, rows).round(2),
        }
    )
    who = {"sex": frame["sex"], "age": frame["agedays"], "age_unit": "days"}
    frame["weight"] = jg.who_measurement("zwei", frame["haz"], **who).round(2)
    frame["length"] = jg.who_measurement("zlen", frame["haz"], **who).round(1)
    return frame


def run(rows: int = 1_000_000) -> list[dict]:
    """Best times of three. `target` is the least acceptable `peer_seconds / seconds`."""
    ages = {"age": "agedays", "age_unit": "days"}
    raw = {"sex": "sex", "weight": "weight", "length": "length", **ages}
    supplied = {"id": "id", "outcome": "haz", **ages}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "visits.csv"
        simulated_visits(rows).to_csv(path, index=False)
        frame = pd.read_csv(path)
        shuffled = frame.sample(frac=1, random_state=0)
        works = {
            "WHO scores": lambda: jg.who_zscores(frame, **raw),
            "Cohort from a DataFrame": lambda: jg.read_cohort(frame, **supplied),
            "Cohort from shuffled rows": lambda: jg.read_cohort(shuffled, **supplied),
            "Cohort from CSV": lambda: jg.read_cohort(path, **supplied),
            "Cohort from raw CSV": lambda: jg.read_cohort(path, id="id", outcome="zwfl", **raw),
        }
        peer_seconds = min(timeit.repeat(lambda: pd.read_csv(path), number=1, repeat=3))
        return [
            {
                "work": f"{name}, {rows:,} rows",
                "peer": "pandas.read_csv",
                "peer_seconds": peer_seconds,
                "seconds": min(timeit.repeat(work, number=1, repeat=3)),
                "target": TARGET,
            }
            for name, work in works.items()
        ]

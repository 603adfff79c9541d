"""Simulate examples/visits.csv, the study that the manual follows.

usage: python -m docs.tools.visits
"""

import numpy as np
import pandas as pd

import jaxgrowth as jg
from docs.tools.pages import ROOT

MONTHS = np.array([0, 1, 2, 3, 4, 6, 8, 10, 12, 15, 18, 21, 24])
DESIGN = jg.Design(
    200,
    MONTHS * 30.4375,
    "days",
    groups={"site": ["Hill", "Lake"], "sex": ["F", "M"]},
    jitter=6,
    whole_days=True,
    missed=0.05,
)
MODEL = jg.GrowthSDE(mean="1", measurement_error="robust")
SHARED = {"mean": 0, "age_offset": 0.08, "outlier_share": 0.01, "outlier_sd": 1.5}
SHARED |= {"measurement_power": -0.2, "sd(level)": 0.5, "deviation_sd": 0.85, "sd(start)": 0.9}


def visits() -> pd.DataFrame:
    first = jg.simulate(MODEL, DESIGN, SHARED | {"rate": 0.35, "measurement_sd": 0.22}, seed=1)
    table, same_visits = first.to_frame(), jg.Design.like(first, first_visits=False)
    second = jg.simulate(MODEL, same_visits, SHARED | {"rate": 0.9, "measurement_sd": 0.3}, seed=2)

    years, lake = table["age"] / 365.25, table["site"] == "Lake"
    faltering = -np.expm1(-1.2 * years)
    zlen = table["z"] - 0.6 - (0.8 + 0.6 * lake) * faltering
    zwfl = second.values - 0.2 - (0.5 + 0.3 * lake) * faltering
    child = {"sex": table["sex"].astype(str), "age": table["age"], "age_unit": "days"}
    length = jg.who_measurement("zlen", zlen, **child)
    weight = jg.who_measurement("zwfl", zwfl, length=np.maximum(length, 45), **child)
    columns = {"subjid": table["id"], "site": table["site"], "sex": table["sex"]}
    columns |= {"agedays": table["age"], "lencm": length.round(1), "wtkg": weight.round(2)}
    return pd.DataFrame(columns)


def with_mistakes(table: pd.DataFrame) -> pd.DataFrame:
    """A misread length, a slipped decimal point, two empty cells and a row entered twice."""
    table.loc[5, "lencm"] = round(table.loc[5, "lencm"] + 5, 1)
    table.loc[300, "lencm"] = round(table.loc[300, "lencm"] / 10, 2)
    table.loc[[700, 1500], "lencm"] = np.nan
    return pd.concat([table, table.loc[[1000]]]).sort_index()


if __name__ == "__main__":
    with_mistakes(visits()).to_csv(ROOT / "examples" / "visits.csv", index=False)

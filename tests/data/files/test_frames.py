from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

import jaxgrowth as jg
from tests.data.helpers import DATED, WEIGHT


def in_file(write, name):
    def save(table, folder):
        write(table, folder / name)
        return folder / name

    return save


CONTAINERS = {
    "arrow": lambda table, _: table,
    "polars": lambda table, _: pl.from_arrow(table),
    "pandas on arrow": lambda table, _: table.to_pandas(types_mapper=pd.ArrowDtype),
    "parquet": in_file(pyarrow.parquet.write_table, "v.parquet"),
    "feather": in_file(pyarrow.feather.write_feather, "v.feather"),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_types_survive(container, visits, read, tmp_path):
    columns = {
        "id": [None, *(visits["id"][1:] + 10**16).tolist()],
        "sex": visits["sex"].tolist(),
        "born": visits["born"].dt.date,
        "seen": pa.array(visits["seen"].dt.tz_localize("Asia/Dhaka")),
        "weight": [Decimal(f"{kg:.3f}") for kg in visits["weight"]],
        "income": [Decimal(f"{child}.25") for child in visits["id"]],
        "card": [Decimal(10**17 + child) for child in visits["id"]],
    }
    cohort = read(CONTAINERS[container](pa.table(columns), tmp_path), **WEIGHT, **DATED)
    assert cohort.ids.tolist() == [10**16 + child for child in range(1, 13)]
    np.testing.assert_allclose(cohort.values, visits["z"][1:], atol=0.002)
    assert cohort.visits["income"].dtype == float
    assert cohort.visits["card"].tolist() == (visits["id"][1:] + 10**17).tolist()


def test_polars_categories_and_scores(visits, read):
    frame = pl.from_pandas(visits).with_columns(
        pl.col("site").cast(pl.Categorical), arm=pl.col("sex").cast(pl.Enum(["male", "female"]))
    )
    cohort = read(frame)
    assert list(cohort.visits["site"].cat.categories) == ["Lima", "São Paulo"]
    assert list(cohort.visits["arm"].cat.categories) == ["male", "female"]
    scores = jg.who_zscores(frame, sex="sex", age="agedays", age_unit="days", weight="weight")
    np.testing.assert_allclose(scores["zwei"], visits["z"], atol=0.002)
    with pytest.raises(jg.JaxgrowthError, match="collect"):
        read(frame.lazy())


def test_an_integer_that_is_missing_in_r_is_missing():
    parity = np.array([2, -(2**31)], np.int32)
    frame = pd.DataFrame({"id": [1, 2], "days": 30, "z": 0.5, "parity": parity})
    cohort = jg.read_cohort(frame, id="id", age="days", age_unit="days", outcome="z")
    assert cohort.column("parity").isna().tolist() == [False, True]
    assert frame["parity"].dtype == "int32"

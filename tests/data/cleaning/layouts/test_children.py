import pandas as pd
import pyreadstat
import pytest

import jaxgrowth as jg
from tests.data.helpers import DATED, WEIGHT


def test_a_child_level_file_is_joined(visits, read, assert_clean, tmp_path):
    children = visits[["id", "sex", "born", "site"]].drop_duplicates()[::-1]
    path = tmp_path / "children.csv"
    children.rename(columns=str.upper).to_csv(path, index=False, sep=";")
    bare = visits.drop(columns=["sex", "born"])
    cohort = read(bare, children=path, **WEIGHT, **DATED)
    assert_clean(cohort, 0.002)
    assert cohort.sources == (path.resolve(),)
    for wrong, message in [
        (pd.concat([children, children.assign(sex="?")]), "one row a child"),
        (children.assign(id=children["id"] + 100), "No id in the child-level table"),
        (children.assign(site="Lima"), "disagrees with row 0"),
    ]:
        with pytest.raises(jg.DataError, match=message):
            read(bare, children=wrong)


@pytest.mark.parametrize("in_visits", [False, True])
def test_the_labels_of_a_child_level_file_come_with_it(
    in_visits, visits, read, assert_clean, tmp_path
):
    children = visits[["id", "sex"]].drop_duplicates()
    children["sex"], children["arm"] = (children["sex"] == "male") * 1, children["id"] % 2
    labels = {"sex": {0: "Female", 1: "Male"}, "arm": {0: "placebo", 1: "active"}}
    pyreadstat.write_dta(children, path := str(tmp_path / "c.dta"), variable_value_labels=labels)
    cohort = read(visits if in_visits else visits.drop(columns="sex"), children=path, **WEIGHT)
    assert_clean(cohort, 0.002)
    assert list(cohort.visits["arm"].cat.categories) == ["placebo", "active"]

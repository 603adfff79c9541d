"""Reading the column of clusters."""

import pandas as pd
import pytest

import jaxgrowth as jg
from jaxgrowth.errors import DataError

ROLES = {"id": "child", "age": "day", "age_unit": "days", "outcome": "zlen"}


def visits(villages):
    count = len(villages) // 2
    child = [k for k in range(count) for _ in range(2)]
    return pd.DataFrame({"child": child, "day": [300, 30] * count, "zlen": 0.5, "Place": villages})


def test_labels_survive_a_file_and_gaps_are_filled_or_reported(tmp_path):
    path = tmp_path / "visits.csv"
    visits(["1.1", "1.1", "1.10", None, None, None, " 1.1", "1.1"]).to_csv(path, index=False)
    cohort = jg.read_cohort(path, **ROLES, cluster="place")
    assert (cohort.cluster, cohort.n_clusters) == ("Place", 2)
    assert list(cohort.cluster_ids[cohort.cluster_codes]) == ["1.1", "1.10", "1.1"]
    assert cohort.visits["Place"].notna().all()
    assert list(cohort.audit["reason"]) == ["missing cluster"] * 2
    assert cohort.select_children(cohort.cluster_codes == 1).n_clusters == 1


def test_a_child_in_two_clusters_is_refused_or_kept_in_the_first():
    frame = visits(["a", "a", "a", "b"])
    with pytest.raises(DataError, match="Child 1 is in more than one Place"):
        jg.read_cohort(frame, **ROLES, cluster="Place")
    cohort = jg.read_cohort(frame, **ROLES, cluster="Place", trust_values=True)
    assert list(cohort.visits["Place"]) == ["a", "a", "b", "b"]
    assert list(cohort.audit["row"]) == [2]


@pytest.mark.parametrize(("name", "message"), [("child", "also the id"), ("plaice", "Place")])
def test_a_wrong_column_is_refused(name, message):
    with pytest.raises(DataError, match=message):
        jg.read_cohort(visits(["a", "a", "b", "b"]), **ROLES, cluster=name)


def test_without_clusters_each_child_is_its_own_unit():
    cohort = jg.read_cohort(visits(["a"] * 4), **ROLES)
    assert cohort.cluster is None
    assert list(cohort.cluster_codes) == [0, 1]

import pandas as pd
import pytest

import jaxgrowth as jg


def rows(check, kind):
    return check.findings.query("check == @kind")["row"].tolist()


def test_a_clean_cohort_has_no_findings(visits, read):
    check = jg.check_cohort(read(visits))
    assert check.findings.empty
    assert check.schedule["visits"].sum() == check.counts["rows"] == 72
    assert check.spread.loc["visits a child", "median"] == 6


def test_planted_faults_are_found(visits, read):
    visits.loc[2, "length"] = visits.loc[1, "length"] - 3
    visits.loc[11, "z"] = -6.5
    visits.loc[[19, 20], "z"] = None
    check = jg.check_cohort(read(pd.concat([visits, visits.loc[[30]]]), id=["site", "id"]))
    expected = {"shrinking": [2], "jump": [11], "flagged": [11], "gap": [21], "duplicate": [72]}
    assert {kind: rows(check, kind) for kind in expected} == expected
    assert "Read 73 rows: 70 used, 0 merged, 3 dropped" in str(check)
    assert "row 2 (child São Paulo/1" in str(check)


def test_a_jump_in_a_raw_measurement(visits, read):
    many = pd.concat(visits.assign(id=visits["id"] + 20 * copy) for copy in range(5))
    many.iloc[5, many.columns.get_loc("weight")] += 12
    assert rows(jg.check_cohort(read(many, outcome="weight")), "jump") == [5]


@pytest.mark.parametrize("outcome", ["z", "weight"])
def test_one_visit_a_child_and_no_lengths(outcome, visits, read):
    check = jg.check_cohort(read(visits[1::6].drop(columns="length"), outcome=outcome))
    assert check.counts["children_with_one_visit"] == 12
    assert "not checked" in str(check)

import numpy as np
import pandas as pd
import pytest

import jaxgrowth as jg
from tests.data.helpers import DATED, WEIGHT, accounted, reasons, refused


@pytest.mark.parametrize("own_row", [False, True])
def test_details_on_the_first_row_only(own_row, visits, read, assert_clean, tmp_path):
    details, first = ["sex", "born", "site"], ~visits["id"].duplicated()
    redcap = visits.assign(**visits[details].where(first & (not own_row)))
    if own_row:
        redcap = pd.concat([visits.loc[first, ["id", *details]], redcap])
    redcap.sample(frac=1, random_state=0).to_csv(tmp_path / "v.csv", index=False)
    cohort = read(tmp_path / "v.csv", **WEIGHT, **DATED)
    assert_clean(cohort, 0.002)
    assert cohort.visits["site"].tolist() == visits["site"].tolist()
    assert accounted(cohort) == list(range(2, len(redcap) + 2))


def test_what_was_measured_at_one_later_visit_is_not_copied(visits, read):
    visits["haemoglobin"] = np.where(visits.index % 6 == 2, 11.5, np.nan)
    assert read(visits).visits["haemoglobin"].count() == 12
    with_weight = read(visits.assign(weight=visits["weight"][::6]), **WEIGHT)
    assert with_weight.n_visits == 12


@pytest.mark.parametrize(
    ("name", "slip"), [("sex", "F"), ("born", pd.Timestamp("2018-03-20")), ("weeks", 31)]
)
def test_a_slip_is_settled_by_the_childs_other_rows(name, slip, visits, read, assert_clean):
    visits["weeks"] = 40
    visits.loc[0, name] = slip
    cohort = read(visits, **WEIGHT, **DATED, gestational_age="weeks")
    assert_clean(cohort, 0.002)
    assert reasons(cohort) == {0: f"{name} was set to that of the child's other rows"}
    assert cohort.visits[name][:6].nunique() == 1


def test_sex_is_settled_for_a_supplied_outcome_and_for_scores_alone(visits, read):
    visits.loc[2, "sex"] = "female"
    assert read(visits).visits["sex"][2] == "male"
    by_age = {"sex": "sex", "age": "agedays", "age_unit": "days", "weight": "weight"}
    scores = jg.who_zscores(visits, **by_age, id="id")
    np.testing.assert_allclose(scores["zwei"], visits["z"], atol=0.002)


def test_an_even_split_is_not_guessed(visits, read):
    visits.loc[:2, "sex"] = "female"
    cohort = read(visits, **WEIGHT)
    assert reasons(cohort) == dict.fromkeys(range(6), "the child's rows are evenly split on sex")
    assert cohort.n_children == 11
    assert read(visits).visits["sex"].tolist() == visits["sex"].tolist()


def test_a_detail_that_shows_two_children_is_refused(visits, read):
    with refused("more than one site, each with its own born.*--id site --id id"):
        read(visits.assign(id=visits["id"].replace(2, 1)), **DATED)
    with refused("'sex' changes within 4 children"):
        read(
            visits.assign(
                id=visits["id"] % 4 // 2 + visits["id"] // 7 * 2,
                site="a",
                agedays=visits["agedays"] + visits["id"] / 16,
            ),
            **WEIGHT,
        )

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import jaxgrowth as jg
from jaxgrowth.data.cleaning.layouts.measures import JOINED
from tests.data.helpers import accounted, reasons, refused

BOTH = {"sex": "sex", "weight": "weight", "length": "length"}
BY_AGE = {"age": "agedays", "age_unit": "days"}
LONG = {"measure": "param", "value": "value"}


@pytest.fixture
def long(visits):
    stacked = visits.melt(["id", "sex", "agedays"], ["weight", "length"], "param")
    return stacked.assign(unit=stacked["param"].map({"weight": "kg", "length": "cm"}))


@pytest.mark.parametrize("outcome", ["zwfl", "zlen", "zwei", "length"])
def test_one_row_a_measure(outcome, long, visits, read, tmp_path):
    long.sample(frac=1, random_state=0).to_csv(path := tmp_path / "long.csv", index=False)
    cohort = read(path, outcome=outcome, **BOTH, **LONG)
    np.testing.assert_array_equal(cohort.values, read(visits, outcome=outcome, **BOTH).values)
    assert cohort.visits["weight"].tolist() == visits["weight"].tolist()
    assert accounted(cohort) == list(range(2, 146))
    assert set(cohort.audit["reason"]) == {JOINED}


def test_other_measures_are_accounted_for_and_mixed_ones_refused(long, visits, read):
    cohort = read(long, outcome="WEIGHT", **LONG)
    assert cohort.values.tolist() == visits["weight"].tolist()
    assert reasons(cohort) == dict.fromkeys(range(72, 144), "holds another measure")
    with refused("Did you mean 'weight'"):
        read(long, outcome="wieght", **LONG)
    long.loc[72:, "agedays"] += 1
    for options in ({"outcome": "value"}, {"outcome": "zwei", "weight": "value"}):
        with refused("mixes the measures in 'param'.*--measure param"):
            read(long, **options)


def test_measures_by_code_or_label_with_missing_codes(long, read, tmp_path):
    long["param"] = (long["param"] == "length") + 1
    long.loc[3, "value"] = 999
    labels = {"param": {1: "Weight", 2: "Length"}}
    pyreadstat.write_dta(long, path := str(tmp_path / "v.dta"), variable_value_labels=labels)
    for name, missing in [("Weight", {"value": 999}), ("1", 999), ("Weight", "Weight=999")]:
        assert read(path, outcome=name, missing=missing, **LONG).n_visits == 71


@pytest.fixture
def separate(visits):
    visits["position"] = np.where(visits.index % 2, "l", "h")
    weighed = visits.drop(columns=["length", "position"]).assign(form="scale")
    return pd.concat(
        [weighed, visits.drop(columns="weight").assign(form="board")], ignore_index=True
    )


def test_weight_and_length_on_separate_rows(separate, visits, read):
    options = BOTH | {"position": "position"}
    cohort = read(separate, outcome="zwfl", **options)
    np.testing.assert_array_equal(cohort.values, read(visits, outcome="zwfl", **options).values)
    assert reasons(cohort) == dict.fromkeys(range(72, 144), JOINED)

    scores = jg.who_zscores(separate, **options, **BY_AGE, id="id")
    np.testing.assert_array_equal(scores["zwfl"][:72], cohort.values)
    assert scores[["zwfl", "zlen", "zwei"]].count().tolist() == [72] * 3


@pytest.mark.parametrize(("gap", "visits_left"), [(0.4, 72), (20, 71)])
def test_two_lengths_for_one_weight(gap, visits_left, separate, read):
    again = separate.loc[[75]].assign(length=lambda d: d["length"] + gap)
    cohort = read(pd.concat([separate, again]), outcome="zwfl", **BOTH)
    assert cohort.n_visits == visits_left and accounted(cohort) == list(range(145))
    if visits_left == 72:
        assert cohort.visits["length"][3] == pytest.approx(separate["length"][75] + 0.2)
    else:
        assert reasons(cohort)[3] == "the readings of length disagree grossly"

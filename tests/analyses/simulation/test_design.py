from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxgrowth as jg

N = 20_000
OU = {"alpha": 3.0, "beta": -1.0, "log_sigma": np.log(1.5), "sd(beta)": 0.8}


def test_groups_are_exact_and_balanced_within_each_other():
    groups = {"site": {"south": 3, "north": 1}, "arm": ["usual", "new"]}
    design = jg.Design(200, [0], "days", groups=groups, covariates={"birthwt": (3.2, 0.5)})
    frame = jg.simulate(jg.OU(), design, OU).to_frame()
    assert pd.crosstab(frame["site"], frame["arm"]).to_numpy().tolist() == [[75, 75], [25, 25]]
    assert list(frame["arm"].cat.categories) == ["usual", "new"]
    assert stats.kstest(frame["birthwt"], stats.norm(3.2, 0.5).cdf).pvalue > 0.001


def test_visits_are_jittered_and_missed():
    design = jg.Design(5000, [0, 30, 60], "days", jitter=7, whole_days=True, missed=0.25)
    cohort = jg.simulate(jg.OU(), design, OU)
    assert set(cohort.ages) == {*range(8), *range(23, 38), *range(53, 68)}
    assert cohort.ages[cohort.first].max() == 7
    assert cohort.counts.mean() == pytest.approx(2.5, abs=0.03)


@pytest.mark.parametrize("visits", [2, 13])
@pytest.mark.parametrize("z", [0, -2])
def test_dropout_is_by_the_year_and_follows_the_last_z(visits, z):
    design = jg.Design(N, [0, 1], "years", dropout=0.2, dropout_ratio=1.5, start=(z, 0))
    still = {"alpha": 3, "beta": z, "log_sigma": -30, "sd(beta)": 0}
    cohort = jg.simulate(jg.OU(), design.with_visits(visits), still)
    assert cohort.n_children == N
    assert np.mean(cohort.counts == visits) == pytest.approx(0.8 ** (1.5**-z), abs=0.012)
    assert cohort.ages[cohort.last] == pytest.approx((cohort.counts - 1) / (visits - 1))


def test_a_copy_holds_no_other_column_and_lists_what_it_left_out(trial):
    model, _, params = trial
    frame = jg.simulate(*trial).to_frame().assign(weight=7.0, sex="f")
    frame.loc[[5, 6], "arm"] = None
    cohort = jg.read_cohort(frame, id="id", age="age", age_unit="months", outcome="z")
    copy = jg.simulate(model, jg.Design.like(cohort, keep=["sex"]), params)
    assert set(copy.visits) == {"id", "age", "arm", "sex", "z"}
    assert list(copy.audit["row"]) == list(cohort.visits.index[[5, 6]])
    larger = jg.simulate(model, jg.Design.like(cohort, 150), params)
    assert list(larger.ids) == list(range(1, 151))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n_children": 2.5}, "n_children is a whole number"),
        ({"n_children": 10**9}, "the limit is"),
        ({"ages": [0, 2, 1]}, "must increase"),
        ({"ages": 12}, "lists the planned visits"),
        ({"age_unit": "month"}, "Did you mean 'months'"),
        ({"jitter": 2}, "change places"),
        ({"missed": 1}, "below 1"),
        ({"dropout": np.nan}, "dropout must be a finite number"),
        ({"dropout_ratio": 2}, "Give dropout too"),
        ({"start": (0, -1)}, "SD of start"),
        ({"groups": {"arm": "ab"}}, "needs levels"),
        ({"groups": {"age": ["a", "b"]}}, "Two columns"),
        ({"covariates": {"x": lambda rng, n: [1]}}, "must give 60 values"),
        ({"groups": {}}, "no column 'arm'"),
    ],
)
def test_a_bad_design_is_refused(trial, change, message):
    with pytest.raises(jg.JaxgrowthError, match=message):
        jg.simulate(trial[0], replace(trial[1], **change), trial[2])

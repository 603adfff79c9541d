import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxgrowth as jg
from jaxgrowth.analyses.velocity.metrics import METRICS

YEAR = {"start": 0, "end": 365.25}
UNIT = {"start": 0, "end": 1}


@pytest.mark.parametrize("density", ["2", "3", "4", "5", "all"])
@pytest.mark.parametrize(
    ("name", "age", "unit", "outcome", "end"),
    [("content", "agedays", "days", "zlen", 365.25), ("smocc", "age", "years", "hgt_z", 1)],
)
def test_real_cohorts_match_lme4(shared, name, age, unit, outcome, end, density):
    cohort = jg.read_cohort(
        shared(f"data/{name}.csv"), id="id", age=age, age_unit=unit, outcome=outcome
    )
    reference = pd.read_csv(shared(f"reference/velocity_{name}.csv"))
    reference = reference[reference["density"] == density].set_index("id")
    ours = jg.velocity(cohort, start=0, end=end, density=density)
    assert ours.index.astype(int).tolist() == reference.index.tolist()
    for column in ["baseline", *METRICS]:
        assert_allclose(ours[column], reference[column], atol=1e-5, rtol=0)


def test_direct_metrics_and_derived_columns(cohort):
    ours = jg.velocity(cohort, **YEAR)
    visits = cohort.to_frame().query("agedays <= 365.25 and abs(zlen) <= 6")
    children = visits.groupby("id").filter(lambda child: len(child) >= 5).groupby("id")
    first, last = children["zlen"].first(), children["zlen"].last()
    slopes = [np.polyfit(child["agedays"] / 365.25, child["zlen"], 1)[0] for _, child in children]
    assert ours.index.equals(first.index)
    assert_allclose(ours[["baseline", "delta", "fixed_slope"]].T, [first, last - first, slopes])
    assert_allclose(ours["conditional_delta"], last - np.polyval(np.polyfit(first, last, 1), first))
    for metric in METRICS:
        assert_allclose(ours[f"{metric}_z"], ours[metric] / ours[metric].std())
    for metric, model in ours.attrs["models"].items():
        assert_allclose(ours[f"{metric}_who"] - ours[metric], model["mean_slope"])


@pytest.mark.parametrize("density", [2, 3, 4, 5, 7, 40])
def test_thinning_takes_the_nearest_unused_visit_and_ties_go_to_the_earlier(cohort_of, density):
    rng = np.random.default_rng(density)
    months = np.arange(2, 17)
    values = np.where(rng.random((60, 15)) < 0.4, np.nan, rng.normal(size=(60, 15)))
    result = jg.fit_velocity(cohort_of(months, values, "months"), start=3, end=15, density=density)
    expected = []
    for row in values:
        seen = [m for m, value in zip(months, row) if 3 <= m <= 15 and np.isfinite(value)]
        if len(seen) >= 5:
            keep = {seen[0], seen[-1]}
            for j in range(1, density - 1):
                distances = [(abs((m - 3) * (density - 1) - 12 * j), m) for m in set(seen) - keep]
                keep |= {min(distances)[1]} if distances else set()
            expected += sorted(keep)
    assert_allclose(result.series.years * 12, expected)
    assert any("use all" in note for note in result.notes) == (density > 5)


def test_the_unit_of_age_changes_nothing(cohort):
    frame = cohort.to_frame().assign(months=lambda f: f["agedays"] / 30.4375)
    monthly = jg.read_cohort(frame, id="id", age="months", age_unit="months", outcome="zlen")
    expected = jg.velocity(cohort, **YEAR, density=5)
    assert_allclose(jg.velocity(monthly, start=0, end=12, density=5), expected, atol=1e-7)


def test_children_and_visits_left_out_are_listed_with_reasons(cohort_of):
    values = np.random.default_rng(0).normal(size=(20, 6))
    values[0, 1:3] = values[1, 0] = values[2, 1] = np.nan
    values[2, 2], values[3, 2], values[4, 2] = 6.01, -7, 6
    cohort = cohort_of(np.linspace(0, 1, 6), values)
    result = jg.fit_velocity(cohort, **UNIT, baseline_by=0.1)
    few, late = "fewer than 5 visits from 0 to 1 years", "a baseline visit after 0.1 years"
    assert result.left_out["reason"].to_dict() == {0: few, 1: late, 2: few}
    assert result.children.index.tolist() == list(range(3, 20))
    assert cohort.visits.loc[result.audit["row"], "z"].tolist() == [6.01, -7]
    assert "Visits left out for being past ±6: 2." in result.children.attrs["notes"]
    assert jg.fit_velocity(cohort, **UNIT, min_visits=4).left_out.empty


def test_an_outcome_that_is_no_z_score_is_refused_rather_than_trimmed(cohort_of):
    rng, ages = np.random.default_rng(0), np.linspace(0, 1, 6)
    kilograms = 3 + rng.normal(5, 1, (30, 1)) * ages + rng.normal(0, 0.2, (30, 6))
    with pytest.raises(jg.DataError, match="z_limit=None"):
        jg.velocity(cohort_of(ages, kilograms), **UNIT)
    grams, kilograms = (
        jg.velocity(cohort_of(ages, kilograms * k), **UNIT, z_limit=None) for k in (1000, 1)
    )
    assert_allclose(grams["crs"], 1000 * kilograms["crs"], rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"end": 0}, "end must be a finite number above 0"),
        ({"start": np.nan}, "start must be"),
        ({"end": 1}, "0 of 373 qualify.*ages run from 0 to"),
        ({"density": 1}, "density is"),
        ({"density": 2.5}, "density is"),
        ({"min_visits": 1}, "min_visits"),
        ({"z_limit": 0}, "z_limit"),
        ({"baseline_by": -1}, "baseline visit after -1"),
        ({"covariance": "unstructure"}, "Did you mean 'unstructured'"),
        ({"residuals": "ar1"}, "Did you mean 'residual'"),
    ],
)
def test_bad_options_are_named(cohort, options, message):
    with pytest.raises(jg.JaxgrowthError, match=message):
        jg.velocity(cohort, **YEAR | options)


def test_rounding_is_never_standardised(cohort_of):
    ages, level = np.linspace(0, 1, 5), np.random.default_rng(0).normal(size=(20, 1))
    with pytest.raises(jg.DataError, match="changes alike"):
        jg.velocity(cohort_of(ages, level - 0.3 * ages), **UNIT)
    with pytest.raises(jg.DataError, match="same at every child's baseline"):
        jg.velocity(cohort_of(ages, level * ages), **UNIT)

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxgrowth as jg
from tests.data.helpers import reasons, refused

PUBLISHED = pd.read_csv(Path(__file__).parents[2] / "reference" / "intergrowth.csv")
MEASURES = {"weight": "zwei", "length": "zlen", "head": "zhc", "weight_for_length": "zwfl"}
BY_AGE = {"sex": "sex", "age": "days", "age_unit": "days", "gestational_age": "ga"}


@pytest.mark.parametrize("measure", MEASURES)
def test_the_published_tables_are_matched_to_their_rounding(measure):
    table = PUBLISHED[PUBLISHED["measure"] == measure]
    x, sex = (table[[name]].to_numpy() for name in ("x", "sex"))
    at = {"age": 10, "length": x} if measure == "weight_for_length" else {"age": x - 27}
    ours = jg.who_measurement(
        MEASURES[measure], np.arange(-3, 4), sex=sex, age_unit="weeks", gestational_age=27, **at
    )
    rounding = 0.005 if measure.startswith("weight") else 0.05
    excess = np.abs(ours - table.iloc[:, 3:].to_numpy()) - rounding
    # The published coefficients are rounded too, and give 4.40503 kg for one weight of 4.40.
    assert (excess < 3e-5).all() and (excess > 0).sum() == (measure == "weight")


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize(("unit", "days"), [("weeks", 7), ("days", 1)])
def test_the_inverse_returns_the_score_at_every_age(measure, unit, days):
    rng, score, role = np.random.default_rng(0), MEASURES[measure], measure.partition("_")[0]
    frame = pd.DataFrame({"sex": rng.choice(["F", "M"], 500), "days": rng.integers(0, 900, 500)})
    frame["ga"], z = rng.integers(28 * 7, 42 * 7, 500) / days, rng.uniform(-3, 4, 500)
    frame["length"] = 36 + 60 * np.sqrt(frame["days"] / 900) + 9 * (frame["ga"] * days >= 259)
    child = {"sex": frame["sex"], "age": frame["days"], "age_unit": "days"}
    born = {"gestational_age": frame["ga"], "gestational_age_unit": unit}
    frame[role] = jg.who_measurement(score, z, **child, **born, length=frame["length"])
    scores = jg.who_zscores(
        frame,
        **BY_AGE,
        gestational_age_unit=unit,
        **{role: role, "length": "length"},
        trust_values=True,
    )
    np.testing.assert_allclose(scores[score], z, atol=1e-9)


def test_each_standard_has_its_own_ages():
    def median(days, weeks=None):
        born = {"gestational_age": weeks, "gestational_age_unit": "weeks"}
        return jg.who_measurement("zlen", 0, sex="M", age=days, age_unit="days", **born)

    assert median(100, 37) == median(100, np.nan) == median(100)
    assert median(34 * 7, 30) == pytest.approx(66.8, abs=0.05)  # the table's last row
    assert median(34 * 7 + 1, 30) == median(24 * 7 + 1)
    assert median(1850, 30) == median(1780)
    assert np.isnan(median(13, 25)) and median(14, 25) > 0


@pytest.fixture
def infants():
    """Simulated, and all at the median for a birth at 30 weeks."""
    frame = pd.DataFrame(
        {"id": np.arange(60) // 3, "sex": "F", "days": [0, 90, 400] * 20, "ga": 30}
    )
    child = {"sex": "F", "age": frame["days"], "age_unit": "days", "gestational_age": 30}
    frame["length"] = jg.who_measurement("zlen", 0, **child)
    frame["weight"] = jg.who_measurement("zwfl", 0, **child, length=frame["length"])
    return frame


def cohort_of(frame, **options):
    raw = {"id": "id", "outcome": "zwfl", "weight": "weight", "length": "length"}
    return jg.read_cohort(frame, **BY_AGE | raw | options)


@pytest.mark.parametrize("stated", [30, 210, "30+0", "30w 0d"])
def test_a_preterm_cohort_keeps_its_births_and_its_own_ages(stated, infants):
    cohort = cohort_of(infants.assign(ga=stated))
    np.testing.assert_allclose(cohort.values, 0, atol=1e-9)
    assert cohort.ages.tolist() == infants["days"].tolist()
    assert "40 were scored by INTERGROWTH-21st's standards, and 20 by WHO's" in cohort.notes[-1]


def test_without_gestational_age_the_loss_of_births_is_explained(infants):
    cohort = cohort_of(infants, gestational_age=None)
    assert set(cohort.audit["reason"]) == {
        "a length under 45 cm, where WHO's weight-for-length starts"
    }
    assert (
        "pile up at 0 days: 20 of 20" in cohort.notes[-1]
        and "--gestational-age" in cohort.notes[-1]
    )


def test_rows_beyond_the_preterm_standards_have_exact_reasons(infants):
    infants["ga"] = (
        infants["id"].map({0: 25, 1: 12, 2: np.nan}).fillna(infants["ga"].mask(infants["id"] == 2))
    )
    infants.loc[9, "length"] = 34
    why = reasons(cohort_of(infants, flagged="keep"))
    assert "under 27 weeks" in why[0] and "outside 20 to 50 weeks" in why[5]
    assert "scored as born at term" in why[8] and "under 35 cm" in why[9]
    assert reasons(cohort_of(infants, outcome="zbmi"))[12] == "the preterm standards have no zbmi"


def test_a_gestational_age_that_cannot_be_used_is_refused(infants):
    with refused("no gestational age at birth in days.*--gestational-age-unit weeks"):
        cohort_of(infants, gestational_age_unit="days")
    with refused("no gestational age at birth in days or weeks"):
        cohort_of(infants.assign(ga=7))
    with refused("99 in row 0 of column 'ga'"):
        cohort_of(infants.assign(ga=infants["ga"].mask(infants["id"] == 0, 99)))
    with refused("'haz' is supplied"):
        jg.read_cohort(infants.assign(haz=0.0), id="id", outcome="haz", **BY_AGE)

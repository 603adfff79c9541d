"""The answer at one age does not depend on which other ages are asked for."""

import numpy as np
import pandas as pd
import pytest

import jaxgrowth as jg
from tests.oracles import as_cohort, simulate_ou
from tests.prediction_cases import SPLINE_LMM, Known, child, cubic_fit, lmm_fit, with_arms

COLUMNS = ["mean", "sd", "lower", "upper", "p_below"]
OU = {"alpha": 5, "beta": 0, "log_sigma": 0, "start": 0}
OU |= {"sd(beta)": 0, "sd(start)": 1, "cor(start,beta)": 0}
DECAY = np.exp(-5 / 365.25)  # in a day


def ou_with(name, size):
    model = jg.OU(inputs=name, measurement_error=False, first_visit="model")
    return Known.of(
        model, as_cohort(simulate_ou(0, 30, 25, jitter=0)), OU | {f"input:{name}": size}
    )


def daily_mean(z, first, last, drift):
    for day in range(first, last):
        z = DECAY * z + (1 - DECAY) * drift(day) / 5
    return z


@pytest.mark.parametrize("spacing", [None, 100])
@pytest.mark.parametrize("ages", [[540], [47, 100, 333, 540, 700], range(60, 541, 30)])
def test_age_as_an_input_is_read_at_regular_visits(ages, spacing):
    found = jg.forecast(ou_with("t", -3), child([10, 40], [0, 1]), ages, spacing=spacing)
    expected = daily_mean(1, 40, 540, lambda d: -3 * (d - (d - 40) % (spacing or 30)) / 365.25)
    assert found.set_index("age")["mean"][540] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("ages", "future", "ill"),
    [
        ([400], {"x": 0}, range(40, 70)),
        ([45, 200, 400], {"x": 0}, range(40, 70)),
        ([45, 200, 400], {"x": [0, 0, 0]}, range(40, 70)),
        ([45, 333, 400], {"x": [0, 1, 1]}, [*range(40, 70), *range(333, 400)]),
        ([400], [(55, 0), (333, 1)], [*range(40, 55), *range(333, 400)]),
        ([50, 350, 400], [(55, 0), (333, 1)], [*range(40, 55), *range(333, 400)]),
    ],
)
def test_future_values_hold_from_their_own_ages(ages, future, ill):
    if isinstance(future, list):
        future = pd.DataFrame(future, columns=["agedays", "x"]).assign(id="c")
    found = jg.forecast(ou_with("x", -4), child([10, 40], [0, 1], x=[0, 1]), ages, future=future)
    assert found["mean"].iloc[-1] == pytest.approx(
        daily_mean(1, 40, 400, lambda d: -4 * (d in ill))
    )


def test_only_the_next_visit_needs_no_future_values():
    known, history = ou_with("x", -4), child([40], [1], x=1)
    assert jg.forecast(known, history, 75)["mean"][0] == pytest.approx(
        daily_mean(1, 40, 75, lambda d: -4)
    )
    with pytest.raises(jg.DataError, match="needs future values of x"):
        jg.forecast(known, history, 400)


def test_the_visits_between_do_not_count_toward_any_below():
    known, history = ou_with("x", -4), child([40], [-1], x=0)
    found = jg.forecast(known, history, [200, 700], future={"x": 0}, threshold=0, any_below=True)
    first, second = found["p_below"]
    np.testing.assert_allclose(
        found["p_below_any"], [first, 1 - (1 - first) * (1 - second)], atol=3e-3
    )


@pytest.mark.parametrize("fit", [lmm_fit, cubic_fit])
def test_a_row_is_the_same_among_any_others(fit):
    history = child([5, 40], [0, -1.5], arm="a", site="SA", x=0)
    options = {"future": {"x": 1} if fit is lmm_fit else None, "any_below": True}

    def rows(*ages):
        return jg.forecast(fit(), history, ages, **options).set_index("age")

    few, dense, longer = rows(70, 130), rows(*range(50, 170, 10)), rows(70, *range(130, 330, 20))
    np.testing.assert_allclose(dense.loc[few.index, COLUMNS], few[COLUMNS], atol=1e-6)
    np.testing.assert_allclose(longer["p_below_any"].loc[:130], few["p_below_any"], atol=1e-3)
    assert dense["p_below_any"].diff().min() > -1e-9 and dense["p_below_any"].notna().all()


def test_the_population_mean_and_pairs_follow_the_same_regular_visits():
    known = ou_with("t", -3)
    expected = [daily_mean(0, 0, age, lambda d: -3 * (d - d % 30) / 365.25) for age in (100, 545)]
    alone, among = (jg.population_mean(known, ages=x) for x in ([545], [-20, 100, 540, 545]))
    np.testing.assert_allclose(among["mean"][[1, 3]], expected)
    pd.testing.assert_series_equal(alone.iloc[0], among.iloc[3], check_names=False)
    pairs = jg.regression_to_mean(known, [0, 100], 0, 545)
    np.testing.assert_allclose(pairs["trend"], expected[1] - np.array([0, expected[0]]))
    variance = DECAY ** (2 * np.array([100, 545])) * 0.9 + 0.1
    assert pairs["correlation"][1] == pytest.approx(DECAY**445 * np.sqrt(variance[0] / variance[1]))


def test_a_stream_is_the_same_among_other_starts():
    options = {"start_z": -1, "step": 10, "end": 300}
    alone, among = (jg.streams(cubic_fit(), start_ages=x, **options) for x in (200, [55, 100, 200]))
    pd.testing.assert_frame_equal(alone, among.query("start_age == 200").reset_index(drop=True))


def test_a_horizon_is_scored_the_same_among_others():
    cohort = as_cohort(with_arms(7, 60, visits=8))
    alone, among = (
        jg.cross_validate(SPLINE_LMM, cohort, horizons=x, folds=2) for x in (120, [30, 120])
    )
    pd.testing.assert_frame_equal(alone, among[2:].reset_index(drop=True))

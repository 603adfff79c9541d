from dataclasses import replace

import numpy as np
import pytest

import jaxgrowth as jg
from jaxgrowth.engine.prediction import mixture
from tests.oracles import as_cohort, simulate_ou
from tests.prediction_cases import child, cubic_fit


def test_a_regressions_forecast_has_the_textbook_variance():
    frame = simulate_ou(0, 5, 6, between=0)
    fit = jg.fit(jg.LMM("t", None, first_visit="model"), as_cohort(frame))
    ages, design = np.array([80, 600]), np.vander(frame["agedays"], 2)
    leverage = np.diag(
        np.vander(ages, 2) @ np.linalg.solve(design.T @ design, np.vander(ages, 2).T)
    )
    found = jg.forecast(fit, child([10], [0]), ages, extrapolate=True)
    # The line's error, the bias of the residual variance, and Student's t.
    share = 1 + leverage + np.minimum(leverage, 3 / 5) + 2 / 30
    np.testing.assert_allclose(found["sd"], fit.params["residual_sd"] * np.sqrt(share), rtol=1e-3)
    np.testing.assert_allclose(found["upper"] - found["mean"], 1.644854 * found["sd"], rtol=1e-5)


def test_an_sdes_added_variance_is_that_of_forecasts_from_drawn_estimates():
    fit, history, ages = cubic_fit(), child([5, 40, 70], [0, -1, -1.4], site="TZ"), [100, 700]
    entry, drawn = fit.from_entry, []
    fitted = ~np.array(
        ["start" in entry.spec.parameters.label_of(k) for k in range(len(entry.vector))]
    )
    for column in np.linalg.cholesky(fit.vector_covariance).T:
        vector = entry.vector.copy()
        vector[fitted] += column / 10
        moved = replace(fit, stored={"from_entry": entry._replace(vector=vector)})
        drawn.append(jg.forecast(moved, history, ages, plug_in=True)[["mean", "sd"]])
    known, found = (
        jg.forecast(fit, history, ages, plug_in=x)[["mean", "sd"]] for x in (True, False)
    )
    variance = ((10 * (np.array(drawn) - known.to_numpy())) ** 2).sum(0)
    np.testing.assert_allclose(found["sd"] ** 2 - known["sd"] ** 2, variance @ [2, 4], rtol=0.15)
    np.testing.assert_allclose(found["mean"], known["mean"], atol=1e-4)


def test_intervals_from_fifteen_children_cover():
    covered, model = [], jg.LMM("t + group", first_visit="model")
    for seed in range(60):
        frame = simulate_ou(seed, 215, 6, gap=90, half_life=5)
        frame = frame.assign(agedays=frame.index % 6 * 90)[frame.index % 6 > 0]
        fit, new = jg.fit(model, as_cohort(frame[:75])), frame[75:]
        for plug_in in (True, False):
            found = jg.forecast(fit, as_cohort(new[::5]), 450, plug_in=plug_in)
            covered.append(found.eval("lower < @new.zwfl.values[4::5] < upper").mean())
    known, default = np.reshape(covered, (-1, 2)).mean(0)
    assert known < 0.885 and default == pytest.approx(0.9, abs=0.015)


def test_a_large_fit_pays_only_where_its_error_matters(monkeypatch):
    frame = simulate_ou(0, 12000, 3, half_life=2).assign(group=lambda f: f["id"] < 3)
    fit = jg.fit(jg.LMM("t + group", first_visit="model"), as_cohort(frame.astype({"group": int})))
    calls, kernel = [], mixture.distribution
    monkeypatch.setattr(mixture, "distribution", lambda *x: calls.append(1) or kernel(*x))
    sd, cost = {}, {}
    for group in (0, 1):
        for plug_in in (True, False):
            calls.clear()
            found = jg.forecast(fit, child([0], [0], group=group), 30, plug_in=plug_in)
            sd[group, plug_in], cost[group, plug_in] = found["sd"][0], len(calls)
    assert sd[0, False] == sd[0, True] and sd[1, False] > 1.02 * sd[1, True]
    assert cost[0, False] == cost[0, True] + 4 < cost[1, False]

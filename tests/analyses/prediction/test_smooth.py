from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from scipy.special import softmax

import jaxgrowth as jg
from jaxgrowth.analyses.prediction.history import BEYOND
from tests.analyses.prediction.test_forecast import NOISY, NOISY_OU, dense_sde
from tests.growth_cases import CUBIC, TRUTH, dense, labelled, reference_fit, unlabelled
from tests.oracles import as_cohort, covariance_of, over_outliers
from tests.prediction_cases import Known, child, lmm_fit, with_arms

DAYS, VALUES = [0, 30, 60, 90, 240, 270], [-1.0, -0.8, -2.0, -0.7, -4.5, -1.2]
AGES = [0, 40, 45, 50, 60, 70, 80, 150, 240, 400]


def conditioned(mean, covariance, errors, y):
    """The first values are measured as `y`, and the others' moments are wanted."""
    n = len(y)
    gain = covariance[..., n:, :n] @ np.linalg.inv(covariance[..., :n, :n] + errors * np.eye(n))
    left = covariance[..., n:, n:] - gain @ covariance[..., :n, n:]
    return mean[..., n:] + (gain @ (y - mean[..., :n])[..., None])[..., 0], left


def pooled(weights, means, covariances):
    mean = weights @ means
    second = covariances + means[:, :, None] * means[:, None]
    return mean, np.tensordot(weights, second, 1) - np.outer(mean, mean)


def require_draws(table, mean, covariance):
    """Means and covariances within four and a half Monte Carlo errors."""
    drawn = table["value"].to_numpy().reshape(-1, len(mean))
    squares = (drawn - mean)[:, :, None] * (drawn - mean)[:, None]
    for sample, truth in ((drawn, mean), (squares, covariance)):
        assert (abs(sample.mean(0) - truth) < 4.5 * sample.std(0) / len(drawn) ** 0.5).all()


def copies(history, count=4000):
    frame = history.to_frame()
    return as_cohort(pd.concat([frame] * count).assign(id=np.arange(count).repeat(len(frame))))


def test_an_lmm_is_its_dense_gaussian():
    fit, days, ages = lmm_fit(), np.array([20, 50, 110]), np.array([5, 50, 80, 200])
    history, p = child(days, [0.3, -1.0, 0.5], arm="b", x=[0.0, 1.0, 0.0]), fit.params
    rows = pd.DataFrame({"t": np.append(days, ages) / 365.25, "arm": "b"})
    fitted = fit.data.cohort.to_frame().assign(t=fit.data.cohort.days / 365.25)
    recipe = model_matrix(fit.model.fixed, fitted).model_spec
    design = recipe.get_model_matrix(rows.assign(x=[0, 1, 0, 0, 1, 1, 0]))
    gap = fit.support.gap
    order = np.array([0, 1, 2, -15 / gap, 1, 1.5, 2 + 90 / gap])
    random = np.column_stack([np.ones(7), rows["t"]])
    covariance = random @ covariance_of(p, ["Intercept", "t"]) @ random.T
    covariance += p["residual_sd"] ** 2 * p["rho"] ** abs(order[:, None] - order)
    mean, left = conditioned((design @ p[design.columns]).to_numpy(), covariance, 0, history.values)
    found = jg.smooth(fit, history, ages)
    np.testing.assert_allclose(found["mean"], mean, atol=1e-8)
    np.testing.assert_allclose(found["sd"] ** 2, np.diag(left), atol=1e-8)
    np.testing.assert_allclose(found["upper"] - found["mean"], 1.644854 * found["sd"], rtol=1e-6)
    assert (jg.smooth(fit, history, ages, plug_in=False)["sd"][[0, 3]] > found["sd"][[0, 3]]).all()


def test_growth_with_normal_errors_is_its_dense_gaussian():
    p = {name: value for name, value in TRUTH.items() if "outlier" not in name}
    known = Known.of(
        jg.GrowthSDE(CUBIC, measurement_error=True), reference_fit().data.cohort, labelled(p)
    )
    mean, covariance, errors = dense(DAYS + AGES, p)
    mean, left = conditioned(mean, covariance, errors[: len(DAYS)], np.array(VALUES))
    found = jg.smooth(known, child(DAYS, VALUES), AGES, plug_in=True)
    np.testing.assert_allclose(found[["mean", "sd"]].T, [mean, np.diag(left) ** 0.5], 0, 1e-8)


def test_a_child_learns_from_its_cluster(trial):
    design = replace(trial[1], clusters=10)
    fit = jg.fit(trial[0], jg.simulate(trial[0], design, trial[2] | {"sd(cluster)": 0.7}, seed=3))
    cohort, p = fit.data.cohort, fit.params
    true = p["sd(cluster)"] ** 2 * np.equal.outer(*[cohort.cluster_codes] * 2)
    true += p["sd(Intercept)"] ** 2 * np.eye(60)
    level = (
        p["Intercept"] + p["arm[T.treated]"] * (cohort.per_child("arm")[0] == "treated").to_numpy()
    )
    whole = np.tile(level, 2), np.tile(true, (2, 2)), p["residual_sd"] ** 2 / 5
    mean, left = conditioned(*whole, cohort.values.reshape(-1, 5).mean(1))
    found = jg.smooth(fit, ages=4, plug_in=True)
    assert p["sd(cluster)"] > 0.2
    np.testing.assert_allclose(found[["mean", "sd"]].T, [mean, np.diag(left) ** 0.5], 0, 1e-7)


def test_independent_residuals_are_no_part_of_the_true_value(trial_fit):
    p, cohort = trial_fit.params, trial_fit.data.cohort
    found = jg.smooth(trial_fit, ages=[3, 4], plug_in=True)
    treated = cohort.per_child("arm")[0] == "treated"
    level = p["Intercept"] + p["arm[T.treated]"] * treated.to_numpy()
    sd = (p["sd(Intercept)"] ** -2 + 5 * p["residual_sd"] ** -2) ** -0.5
    misses = cohort.values.reshape(-1, 5).sum(1) - 5 * level
    expected = level + misses * (sd / p["residual_sd"]) ** 2
    np.testing.assert_allclose(found["mean"], expected.repeat(2), atol=1e-8)
    np.testing.assert_allclose(found["sd"], sd, atol=1e-8)


def test_outliers_are_summed_over_however_many_ages_are_asked_for():
    fit, history = reference_fit(), child(DAYS, VALUES)
    p, y = unlabelled(fit.params), np.array([*VALUES, *[np.nan] * len(AGES)])
    mixture = over_outliers(y, *dense(DAYS + AGES, p), p["outlier_share"], p["outlier_sd"])[2:]
    mean, covariance = pooled(*mixture)
    mean, covariance = mean[len(DAYS) :], covariance[len(DAYS) :, len(DAYS) :]
    found = jg.smooth(fit, history, AGES)
    np.testing.assert_allclose(found["mean"], mean, atol=3e-3)
    np.testing.assert_allclose(found["sd"] ** 2, np.diag(covariance), atol=3e-3)
    np.testing.assert_allclose(jg.smooth(fit, history, 150)["mean"], found["mean"][7], atol=1e-9)

    options = {"history": copies(history), "ages": AGES, "count": 2, "plug_in": True}
    require_draws(jg.draw_trajectories(fit, **options), mean, covariance)
    errors = np.diag(dense(AGES, p)[2] + p["outlier_share"] * p["outlier_sd"] ** 2)
    require_draws(jg.draw_trajectories(fit, **options, measured=True), mean, covariance + errors)


def test_a_random_rate_and_noise_with_inputs_are_summed_over():
    known = Known.of(NOISY_OU, as_cohort(with_arms(0)), NOISY)
    history = child([20, 60, 200], [-1.0, -2.0, -1.5], x=[1.0, 0.0, 1.0])
    days, x = np.array([10, 20, 40, 60, 130, 200, 300]), np.array([1, 1, 1, 0, 0, 1, 1])
    own = {name: value for name, value in NOISY.items() if "(" not in name}
    weights, mean, covariance = dense_sde(NOISY, own | {"measurement_sd": 0}, days / 365.25, x)
    order = [1, 3, 5, 0, 2, 4, 6]
    mean, covariance = mean[:, order], covariance[:, order][:, :, order]
    measured, miss = covariance[:, :3, :3] + 0.09 * np.eye(3), history.values - mean[:, :3]
    distance = (miss * np.linalg.solve(measured, miss[..., None])[..., 0]).sum(1)
    weights = softmax(np.log(weights) - (distance + np.linalg.slogdet(measured)[1]) / 2)
    mean, covariance = pooled(weights, *conditioned(mean, covariance, 0.09, history.values))
    found = jg.smooth(known, history, days[::2], plug_in=True)
    np.testing.assert_allclose(found["mean"], mean, atol=2e-3)
    np.testing.assert_allclose(found["sd"] ** 2, np.diag(covariance), atol=2e-3)
    drawn = jg.draw_trajectories(known, copies(history), days[::2], count=1, plug_in=True)
    require_draws(drawn, mean, covariance)


def test_rows_with_no_answer_say_why():
    frame = with_arms(2, 2, visits=3)
    frame.loc[frame["id"] == 0, "x"] = None
    found = jg.smooth(lmm_fit(), as_cohort(frame), [30, 5000])
    assert found["mean"].notna().tolist() == [False, False, True, False]
    assert found["note"].tolist() == ["no visit could be used: x is missing", BEYOND, "", BEYOND]
    with pytest.raises(jg.DataError, match="says nothing of the age 5000"):
        jg.smooth(lmm_fit(), ages=5000)


def raw_children():
    """A boy born at term and a girl born at 30 weeks, with a sex that only its reader knows."""
    frame = pd.DataFrame({"id": [1, 1, 2, 2], "agedays": [40, 300] * 2, "boy": [1, 1, 0, 0]})
    frame = frame.assign(weeks=[40, 40, 30, 30], cm=[55, 72, 44, 66], kg=[4.5, 9, 2, 7])
    options = {"sex": "boy", "male": 1, "length": "cm", "weight": "kg", "gestational_age": "weeks"}
    return frame, options


@pytest.mark.parametrize(("outcome", "unit"), [("zlen", "cm"), ("zwei", "kg"), ("zwfl", "kg")])
def test_units_give_back_what_was_measured(outcome, unit):
    frame, options = raw_children()
    history = as_cohort(frame, outcome=outcome, **options)
    table = pd.DataFrame({"id": frame["id"], "age": history.ages, "mean": history.values})
    found = jg.in_units(table.assign(lower=table["mean"] - 1), history)
    np.testing.assert_allclose(found[unit], frame[unit])
    assert (found[f"lower_{unit}"] < found[unit]).all()


def test_units_say_what_they_lack():
    history = child([30, 60], [0.0, 1.0], sex="F")
    table = pd.DataFrame({"id": ["c"], "age": [90], "mean": [0.5]})
    kg = jg.who_measurement("zwfl", 0.5, sex="F", length=60)
    assert jg.in_units(table, history, length=60)["kg"][0] == pytest.approx(kg)
    with pytest.raises(jg.DataError, match="without a length"):
        jg.in_units(table, history)
    with pytest.raises(jg.DataError, match="need sex"):
        jg.in_units(table, child([30], [0.0]), length=60)
    with pytest.raises(jg.DataError, match="not known as a WHO z-score"):
        jg.in_units(table, replace(history, outcome="z"))


def test_a_small_fit_carries_the_error_of_its_estimates(trial_fit):
    found, known = (jg.smooth(trial_fit, ages=3, plug_in=x) for x in (None, True))
    assert trial_fit.n_children < 100 and (found["sd"] > known["sd"]).all()
    assert (abs(found["mean"] - known["mean"]) < 0.03 * known["sd"]).all()

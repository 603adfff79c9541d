"""Everything that starts from a clustered cohort or fit takes the clusters into account."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr, stdtrit
from typer.testing import CliRunner

import jaxgrowth as jg
from jaxgrowth.analyses.prediction import cross_validation
from jaxgrowth.analyses.velocity.association import associate
from jaxgrowth.cli import app
from tests import cluster_cases as cases
from tests.oracles import as_cohort


def dense_forecast(fit, history, wanted):
    both, seen = pd.concat([history, wanted]), len(history)
    mean, total = cases.design(both) @ fit.params[:4], cases.covariance(both, fit.params)
    gain = np.linalg.solve(total[:seen, :seen], total[:seen, seen:]).T
    expected = mean[seen:] + gain @ (history["zwfl"].to_numpy() - mean[:seen])
    return np.array([expected, np.sqrt(np.diag(total[seen:, seen:] - gain @ total[:seen, seen:]))])


@pytest.mark.parametrize("cluster", ["village", None])
def test_a_forecast_learns_from_the_neighbours_in_the_history(cluster):
    fit, history = cases.lmm_fit(), cases.frame().query("id < 30 and (agedays < 150 or id < 5)")
    cohort = as_cohort(history, cluster=cluster)
    found = jg.forecast(fit, cohort, [300], future={"x": 1}, plug_in=True).dropna()
    history = history if cluster else history.assign(village=history["id"])
    wanted = history.drop_duplicates("id").query("id >= 5").assign(agedays=300, x=1)
    np.testing.assert_allclose(found[["mean", "sd"]].T, dense_forecast(fit, history, wanted), 1e-6)


def test_cross_validation_holds_out_whole_clusters_and_sees_no_later_visit(monkeypatch):
    fitted = []

    def fit_many(tasks, device):
        fitted.extend(cohort for _, cohort in tasks)
        return [fit] * len(tasks)

    monkeypatch.setattr(cross_validation, "fit_many", fit_many)
    fit, frame = cases.lmm_fit(), cases.frame().groupby("id").head(2)
    table = jg.cross_validate(cases.LMM, as_cohort(frame, cluster="village"), horizons=[120])
    assert [cohort.n_clusters for cohort in fitted] == [8] * 5
    alone = frame.assign(village=frame["id"]).groupby("id")
    mean = dense_forecast(fit, alone.head(1), alone.tail(1))[0]
    assert table["rmse"][0] == pytest.approx(np.sqrt(np.mean((alone.tail(1)["zwfl"] - mean) ** 2)))


def test_the_population_has_the_clusters_variance():
    fit, at = cases.lmm_fit(), {"arm": 0, "x": 0}
    variances = fit.params[4:] ** 2
    found = jg.prevalence(fit, [120], threshold=-1, at=at)["estimate"][0]
    mean = fit.params["Intercept"] + fit.params["t"] * 120 / 365.25
    assert found == pytest.approx(ndtr((-1 - mean) / np.sqrt(variances.sum())))
    correlation = jg.implied_correlation(fit, [120, 240], given=at).iloc[0, 1]
    assert correlation == pytest.approx(1 - variances["residual_sd"] / variances.sum())


def test_an_observed_prevalence_is_robust_by_cluster():
    found = jg.prevalence(cases.cohort(), [0], threshold=0).iloc[0]
    rows = cases.frame().query("agedays == 0")
    given = np.ones((len(rows), 1)), 1.0 * (rows["zwfl"] < 0).to_numpy(), np.eye(len(rows))
    variance, _ = cases.bell_mccaffrey(*given, rows["village"].to_numpy())
    assert found["se"] == pytest.approx(np.sqrt(variance[0, 0]))


def test_copying_children_within_clusters_does_not_narrow_an_odds_ratio():
    rng = np.random.default_rng(0)
    z, events = rng.normal(size=400), 1.0 * (rng.random(400) < 0.3)
    plain, robust = (
        associate(z, events),
        associate(*(x.repeat(5) for x in (z, events, z.argsort()))),
    )
    for name in ("odds_ratio", "lower", "upper"):
        assert robust[name] == pytest.approx(plain[name], rel=0.02)


def test_the_traced_likelihood_is_the_dense_one():
    likelihood = jg.marginal_likelihood(cases.LMM, cases.cohort())
    params = {**likelihood.fit.params, "sd(cluster)": 1.5, "arm": -2.0}
    assert likelihood(params) == pytest.approx(cases.dense_loglik(cases.frame(), params))
    with pytest.raises(jg.ModelError, match="by_cluster"):
        likelihood.by_child(params)


@pytest.mark.optimised
def test_the_posterior_has_a_level_for_each_cluster():
    posterior = jg.sample(cases.LMM, cases.cohort(), chains=2, draws=600, progress=False)
    fit, table = cases.lmm_fit(reml=True), posterior.summary()
    assert (np.abs(table["median"] - fit.params) < 0.5 * fit.se).all()
    assert 0.95 < table.loc["arm", "sd"] / fit.se["arm"] < 1.4
    assert posterior.icc.median() == pytest.approx(fit.icc, abs=0.06)
    last = cases.dense_loglik(cases.frame(), posterior.draws.iloc[-1])
    assert posterior.log_likelihood.shape[-1] == 10
    assert posterior.log_likelihood[-1, -1].sum() == pytest.approx(last)


def test_check_points_out_a_column_that_goes_by_village():
    found = jg.check_cohort(as_cohort(cases.frame()))
    assert found.constant_within == {"village": ["arm"]}
    assert "cluster='village' (--cluster village)" in str(found)
    assert jg.check_cohort(cases.cohort()).constant_within == {}
    assert jg.check_cohort(as_cohort(cases.frame().drop(columns="arm"))).constant_within == {}
    warning = "All the children of one village have the same arm."
    assert warning in jg.fit(cases.LMM, as_cohort(cases.frame())).summary()
    assert warning not in cases.lmm_fit().summary()


def test_a_true_value_is_smoothed_with_the_neighbours():
    fit, history = cases.lmm_fit(), cases.frame().query("id < 30").assign(x=lambda x: x["x"] * 0)
    found = jg.smooth(fit, as_cohort(history, cluster="village"), [200], plug_in=True)
    mean, sd = dense_forecast(fit, history, history.drop_duplicates("id").assign(agedays=200))
    np.testing.assert_allclose(found["mean"], mean, atol=1e-8)
    np.testing.assert_allclose(np.hypot(found["sd"], fit.params["residual_sd"]), sd, 1e-6)


def test_episodes_in_few_villages_have_wider_intervals():
    tables = [
        jg.episodes(as_cohort(cases.frame(), cluster=x), threshold=0) for x in (None, "village")
    ]
    plain, robust = (x.figures.query("measure == 'episodes per child'").iloc[0] for x in tables)
    assert robust["estimate"] == plain["estimate"]
    assert (robust["upper"] - robust["lower"]) / robust["se"] > 2 * stdtrit(9, 0.975)


def test_one_command_gives_the_arms_difference_at_an_age(tmp_path):
    cases.frame().to_csv(path := tmp_path / "trial.csv", index=False)
    options = "--id id --age agedays --age-unit days --outcome zwfl --cluster village --ages 200"
    model = ["--fixed", "t + arm + x", "--random", "1", "--json"]
    result = CliRunner().invoke(app, ["fit", str(path), *options.split(), *model])
    record, expected = json.loads(result.stdout), cases.lmm_fit().table().loc["arm"]
    assert (record["n_clusters"], record["icc"]) == (10, pytest.approx(cases.lmm_fit().icc))
    row = record["results"]["differences"][0]
    assert [row[name] for name in ("age", "lower")] == pytest.approx([200, expected["lower"]])

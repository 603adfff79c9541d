from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm
from scipy.stats import multivariate_normal, norm
from typer.testing import CliRunner

import jaxgrowth as jg
from benchmarks.peers import joint_exact
from jaxgrowth.analyses.joint.together import chance_of_both
from jaxgrowth.cli import app
from tests.joint_cases import MODEL, NORMAL, ROBUST, cohort_of, fit, frame, given, known

DAYS, VALUES = [0, 40, 90, 150], [[-1.0, -0.5], [np.nan, -1.2], [-1.6, np.nan], [-1.7, -1.9]]


def history(values=VALUES):
    visits = pd.DataFrame(values, columns=["zlen", "zwfl"])
    return cohort_of(visits.assign(id=1, agedays=DAYS, sex="F"))


def test_a_response_is_the_exponential_of_the_drift():
    table = jg.response(known(NORMAL), 100, [100, 160, 400], change=-2)
    assert len(table) == 12
    for row in table.itertuples():
        gap = np.diff(NORMAL.clock(np.array([100, row.age]) / 365.25))[0]
        i, j = map(joint_exact.NAMES.index, (row.outcome, row.cause))
        assert row.estimate == pytest.approx(-2 * expm(NORMAL.drift * gap)[i, j], abs=1e-9)
    # A day later the response is the drift times a day, and so is its error.
    day = jg.response(fit(), 182.625, 183.625).query("cause == 'zwfl' and outcome == 'zlen'")
    assert 365.25 * day["se"].item() == pytest.approx(fit().se["drift(zlen<-zwfl)"], rel=0.02)


def test_a_forecast_and_a_smooth_are_the_dense_gaussians():
    for analysis, age in ((jg.forecast, 240), (jg.smooth, 60), (jg.smooth, 240)):
        _, _, (mean,), (left,) = given(NORMAL, DAYS, VALUES, age)
        left = left + (analysis is jg.forecast) * NORMAL.error_at(age / 365.25)
        table, sd = analysis(known(NORMAL), history(), age, plug_in=True), np.diag(left) ** 0.5
        assert list(table["outcome"]) == ["zlen", "zwfl"]
        np.testing.assert_allclose(table[["mean", "sd"]].T, [mean, sd], atol=1e-6)
        np.testing.assert_allclose(table["correlation"], left[0, 1] / sd.prod(), atol=1e-4)
        if analysis is jg.forecast:
            np.testing.assert_allclose(table["p_below"], norm.cdf(-2, mean, sd), atol=1e-6)
            both = multivariate_normal.cdf([-2, -2], mean, left)
            np.testing.assert_allclose(table["p_below_both"], both, atol=1e-4)


def test_a_history_may_lack_an_outcome_but_not_hold_a_strange_one():
    visits, columns = history().to_frame(), {"id": "id", "age": "agedays", "age_unit": "days"}
    lengths = jg.read_cohort(visits, **columns, outcome="zlen")  # whose zwfl was never checked
    _, _, (mean,), _ = given(NORMAL, DAYS, np.multiply(VALUES, [1, np.nan]), 240)
    np.testing.assert_allclose(jg.forecast(known(NORMAL), lengths, 240)["mean"], mean, atol=1e-6)
    other = jg.read_cohort(
        visits.rename(columns={"zwfl": "whz"}), **columns, outcome=["zlen", "whz"]
    )
    with pytest.raises(jg.DataError, match="under the same names"):
        jg.forecast(fit(), other, 240)


def test_with_outliers_a_forecast_is_the_full_sums():
    values, truth = [*VALUES[:3], [-2.2, -1.4]], ROBUST._replace(share=0.02)
    odd, chances, means, left = given(truth, DAYS, values, 180)
    left = left + truth.error_at(180 / 365.25) + odd[:, -1, None, None] * truth.outlier
    table = jg.forecast(known(truth), history(values), 180, threshold=-1.7, plug_in=True)
    below = norm.cdf(-1.7, means, np.einsum("kii->ki", left) ** 0.5)
    np.testing.assert_allclose(table[["mean", "p_below"]].T, chances @ [means, below], atol=1e-3)
    both = [multivariate_normal.cdf([-1.7, -1.7], *pair) for pair in zip(means, left)]
    np.testing.assert_allclose(table["p_below_both"], chances @ both, atol=0.005)


def test_the_chance_of_both_is_the_bivariate_normals():
    rng = np.random.default_rng(0)
    for first, second, r in [
        (0.5, 0.5, 0.3),
        (0.5, 0.1, -0.6),
        *rng.uniform([0, 0, -1], 1, (20, 3)),
    ]:
        expected = multivariate_normal.cdf(norm.ppf([first, second]), cov=[[1, r], [r, 1]])
        found = chance_of_both(*np.array([[first], [second], [r]]))
        assert found == pytest.approx(expected, abs=1e-4)


def test_kilograms_allow_for_the_length_not_being_known():
    table = jg.in_units(jg.forecast(known(NORMAL), history(), 300, plug_in=True), history())
    _, _, (mean,), (left,) = given(NORMAL, DAYS, VALUES, 300)
    z = np.random.default_rng(0).multivariate_normal(
        mean, left + NORMAL.error_at(300 / 365.25), 40_000
    )
    cm = jg.who_measurement("zlen", z[:, 0], sex="F", age=300, age_unit="days")
    kg = jg.who_measurement("zwfl", z[:, 1], sex="F", age=300, age_unit="days", length=cm)
    for row, unit, drawn in ((0, "cm", cm), (1, "kg", kg)):
        found = table.loc[row, [f"lower_{unit}", unit, f"upper_{unit}"]].to_numpy(float)
        np.testing.assert_allclose(found, np.quantile(drawn, [0.05, 0.5, 0.95]), rtol=3e-3)


def test_population_figures_are_those_of_each_outcome():
    whole = joint_exact.true_covariance(NORMAL, np.array([300 / 365.25]))
    sd = np.diag(whole + NORMAL.error_at(300 / 365.25)) ** 0.5
    table = jg.prevalence(known(NORMAL), 300)
    assert list(table["outcome"]) == ["zlen", "zwfl"]
    np.testing.assert_allclose(table["estimate"], norm.cdf(-2, NORMAL.mean, sd), atol=1e-8)
    np.testing.assert_allclose(table["observed"], jg.prevalence(fit().data.cohort, 300)["estimate"])
    np.testing.assert_allclose(jg.population_mean(fit=known(NORMAL), ages=300)["mean"], NORMAL.mean)
    boys = frame()["sex"] == "M"
    cohort = cohort_of(frame().assign(zwfl=frame()["zwfl"] + boys))
    sexes = jg.fit(replace(MODEL, covariates={"level": "sex"}), cohort)
    table, labels = (
        jg.contrast(sexes, "sex", 300),
        [f"level({x}):sex[T.M]" for x in cohort.outcomes],
    )
    np.testing.assert_allclose(
        table[["estimate", "se"]], sexes.table().loc[labels, ["estimate", "se"]], rtol=1e-4
    )
    assert (abs(table["estimate"] - [0, 1]) < 3 * table["se"]).all()


@pytest.mark.parametrize("truth", [NORMAL, ROBUST], ids=["normal", "robust"])
def test_a_simulated_cohort_has_the_models_covariance(truth):
    t = np.array([0, 60, 400]) / 365.25
    cohort = jg.simulate(jg.JointSDE(), jg.Design(40_000, t, "years"), truth.params())
    values = cohort.readings.T.reshape(-1, 6)
    expected = joint_exact.cases(truth, t, np.zeros((3, 2)))[0][2]
    expected = expected + np.kron(np.eye(3), truth.share * truth.outlier)
    np.testing.assert_allclose(values.mean(0), truth.mean * 3, atol=0.02)
    np.testing.assert_allclose(np.cov(values.T), expected, atol=0.03)


def test_a_copied_design_keeps_its_gaps_and_first_values():
    cohort = history()
    copies = jg.simulate(known(NORMAL), jg.Design.like(cohort, 20_000)).readings.reshape(2, -1, 4)
    assert (np.isnan(copies) == np.isnan(cohort.readings)[:, None]).all()
    assert (VALUES[0] == copies[..., 0].T).all()
    _, _, (mean,), (left,) = given(NORMAL, DAYS[:1], VALUES[:1], 150)
    np.testing.assert_allclose(copies[..., 3].mean(1), mean, atol=0.02)
    np.testing.assert_allclose(
        np.cov(copies[..., 3]), left + NORMAL.error_at(150 / 365.25), atol=0.02
    )


def test_a_study_recovers_the_cross_effects():
    design = jg.Design(200, range(0, 19, 2), "months")
    table = jg.study(
        jg.Scenario(MODEL, design, NORMAL.params()), replicates=6, progress=False
    ).replicates
    lead = table[table["term"] == "drift(zlen<-zwfl)"]
    assert len(lead) == 6 and abs(lead["estimate"].mean() - 0.8) < 3 * lead["se"].mean() / 6**0.5


def test_cross_validation_scores_each_outcome():
    models = {"joint": MODEL, "apart": replace(MODEL, without="all")}
    table = jg.cross_validate(models, fit().data.cohort, horizons=90, folds=2, origins=3)
    assert (
        len(table) == 6 and table["coverage"][table["model"] == "joint"].between(0.86, 0.94).all()
    )
    crps = table.pivot(index="outcome", columns="model", values="crps")
    assert (crps["joint"] < crps["last value"]).all()


@pytest.mark.filterwarnings("ignore:The normal approximation")
def test_a_posterior_agrees_with_the_fit():
    posterior = jg.sample(MODEL, fit().data.cohort, method="svi", draws=200, progress=False)
    found, expected = (
        jg.response(x, 180, 360).query("cause != outcome") for x in (posterior, fit())
    )
    assert (abs(found["estimate"] - expected["estimate"]) < 0.4 * expected["se"]).all()
    np.testing.assert_allclose(found["se"], expected["se"], rtol=0.25)


def test_it_is_saved_and_reported_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame().to_csv("visits.csv", index=False)

    def run(line):
        columns = " --id id --age agedays --age-unit days"
        result = CliRunner().invoke(app, (line + columns).split())
        assert result.exit_code == 0, (result.output, result.exception)
        return result.stdout

    options = "--outcome zlen --outcome zwfl --mean 1 --measurement-error true"
    text = run(f"fit visits.csv {options} --save fit.json --report fit.html")
    assert "JointSDE for zlen and zwfl" in text and "What a true fall of 1" in text
    page = (tmp_path / "fit.html").read_text()
    assert "could not be made" not in page and "Diagnostics: weight-for-length" in page
    saved = jg.load("fit.json")
    pd.testing.assert_frame_equal(saved.table(), fit().table(), rtol=1e-6)
    pd.testing.assert_frame_equal(jg.response(saved, 180), jg.response(fit(), 180), rtol=1e-4)
    run("response fit.json visits.csv --start 180 --ages 360 -o response.csv")
    assert len(pd.read_csv("response.csv")) == 4
    run("forecast fit.json visits.csv --ages 600 --child 1 --units -o next.csv --plot child.png")
    assert {"cm", "kg", "p_below_both"} < set(pd.read_csv("next.csv"))
    run("smooth fit.json visits.csv --ages 90,365 --units -o smooth.csv")
    wide, long = pd.read_csv("smooth.csv"), jg.smooth(fit(), ages=365)
    assert {"zlen_90", "zwfl_365_sd", "cm_365", "kg_90"} < set(wide)
    np.testing.assert_allclose(wide["zwfl_365"], long["mean"][1::2], atol=1e-5)

import numpy as np
import pandas as pd
import pytest

import jaxgrowth as jg
from tests.growth_cases import reference_fit
from tests.prediction_cases import MONTH, cubic_fit, lmm_fit


def test_the_summary_leads_with_the_librarys_figures():
    fit = cubic_fit()
    results, text = fit.results(), str(fit)
    ages = results["means"]["age"].unique()
    np.testing.assert_allclose(ages / MONTH, [0, 3, 6, 12, 24])
    np.testing.assert_allclose(results["means"]["mean"], jg.population_mean(fit, ages=ages)["mean"])
    shares = jg.prevalence(fit, ages, by="site")
    np.testing.assert_allclose(results["means"]["prevalence_upper"], shares["upper"])
    change = jg.contrast(fit, "site", ages[-1], since=ages[0]).iloc[0]
    later = jg.recovery(fit, 6 * MONTH, 24 * MONTH, start_z=-3).iloc[0]
    shown = [
        "Mean weight-for-length z-score, and prevalence of wasting",
        "site: TZ less SA 0 to 24 {estimate:.2f} ({lower:.2f} to {upper:.2f})".format(**change),
        "-3 24 {expected:.2f} ({lower:.2f} to {upper:.2f})".format(**later),
        "log_sigma: the log of the noise's SD",
    ]
    places = [" ".join(text.split()).index(x) for x in shown]
    assert places == sorted(places)


def test_only_meaningful_nulls_are_tested_and_every_row_has_a_gloss():
    for fit, tested in [
        (cubic_fit(), ["a1:site[T.TZ]", "a3", "a4", "a4:site[T.TZ]", "a5", "log_sigma:site[T.TZ]"]),
        (lmm_fit(), ["arm[T.b]", "x", "cor(Intercept,t)"]),
    ]:
        summary = fit.summary()
        assert summary.table["p"].dropna().index.tolist() == tested
        assert list(summary.glosses) == fit.params.index.tolist()
    assert np.isnan(reference_fit().summary().table["p"]["mean"])


def test_a_constant_effect_has_one_row_and_errors_follow_the_summarys():
    fit = lmm_fit()
    for sandwich, se in ((None, fit.se), (True, fit.sandwich_se)):
        table = fit.summary(sandwich=sandwich).parts[1]
        assert table.shown["months"].tolist() == ["all", "all"]
        np.testing.assert_allclose(table.numbers["se"], se[["arm[T.b]", "x"]], rtol=1e-5)


def test_a_saved_fit_keeps_its_results(tmp_path):
    lmm_fit().save(tmp_path / "fit.json")
    loaded = jg.load(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(loaded.results()["recovery"], lmm_fit().results()["recovery"])
    with pytest.raises(jg.JaxgrowthError, match="holds no child's data"):
        loaded.results([100, 200])


def test_a_covariate_with_a_curve_has_no_test_at_the_splines_bound():
    fit = jg.datasets.two_site_fit()
    assert fit.summary().table["p"].filter(like="site").isna().all()
    assert fit.table()["p"].filter(like="site").notna().all()

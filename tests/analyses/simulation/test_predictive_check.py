from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import jaxgrowth as jg
from jaxgrowth.report import page
from jaxgrowth.report.predictive import predictive_section


def by_hand(frame, edges):
    frame = frame.assign(bin=pd.cut(frame["age"], edges, right=False, labels=False))
    before = frame.groupby("id")[["age", "z"]].shift()
    frame["years"] = ((frame["age"] - before["age"]) / 12).where(before["z"] >= -2, 0)
    frame["below"] = frame["z"] < -2
    frame["fell"] = frame["below"] & (before["z"] >= -2)
    cells = frame.groupby(["arm", "bin"], observed=True)
    percentiles = [cells["z"].quantile(q) for q in (0.05, 0.5, 0.95)]
    rates = [cells["below"].mean(), cells["fell"].sum() / cells["years"].sum()]
    return np.concatenate(percentiles + rates)


def test_observed_and_simulated_figures_match_a_count_by_hand(trial_fit):
    edges = [0, 4, 10]
    table = jg.predictive_check(trial_fit, by="arm", bins=edges, replicates=9, seed=2).table
    observed = by_hand(trial_fit.data.cohort.to_frame(), edges)
    assert table["observed"].to_numpy() == pytest.approx(observed)
    frames = [jg.simulate(trial_fit, seed=2, replicate=k).to_frame() for k in range(9)]
    limits = np.quantile([by_hand(frame, edges) for frame in frames], [0.025, 0.5, 0.975], axis=0)
    assert table[["lower", "median", "upper"]].to_numpy() == pytest.approx(limits.T)


def test_it_passes_the_right_model_and_catches_a_wrong_one(trial):
    model, design, params = trial
    design = replace(design, n_children=400)
    right = jg.fit(model, jg.simulate(model, design, params))
    wrong = jg.fit(model, jg.simulate(jg.LMM("arm + t"), design, params | {"t": -1.5}))
    outside = [
        jg.predictive_check(f, replicates=60).table["outside"].mean() for f in (right, wrong)
    ]
    assert outside[0] < 0.15
    assert outside[1] > 0.5


def test_it_passes_the_right_model_of_children_enrolled_because_they_were_low(trial):
    model, design, params = trial
    cohort = jg.simulate(model, replace(design, n_children=2000), params)
    fit = jg.fit(model, cohort.select_children(cohort.values[cohort.first] < -1.5))
    assert jg.predictive_check(fit, replicates=60).table["outside"].mean() < 0.15


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "amr"}, "Did you mean 'arm'"),
        ({"bins": [3, 1]}, "rising edges"),
        ({"bins": [50, 60]}, "No visit is between"),
        ({"percentiles": [101]}, "from 0 to 100"),
    ],
)
def test_bad_options_are_refused(trial_fit, options, message):
    with pytest.raises(jg.JaxgrowthError, match=message):
        jg.predictive_check(trial_fit, **options)


def test_the_report_has_the_check_or_says_why_not(trial_fit):
    html = page.render("Fit", [predictive_section(trial_fit, by="arm")])
    assert "data:image/png" in html
    assert "incidence" in html
    failed = predictive_section(replace(trial_fit, failure="it stalled"))
    assert "did not converge" in page.render("Fit", [failed])

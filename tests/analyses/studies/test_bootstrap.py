from dataclasses import replace

import numpy as np
import pytest

import jaxgrowth as jg

ARM = "arm[T.treated]"


def test_the_bootstrap_agrees_with_the_fits_own_errors(trial_fit):
    ratio = lambda fit: {"ratio": fit.params["sd(Intercept)"] / fit.params["residual_sd"]}  # noqa: E731
    result = jg.bootstrap(trial_fit, replicates=100, statistic=ratio)
    table, draws = result.table, result.draws
    assert (result.n_failed, draws.shape) == (0, (100, 5))
    assert table["se"].iloc[:4].to_numpy() == pytest.approx(trial_fit.se.to_numpy(), rel=0.25)
    assert table.loc[ARM, "lower"] == pytest.approx(np.quantile(draws[ARM], 0.025), rel=1e-12)
    assert draws["ratio"].to_numpy() == pytest.approx(draws["sd(Intercept)"] / draws["residual_sd"])
    assert table.loc["ratio", "estimate"] == ratio(trial_fit)["ratio"]
    assert "100 refits" in str(result)


@pytest.mark.parametrize("rule", ["given", "condition"])
def test_the_bootstrap_keeps_given_first_values_and_agrees_with_their_errors(trial, rule):
    model, design, params = trial
    cohort = jg.simulate(model, replace(design, n_children=1500), params)
    cohort = cohort.select_children(cohort.values[cohort.first] < -1.5)
    fit = jg.fit(replace(model, first_visit=rule), cohort)
    firsts = lambda refit: refit.data.cohort.values[cohort.first].sum()  # noqa: E731
    result = jg.bootstrap(fit, replicates=40, statistic=firsts)
    assert set(result.draws["statistic"]) == {firsts(fit)}
    assert result.table["se"].iloc[:4].to_numpy() == pytest.approx(fit.se.to_numpy(), rel=0.35)


def test_the_bootstrap_drops_first_visits_only_once(trial):
    fit = jg.fit(replace(trial[0], first_visit="drop"), jg.simulate(*trial))
    result = jg.bootstrap(fit, replicates=2, statistic=lambda refit: refit.n_visits)
    assert list(result.draws["statistic"]) == [fit.n_visits] * 2 == [240] * 2

import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxgrowth as jg
from jaxgrowth.plot.studies import performance, power_curves, predictive_bands

ARM = "arm[T.treated]"


def test_power_curves_show_the_table(trial, difference):
    grid = {"n_children": 40, "effects": [0, 0.4, 2], "replicates": 10}
    result = jg.power(*trial, term=ARM, method=difference, **grid)
    ax = power_curves(result, ax=Figure().add_subplot())
    assert ax.get_xlabel() == ARM
    assert np.array_equal(ax.lines[0].get_xydata(), result.table[["effect", "power"]])


def test_performance_shows_failures_and_keeps_names_as_text(trial, difference):
    methods = {r"$\bad$": difference, "broken": lambda cohort: 1 / 0}
    result = jg.study({"one": trial, "two": trial}, methods, replicates=5)
    figure = performance(result, terms=ARM, axes=Figure().subplots(1, 3))
    figure.draw_without_rendering()
    assert "broken (10 failed)" in figure.axes[0].get_yticklabels()[1].get_text()
    assert figure.axes[0].lines[0].get_xdata()[0] == result.table["bias"].iloc[0]
    with pytest.raises(jg.JaxgrowthError, match="Did you mean 'bias'"):
        performance(result, measures="bais")


def test_the_predictive_figure_draws_the_observed_figures(trial_fit):
    check = jg.predictive_check(trial_fit, replicates=5)
    figure = predictive_bands(check, axes=Figure().subplots(1, 3))
    observed = check.table.query("statistic == 'prevalence'")[["age", "observed"]]
    assert np.array_equal(figure.axes[1].lines[1].get_xydata(), observed)

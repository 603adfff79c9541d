from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import jaxgrowth as jg
from jaxgrowth.plot import style
from tests.growth_cases import reference_fit
from tests.oracles import as_cohort, simulate_ou
from tests.prediction_cases import SPLINE_LMM, cubic_fit, lmm_fit, with_arms


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def line(ax, label):
    return next(line for line in ax.lines if line.get_label() == label)


def test_trajectories_draw_few_children_and_the_mean_of_all():
    frame = simulate_ou(0, 3000, 6, gap=30.4375, jitter=0).assign(
        months=lambda f: f["agedays"] / 30.4375
    )
    cohort = as_cohort(frame, age="months", age_unit="months")
    ax = jg.plot.trajectories(cohort, by="group").axes[1]
    assert len(ax.collections[0].get_segments()) == 250
    assert (ax.get_title(), ax.get_xlabel()) == ("group 1, 250 of 1,500 children", "Age (months)")
    expected = frame.query("group == 1").groupby("months")["zwfl"].mean()
    np.testing.assert_allclose(line(ax, "Mean").get_ydata(), expected)


def test_a_childs_ou_fit_is_the_regression_on_its_last_value():
    frame = simulate_ou(0, 2, 25, jitter=0, half_life=60)
    frame = pd.concat([frame, frame[:1].assign(id=9)])
    ax, short = jg.plot.child_fits(as_cohort(frame), [1, 9]).axes
    z = frame.query("id == 1")["zwfl"].to_numpy()
    expected = np.polyval(np.polyfit(z[:-1], z[1:], 1), z[:-1])
    np.testing.assert_allclose(line(ax, "OU process").get_ydata(), expected, atol=1e-4)
    assert "no OU fit" in short.get_title()
    with pytest.raises(jg.DataError, match="no child 5"):
        jg.plot.child_fits(as_cohort(frame), 5)


def test_population_means_go_on_the_axes_given():
    figure, axes = pyplot.subplots(1, 2)
    assert jg.plot.population_mean({"mine": lmm_fit()}, axes=axes, ages=[50, 99]) is figure
    expected = jg.population_mean(lmm_fit(), ages=[50, 99]).query("arm == 'b'")["mean"]
    np.testing.assert_allclose(line(axes[1], "mine").get_ydata(), expected)
    with pytest.raises(jg.JaxgrowthError, match="needs 2 axes"):
        jg.plot.population_mean(lmm_fit(), axes=axes[0])


def test_streams_show_every_path_and_both_densities():
    paths = jg.streams(cubic_fit(), by="site")
    ax = jg.plot.streams(cubic_fit(), paths).axes[1]
    drawn = np.concatenate(ax.collections[0].get_segments())
    np.testing.assert_allclose(drawn, paths.query("site == 'TZ' and fold == 0")[["age", "z"]])
    assert [text.get_text() for text in ax.texts] == ["First\nvisit", "Last\nvisit"]


def test_the_fan_is_the_forecast():
    cohort = cubic_fit().data.cohort
    history = cohort.select(cohort.ages < 200)
    ax = jg.plot.forecast(cubic_fit(), history, [300, 800], child=7)
    expected = jg.forecast(cubic_fit(), history, [300, 800]).query("id == 7")
    np.testing.assert_allclose(line(ax, "Mean").get_ydata(), expected["mean"])
    outline = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert outline.max() == pytest.approx(expected["upper"].max())
    (hatched,) = ax.patches
    assert (hatched.get_label(), hatched.get_x()) == ("Extrapolated", cubic_fit().support.high)
    with pytest.raises(jg.DataError, match="Choose one"):
        jg.plot.forecast(cubic_fit(), history)


def test_diagnostics_keep_the_extremes_and_stay_within_children():
    fit = cubic_fit()
    qq, by_age, lags = jg.plot.residuals(fit).axes
    points = qq.lines[-1].get_ydata()
    assert len(points) <= 400
    assert (points[0], points[-1]) == (fit.residuals.min(), fit.residuals.max())
    assert abs(line(by_age, "Median").get_ydata()).max() < 0.3
    expected = fit.residuals.corr(fit.fitted.groupby("id")["residual"].shift(2))
    assert lags.containers[1][1].get_height() == pytest.approx(expected, abs=0.003)


def test_users_text_is_not_mathtext():
    frame = simulate_ou(0, 4).rename(columns={"zwfl": r"$\bad{$"}).assign(group="$x^$")
    figure = jg.plot.trajectories(as_cohort(frame, outcome=r"$\bad{$"), by="group")
    figure.draw_without_rendering()
    assert figure.axes[0].get_title().startswith(r"group \$x^\$")
    assert not style.plain("_hidden").startswith("_")


def test_a_childs_chart_is_in_centimetres_with_its_error_ringed():
    fit, days = reference_fit(), np.arange(8) * 30
    fit = replace(fit, spec=replace(fit.spec, outcome="zlen"))
    cm = jg.who_measurement("zlen", -1, sex="M", age=days, age_unit="days") + 9 * (days == 120)
    frame = pd.DataFrame({"id": "c", "agedays": days, "sex": "M", "cm": cm})
    history = as_cohort(frame, outcome="zlen", sex="sex", length="cm")
    ax = jg.plot.child_chart(fit, history)
    np.testing.assert_allclose(line(ax, "Measured").get_ydata(), cm)
    np.testing.assert_allclose(line(ax, "Likely error").get_xydata(), [[120, cm[4]]])
    ages, median = line(ax, "WHO centiles").get_data()
    np.testing.assert_allclose(
        median, jg.who_measurement("zlen", 0, sex="M", age=ages, age_unit="days")
    )
    course = line(ax, "True course, with its 90% band").get_data()
    expected = jg.in_units(jg.smooth(fit, history, 120), history)["cm"][0]
    assert np.interp(120, *course) == pytest.approx(expected) and expected < cm[4] - 7
    assert ax.xaxis.get_major_formatter()(365.25) == "12" and ax.get_ylabel().endswith("(cm)")


def test_observed_means_run_to_the_oldest_ages():
    frame = with_arms(1)
    frame = frame[(frame["agedays"] < 290) | (frame["id"] < 4)]
    ax = jg.plot.population_mean(jg.fit(SPLINE_LMM, as_cohort(frame)), by=None).axes[0]
    ages, means = line(ax, "Under 10 seen").get_data()
    assert ages[~np.isnan(means)].max() == pytest.approx(11 * 30.4375)

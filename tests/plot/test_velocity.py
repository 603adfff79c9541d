import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import jaxgrowth as jg
from jaxgrowth.plot import velocity as plot


@pytest.fixture(scope="module")
def tables():
    frame = jg.datasets.length_for_age(150).to_frame().assign(site=r"$\bad{$")
    cohort = jg.read_cohort(
        frame, id=["site", "id"], age="agedays", age_unit="days", outcome="zlen"
    )
    yield jg.velocity_tables(cohort, start=0, end=365.25, densities=[3, "all"])
    pyplot.close("all")


def test_trajectories_have_the_childs_slopes(tables):
    child = tables.at(3).children.iloc[4]
    ax = plot.velocity_trajectories(tables, [child.name], density=3)
    ax.figure.canvas.draw()  # the id would fail as mathtext
    assert len(ax.lines[0].get_xdata()) == 3
    slopes = [np.polyfit(*line.get_data(), 1)[0] * 365.25 for line in ax.lines[1:3]]
    assert_allclose(slopes, child[["random_slope_who", "crs_who"]])
    with pytest.raises(jg.JaxgrowthError, match=r"no velocity: .*nobody"):
        plot.velocity_trajectories(tables, [("a", "nobody")])


def test_baseline_panels_draw_the_regression(tables):
    figure = plot.velocity_against_baseline(tables, ["delta", "crs"])
    for ax in figure.axes:
        points, trend = (np.polyfit(*line.get_data(), 1) for line in ax.lines)
        assert_allclose(trend, points, atol=1e-9)
    assert figure.axes[1].get_title() == "Conditional random slope, r = 0.00"


def test_roc_encloses_the_c_statistic(tables):
    x, y = plot.velocity_roc(tables, "crs", density=3).lines[-1].get_data()
    assert np.trapezoid(y, x) == pytest.approx(tables.association.loc[(3, "crs"), "c_statistic"])


def test_mean_trajectory_falls_at_the_mean_slope(tables):
    for line in plot.mean_trajectory(tables).lines[:2]:
        slope = np.polyfit(*np.array(line.get_data(), float), 1)[0] * 365.25
        assert slope == pytest.approx(tables.mean_slope.loc["all", "crs"], abs=0.1)

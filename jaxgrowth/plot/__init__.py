"""Figures. Each draws on the matplotlib axes that it is given, or on new ones.

A figure of one panel takes `ax` and returns it. One of several takes `axes` and returns the Figure.
"""

from jaxgrowth.plot.chart import child_chart
from jaxgrowth.plot.children import child_fits, trajectories
from jaxgrowth.plot.diagnostics import (
    residual_autocorrelation,
    residual_qq,
    residuals,
    residuals_by_age,
)
from jaxgrowth.plot.posterior import posterior_intervals, traces
from jaxgrowth.plot.prediction import forecast, population_mean, prevalence, streams
from jaxgrowth.plot.response import response
from jaxgrowth.plot.studies import performance, power_curves, predictive_bands
from jaxgrowth.plot.velocity import (
    mean_trajectory,
    velocity_against_baseline,
    velocity_roc,
    velocity_trajectories,
)

__all__ = [
    "child_chart",
    "child_fits",
    "forecast",
    "mean_trajectory",
    "performance",
    "population_mean",
    "posterior_intervals",
    "power_curves",
    "predictive_bands",
    "prevalence",
    "residual_autocorrelation",
    "residual_qq",
    "residuals",
    "residuals_by_age",
    "response",
    "streams",
    "traces",
    "trajectories",
    "velocity_against_baseline",
    "velocity_roc",
    "velocity_trajectories",
]

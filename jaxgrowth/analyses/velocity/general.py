"""The sensitivity analyses that need the general LMM: unstructured covariance and AR(1) errors."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jaxgrowth.analyses.velocity.lines import Slopes
from jaxgrowth.analyses.velocity.visits import Series
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.errors import ModelError
from jaxgrowth.inference.maximum_likelihood.fitting import fit
from jaxgrowth.models.lmm import LMM

NUDGE = 1e-6  # in residual SDs


def fit_general(
    series: Series, baseline: np.ndarray | None, main_effect: bool, correlated: bool, residual: str
) -> Slopes:
    columns = {
        "child": series.each_visit(np.arange(len(series.counts))),
        "years": series.years,
        "z": series.values,
        "tc": series.years - series.years.mean(),
    }
    fixed = "tc"
    if baseline is not None:
        columns["base"] = series.each_visit(baseline)
        fixed += " + tc:base" + " + base" * main_effect
    offsets = np.append(series.first, len(series.years))
    cohort = Cohort(pd.DataFrame(columns), offsets, ("child",), "years", "years", "z")
    fitted = fit(LMM(fixed, "1 + tc", correlated=correlated, residual=residual), cohort)
    if not fitted.converged:
        raise ModelError(f"The mixed model did not converge: {fitted.failure}.")

    params, limit, note = fitted.params, None, ""
    if params["sd(tc)"] == 0:
        # As the slope's SD shrinks to zero, the predicted slopes become a multiple of their limit.
        parameters, vector = fitted.spec.parameters, fitted.vector.copy()
        (root,) = (k for k in parameters.roots if parameters.label_of(k) == "sd(tc)")
        vector[root] = NUDGE * params["residual_sd"]
        limit = replace(fitted, vector=vector).random_effects["tc"].to_numpy()
        note = "the slope variance is estimated at zero"
    elif params["residual_sd"] < fitted.se["residual_sd"]:
        note = "the residual variance cannot be told from zero"
    elif "cor(Intercept,tc)" in fitted.boundary:
        note = "the random intercept and slope are estimated to be perfectly correlated"
    elif correlated and series.counts.max() == 2:
        note = "two visits a child barely identify an unstructured covariance"
    return Slopes(
        predicted=fitted.random_effects["tc"].to_numpy(),
        limit=limit,
        mean_slope=params["tc"],
        sd_intercept=params["sd(Intercept)"],
        sd_slope=params["sd(tc)"],
        residual_sd=params["residual_sd"],
        loglik=fitted.loglik,
        n_params=fitted.n_params,
        note=note,
    )

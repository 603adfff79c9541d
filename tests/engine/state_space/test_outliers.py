"""The mixture filter against the sum over every set of outliers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import jaxgrowth as jg
from benchmarks.peers import growth_exact
from jaxgrowth.engine.prediction.paths import Paths
from jaxgrowth.engine.runtime import find_devices
from jaxgrowth.models.specification import bind
from tests.growth_cases import CUBIC, TRUTH, dense, frame, labelled, reference_fit, unlabelled
from tests.oracles import as_cohort, over_outliers

OUTLIERS = {"outlier_share": 0.08, "outlier_sd": 1.5}


def short_children():
    """From 1 to 10 visits each, with more outliers than the fit expects."""
    data = frame(30, 4, 10, **OUTLIERS)
    data = data[data.groupby("id").cumcount() <= data["id"] % 10].reset_index(drop=True)
    data.loc[data.groupby("id").head(1).index[:12], "agedays"] = 0
    return data


def applied(data):
    fit = reference_fit()
    return replace(fit, bound=bind(fit.spec, as_cohort(data))), unlabelled(fit.params)


def exact(days, y, p):
    return over_outliers(np.asarray(y), *dense(days, p), p["outlier_share"], p["outlier_sd"])


def test_the_likelihood_is_the_full_sum():
    data, p = short_children(), TRUTH | OUTLIERS
    children = [child for _, child in data.groupby("id")]
    each = [
        growth_exact.child_loglik(x["agedays"].to_numpy() / 365.25, x["zwfl"].to_numpy(), p, 0)
        for x in children
    ]
    assert exact(children[9]["agedays"], children[9]["zwfl"], p)[0] == pytest.approx(each[9])
    found = jg.loglik(jg.GrowthSDE(CUBIC), as_cohort(data), labelled(p))
    assert found == pytest.approx(sum(each), abs=1e-3)


def test_outlier_probabilities_and_levels_are_the_full_sums():
    fit, p = applied(data := short_children())
    for who, child in data.groupby("id"):
        # A visit so late that the deviation is forgotten shows the level.
        days, y = [*child["agedays"], 1e40], [*child["zwfl"], np.nan]
        flat = dict.fromkeys(["mean0", "mean1", "mean2", "mean3"], 0.0)
        residual = y - np.append(dense(days[:-1], p)[0], 0)
        _, chances, weights, means, left = exact(days, residual, p | flat)
        np.testing.assert_allclose(fit.outlier_probability[child.index], chances, atol=5e-3)
        level = weights @ means[:, -1]
        variance = (
            weights @ (means[:, -1] ** 2 + left[:, -1, -1]) - level**2 - p["deviation_sd"] ** 2
        )
        assert fit.random_effects["level"][who] == pytest.approx(level, abs=2e-3)
        assert fit.random_effects_sd["level"][who] == pytest.approx(variance**0.5, abs=2e-3)
    errors = fit.likely_errors()
    assert len(errors) > 3 and data["is_outlier"][errors.index].mean() > 0.8


def test_the_smoother_is_the_full_sum_at_visits_and_across_gaps():
    fit, p = applied(data := short_children())
    values = np.where(data.groupby("id").cumcount() % 4 == 2, np.nan, data["zwfl"])
    visits, layout = fit.data.visits._replace(values=values), fit.spec.layout
    slots = fit.population.coefficients(1) * np.ones(fit.n_children)
    mean, found, _ = Paths(layout, find_devices("cpu"), visits, slots).moments()
    for _, child in data.groupby("id"):
        rows, (_, _, weights, means, left) = (
            child.index,
            exact(child["agedays"], values[child.index], p),
        )
        variance = weights @ (means**2 + np.einsum("kii->ki", left)) - (weights @ means) ** 2
        np.testing.assert_allclose(mean[rows], weights @ means, atol=5e-3)
        np.testing.assert_allclose(found[rows] ** 0.5, variance**0.5, atol=5e-3)


def test_a_forecast_is_the_full_sums_and_is_not_dragged_by_an_outlier():
    fit, days, ahead = reference_fit(), [0, 30, 60, 90, 120], [150, 400]
    p, y = unlabelled(fit.params), [-1.0, -0.8, -0.9, -0.7, -4.5]
    history = as_cohort(pd.DataFrame({"id": 1, "agedays": days, "zwfl": y}))
    found = jg.forecast(fit, history, ahead, plug_in=True, any_below=True, threshold=-1.5)
    _, _, weights, means, left = exact(days + ahead, [*y, np.nan, np.nan], p)
    means, left = means[:, -2:], left[:, -2:, -2:] + np.diag(dense(ahead, p)[2])
    variance, share, extra = np.einsum("kii->ki", left), p["outlier_share"], p["outlier_sd"] ** 2
    below = [weights @ ndtr((-1.5 - means) / np.sqrt(variance + x)) for x in (0, extra)]
    np.testing.assert_allclose(found["mean"], weights @ means, atol=2e-3)
    np.testing.assert_allclose(
        found["p_below"], np.average(below, 0, [1 - share, share]), atol=2e-3
    )
    sd = np.sqrt(weights @ (means**2 + variance) - (weights @ means) ** 2 + share * extra)
    np.testing.assert_allclose(found["sd"], sd, atol=2e-3)
    assert found["mean"][0] > -1.5

    rng = np.random.default_rng(0)
    k = rng.choice(len(weights), 200_000, p=weights)
    paths = means[k] + (np.linalg.cholesky(left)[k] @ rng.normal(size=(len(k), 2, 1)))[..., 0]
    paths += (rng.random(paths.shape) < share) * rng.normal(0, extra**0.5, paths.shape)
    assert found["p_below_any"][1] == pytest.approx((paths < -1.5).any(1).mean(), abs=4e-3)


def test_an_absurd_value_is_an_outlier_and_moves_little():
    data = frame(460, 1)
    data.loc[100, "zwfl"] = 60
    fit = jg.fit(jg.GrowthSDE(CUBIC), as_cohort(data, flagged="keep"))
    assert fit.converged and fit.likely_errors().index[0] == 100
    assert abs(fit.params["rate"] - reference_fit().params["rate"]) < fit.se["rate"]


def ou_moments(t, p, log_sigma, first=None):
    """With no `first` value, the start is correlated with the level."""
    decay, settled = np.exp(-p["alpha"] * t), np.exp(2 * log_sigma) / (2 * p["alpha"])
    covariance = settled * (np.exp(-p["alpha"] * np.abs(t[:, None] - t)) - np.outer(decay, decay))
    sd = np.array([p["sd(beta)"], p.get("sd(start)", 0)])
    effects = np.outer(sd, sd) * np.where(np.eye(2), 1, p.get("cor(start,beta)", 0))
    design = np.column_stack([1 - decay, decay])
    return design @ [p["beta"], p.get("start", first)], covariance + design @ effects @ design.T


@pytest.mark.parametrize("case", ["random noise", "condition", "given lmm"])
def test_other_models_have_the_full_sum(case):
    data, total, outliers = frame(8, 5, 6, **OUTLIERS), 0, OUTLIERS.values()
    data["agedays"] -= data.groupby("id")["agedays"].transform("min")
    p = OUTLIERS | {
        "alpha": 3,
        "beta": 0.5,
        "sd(beta)": 0.7,
        "log_sigma": 0.5,
        "measurement_sd": 0.2,
    }
    for _, child in data.groupby("id"):
        t, y = child["agedays"].to_numpy() / 365.25, child["zwfl"].to_numpy()
        if case == "random noise":
            model, u = (
                jg.OU(random=["log_sigma", "beta"], first_visit="model"),
                np.arange(-5, 5.1, 0.5),
            )
            p |= {"start": 0, "sd(start)": 1, "cor(start,beta)": 0.4}
            p |= {"sd(log_sigma)": 0.3, "cor(start,log_sigma)": 0}
            mean, covariance = zip(*(ou_moments(t, p, 0.5 + 0.3 * x) for x in u))
            grid = np.log(0.5 / np.sqrt(2 * np.pi)) - u**2 / 2
            total += over_outliers(y, mean, covariance, 0.04, *outliers, grid)[0]
        elif case == "condition":
            model, (mean, covariance) = (
                jg.OU(first_visit="condition"),
                ou_moments(t[1:], p, 0.5, y[0]),
            )
            carried = np.outer(*[np.exp(-3 * t[1:])] * 2)
            each = [covariance + variance * carried for variance in (0.04, 0.04 + 1.5**2)]
            total += over_outliers(y[1:], [mean] * 2, each, 0.04, *outliers, np.log([0.92, 0.08]))[
                0
            ]
        else:
            model = jg.LMM("t", "1 + t", first_visit="given", measurement_error="robust")
            p = OUTLIERS | {"Intercept": 0.2, "t": 1, "residual_sd": 0.4, "sd(Intercept)": 1}
            p |= {"sd(t)": 2, "cor(Intercept,t)": -0.3}
            design = np.column_stack([t**0, t])
            moments = design @ [0.2, 1], design @ [[1, -0.6], [-0.6, 4]] @ design.T
            whole, first = (
                over_outliers(x, *moments, 0.16, *outliers)[0] for x in (y, np.where(t, np.nan, y))
            )
            total += whole - first
    assert jg.loglik(model, as_cohort(data), p) == pytest.approx(total, abs=0.01)


def test_what_outliers_cannot_go_with_is_refused():
    cohort = as_cohort(frame(30, 0, 12))
    with pytest.raises(jg.ModelError, match="REML"):
        jg.fit(jg.LMM("t", measurement_error="robust"), cohort, reml=True)
    with pytest.raises(jg.ModelError, match="6 random effects"):
        jg.fit(jg.LMM("t", "ns(t, df=6)", measurement_error="robust"), cohort)
    with pytest.raises(jg.ModelError, match="no outliers"):
        jg.fit(jg.LMM("t"), cohort).likely_errors()

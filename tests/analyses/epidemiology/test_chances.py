"""Recovery and prevalence, against dense Gaussians and counts."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, norm

import jaxgrowth as jg
from tests.analyses.prediction.test_forecast import NOISY, NOISY_OU, dense_sde
from tests.growth_cases import dense, reference_fit, unlabelled
from tests.oracles import as_cohort
from tests.prediction_cases import Known, with_arms


def by_hand(weights, mean, covariance, z, threshold):
    """For a mixture of bivariate normals: the prevalence, and then the recovery from `z`."""
    sd = np.sqrt(np.einsum("kii->ki", covariance))
    prevalence = np.average(norm.cdf(threshold, mean[:, 1], sd[:, 1]), weights=weights)
    weights, slope = (
        weights * norm.pdf(z, mean[:, 0], sd[:, 0]),
        covariance[:, 0, 1] / sd[:, 0] ** 2,
    )
    later = mean[:, 1] + slope * (z - mean[:, 0])
    left = sd[:, 1] ** 2 - (slope * sd[:, 0]) ** 2
    figures = [later, later**2 + left, norm.sf(threshold, later, left**0.5)]
    expected, square, above = np.average(figures, 1, weights)
    return [prevalence, expected, (square - expected**2) ** 0.5, above]


def found_by(fit, start, end, z, threshold, **options):
    later = jg.recovery(fit, start, end, start_z=z, threshold=threshold, **options)
    share = jg.prevalence(fit, end, threshold=threshold, **options)
    return share, later, [share["estimate"][0], *later.loc[0, ["expected", "sd", "p_above"]]]


def test_outliers_are_allowed_for_at_both_ages():
    fit = reference_fit()

    def exact(params):
        p = unlabelled(params)
        (mean, true, error), odd = dense([60, 300], p), np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
        covariance = true + (error + odd * p["outlier_sd"] ** 2)[:, :, None] * np.eye(2)
        weights = np.where(odd, p["outlier_share"], 1 - p["outlier_share"]).prod(1)
        return np.array(by_hand(weights, np.tile(mean, (4, 1)), covariance, -3, -1))

    share, later, found = found_by(fit, 60, 300, -3, -1)
    np.testing.assert_allclose(found, exact(fit.params), atol=1e-9)
    slopes = [(exact(fit.params + 1e-7 * x) - found) / 1e-7 for x in np.eye(fit.n_params)]
    se = np.sqrt(np.diag(np.transpose(slopes) @ fit.cov() @ np.array(slopes)))
    width = (later["p_above_upper"] - later["p_above_lower"])[0] / (2 * 1.96)
    np.testing.assert_allclose([share["se"][0], later["se"][0], width], se[[0, 1, 3]], rtol=0.02)
    assert share["observed"][0] == pytest.approx(found[0], abs=0.02)


def test_a_random_rate_and_noise_with_inputs_are_summed_over():
    known = Known.of(NOISY_OU, as_cohort(with_arms(0)), NOISY)
    own = {name: value for name, value in NOISY.items() if "(" not in name}
    mixture = dense_sde(NOISY, own, np.array([50, 250]) / 365.25, np.ones(2))
    found = found_by(known, 50, 250, -3, -2, at={"x": 1})[2]
    np.testing.assert_allclose(found, by_hand(*mixture, -3, -2), atol=2e-4)


def test_a_low_child_is_likelier_to_be_of_the_low_group(trial_fit):
    p = trial_fit.params
    means = np.outer(p["Intercept"] + np.array([0, p["arm[T.treated]"]]), [1, 1])
    covariance = np.array([p["sd(Intercept)"] ** 2 + p["residual_sd"] ** 2 * np.eye(2)] * 2)
    expected = by_hand(np.ones(2), means, covariance, -3, -2)
    np.testing.assert_allclose(found_by(trial_fit, 3, 9, -3, -2)[2], expected, atol=1e-9)
    table = jg.recovery(trial_fit, [3, 6], [6, 9], by="arm")
    assert len(table) == 2 * 2 * 3 and (table["end"] > table["start"]).all()
    with pytest.raises(jg.JaxgrowthError, match="no children who measure 80"):
        jg.recovery(trial_fit, 3, 9, start_z=80)
    with pytest.raises(jg.JaxgrowthError, match="is after an age"):
        jg.recovery(trial_fit, 9, 3)


def test_observed_prevalence_has_wilsons_limits_and_repeats_add_nothing():
    low = np.arange(40) < 6
    once = pd.DataFrame({"id": range(40), "agedays": 100, "zwfl": -3.0 * low, "arm": low * 1})
    thrice = pd.concat([once.assign(agedays=day) for day in (98, 100, 102)])
    expected = [0.15, *binomtest(6, 40).proportion_ci(method="wilson")]
    for frame in (once, thrice):
        found = jg.prevalence(as_cohort(frame), [100, 200], window=5)
        np.testing.assert_allclose(found.loc[0, ["estimate", "lower", "upper"]], expected)
        assert found["visits"].tolist() == [len(frame), 0] and np.isnan(found["estimate"][1])
    none = jg.prevalence(as_cohort(thrice), 100, by="arm", window=5).iloc[0]
    assert none["estimate"] == none["lower"] == 0
    assert none["upper"] == pytest.approx(binomtest(0, 34).proportion_ci(method="wilson").high)
    with pytest.raises(jg.JaxgrowthError, match="No visit is within"):
        jg.prevalence(as_cohort(thrice), 3)

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import jaxgrowth as jg
from tests.oracles import as_cohort
from tests.prediction_cases import SPLINE_LMM, Known, cubic_fit, lmm_fit, with_arms


@pytest.fixture(scope="module")
def adjusted():
    """The kernels of `lmm_fit`, with a slope by arm, and an arm's effect that follows `size`."""
    frame = with_arms(2, 300)
    size = np.random.default_rng(0).normal(3, 0.5, 300)[frame["id"]]
    frame = frame.assign(size=size, zwfl=frame["zwfl"] + 0.3 * size * frame["group"])
    fixed = SPLINE_LMM.fixed.replace("arm + x", "group * size + group:t")
    return jg.fit(jg.LMM(fixed, "1 + t", residual="ar1"), as_cohort(frame))


def combination(fit, weights):
    weights = pd.Series(weights).reindex(fit.params.index, fill_value=0)
    return weights @ fit.params, np.sqrt(weights @ fit.cov() @ weights)


def test_a_constant_effect_is_its_coefficient():
    fit = lmm_fit()
    for column, label, level in [("arm", "arm[T.b]", "b"), ("x", "x", 1)]:
        found = jg.contrast(fit, column, [30, 200])
        assert found["level"].tolist() == [level] * 2 and found["age"].tolist() == [30, 200]
        expected = fit.table().loc[label]
        np.testing.assert_allclose(found[expected.index], [expected] * 2, rtol=1e-6)
    turned = jg.contrast(fit, "arm", 30, reference="b")
    assert turned["estimate"][0] == pytest.approx(-fit.params["arm[T.b]"])
    assert turned["level"][0] == "a" and turned.attrs["reference"] == "b"


def test_it_averages_over_the_other_covariates_or_fixes_them(adjusted):
    size = adjusted.data.cohort.per_child("size")[0].mean()
    for at, value in [(None, size), ({"size": 2}, 2)]:
        found = jg.contrast(adjusted, "group", 300, at=at).iloc[0]
        expected = combination(adjusted, {"group": 1, "group:size": value, "group:t": 300 / 365.25})
        assert found["estimate"] == pytest.approx(expected[0], abs=1e-10)
        assert found["se"] == pytest.approx(expected[1], rel=1e-4)
    means = jg.population_mean(adjusted, ages=300, at={"size": 2})
    assert means["group"].tolist() == [0, 1]
    assert np.diff(means["mean"]) == pytest.approx(found["estimate"])


def test_a_change_and_one_unit_more(adjusted):
    change = jg.contrast(adjusted, "group", 300, since=100)[["estimate", "se"]]
    np.testing.assert_allclose(change, [combination(adjusted, {"group:t": 200 / 365.25})], 1e-5)
    more = jg.contrast(adjusted, "size", 100, by="group")
    expected = [combination(adjusted, {"size": 1, "group:size": k}) for k in (0, 1)]
    np.testing.assert_allclose(more[["estimate", "se"]], expected, rtol=1e-5)
    assert more["level"].tolist() == ["+1"] * 2
    tenth = jg.contrast(adjusted, "size", 100, by="group", more=0.1)
    np.testing.assert_allclose(10 * tenth["estimate"], more["estimate"])


def test_an_sdes_difference_is_that_of_its_means_and_has_the_error_of_its_draws():
    fit = cubic_fit()
    found = jg.contrast(fit, "site", [100, 600])
    means = jg.population_mean(fit, ages=[100, 600])["mean"].to_numpy()
    np.testing.assert_allclose(found["estimate"], means[2:] - means[:2])
    population = fit.from_entry
    vectors = np.random.default_rng(0).multivariate_normal(
        population.vector, fit.variation(1).whole_covariance / 100, 1000
    )
    parameters = population.spec.parameters
    draws = [dict(zip(parameters.labels, parameters.report(x, population.floor))) for x in vectors]
    drawn = jg.contrast(Known.of(population.spec, fit.data.cohort, *draws), "site", [100, 600])
    np.testing.assert_allclose(10 * drawn["se"], found["se"], rtol=0.06)
    np.testing.assert_allclose(found["p"], 2 * norm.sf(abs(found["estimate"] / found["se"])))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("arms", 30), {}, "Did you mean 'arm'"),
        (("arm", 3000), {}, "says nothing of the age 3000"),
        (("arm", 30), {"since": -900}, "says nothing of the age -900"),
        (("arm", 30), {"reference": "c"}, "no level of arm 'c'"),
        (("arm", 30), {"by": "arm"}, "being compared"),
        (("x", 30), {"at": {"arm": "c"}}, "'c'|never saw: c"),
    ],
)
def test_mistakes_are_named(arguments, options, message):
    with pytest.raises(jg.JaxgrowthError, match=message):
        jg.contrast(lmm_fit(), *arguments, **options)

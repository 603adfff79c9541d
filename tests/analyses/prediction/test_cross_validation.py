import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import jaxgrowth as jg
from jaxgrowth.analyses.prediction.forecast import predict_from
from jaxgrowth.analyses.prediction.schedule import plan
from jaxgrowth.engine.prediction.forecasting import Request
from jaxgrowth.models.specification import bind
from tests.oracles import as_cohort
from tests.prediction_cases import SPLINE_LMM, cubic_fit, with_arms


def normal_scores(seen, mean, sd):
    z = (seen - mean) / sd
    return {
        "rmse": np.sqrt(np.mean((seen - mean) ** 2)),
        "crps": np.mean(sd * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)),
        "log_score": -np.mean(norm.logpdf(seen, mean, sd)),
        "coverage": np.mean(abs(z) < norm.ppf(0.95)),
        "brier": np.mean((norm.cdf(-1, mean, sd) - (seen < -1)) ** 2),
    }


def test_scores_equal_those_of_forecasts_made_by_hand():
    frame = with_arms(7, 80, visits=6, jitter=0)
    cohort, values = as_cohort(frame), frame["zwfl"].to_numpy().reshape(80, 6)
    found = jg.cross_validate({"lmm": SPLINE_LMM}, cohort, horizons=120, folds=2, threshold=-1)
    fold, model, last = np.random.default_rng(0).permutation(80) % 2, [], []
    for held in (fold == 0, fold == 1):
        fit, own = jg.fit(SPLINE_LMM, cohort.select_children(~held)), cohort.select_children(held)
        # From the third visit, the last is 90 days on, which is within a quarter of the horizon.
        pairs = [(0, 4), (1, 5), (2, 5)]
        sd = np.sqrt(np.mean([(values[~held, b] - values[~held, a]) ** 2 for a, b in pairs]))
        for a, b in pairs:
            ages = np.arange(a + 1, b + 1) * 30
            made = jg.forecast(fit, own.select(own.ages <= 30 * a), ages, future=frame)
            model.append(
                [values[held, b], *made[made["age"] == ages[-1]][["mean", "sd"]].to_numpy().T]
            )
            last.append([values[held, b], values[held, a], np.full(40, sd)])
    expected = pd.DataFrame([normal_scores(*np.hstack(parts)) for parts in (model, last)])
    assert found[["model", "n"]].to_numpy().tolist() == [["lmm", 240], ["last value", 240]]
    np.testing.assert_allclose(found[expected.columns], expected, rtol=2e-4)


@pytest.mark.optimised
def test_a_mixtures_scores_agree_with_its_quantiles():
    fit = cubic_fit()
    frame = pd.DataFrame({"id": 1, "agedays": [0, 700], "zwfl": [0.5, -2.5], "site": "SA"})
    bound = bind(fit.from_entry.spec, as_cohort(frame))
    cases = plan(bound, np.array([0]), np.array([700.0]), None, 30, np.array([-2.5]))
    found = predict_from(fit, cases, Request(-2, 0.9, scores=True), "auto", 1, False)
    history, grid = as_cohort(frame[:1]), np.arange(-8.5, 12, 0.2)
    cdf = np.array([jg.forecast(fit, history, 700, threshold=z)["p_below"][0] for z in grid])
    crps = np.trapezoid(cdf[:31] ** 2, dx=0.2) + np.trapezoid((1 - cdf[30:]) ** 2, dx=0.2)
    assert found["crps"][0] == pytest.approx(crps, rel=1e-3)
    assert found["log_score"][0] == pytest.approx(-np.log((cdf[31] - cdf[29]) / 0.4), abs=0.02)


@pytest.mark.optimised
def test_the_true_model_beats_the_last_value_and_covers():
    cohort = jg.datasets.two_site(300, seed=3)
    found = jg.cross_validate(
        [jg.datasets.TWO_SITE_MODEL], cohort, folds=2, origins=3, horizons=[30, 180]
    )
    sde, last = (found[found["model"] == name] for name in ("Cubic SDE", "last value"))
    for score in ("rmse", "crps", "log_score"):
        assert (sde[score].to_numpy() < last[score].to_numpy()).all()
    assert (last["crps"].to_numpy() - sde["crps"].to_numpy() > 2 * last["crps_se"].to_numpy()).all()
    np.testing.assert_allclose(sde["coverage"], 0.9, atol=0.04)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "folds is a whole number"),
        ({"horizons": 5000}, "No two visits"),
        ({"horizons": [-1]}, "must be positive"),
        ({"models": ["OU"]}, "Give models"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(jg.JaxgrowthError, match=message):
        jg.cross_validate(**{"models": SPLINE_LMM, "cohort": as_cohort(with_arms(0, 10))} | options)

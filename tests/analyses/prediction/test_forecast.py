from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from scipy.optimize import brentq
from scipy.special import softmax
from scipy.stats import multivariate_normal, norm

import jaxgrowth as jg
from jaxgrowth.analyses.prediction.forecast import PAST
from jaxgrowth.analyses.prediction.history import BEYOND
from tests.oracles import as_cohort, covariance_of, simulate_ou
from tests.prediction_cases import MONTH, Known, child, cubic_fit, entry_params, lmm_fit, with_arms

COLUMNS = ["mean", "sd", "lower", "upper", "p_below"]
NOISY_OU = jg.OU(
    random=["alpha", "beta", "log_sigma"], correlated=True, measurement_error=True, inputs="x"
)
# A tenth of these children would not revert.
NOISY = {"alpha": 4, "beta": -0.5, "log_sigma": 0.6, "input:x": -3, "start": 0.2}
NOISY |= {"measurement_sd": 0.3, "sd(alpha)": 3, "sd(beta)": 0.8, "sd(log_sigma)": 0.25}
NOISY |= {"sd(start)": 1.1, "cor(alpha,beta)": 0.3, "cor(alpha,log_sigma)": 0.4}
NOISY |= {"cor(beta,log_sigma)": -0.2, "cor(start,alpha)": 0.1, "cor(start,beta)": 0.5}
NOISY |= {"cor(start,log_sigma)": 0.0}


def dense_sde(params, mean, t, x):
    """Weights, means and covariances of the values at `t`, on a fine grid of reverting children."""
    rate, sign = ("alpha", 1) if "alpha" in mean else ("a1", -1)
    linear = [name for name in ("beta", "a2", "a3", "start") if f"sd({name})" in params]
    full = covariance_of(params, [rate, "log_sigma", *linear])
    unit, unit_weights = np.polynomial.legendre.leggauss(70)
    half = (abs(mean[rate]) + 7 * params[f"sd({rate})"]) / 2
    grid = np.meshgrid(sign * half * (unit + 1) - mean[rate], np.linspace(-1.6, 1.6, 41))
    effects = np.column_stack([part.ravel() for part in grid])
    weights = multivariate_normal(cov=full[:2, :2]).pdf(effects) * np.tile(unit_weights, 41)
    slopes = np.linalg.solve(full[:2, :2], full[:2, 2:])
    p = {name: np.full(len(effects), float(value)) for name, value in mean.items()}
    for name, moved in zip([rate, "log_sigma", *linear], np.hstack([effects, effects @ slopes]).T):
        p[name] += moved

    a, edges = -sign * p[rate][:70, None], np.append(0, t)
    unit, unit_weights = np.polynomial.legendre.leggauss(40)
    s = edges[:-1, None] + np.diff(edges)[:, None] * (unit + 1) / 2
    kernel = np.exp(a[..., None, None] * np.maximum(t[:, None, None] - s, 0))
    kernel *= np.tri(len(t))[:, :, None] * np.diff(edges)[:, None] * unit_weights / 2
    columns = {f"a{k + 2}": (kernel * s**k).sum((2, 3)) for k in range(4)}
    columns |= {"beta": -a * columns["a2"], "start": np.exp(a * t)}
    columns["input:x"] = (kernel * np.append(x[0], x[:-1])[:, None]).sum((2, 3))
    columns = {name: np.tile(column, (41, 1)) for name, column in columns.items()}
    a = np.tile(a, (41, 1))[..., None]
    cov = np.exp(a * abs(t - t[:, None])) * np.expm1(2 * a * np.minimum(t, t[:, None])) / (2 * a)
    cov *= np.exp(2 * p["log_sigma"])[:, None, None]
    design = np.stack([columns[name] for name in linear], 2)
    cov += design @ (full[2:, 2:] - full[2:, :2] @ slopes) @ design.mT
    cov += mean.get("measurement_sd", 0) ** 2 * np.eye(len(t))
    return weights, sum(p[k][:, None] * column for k, column in columns.items() if k in p), cov


def given(y, weights, means, cov):
    """The mixture of the later values, given that the first ones are `y`."""
    n, miss = len(y), (y - means[:, : len(y)])[..., None]
    solved, gain = (
        np.linalg.solve(cov[:, :n, :n], miss),
        np.linalg.solve(cov[:, :n, :n], cov[:, :n, n:]),
    )
    deviance = (miss * solved).sum((1, 2)) + np.linalg.slogdet(cov[:, :n, :n])[1]
    later = means[:, n:] + (gain * miss).sum(1), cov[:, n:, n:] - cov[:, n:, :n] @ gain
    return softmax(np.log(weights + 1e-300) - deviance / 2), *later


def summarised(weights, means, cov, threshold=-2):
    rows = []
    for m, s in zip(means.T, np.sqrt(np.diagonal(cov, axis1=1, axis2=2)).T):

        def excess(z, p=0.0, m=m, s=s):
            return weights @ norm.cdf(z, m, s) - p

        sd = np.sqrt(weights @ (m**2 + s**2) - (weights @ m) ** 2)
        limits = [brentq(excess, -99, 99, args=p) for p in (0.05, 0.95)]
        rows.append([weights @ m, sd, *limits, excess(threshold)])
    return np.array(rows)


def simulated_any(weights, means, cov, threshold):
    rng = np.random.default_rng(0)
    node = rng.choice(len(weights), 400_000, p=weights)
    noise = np.linalg.cholesky(cov)[node] @ rng.normal(size=(len(node), means.shape[1], 1))
    return np.maximum.accumulate(means[node] + noise[..., 0] < threshold, axis=1).mean(0)


def noisy_ou(*values):
    return Known.of(NOISY_OU, as_cohort(simulate_ou(0, 10, 25)), *values or [NOISY])


def noisy_mixture(params, days, y, ages, x):
    mean = {name: value for name, value in params.items() if "(" not in name}
    return given(np.array(y), *dense_sde(params, mean, np.append(days, ages) / 365.25, np.array(x)))


@pytest.mark.parametrize(
    ("days", "y"),
    [([0], [0.4]), ([365], [-2.6]), ([3, 30, 95, 120, 200], [-1, -1.8, -2.4, -2.2, -3.9])],
)
@pytest.mark.optimised
def test_the_cubic_sde_matches_a_dense_gaussian(days, y):
    fit, ages = cubic_fit(), np.array([days[-1] + 20, 500, 730])
    params = entry_params(fit)
    names = [name for name in params if name.isidentifier()]
    mean = {name: params[name] + params.get(f"{name}:site[T.TZ]", 0) for name in names}
    t = np.append(days, ages) / 730.5
    mixture = given(np.array(y), *dense_sde(params, mean, t, 0 * t))
    found = jg.forecast(
        fit, child(days, y, site="TZ"), ages, threshold=-1, any_below=True, plug_in=True
    )
    assert fit.spec.age_range[0] == 0
    np.testing.assert_allclose(found[COLUMNS], summarised(*mixture, -1), atol=5e-4)
    np.testing.assert_allclose(found["p_below_any"], simulated_any(*mixture, -1), atol=5e-3)


@pytest.mark.parametrize(
    ("days", "y"), [([0], [1.5]), ([40, 70, 130, 160, 190], [0.3, -0.4, -1.1, -1.9, -2.8])]
)
def test_error_inputs_and_a_deep_cut_match_a_dense_gaussian(days, y):
    ages, past, coming = [200, 400, 700], [1, 0, 1, 1, 0][: len(days)], [1, 0, 1]
    future = pd.DataFrame({"id": "c", "agedays": ages, "x": coming})
    found = jg.forecast(noisy_ou(), child(days, y, x=past), ages, future=future)
    expected = summarised(*noisy_mixture(NOISY, days, y, ages, past + coming))
    np.testing.assert_allclose(found[COLUMNS], expected, atol=1e-3)


def test_draws_of_the_parameters_are_mixed():
    draws = [NOISY, NOISY | {"beta": 3.0, "alpha": 12}]
    parts = [noisy_mixture(params, [0, 30], [0, 1], [60, 300], [0] * 4) for params in draws]
    weights, means, cov = (np.concatenate(part) for part in zip(*parts))
    found = jg.forecast(noisy_ou(*draws), child([0, 30], [0, 1], x=0), [60, 300], future={"x": 0})
    np.testing.assert_allclose(found[COLUMNS], summarised(weights / 2, means, cov), atol=1e-3)


def test_an_lmm_with_a_spline_matches_a_dense_gaussian():
    fit, days, y = lmm_fit(), np.array([10, 50, 80, 150, 200, 300]), np.array([-1, -2, -1.5])
    rows = pd.DataFrame({"t": days / 365.25, "arm": "b", "x": [0, 1, 0, 1, 1, 0]})
    fitted = fit.data.cohort.to_frame().assign(t=fit.data.cohort.days / 365.25)
    design = model_matrix(fit.model.fixed, fitted).model_spec.get_model_matrix(rows)
    p, z = fit.params, np.column_stack([np.ones(6), rows["t"]])
    visit = np.array([0, 1, 2, 4, 6, 9])  # those to come are counted at the usual 30 days
    cov = z @ covariance_of(p, ["Intercept", "t"]) @ z.T
    cov += p["residual_sd"] ** 2 * p["rho"] ** abs(visit - visit[:, None])
    mixture = given(y, np.ones(1), (design @ p[design.columns]).to_numpy()[None], cov[None])

    history = child(days[:3], y, arm="b", x=[0, 1, 0])
    options = {"future": {"x": [0, 1, 1]}, "any_below": True, "plug_in": True}
    found = jg.forecast(fit, history, [300, 150, 200], **options)
    np.testing.assert_allclose(found[COLUMNS], summarised(*mixture), atol=1e-7)
    np.testing.assert_allclose(found["p_below_any"], simulated_any(*mixture, -2), atol=3e-3)
    table = pd.DataFrame({"id": "c", "agedays": days[3:], "x": [1, 1, 0]})[::-1]
    by_table = jg.forecast(fit, history, days[3:], future=table, plug_in=True)
    pd.testing.assert_frame_equal(by_table, found.drop(columns="p_below_any"))


@pytest.fixture(scope="module")
def new_children():
    """A fit's own population, so that only the forecast is on trial, with no visit missed."""
    design = replace(jg.datasets.TWO_SITE_DESIGN, n_children=6000, jitter=0, missed=0, start=None)
    fit = cubic_fit()
    model = fit.model.modelled
    return jg.simulate(model, replace(design, whole_days=False), entry_params(fit), seed=5)


@pytest.mark.parametrize("months", [range(13), [12], [0]])
@pytest.mark.optimised
def test_intervals_cover_and_probabilities_are_calibrated(new_children, months):
    values = new_children.values.reshape(-1, 25)
    history = new_children.select(np.isin(np.rint(new_children.ages / MONTH), months))
    later = [months[-1] + 1, months[-1] + 3, 24]
    found = jg.forecast(cubic_fit(), history, np.array(later) * MONTH, plug_in=True)
    lower, upper, p = (found[k].to_numpy().reshape(-1, 3) for k in ("lower", "upper", "p_below"))
    seen = values[:, later]
    np.testing.assert_allclose(((lower < seen) & (seen < upper)).mean(0), 0.9, atol=0.02)
    bands = np.digitize(values[:, months[-1]], [-2, -1, 0, 1])
    for band in range(5):
        risk, fell = p[bands == band], seen[bands == band] < -2
        assert (abs((fell - risk).sum(0)) < 3.5 * np.sqrt((risk * (1 - risk)).sum(0)) + 1).all()


@pytest.mark.parametrize("until", [8, 380])
def test_more_nodes_change_nothing(until):
    cohort = cubic_fit().data.cohort
    history, ages = cohort.select(cohort.ages < until), [400, 550, 730.5]
    fine = jg.forecast(cubic_fit(), history, ages, nodes=24)[COLUMNS]
    np.testing.assert_allclose(jg.forecast(cubic_fit(), history, ages)[COLUMNS], fine, atol=5e-4)


@pytest.mark.optimised
def test_a_child_is_the_same_alone_as_in_a_batch():
    cohort = jg.datasets.two_site(600, seed=2)
    history = cohort.select(cohort.ages < 30 + cohort.child % 7 * 90)
    ages = [300, 600, 700]
    batch = jg.forecast(cubic_fit(), history, ages, any_below=True)
    for k in (0, 333, 599):
        alone = history.select_children(np.arange(600) == k)
        alone = jg.forecast(cubic_fit(), alone, ages, any_below=True)
        own = batch[3 * k : 3 * k + 3].reset_index(drop=True)
        pd.testing.assert_frame_equal(alone, own, rtol=1e-10, atol=0)


def test_a_saved_fit_forecasts_as_the_live_one(tmp_path):
    cases = [
        (cubic_fit(), child([5, 40], [0, -1], site="SA"), None),
        (lmm_fit(), child([5, 40], [0, -1], arm="a", x=0), {"x": 1}),
    ]
    for fit, history, future in cases:
        fit.save(tmp_path / "fit.json")
        loaded = jg.load(tmp_path / "fit.json")
        live, saved = (
            jg.forecast(f, history, [100, 900], future=future, extrapolate=True)
            for f in (fit, loaded)
        )
        pd.testing.assert_frame_equal(live, saved, check_exact=True)
        assert live["extrapolated"].tolist() == [False, True]


def test_ages_are_in_the_unit_of_the_history():
    frame = pd.DataFrame({"id": 1, "months": [1, 2], "zwfl": [0, -1], "site": "SA"})
    months = jg.forecast(cubic_fit(), as_cohort(frame, age="months", age_unit="months"))
    days = jg.forecast(cubic_fit(), child([MONTH, 2 * MONTH], [0, -1], site="SA"), [3 * MONTH])
    assert months["age"].tolist() == list(range(3, 25))
    assert not months["extrapolated"].any()
    np.testing.assert_allclose(months[COLUMNS][:1], days[COLUMNS], atol=5e-4)


def test_rows_without_a_forecast_say_why():
    frame = pd.DataFrame({"id": [1, 2, 3], "agedays": [50, 150, 50], "zwfl": 0.0})
    found = jg.forecast(cubic_fit(), as_cohort(frame.assign(site=["SA", "SA", None])), [100, 200])
    missing = "no visit could be used: the child's site is missing"
    assert found["note"].tolist() == ["", "", PAST, "", missing, missing]
    assert found["mean"].notna().tolist() == (found["note"] == "").tolist()


def test_visits_long_before_the_cohorts_entry_are_not_used():
    late = Known.of(NOISY_OU, as_cohort(simulate_ou(0, 10, enrol=(365, 365))), NOISY)
    whole = jg.forecast(late, child([30, 360, 400], [5, 0, 1], x=0), 420)
    rest = jg.forecast(late, child([360, 400], [0, 1], x=0), 420)
    np.testing.assert_allclose(whole[COLUMNS], rest[COLUMNS])
    assert "before the youngest age fitted" in whole["note"][0]
    assert rest["note"][0] == ""


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"site": "XX"}, {}, "never saw: XX"),
        ({}, {}, "no column 'site'"),
        ({"site": "SA"}, {"ages": [20]}, "No age asked for is after"),
        ({"site": "SA"}, {"ages": [np.nan]}, "none may be missing"),
        ({"site": "SA"}, {"ages": "soon"}, "takes numbers"),
        ({"site": "SA"}, {"ages": range(5000)}, "the limit is"),
        ({"site": "SA"}, {"level": 90}, "level must be"),
        ({"site": "SA"}, {"threshold": np.nan}, "threshold must be a finite number"),
        ({"site": "SA"}, {"future": {"x": 1}}, "no time-varying column"),
    ],
)
def test_bad_requests_are_refused(columns, options, message):
    with pytest.raises(jg.JaxgrowthError, match=message):
        jg.forecast(cubic_fit(), child([50], [0], **columns), **{"ages": [100]} | options)


def test_future_values_must_be_complete():
    history = as_cohort(with_arms(2, 2, visits=2))
    with pytest.raises(jg.DataError, match="needs future values of x"):
        jg.forecast(lmm_fit(), history, [100])
    with pytest.raises(jg.DataError, match="3 future values for 1 ages"):
        jg.forecast(lmm_fit(), history, [100], future={"x": [1, 2, 3]})
    table = pd.DataFrame({"id": [0], "agedays": [100], "x": [1]})
    with pytest.raises(jg.DataError, match="x for child 1 at age 100"):
        jg.forecast(lmm_fit(), history, [100], future=table)


def test_a_failed_fit_is_refused():
    with pytest.raises(jg.JaxgrowthError, match="did not converge"):
        jg.forecast(replace(cubic_fit(), failure="stalled"), child([50], [0], site="SA"), 100)


def test_a_mistyped_age_supports_nothing(tmp_path):
    frame = simulate_ou(4, 100)
    frame.loc[11, "agedays"] *= 10
    fit, ages = jg.fit(jg.LMM("t"), as_cohort(frame)), [300, 370, 1460]
    fit.save(tmp_path / "fit.json")
    saved, history = jg.load(tmp_path / "fit.json"), child([50], [0])
    found = jg.forecast(saved, history, ages)
    assert found["note"].tolist() == ["", "", BEYOND] and np.isnan(found["mean"][2])
    assert jg.forecast(saved, history, 1460)["note"][0] == BEYOND
    assert jg.forecast(saved, history)["age"].max() == 11 * MONTH
    for extrapolate in (False, True):
        pairs = jg.regression_to_mean(saved, 50, 0, ages, extrapolate=extrapolate)
        for table in (
            jg.forecast(saved, history, ages, extrapolate=extrapolate),
            jg.population_mean(fit, ages=ages, extrapolate=extrapolate),
            pairs.rename(columns={"expected": "mean"}),
        ):
            assert table["extrapolated"].tolist() == [False, True, True]
            assert table["mean"].notna().tolist() == [True, True, extrapolate]
    assert jg.implied_correlation(saved, ages).attrs["extrapolated"] == ages[1:]
    assert jg.implied_correlation(saved).index.max() == 336

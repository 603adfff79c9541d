"""Model tables, Wald tests and profile intervals."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.stats import chi2

import jaxgrowth as jg
from jaxgrowth.inference.intervals import profile
from tests.oracles import as_cohort, simulate_ou

LINE = jg.LMM("t", "1")
SLOPES = jg.LMM("t", "1 + t")


@pytest.fixture(scope="module")
def frame():
    """Six visits at the same ages, so that the children share one covariance matrix."""
    frame = simulate_ou(3, n=60, visits=6, gap=90, jitter=0, half_life=5, trend=0.3)
    slopes = np.random.default_rng(0).normal(0, 0.7, 60)[frame["id"]]
    z = frame["zwfl"] + slopes * frame["agedays"] / 365.25
    return frame.assign(zwfl=z, site=np.array(["a", "b", "c"])[frame["id"] % 3])


@pytest.fixture(scope="module")
def cohort(frame):
    return as_cohort(frame)


@pytest.fixture(scope="module")
def fits(cohort):
    models = {"line": LINE, "sites": jg.LMM("t + site", "1"), "slopes": SLOPES}
    return {name: jg.fit(model, cohort) for name, model in models.items()}


def test_the_table_and_its_tests(fits):
    table = jg.compare(fits)
    assert table.index.tolist() == list(fits)
    np.testing.assert_allclose(table["bic"], [fit.bic for fit in fits.values()])
    np.testing.assert_allclose(table["delta_aic"], table["aic"] - table["aic"].min())
    gain = 2 * (table["loglik"] - fits["line"].loglik)
    assert table["against"].fillna("").tolist() == ["", "line", "line"]
    assert table.loc["sites", "p"] == pytest.approx(chi2.sf(gain["sites"], 2))
    assert table.loc["slopes", "p"] == pytest.approx(chi2.sf(gain["slopes"], [1, 2]).mean())
    assert jg.compare(list(fits.values())).index.is_unique


def test_a_line_is_nested_in_a_spline_but_not_in_another_curve(fits, cohort):
    curves = {"spline": "bs(t, df=3)", "other": "I(t**2) + I(t**3) + I(t**4)"}
    curves = {name: jg.fit(jg.LMM(fixed), cohort) for name, fixed in curves.items()}
    table = jg.compare({"line": fits["line"], **curves})
    assert table.loc["spline", ["against", "df"]].tolist() == ["line", 2]
    assert np.isnan(table.loc["other", "p"])


def test_an_ou_process_is_nested_in_a_polynomial_sde_but_an_lmm_is_not(cohort):
    options = {"first_visit": "condition", "measurement_error": False}
    slow = as_cohort(simulate_ou(4, n=60))
    models = [
        jg.OU(**options),
        jg.PolynomialSDE(1, **options),
        jg.LMM("1", first_visit="condition"),
    ]
    table = jg.compare([jg.fit(model, slow) for model in models])
    assert table["against"].fillna("").tolist() == ["", "OU process", ""]


def test_a_failed_fit_is_not_ranked(fits):
    failed = replace(fits["slopes"], loglik=0.0, failure="the gradient is not yet zero")
    table = jg.compare({"line": fits["line"], "failed": failed})
    assert table.loc["failed", ["loglik", "aic", "delta_bic", "p"]].isna().all()
    assert table.loc["line", "delta_aic"] == 0
    assert "did not converge" in table.loc["failed", "note"]
    for use in (jg.wald_test, jg.profile_interval):
        with pytest.raises(jg.JaxgrowthError, match="did not converge"):
            use(failed, "t")


def test_unlike_fits_are_refused_with_a_remedy(fits, frame, cohort):
    line, reml = fits["line"], jg.fit(LINE, cohort, reml=True)
    dropping = jg.fit(replace(LINE, first_visit="drop"), cohort)
    cases = [
        ([line, dropping], "first_visit='given'"),
        ([line, jg.fit(LINE, as_cohort(frame.iloc[1:]))], "360 and 359 visits"),
        ([line, reml], "reml=False"),
        ([reml, jg.fit(jg.LMM("t + site"), cohort, reml=True)], "fixed effects"),
        ([reml, jg.fit(replace(LINE, time_scale=30), cohort, reml=True)], "fixed effects"),
    ]
    for pair, message in cases:
        with pytest.raises(jg.ModelError, match=message):
            jg.compare(pair)
        forced = jg.compare(pair, force=True)
        assert forced["aic"].notna().all() and forced["p"].isna().all()
        assert "not comparable" in forced["note"].iloc[1]
    assert jg.compare([reml, jg.fit(SLOPES, cohort, reml=True)])["df"].iloc[1] == 2
    with pytest.raises(jg.JaxgrowthError, match="a list or a dict"):
        jg.compare(line)


def test_wald_tests(fits):
    fit, sites = fits["sites"], ["site[T.b]", "site[T.c]"]
    assert jg.wald_test(fit, "t").p == pytest.approx(fit.pvalues["t"])
    assert jg.wald_test(fit, "t", value=fit.params["t"] + fit.se["t"]).statistic == pytest.approx(1)
    estimate, covariance = fit.params[sites], fit.cov().loc[sites, sites]
    joint = jg.wald_test(fit, sites)
    assert joint.statistic == pytest.approx(estimate @ np.linalg.solve(covariance, estimate))
    pairs = jg.wald_test(fit, [*sites, {sites[0]: 1, sites[1]: -1}])
    assert (pairs.df, pairs.p) == (2, pytest.approx(joint.p))
    # The sites are the same size, so every difference is as precise.
    assert pairs.table["se"].tolist() == pytest.approx([fit.se[sites[0]]] * 3)
    assert "site[T.b] - site[T.c]" in str(pairs)
    robust = jg.wald_test(fit, "t", sandwich=True).table["se"].iloc[0]
    assert robust == pytest.approx(fit.sandwich_se["t"])


@pytest.mark.parametrize(
    ("contrasts", "value", "message"),
    [
        ("site[b]", 0, "Did you mean"),
        ("sd(Intercept)", 0, "edge"),
        ({"t": 0}, 0, "not zero"),
        (["t", "t"], [0, 1], "at once"),
        ("t", [0, 1], "one number"),
        ([], 0, "at least one"),
    ],
)
def test_bad_contrasts_are_refused(fits, contrasts, value, message):
    with pytest.raises(jg.JaxgrowthError, match=message):
        jg.wald_test(fits["sites"], contrasts, value=value)


def dense_fall(fit, frame, label, value):
    """Twice the fall in a dense Gaussian log-likelihood, maximised with one parameter held."""
    z = frame["zwfl"].to_numpy().reshape(-1, 6)
    design = np.column_stack([np.ones(6), np.arange(6) * 90 / 365.25])
    others = fit.params.drop(label)

    def deviance(x):
        p = dict(zip(others.index, x)) | {label: value}
        sd, r = np.array([p["sd(Intercept)"], p["sd(t)"]]), p["cor(Intercept,t)"]
        covariance = (design * sd) @ [[1, r], [r, 1]] @ (design * sd).T
        covariance += p["residual_sd"] ** 2 * np.eye(6)
        residual = z - design @ [p["Intercept"], p["t"]]
        squares = np.sum(residual.T * np.linalg.solve(covariance, residual.T))
        return squares + len(z) * np.linalg.slogdet(2 * np.pi * covariance)[1]

    ranges = {"cor": (-1, 1), "sd(": (0, 9), "res": (0.1, 9)}
    bounds = [ranges.get(name[:3], (-9, 9)) for name in others.index]
    return minimize(deviance, others, bounds=bounds, tol=1e-12).fun + 2 * fit.loglik


def test_profile_limits_are_where_a_dense_likelihood_has_fallen(fits, frame):
    table = jg.profile_interval(fits["slopes"], level=0.9)
    assert table.index.tolist() == fits["slopes"].params.index.tolist()
    for label, row in table.iterrows():
        assert row["lower"] < row["estimate"] < row["upper"]
        for limit in row[["lower", "upper"]]:
            fall = dense_fall(fits["slopes"], frame, label, limit)
            if label.startswith("cor") and limit == 1:
                assert fall < chi2.ppf(0.9, 1)
            else:
                assert fall == pytest.approx(chi2.ppf(0.9, 1), abs=0.02), label


def test_a_profile_reaches_the_end_of_the_range():
    frame = simulate_ou(5, n=60, visits=6, gap=90, jitter=0, half_life=5)
    first = frame["agedays"] == 0
    frame.loc[first, "zwfl"] = frame.loc[frame["agedays"] == 450, "zwfl"].to_numpy()
    fit = jg.fit(SLOPES, as_cohort(frame))
    assert fit.on_boundary
    table = jg.profile_interval(fit, ["sd(t)", "cor(Intercept, t)"])
    assert table["lower"].tolist() == [0, -1] and table["upper"].iloc[1] == 1
    fall = dense_fall(fit, frame, "sd(t)", table["upper"].iloc[0])
    assert fall == pytest.approx(chi2.ppf(0.95, 1), abs=0.02)


def test_a_correlation_is_profiled_without_crushing_a_weak_effect():
    frame = simulate_ou(8, n=40, visits=6, gap=90, half_life=10, jitter=0)
    fit, label = jg.fit(SLOPES, as_cohort(frame)), "cor(Intercept,t)"
    lower = jg.profile_interval(fit, label).loc[label, "lower"]
    assert dense_fall(fit, frame, label, lower) == pytest.approx(chi2.ppf(0.95, 1), abs=0.02)


def test_an_sde_profile_is_near_the_wald_interval_in_a_large_cohort():
    model = jg.OU(first_visit="condition", measurement_error=False)
    fit = jg.fit(model, as_cohort(simulate_ou(6, n=500)))
    found = jg.profile_interval(fit, ["alpha", "sd(beta)"])
    miss = (found[["lower", "upper"]] - fit.intervals()).div(fit.se, axis=0).dropna()
    assert miss.shape == (2, 2) and (miss.abs() < 0.1).all(axis=None)


def test_reml_profiles_only_the_variances(cohort):
    fit = jg.fit(LINE, cohort, reml=True)
    table = jg.profile_interval(fit)
    assert table.index.tolist() == ["sd(Intercept)", "residual_sd"]
    np.testing.assert_allclose(table[["lower", "upper"]], fit.intervals().iloc[2:], rtol=0.03)
    with pytest.raises(jg.ModelError, match="reml=False"):
        jg.profile_interval(fit, "t")


def test_a_failed_refit_gives_no_limit(fits, monkeypatch):
    real = profile.maximise
    monkeypatch.setattr(profile, "maximise", lambda *a: real(*a)._replace(failure=["it stalled"]))
    row = jg.profile_interval(fits["line"], "t").loc["t"]
    assert row[["lower", "upper"]].isna().all() and "it stalled" in row["note"]

"""What every model must do, a user's own among them."""

import subprocess
import sys
from functools import cache

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import multivariate_normal

import jaxgrowth as jg
from benchmarks.peers.growth_exact import child_loglik
from examples.log_normal_rate import LogNormalOU
from tests import growth_cases
from tests.oracles import as_cohort, dense_cohort

SHARED = {"log_sigma": 1.0, "start": 0.0, "sd(start)": 1.0}
OU = SHARED | {"beta": -1.0, "sd(beta)": 0.8, "cor(start,beta)": 0.4}
PLAIN = {"measurement_error": False}
CASES = {
    "OU": (jg.OU(**PLAIN), OU | {"alpha": 7.0}),
    "PolynomialSDE": (
        jg.PolynomialSDE(1, **PLAIN),
        SHARED | {"a1": -7.0, "a2": -3.0, "a3": -6.0, "sd(a2)": 5.0, "cor(start,a2)": 0.4},
    ),
    "LinearSDE": (
        jg.LinearSDE(
            lambda t, p: -p["alpha"],
            lambda t, p: p["alpha"] * p["beta"],
            lambda t, p: jnp.exp(p["log_sigma"]),
            {"alpha": 5, "beta": 0, "log_sigma": 1},
            **PLAIN,
        ),
        OU | {"alpha": 7.0},
    ),
    "LogNormalOU": (
        LogNormalOU(random=["log_alpha", "beta"], **PLAIN),
        OU | {"log_alpha": 2.0, "sd(log_alpha)": 0.6, "cor(start,log_alpha)": 0.0},
    ),
    "LMM": (
        jg.LMM("t", residual="car1"),
        {"Intercept": 0.0, "t": -1.0, "sd(Intercept)": 0.8, "residual_sd": 0.7, "rho": 0.002},
    ),
    "GrowthSDE": (
        jg.GrowthSDE(growth_cases.CUBIC),
        growth_cases.labelled(growth_cases.TRUTH | {"mean0": -1.0}),
    ),
}
every_model = pytest.mark.parametrize("name", CASES)


def simulated(name, n, seed):
    model, truth = CASES[name]
    design = jg.Design(n, np.arange(9) * 40, "days", age="agedays", outcome="zwfl")
    return jg.simulate(model, design, truth, seed=seed)


@cache
def fitted(name, n=1500):
    return jg.fit(CASES[name][0], simulated(name, n, 0))


def brute_force(name, frame, params):
    if name == "GrowthSDE":
        t, p = np.unique(frame["agedays"]) / 365.25, growth_cases.unlabelled(params)
        return sum(child_loglik(t, y, p, 0) for y in frame["zwfl"].to_numpy().reshape(-1, len(t)))
    if name != "LMM":
        return dense_cohort(frame.assign(group=0, x=0.0), params, 0)[0]
    t = np.unique(frame["agedays"]) / 365.25
    errors = params["residual_sd"] ** 2 * params["rho"] ** np.abs(t[:, None] - t)
    normal = multivariate_normal(
        params["Intercept"] + params["t"] * t, errors + params["sd(Intercept)"] ** 2
    )
    return normal.logpdf(frame["zwfl"].to_numpy().reshape(-1, len(t))).sum()


@every_model
def test_a_fit_has_the_likelihood_of_brute_force_and_is_at_its_top(name):
    fit = fitted(name, 40)
    frame, params = fit.data.cohort.to_frame(), dict(fit.params)
    assert fit.converged and fit.loglik == pytest.approx(brute_force(name, frame, params), abs=0.02)
    first = fit.params.index[0]
    for step in np.array([-1, 1]) * fit.se[first]:
        assert brute_force(name, frame, params | {first: params[first] + step}) < fit.loglik - 0.2


@every_model
def test_a_simulated_cohort_gives_its_truth_and_its_mean(name):
    fit, truth = fitted(name), CASES[name][1]
    assert fit.converged and max(abs(fit.params[k] - x) / fit.se[k] for k, x in truth.items()) < 3.5
    means = jg.population_mean(fit, ages=[40, 160, 320])
    np.testing.assert_allclose(means["mean"], means["observed"], atol=0.06)
    if name not in ("LMM", "GrowthSDE"):
        days = np.log(2) * 365.25 / (np.exp(2) if name == "LogNormalOU" else 7)
        lower, upper = fit.half_life_interval(0.999)
        assert lower < days < upper < 1.5 * lower


@every_model
def test_forecasts_of_new_children_are_calibrated(name):
    frame = simulated(name, 2500, 1).to_frame()
    found = jg.forecast(fitted(name), as_cohort(frame[frame["agedays"] < 100]), 200)
    later = frame.loc[frame["agedays"] == 200, "zwfl"].to_numpy()
    assert np.mean((found["lower"] < later) & (later < found["upper"])) == pytest.approx(
        0.9, abs=0.02
    )
    assert found["p_below"].mean() == pytest.approx(np.mean(later < -2), abs=0.02)


@every_model
@pytest.mark.filterwarnings("ignore::jaxgrowth.inference.bayes.posterior.SamplingWarning")
def test_the_posterior_agrees_with_the_likelihood(name):
    fit = fitted(name, 200)
    short = {"draws": 120, "chains": 1, "warmup": 60, "progress": False}
    posterior = jg.sample(fit.model, fit.data.cohort, **short)
    found = posterior.summary()
    assert ((found["median"] - fit.params) / fit.se).abs().max() < 1
    assert (found["sd"] / fit.se).between(0.6, 1.6).all()


@every_model
def test_a_saved_fit_opens_whole(name, tmp_path):
    fit, history = fitted(name), simulated(name, 5, 2)
    fit.save(tmp_path / "fit.json")
    loaded = jg.load(tmp_path / "fit.json", model=fit.model if name == "LinearSDE" else None)
    assert loaded.model == fit.model and str(loaded) == str(fit)
    np.testing.assert_array_equal(*(jg.forecast(x, history, 350)["mean"] for x in (loaded, fit)))


def test_a_fit_can_be_read_where_its_class_is_not_defined(tmp_path):
    fit = fitted("LogNormalOU")
    fit.save(tmp_path / "fit.json")
    code = "import sys, jaxgrowth as jg; print(jg.load(sys.argv[1]).half_life)"
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "fit.json"])
    assert float(printed) == fit.half_life


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("k", "speed"), "role"),
        (("k", "rate", "atanh"), "link for a rate"),
        (("k", "noise"), "log"),
    ],
)
def test_a_bad_declaration_is_named(arguments, message):
    with pytest.raises(jg.JaxgrowthError, match=message):
        jg.Parameter(*arguments)

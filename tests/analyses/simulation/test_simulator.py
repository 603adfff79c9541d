from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxgrowth as jg
from jaxgrowth.analyses.simulation import design as design_module

N = 20_000
YEARS = np.array([0.0, 0.1, 0.15, 0.5, 1.5])
OU = {"alpha": 3.0, "beta": -1.0, "log_sigma": np.log(1.5), "sd(beta)": 0.8}
START = {"start": 0.5, "sd(start)": 1.2, "cor(start,beta)": 0.6}


def paths(cohort):
    return cohort.values.reshape(cohort.n_children, -1)


def assert_normal(values, mean, covariance):
    """Means and covariances within 4.5 of their standard errors."""
    variance = np.diag(covariance)
    assert np.abs((values.mean(0) - mean) / np.sqrt(variance / len(values))).max() < 4.5
    error = np.sqrt((np.outer(variance, variance) + covariance**2) / len(values))
    assert np.abs((np.cov(values.T) - covariance) / error).max() < 4.5


def ou_moments(t, correlation=0.6, error=0.0):
    decay = np.exp(-3 * t)
    loadings = np.array([decay * 1.2, (1 - decay) * 0.8])
    effects = loadings.T @ np.array([[1, correlation], [correlation, 1]]) @ loadings
    noise = 1.5**2 / 6 * (np.exp(-3 * abs(t - t[:, None])) - np.outer(decay, decay))
    return 0.5 * decay - (1 - decay), effects + noise + error**2 * np.eye(len(t))


def test_a_mixed_ou_has_its_exact_moments():
    cohort = jg.simulate(
        jg.OU(), jg.Design(N, YEARS, "years"), OU | START | {"measurement_sd": 0.5}
    )
    assert_normal(paths(cohort), *ou_moments(YEARS, error=0.5))


def test_a_designs_start_is_unrelated_to_the_effects():
    cohort = jg.simulate(jg.OU(), jg.Design(N, YEARS * 12, "months", start=(0.5, 1.2)), OU)
    assert_normal(paths(cohort), *ou_moments(YEARS, correlation=0))


def test_without_any_start_first_visits_are_standard_normal():
    first = paths(jg.simulate(jg.OU(), jg.Design(N, YEARS, "years"), OU))[:, 0]
    assert stats.kstest(first, "norm").pvalue > 0.001


def test_a_users_sde_gives_the_same_paths_as_the_built_in_one():
    own = jg.LinearSDE(
        lambda t, p: -p["alpha"],
        lambda t, p: p["alpha"] * p["beta"] + 0 * t,
        lambda t, p: jnp.exp(p["log_sigma"]) + 0 * t,
        {"alpha": 3, "beta": -1, "log_sigma": 0},
    )
    design = jg.Design(50, YEARS, "years")
    expected = jg.simulate(jg.OU(), design, OU).values
    assert jg.simulate(own, design, OU).values == pytest.approx(expected, abs=1e-9)


def test_an_lmm_has_its_exact_moments():
    params = {"Intercept": 1, "t": -2, "sd(Intercept)": 0.9, "sd(t)": 0.5, "cor(Intercept,t)": -0.4}
    params |= {"residual_sd": 0.7, "rho": 0.05}
    cohort = jg.simulate(jg.LMM("t", "t", residual="car1"), jg.Design(N, YEARS, "years"), params)
    basis = np.array([np.full(5, 0.9), 0.5 * YEARS])
    covariance = basis.T @ np.array([[1, -0.4], [-0.4, 1]]) @ basis
    covariance += 0.49 * 0.05 ** abs(YEARS - YEARS[:, None])
    assert_normal(paths(cohort), 1 - 2 * YEARS, covariance)


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("nonlinear", [False, True])
def test_copied_first_visits_keep_their_bearing_on_the_effects(late, nonlinear):
    """Drawing the rest given first visits from the model itself must give the model's law."""
    model, params = jg.OU(), OU | START | {"measurement_sd": 0.5}
    if nonlinear:
        model = jg.OU(random=["beta", "log_sigma"])
        params |= {"sd(log_sigma)": 0.4, "cor(start,log_sigma)": -0.6}
    design = jg.Design(6000, YEARS, "years", enrolment=0.5 * late)
    original = jg.simulate(model, design, params, seed=1)
    copy = jg.simulate(model, original, params, seed=2)
    a, b = paths(original), paths(copy)
    assert np.array_equal(a[:, 0], b[:, 0])
    assert np.array_equal(original.ages, copy.ages)
    for figure in (
        lambda z: z[:, -1],
        lambda z: np.log(abs(z[:, -1] - z[:, -2])),
        lambda z: z[:, 1],
    ):
        change = (figure(a) - figure(b)) * (a[:, 0] - a[:, 0].mean())
        assert abs(change.mean()) < 4 * stats.sem(change)
        assert stats.ks_2samp(figure(a), figure(b)).pvalue > 0.001


def test_inputs_are_held_from_the_earlier_visit():
    design = jg.Design(30, YEARS, "years", inputs={"ill": 0.4})
    params = {"alpha": 3, "beta": 0, "log_sigma": -30, "input:ill": -6}
    cohort = jg.simulate(jg.OU(random=[], inputs="ill"), design, params)
    z, ill = paths(cohort), cohort.visits["ill"].to_numpy().reshape(30, -1)
    decay = np.exp(-3 * np.diff(YEARS))
    assert z[:, 1:] == pytest.approx(z[:, :-1] * decay - 2 * ill[:, :-1] * (1 - decay), abs=1e-9)


@pytest.mark.parametrize("alpha", [1.0, -1.0])
def test_only_a_reverting_population_is_held_to_reverting_children(alpha):
    design = jg.Design(N, [0, 1], "years", start=(1, 0))
    params = {"alpha": alpha, "beta": 0, "log_sigma": -30, "sd(alpha)": 1.0}
    rates = -np.log(paths(jg.simulate(jg.OU(random=["alpha"]), design, params))[:, 1])
    law = stats.truncnorm(-1, np.inf, loc=1) if alpha > 0 else stats.norm(-1)
    assert stats.kstest(rates, law.cdf).pvalue > 0.001


def test_a_normal_effect_on_the_variance_never_makes_it_negative():
    model = jg.OU(random=["sigma2"], noise="sigma2")
    params = {"alpha": 3, "beta": 0, "sigma2": 1, "sd(sigma2)": 2}
    last = paths(jg.simulate(model, jg.Design(N, [0, 20], "years"), params))[:, 1]
    assert last.var() == pytest.approx(stats.truncnorm(-0.5, np.inf, 1, 2).mean() / 6, rel=0.06)


def test_the_seed_and_replicate_decide_the_data(trial):
    values = jg.simulate(*trial, seed=3, replicate=4).values
    assert np.array_equal(values, jg.simulate(*trial, seed=3, replicate=4).values)
    for seed, replicate in [(4, 3), (3, 5), (4, 4)]:
        assert not np.isin(jg.simulate(*trial, seed=seed, replicate=replicate).values, values).any()


def test_a_cohort_in_pieces_is_one_cohort(monkeypatch):
    monkeypatch.setattr(design_module, "_PIECE_VISITS", 1000)
    design = jg.Design(1001, YEARS, "years", groups={"site": ["b", "a"]}, missed=0.2, dropout=0.2)
    model = jg.OU(covariates={"beta": "site"})
    cohort = jg.simulate(model, design, OU | {"beta:site[T.a]": 20})
    again = jg.read_cohort(cohort.to_frame(), id="id", age="age", age_unit="years", outcome="z")
    assert np.array_equal(cohort.offsets, again.offsets)
    assert list(cohort.ids) == list(range(1, 1002))
    assert cohort.visits.index.is_unique
    assert len(np.unique(cohort.values)) == cohort.n_visits
    last = cohort.visits.query("age == 1.5")
    assert ((last["z"] > 9) == (last["site"] == "a")).all()


def test_a_fit_simulates_its_own_visits_or_a_new_design(trial, trial_fit):
    same = jg.simulate(trial_fit)
    assert np.array_equal(same.ages, trial_fit.data.cohort.ages)
    assert not np.isin(same.values, trial_fit.data.cohort.values).any()
    changed = {"arm[T.treated]": 2.0}
    expected = jg.simulate(trial[0], trial[1], dict(trial_fit.params) | changed)
    assert jg.simulate(trial_fit, trial[1], changed).values == pytest.approx(expected.values)
    with pytest.raises(jg.JaxgrowthError, match="did not converge"):
        jg.simulate(replace(trial_fit, failure="it stalled"))


@pytest.mark.parametrize("levels", [[0, 1], ["0", "1"]])
def test_groups_give_a_fit_the_numbers_that_it_was_fitted_with(trial, levels):
    frame = jg.simulate(*trial).to_frame()
    frame["arm"] = frame["arm"].cat.codes
    cohort = jg.read_cohort(frame, id="id", age="age", age_unit="months", outcome="z")
    design = replace(trial[1], groups={"arm": levels})
    again = jg.simulate(jg.fit(trial[0], cohort), design, {"arm": 50})
    assert np.array_equal(again.values > 25, frame["arm"])


def test_an_effect_on_a_level_that_the_design_lacks_is_refused(trial, trial_fit):
    controls = replace(trial[1], groups={"arm": ["control"]})
    assert jg.simulate(trial_fit, controls, dict(trial_fit.params)).n_children == 60
    with pytest.raises(jg.ModelError, match="would not be in the data"):
        jg.simulate(trial_fit, controls, {"arm[T.treated]": 2})


def test_a_prior_takes_copied_first_values(trial, trial_fit):
    cohort = trial_fit.data.cohort
    copy = jg.simulate(jg.prior(trial[0], cohort, draws=2), cohort)
    assert np.array_equal(copy.values[copy.first], cohort.values[cohort.first])


def test_each_replicate_takes_one_of_an_estimates_draws(trial, trial_fit):
    class TwoDraws:
        spec, device, data = trial_fit.spec, "auto", trial_fit.data

        def populations(self, count):
            moved = trial_fit.vector + np.eye(4)[0] * 100
            return [trial_fit.population, trial_fit.population._replace(vector=moved)]

    shares = [np.mean(jg.simulate(TwoDraws(), replicate=k).values > 50) for k in range(12)]
    assert set(shares) == {0, 1}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"alhpa": 1}, "Did you mean 'alpha'"),
        ({"start": 1}, r"no value: sd\(start\)"),
        ({"sd(beta)": -1}, "cannot be -1"),
        ({"beta": "1"}, "must be a number"),
        ({"alpha": -2000}, "overflow"),
    ],
)
def test_bad_parameters_are_refused(change, message):
    with pytest.raises(jg.ModelError, match=message):
        jg.simulate(jg.OU(), jg.Design(5, YEARS, "years"), OU | change)

"""What is simulated is what is analysed."""

from dataclasses import replace
from functools import cache

import jax.numpy as jnp
import numpy as np
import pytest

import jaxgrowth as jg
from jaxgrowth.inference.bayes.diagnostics import Run
from jaxgrowth.models.first_visit import is_of_start

N = 1500
ARMS = {"arm": ["a", "b"]}
# Uneven gaps tell measurement error from quick reversion.
PLAIN = jg.Design(N, range(0, 13, 2), "months", groups=ARMS, jitter=0.9, missed=0.05)
STAGGERED = replace(PLAIN, enrolment=6)
LOW = replace(STAGGERED, start=(-2, 0.8))


def sde(model, level, **params):
    """With an arm's effect on the level, and another from the start."""
    params |= {"log_sigma": 0.3, "start": 0.3, "start:arm[T.b]": 0.3, "sd(start)": 1.1}
    return replace(model, covariates={level: "arm"}), params | {f"cor(start,{level})": 0.5}


OWN_SDE = jg.LinearSDE(
    a=lambda t, p: -p["k"],
    b=lambda t, p: p["push"],
    g=lambda t, p: jnp.exp(p["log_sigma"]),
    parameters={"k": 3, "push": 0, "log_sigma": 0},
)
MODELS = {
    "OU": sde(
        jg.OU(),
        "beta",
        **{"alpha": 3, "beta": -1, "beta:arm[T.b]": 0.5, "sd(beta)": 0.8, "measurement_sd": 0.3},
    ),
    "polynomial": sde(
        jg.PolynomialSDE(1),
        "a2",
        **{"a1": -4, "a2": -1, "a2:arm[T.b]": 2, "a3": -3, "sd(a2)": 3},
    ),
    "own SDE": sde(OWN_SDE, "push", **{"k": 4, "push": -3, "push:arm[T.b]": 2, "sd(push)": 3}),
    "LMM": (
        jg.LMM("t * arm", residual="car1", measurement_error="auto"),
        {"Intercept": -0.5, "t": -0.6, "arm[T.b]": 0.3, "t:arm[T.b]": 0.4, "sd(Intercept)": 0.8}
        | {"residual_sd": 0.7, "rho": 0.02, "measurement_sd": 0.3},
    ),
}
RULES = [
    (name, rule)
    for name in MODELS
    for rule in ["auto", "model", "given", "condition", *["drop"] * (name == "LMM")]
]


def population(name, rule):
    model, params = MODELS[name]
    if rule == "condition":
        params = {label: value for label, value in params.items() if not is_of_start(label)}
    return replace(model, first_visit=rule), params


@cache
def wasted():
    """Children enrolled because they were low, whose arms differ by more than any model's."""
    model, params = MODELS["OU"]
    cohort = jg.simulate(model, replace(STAGGERED, n_children=7 * N), params | {"beta:arm[T.b]": 1})
    return cohort.select_children(cohort.values[cohort.first] < -1)


@cache
def pilot(name, rule):
    model, params = population(name, rule)
    model = replace(model, measurement_error="measurement_sd" in params)
    return jg.fit(model, jg.simulate(model, STAGGERED, params, seed=1))


def posterior_about(fit):
    """Draws from the normal approximation, since sampling would take seconds for each model."""
    vectors = np.random.default_rng(0).multivariate_normal(fit.vector, fit.vector_covariance, 20)
    about = {"notes": (), "sample": fit.sample, "bound": fit.data}
    return jg.Posterior(fit.spec, vectors[None], {}, Run("svi", 0, 1, 0.0), {}, **about)


def scenario(name, rule, source):
    """And the values that it may be asked to return, as rows of a table."""
    model, params = population(name, rule)
    if source in ("plain", "enrolment", "start", "like"):
        design = {"plain": PLAIN, "enrolment": STAGGERED, "start": LOW}.get(source) or wasted()
        return jg.Scenario(model, design, params), [params]
    fit = pilot(name, rule)
    if source == "posterior":
        posterior = posterior_about(fit)
        return jg.Scenario(posterior), posterior.draws.to_dict("records")
    if source == "fit":
        return jg.Scenario(fit), [dict(fit.params)]
    changed = {label: 2 * value for label, value in params.items() if "arm" in label}
    return jg.Scenario(fit, wasted(), changed), [dict(fit.params) | changed]


@pytest.mark.parametrize(
    "source", ["plain", "enrolment", "start", "like", "fit", "fit, changed", "posterior"]
)
@pytest.mark.parametrize(("name", "rule"), RULES)
def test_a_large_cohort_fitted_by_its_own_model_returns_its_truth(name, rule, source):
    made, candidates = scenario(name, rule, source)
    rows = jg.study(made, replicates=1, seed=2, progress=False).replicates.set_index("term")
    assert list(rows["failure"].unique()) == [""]
    assert any(rows["truth"].to_dict() == pytest.approx(values) for values in candidates)
    assert ((rows["estimate"] - rows["truth"]).abs() < 4 * rows["se"]).all(), rows
    # So that wide intervals cannot pass it: what every rule identifies is known to a tenth.
    sharp = rows[rows.index.isin(["alpha", "a1", "k", "residual_sd"])]
    assert (sharp["se"] < 0.1 * sharp["truth"].abs()).all()


@pytest.mark.parametrize(
    ("name", "rule", "source"),
    [
        ("OU", "model", "enrolment"),
        ("OU", "given", "start"),
        ("polynomial", "condition", "plain"),
        ("LMM", "drop", "plain"),
        ("LMM", "model", "fit"),
        ("OU", "model", "posterior"),
    ],
)
def test_replicates_that_are_made_and_fitted_together_are_as_they_are_alone(name, rule, source):
    made = scenario(name, rule, source)[0]
    if made.design:
        made = replace(made, design=replace(made.design, n_children=90, dropout=0.5))
    for k, draw in enumerate(made.simulator("auto").draws(3, [0, 1, 2, 3])):
        assert draw.cohort.visits.equals(made.simulator("auto").draw(3, k).cohort.visits)
    together, alone = (jg.study(made, replicates=6, batch_size=n).replicates for n in (6, 1))
    assert together.equals(alone) and together["estimate"].notna().any()


def test_a_pilots_numeric_group_is_a_number_in_every_replicate():
    params = {"alpha": 3, "beta": -1, "beta:dose": 0.5, "log_sigma": 0.3, "sd(beta)": 0.8}
    model = jg.OU(covariates={"beta": "dose"}, first_visit="condition", measurement_error=False)
    design = replace(PLAIN, n_children=100, groups={}, covariates={"dose": (0, 1)})
    fit = jg.fit(model, jg.simulate(model, design, params))
    design = replace(design, groups={"dose": [0, 1]}, covariates={}, start=(0, 1))
    rows = jg.study((fit, design), replicates=3).replicates
    assert list(rows.query("term == 'beta:dose'")["truth"]) == [fit.params["beta:dose"]] * 3


@pytest.mark.parametrize("error", [{}, {"measurement_sd": 0.5}])
def test_a_model_given_no_start_is_returned_by_a_plain_fit(error):
    params = {"alpha": 3, "beta": -1, "log_sigma": 0.3, "sd(beta)": 0.8} | error
    model = jg.OU(measurement_error=bool(error))
    fit = jg.fit(model, jg.simulate(model, replace(STAGGERED, n_children=4000), params))
    truth = params | {"start": 0, "sd(start)": 1, "cor(start,beta)": 0}
    assert ((fit.params - list(map(truth.get, fit.params.index))).abs() < 4 * fit.se).all()


def one_replicate(*arguments, methods=None):
    result = jg.study(jg.Scenario(*arguments), methods, replicates=1, progress=False)
    return result.replicates.set_index("term")


def test_a_pilots_centres_and_reference_level_are_kept():
    model = jg.LMM("arm + center(kg)")
    params = {"Intercept": -1, "arm[T.b]": 0.5, "center(kg)": 1, "sd(Intercept)": 0.8}
    design = replace(PLAIN, covariates={"kg": (3, 0.5)})
    fit = jg.fit(model, jg.simulate(model, design, params | {"residual_sd": 0.6}))
    other = replace(design, groups={"arm": ["b", "a"]}, covariates={"kg": (2, 0.5)})
    rows = one_replicate(fit, other)
    assert rows["truth"].to_dict() == pytest.approx(dict(fit.params))
    assert ((rows["estimate"] - rows["truth"]).abs() < 4 * rows["se"]).all()
    relearnt = one_replicate(fit, other, methods=model)
    assert list(relearnt["truth"].dropna().index) == ["sd(Intercept)", "residual_sd"]


@pytest.mark.parametrize(("arms", "has_truth"), [(["a", "c"], True), (["b", "c"], False)])
def test_a_design_may_leave_out_some_of_a_pilots_arms(arms, has_truth):
    params = {"Intercept": 0, "arm[T.b]": 1, "arm[T.c]": 2, "sd(Intercept)": 1, "residual_sd": 1}
    three = replace(PLAIN, groups={"arm": ["a", "b", "c"]})
    fit = jg.fit(jg.LMM("arm"), jg.simulate(jg.LMM("arm"), three, params))
    row = one_replicate(fit, replace(PLAIN, groups={"arm": arms})).loc["arm[T.c]"]
    assert row["estimate"] == pytest.approx(2 if has_truth else 1, abs=0.25)
    assert row["truth"] == pytest.approx(
        fit.params["arm[T.c]"] if has_truth else np.nan, nan_ok=True
    )


def test_the_start_has_no_truth_at_another_age_of_entry():
    rows = one_replicate(pilot("OU", "model"), replace(PLAIN, ages=range(6, 19, 2), jitter=0))
    assert list(rows["truth"].isna()) == list(map(is_of_start, rows.index))
    assert not ((rows["estimate"] - rows["truth"]).abs() > 4 * rows["se"]).any()


def test_the_summary_says_how_the_own_model_was_fitted(trial):
    model, design, params = trial
    result = jg.study((model, replace(design, start=(0, 1)), params), replicates=2)
    assert "first visit taken as given" in " ".join(str(result).split())

import json

import jax.numpy as jnp
import numpy as np
import pytest

import jaxgrowth as jg
from jaxgrowth.models.records import model_record
from jaxgrowth.storage.migrations import _model
from jaxgrowth.storage.populations import population_from
from tests.oracles import as_cohort, simulate_ou
from tests.prediction_cases import Known

OPTIONS = {"random": ["alpha", "beta"], "measurement_error": False, "first_visit": "model"}
# A sixth of these children would not revert.
VALUES = {"alpha": 3, "beta": -0.5, "log_sigma": 0.3, "start": 0, "sd(alpha)": 3, "sd(beta)": 0.6}
VALUES |= {"sd(start)": 1, "cor(start,alpha)": 0, "cor(start,beta)": 0.3}


def user_sde(a, **options):
    def b(t, p):
        return jnp.sin(p["wave"] * t)

    return jg.LinearSDE(a, b, lambda t, p: 1.0, {"wave": 6, "k": 2}, **options)


@pytest.mark.parametrize(
    ("a", "sign", "rate"),
    [
        (lambda t, p: -p["k"], 1, 3),
        (lambda t, p: p["k"] / 2, -1, -1.5),
        (lambda t, p: -p["k"] / (t + 0.1), 1, None),
        (lambda t, p: -jnp.exp(p["k"]), 0, None),
        (lambda t, p: p["k"] * jnp.sin(9 * t), 0, None),
    ],
)
def test_the_rate_and_its_sign_are_found(a, sign, rate):
    model = user_sde(a)
    k = model.own[1]
    assert (k.sign, k.value(3) if k.role == "rate" else None) == (sign, rate)
    assert model.named("rate", "shape")[0] == ("k" if sign else "wave")


def test_a_random_rate_predicts_and_simulates_as_the_built_in_model():
    own = jg.LinearSDE(
        lambda t, p: -p["alpha"],
        lambda t, p: p["alpha"] * p["beta"],
        lambda t, p: jnp.exp(p["log_sigma"]),
        {"alpha": 3, "beta": 0, "log_sigma": 0},
        **OPTIONS,
    )
    cohort = as_cohort(simulate_ou(0, 10, 25))
    history, found = cohort.select(cohort.ages < 10), []
    for model in (own, jg.OU(**OPTIONS)):
        known = Known.of(model, cohort, VALUES)
        simulated = jg.simulate(model, jg.Design(200, [0, 12, 24], "months"), VALUES).values
        forecast = jg.forecast(known, history, [700])[["mean", "sd", "p_below"]]
        found.append(np.concatenate([forecast, jg.implied_correlation(known), simulated], None))
    np.testing.assert_allclose(*found, atol=1e-6)


@pytest.mark.parametrize(
    ("random", "shape"), [(["k"], ("k", "wave")), (["wave", "k"], ("wave", "k"))]
)
def test_a_file_that_holds_no_rate_keeps_the_order_of_its_effects(random, shape):
    model = user_sde(lambda t, p: -p["k"], random=random, first_visit="condition")
    saved = json.loads(json.dumps(model_record(model)))
    record = {"encodings": {}, "outcome": "z", "age_unit": "days", "age_range": [0, 1], "floor": 0}
    record |= {"vector": np.ones(2 + len(random)), "entry_day": 0}
    assert population_from(record | {"model": saved}, None).spec.model.own == model.own
    saved["stored_roles"] = [["wave", "k"], None, [], ["wave", "k"]]
    loaded = population_from(record | {"model": _model(saved)}, model).spec.model
    assert tuple(loaded.named("rate", "shape")) == shape

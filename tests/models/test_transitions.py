from decimal import Decimal, localcontext
from math import factorial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

import jaxgrowth as jg
from tests.oracles import reference

DRIFT = {"a1": 0.3, "a2": 0.4, "a3": 0.5, "a4": 0.6, "a5": 0.7}
SIGMA = {"log_sigma": np.log(0.9)}


def user_sde(a, b, g):
    return jg.LinearSDE(lambda t, p: a(t), lambda t, p: b(t), lambda t, p: g(t)), {}


SUPPLEMENT = [
    (jg.PolynomialSDE(3), DRIFT | SIGMA),
    (jg.PolynomialSDE(4), DRIFT | SIGMA | {"a6": 0.1}),
    user_sde(lambda t: 0.3, lambda t: 0.4 + 0.5 * t + 0.6 * t**2 + 0.7 * t**3, lambda t: 10 * t),
    (jg.PolynomialSDE(3, diffusion_degree=2), DRIFT | {"log_sigma": 0, "g1": 8, "g2": 3}),
    user_sde(lambda t: 0.3 + 0.4 * t, lambda t: 0, lambda t: 0.9),
    user_sde(lambda t: 0.3, lambda t: 0, lambda t: 0.9 / (0.4 + t)),
]


@pytest.mark.parametrize("k", range(6))
def test_the_papers_slice_densities(k):
    (model, params), expected = SUPPLEMENT[k], reference("slice_densities.json")["models"][k]
    mean, variance = model.transition(params, 0.1, 1, 1.25)
    assert (mean, variance) == pytest.approx((expected["mean"], expected["variance"]), rel=1e-9)
    assert norm.pdf(0, mean, variance**0.5) == pytest.approx(
        expected["published_density"], rel=1e-5
    )


def closed_form(a1, t0, t1):
    """The paper's formula, which divides by a1⁴, in arithmetic with digits to spare."""
    drift = [Decimal(DRIFT[f"a{k + 2}"]) for k in range(4)]

    def path(t):
        terms = ((j, k) for k in range(4) for j in range(k + 1))
        powers = [Decimal(1), t, t * t, t * t * t]
        return -sum(
            drift[k] * factorial(k) / factorial(j) * powers[j] / a1 ** (k - j + 1) for j, k in terms
        )

    decay = (a1 * (t1 - t0)).exp()
    return np.array([path(t1) + decay * (Decimal("1.25") - path(t0)), (decay**2 - 1) / (2 * a1)])


RATES = [-500, -120, -25, -12.1, -3, -1, -0.1, -1e-4, -1e-9, 0, 1e-7, 0.01, 0.9, 1.1, 5]
GRID = [(a, t0, t0 + h) for a in RATES for t0 in (0, 0.3, 4) for h in (1 / 365.25, 1 / 12, 1, 3)]


def exact_moments():
    with localcontext(prec=250):
        tiny, rows = Decimal("1e-30"), []
        for a1, t0, t1 in GRID:
            up, down = (
                closed_form(Decimal(a1) + h, Decimal(t0), Decimal(t1)) for h in (tiny, -tiny)
            )
            rows.append([*(up + down) / 2, *(up - down) / (2 * tiny)])
    return np.array(rows, dtype=float).T


def cubic_by_hand():
    return jg.LinearSDE(
        a=lambda t, p: p["a1"],
        b=lambda t, p: p["a2"] + p["a3"] * t + p["a4"] * t**2 + p["a5"] * t**3,
        g=lambda t, p: jnp.exp(p["log_sigma"]),
        parameters=DRIFT | SIGMA,
    )


@pytest.mark.parametrize("model", [jg.PolynomialSDE(3), cubic_by_hand()])
def test_moments_and_gradients_hold_for_any_rate(model):
    a1, t0, t1 = np.array(GRID).T

    def moments(rate):
        return model.transition(DRIFT | {"a1": rate, "log_sigma": 0.0}, t0, t1, 1.25)

    with jax.enable_x64(True):
        values, pull_back = jax.vjp(moments, jnp.asarray(a1))
        slopes = [pull_back(tuple(row))[0] for row in np.eye(2)[:, :, None] * np.ones(len(a1))]
    np.testing.assert_allclose([*values, *slopes], exact_moments(), rtol=1e-9)


def test_two_steps_make_one():
    rng = np.random.default_rng(0)
    t0, t1, t2 = np.sort(rng.uniform(0, 2, (3, 200)), axis=0)
    params = {"alpha": rng.uniform(-1, 40, 200), "beta": rng.normal(size=200), "log_sigma": 0.4}
    middle, first = jg.OU().transition(params, t0, t1, 0.7)
    end, second = jg.OU().transition(params, t1, t2, middle)
    carried = first * np.exp(-2 * params["alpha"] * (t2 - t1))
    np.testing.assert_allclose(jg.OU().transition(params, t0, t2, 0.7), (end, second + carried))


def roles(model):
    return [model.named("rate", "shape"), model.named("noise"), model.named("linear")]


def test_a_user_sde_finds_its_linear_and_scale_parameters():
    model = jg.LinearSDE(
        a=lambda t, p: -p["k"],
        b=lambda t, p: p["k"] * p["level"] + p["height"] * jnp.sin(2 * jnp.pi * (t - p["phase"])),
        g=lambda t, p: jnp.exp(p["s"] - p["fade"] * t),
        parameters={"k": 10, "level": 0, "height": 1, "phase": 0, "s": 1, "fade": 0},
    )
    assert roles(model) == [["k", "phase", "fade"], ["s"], ["level", "height"]]
    assert model.random == ("level",)


def test_a_product_of_two_parameters_is_linear_in_one():
    model = jg.LinearSDE(
        lambda t, p: -1.0,
        lambda t, p: p["u"] * p["v"],
        lambda t, p: p["g"],
        {"u": 1, "v": 1, "g": 1},
    )
    assert roles(model) == [["v", "g"], [], ["u"]]
    mean, variance = model.transition({"u": 2, "v": 3, "g": 2}, 0, 50, 0)
    assert (mean, variance) == pytest.approx((6, 2))

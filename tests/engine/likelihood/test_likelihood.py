"""The engine against a dense brute-force likelihood."""

from dataclasses import replace

import numpy as np
import pytest

import jaxgrowth as jg
from jaxgrowth.engine.integration.rules import Effort
from jaxgrowth.engine.likelihood import hessian as curvature
from jaxgrowth.engine.likelihood.hessian import children_information, hessians
from jaxgrowth.inference.maximum_likelihood import child_effects
from jaxgrowth.inference.optimise.problem import make_marginal
from jaxgrowth.models.parameterisation import LEAST_FLOOR
from jaxgrowth.models.specification import Population, bind
from tests.oracles import as_cohort, dense_cohort, simulate_ou

START = {"start": -0.2, "start:group": 0.3, "sd(start)": 1.1}
CASES = {
    "correlated effects and inputs": (
        jg.PolynomialSDE(
            1,
            covariates={"a1": "group", "log_sigma": "group"},
            random=["a1", "a2", "log_sigma", "input:x"],
            correlated=True,
            inputs="x",
            first_visit="condition",
            measurement_error=False,
        ),
        {"a1": -11, "a1:group": -2, "a2": 3, "a3": -1, "input:x": -2}
        | {"log_sigma": 1.2, "log_sigma:group": 0.1}
        | {"sd(a1)": 2, "sd(a2)": 9, "sd(log_sigma)": 0.2, "sd(input:x)": 1.5}
        | {"cor(a1,a2)": 0.3, "cor(a1,log_sigma)": -0.4, "cor(a2,log_sigma)": 0.2}
        | {"cor(a1,input:x)": 0.1, "cor(a2,input:x)": -0.3, "cor(log_sigma,input:x)": 0.1},
    ),
    "modelled start": (
        jg.PolynomialSDE(
            1, covariates={"a2": "group"}, random=["a2", "log_sigma"], measurement_error=False
        ),
        {"a1": -11, "a2": 3, "a2:group": 1, "a3": -1, "log_sigma": 1.2}
        | {"sd(a2)": 9, "sd(log_sigma)": 0.2, "cor(start,a2)": 0.5, "cor(start,log_sigma)": -0.3}
        | START,
    ),
    "mixed OU with a start, an input and measurement error": (
        jg.OU(
            covariates={"beta": "group"},
            random=["alpha", "beta"],
            correlated=True,
            inputs="x",
            measurement_error=True,
        ),
        {"alpha": 10, "beta": 0.2, "beta:group": 0.1, "log_sigma": 1.1, "input:x": -2}
        | {"sd(alpha)": 2, "sd(beta)": 0.8, "cor(alpha,beta)": 0.3, "measurement_sd": 0.3}
        | {"cor(start,alpha)": 0.2, "cor(start,beta)": 0.4}
        | START,
    ),
    "polynomial diffusion with measurement error": (
        jg.PolynomialSDE(1, diffusion_degree=1, first_visit="condition", measurement_error=True),
        {"a1": -11, "a2": 3, "a3": -1, "log_sigma": 1.2, "g1": -0.4}
        | {"sd(a2)": 9, "measurement_sd": 0.3},
    ),
}


@pytest.fixture(scope="module")
def frame():
    full = simulate_ou(1, n=6, visits=7, enrol=(0, 40))
    return full.drop([3, 8, 9, 10, 11, 12, 20])  # children of different lengths


def at_truth(case, frame):
    model, params = CASES[case]
    bound = bind(model, as_cohort(frame))
    return bound, Population(bound.spec, bound.spec.parameters.vector(params), LEAST_FLOOR)


def entry_of(case, frame):
    spec = at_truth(case, frame)[0].spec
    return spec.entry_day if spec.layout.has_start else None


@pytest.mark.parametrize("case", list(CASES)[1:3])
def test_the_likelihood_given_first_visits_is_a_ratio_of_brute_force_ones(case, frame):
    (model, params), entry = CASES[case], entry_of(case, frame)
    frame = frame.groupby("id").filter(lambda child: len(child) > 1)
    whole, means, _ = dense_cohort(frame, params, entry)
    firsts = dense_cohort(frame.groupby("id").head(1), params, entry)[0]
    bound = bind(replace(model, first_visit="given"), as_cohort(frame))
    assert bound.spec.entry_day == entry
    found = jg.loglik(bound.spec.model, as_cohort(frame), params)
    assert found == pytest.approx(whole - firsts, abs=2e-5)
    population = Population(bound.spec, bound.spec.parameters.vector(params), LEAST_FLOOR)
    effects = child_effects.effects(bound, population, nodes=14, device="auto").means
    np.testing.assert_allclose(effects[means.columns], means, atol=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_loglik_and_effects_match_brute_force(case, frame):
    model, params = CASES[case]
    expected, means, sds = dense_cohort(frame, params, entry_of(case, frame))
    assert jg.loglik(model, as_cohort(frame), params) == pytest.approx(expected, abs=2e-5)
    found = child_effects.effects(*at_truth(case, frame), nodes=14, device="auto")
    np.testing.assert_allclose(found.means[means.columns], means, atol=1e-4)
    np.testing.assert_allclose(found.sds[sds.columns], sds, atol=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_gradient_and_hessian_match_differences(case, frame):
    bound, population = at_truth(case, frame)
    marginal = make_marginal(bound, LEAST_FLOOR, "auto")
    centre = marginal.evaluate(population.vector, Effort(14, 10, 0.01), None)
    up, down = (
        [marginal.evaluate(population.vector + h, Effort(14), centre) for h in steps]
        for steps in np.multiply.outer([1e-5, -1e-5], np.eye(len(population.vector)))
    )
    slopes = [(a.loglik - b.loglik) / 2e-5 for a, b in zip(up, down)]
    np.testing.assert_allclose(centre.gradient, slopes, rtol=1e-6, atol=1e-7)
    hessian = np.array([(a.gradient - b.gradient) / 2e-5 for a, b in zip(up, down)])
    size = np.sqrt(np.abs(hessian).max(axis=0))
    (found,) = hessians([marginal], [centre], np.ones((1, marginal.layout.n_slots)))
    assert np.abs((found - hessian) / np.outer(size, size)).max() < 1e-3


@pytest.mark.parametrize("case", list(CASES)[1::2])
def test_a_large_cohorts_hessian_from_fewer_passes_is_the_same(case, frame, monkeypatch):
    bound, population = at_truth(case, frame)
    marginal, layout = make_marginal(bound, LEAST_FLOOR, "auto"), bound.spec.layout
    at, ones = (
        marginal.evaluate(population.vector, Effort(6, 10, 0.3), None),
        np.ones(layout.n_slots),
    )

    def both():
        return hessians([marginal], [at], [ones])[0], children_information(at, linear, ones)

    linear = np.array(layout.linear)
    whole, by_child = both()
    monkeypatch.setattr(curvature, "LARGE_COHORT", 0)
    passes = {len(x.matrices) for x in curvature.differences(marginal, at, ones)}
    assert passes == {layout.n_shape + 2 * layout.measured}
    found, size = both(), np.sqrt(np.abs(whole).max(axis=0))
    assert np.abs((found[0] - whole) / np.outer(size, size)).max() < 1e-4
    np.testing.assert_allclose(found[1], by_child, rtol=1e-4, atol=1e-6)


def test_a_child_counts_the_same_whoever_shares_its_block():
    model, params = CASES["modelled start"]
    frame = simulate_ou(2, n=600, visits=9)
    frame = frame[frame.groupby("id").cumcount() <= frame["id"] % 9]
    parts = [
        jg.loglik(model, as_cohort(part), params) for _, part in frame.groupby(frame.id // 150)
    ]
    assert jg.loglik(model, as_cohort(frame), params) == pytest.approx(sum(parts), abs=1e-6)


def test_hundreds_of_visits_neither_overflow_nor_hide_from_the_nodes():
    model, params = CASES["modelled start"]
    frame = simulate_ou(3, n=2, visits=500, gap=2, noise_sd=0.3)
    # The dense form is too large here, but with no effect on a2 or the start it is a plain product.
    params = params | {"sd(a2)": 0, "cor(start,log_sigma)": 0, "a3": 0}
    u, total = np.linspace(-8, 8, 4001), 0
    for group, child in frame.groupby("id"):
        y, decay = child["zwfl"].to_numpy(), np.exp(-11 * np.diff(child["agedays"]) / 365.25)
        residual = y[1:] - decay * y[:-1] - (3 + group) * (1 - decay) / 11
        variance = np.outer(np.exp(2 * (1.2 + 0.2 * u)), (1 - decay**2) / 22)
        terms = -(residual**2 / variance + np.log(2 * np.pi * variance)).sum(1) / 2 - u**2 / 2
        total += np.logaddexp.reduce(terms) + np.log((u[1] - u[0]) / (2 * np.pi * 1.1))
        total -= ((y[0] + 0.2 - 0.3 * group) / 1.1) ** 2 / 2
    assert jg.loglik(model, as_cohort(frame), params) == pytest.approx(total, abs=1e-6)

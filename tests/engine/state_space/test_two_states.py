"""A state of two dimensions, through every use of the filter, against one dense Gaussian."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import multivariate_normal

from jaxgrowth.engine.blocks import Visits, pack
from jaxgrowth.engine.integration.expectation import Nodes
from jaxgrowth.engine.integration.rules import Effort, make_rule
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.likelihood.children import quadrature
from jaxgrowth.engine.prediction.future import Question, distribution
from jaxgrowth.engine.prediction.moments import mean_paths, pair_moments
from jaxgrowth.engine.runtime import computing
from jaxgrowth.engine.state_space.filter import System, filter_visits
from jaxgrowth.engine.state_space.simulation import paths
from jaxgrowth.engine.state_space.smoother import smooth
from jaxgrowth.engine.state_space.transition import Measurement, Process, Transition


class Oscillator(Process):
    """A damped rotation, seen through a mixture of its two states, about a line."""

    def step(self, shape, before, visit):
        gap = visit[0] - before[0]
        kept, angle = jnp.exp(-shape[0] * gap), 5 * gap
        c, s = kept * jnp.cos(angle), kept * jnp.sin(angle)
        return Transition([[c, -s], [s, c]], [[1 - kept**2, 0.0], [0.0, 1 - kept**2]])

    def begin(self, shape, entry):
        return [[1.0, 0.0], [0.0, 1.0]]

    def measure(self, shape, visit):
        return Measurement((1.0, 0.5), (1.0, visit[0]))


LAYOUT = Layout(Oscillator(), 1, 2, True, True, "stationary", False, (3,), ((0, 0),), n_states=2)
SLOTS = np.array([1.5, np.log(0.7), 0.3, 0.2, -1.0, 0.8])  # damping, noise, error, line, level's SD
T = np.array([0.1, 0.15, 0.4, 0.45, 0.9, 1.0])
Y = np.array([0.3, 0.9, -1.2, -0.4, 0.1, -1.5])
LANES = np.ones(256)
NO_NODES = np.zeros((0, 1, 256))


def dense(slots=SLOTS, level=True):
    """The values' mean, the true values' covariance, and the errors'."""
    lag = T[:, None] - T
    process = 1.25 * np.exp(2 * slots[1] - slots[0] * np.abs(lag)) * np.cos(5 * lag)
    return slots[3] + slots[4] * T, process + level * slots[5] ** 2, slots[2] ** 2 * np.eye(len(T))


def block(count=6):
    return pack(Visits([T[:count]], Y[:count], np.array([0, count]), 0.0), jax.devices("cpu"))[
        0
    ].block


@pytest.fixture(autouse=True)
def float64():
    with computing("cpu"):
        yield


def test_the_likelihood_and_its_gradient():
    def loglik(slots):
        mean, true, error = dense(slots)
        return multivariate_normal.logpdf(Y, mean, true + error)

    found = quadrature(LAYOUT, np.outer(SLOTS, LANES), block(), make_rule(Effort(1)), NO_NODES)
    assert found.loglik[0] == pytest.approx(loglik(SLOTS), abs=1e-10)
    slopes = [(loglik(SLOTS + h) - loglik(SLOTS - h)) / 2e-6 for h in 1e-6 * np.eye(6)]
    np.testing.assert_allclose(found.score[:, 0], slopes, atol=1e-7)


@pytest.mark.parametrize("hidden", [[], [0], [2, 3], [5]])
def test_the_smoother_at_visits_and_across_gaps(hidden):
    seen, (mean, true, error) = ~np.isin(np.arange(6), hidden), dense(level=False)
    rows = np.zeros((len(block().values), 256), bool)
    rows[1:7] = seen[:, None]
    system = System.of(LAYOUT, np.outer(SLOTS[:5], LANES))
    state = jax.jit(lambda: smooth(filter_visits(system, block(), jnp.asarray(rows))))()
    loading = np.array([1, 0.5])
    gain = true[:, seen] @ np.linalg.inv((true + error)[np.ix_(seen, seen)])
    np.testing.assert_allclose(
        loading @ np.array(state.mean)[:, :6, 0, 0], gain @ (Y - mean)[seen], atol=1e-10
    )
    variance = np.einsum("i,ijr,j->r", loading, np.array(state.covariance)[:, :, :6, 0], loading)
    np.testing.assert_allclose(variance, np.diag(true - gain @ true[seen]), atol=1e-10)


def test_forecasts():
    mean, true, error = dense()
    whole = true + error
    gain = whole[4:, :4] @ np.linalg.inv(whole[:4, :4])
    ahead, zero = T[3:, None, None] * LANES, np.zeros((2, 256))
    nodes = Nodes(NO_NODES, make_rule(Effort(1)))
    question = Question(np.outer(SLOTS, LANES), block(4), ahead, nodes, zero)
    first, second = np.array(distribution(LAYOUT, question, [zero])[:2])[..., 0]
    np.testing.assert_allclose(first, mean[4:] + gain @ (Y - mean)[:4], atol=1e-10)
    np.testing.assert_allclose(second - first**2, np.diag(whole[4:, 4:] - gain @ whole[:4, 4:]))


def test_means_and_pairs():
    mean, true, error = dense()
    square = true + error + np.outer(mean, mean)
    found = mean_paths(LAYOUT, SLOTS[:, None], T[:, None, None], 0.0, "cpu")
    np.testing.assert_allclose(found[:, 0], mean)
    found = pair_moments(LAYOUT, SLOTS[:, None], np.array([0, T[1], T[4]])[:, None, None], "cpu")
    np.testing.assert_allclose(found[:, 0], [*mean[[1, 4]], *square[[1, 4, 1], [1, 4, 4]]])


def test_paths_have_the_distribution_given_their_first_value():
    n, (mean, true, _) = 20_000, dense(level=False)
    visits = Visits([np.tile(T, n)], np.tile(Y, n), 6 * np.arange(n + 1), 0.0)
    normals, parameters = (
        np.random.default_rng(0).normal(size=(2, 6 * n)),
        np.outer(SLOTS[:5], np.ones(n)),
    )
    drawn = paths(replace(LAYOUT, random=(), entries=()), parameters, visits, normals, "cpu")[
        0
    ].reshape(n, 6)
    slope = true[0] / true[0, 0]
    np.testing.assert_allclose(drawn.mean(0), mean + slope * (Y[0] - mean[0]), atol=0.02)
    np.testing.assert_allclose(np.cov(drawn.T), true - np.outer(slope, true[0]), atol=0.02)

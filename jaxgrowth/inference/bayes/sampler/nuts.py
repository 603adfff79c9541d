"""Chains of NumPyro's No-U-Turn sampler, on threads and over devices.

One compiled transition serves the warm-up and the sampling of every chain. The loop around it is
Python's, so progress and interruption need no callbacks, and no JAX setting is touched.
"""

from collections.abc import Callable
from dataclasses import dataclass
from threading import Event
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgrowth.engine.integration.rules import Rule, make_rule
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.runtime import find_devices, kernel, spread, tuned
from jaxgrowth.inference.bayes.likelihood import Frozen, freeze, unit_logliks
from jaxgrowth.inference.bayes.priors.coordinates import Space
from jaxgrowth.inference.bayes.sampler.target import TOLERANCE, Normal, Target, refine

MAX_DEPTH = 10
LEAST_STEP = 0.01  # in SDs; shorter steps cannot make up for the quadrature's small jumps
WARM_UP_SHARES = (0.25, 0.4, 0.35)
Tick = Callable[[], None]
Density = tuple[Space, Frozen, Rule]
STATISTICS = ("lp", "energy", "acceptance_rate", "step_size", "n_steps", "diverging")


class State(NamedTuple):
    x: Any
    energy: Any
    """Minus the log density."""
    slope: Any
    tuner: tuple
    """Of the dual averaging. It leads with the log step size and its running mean."""


class Settings(NamedTuple):
    covariance: Any
    target_accept: Any
    tuning: Any


@kernel
def _transition(
    layout: Layout, density: Density, settings: Settings, state: State, key: Array
) -> tuple[State, Array]:
    """The next state, and its `STATISTICS`."""
    from numpyro.infer import NUTS
    from numpyro.infer.hmc_util import dual_averaging
    from numpyro.infer.util import ParamInfo

    space, frozen, rule = density

    def potential(x: Array) -> Array:
        located = space.locate(x)
        return -located.log_prior - unit_logliks(layout, frozen, rule, located.vector).sum()

    sampler = NUTS(
        potential_fn=potential,
        inverse_mass_matrix=settings.covariance,
        dense_mass=True,
        adapt_step_size=False,
        adapt_mass_matrix=False,
        max_tree_depth=MAX_DEPTH,
    )
    # Given the density and its slope, NumPyro does not trace the likelihood a second time.
    key = jax.random.wrap_key_data(key, impl="threefry2x32")
    begun = sampler.init(key, 0, ParamInfo(*state[:3]))
    step = jnp.exp(jnp.where(settings.tuning, state.tuner[0], state.tuner[1]))
    step = jnp.maximum(step, LEAST_STEP)
    begun = begun._replace(adapt_state=begun.adapt_state._replace(step_size=step))
    new = sampler.sample(begun, (), {})
    _, tune = dual_averaging(gamma=0.1)  # calmer than the default, which expects a longer warm-up
    tuned = tune(settings.target_accept - new.accept_prob, state.tuner)
    tuner = jax.tree.map(lambda a, b: jnp.where(settings.tuning, a, b), tuned, state.tuner)
    record = [-new.potential_energy, new.energy, new.accept_prob, step, new.num_steps]
    state = State(new.z, new.potential_energy, new.z_grad, tuner)
    return state, jnp.array([*record, new.diverging], float)


@dataclass
class Chain:
    rng: np.random.Generator
    x: np.ndarray
    log_step: float = -0.5


def extremes(draws: np.ndarray, count: int) -> np.ndarray:
    """Draws that hold a coordinate's least or greatest value, and others evenly spaced."""
    draws = draws.reshape(-1, draws.shape[-1])
    ends = np.unique([draws.argmin(axis=0), draws.argmax(axis=0)])
    spaced = np.linspace(0, len(draws) - 1, count // 3).astype(int)
    return draws[np.union1d(ends[:: -(-len(ends) // count)], spaced)]


def begin(target: Target, normal: Normal, count: int, rng: np.random.Generator) -> list[Chain]:
    """Chains that start further apart than the posterior is wide, wherever it has density."""
    chains = []
    for stream in rng.spawn(count):
        tries = (normal.draw(stream, 1, 1.5 / 2**k)[0] for k in range(10))
        least = target.at(normal.centre).log_density - 5 * len(normal.centre) - 10
        start = next((x for x in tries if target.at(x).log_density > least), normal.centre)
        chains.append(Chain(stream, start))
    return chains


def advance(
    target: Target, chains: list[Chain], settings: Settings, count: int, tick: Tick
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Move each chain `count` transitions on. The points and statistics lead with chain, draw."""
    assert target.anchor is not None
    marginal = target.marginal
    devices = find_devices(marginal.device)[: len(chains)]
    density = (target.space, freeze(marginal, target.anchor), make_rule(target.effort))
    placed = [jax.device_put((density, settings), device) for device in devices]
    transition, stopped = tuned(_transition, devices[0]), Event()

    def step(k: int, state: State) -> tuple[State, Array]:
        key = chains[k].rng.integers(2**32, size=2, dtype=np.uint32)
        return transition(
            marginal.layouts[target.effort.memory], *placed[k % len(devices)], state, key
        )

    def enter(k: int) -> State:
        value, log_step = target.at(chains[k].x), np.float64(chains[k].log_step)
        tuner = (log_step, log_step, np.float64(0), np.int64(0), log_step)
        state = State(chains[k].x, np.float64(-value.log_density), -value.gradient, tuner)
        # Taken before the threads start, so that they do not each compile.
        return step(k, jax.device_put(state, devices[k % len(devices)]))[0]

    def run(work: tuple[int, State]) -> tuple[list, list]:
        k, state = work
        path: list[np.ndarray] = []
        records = []
        while len(path) < count and not stopped.is_set():
            state, record = step(k, state)
            path.append(np.array(state.x))
            records.append(np.array(record))
            tick()
        chains[k].x, chains[k].log_step = np.array(state.x), float(state.tuner[1])
        return path, records

    try:
        x, records = map(np.array, zip(*spread(run, [(k, enter(k)) for k in range(len(chains))])))
    finally:
        stopped.set()  # an interrupt reaches this thread alone
    return x, dict(zip(STATISTICS, np.moveaxis(records, -1, 0)))


def warm_up(
    target: Target,
    normal: Normal,
    chains: list[Chain],
    count: int,
    target_accept: float,
    tick: Tick,
) -> tuple[Target, Normal, Settings]:
    """Tune the step sizes, and correct the whitening and the quadrature from the pooled chains."""
    sizes = np.diff(np.round(np.cumsum([0, *WARM_UP_SHARES]) * count).astype(int))
    seen = []
    for stage, size in enumerate(sizes, 1):
        settings = Settings(normal.root @ normal.root.T, np.float64(target_accept), np.True_)
        path = advance(target, chains, settings, size, tick)[0]
        if stage < len(sizes):
            seen.append(path[:, size // 4 if stage == 1 else 0 :])
            normal = _corrected(normal, np.concatenate(seen, axis=1).reshape(-1, path.shape[-1]))
            target = refine(target, extremes(path[:, size // 4 :], 12), TOLERANCE)[0]
    return target, normal, settings._replace(tuning=np.False_)


def _corrected(normal: Normal, draws: np.ndarray) -> Normal:
    """Move toward the draws' covariance, but only by what its sampling noise cannot explain."""
    z = np.linalg.solve(normal.root, (draws - draws.mean(axis=0)).T)
    size, count = z.shape
    values, axes = np.linalg.eigh(z @ z.T / count)
    logs = np.log(np.maximum(values, 1e-6))
    # The spread of a sample covariance's eigenvalues, if a third of the draws are independent.
    noise = np.sqrt(3 * size / count)
    above, below = 2 * np.log1p(noise), 2 * np.log(max(1 - noise, 1e-4))
    kept = np.where((logs > above) | (logs < below), logs, logs * max(0, 0.5 - noise))
    return normal._replace(root=normal.root @ axes * np.exp(kept / 2))

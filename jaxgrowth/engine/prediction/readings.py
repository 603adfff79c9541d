"""Drawing several outcomes at each of children's visits, given any of the first visit's values."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgrowth.engine.blocks import Block, Visits, by_visit, pack
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.likelihood.robust import RobustEffects
from jaxgrowth.engine.prediction.future import normal_cdf
from jaxgrowth.engine.runtime import devices_for, kernel
from jaxgrowth.engine.state_space.outliers import after_visits, unpacked, with_outlier
from jaxgrowth.engine.state_space.simulation import draw_state, walk
from jaxgrowth.engine.state_space.transition import State


def _n_normals(layout: Layout) -> int:
    """At a visit: for the effects and the states, then for the errors, then for an outlier."""
    return len(layout.random) + layout.n_states + layout.n_outcomes + 1


@kernel
def _readings(layout: Layout, slots: Array, block: Block) -> Array:
    """The block's last features are the normals."""
    system, size = RobustEffects.of(layout, slots).system([]), layout.n_outcomes
    features, normals = jnp.split(block.features, [block.features.shape[1] - _n_normals(layout)], 1)
    block = replace(block, features=features)

    def is_odd(row: Array | int, chance: Array) -> Array:
        return 1.0 * (normal_cdf(normals[row, -1]) < chance)

    def record(state: State, row: Array | int) -> Array:
        visit = system.readings(features[row], None)
        values = state.with_readings(visit, system.linear)
        values = with_outlier(values, visit.outlier, is_odd(row, system.outlier_share))
        values = State(values.mean[:size], [own[:size] for own in values.covariance[:size]])
        return jnp.vstack(draw_state(system.filled(values), normals[row, -1 - size :]).mean)

    first = replace(block, length=0 * block.length + 1, longest=0 * block.longest + 1)
    sound, odd = after_visits(system, first)[1].swapaxes(0, 1)[np.array([0, -1])]
    state = system.filled(unpacked(jnp.where(is_odd(1, odd[0]), odd, sound))[1])
    point = draw_state(state, normals[1])
    into = jnp.zeros((size, *block.values.shape)).at[:, 1].set(record(point, 1))
    return walk(system, point.mean, block, normals, record, into)


def readings(
    layout: Layout,
    slots: np.ndarray,
    visits: Visits,
    first: np.ndarray | None,
    rng: np.random.Generator,
    device: str,
) -> np.ndarray:
    """`[outcome, visit]`. `first` is `[outcome, child]`, and NaN where a value is to be drawn."""
    size, layout = layout.n_outcomes, replace(layout, given=False).remembering(1)
    known = np.full((size, len(visits.values)), np.nan)
    known[:, visits.offsets[:-1]] = np.nan if first is None else first
    normals = rng.standard_normal((_n_normals(layout), len(visits.values)))
    visits = visits._replace(features=[*visits.features[:-size], *known, *normals])
    blocks = pack(visits, devices_for(device, slots.shape[1]))
    drawn = by_visit(lambda p: _readings(layout, slots[:, p.children], p.block), blocks, visits)
    return np.where(np.isnan(known), drawn, known)

"""What a child's visits say about its random effects, and one-step predictions from them."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from jaxgrowth.engine.blocks import Block
from jaxgrowth.engine.conditional import (
    Summary,
    Symmetric,
    at,
    build_system,
    log_joint,
    own_start_variance,
    solve,
    summarise,
    total,
)
from jaxgrowth.engine.kalman import State, innovate
from jaxgrowth.engine.layout import Layout, Transition
from jaxgrowth.engine.quadrature import Rule, place, weighted_mean
from jaxgrowth.engine.runtime import kernel, settle


def standard_effects(
    layout: Layout, summary: Summary, slots: Sequence[Array], u: list[Array], count: Array
) -> tuple[list[Array], Symmetric]:
    """The mean and covariance of the standard normals behind all effects, given the nonlinear `u`.

    They are in the order of `layout.random`. The last entry of `L`, where that is the start's, is
    taken to include its floor. Covariances that are zero are left out.
    """
    system = build_system(layout, summary, slots, u, count)
    _, _, mean, covariance = solve(settle(system.form))
    kept, every = range(1, 1 + len(layout.random_linear)), range(1, 1 + len(mean))
    shift = len(u) - 1
    means = [*u, *mean[: len(kept)]]
    result = {(i + shift, j + shift): covariance[i, j] for i in kept for j in kept if j <= i}
    if summary.first is not None and system.first_variance is not None and layout.has_start:
        # The start's own part is a share of what the other effects leave of the first visit.
        row, last = system.first_row, len(means)
        loading = summary.first.decay * jnp.sqrt(own_start_variance(layout, slots))
        share = loading / system.first_variance
        means.append(share * total([row[0], *(row[k] * mean[k - 1] for k in every)]))
        linked = {i: share * total(at(covariance, i, k) * row[k] for k in every) for i in every}
        result |= {(last, i + shift): linked[i] for i in kept}
        result[last, last] = 1 - share * (loading - sum(row[k] * linked[k] for k in every))
    return means, result


@kernel
def effect_moments(
    layout: Layout, slots: Array, block: Block, rule: Rule, placement: Array
) -> tuple[Array, Array]:
    """The posterior mean `[effect, child]` of the standard normals, and their second moments."""
    rows, size = list(slots), range(len(layout.random))

    def swept_node(z_swept: list[Array]) -> tuple:
        summary = summarise(layout, rows, place(placement, z_swept), block)

        def noise_node(z_noise: list[Array]) -> tuple:
            u = settle(place(placement, z_swept + z_noise))
            mean, covariance = settle(standard_effects(layout, summary, rows, u, block.length))
            pairs = [(i, j) for i in size for j in range(i + 1)]
            second = {(i, j): mean[i] * mean[j] + covariance.get((i, j), 0) for i, j in pairs}
            return total(log_joint(layout, summary, rows, u, block.length)), (mean, second)

        return weighted_mean(rule, layout.n_nonlinear - layout.n_swept, noise_node)

    mean, second = weighted_mean(rule, layout.n_swept, swept_node)[1]
    return jnp.stack(mean), jnp.array([[at(second, i, j) for j in size] for i in size])


@kernel
def one_step(layout: Layout, parameters: Array, start_variance: Array, block: Block) -> Array:
    """`[mean or variance, visit, child]` of each value given the earlier ones and `parameters`."""
    child = list(parameters)
    shape, linear = child[: layout.n_shape], [child[p] for p in layout.linear]
    noise, error = layout.noise_variance(child), layout.measurement_sd(child) ** 2 + 0 * child[0]

    def visit(state: State, last: Array, value: Array, step: Transition) -> tuple[State, Array]:
        transition = step._replace(variance=step.variance * noise)
        raw = value - transition.decay * last - transition.shift(linear)
        innovation, variance, state = innovate(state, transition, raw, error)
        return state, jnp.stack([value - innovation, variance])

    zero = jnp.zeros_like(noise)
    state, first = State(zero, error), jnp.stack([zero, zero]) * jnp.nan
    if layout.first_visit != "constant":
        entering = layout.process.enter(shape, block.features[0], block.features[1])
        start = child[-1] * layout.has_start
        state, first = visit(State(zero, start_variance + zero), start, block.values[1], entering)

    def later(state: State, rows: tuple) -> tuple[State, Array]:
        before, now, last, value = rows
        return visit(state, last, value, layout.process.step(shape, before, now))

    rows = (block.features[1:-1], block.features[2:], block.values[1:-1], block.values[2:])
    return jnp.concatenate([first[None], lax.scan(later, state, rows)[1]]).swapaxes(0, 1)

"""A child's likelihood at one node of the nonlinear effects, the linear ones integrated exactly.

Small matrices are dicts of arrays over children, keyed `(row, column)` with `row >= column`, so
that their algebra unrolls into plain loops over children and zeros cost nothing.
"""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import add, mul
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgrowth.engine.blocks import Block
from jaxgrowth.engine.kalman import residual_columns, sweep
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.runtime import settle

Symmetric = dict[tuple[int, int], Array]
LOG_2PI = math.log(2 * math.pi)


class First(NamedTuple):
    """The first visit. Its variance does not simply scale with the noise, so it is kept apart."""

    columns: list[Array]
    decay: Array
    variance: Array


class Summary(NamedTuple):
    """All that the likelihood needs of the visits, at one value of the swept effects."""

    gram: Symmetric
    log_det: Array
    first: First | None


class System(NamedTuple):
    """The quadratic form in `(1, v)`, for `v` the standard normals behind the linear effects."""

    form: Symmetric
    log_det: Array
    first_row: list[Array]
    first_variance: Array | None


def total(terms: Iterable[Array]) -> Array:
    return reduce(add, terms)


def at(matrix: Symmetric, i: int, j: int) -> Array:
    return matrix[max(i, j), min(i, j)]


def filter_inputs(
    layout: Layout, slots: Sequence[Array], u: Sequence[Array]
) -> tuple[Array, Array]:
    """The filter's nonlinear parameters and linear means, given the swept effects."""
    child = layout.parameters(slots, u)
    nonlinear = child[: layout.n_shape]
    if layout.measured:
        nonlinear.append(layout.measurement_sd(child) ** 2 / layout.noise_variance(child))

    def stack(rows: list[Array]) -> Array:
        return jnp.stack(rows) if rows else jnp.zeros((0, len(slots[0])))

    return stack(nonlinear), stack([slots[p] for p in layout.linear])


def summarise(layout: Layout, slots: Sequence[Array], u: Sequence[Array], block: Block) -> Summary:
    """Pass over the visits, at the swept effects `u`."""
    nonlinear, means = filter_inputs(layout, slots, u)
    table = sweep(layout, nonlinear, means, block)
    gram = {(i, j): table.gram[i, j] for i in range(len(table.gram)) for j in range(i + 1)}
    if layout.first_visit == "constant":
        return settle(Summary(gram, table.log_det, None))
    shape = list(nonlinear[: layout.n_shape])
    step = layout.process.enter(shape, block.features[0], block.features[1])
    change = block.values[1]
    if layout.has_start:
        change = change - step.decay * slots[layout.n_parameters - 1]
    columns = residual_columns(layout, step, change, [slots[p] for p in layout.linear])
    columns += [-jnp.ones_like(change)] * layout.has_first_error
    return settle(Summary(gram, table.log_det, First(columns, step.decay, step.variance)))


def loadings(layout: Layout, slots: Sequence[Array], u: Sequence[Array]) -> list[dict[int, Array]]:
    """For each of `(1, v)`, how it moves the linear effects, keyed by their Table column.

    The start has no column, and is keyed -1.
    """
    n_effects = len(layout.random_linear)
    column_of = {layout.linear[k]: 1 + j for j, k in enumerate(layout.random_linear)}
    if layout.has_start:
        column_of[layout.n_parameters - 1] = -1
    moved = layout.deviations(slots, u)
    result = [{column_of[p]: value for p, value in moved.items() if p in column_of}]
    for j in range(len(u), len(u) + n_effects):
        entries = layout.factor(slots).items()
        result.append({column_of[layout.random[i]]: value for (i, k), value in entries if k == j})
    if layout.has_first_error:
        result.append(
            {1 + n_effects: jnp.asarray(layout.measurement_sd(layout.parameters(slots, u)))}
        )
    return result


def along(loading: list[dict[int, Array]], columns: Sequence[Array]) -> list[Array]:
    """Turn a row over the Table's columns into the residual's coefficients on `(1, v)`."""
    row = []
    for k, moves in enumerate(loading):
        terms = [-value * columns[c] for c, value in moves.items() if c > 0]
        row.append(total(terms if k else [columns[0], *terms]))
    return row


def build_system(
    layout: Layout, summary: Summary, slots: Sequence[Array], u: Sequence[Array], count: Array
) -> System:
    """The system at the nonlinear effects `u`."""
    child = layout.parameters(slots, u)
    noise = layout.noise_variance(child)
    log_noise = 2 * child[layout.noise] if layout.log_noise else jnp.log(noise)
    loading = loadings(layout, slots, u)
    size = range(len(loading))
    half = [along(loading, [at(summary.gram, i, j) for j in size]) for i in size]
    whole = [along(loading, [half[i][k] for i in size]) for k in size]
    precision = 1 / noise
    form = {(i, j): whole[i][j] * precision for i in size for j in range(i + 1)}
    form |= {(i, i): form[i, i] + 1 for i in size[1:]}
    log_det = summary.log_det + (count - 1) * (log_noise + LOG_2PI)
    if (first := summary.first) is None:
        return System(form, log_det, [], None)

    row, variance = along(loading, first.columns), noise * first.variance
    if layout.has_start:
        row = [r - first.decay * moves[-1] if -1 in moves else r for r, moves in zip(row, loading)]
        variance += first.decay**2 * own_start_variance(layout, slots)
    row, weight = settle((row, 1 / variance))
    form = {(i, j): value + row[i] * row[j] * weight for (i, j), value in form.items()}
    return System(form, log_det + jnp.log(variance) + LOG_2PI, row, variance)


def own_start_variance(layout: Layout, slots: Sequence[Array]) -> Array:
    """The start's variance given the other effects: the last entry of `L`, and its floor."""
    return slots[layout.n_slots - 2] ** 2 + slots[layout.n_slots - 1] ** 2


def solve(form: Symmetric) -> tuple[Array, Array, list[Array], Symmetric]:
    """Sweep out `v`: the form's minimum, the log-determinant, and `v`'s mean and covariance."""
    size = range(1, max(form)[0] + 1)
    pivots = [jnp.ones_like(form[0, 0])]
    for k in size:
        pivots.append(form[k, k])
        inverse = 1 / form[k, k]
        scaled = {i: at(form, i, k) * inverse for i in (0, *size) if i != k}
        swept = {
            (i, j): form[i, j] - scaled[i] * at(form, j, k) for i, j in form if k not in (i, j)
        }
        form = swept | {(max(i, k), min(i, k)): value for i, value in scaled.items()}
        form = settle(form | {(k, k): -inverse})
    covariance = {(i, j): -value for (i, j), value in form.items() if j > 0}
    return form[0, 0], jnp.log(reduce(mul, pivots)), [-form[k, 0] for k in size], covariance


@jax.custom_jvp
def _eliminate(form: Symmetric) -> tuple[Array, Array]:
    return solve(form)[:2]


@_eliminate.defjvp
def _eliminate_jvp(primals: tuple, tangents: tuple) -> tuple:
    # Both derivatives are moments of v, which is cheaper than differentiating the elimination.
    minimum, log_det, mean, covariance = solve(primals[0])
    point = [1.0, *mean]
    moved = {(i, j): value if i == j else 2 * value for (i, j), value in tangents[0].items()}
    slope = total(point[i] * point[j] * value for (i, j), value in moved.items())
    spread = total([0 * slope, *(value * moved[key] for key, value in covariance.items())])
    return (minimum, log_det), (slope, spread)


def log_joint(
    layout: Layout, summary: Summary, slots: Sequence[Array], u: Sequence[Array], count: Array
) -> tuple[Array, Array]:
    """`log p(visits, u)` in two parts: its maximum over `v`, and what integrating `v` adds."""
    system = build_system(layout, summary, slots, u, count)
    minimum, log_det = _eliminate(settle(system.form))
    deviance = minimum + system.log_det + sum(value**2 + LOG_2PI for value in u)
    return -deviance / 2, -log_det / 2

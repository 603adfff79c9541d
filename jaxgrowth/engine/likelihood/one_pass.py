"""Scores at many nearby slots from one pass over the visits, for a large cohort's Hessian.

Most slots do not change the pass. A Gram matrix with a column for every linear parameter serves
for any of their values, and the spread of the linear effects is only applied to its result. That
is not so with outliers, where those values decide which visits to believe.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import jax
import numpy as np
from jax import Array

from jaxgrowth.engine.blocks import Block
from jaxgrowth.engine.integration.adaptive import Integral
from jaxgrowth.engine.integration.expectation import Nodes
from jaxgrowth.engine.integration.rules import Rule
from jaxgrowth.engine.layout import Layout
from jaxgrowth.engine.likelihood.children import by_quadrature, of_counted_visits
from jaxgrowth.engine.likelihood.effects import Effects
from jaxgrowth.engine.likelihood.tabulated import MOST_COLUMNS, moved_gram
from jaxgrowth.engine.runtime import kernel, settle
from jaxgrowth.engine.state_space.gram import Gram, Pass, run_filter

MOST_ENTRIES = 1000  # of all the steps' Gram matrices together, which a child holds at once


@cache
def outside_the_pass(layout: Layout) -> np.ndarray:
    """Which slots can share a pass, or none if the model is not of that kind."""
    owners = [*range(layout.n_parameters), *(layout.random[i] for i, _ in layout.entries)]
    # The noise only scales a pass's result, unless there is measurement error beside it.
    outside = np.array(owners) >= (layout.linear.start if layout.measured else layout.noise)
    entries = outside.sum() * (1 + len(layout.random_linear)) ** 2
    suits = not layout.memory and layout.n_linear <= MOST_COLUMNS and entries <= MOST_ENTRIES
    return np.pad(outside & suits, (0, layout.n_slots - len(outside)))


class _Moved(Effects):
    """Effects that take their pass from those of the `base`."""

    base: Effects | None = None

    @classmethod
    def about(cls, base: Effects, layout: Layout, slots: Array) -> "_Moved":
        return replace(cls.of(layout, slots), base=base)

    def for_pass(self, u: Sequence[Array]) -> Pass:
        return jax.lax.stop_gradient(self.base).for_pass(u)  # type: ignore[union-attr]

    def summarise(self, u: Sequence[Array], block: Block) -> Gram:
        layout, given = self.layout, self.for_pass(u)
        every = layout.random[: layout.n_nonlinear], range(layout.linear.start, layout.n_parameters)
        carrying = replace(layout, random=(*every[0], *every[1]))
        whole = settle(run_filter(replace(given, layout=carrying), block)[0])
        return Gram(moved_gram(layout, whole.matrix, self.means - given.means), whole.log_det)


@kernel
def moved_scores(
    layout: Layout, slots: Array, steps: Array, block: Block, rule: Rule, placement: Array
) -> Array:
    """`[step, slot, child]`, at `slots` plus each of `steps`, with the nodes at `placement`.

    Only slots `outside_the_pass` may move, and only their scores mean anything.
    """
    effects_of = partial(_Moved.about, Effects.of(layout, slots))

    def score(step: Array) -> Array:
        def over(visits: Block, placement: Array) -> Integral:
            nodes = Nodes(placement, rule)
            found = by_quadrature(layout, slots + step[:, None], visits, nodes, effects_of)
            return Integral(*found[:2], placement, placement)

        return of_counted_visits(layout, block, placement, over).score

    return jax.vmap(score)(steps)

"""One model on the kernel of a larger one, whose further slots are zero.

A search tries many models that differ by a power or a term, and each would need its own kernel.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxgrowth.engine.integration.adaptive import Integral
from jaxgrowth.engine.layout import Layout


class Padded(NamedTuple):
    """What stands in for a Block."""

    layout: Layout
    block: Any
    """These two are the larger model's."""
    rows: np.ndarray
    """Where the smaller model's slots are among its own."""

    def integrate(self, method: Callable[..., Integral], memory: int, slots: Any) -> Integral:
        """`method` takes a Layout, its slots and its block."""
        padded = np.zeros((self.layout.n_slots, slots.shape[1]))
        padded[self.rows] = slots
        found = method(self.layout.remembering(memory), padded, self.block)
        return found._replace(score=np.asarray(found.score)[self.rows])

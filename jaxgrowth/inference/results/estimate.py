"""What prediction and simulation need of a Fit or a Posterior."""

from typing import Protocol

from jaxgrowth.inference.results.support import Support
from jaxgrowth.models.specification import Bound, Population, Specification


class Estimate(Protocol):
    @property
    def spec(self) -> Specification: ...

    @property
    def device(self) -> str: ...

    @property
    def support(self) -> Support: ...

    @property
    def data(self) -> Bound:
        """The visits that were fitted. It raises if they were not loaded."""

    def populations(self, count: int) -> list[Population]:
        """At most `count` equally likely populations, with the first visit modelled.

        They share one Specification. It raises if the estimate failed.
        """

    def fitted_populations(self, count: int) -> list[Population]:
        """As `populations`, but under the first-visit rule that was fitted."""

"""What the children of a simulated cluster share: a level, and a trend with age."""

from typing import Any, NamedTuple

import numpy as np

from jaxgrowth.analyses.simulation.design import Design
from jaxgrowth.analyses.simulation.outcomes import Children
from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort


class Shifts(NamedTuple):
    """What the clusters add to the values that children would otherwise have."""

    by_visit: np.ndarray
    first: Any
    """The children's own first values, if they are given."""
    whole_first: Any
    """With the shifts, where that is how they were given."""

    def added(self, values: np.ndarray, schedule: Cohort) -> np.ndarray:
        values = values + self.by_visit
        if self.whole_first is not None:
            values[..., schedule.first] = self.whole_first
        return values


class Villages(NamedTuple):
    """One replicate's clusters. In a design with none, each child has a cluster to itself."""

    design: Design
    level_sd: float
    rng: np.random.Generator
    normals: np.ndarray
    """`[level or trend, cluster]` of the design's own clusters, which may span its pieces."""

    @classmethod
    def of(cls, design: Design, level_sd: float, rng: np.random.Generator) -> "Villages":
        return cls(design, level_sd, rng, rng.standard_normal((design.clusters or 0, 2)).T)

    def shifts(self, children: Children, schedule: Cohort, first: Any) -> Shifts:
        """Clusters that the design makes up add to `first` too, and so do any with a design's
        `start`. Otherwise first values hold their levels already."""
        design, layout, ratios = self.design, children.layout, children.cluster_ratios
        if first is None or design.clusters or (design.cluster and not design.first_visits):
            return Shifts(ratios * self._by_visit(schedule), first, None)
        seen: tuple = ()
        # A likelihood that is given first values takes them to say nothing of the levels.
        if self.level_sd and layout.first_row == 1 and not layout.given and layout.n_outcomes == 1:
            visit = children.first_visit(children.means)
            seen = first - visit.mean, visit.variance
        shifts = ratios * self._by_visit(schedule, *seen)
        return Shifts(shifts, first - shifts[..., schedule.first], first)

    def _by_visit(
        self, schedule: Cohort, residual: Any = 0.0, variance: Any = np.inf
    ) -> np.ndarray:
        """What they add to each visit. Trends part from the design's youngest age.

        Levels that are already in the first values are drawn given each child's first `residual`,
        which has this `variance` within a cluster.
        """
        design = self.design
        if not (self.level_sd or design.cluster_trend):
            return np.zeros(schedule.n_visits)
        if design.clusters:
            level, trend = self.normals[:, schedule.column(str(schedule.cluster)).to_numpy() - 1]
        else:
            normals, codes = (
                self.rng.standard_normal((2, schedule.n_clusters)),
                schedule.cluster_codes,
            )
            weights = np.broadcast_to(self.level_sd / variance, len(codes))
            precision = 1 + self.level_sd * np.bincount(codes, weights)
            normals[0] = (
                np.bincount(codes, weights * residual) / precision + normals[0] / precision**0.5
            )
            level, trend = normals[:, codes[schedule.child]]
        days = (schedule.ages - design.age_range[0]) * DAYS_PER_UNIT[design.age_unit]
        return self.level_sd * level + design.cluster_trend * trend * days / DAYS_PER_UNIT["years"]

"""What the children of a simulated cluster share: a level, and a trend with age."""

from typing import NamedTuple

import numpy as np

from jaxgrowth.analyses.simulation.design import Design
from jaxgrowth.data.cohort import DAYS_PER_UNIT, Cohort

CLUSTER_SD = "sd(cluster)"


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

    def shifts(self, schedule: Cohort) -> np.ndarray | float:
        """What they add to each visit. Trends part from the design's youngest age."""
        design = self.design
        if not (self.level_sd or design.cluster_trend):
            return 0.0
        if design.clusters:
            level, trend = self.normals[:, schedule.column(str(schedule.cluster)).to_numpy() - 1]
        else:
            normals = self.rng.standard_normal((2, schedule.n_clusters))
            level, trend = normals[:, schedule.cluster_codes[schedule.child]]
        days = (schedule.ages - design.age_range[0]) * DAYS_PER_UNIT[design.age_unit]
        return self.level_sd * level + design.cluster_trend * trend * days / DAYS_PER_UNIT["years"]

"""What a Fit and a Posterior both know of the data behind them."""

import hashlib
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.data.cohort import Cohort, audit_table
from jaxgrowth.engine.runtime import choose_device
from jaxgrowth.errors import JaxgrowthError
from jaxgrowth.inference.support import Spans, Support
from jaxgrowth.models.base import Model
from jaxgrowth.models.sde import SDE
from jaxgrowth.models.specification import Bound, Specification


@dataclass(frozen=True)
class Sample:
    """What a model was fitted to, with nothing about any one child."""

    n_children: int
    n_visits: int
    left_out: Mapping[str, int]
    """The number of rows, by reason."""
    covariate_means: tuple[float, ...]
    supported_days: Spans = ()
    """The spans of a `Support`. Format 1 has neither them nor the gap."""
    gap_days: float | None = None

    @classmethod
    def of(cls, bound: Bound) -> "Sample":
        left_out = bound.audit["reason"].value_counts().to_dict() if len(bound.audit) else {}
        means = tuple(bound.covariates.mean(axis=1).tolist())
        cohort, support = bound.cohort, Support.of(bound.cohort)
        return cls(cohort.n_children, cohort.n_visits, left_out, means, support.spans, support.gap)


def fingerprint(cohort: Cohort) -> str:
    """The same for the same visits, whatever their ids, their order or the unit of age."""
    mixed = np.round(cohort.days, 4).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    rows = pd.util.hash_array(mixed ^ np.round(cohort.values + 0.0, 9).view(np.uint64))
    by_child = np.sort(np.add.reduceat(rows, cohort.first))
    return hashlib.sha256(by_child.tobytes()).hexdigest()[:16]


@dataclass(frozen=True, eq=False, repr=False)
class FromSample:
    spec: Specification
    _: KW_ONLY
    notes: tuple[str, ...]
    sample: Sample
    bound: Bound | None = None
    """The data, which a result that was loaded without its cohort lacks."""
    device: str = "auto"
    stored: Mapping[str, Any] | None = None
    """For a loaded result, what would otherwise be worked out from the data."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "device", choose_device(self.device, self.sample.n_children))

    @property
    def model(self) -> Model:
        """The model, with "auto" resolved."""
        return self.spec.model

    @property
    def n_children(self) -> int:
        return self.sample.n_children

    @property
    def n_visits(self) -> int:
        return self.sample.n_visits

    @cached_property
    def rate_weights(self) -> np.ndarray:
        """What turns a vector into the rate of reversion at the mean covariates. NaN with none."""
        model, (slot, column) = self.model, self.spec.parameters.slot_map
        names = self.spec.structure.names
        side = model.reversion(dict.fromkeys(names, 1.0)) if isinstance(model, SDE) else None
        return (side or np.nan) * (slot == 0) * np.array(self.sample.covariate_means)[column]

    def half_lives(self, rates: np.ndarray) -> np.ndarray:
        """In days, and infinite for a rate that is not positive."""
        with np.errstate(divide="ignore"):
            return np.log(2) * self.model.time_scale / (np.maximum(rates, 0) + 0.0)

    @property
    def audit(self) -> pd.DataFrame:
        """The rows that this model had to leave out, beyond those in the cohort's own audit."""
        return self.bound.audit if self.bound else audit_table()

    @property
    def data(self) -> Bound:
        if self.bound is None:
            raise JaxgrowthError(
                f"A saved {type(self).__name__.lower()} holds no child's data. "
                "Use load(path, cohort=...) for this."
            )
        return self.bound

    @cached_property
    def support(self) -> Support:
        """The ages near which enough children were seen, in the cohort's unit."""
        sample, unit, (low, high) = self.sample, self.spec.age_unit, self.spec.age_range
        if sample.gap_days is None and self.bound:
            sample = Sample.of(self.bound)
        if sample.gap_days is None:
            gaps = max(self.n_visits / self.n_children - 1, 1)
            return Support(((low, high),), (high - low) / gaps, unit)
        return Support(sample.supported_days, sample.gap_days).to(unit).within(low, high)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for results from the same visits."""
        return self.stored["fingerprint"] if self.stored else fingerprint(self.data.cohort)

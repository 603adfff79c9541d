"""The parametric bootstrap: refits to cohorts that are simulated from a fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from jaxgrowth.analyses.simulation.simulator import Simulator
from jaxgrowth.analyses.studies.methods import read_answer
from jaxgrowth.analyses.studies.own_model import OwnModel
from jaxgrowth.analyses.studies.performance import failure_remarks
from jaxgrowth.analyses.studies.study import Simulated, study
from jaxgrowth.errors import JaxgrowthError, require_count
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.inference.results.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Simulated):
    """What `bootstrap` found."""

    estimates: pd.Series
    """The original fit's."""
    replicates: pd.DataFrame
    """As a Study's."""
    level: float

    @cached_property
    def draws(self) -> pd.DataFrame:
        """The estimates of each replicate that converged."""
        worked = self.replicates[self.replicates["failure"] == ""]
        wide = worked.pivot(index="replicate", columns="term", values="estimate")
        return wide.reindex(columns=self.estimates.index)

    @property
    def n_failed(self) -> int:
        return self.replicates["replicate"].nunique() - len(self.draws)

    @property
    def table(self) -> pd.DataFrame:
        """`estimate, bias, se`, and the percentile interval as `lower, upper`."""
        draws, tail = self.draws, (1 - self.level) / 2
        table = {"estimate": self.estimates, "bias": draws.mean() - self.estimates}
        limits = {"lower": draws.quantile(tail), "upper": draws.quantile(1 - tail)}
        return pd.DataFrame(table | {"se": draws.std()} | limits)

    def summary(self) -> Summary:
        line = f"{len(self.draws):,} refits; {100 * self.level:g}% percentile intervals."
        remarks = failure_remarks(self.replicates)
        return Summary.of("Parametric bootstrap", [line], self.table, remarks)


def bootstrap(
    fit: Fit,
    *,
    replicates: int = 1000,
    statistic: Callable[[Fit], Any] | None = None,
    level: float = 0.95,
    **options: Any,
) -> Bootstrap:
    """Simulate the fitted children's visits again and again, and refit the model to each.

    `fit` is refitted `replicates` times, and intervals are at `level`.
    First visits are kept if the model conditions on them. `statistic` gives further numbers from
    a Fit, as in `lambda fit: {"half_life": fit.half_life}`. The `options` are those of `study`:
    `seed`, `checkpoint`, `client`, `batch_size`, `device` and `progress`.
    """
    if not isinstance(fit, Fit):
        raise JaxgrowthError(f"The bootstrap starts from a Fit, not a {type(fit).__name__}.")
    require_count("replicates", replicates, 2)
    model = Simulator.of(fit).true_model  # which drops no more visits, if the fit dropped the first
    estimates = fit.params
    if statistic:
        more = read_answer(statistic(fit), level, "statistic")
        estimates = pd.concat([estimates, pd.Series(more.values[:, 0], list(more.terms))])
    method = OwnModel.of(model, fit, derived=statistic)
    options = {"device": fit.device} | options
    found = study({"the bootstrap": fit}, [method], replicates=replicates, level=level, **options)
    result = Bootstrap(estimates.rename("estimate"), found.replicates, level)
    if len(result.draws) < 2:
        raise JaxgrowthError(f"Hardly any refit worked: {result.failures['failure'].iloc[0]}")
    return result

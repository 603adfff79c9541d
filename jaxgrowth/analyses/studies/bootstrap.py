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
from jaxgrowth.files import PathLike
from jaxgrowth.inference.results.fit import Fit
from jaxgrowth.inference.results.remarks import LEVELS_ALONE
from jaxgrowth.inference.results.summary import Summary
from jaxgrowth.models.parameters import CLUSTER_SD
from jaxgrowth.progress import Progress
from jaxgrowth.signatures import passed_on


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Simulated):
    """What `bootstrap` found.

    Attributes
    ----------
    estimates : Series
        The original fit's.
    replicates : DataFrame
        As a Study's.
    level : float
        The probability of each interval.
    """

    estimates: pd.Series
    replicates: pd.DataFrame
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
        remarks = failure_remarks(self.replicates) + [LEVELS_ALONE] * (CLUSTER_SD in self.estimates)
        return Summary.of("Parametric bootstrap", [line], self.table, remarks)


def bootstrap(
    fit: Fit,
    *,
    replicates: int = 1000,
    statistic: Callable[[Fit], Any] | None = None,
    level: float = 0.95,
    seed: int = 0,
    checkpoint: PathLike | None = None,
    client: Any = None,
    batch_size: int | None = None,
    device: str | None = None,
    progress: Progress = True,
) -> Bootstrap:
    """The parametric bootstrap: simulate the fitted children's visits, and refit the model.

    First values are kept if the model conditions on them.

    Parameters
    ----------
    fit : Fit
        The fitted model, with its data.
    replicates : int
        The number of refits.
    statistic : function, optional
        Further numbers from a Fit, as in `lambda fit: {"half_life": fit.half_life}`.
    level : float
        The probability of each interval.
    seed : int
        Decides the simulated cohorts.
    checkpoint : path, optional
        A file that keeps each finished batch. The same call resumes from it, with more `replicates`
        if wished.
    client : dask.distributed.Client, optional
        Spreads the work over its workers, in place of the local cores.
    batch_size : int, optional
        How many replicates are held in memory, fitted together and saved at once. It changes no
        result.
    device : {"auto", "cpu", "gpu"}, optional
        Where to compute. The default is where the fit was made.
    progress : bool or function
        Whether progress is shown, or a function of `(done, total)` to report it to.

    Returns
    -------
    Bootstrap
        Its `table` has each term's bias, standard error and percentile interval, and `draws` every
        refit that converged.

    Examples
    --------
    >>> fit = jg.fit(jg.LMM("t + site"), jg.datasets.two_site(200))
    >>> jg.bootstrap(fit, replicates=5).draws.shape
    (5, 5)
    """
    options = passed_on(locals(), "fit", "statistic")
    if not isinstance(fit, Fit):
        raise JaxgrowthError(f"The bootstrap starts from a Fit, not a {type(fit).__name__}.")
    require_count("replicates", replicates, 2)
    model = Simulator.of(fit).true_model  # which drops no more visits, if the fit dropped the first
    estimates = fit.params
    if statistic:
        more = read_answer(statistic(fit), level, "statistic")
        estimates = pd.concat([estimates, pd.Series(more.values[:, 0], list(more.terms))])
    method = OwnModel.of(model, fit, derived=statistic)
    options["device"] = device or fit.device
    found = study({"the bootstrap": fit}, [method], **options)
    result = Bootstrap(estimates.rename("estimate"), found.replicates, level)
    if len(result.draws) < 2:
        raise JaxgrowthError(f"Hardly any refit worked: {result.failures['failure'].iloc[0]}")
    return result

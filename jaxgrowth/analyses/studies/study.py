"""Simulation studies: scenarios by methods by replicates."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd

from jaxgrowth.analyses.simulation.design import Design
from jaxgrowth.analyses.simulation.effect import Effect
from jaxgrowth.analyses.simulation.simulator import Simulator
from jaxgrowth.analyses.studies.checkpoint import Checkpoint
from jaxgrowth.analyses.studies.estimand.choice import analysis_of, usual_method
from jaxgrowth.analyses.studies.job import Job, tabulate
from jaxgrowth.analyses.studies.methods import Method, VelocityMethod
from jaxgrowth.analyses.studies.own_model import OwnModel, in_words
from jaxgrowth.analyses.studies.performance import MEASURES, failure_remarks, failures, performance
from jaxgrowth.analyses.studies.replicates import Progress, Runner
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.errors import JaxgrowthError, listing
from jaxgrowth.files import PathLike
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.inference.results.summary import Shown, Summary
from jaxgrowth.models.base import Model


@dataclass(frozen=True, eq=False)
class Scenario:
    """A way to make data for a `study`. Its arguments are those of `simulate`.

    Parameters
    ----------
    source : model, Fit or Posterior
        What makes the data. A model needs `design` and `params`. A fit keeps its own ages on any
        design, and a Posterior gives each replicate one of its draws.
    design : Design or Cohort, optional
        Who is enrolled, and when they are seen. A Cohort stands for `Design.like(cohort)`. A fit's
        default is its own children's visits.
    params : dict, optional
        The true values, keyed as `Fit.params` is. For a fit, those to replace.
    truth : dict, optional
        True values by term, for those that are not parameters of `source` under the same label.
    effect : Effect, optional
        A treatment's benefit. Every method then estimates it, under the term "effect".

    Examples
    --------
    >>> pilot = jg.datasets.two_site_fit()
    >>> design = jg.Design(200, [6, 12, 18], "months", groups={"site": ["SA", "TZ"]})
    >>> effect = jg.Effect(0.5, at=18, start=6)
    >>> scenario = jg.Scenario(pilot, design, effect=effect)
    >>> jg.study(scenario, "ancova", replicates=5).table["truth"].tolist()
    [0.5]
    """

    source: Model | Estimate
    design: Design | Cohort | None = None
    params: Mapping[str, float] | None = None
    _: KW_ONLY
    truth: Mapping[str, float] = field(default_factory=dict)
    effect: Effect | None = None

    def simulator(self, device: str) -> Simulator:
        return Simulator.of(self.source, self.design, self.params, device, self.effect)

    def job(self, methods: Any, simulator: Simulator) -> Job:
        """With `methods` in any form that `study` takes."""
        design = simulator.design
        if methods is None:
            methods = {"own model": OwnModel.of(simulator.true_model, self.source)}
        analyses = {k: analysis_of(x, design, self.effect) for k, x in _named(methods).items()}
        if design.template:
            read = [column for method in analyses.values() for column in method.columns()]
            design = replace(design, keep=list(dict.fromkeys([*design.keep, *read])))
        truth = {term: float(value) for term, value in self.truth.items()}
        return Job(replace(simulator, design=design), analyses, truth)


def _name(item: Any) -> str:
    item = item.analysis if isinstance(item, Method) else item
    if isinstance(item, Model):
        return item.describe()
    item = item.metric if isinstance(item, VelocityMethod) else item
    return item if isinstance(item, str) else getattr(item, "__name__", type(item).__name__)


def _named(methods: Any) -> dict[str, Any]:
    if isinstance(methods, Mapping):
        return _by_name("method", list(methods), list(methods.values()))
    listed = list(methods) if isinstance(methods, list | tuple) else [methods]
    return _by_name("method", [_name(item) for item in listed], listed)


def _by_name(kind: str, names: Sequence[Any], items: Sequence[Any]) -> dict[str, Any]:
    named = dict(zip(map(str, names), items))
    if not named:
        raise JaxgrowthError(f"A study needs at least one {kind}.")
    if len(named) < len(items):
        raise JaxgrowthError(f"Two {kind}s share a name ({listing(names)}). Name them in a dict.")
    return named


def _scenarios(given: Any) -> dict[str, Scenario]:
    if isinstance(given, list):
        given = {f"scenario {k}": item for k, item in enumerate(given, 1)}
    given = given if isinstance(given, Mapping) else {"scenario": given}
    parts = (s if isinstance(s, Scenario | tuple) else (s,) for s in given.values())
    made = [s if isinstance(s, Scenario) else Scenario(*s) for s in parts]
    return _by_name("scenario", list(given), made)


class Simulated(Shown):
    """A result that shows as its summary, and whose failures can be listed."""

    replicates: pd.DataFrame

    @property
    def failures(self) -> pd.DataFrame:
        """The number of failed replicates, by scenario, method and reason."""
        return failures(self.replicates)


@dataclass(frozen=True, eq=False, repr=False)
class Study(Simulated):
    """What `study` found. Print it for each method's performance.

    Attributes
    ----------
    replicates : DataFrame
        A row for each scenario, method, replicate and term: the `estimate`, `se`, `lower`, `upper`
        and `p`, with `boundary`, and the `failure` if there was one.
    notes : tuple of str
        How the replicates were analysed, where you did not say.
    level, seed
        As `study` was asked.
    """

    replicates: pd.DataFrame
    level: float
    seed: int | None
    notes: Sequence[str] = ()

    @cached_property
    def table(self) -> pd.DataFrame:
        """Each method's performance, by scenario, method and term.

        After `used`, `failed`, `truth` and `mean` come `bias`, `empirical_se`, `model_se`, `rmse`,
        `coverage` and `rejection`, each with a Monte Carlo error such as `bias_mcse`.
        """
        return performance(self.replicates, self.level)

    def summary(self) -> Summary:
        table, count = self.table, self.replicates["replicate"].nunique()
        shown = table[["failed", "truth"]].copy()
        for name in MEASURES:
            shown[name] = list(map(_with_error, table[name], table[f"{name}_mcse"]))
        shown = shown.drop(columns=[k for k in ["truth", *MEASURES] if table[k].isna().all()])
        constant = [key for key in ("scenario", "method") if len(table.index.unique(key)) == 1]
        seed = "" if self.seed is None else f" from seed {self.seed}"
        lines = [
            f"{count:,} replicates{seed}; {100 * self.level:g}% intervals, and "
            f"tests at {100 * (1 - self.level):g}%. Monte Carlo errors are in brackets."
        ]
        remarks = [*self.notes, *failure_remarks(self.replicates)]
        if table["truth"][table["used"] > 0].isna().any():
            remarks.append("Bias, RMSE and coverage need a term's true value: Scenario(truth=...).")
        return Summary.of("Simulation study", lines, shown.droplevel(constant), remarks)


def _with_error(value: float, error: float) -> str:
    """To the second digit of the error."""
    if not (0 < error < float("inf")):
        return "" if pd.isna(value) else f"{value:.3g}"
    digits = min(max(1 - int(f"{error:e}".partition("e")[2]), 0), 8)
    return f"{value:.{digits}f} ({error:.{digits}f})"


def study(
    scenarios: Any,
    methods: Any = None,
    *,
    replicates: int = 1000,
    seed: int = 0,
    level: float = 0.95,
    checkpoint: PathLike | None = None,
    client: Any = None,
    batch_size: int | None = None,
    device: str = "auto",
    progress: Progress = True,
) -> Study:
    """A simulation study: apply every method to every replicate of every scenario.

    Parameters
    ----------
    scenarios : Scenario, Fit or Posterior, or a dict of them
        What makes the data. They share their random numbers, which sharpens the contrasts between
        them.
    methods : optional
        A model, a `Method`, a `VelocityMethod`, a function of a Cohort or a name, or a list or dict
        of them. The names are "last_visit", "ancova", "change", "growth", "sde", "ou", "lmm" and
        the velocity metrics. The default is each scenario's own model, or for an effect ANCOVA.
    replicates : int
        The number of cohorts in each scenario.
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
    device : {"auto", "cpu", "gpu"}
        Where to compute. "auto" takes a GPU if JAX has one and the cohort is large.
    progress : bool or function
        Whether progress is shown, or a function of `(done, total)` to report it to.

    Returns
    -------
    Study
        Its `table` has each method's bias, coverage and rejection rate.

    Examples
    --------
    >>> pilot = jg.datasets.two_site_fit()
    >>> design = jg.Design(200, [6, 12, 18], "months", groups={"site": ["SA", "TZ"]})
    >>> effect = jg.Effect(0.5, at=18, start=6)
    >>> scenario = jg.Scenario(pilot, design, effect=effect)
    >>> result = jg.study(scenario, ["last_visit", "ancova"], replicates=10)
    >>> result.table["model_se"].round(2).tolist()
    [0.18, 0.14]
    """
    scenarios = _scenarios(scenarios)
    simulators = {name: scenario.simulator(device) for name, scenario in scenarios.items()}
    if methods is None and any(own.effect for own in simulators.values()):
        methods = list(dict.fromkeys(usual_method(x.design, x.effect) for x in simulators.values()))
    jobs = {name: scenario.job(methods, simulators[name]) for name, scenario in scenarios.items()}
    definition = {name: job.definition() for name, job in jobs.items()}
    options = replicates, seed, level, checkpoint, client, batch_size, progress
    runner = Runner(jobs.__getitem__, definition, list(next(iter(jobs.values())).methods), *options)
    notes = [_how_fitted(own) for own in simulators.values() if methods is None]
    notes += [note for own in simulators.values() for note in own.notes]
    rows = runner.run(list(jobs))
    return Study(rows, level, seed, (*dict.fromkeys(notes), *runner.notes))


def _how_fitted(simulator: Simulator) -> str:
    model = simulator.true_model
    why = (
        " The design imposes first values, so only that likelihood is true. It says less than all "
        "visits would of a level, or of a difference between groups that is there from the start."
    )
    return f"Own model: {in_words(model)}." + why * (model is not simulator.model)


def read_checkpoint(path: PathLike, *, level: float = 0.95) -> Study:
    """Every replicate in a checkpoint, of a finished or unfinished study.

    Nothing is simulated, so it also reads a file that can no longer be resumed.

    Parameters
    ----------
    path : path
        What `study`, `power` or `bootstrap` was given as its `checkpoint`.
    level : float
        The probability of its intervals, for a file of format version 1. Such a file names neither
        that nor its methods, which are numbered.

    Returns
    -------
    Study
        Of the stored replicates.

    Examples
    --------
    >>> pilot = jg.datasets.two_site_fit()
    >>> design = jg.Design(200, [6, 12, 18], "months", groups={"site": ["SA", "TZ"]})
    >>> effect = jg.Effect(0.5, at=18, start=6)
    >>> scenario = jg.Scenario(pilot, design, effect=effect)
    >>> result = jg.study(scenario, replicates=3, checkpoint="study.ckpt")
    >>> len(jg.read_checkpoint("study.ckpt").replicates)
    3
    """
    checkpoint = Checkpoint(path)
    header, done = checkpoint.header, checkpoint.read()
    counts = {len(outcomes) for replicates in done.values() for outcomes in replicates.values()}
    if not counts:
        raise JaxgrowthError(f"{checkpoint.path} holds no replicate yet.")
    methods = header.get("methods") or [f"method {k + 1}" for k in range(max(counts))]
    if counts != {len(methods)}:
        raise JaxgrowthError(f"{checkpoint.path} is damaged: its replicates' methods differ.")
    return Study(tabulate(done, methods), header.get("level", level), header.get("seed"))

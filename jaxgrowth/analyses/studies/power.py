"""Power by simulation, over children, clusters, visit frequency and effect size."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from jaxgrowth.analyses.simulation.design import Design
from jaxgrowth.analyses.simulation.effect import Effect
from jaxgrowth.analyses.simulation.first_values import columns_behind
from jaxgrowth.analyses.studies.curves.interpolation import AXES
from jaxgrowth.analyses.studies.curves.points import Point
from jaxgrowth.analyses.studies.curves.result import CONFIDENCE, Power
from jaxgrowth.analyses.studies.curves.search import children_in, further_points
from jaxgrowth.analyses.studies.estimand.choice import usual_method
from jaxgrowth.analyses.studies.estimand.target import EFFECT, is_effect
from jaxgrowth.analyses.studies.estimand.visits import VISIT_METHODS
from jaxgrowth.analyses.studies.job import Job
from jaxgrowth.analyses.studies.methods import Method
from jaxgrowth.analyses.studies.own_model import OwnModel, in_words
from jaxgrowth.analyses.studies.replicates import Progress, Runner
from jaxgrowth.analyses.studies.study import Scenario
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.errors import (
    JaxgrowthError,
    ModelError,
    require_choice,
    require_count,
    require_number,
    unknown,
)
from jaxgrowth.files import PathLike
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.models.base import Model
from jaxgrowth.models.parameters import CLUSTER_SD

_SEARCH_ROUNDS = 8
_NO_TEST = "it gave no p-value for the term"
_NO_TRENDS = (
    "Each cluster keeps one level, which a baseline visit then largely removes. Real villages also "
    "drift apart, and that costs power: try the design's cluster_trend."
)


def power(
    source: Model | Estimate,
    design: Design | Cohort | None = None,
    params: Mapping[str, float] | None = None,
    *,
    effect: Effect | None = None,
    term: str | None = None,
    find: str | None = None,
    n_children: int | Sequence[int] | None = None,
    clusters: int | Sequence[int] | None = None,
    visits: int | Sequence[int] | None = None,
    effects: float | Sequence[float] | None = None,
    method: Any = None,
    test: str | None = None,
    target: float | None = 0.8,
    max_children: int = 10_000,
    alpha: float = 0.05,
    replicates: int = 1000,
    seed: int = 0,
    checkpoint: PathLike | None = None,
    client: Any = None,
    batch_size: int | None = None,
    device: str = "auto",
    progress: Progress = True,
) -> Power:
    """The chance of detecting an effect in simulated trials, and the size that reaches a target.

    Every combination of `n_children`, `clusters`, `visits` and `effects` is tried.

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
    effect : Effect, optional
        The benefit to detect.
    term : str, optional
        In place of an effect, the label of a parameter to detect.
    find : {"n_children", "clusters", "effect"}, optional
        What to seek. Unless its values are listed, they are searched from the design's own. The
        default is the clusters, where the design has them and `n_children` is not given.
    n_children : int or list of int, optional
        Sizes to try, of all arms together. Without it, each cluster has as many children as in the
        design.
    clusters : int or list of int, optional
        Numbers of clusters to try.
    visits : int or list of int, optional
        Numbers of visits to try, evenly spaced over the design's ages.
    effects : float or list of float, optional
        Sizes of the effect, or values of the term, to try.
    method : optional
        The analysis, in any form that `study` takes. The default is ANCOVA for an effect, and the
        source's own model for a term.
    test : str, optional
        The method's name for what is tested, if that differs. With several arms the default is the
        second.
    target : float or None
        The power to reach.
    max_children : int
        Where the search stops.
    alpha : float
        The level of the two-sided tests.
    replicates : int
        The number of trials at each point.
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
    Power
        Print it for the curve and the answer. `sample_size()` and `detectable()` give that as a
        table.

    Examples
    --------
    >>> pilot = jg.datasets.two_site_fit()
    >>> design = jg.Design(200, [6, 12, 18], "months", groups={"site": ["SA", "TZ"]})
    >>> effect = jg.Effect(0.5, at=18, start=6)
    >>> result = jg.power(pilot, design, effect=effect, n_children=[50, 200], replicates=10)
    >>> result.table[["n_children", "power"]]
       n_children  power
    0          50    0.5
    1         200    1.0
    """
    require_number("alpha", alpha, 0, 1)
    if target is not None and require_number("target", target, 0, 1) <= alpha:
        raise JaxgrowthError(f"The target power must be above alpha, which is {alpha:g}.")
    require_count("max_children", max_children)
    own = {} if params is None else dict(params)
    if effect is not None:
        test, term = test or term, EFFECT
        if test and not is_effect(test) and isinstance(method, Model):
            method = Method(method, terms=[test])
    elif term is None:
        raise JaxgrowthError(
            "Say what to detect: effect=Effect(0.2, at=24), or a parameter's term."
        )
    elif effects is not None:
        own[term] = _listed("effects", effects, None)[0]
    scenario = Scenario(source, design, own, effect=effect)
    base, size, notes = _first_job(scenario, term, method, device, seed)
    plan = base.simulator.design
    if plan.first_visits and not base.simulator.model.first_visit_rule.conditioned:
        plan = replace(plan, resample=True)  # or every replicate would have the same first values
    listed = {"n_children": n_children, "clusters": clusters, "effect": effects}
    axis = _axis(find, listed, plan, size)
    sets_size = effects is not None or axis == "effect"

    def job(name: str) -> Job:
        point = Point.named(name)
        spaced = plan if visits is None else plan.with_visits(point.visits)
        sized = replace(spaced, n_children=point.n_children, clusters=point.clusters or None)
        simulator = replace(base.simulator, design=sized)
        if sets_size and effect:
            simulator = replace(simulator, effect=replace(effect, size=point.effect))
        elif sets_size:
            simulator = replace(simulator, params=own | {term: point.effect})
        if visits is None or (method is None and not effect):
            return replace(base, simulator=simulator)
        # A built-in method suits itself to the visits.
        return scenario.job(
            {label: label if method is None else method for label in base.methods}, simulator
        )

    definition = [base.definition(), term, visits is None, not sets_size]
    options = replicates, seed, 1 - alpha, checkpoint, client, batch_size, progress
    runner = Runner(cache(job), definition, list(base.methods), *options)

    def at(points: Sequence[Point]) -> Power:
        named = {str(point): point for point in sorted(points)}
        _require_test(job(next(iter(named))), seed, test, term)
        rows = _tested(runner.run(list(named)), named, test, term)
        return Power(rows, term, alpha, target, (*notes, *runner.notes), axis)

    points = _grid(plan, listed | {"visits": visits}, size)
    result = at(points)
    for _ in range(_SEARCH_ROUNDS if listed[axis] is None else 0):
        if not (more := further_points(result, plan, max_children) - set(points)):
            break
        points += more
        result = at(points)
    return result


def _first_job(
    scenario: Scenario, term: str, method: Any, device: str, seed: int
) -> tuple[Job, float, list[str]]:
    """The job at the design's own size, the size of its effect, and what it assumes."""
    simulator, effect = scenario.simulator(device), scenario.effect
    simulator = replace(simulator, tested=[term])
    _, truth, spec = simulator.draw(seed, 0)
    design, notes = simulator.design, [*simulator.notes]
    if design.clusters and CLUSTER_SD not in truth:
        raise JaxgrowthError("Power depends on how alike a cluster's children are. Give `icc`.")
    if truth.get(CLUSTER_SD) and design.cluster_groups and not design.cluster_trend:
        notes.append(_NO_TRENDS)
    if effect:
        notes += effect.in_words(design)
        methods = [usual_method(design, effect) if method is None else method]
        if isinstance(name := methods[0], str) and name in VISIT_METHODS:
            notes.append(f"Analysis: {VISIT_METHODS[name]}.")
        return scenario.job(methods, simulator), effect.size, notes
    if term not in truth:
        raise ModelError(unknown("parameter", term, truth))
    if len(simulator.populations) > 1 and term not in simulator.params:
        truth[term] = simulator.mean_value(term)
    if method is not None:
        return scenario.job([method], simulator), truth[term], notes
    # Imposed first values differ between groups as the model says, so the first visit counts
    # toward a contrast, as it would in the trial. For other terms it would mislead.
    model = simulator.model if columns_behind([term], spec) else simulator.true_model
    notes.append(f"Analysis: {in_words(model)}.")
    own = {"own model": OwnModel.of(model, scenario.source)}
    return scenario.job(own, simulator), truth[term], notes


def _axis(find: str | None, listed: Mapping[str, Any], design: Design, size: float) -> str:
    """What is sought."""
    if not design.clusters and (find == "clusters" or listed["clusters"] is not None):
        raise JaxgrowthError("To vary the clusters, give the design `clusters` and `icc`.")
    if find is None:
        return "clusters" if design.clusters and listed["n_children"] is None else "n_children"
    require_choice("quantity to find", find, AXES)
    if find == "clusters" and listed["n_children"] is not None:
        raise JaxgrowthError(
            "Clusters are sought with as many children in each as the design has. "
            "Leave n_children out, or find them instead."
        )
    if find == "effect" and listed["effect"] is None and not size:
        raise JaxgrowthError("The search begins at the effect's own size, which may not be zero.")
    return find


def _listed(name: str, values: Any, default: Any) -> list[Any]:
    listed = list(dict.fromkeys(np.atleast_1d(default if values is None else values).tolist()))
    if not listed or not all(isinstance(x, int | float) and np.isfinite(x) for x in listed):
        raise JaxgrowthError(f"{name} lists numbers, unlike {values!r}.")
    return listed


def _grid(design: Design, listed: Mapping[str, Any], size: float) -> list[Point]:
    points = []
    for visits, effect, clusters in product(
        _listed("visits", listed["visits"], round(design.planned_visits / design.n_children)),
        map(float, _listed("effects", listed["effect"], size)),
        _listed("clusters", listed["clusters"], design.clusters or 0),
    ):
        require_count("The number of visits", visits, 1 if listed["visits"] is None else 2)
        require_count("clusters", clusters, 2 * bool(design.clusters))
        usual = children_in(clusters, design) if clusters else design.n_children
        for count in _listed("n_children", listed["n_children"], usual):
            require_count("n_children", count)
            points.append(Point(visits, effect, clusters, count))
    return points


def _term_among(terms: Collection[str], test: str | None, term: str) -> str:
    """Unless it is named: the term itself, the first arm's effect, or an effect's only term."""
    if test or term in terms:
        return test or term
    only = list(terms) if term == EFFECT and len(terms) == 1 else []
    return next(iter([*filter(is_effect, terms), *only]), term)


def _require_test(job: Job, seed: int, test: str | None, term: str) -> None:
    """Try one replicate, so that a misspelt term does not wait for all the others."""
    terms = job.run(seed, CONFIDENCE, [0])[0][0].answer.terms
    if terms and (term := _term_among(terms, test, term)) not in (*terms, "measurement_sd"):
        raise ModelError(f"{unknown('term to test', term, terms)} Name it with `test`.")


def _tested(
    rows: pd.DataFrame, points: Mapping[str, Point], test: str | None, term: str
) -> pd.DataFrame:
    """A row for each replicate. One that has no test of the term has failed."""
    terms = [name for name in rows["term"].unique() if name]
    if not terms:
        raise JaxgrowthError(f"Every analysis failed. The first: {rows['failure'].iloc[0]}")
    if (term := _term_among(terms, test, term)) not in terms:
        raise ModelError(unknown("tested term", term, terms))
    keys = ["scenario", "method", "replicate"]
    own = rows[rows["term"] == term].drop(columns="failure")
    own = rows.drop_duplicates(keys)[[*keys, "failure"]].merge(own, how="left", on=keys)
    if own["p"].isna().all():
        raise ModelError(f"The method gives no p-value for {term}. An SD, for one, has no test.")
    failure = own.pop("failure")
    own["failure"] = failure.mask((failure == "") & own["p"].isna(), _NO_TEST)
    where = pd.DataFrame([points[name] for name in own["scenario"]])
    where = where if where["clusters"].any() else where.drop(columns="clusters")
    return where.join(own.assign(term=term))

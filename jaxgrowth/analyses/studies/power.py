"""Power by simulation, over sample size, visit frequency and effect size."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression
from scipy.special import ndtri

from jaxgrowth.analyses.simulation.design import Design
from jaxgrowth.analyses.simulation.first_values import columns_behind
from jaxgrowth.analyses.studies.job import Job
from jaxgrowth.analyses.studies.own_model import OwnModel, in_words
from jaxgrowth.analyses.studies.performance import failure_remarks
from jaxgrowth.analyses.studies.replicates import Progress, Runner
from jaxgrowth.analyses.studies.study import Scenario, Simulated
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.data.limits import MAX_ROWS
from jaxgrowth.errors import JaxgrowthError, ModelError, require_count, require_number, unknown
from jaxgrowth.files import PathLike
from jaxgrowth.inference.intervals.limits import normal_quantile
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.inference.results.summary import Summary
from jaxgrowth.models.base import Model

CURVE = ["visits", "effect"]
_CONFIDENCE = 0.95
_FEWEST_CHILDREN = 10
_SEARCH_ROUNDS = 8
_WIDEST_STEP = 4.0
_NARROW = 1.7  # the ratio of two sizes between which it is safe to interpolate
_NO_TEST = "it gave no p-value for the term"


class _Point(NamedTuple):
    visits: int
    effect: float
    n_children: int

    def __str__(self) -> str:
        return f"{self.n_children} children, {self.visits} visits, effect {self.effect!r}"

    @classmethod
    def named(cls, name: str) -> "_Point":
        if not (found := re.fullmatch(r"(\d+) children, (\d+) visits, effect ([-+.e\d]+)", name)):
            raise KeyError(name)
        return cls(int(found[2]), float(found[3]), int(found[1]))


@dataclass(frozen=True, eq=False, repr=False)
class Power(Simulated):
    """What `power` found."""

    replicates: pd.DataFrame
    """As a Study's, for the tested term, with `visits`, `effect` and `n_children`."""
    term: str
    alpha: float
    target: float | None
    notes: Sequence[str] = ()
    """As a Study's."""

    @cached_property
    def table(self) -> pd.DataFrame:
        """At each point: the replicates `used` and `failed`, `power` and Wilson's 95% interval."""
        rows = self.replicates
        counts = {"used": rows["failure"] == "", "failed": rows["failure"] != ""}
        counts["power"] = rows["p"] < self.alpha
        table = pd.DataFrame(counts).groupby([rows[key] for key in _Point._fields]).sum()
        used, z = table["used"].where(table["used"] > 0), normal_quantile(_CONFIDENCE)
        share = table["power"] / used
        centre = (share + z**2 / (2 * used)) / (1 + z**2 / used)
        reach = z * np.sqrt(share * (1 - share) / used + (z / (2 * used)) ** 2) / (1 + z**2 / used)
        lower, upper = (centre - reach).clip(0, share), (centre + reach).clip(share, 1)
        return table.assign(power=share, lower=lower, upper=upper).reset_index()

    def sample_size(self, target: float | None = None) -> pd.DataFrame:
        """For each number of visits and effect, the fewest children that give the `target` power.

        `lower` and `upper` carry the Monte Carlo error. Each is interpolated between the sizes
        tried, and is missing where it lies outside them.
        """
        target = require_number("target", self.target if target is None else target, 0, 1)
        rows = []
        for key, curve in _curves(self.table):
            found = [_crossing(curve, column, target) for column in ("power", "upper", "lower")]
            note = ""
            if curve.empty:
                note = "most analyses failed"
            elif np.isnan(found[0]) and _smoothed(curve, "power")[0] >= target:
                note = f"at most {curve['n_children'].iloc[0]:,}"
            elif np.isnan(found[0]):
                note = f"not reached by {curve['n_children'].iloc[-1]:,}"
            rows.append([*key, *found, note])
        sizes = ["n_children", "lower", "upper"]
        table = pd.DataFrame(rows, columns=[*CURVE, *sizes, "note"])
        return table.astype(dict.fromkeys(sizes, "Int64"))

    def summary(self) -> Summary:
        line = f"Two-sided tests at {100 * self.alpha:g}%, with 95% Monte Carlo intervals."
        remarks = []
        for row in self.sample_size().itertuples() if self.target else ():
            size = row.note or f"{row.n_children:,} ({_span(row.lower, row.upper)})"
            case = f"{row.visits} visits and an effect of {row.effect:g}"
            remarks.append(f"Children for {self.target:.0%} power, with {case}: {size}.")
        remarks += failure_remarks(self.replicates)
        shown = self.table.set_index(list(_Point._fields))
        return Summary.of(f"Power to detect {self.term}", [line, *self.notes], shown, remarks)


def _span(lower: Any, upper: Any) -> str:
    if pd.isna(upper):
        return "too few replicates for limits" if pd.isna(lower) else f"at least {lower:,}"
    return f"at most {upper:,}" if pd.isna(lower) else f"{lower:,} to {upper:,}"


def _curves(table: pd.DataFrame) -> list[tuple[Any, pd.DataFrame]]:
    """Without the sizes at which most analyses fail, since those cannot be recommended."""
    return [(key, rows[rows["used"] > rows["failed"]]) for key, rows in table.groupby(CURVE)]


def _smoothed(curve: pd.DataFrame, column: str) -> np.ndarray:
    return isotonic_regression(curve[column].to_numpy(), weights=curve["used"].to_numpy(float)).x


def _crossing(curve: pd.DataFrame, column: str, target: float) -> float:
    """A Wald test's power is a straight line, as a probit against the root of the size."""
    shares = _smoothed(curve, column) if len(curve) else np.zeros(0)
    above = int(np.searchsorted(shares, target))
    if not 0 < above < len(shares):
        return np.nan
    pair = curve.iloc[above - 1 : above + 1]
    edge = 0.5 / (pair["used"].to_numpy() + 1)
    probits = ndtri(np.clip(shares[above - 1 : above + 1], edge, 1 - edge))
    return np.ceil(np.interp(ndtri(target), probits, np.sqrt(pair["n_children"])) ** 2 - 1e-9)


def _next_sizes(curve: pd.DataFrame, target: float, alpha: float) -> list[float]:
    """Sizes on each side of the present best guess, unless those tried are close enough."""
    sizes, shares = curve["n_children"].to_numpy(), _smoothed(curve, "power")
    guess = _crossing(curve, "power", target)
    if np.isnan(guess):
        end, critical = (0 if shares[0] >= target else -1), -ndtri(alpha / 2)
        strength = max(ndtri(min(shares[end], 1 - 1e-9)) + critical, 1e-3)
        ratio = ((ndtri(target) + critical) / strength) ** 2
        if not 1 / _WIDEST_STEP < ratio < _WIDEST_STEP:
            return [sizes[end] * np.clip(ratio, 1 / _WIDEST_STEP, _WIDEST_STEP)]
        guess = sizes[end] * ratio
    sides = {0.78: (guess / _NARROW, 0.85 * guess), 1.28: (1.18 * guess, _NARROW * guess)}
    return [guess * k for k, (a, b) in sides.items() if not ((a <= sizes) & (sizes <= b)).any()]


def _listed(name: str, values: Any, default: Any) -> list[Any]:
    listed = list(dict.fromkeys(np.atleast_1d(default if values is None else values).tolist()))
    if not listed or not all(isinstance(x, int | float) and np.isfinite(x) for x in listed):
        raise JaxgrowthError(f"{name} lists numbers, unlike {values!r}.")
    return listed


def _tested(rows: pd.DataFrame, points: Mapping[str, _Point], term: str) -> pd.DataFrame:
    """A row for each replicate. One that has no test of `term` has failed."""
    terms = [name for name in rows["term"].unique() if name]
    if not terms:
        raise JaxgrowthError(f"Every analysis failed. The first: {rows['failure'].iloc[0]}")
    if term not in terms:
        raise ModelError(unknown("tested term", term, terms))
    keys = ["scenario", "method", "replicate"]
    own = rows[rows["term"] == term].drop(columns="failure")
    own = rows.drop_duplicates(keys)[[*keys, "failure"]].merge(own, how="left", on=keys)
    if own["p"].isna().all():
        raise ModelError(f"The method gives no p-value for {term}. An SD, for one, has no test.")
    failure = own.pop("failure")
    own["failure"] = failure.mask((failure == "") & own["p"].isna(), _NO_TEST)
    where = pd.DataFrame([points[name] for name in own["scenario"]])
    return where.join(own.assign(term=term))


def power(
    source: Model | Estimate,
    design: Design | Cohort | None = None,
    params: Mapping[str, float] | None = None,
    *,
    term: str,
    n_children: int | Sequence[int] | None = None,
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
    """The chance of detecting the parameter `term`, in cohorts made as by `simulate`.

    `source`, `design` and `params` are its arguments, and tests are two-sided at `alpha`.
    Every combination is tried of `n_children`, of `visits` (numbers of evenly spaced visits over
    the design's ages) and of `effects` (values of `term`). Without `n_children`, sizes up to
    `max_children` are searched from the design's own for the one that reaches `target`.
    `method` is one of `study`'s, and `test` is its name for the term, if that differs.
    `replicates`, `seed`, `checkpoint`, `client`, `batch_size`, `device` and `progress` are as in
    `study`.
    """
    require_number("alpha", alpha, 0, 1)
    if target is not None and require_number("target", target, 0, 1) <= alpha:
        raise JaxgrowthError(f"The target power must be above alpha, which is {alpha:g}.")
    require_count("max_children", max_children)
    own = {} if params is None else dict(params)
    if effects is not None:
        own[term] = _listed("effects", effects, None)[0]
    base = Scenario(source, design, own).job(None if method is None else [method], device)
    base = replace(base, simulator=replace(base.simulator, tested=[term]))
    _, truth, spec = base.simulator.draw(seed, 0)
    if term not in truth:
        raise ModelError(unknown("parameter", term, truth))
    notes = []
    if method is None:
        # Imposed first values differ between groups as the model says, so the first visit counts
        # toward a contrast, as it would in the trial. For other terms it would mislead.
        is_contrast = columns_behind([term], spec)
        model = base.simulator.model if is_contrast else base.simulator.true_model
        base = replace(base, methods=dict.fromkeys(base.methods, OwnModel.of(model, source)))
        notes.append(f"Analysis: {in_words(model)}.")
    plan = base.simulator.design
    if plan.first_visits and not base.simulator.model.first_visit_rule.conditioned:
        plan = replace(plan, resample=True)  # or every replicate would have the same first values
    if len(base.simulator.populations) > 1 and term not in own:
        truth[term] = base.simulator.mean_value(term)

    def job(name: str) -> Job:
        point = _Point.named(name)
        spaced = plan if visits is None else plan.with_visits(point.visits)
        values = own if effects is None else own | {term: point.effect}
        sized = replace(spaced, n_children=point.n_children)
        return replace(base, simulator=replace(base.simulator, design=sized, params=values))

    definition = [base.definition(), term, visits is None, effects is None]
    options = replicates, seed, 1 - alpha, checkpoint, client, batch_size, progress
    runner = Runner(cache(job), definition, list(base.methods), *options)

    def at(points: Sequence[_Point]) -> Power:
        named = {str(point): point for point in sorted(points)}
        _require_test(job(next(iter(named))), seed, test or term)
        rows = _tested(runner.run(list(named)), named, test or term)
        return Power(rows, term, alpha, target, (*notes, *runner.notes))

    grid = product(
        _listed("visits", visits, round(plan.planned_visits / plan.n_children)),
        map(float, _listed("effects", effects, truth[term])),
        _listed("n_children", n_children, plan.n_children),
    )
    points = [_Point(*values) for values in grid]
    for point in points:
        require_count("n_children", point.n_children)
        require_count("The number of visits", point.visits, 1 if visits is None else 2)
    result = at(points)
    for _ in range(_SEARCH_ROUNDS if n_children is None else 0):
        if not (more := _further_points(result, max_children) - set(points)):
            break
        points += more
        result = at(points)
    return result


def _require_test(job: Job, seed: int, term: str) -> None:
    """Try one replicate, so that a misspelt term does not wait for all the others."""
    answer = job.run(seed, _CONFIDENCE, [0])[0][0].answer
    if answer.terms and term not in answer.terms and term != "measurement_sd":
        raise ModelError(f"{unknown('term to test', term, answer.terms)} Name it with `test`.")


def _further_points(result: Power, max_children: int) -> set[_Point]:
    points = set()
    for (visits, effect), curve in _curves(result.table):
        if result.target and effect and len(curve):
            for size in _next_sizes(curve, result.target, result.alpha):
                even = max(2 * round(size / 2), _FEWEST_CHILDREN)
                count = min(even, max_children, MAX_ROWS // int(visits))
                points.add(_Point(int(visits), float(effect), count))
    return points

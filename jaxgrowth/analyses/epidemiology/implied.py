"""The episodes that a fit implies under a schedule of visits, by simulation."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit, logit, stdtrit

from jaxgrowth.analyses.epidemiology.figures import NOT_SHARES, Rules, figures
from jaxgrowth.analyses.prediction.arguments import populations_of
from jaxgrowth.analyses.simulation.design import Design
from jaxgrowth.analyses.simulation.simulator import Simulator
from jaxgrowth.data.cohort import Cohort
from jaxgrowth.engine.blocks import spans
from jaxgrowth.inference.estimands.groups import Groups
from jaxgrowth.inference.estimands.visits import latest_visits, trait_columns, varying_columns
from jaxgrowth.inference.intervals.limits import central
from jaxgrowth.inference.results.base import Estimate
from jaxgrowth.models.specification import Population
from jaxgrowth.progress import report

CHILDREN, VISITS = 10_000, 400_000
"""The most that are simulated for the estimate. Each draw of the parameters has a quarter."""
FEWEST = 20  # simulated episodes or child-years, from which a figure is given


def implied_figures(
    fit: Estimate, ages: np.ndarray | None, groups: Groups, rules: Rules, draws: int, seed: int
) -> pd.DataFrame:
    """With visits at `ages`, or else at the fitted children's own. Counts are for as many children.

    All draws share their random numbers, so that they differ by their parameters alone.
    """
    cohort, own = fit.data.cohort, populations_of(fit, draws)
    each = cohort.n_visits / cohort.n_children if ages is None else len(ages)
    size = int(np.clip(VISITS / each, 400, CHILDREN))

    def simulated(populations: list[Population], count: int) -> tuple[pd.DataFrame, np.ndarray]:
        who = _evenly_by_group(groups, count)
        design = Design.like(
            _schedule(fit, who, ages), first_visits=fit.model.first_visit_rule.conditioned
        )
        simulator, tables = Simulator.of(fit, design, device=fit.device), []
        for k, population in enumerate(populations):
            report(f"Episodes: {k:,} of {len(populations):,} simulations")
            given = replace(simulator, model=population.spec.model, populations=[population])
            members = groups._replace(codes=groups.codes[who])
            tables.append(figures(given.draw(seed, 0).cohort, members, rules, None))
        tables[0].loc[tables[0]["of"] < FEWEST, "estimate"] = np.nan
        scale = np.bincount(groups.codes) / np.bincount(groups.codes[who])
        tables[0][["events", "of"]] *= scale.repeat(len(tables[0]) // len(scale))[:, None]
        return tables[0], np.array([table["estimate"] for table in tables])

    drawn = fit.variation(draws).sample(draws, np.random.default_rng(seed))
    table, spread = simulated(drawn, size // 4)
    spread = pd.DataFrame(spread)
    if len(own) == 1:
        table = simulated(own, size)[0]
    else:
        table["estimate"] = spread.mean().where(table["estimate"].notna())
    # The simulation's own error is added to that of the parameters.
    estimate = table["estimate"]
    se = np.hypot(spread.std(), table["se"].where(np.isfinite(table["se"])))
    reach = np.outer([-1, 1], stdtrit(draws - 1, central(rules.level)[2]) * se)
    with np.errstate(all="ignore"):
        x = estimate.to_numpy()
        limits = expit(logit(x) + reach / (x * (1 - x)))
        limits = np.where(table["measure"].isin(NOT_SHARES), x * np.exp(reach / x), limits)
    return table.assign(se=se, lower=limits[0], upper=limits[1])


def _evenly_by_group(groups: Groups, count: int) -> np.ndarray:
    """About `count` children, the same number from each group, and some perhaps many times."""
    each = max(count // len(groups.keys), 50)
    members = groups.split(np.arange(len(groups.codes)))
    return np.concatenate([own[np.arange(each) * len(own) // each] for own in members])


def _schedule(fit: Estimate, who: np.ndarray, ages: np.ndarray | None) -> Cohort:
    """The children `who`, with new ids. One whose first visit was taken as given keeps that."""
    cohort, spec = fit.data.cohort, fit.spec
    if ages is None:
        rows, offsets = spans(cohort.first[who], cohort.counts[who])
        at = cohort.ages[rows]
    else:
        first = cohort.ages[cohort.first[who], None]
        grid = np.hstack([first, ages + 0 * first])
        keep = np.hstack([first == first, ages > first])
        if not spec.model.first_visit_rule.conditioned:
            keep[:] = np.arange(len(ages) + 1) > 0
        rows, at = latest_visits(cohort, who, grid)[keep], grid[keep]
        offsets = np.append(0, keep.sum(1).cumsum())
    child = cohort.child[rows]
    columns = {x: cohort.per_child(x)[0].array.take(child) for x in trait_columns(spec)}
    columns |= {x: cohort.column(x).array.take(rows) for x in varying_columns(spec, cohort)}
    columns |= {cohort.age: at, cohort.outcome: cohort.values[rows]}
    frame = pd.DataFrame({"~id": np.arange(len(who)).repeat(np.diff(offsets))} | columns)
    return Cohort(frame, offsets, ("~id",), cohort.age, cohort.age_unit, cohort.outcome)

"""Coverage of the SDEs' defaults, on cohorts that are simulated here in plain NumPy.

usage: python -m benchmarks.validate_defaults [--model growth] [--gross 0.01] [--replicates 200]

A child's z is a faltering mean, an arm's effect, a level, an OU process and measurement error.
"""

import argparse
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

import jaxgrowth as jg
from benchmarks.common import COLUMNS, in_processes
from jaxgrowth.cli.model_options import ModelChoice
from jaxgrowth.inference.maximum_likelihood.fitting import fit_many

HALF_LIFE, EFFECT, LEVEL_SD, DEVIATION_SD = 90.0, 0.3, 0.8, 0.6
GAPS = {"monthly": 30, "quarterly": 91, "six-monthly": 182}
LEAST_COVERAGE = 0.9


class Plan(NamedTuple):
    entry: str
    visits: str
    error: float
    children: int
    gross: float = 0.0
    """The share of visits that are 2 to 5 z out."""


def path(days: np.ndarray | float) -> np.ndarray | float:
    return -0.3 - 0.7 * days / 365.25 + 0.15 * (days / 365.25) ** 2


def simulate(plan: Plan, seed: int) -> pd.DataFrame:
    """Two years of visits, each within five days of its planned age."""
    rng = np.random.default_rng([seed, plan.children, GAPS[plan.visits]])
    pool = plan.children * (30 if plan.entry == "selected" else 1)
    planned = np.arange(0, 731, GAPS[plan.visits])
    days = planned + rng.integers(-5, 6, (pool, len(planned))) * (planned > 0)
    if plan.entry != "birth":
        days += rng.integers(91, 456, (pool, 1))
    kept, deviation = 0.5 ** (np.diff(days, prepend=-np.inf) / HALF_LIFE), np.zeros(days.shape)
    for j in range(len(planned)):
        spread = DEVIATION_SD * np.sqrt(1 - kept[:, j] ** 2)
        deviation[:, j] = rng.normal(kept[:, j] * deviation[:, j - 1], spread)
    mean = path(days) + EFFECT * (np.arange(pool)[:, None] % 2)
    z = mean + rng.normal(0, LEVEL_SD, (pool, 1)) + rng.normal(deviation, plan.error)
    if plan.gross:
        errors = rng.uniform(2, 5, z.shape) * rng.choice([-1, 1], z.shape)
        z += errors * (rng.random(z.shape) < plan.gross)
    chosen = np.flatnonzero((z[:, 0] < -2) | (plan.entry != "selected"))[: plan.children]
    ids = chosen.repeat(len(planned))
    columns = {"id": ids, "agedays": days[chosen].ravel(), "zwfl": z[chosen].ravel()}
    return pd.DataFrame(columns | {"arm": ids % 2})


def sde_covers(plan: Plan, fit: jg.Fit) -> tuple[bool, bool]:
    """The half-life, and the arm's effect on the drift."""
    (short, long), (low, high) = fit.half_life_interval(), fit.intervals().loc["a2:arm"]
    return short < HALF_LIFE < long, low < EFFECT * np.log(2) * 365.25 / HALF_LIFE < high


def growth_covers(plan: Plan, fit: jg.Fit) -> tuple[bool, bool]:
    """The value at two years of children at -2 at one year, and the arm's effect."""
    (later,) = jg.recovery(fit, 364, 728, start_z=-2, by=None, at={"arm": 0}).itertuples()
    shared = LEVEL_SD**2 + DEVIATION_SD**2 * 0.5 ** (364 / HALF_LIFE)
    slope = shared / (LEVEL_SD**2 + DEVIATION_SD**2 + plan.error**2)
    truth, (low, high) = path(728) + slope * (-2 - path(364)), fit.intervals().loc["level:arm"]
    return later.lower < truth < later.upper, low < EFFECT < high


def measure(model: str, replicates: int, plan: Plan) -> np.ndarray:
    """The two coverages, and the shares that converged and that took first visits as given.

    A fit that fails covers nothing.
    """
    covers = growth_covers if model == "growth" else sde_covers
    choice = ModelChoice(
        {"model": model, "covariates": ["level=arm" if model == "growth" else "arm"]}
    )
    cohorts = [jg.read_cohort(simulate(plan, seed), **COLUMNS) for seed in range(replicates)]
    fits = fit_many([(choice.build(cohort), cohort) for cohort in cohorts])
    worked = (fit for fit in fits if isinstance(fit, jg.Fit) and fit.converged)
    found = [(*covers(plan, fit), True, fit.model.first_visit == "given") for fit in worked]
    return np.sum(found, axis=0) / replicates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--children", type=int, nargs="+", default=[30, 120, 460])
    parser.add_argument("--gross", type=float, default=0.0)
    parser.add_argument("--model", choices=["sde", "growth"], default="sde")
    options = parser.parse_args()
    rows = list(product(["birth", "staggered", "selected"], GAPS, [0, 0.25]))
    plans = [Plan(*row, n, options.gross) for row in rows for n in options.children]
    work = partial(measure, options.model, options.replicates)
    found = np.array(in_processes(work, plans, options.workers))
    print("| Entry | Visits | Error SD |", *(f"{n} children |" for n in options.children))
    print("|---|---|--:|" + "--:|" * len(options.children))
    for row, cells in zip(rows, found.reshape(len(rows), -1, 4)):
        print("| {} | {} | {} |".format(*row), *(f"{a:.1%}, {b:.1%} |" for a, b, *_ in cells))
    print("\nOver the errors and the numbers of children:")
    for row, (a, b, *_) in zip(rows[::2], found.reshape(len(rows) // 2, -1, 4).mean(1)):
        print("| {} | {} |".format(*row), f"{a:.1%}, {b:.1%} |")
    selected = np.array([plan.entry == "selected" for plan in plans])
    print(f"\n{found[:, 2].mean():.2%} converged. First visits were taken as given in", end=" ")
    print(f"{found[selected, 3].mean():.1%} of the selected cohorts", end=" ")
    print(f"and {found[~selected, 3].mean():.1%} of the others.")
    if found[:, :2].min() < LEAST_COVERAGE:
        raise SystemExit(f"Expected every interval to cover at least {LEAST_COVERAGE:.0%}.")


if __name__ == "__main__":
    main()

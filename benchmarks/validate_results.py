"""Coverage of contrasts, recovery, prevalence, episodes and smooths under the default model.

Cohorts are drawn in plain NumPy from GrowthSDE's dense covariance, with outliers, missed visits and
an arm whose effect grows with age. The truths are closed forms, or for episodes one huge cohort.

usage: python -m benchmarks.validate_results [--replicates 1000] [--children 200] [--true-mean]
"""

import argparse
from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd
from scipy.stats import norm

import jaxgrowth as jg
from benchmarks.peers import growth_exact

P = growth_exact.TRUTH | {"sd(level)": 0.5, "mean0": -1.0}
MONTHS = np.arange(25)
EFFECT = 0.4 * MONTHS / 24
MEAN, MEASURED = growth_exact.moments(MONTHS / 12, P, 0)
TRUE = growth_exact.moments(MONTHS / 12, P | {"measurement_sd": 0.0}, 0)[1]
KINDS = [(1 - P["outlier_share"], 0.0), (P["outlier_share"], P["outlier_sd"] ** 2)]
TRUE_MEAN = " + ".join(["t", *(f"I(log(t + 0.08) ** {k})" for k in (1, 2, 3))])
EPISODES = ["incidence", "relapse incidence", "ever low", "recovered within 90 days"]
SMOOTH_EVERY, IMPLIED_EVERY = 10, 20

Checks = Iterator[tuple[str, np.ndarray]]


def simulate(count: int, seed: int) -> tuple[jg.Cohort, np.ndarray, np.ndarray]:
    """The cohort, and `[child, month]` the true values and which were measured.

    A fifth of visits are missed, and one child in four misses seven months in a row.
    """
    rng, arm = np.random.default_rng(seed), np.arange(count) % 2
    true = rng.multivariate_normal(MEAN, TRUE, count) + np.outer(arm, EFFECT)
    outliers = P["outlier_sd"] ** 2 * (rng.random(true.shape) < P["outlier_share"])
    z = rng.normal(true, np.sqrt(np.diag(MEASURED - TRUE) + outliers))
    seen = (rng.random(true.shape) > 0.2) | (MONTHS == 0)
    seen &= (rng.random((count, 1)) > 0.25) | (abs(MONTHS - rng.integers(5, 20, (count, 1))) > 3)
    child, month = np.nonzero(seen)
    frame = pd.DataFrame({"id": child, "months": month, "arm": arm[child], "zwfl": z[seen]})
    options = {"whole_ages": "exact", "flagged": "keep", "trust_values": True}
    columns = {"id": "id", "age": "months", "age_unit": "months", "outcome": "zwfl"}
    return jg.read_cohort(frame, **columns, **options), true, seen


def true_prevalence(month: int) -> float:
    means, variance = MEAN[month] + np.array([0, EFFECT[month]]), MEASURED[month, month]
    return sum(w * norm.cdf(-2, means, np.sqrt(variance + x)).mean() for w, x in KINDS)


def true_recovery(start: int, z: float, end: int) -> np.ndarray:
    """The expected value and the chance of -2 or more, over arms and kinds of visit."""
    weights, figures = [], []
    for mean in (MEAN, MEAN + EFFECT):
        for chance, extra in KINDS:
            slope = MEASURED[start, end] / (variance := MEASURED[start, start] + extra)
            later = mean[end] + slope * (z - mean[start])
            left = MEASURED[end, end] - slope**2 * variance
            weights.append(chance * norm.pdf(z, mean[start], np.sqrt(variance)))
            figures.append(
                [later, sum(w * norm.sf(-2, later, (left + x) ** 0.5) for w, x in KINDS)]
            )
    return np.average(figures, 0, weights)


def overall(found: jg.Episodes) -> pd.DataFrame:
    return found.figures[found.figures["age_to"].isna()].set_index("measure").loc[EPISODES]


@cache
def true_episodes() -> np.ndarray:
    return overall(jg.episodes(simulate(200_000, 10**6)[0]))["estimate"].to_numpy()


def holds(table: pd.DataFrame, truth: object, prefix: str = "") -> np.ndarray:
    return ((table[f"{prefix}lower"] <= truth) & (truth <= table[f"{prefix}upper"])).to_numpy()


def one(model: jg.GrowthSDE, count: int, seed: int) -> Checks:
    cohort, true, seen = simulate(count, seed)
    fit, ages = jg.fit(model, cohort), [3, 12, 24]
    found = holds(jg.contrast(fit, "arm", ages), EFFECT[ages])
    yield from zip((f"Contrast at {age} months" for age in ages), found)
    change = jg.contrast(fit, "arm", 24, since=3)
    yield "Contrast in change, 3 to 24 months", holds(change, EFFECT[24] - EFFECT[3])
    for name, source in (("Implied", fit), ("Observed", cohort)):
        found = holds(jg.prevalence(source, ages), list(map(true_prevalence, ages)))
        yield from zip((f"{name} prevalence at {age} months" for age in ages), found)
    table = jg.recovery(fit, 6, [9, 18])
    truth = np.array([true_recovery(6, z, int(end)) for z, end in table[["start_z", "end"]].values])
    names = [f"from {z:g} at 6 to {end:g} months" for z, end in table[["start_z", "end"]].values]
    yield from zip((f"Expected value, {x}" for x in names), holds(table, truth[:, 0]))
    yield from zip((f"Chance, {x}" for x in names), holds(table, truth[:, 1], "p_above_"))
    found = holds(overall(jg.episodes(cohort)), true_episodes())
    yield from zip((f"Observed episodes: {x}" for x in EPISODES), found)
    if seed % IMPLIED_EVERY == 0:
        yield "Implied episodes: the same four", holds(overall(jg.episodes(fit)), true_episodes())
    if seed % SMOOTH_EVERY == 0:
        inside = holds(jg.smooth(fit, cohort, MONTHS), true.ravel()).reshape(true.shape)
        # The range of 19 draws holds a twentieth value nine times in ten.
        drawn = jg.draw_trajectories(fit, cohort, MONTHS, count=19, seed=seed)["value"].to_numpy()
        changes, change = np.diff(drawn.reshape(19, *true.shape)), np.diff(true)
        away = np.where(seen[:, None], abs(MONTHS[:, None] - MONTHS), 99).min(2).clip(0, 3)
        for k, where in enumerate(["at a visit", "1 month from one", "2 months", "3 or more"]):
            yield f"90% smooth, {where}", inside[away == k]
        yield (
            "90% of draws, a month's change",
            (changes.min(0) < change) & (change < changes.max(0)),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--children", type=int, default=200)
    parser.add_argument("--true-mean", action="store_true", help="in place of the default spline")
    options = parser.parse_args()
    model = jg.GrowthSDE(TRUE_MEAN if options.true_mean else None, covariates={"mean": "arm"})
    rows = [
        (k, np.mean(x))
        for seed in range(options.replicates)
        for k, x in one(model, options.children, seed)
    ]
    table = pd.DataFrame(rows).groupby(0, sort=False)[1].agg(["size", "mean", "sem"])
    print("| Interval | Cohorts | Coverage (MC error) |\n|---|--:|--:|")
    for name, (size, mean, error) in table.iterrows():
        print(f"| {name} | {size:,.0f} | {mean:.1%} ({100 * error:.1f}) |")


if __name__ == "__main__":
    main()

"""Time the public functions, first and second call, on inputs that nothing was tuned to.

usage: python -m benchmarks.survey [N_CHILDREN]
"""

import sys
from collections.abc import Callable
from functools import cache, partial

import jax.numpy as jnp
import numpy as np

import jaxgrowth as jg
from benchmarks.common import COLUMNS, once, paper_cohort, paper_model
from tests.oracles import simulate_ou

BY_HAND = jg.LinearSDE(
    a=lambda t, p: p["a1"],
    b=lambda t, p: p["a2"] + p["a3"] * jnp.exp(-t / p["fade"]),
    g=lambda t, p: jnp.exp(p["log_sigma"]),
    parameters={"a1": -10, "a2": 0, "a3": 5, "fade": 0.3, "log_sigma": 1},
    measurement_error=False,
)


def ragged(n_children: int) -> jg.Cohort:
    """From 2 to 500 visits a child, even on a logarithmic scale."""
    frame = simulate_ou(0, n_children, 500, gap=3, rate_cv=0.25, noise_sd=0.2)
    counts = np.geomspace(2, 500, n_children).round()
    kept = frame.groupby("id").cumcount() < counts[frame["id"]]
    return jg.read_cohort(frame[kept], **COLUMNS)


def works(n_children: int) -> dict[str, Callable[[], object]]:
    frame = paper_cohort(n_children, seed=5).eval("clinic = id % 50")
    cohort = jg.read_cohort(frame, **COLUMNS)
    error = np.random.default_rng(0).normal(0, 0.4, len(frame))
    noisy = jg.read_cohort(frame.assign(zwfl=frame["zwfl"] + error), **COLUMNS)
    levels = paper_model(covariates=dict.fromkeys(["a1", "a2", "log_sigma"], "C(clinic)"))
    uneven = jg.OU(random=["alpha", "beta", "log_sigma"], measurement_error=False)
    fits = {
        "the cubic SDE": (paper_model(), cohort),
        "the command line's default": (jg.PolynomialSDE(3), cohort),
        "2 to 500 visits a child": (uneven, ragged(n_children)),
        "50 levels on 3 parameters": (levels, cohort),
        "correlated effects": (paper_model(correlated=True), cohort),
        "measurement error": (paper_model(measurement_error=True), noisy),
        "a LinearSDE": (BY_HAND, cohort),
        "an LMM with 50 levels": (jg.LMM("t + C(clinic)", "t", residual="ar1"), cohort),
    }
    table = {f"fit, {name}": partial(jg.fit, *given) for name, given in fits.items()}
    table["fit, REML, 50 levels"] = partial(jg.fit, *fits["an LMM with 50 levels"], reml=True)
    table["fit, Laplace"] = partial(jg.fit, paper_model(), cohort, integration="laplace")
    refit = partial(jg.fit, paper_model(), cohort)
    fit = cache(refit)
    return table | {
        "fit, then effects and residuals": lambda: refit().fitted,
        "fit, then its entry distribution": lambda: refit().from_entry,
        "loglik": lambda: jg.loglik(paper_model(), cohort, fit().params),
        "fit_each": lambda: jg.fit_each(jg.OU(), cohort),
        "profile_interval, one SD": lambda: jg.profile_interval(fit(), "sd(a1)"),
        "implied_correlation": lambda: jg.implied_correlation(fit()),
        "forecast, 12 ages": lambda: jg.forecast(
            fit(), cohort, 740 + 30 * np.arange(12), extrapolate=True
        ),
        "streams": lambda: jg.streams(fit(), by="site"),
        "population_mean": lambda: jg.population_mean(fit()),
        "simulate": lambda: jg.simulate(fit()),
        "predictive_check": lambda: jg.predictive_check(fit()),
        "velocity_tables": lambda: jg.velocity_tables(cohort, start=0, end=365),
        "check_cohort": lambda: jg.check_cohort(cohort),
    }


def main() -> None:
    n_children = int(sys.argv[1]) if sys.argv[1:] else 2000
    print(f"| {n_children:,} children | First call | Second |\n|---|--:|--:|")
    for name, work in works(n_children).items():
        print(f"| {name} | {once(work):.2f} s | {once(work):.2f} s |", flush=True)


if __name__ == "__main__":
    main()

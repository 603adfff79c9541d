"""Is the posterior right on a small cohort? Two checks on a mixed OU process.

1. Against NUTS over every random effect, in a NumPyro model that shares no code with jaxgrowth.
2. Simulation-based calibration: draw the truth from the prior, simulate a cohort, and rank the
   truth among the posterior's draws. Over replicates the ranks must be uniform.
"""

import argparse
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC, NUTS, init_to_median
from scipy.stats import chisquare

import jaxgrowth as jg
from benchmarks.common import in_processes
from jaxgrowth.inference.bayes.diagnostics import mixing
from jaxgrowth.inference.bayes.posterior import SamplingWarning

NAMES = ["alpha", "beta", "log_sigma"]
MODEL = jg.OU(random=NAMES, first_visit="condition", measurement_error=False)
PRIORS = {
    "alpha": dist.LogNormal(np.log(8), 0.3),
    "beta": dist.Normal(0, 1),
    "log_sigma": dist.Normal(0.7, 0.3),
    "sd(alpha)": dist.HalfNormal(1.5),
    "sd(beta)": dist.HalfNormal(1),
    "sd(log_sigma)": dist.HalfNormal(0.25),
}
VISITS, GAP = 10, 1 / 12
RANKED, BINS = 49, 5


def transition(
    x: jax.Array, alpha: jax.Array, beta: jax.Array, log_sigma: jax.Array
) -> dist.Normal:
    variance = -jnp.expm1(-2 * alpha * GAP) / (2 * alpha)
    mean = beta + (x - beta) * jnp.exp(-alpha * GAP)
    return dist.Normal(mean, jnp.exp(log_sigma) * jnp.sqrt(variance))


def simulate(n_children: int, seed: int) -> tuple[pd.Series, np.ndarray]:
    """True values from the prior, and z-scores `[visit, child]`."""
    rng = np.random.default_rng(seed)
    keys = jax.random.split(jax.random.key(seed), len(PRIORS))
    truth = pd.Series(
        {k: float(prior.sample(key)) for (k, prior), key in zip(PRIORS.items(), keys)}
    )
    own = [rng.normal(truth[name], truth[f"sd({name})"], n_children) for name in NAMES]
    z = [rng.normal(size=n_children)]
    for _ in range(VISITS - 1):
        step = transition(z[-1], *own)
        z.append(rng.normal(step.loc, step.scale))
    return truth, np.array(z)


def ours(z: np.ndarray, draws: int, seed: int) -> jg.Posterior:
    visit, child = np.indices(z.shape)
    frame = pd.DataFrame({"id": child.ravel(), "age": visit.ravel() * GAP, "z": z.ravel()})
    cohort = jg.read_cohort(frame, id="id", age="age", age_unit="years", outcome="z")
    return jg.sample(MODEL, cohort, draws=draws, chains=2, seed=seed, priors=PRIORS, progress=False)


def every_effect(z: np.ndarray) -> None:
    values = {label: numpyro.sample(label, prior) for label, prior in PRIORS.items()}
    standard = numpyro.sample("standard", dist.Normal().expand([len(NAMES), z.shape[1]]))
    sds = jnp.array([values[f"sd({name})"] for name in NAMES])
    effects = numpyro.deterministic("effects", sds[:, None] * standard)
    own = [values[name] + effect for name, effect in zip(NAMES, effects)]
    numpyro.sample("z", transition(z[:-1], *own), obs=z[1:])


def against_every_effect(n_children: int, draws: int) -> pd.DataFrame:
    """Differences in means, in posterior SDs, and ratios of SDs. For effects, the worst child's."""
    z = simulate(n_children, seed=0)[1]
    posterior = ours(z, draws, seed=0)
    kernel = NUTS(every_effect, target_accept_prob=0.95, init_strategy=init_to_median)
    mcmc = MCMC(kernel, num_warmup=1000, num_samples=10 * draws, progress_bar=False)
    mcmc.run(jax.random.key(0), z)
    full = jax.device_get(mcmc.get_samples())
    values = np.stack([full[label] for label in PRIORS], axis=-1)
    summary, sd = posterior.summary().loc[list(PRIORS)], values.std(axis=0)
    table = pd.DataFrame(
        {
            "difference": (summary["mean"] - values.mean(axis=0)) / sd,
            "sd_ratio": summary["sd"] / sd,
            "monte_carlo_error": np.hypot(summary["mcse"], mixing(values[None])["mcse"]) / sd,
        }
    )
    for name, effect in zip(NAMES, full["effects"].swapaxes(0, 1)):
        difference = (posterior.random_effects[name] - effect.mean(axis=0)) / effect.std(axis=0)
        ratio = posterior.random_effects_sd[name] / effect.std(axis=0)
        worst = [max(difference, key=abs), max(ratio, key=lambda r: abs(r - 1)), np.nan]
        table.loc[f"a child's {name}"] = worst
    print(f"Problems: {' '.join(posterior.problems) or 'none'}")
    return table


def one_rank(n_children: int, draws: int, seed: int) -> tuple[pd.Series, int, bool]:
    """The truth's rank among the draws, the divergences, and whether sampling failed."""
    truth, z = simulate(n_children, seed)
    with warnings.catch_warnings(action="ignore", category=SamplingWarning):
        posterior = ours(z, draws, seed)
    thinned = posterior.draws.iloc[np.arange(RANKED) * 2 * draws // RANKED]
    return (thinned[truth.index] < truth).sum(), posterior.divergences, bool(posterior.failure)


def calibration(n_children: int, replicates: int, draws: int, workers: int) -> pd.DataFrame:
    """The count of ranks in each bin, and a chi-squared test of their uniformity."""
    results = in_processes(partial(one_rank, n_children, draws), range(1, replicates + 1), workers)
    ranks, divergences, failures = zip(*results)
    bins = pd.DataFrame(ranks) * BINS // (RANKED + 1)
    counts = pd.DataFrame({k: (bins == k).sum() for k in range(BINS)})
    print(f"{replicates} replicates: {sum(failures)} failed; {sum(divergences)} divergences")
    return counts.assign(p=chisquare(counts, axis=1).pvalue)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--children", type=int, default=20)
    parser.add_argument("--draws", type=int, default=2000, help="in each chain, for check 1")
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--replicate-draws", type=int, default=200, help="in each chain")
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    numpyro.enable_x64()
    print(against_every_effect(options.children, options.draws).round(3).to_string())
    sizes = (options.children, options.replicates, options.replicate_draws)
    print(calibration(*sizes, options.workers).round(3).to_string())


if __name__ == "__main__":
    main()

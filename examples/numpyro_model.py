"""The marginal likelihood inside your own NumPyro model, on simulated data.

Two cohorts share one half-life, which is sampled in days, and each has its own level, spread and
noise. Every child's effects are integrated out, so the sampler sees seven parameters.
"""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, init_to_median

import jaxgrowth as jg

MODEL = jg.OU(first_visit="condition", measurement_error=False)
HALF_LIFE = 45.0
LEVELS = {"rural": -1.0, "urban": 0.2}


def rate(half_life: float) -> float:
    """Per year, from a half-life in days."""
    return np.log(2) * 365.25 / half_life


def simulated(level: float, seed: int) -> jg.Cohort:
    truth = {"alpha": rate(HALF_LIFE), "beta": level, "log_sigma": 0.7, "sd(beta)": 0.8}
    return jg.simulate(MODEL, jg.Design(60, np.arange(13), "months"), truth, seed=seed)


def main() -> None:
    numpyro.enable_x64()
    likelihoods = {
        site: jg.marginal_likelihood(MODEL, simulated(level, seed))
        for seed, (site, level) in enumerate(LEVELS.items())
    }

    def model() -> None:
        half_life = numpyro.sample("half_life", dist.LogNormal(np.log(30), 1))
        for site, loglik in likelihoods.items():
            params = {
                "alpha": rate(half_life),
                "beta": numpyro.sample(f"{site} level", dist.Normal(0, 2)),
                "sd(beta)": numpyro.sample(f"{site} spread", dist.HalfNormal(1)),
                "log_sigma": numpyro.sample(f"{site} log_sigma", dist.Normal(1, 1)),
            }
            numpyro.factor(site, loglik(params))

    kernel = NUTS(model, init_strategy=init_to_median)
    mcmc = MCMC(kernel, num_warmup=300, num_samples=500, progress_bar=False)
    mcmc.run(jax.random.key(0))
    mcmc.print_summary()
    print(f"The true half-life is {HALF_LIFE:g} days.")


if __name__ == "__main__":
    main()

"""Your own SDE: an OU process whose rate of reversion is log-normal, and so never negative.

usage: python examples/log_normal_rate.py
"""

from collections.abc import Mapping

import jax.numpy as jnp
from jax import Array

import jaxgrowth as jg


class LogNormalOU(jg.SDE):
    """`dX = exp(log_alpha) (beta - X) dt + sigma dW`."""

    def declare(self) -> list[jg.Parameter]:
        return [
            jg.Parameter("log_alpha", "rate", link="log"),
            jg.Parameter("beta", "linear"),
            jg.Parameter("log_sigma", "noise", link="log"),
        ]

    def slice(self, p: Mapping[str, Array], t0: Array, t1: Array) -> jg.Slice:
        alpha = jnp.exp(p["log_alpha"])
        closed = -jnp.expm1(-alpha * (t1 - t0))  # the share of the gap to beta that is closed
        variance = closed * (2 - closed) / (2 * alpha)
        return jg.Slice(1 - closed, variance, columns=[closed], response=closed / alpha)

    def typical(self, rough: jg.Rough) -> dict[str, jg.Typical]:
        return {"beta": jg.Typical(rough.path[0], rough.level_sd)}

    def equation(self) -> str:
        return "dX = exp(log_alpha) (beta - X) dt + sigma dW"


if __name__ == "__main__":
    model = LogNormalOU(random=["log_alpha", "beta"], measurement_error=False)
    truth = {"log_alpha": 2.0, "beta": -1.0, "log_sigma": 1.0, "start": 0.0}
    truth |= {"sd(log_alpha)": 0.5, "sd(beta)": 0.8, "sd(start)": 1.0}
    truth |= {"cor(start,log_alpha)": 0.0, "cor(start,beta)": 0.4}
    cohort = jg.simulate(model, jg.Design(400, range(13), "months"), truth)
    fit = jg.fit(model, cohort)
    print(cohort, *cohort.notes, fit, sep="\n")
    print(jg.population_mean(fit, ages=[3, 6, 12])[["age", "mean", "observed"]])

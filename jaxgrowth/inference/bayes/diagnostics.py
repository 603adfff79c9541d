"""Whether draws can be trusted, in figures and in plain words.

R-hat and the effective sample sizes are the rank-normalised, split ones of Vehtari et al. (2021).
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jaxgrowth.errors import listing
from jaxgrowth.inference.bayes.sampler.nuts import MAX_DEPTH
from jaxgrowth.inference.bayes.sampler.target import TOLERANCE

MAX_DRAWS = 1_000_000
MAX_R_HAT = 1.01
LEAST_ESS = 200


@dataclass(frozen=True)
class Run:
    """How the draws were made."""

    method: str
    seed: int
    nodes: int
    quadrature_error: float
    """The SD, over draws that include the tails, of the log density's error."""
    warmup: int = 0
    target_accept: float = 0.0
    mismatch: float = 0.0
    """For "svi": the SD of the log of the true density over the approximate one."""


class Problem(NamedTuple):
    message: str
    fatal: bool
    """Whether the draws are wrong, and not merely imprecise."""


def _halves(values: np.ndarray) -> np.ndarray:
    half = values.shape[1] // 2
    return np.concatenate([values[:, :half], values[:, -half:]])


def _normal_scores(values: np.ndarray) -> np.ndarray:
    ranks = pd.DataFrame(values.reshape(-1, values.shape[-1])).rank().to_numpy()
    return ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(values.shape)


def _ess(values: np.ndarray) -> np.ndarray:
    from numpyro.diagnostics import effective_sample_size

    count = values.shape[0] * values.shape[1]
    # Antithetic draws can make the estimated autocorrelation time zero, or less.
    return count / np.maximum(count / effective_sample_size(values), 1 / np.log10(count))


def mixing(values: np.ndarray) -> dict[str, np.ndarray]:
    """`mcse`, `ess`, `ess_tail` and `r_hat`, from `[chain, draw, parameter]`."""
    from numpyro.diagnostics import gelman_rubin

    split = _halves(values)
    low, median, high = np.quantile(values, [0.05, 0.5, 0.95], axis=(0, 1))
    bulk, folded = _normal_scores(split), _normal_scores(np.abs(split - median))
    with np.errstate(all="ignore"):
        return {
            "mcse": values.std(axis=(0, 1), ddof=1) / np.sqrt(_ess(split)),
            "ess": _ess(bulk),
            "ess_tail": np.minimum(_ess(1.0 * (split <= low)), _ess(1.0 * (split <= high))),
            "r_hat": np.maximum(gelman_rubin(bulk), gelman_rubin(folded)),
        }


def problems(table: pd.DataFrame, statistics: Mapping, run: Run) -> Iterator[Problem]:
    """What is wrong, and what to do about it. `table` has the columns of `mixing`."""
    if not run.quadrature_error < 2 * TOLERANCE:
        yield Problem(
            f"The likelihood is not integrated accurately: its logarithm is off by about "
            f"{run.quadrature_error:.2g}. Look for gross outliers, or try fewer random effects.",
            fatal=not run.quadrature_error < 10 * TOLERANCE,
        )
    if run.method == "svi":
        if not run.mismatch < 1:
            message = "The normal approximation fits this posterior poorly. Use the method 'nuts'."
            yield Problem(message, not run.mismatch < 3)
        return

    diverging = statistics["diverging"]
    if diverging.any():
        yield Problem(
            f"{int(diverging.sum()):,} of {diverging.size:,} transitions diverged, so part of the "
            f"posterior may have been missed. Raise target_accept from {run.target_accept:g}, "
            "tighten the priors or simplify the model.",
            fatal=diverging.mean() > 0.05,
        )
    r_hat = table["r_hat"].fillna(np.inf)
    if len(unmixed := r_hat.index[r_hat >= MAX_R_HAT]):
        yield Problem(
            f"The chains do not yet agree on {listing(unmixed)}: R-hat reaches {r_hat.max():.3f}, "
            f"and should be under {MAX_R_HAT}. Take more draws, or simplify the model.",
            fatal=r_hat.max() > 1.1 + 5 / diverging.shape[1],
        )
    ess = table[["ess", "ess_tail"]].fillna(0).min(axis=1)
    if len(few := ess.index[ess < LEAST_ESS]):
        yield Problem(
            f"There are as few as {ess.min():.0f} effective draws of {listing(few)}, and intervals "
            f"need {LEAST_ESS} or more. Take more draws.",
            fatal=False,
        )
    if (cut := np.mean(statistics["n_steps"] >= 2**MAX_DEPTH - 1)) > 0.01:
        yield Problem(
            f"{cut:.0%} of trajectories were cut short, so the chains moved slowly. The data "
            "barely identify some combination of the parameters.",
            fatal=False,
        )

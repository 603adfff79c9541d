"""JointSDE in plain NumPy and SciPy: a simulator, and the likelihood by brute force."""

from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import expm
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

NAMES = ["zlen", "zwfl", "zhc"]


def covariance(sds: list[float], *correlations: float) -> np.ndarray:
    """The correlations are those above the diagonal, row by row."""
    upper = np.zeros((len(sds),) * 2)
    upper[np.triu_indices(len(sds), 1)] = correlations
    return (upper + upper.T + np.eye(len(sds))) * np.outer(sds, sds)


class Truth(NamedTuple):
    """By default, roughly length and weight-for-length in infancy."""

    drift: np.ndarray = np.array([[-2.0, 0.8], [-0.3, -2.5]])
    shock: np.ndarray = covariance([1.0, 1.6], -0.3)
    level: np.ndarray = covariance([0.8, 0.6], 0.2)
    start: np.ndarray = covariance([0.6, 0.8], 0.1)
    error: np.ndarray = covariance([0.15, 0.2], -0.6)
    outlier: np.ndarray = covariance([0.9, 1.2], -0.4)
    share: float = 0.02
    age_offset: float | None = 0.2
    """None for a constant pace."""
    powers: tuple[float, ...] = (0.0, 0.0)
    mean: tuple[float, ...] = (-0.8, -0.3)

    def clock(self, t: np.ndarray) -> np.ndarray:
        offset = self.age_offset
        return t if offset is None else (offset + 0.5) * np.log1p(t / offset)

    def error_at(self, t: float) -> np.ndarray:
        scale = ((t + 0.08) / 0.58) ** np.array(self.powers)
        return self.error * np.outer(scale, scale)

    def move(self, gap: float) -> tuple[np.ndarray, np.ndarray]:
        """The decay and the noise's covariance over a gap on the clock, by Van Loan's method."""
        size = len(self.drift)
        both = expm(gap * np.block([[-self.drift, self.shock], [0 * self.drift, self.drift.T]]))
        return both[size:, size:].T, both[size:, size:].T @ both[:size, size:]

    def params(self) -> dict[str, float]:
        """As JointSDE labels them."""
        names, rates = NAMES[: len(self.drift)], -np.diag(self.drift)
        found = {f"mean({x})": value for x, value in zip(names, self.mean)}
        found |= {f"rate({x})": value for x, value in zip(names, rates)}
        for (i, a), (j, b) in product(enumerate(names), repeat=2):
            found |= {f"drift({a}<-{b})": self.drift[i, j]} if i != j else {}
        parts = {"level": self.level, "shock": self.shock, "start": self.start}
        parts |= {"measurement": self.error} | ({"outlier": self.outlier} if self.share else {})
        for kind, matrix in parts.items():
            sds = np.sqrt(np.diag(matrix))
            r, shown = matrix / np.outer(sds, sds), sds / np.sqrt(2 * rates) ** (kind == "shock")
            sd = {"level": "sd(level({}))", "shock": "deviation_sd({})"}.get(kind, kind + "_sd({})")
            found |= dict(zip(map(sd.format, names), shown))
            for i, j in zip(*np.triu_indices(len(names), 1)):
                a, b, value = names[i], names[j], r[i, j]
                if kind == "level":
                    found[f"cor(level({a}),level({b}))"] = value
                elif i == 0:
                    found[f"{kind}_cor({a},{b})"] = value
                else:
                    left = np.sqrt((1 - r[0, i] ** 2) * (1 - r[0, j] ** 2))
                    found[f"{kind}_cor({a},{b}|{names[0]})"] = (value - r[0, i] * r[0, j]) / left
        found |= {"outlier_share": self.share} if self.share else {}
        if self.age_offset is not None:
            found |= {f"measurement_power({x})": power for x, power in zip(names, self.powers)}
            found["age_offset"] = self.age_offset
        return {label: float(value) for label, value in found.items()}


def true_values(truth: Truth, days: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`[child, visit, outcome]` at whole `days` `[child, visit]`, by a step for each day."""
    count, zero = len(days), np.zeros(len(truth.drift))
    deviation = rng.multivariate_normal(zero, truth.start, count)
    values = np.zeros((*days.shape, len(zero)))
    clock = truth.clock(np.arange(days.max() + 2) / 365.25)
    for day in range(days.min(), days.max() + 1):
        who, visit = np.nonzero(days == day)
        values[who, visit] = deviation[who]
        decay, noise = truth.move(clock[day + 1] - clock[day])
        shocks = rng.standard_normal(deviation.shape) @ np.linalg.cholesky(noise).T
        deviation = deviation @ decay.T + shocks
    return values + truth.mean + rng.multivariate_normal(zero, truth.level, (count, 1))


def simulate(
    n_children: int, seed: int, truth: Truth, visits: int = 25, gap: int = 30, missing: float = 0.0
) -> pd.DataFrame:
    """From birth, with visits up to a sixth of a gap off. Each value is `missing` by chance."""
    rng, zero = np.random.default_rng(seed), np.zeros(len(truth.drift))
    off = rng.integers(-(gap // 6), gap // 6 + 1, (n_children, visits))
    days = gap * np.arange(visits) + off * (np.arange(visits) > 0)
    values = true_values(truth, days, rng)
    scale = ((days[..., None] / 365.25 + 0.08) / 0.58) ** np.array(truth.powers)
    values += scale * rng.multivariate_normal(zero, truth.error, days.shape)
    is_outlier = rng.random((*days.shape, 1)) < truth.share
    values += is_outlier * rng.multivariate_normal(zero, truth.outlier, days.shape)
    values[rng.random(values.shape) < missing] = np.nan
    frame = pd.DataFrame({"id": np.arange(n_children).repeat(visits), "agedays": days.ravel()})
    names = NAMES[: len(zero)]
    frame[names] = values.reshape(len(frame), -1)
    return frame.dropna(subset=names, how="all").reset_index(drop=True)


def true_covariance(truth: Truth, t: np.ndarray) -> np.ndarray:
    """Of the true values at ages in years, visit by visit, for children who enter at birth."""
    clock, blocks = truth.clock(t), {}
    for i, j in product(range(len(t)), repeat=2):
        decay, noise = truth.move(min(clock[i], clock[j]))
        later = expm(truth.drift * abs(clock[i] - clock[j])) @ (
            decay @ truth.start @ decay.T + noise
        )
        blocks[i, j] = truth.level + (later if clock[i] >= clock[j] else later.T)
    return np.block([[blocks[i, j] for j in range(len(t))] for i in range(len(t))])


def cases(truth: Truth, t: np.ndarray, y: np.ndarray) -> list[tuple[tuple, float, np.ndarray]]:
    """For each set of outliers: it, its log density with `y`, and the covariance of every value."""
    size, seen, found = y.shape[1], ~np.isnan(y.ravel()), []
    true, miss = true_covariance(truth, t), (y - truth.mean).ravel()[seen]
    for odd in product([0, 1] if truth.share else [0], repeat=len(t)):
        whole = true.copy()
        for k, age in enumerate(t):
            own = slice(k * size, (k + 1) * size)
            whole[own, own] += truth.error_at(age) + odd[k] * truth.outlier
        prior = np.log(np.where(odd, truth.share, 1 - truth.share)).sum()
        found.append(
            (odd, prior + multivariate_normal.logpdf(miss, cov=whole[seen][:, seen]), whole)
        )
    return found


def loglik(truth: Truth, frame: pd.DataFrame) -> float:
    """A dense normal density for each child, summed over every set of outliers."""
    total = 0.0
    for _, child in frame.groupby("id"):
        given = child["agedays"].to_numpy() / 365.25, child[NAMES[: len(truth.drift)]].to_numpy()
        total += logsumexp([density for _, density, _ in cases(truth, *given)])
    return float(total)

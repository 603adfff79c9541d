"""Slow, plain answers in NumPy that share no code or method with the engine.

A child's visits form one dense Gaussian, the drift is integrated numerically, and the nonlinear
effects are summed over a fine even grid.
"""

import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logsumexp

import jaxgrowth as jg

NODES, WEIGHTS = np.polynomial.legendre.leggauss(30)


def reference(name):
    return json.loads((Path(__file__).parent / "reference" / name).read_text())


def as_cohort(frame, **changes):
    options = {"id": "id", "age": "agedays", "age_unit": "days", "outcome": "zwfl"}
    return jg.read_cohort(frame, **options | changes)


def covariance_of(params, names):
    def correlation(a, b):
        return 1.0 if a == b else params.get(f"cor({a},{b})", params.get(f"cor({b},{a})", 0.0))

    sd = np.array([params[f"sd({name})"] for name in names])
    return np.outer(sd, sd) * np.array([[correlation(a, b) for b in names] for a in names])


def dense_child(t, y, mean, params, *, entry=None, held=None, step=0.4):
    """The log-likelihood of one child, and its effects' posterior means and SDs.

    `mean` holds the child's parameters before its effects, named as in an OU or a PolynomialSDE.
    Without `entry`, the first visit is conditioned on. `held` is the input "x" at each visit.
    """
    random = [name for name in mean if f"sd({name})" in params]
    gridded = [name for name in random if name in ("a1", "alpha", "log_alpha", "log_sigma")]
    linear = [name for name in random if name not in gridded]
    k, full = len(gridded), covariance_of(params, gridded + linear)
    regression = np.linalg.solve(full[:k, :k], full[:k, k:]).T
    spread = full[k:, k:] - regression @ full[:k, k:]
    u = np.array(list(itertools.product(np.arange(-6.4, 6.41, step), repeat=k)))
    effects = u @ np.linalg.cholesky(full[:k, :k]).T
    p = {name: np.full(len(u), float(value)) for name, value in mean.items()}
    for name, effect in zip(gridded + linear, np.hstack([effects, effects @ regression.T]).T):
        p[name] = p[name] + effect

    if "log_alpha" in p:
        p["alpha"] = np.exp(p["log_alpha"])
    tau = mean.get("measurement_sd", 0.0)
    origin, first = (t[0], y[0]) if entry is None else (min(entry, t[0]), None)
    held = np.zeros(len(t)) if held is None else held
    held = held[:-1] if entry is None else np.append(held[0], held[:-1])
    t, y = (t[1:], y[1:]) if entry is None else (t, y)
    a = (-p["alpha"] if "alpha" in p else p["a1"])[:, None]
    edges = np.append(origin, t)
    half = np.diff(edges)[:, None] / 2
    s = edges[:-1, None] + half * (NODES + 1)  # [gap, node]
    reached = np.tril(np.ones((len(t), len(t))))[:, :, None]
    lag = np.maximum(t[:, None, None] - s, 0)
    kernel = np.exp(a[..., None, None] * lag) * reached * half * WEIGHTS  # [grid, visit, gap, node]
    decay = np.exp(a * (t - origin))
    columns = {f"a{j + 2}": (kernel * s**j).sum((2, 3)) for j in range(4)}
    columns |= {"beta": -a * columns["a2"], "start": decay}
    columns["input:x"] = (kernel * held[:, None]).sum((2, 3))
    expected = sum(p[name][:, None] * column for name, column in columns.items() if name in p)
    g = np.exp(p["log_sigma"])[:, None, None] * (1 + mean.get("g1", 0) * s)
    noise = np.einsum(
        "gijn,gkjn,gjn->gik", kernel, kernel, g**2 / np.maximum(half * WEIGHTS, 1e-300)
    )
    noise += tau**2 * np.eye(len(t))
    if entry is None:
        expected = expected + first * decay
        noise += tau**2 * decay[:, :, None] * decay[:, None]
    design = np.stack([columns[name] for name in linear] or [0 * decay], axis=2)[..., : len(linear)]
    total = noise + design @ spread @ design.mT
    solved = np.linalg.solve(total, (y - expected)[..., None])
    terms = (
        -((y - expected) * solved[..., 0]).sum(1) / 2 - np.linalg.slogdet(2 * np.pi * total)[1] / 2
    )
    terms += (np.log(step / np.sqrt(2 * np.pi)) - u**2 / 2).sum(1)

    weight, gain = np.exp(terms - logsumexp(terms)), spread @ design.mT
    centre = np.hstack([effects, effects @ regression.T + (gain @ solved)[..., 0]])
    left = np.diagonal(spread - gain @ np.linalg.solve(total, gain.mT), axis1=1, axis2=2)
    means = weight @ centre
    sds = np.sqrt(weight @ (centre**2 + np.hstack([0 * effects, left])) - means**2)
    return logsumexp(terms), dict(zip(gridded + linear, means)), dict(zip(gridded + linear, sds))


def dense_cohort(frame, params, entry_day, time_scale=365.25):
    """`dense_child` for each child of a frame with a covariate `group`."""
    names = [name for name in params if "(" not in name and not name.endswith(":group")]
    entry = None if entry_day is None else entry_day / time_scale
    results = []
    for _, child in frame.groupby("id"):
        group = child["group"].iloc[0]
        mean = {name: params[name] + group * params.get(f"{name}:group", 0) for name in names}
        t, y = child["agedays"].to_numpy() / time_scale, child["zwfl"].to_numpy()
        results.append(dense_child(t, y, mean, params, entry=entry, held=child["x"].to_numpy()))
    logliks, means, sds = zip(*results)
    return sum(logliks), pd.DataFrame(means), pd.DataFrame(sds)


def simulate_ou(
    seed,
    n=200,
    visits=12,
    *,
    gap=30.0,
    enrol=(0, 0),
    jitter=0.2,
    half_life=20.0,
    between=0.9,
    within=0.7,
    error=0.0,
    rate_cv=0.0,
    noise_sd=0.0,
    trend=0.0,
):
    """Children who start at birth, unrelated to their level, and are seen from `enrol` on."""
    rng = np.random.default_rng(seed)
    days = gap * (np.arange(visits) + rng.uniform(-jitter, jitter, (n, visits)))
    days[:, 0] = 0
    days += np.rint(rng.uniform(*enrol, (n, 1)))
    rate = np.log(2) / half_life * np.maximum(1 + rate_cv * rng.normal(size=n), 0.1)
    level, sd = 0.3 + between * rng.normal(size=n), within * np.exp(noise_sd * rng.normal(size=n))
    x, z = rng.normal(-0.3, 1.2, n), np.empty((n, visits))
    for j, decay in enumerate(np.exp(-rate * np.diff(days, prepend=0).T)):
        x = level + decay * (x - level) + sd * np.sqrt(1 - decay**2) * rng.normal(size=n)
        z[:, j] = x
    z += trend * days / 365.25 + error * rng.normal(size=z.shape)
    child = np.repeat(np.arange(n), visits)
    columns = {"id": child, "agedays": days.ravel(), "zwfl": z.ravel(), "group": child % 2}
    return pd.DataFrame(columns | {"x": (rng.random(z.size) < 0.3) * 1.0})


def over_outliers(y, mean, covariance, error, share, outlier_sd, log_weights=(0.0,)):
    """One child's exact posterior, summed over every set of outliers. NaN marks a row not seen.

    `mean` and `covariance` are of the true values, and may lead with a grid that has `log_weights`.
    It gives the log-likelihood, each visit's chance of being an outlier, and a mixture for the true
    values: its weights, means and covariances.
    """
    seen, size = ~np.isnan(y), len(y)
    mean, covariance = np.reshape(mean, (-1, 1, size)), np.reshape(covariance, (-1, 1, size, size))
    flags = np.array(list(itertools.product([0, 1], repeat=seen.sum())))
    errors = (error + 0 * y)[seen] + flags * outlier_sd**2
    total = covariance[..., seen, :][..., seen] + errors[:, :, None] * np.eye(seen.sum())
    miss, inverse = (y - mean)[..., seen, None], np.linalg.inv(total)
    terms = -((miss.mT @ inverse @ miss)[..., 0, 0] + np.linalg.slogdet(2 * np.pi * total)[1]) / 2
    terms += np.log(np.where(flags, share, 1 - share)).sum(1) + np.reshape(log_weights, (-1, 1))
    weights, gain = np.exp(terms - logsumexp(terms)), covariance[..., seen] @ inverse
    means, left = mean + (gain @ miss)[..., 0], covariance - gain @ covariance[..., seen, :]
    mixture = weights.ravel(), means.reshape(-1, size), left.reshape(-1, size, size)
    return logsumexp(terms), weights.sum(0) @ flags, *mixture

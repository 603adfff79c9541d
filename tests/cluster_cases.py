"""Simulated villages, and their visits as one dense Gaussian each."""

from functools import cache

import numpy as np
from scipy.linalg import block_diag

import jaxgrowth as jg
from tests.oracles import as_cohort, simulate_ou

LMM = jg.LMM("t + arm + x")


def in_villages(frame, count, sd=0.5, seed=0):
    """Children dealt into villages of unequal sizes, which alternate in their arm."""
    rng = np.random.default_rng(seed)
    ids, child = np.unique(frame["id"], return_inverse=True)
    rest = rng.choice(count, len(ids) - count, p=rng.dirichlet(np.full(count, 3.0)))
    village = np.append(np.arange(count), rest)[child]
    shifted = frame["zwfl"] + rng.normal(0, sd, count)[village]
    return frame.assign(village=village, arm=village % 2, zwfl=shifted)


@cache
def frame():
    return in_villages(simulate_ou(0, 80, 4, gap=120, between=0.6), 10)


def cohort():
    return as_cohort(frame(), cluster="village")


@cache
def lmm_fit(reml=False):
    return jg.fit(LMM, cohort(), reml=reml)


def design(rows):
    return np.column_stack([np.ones(len(rows)), rows["agedays"] / 365.25, rows["arm"], rows["x"]])


def covariance(rows, params):
    """Of `LMM`'s visits."""
    same_child, same_village = (
        np.equal.outer(*[rows[x].to_numpy()] * 2) for x in ("id", "village")
    )
    between = same_child * params["sd(Intercept)"] ** 2 + same_village * params["sd(cluster)"] ** 2
    return between + np.eye(len(rows)) * params["residual_sd"] ** 2


def dense_loglik(rows, params, reml=False):
    x, total = design(rows), covariance(rows, params)
    miss = rows["zwfl"].to_numpy() - x @ [params[k] for k in ("Intercept", "t", "arm", "x")]
    value = -(miss @ np.linalg.solve(total, miss) + np.linalg.slogdet(2 * np.pi * total)[1]) / 2
    information = x.T @ np.linalg.solve(total, x)
    return value - reml * np.linalg.slogdet(information / (2 * np.pi))[1] / 2


def bell_mccaffrey(x, y, total, units):
    """CR2 and each coefficient's degrees of freedom, from the residuals' own hat matrix."""
    order = np.argsort(units, kind="stable")
    x, y, total, units = x[order], y[order], total[np.ix_(order, order)], units[order]
    x, y = (np.linalg.solve(np.linalg.cholesky(total), a) for a in (x, y))
    weights, members = np.linalg.pinv(x), np.equal.outer(np.unique(units), units)
    rest, roots = np.eye(len(y)) - x @ weights, []
    for own in members:
        values, axes = np.linalg.eigh(rest[np.ix_(own, own)])
        roots.append(axes / np.sqrt(values) @ axes.T)
    forms = ((weights @ block_diag(*roots))[:, None] * members) @ rest  # [coefficient, unit, row]
    gram = forms @ forms.mT
    return (forms @ y) @ (forms @ y).T, np.trace(gram, 0, 1, 2) ** 2 / (gram**2).sum((1, 2))

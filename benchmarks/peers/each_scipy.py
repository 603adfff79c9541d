"""An OU process for one child at a time, as it would be written with NumPy and SciPy."""

import numpy as np
import pandas as pd
from scipy.optimize import minimize


def loss(params: np.ndarray, gaps: np.ndarray, z: np.ndarray) -> float:
    """Minus the log-likelihood of `alpha, beta, log_sigma`, given the first value."""
    alpha, beta, log_sigma = params
    mean = beta + np.exp(-alpha * gaps) * (z[:-1] - beta)
    variance = -np.exp(2 * log_sigma) * np.expm1(-2 * alpha * gaps) / (2 * alpha)
    return np.sum(np.log(2 * np.pi * variance) + (z[1:] - mean) ** 2 / variance) / 2


def fit_children(frame: pd.DataFrame) -> pd.DataFrame:
    """Standard errors come from BFGS's own inverse Hessian, which costs nothing more."""
    rows = {}
    for child, visits in frame.groupby("id"):
        gaps, z = np.diff(visits["agedays"].to_numpy()) / 365.25, visits["zwfl"].to_numpy()
        start = [10.0, z.mean(), np.log(20 * z.var()) / 2]
        with np.errstate(all="ignore"):
            found = minimize(loss, start, args=(gaps, z), method="BFGS")
            rows[child] = [*found.x, *np.sqrt(np.diag(found.hess_inv)), -found.fun]
    names = ["alpha", "beta", "log_sigma"]
    columns = [*names, *(f"se({name})" for name in names), "loglik"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns)

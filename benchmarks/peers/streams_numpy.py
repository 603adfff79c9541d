"""The paper's streams for the cubic SDE in NumPy, vectorised over children, paths and folds."""

import numpy as np
import pandas as pd

STARTS = np.repeat([10, 20, 35, 50, 70, 90], 13)  # in hundredths of model time
Z = np.tile(np.arange(-4, 2.25, 0.5), 6)


def streams(p: dict[str, np.ndarray], t0: np.ndarray, x0: np.ndarray, seed: int) -> pd.DataFrame:
    """`p` holds each child's own parameters, and (`t0`, `x0`) is its first visit."""
    rng, a, count = np.random.default_rng(seed), p["a1"], len(t0)
    # The polynomial that each child's path reverts to, from its highest power down.
    path = [-p["a5"] / a]
    for power, name in ((3, "a4"), (2, "a3"), (1, "a2")):
        path.append((power * path[-1] - p[name]) / a)
    gap, stationary = x0 - np.polyval(path, t0), np.exp(2 * p["log_sigma"]) / (-2 * a)
    points, decay = np.full((101, 11, len(Z)), np.nan), np.exp(a / 100)
    for k in range(STARTS[0], 100):
        points[k][:, k == STARTS] = Z[k == STARTS]
        z, t = points[k, 0, k >= STARTS], k / 100
        here, shrink = np.polyval(path, t), np.exp(a * (t - t0))
        mean, variance = here + gap * shrink, np.where(t0 < t, stationary * (1 - shrink**2), np.inf)
        folds = np.resize(rng.permutation(count), (-(-count // 10), 10)).T
        weight = (z[:, None, None] - mean[folds]) ** 2
        weight /= -variance[folds]
        weight -= np.log(variance)[folds]
        best = weight.argmax(2)
        top = np.take_along_axis(weight, best[..., None], 2)[..., 0].argmax(1)
        who = folds[np.arange(10), best].T
        who = np.vstack([who[top, np.arange(len(z))], who])
        shift = np.polyval(path, t + 0.01) - decay * here
        points[k + 1, :, : len(z)] = decay[who] * z + shift[who]
    start, fold, step = np.nonzero(np.isfinite(points.T))
    columns = {"start_age": STARTS[start] / 100, "start_z": Z[start], "fold": fold}
    return pd.DataFrame(columns | {"age": step / 100, "z": points[step, fold, start]})

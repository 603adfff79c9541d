"""Coverage of new children's 90% forecast intervals, from fits to small simulated cohorts.

The cohorts come from plain NumPy, not from `jaxgrowth.simulate`.

python -m benchmarks.validate_calibration [--replicates 100]
"""

import argparse

import numpy as np
import pandas as pd

import jaxgrowth as jg

DAYS, KNOWN, NEW = np.linspace(0, 720, 9), 3, 250
MODELS = {
    "Cubic SDE": jg.PolynomialSDE(3, covariates={"a2": "site"}),
    "LMM": jg.LMM("t + I(t**2) + I(t**3) + site", residual="car1"),
}


def children(rng: np.random.Generator, count: int) -> pd.DataFrame:
    """Faltering, three sites, a level (SD 0.8), an OU process (SD 0.6) and error (SD 0.2)."""
    days = np.round(DAYS + rng.uniform(0, 10, (count, len(DAYS))))
    left, x = 0.5 ** (np.diff(days, prepend=-np.inf) / 90), np.zeros(days.shape)
    for j in range(len(DAYS)):
        x[:, j] = rng.normal(left[:, j] * x[:, j - 1], 0.6 * np.sqrt(1 - left[:, j] ** 2))
    child = np.arange(count)[:, None]
    z = rng.normal(x, 0.2) + rng.normal(child % 3 / 3, 0.8) - np.tanh(days / 365)
    ids = child.repeat(len(DAYS))
    columns = {"id": ids, "days": days.ravel(), "z": z.ravel()}
    return pd.DataFrame(columns | {"site": np.array(list("abc"))[ids % 3]})


def read(frame: pd.DataFrame) -> jg.Cohort:
    return jg.read_cohort(frame, id="id", age="days", age_unit="days", outcome="z")


def coverage(model: jg.LMM | jg.PolynomialSDE, count: int, seed: int) -> dict[str, float]:
    """At the next visit and the last, from the first three. Empty if the fit failed."""
    rng, found = np.random.default_rng(seed), {}
    fit, new = jg.fit(model, read(children(rng, count))), children(rng, NEW)
    seen = new["z"].to_numpy().reshape(NEW, -1)[:, [KNOWN, -1]].ravel()
    history = read(new.groupby("id").head(KNOWN))
    for name in ("plug-in", "default") if fit.converged else ():
        table = jg.forecast(fit, history, DAYS[[KNOWN, -1]] + 5, plug_in=name == "plug-in")
        inside = ((table["lower"] < seen) & (seen < table["upper"])).to_numpy().reshape(NEW, 2)
        found |= dict(zip([f"{name}, 3 months", f"{name}, 18 months"], inside.mean(0)))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=100)
    replicates = parser.parse_args().replicates
    for name, model in MODELS.items():
        for count in (15, 30):
            table = 100 * pd.DataFrame([coverage(model, count, k) for k in range(replicates)])
            shown = "; ".join(f"{k} {x.mean():.1f} ± {x.sem():.1f}" for k, x in table.items())
            print(f"{name}, {count} children, {len(table.dropna())} fits: {shown}", flush=True)


if __name__ == "__main__":
    main()

import numpy as np
import pandas as pd
import pytest

import jaxgrowth as jg


@pytest.fixture(scope="session")
def mixed_ou():
    return jg.OU(random=["alpha", "beta"], first_visit="condition", measurement_error=False)


@pytest.fixture(scope="session")
def ou_truth():
    return {"alpha": 8.0, "beta": -0.5, "log_sigma": 0.7, "sd(alpha)": 1.5, "sd(beta)": 0.8}


@pytest.fixture(scope="session")
def ou_cohort():
    """Simulated at `ou_truth`, with two covariates that do nothing."""
    rng = np.random.default_rng(3)
    n, visits = 30, 12
    alpha, beta = rng.normal(8, 1.5, n), rng.normal(-0.5, 0.8, n)
    decay, z = np.exp(-alpha / 12), [rng.normal(size=n)]
    for _ in range(visits - 1):
        sd = np.exp(0.7) * np.sqrt((1 - decay**2) / (2 * alpha))
        z.append(rng.normal(beta + (z[-1] - beta) * decay, sd))
    age, child = (index.ravel() for index in np.indices((visits, n)))
    frame = pd.DataFrame({"id": child, "age": age, "z": np.ravel(z)})
    frame = frame.assign(site=np.where(child % 2, "A", "B"), year=2010 + child % 5)
    return jg.read_cohort(frame, id="id", age="age", age_unit="months", outcome="z")


@pytest.fixture(scope="session")
def ou_posterior(mixed_ou, ou_cohort):
    return jg.sample(mixed_ou, ou_cohort, draws=700, chains=2, progress=False)

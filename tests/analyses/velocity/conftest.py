import numpy as np
import pandas as pd
import pytest

import jaxgrowth as jg


@pytest.fixture(scope="session")
def cohort():
    return jg.datasets.length_for_age()


@pytest.fixture(scope="session")
def cohort_of():
    """A cohort from arrays `[child, visit]`, in which NaN is a missed visit."""

    def build(ages, values, unit="years", **columns):
        ages, values = np.broadcast_arrays(ages, values)
        ids = np.repeat(np.arange(len(values)), values.shape[1])
        frame = pd.DataFrame({"id": ids, "age": ages.ravel(), "z": values.ravel()})
        frame = frame.assign(**{name: np.asarray(c)[ids] for name, c in columns.items()})
        return jg.read_cohort(
            frame.dropna(subset="z"), id="id", age="age", age_unit=unit, outcome="z"
        )

    return build

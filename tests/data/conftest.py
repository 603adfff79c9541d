import numpy as np
import pandas as pd
import pytest

import jaxgrowth as jg


@pytest.fixture(scope="session")
def _simulated_visits():
    rng = np.random.default_rng(0)
    children, each = 12, 6
    size = children * each
    days = np.tile(np.arange(each) * 240, children) + rng.integers(0, 25, size)
    days[0] = 0
    born = pd.Timestamp("2019-01-05") + pd.to_timedelta(rng.integers(0, 400, children), "D")
    frame = pd.DataFrame(
        {
            "id": np.repeat(np.arange(1, children + 1), each),
            "site": np.repeat(["São Paulo", "Lima"] * 6, each),
            "sex": np.repeat(["male", "male", "female", "female"] * 3, each),
            "born": born.repeat(each),
            "seen": born.repeat(each) + pd.to_timedelta(days, "D"),
            "agedays": days,
            "z": (rng.normal(size=children).repeat(each) + rng.normal(0, 0.2, size)).round(2),
        }
    )
    who = {"sex": frame["sex"], "age": days, "age_unit": "days"}
    frame["weight"] = jg.who_measurement("zwei", frame["z"], **who).round(3)
    frame["length"] = jg.who_measurement("zlen", frame["z"], **who).round(1)
    return frame


@pytest.fixture
def visits(_simulated_visits):
    """Clean simulated visits, whose weights and lengths both have the score `z`."""
    return _simulated_visits.copy()


@pytest.fixture
def read():
    """Reads `visits`, or something made from them, with the usual options."""

    def cohort(source, **options):
        usual = {"id": "id", "age": "agedays", "age_unit": "days", "outcome": "z"}
        return jg.read_cohort(source, **usual | options)

    return cohort


@pytest.fixture
def assert_clean(_simulated_visits):
    """Asserts that a cohort has the children, ages and outcomes of the clean `visits`."""

    def check(cohort, tolerance=1e-12):
        assert cohort.ids.tolist() == list(range(1, 13))
        np.testing.assert_allclose(cohort.days, _simulated_visits["agedays"], atol=1e-9)
        np.testing.assert_allclose(cohort.values, _simulated_visits["z"], atol=tolerance, rtol=0)

    return check

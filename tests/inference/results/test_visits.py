import pandas as pd

import jaxgrowth as jg
from jaxgrowth.inference.results.visits import errors_in_words


def test_ids_are_listed_as_they_are_written():
    visit = pd.DataFrame({"house": [61607], "child": 11070, "age": 249, "z": -5.4})
    cohort = jg.read_cohort(visit, id=["house", "child"], age="age", age_unit="days", outcome="z")
    errors = visit.assign(expected=-3.2, probability=0.9)
    assert {"61607", "11070"} <= set(errors_in_words(errors, cohort).split())

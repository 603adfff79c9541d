import json
from pathlib import Path

import numpy as np
import pandas as pd

import jaxgrowth as jg
from jaxgrowth.datasets import TWO_SITE_MODEL, TWO_SITE_PARAMS, two_site


def test_the_true_values_are_the_reference_estimates():
    reference = json.loads((Path(__file__).parents[1] / "reference" / "sde.json").read_text())
    assert dict(TWO_SITE_PARAMS) == reference["simulated_460"]["exact"]["estimate"]


def test_it_has_the_papers_sites_and_any_size():
    cohort = two_site()
    assert set(cohort.visits) == {"id", "site", "agedays", "zwfl"}
    assert cohort.per_child("site")[0].value_counts().to_dict() == {"SA": 236, "TZ": 224}
    assert cohort.to_frame().equals(two_site(460, seed=0).to_frame())
    assert not cohort.to_frame().equals(two_site(seed=1).to_frame())
    assert two_site(3).n_children == 3


def test_a_fit_recovers_the_true_values_and_simulates_from_the_same_first_visits():
    cohort = two_site(2000)
    fit = jg.fit(TWO_SITE_MODEL, cohort)
    assert ((fit.params - pd.Series(dict(TWO_SITE_PARAMS))) / fit.se).abs().max() < 3.5
    same = jg.simulate(fit).values == cohort.values
    assert np.array_equal(np.flatnonzero(same), cohort.first)

"""Files of format 1 have no checksum, and formulas that were read by slightly other rules."""

import json
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxgrowth as jg
from jaxgrowth.models.formulas import Encoding, encode
from jaxgrowth.storage.migrations import migrate
from jaxgrowth.storage.records import _from_plain, rebuild

REFERENCE = Path(__file__).parents[1] / "reference"
FORMULAS = json.loads((REFERENCE / "formulas_format_1.json").read_text(), object_hook=_from_plain)


@pytest.mark.parametrize("case", FORMULAS["cases"], ids=lambda case: case["encoding"]["formula"])
def test_a_formula_gives_the_columns_that_it_gave(case):
    population = {
        "encodings": {"fixed": case["encoding"]},
        "model": {},
        "age_range": [0, 2],
        "age_unit": "years",
    }
    record = migrate({"version": 1, "population": population})
    known = rebuild(Encoding, record["population"]["encodings"]["fixed"])
    found = encode(known.formula, pd.DataFrame(FORMULAS["rows"]), known)[1]
    np.testing.assert_allclose(found, case["matrix"], atol=1e-9)


@pytest.mark.parametrize("name", ["sde", "lmm", "posterior"])
def test_it_is_saved_again_in_the_latest_format(name, tmp_path):
    old = jg.load(REFERENCE / "saved" / "1" / f"{name}.json")
    old.save(path := tmp_path / "again.json")
    assert json.loads(path.read_text())["version"] > 1
    assert str(new := jg.load(path)) == str(old) and new.spec.encodings == old.spec.encodings


@pytest.mark.parametrize(
    ("name", "places", "value"),
    [
        ("sde", "population.model.time_scale", 730.5),
        ("sde", "model.time_scale population.model.time_scale from_entry.model.time_scale", 30.0),
        ("lmm", "model.time_scale population.model.time_scale from_entry.model.time_scale", 30.0),
        ("posterior", "draws.model.time_scale", 730.5),
        ("sde", "population.age_unit", "months"),
        ("sde", "population.age_range.0", 9.0),
        ("sde", "from_entry.outcome", "zlen"),
        ("sde", "population.encodings.site.levels.site.0", "US"),
        ("sde", "population.vector.@array.0", 5.0),
        ("sde", "from_entry.vector.@array.0", 5.0),
        ("sde", "vector_covariance.@array.0.0", 0.01),
        ("sde", "score_outer.@array.1.1", 1.0),
        ("sde", "loglik", -2000.0),
        ("sde", "half_life", 90.0),
        ("sde", "sample.n_visits", 9999),
        ("sde", "failure", "it stopped"),
        ("lmm", "population.encodings.fixed.state.bs(t, df=4).knots.4", 0.5),
        ("lmm", "lower.site[T.TZ]", None),
        ("lmm", "upper.Intercept", 0.9),
        ("lmm", "p.Intercept", 0.5),
        ("posterior", "summary.alpha.upper", 12.0),
        ("posterior", "draws.vector.@array.1.5.0", 9.0),
        ("posterior", "converged", True),
    ],
)
def test_an_edit_is_found_from_the_rest_of_the_file(name, places, value, tmp_path):
    record = json.loads((REFERENCE / "saved" / "1" / f"{name}.json").read_text())
    for place in [places] if " df" in places else places.split():
        keys = place.split(".", 1 if "[" in place else -1)
        *parents, key = (int(key) if key.isdigit() else key for key in keys)
        reduce(getitem, parents, record)[key] = value
    (path := tmp_path / "edited.json").write_text(json.dumps(record))
    with pytest.raises(jg.DataError, match="was edited"):
        jg.load(path)

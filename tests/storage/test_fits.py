import json
import re
from dataclasses import dataclass, field, replace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxgrowth as jg
from jaxgrowth.models.specification import bind
from jaxgrowth.storage import records
from tests.oracles import as_cohort, simulate_ou

MODELS = {
    "ou": jg.OU(
        covariates={"beta": "site + poly(weight, 2)"},
        first_visit="condition",
        measurement_error=False,
    ),
    "lmm": jg.LMM("bs(t, df=4) + C(group) + scale(`birth weight`)"),
    "natural spline": jg.LMM("cr(t, df=4, constraints='center') + site"),
}


@pytest.fixture(scope="module")
def frame():
    frame = simulate_ou(20, n=90, visits=8)
    weight = 2500.0 + 7 * frame["id"]
    columns = {"site": np.array(["north", "south", "<east>"])[frame["id"] % 3], "weight": weight}
    return frame.assign(
        **columns, **{"birth weight": weight}, id=frame["id"].map("child-{}".format)
    )


@pytest.fixture
def saved(frame, tmp_path):
    jg.fit(MODELS["ou"], as_cohort(frame)).save(tmp_path / "fit.json")
    return tmp_path / "fit.json"


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_fit_comes_back_whole(name, frame, tmp_path):
    cohort, path = as_cohort(frame), tmp_path / "fit.json"
    fit = jg.fit(MODELS[name], cohort, reml=name == "lmm")
    fit.save(path)
    assert "child-" not in path.read_text()
    loaded = jg.load(path)
    assert str(loaded) == str(fit) and loaded.model == fit.model
    assert "<east>" not in loaded._repr_html_()
    pd.testing.assert_series_equal(loaded.sandwich_se, fit.sandwich_se)
    np.testing.assert_array_equal(loaded.from_entry.vector, fit.from_entry.vector)
    with pytest.raises(jg.JaxgrowthError, match="holds no child's data"):
        _ = loaded.random_effects
    pd.testing.assert_frame_equal(jg.load(path, cohort).fitted, fit.fitted)

    # Knots, centres and levels are those of the fit, not of whoever comes next.
    few = np.arange(90) == 4
    alone, among = bind(loaded.spec, cohort.select_children(few)), fit.data.take(few)
    np.testing.assert_allclose(alone.covariates, among.covariates)
    np.testing.assert_allclose(alone.visits.features, among.visits.features, atol=1e-12)
    loaded.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == path.read_text()


def test_another_cohort_is_refused(frame, saved):
    with pytest.raises(jg.DataError, match="not the cohort that was fitted"):
        jg.load(saved, as_cohort(frame.drop(5)))
    with pytest.raises(jg.DataError, match="never saw: west"):
        jg.load(saved, as_cohort(frame.replace({"site": {"north": "west"}})))


def test_a_formula_in_a_file_is_not_run(saved, tmp_path):
    marker = tmp_path / "ran"
    code = json.dumps(f"I(open('{marker}', 'w'))")[1:-1]
    text = saved.read_text().replace("poly(weight, 2)", code)
    saved.write_text(text.replace(json.loads(text)["checksum"], records._checksum(text)))
    with pytest.raises(jg.ModelError, match="no formula function 'open'"):
        jg.load(saved)
    assert not marker.exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:200], "cut short"),
        (lambda text: "[]", "not a file that jaxgrowth saved"),
        (lambda text: text.replace('"version": 2', '"version": 99'), "Upgrade"),
        (lambda text: text.replace('"floor"', '"flour"'), "damaged"),
        (lambda text: text.replace('"version": 2', '"version": 1'), "edited"),
        (lambda text: text.replace('"checksum"', '"note"'), "edited"),
        (lambda text: text.replace("365.25", "730.5"), "edited"),
        (lambda text: text.replace("north", "west"), "edited"),
        (lambda text: text.replace('"alpha": ', '"alpha": 1', 1), "edited"),
    ],
)
def test_a_damaged_file_is_a_clear_error(saved, change, message):
    saved.write_text(change(saved.read_text()))
    with pytest.raises(jg.DataError, match=message):
        jg.load(saved)


def test_a_file_may_be_laid_out_afresh(frame, tmp_path):
    model = jg.OU(covariates={"log_sigma": "site", "beta": "group"}, measurement_error=False)
    fit = jg.fit(model, as_cohort(frame))
    fit.save(path := tmp_path / "fit.json")
    text = json.dumps(json.loads(path.read_text()), indent="\t", sort_keys=True)
    text = re.sub(r"(?<=\d)\.0(?=,?\n)", "", text)
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert str(jg.load(path)) == str(fit)


def test_no_childs_covariate_is_in_the_file(frame, tmp_path):
    kg = np.random.default_rng(0).normal(3.2, 0.5, 90)
    kg[0] = np.median(kg[1:])
    frame = frame.assign(kg=kg[pd.factorize(frame["id"])[0]])
    jg.fit(jg.LMM("t + bs(kg, df=4)"), as_cohort(frame)).save(path := tmp_path / "fit.json")
    stored = []
    json.loads(path.read_text(), parse_float=lambda text: stored.append(float(text)))
    assert np.abs(np.subtract.outer(stored, kg)).min() > 1e-9


@pytest.mark.parametrize("name", ["ou", "natural spline"])
def test_a_level_of_one_child_is_saved_only_if_allowed(name, frame, tmp_path):
    frame = frame.assign(site=frame["site"].mask(frame["id"] == "child-7", "clinic"))
    fit, path = jg.fit(MODELS[name], as_cohort(frame)), tmp_path / "fit.json"
    with pytest.raises(jg.DataError, match=r"site = clinic \(1 child\).*allow_rare_levels"):
        fit.save(path)
    assert not path.exists()
    fit.save(path, allow_rare_levels=True)
    assert str(jg.load(path)) == str(fit)


@dataclass(frozen=True)
class Inner:
    limits: tuple = (0.0, np.inf)


@dataclass(frozen=True)
class Outer:
    by_code: dict = field(default_factory=dict)
    inner: Inner | None = None
    counts: np.ndarray | None = None
    added_later: str = "default"


def test_any_field_comes_back_and_a_new_one_takes_its_default(tmp_path):
    given = Outer({1: (2, (3.5, "a"))}, Inner((-np.inf, 2)), np.arange(3))
    content = records.fields_of(given, "added_later")
    records.write_record("fit", {}, content, path := tmp_path / "fit.json", ())
    with records.read_record(path) as (_, record):
        found = records.rebuild(Outer, record)
    assert replace(found, counts=None) == replace(given, counts=None)
    np.testing.assert_array_equal(found.counts, given.counts, strict=True)


def test_a_fit_is_never_saved_over_its_data(frame, tmp_path):
    frame.to_csv(path := tmp_path / "visits.csv", index=False)
    before = path.read_bytes()
    with pytest.raises(jg.JaxgrowthError, match="over the input"):
        jg.fit(MODELS["lmm"], as_cohort(path)).save(path)
    assert path.read_bytes() == before


def test_a_user_sde_is_shown_without_its_functions_and_computed_with_them(frame, tmp_path):
    model = jg.LinearSDE(
        lambda t, p: -p["k"],
        lambda t, p: p["push"],
        lambda t, p: jnp.exp(p["s"]),
        {"k": 10, "push": 0, "s": 1},
        measurement_error=False,
    )
    cohort, path = as_cohort(frame), tmp_path / "fit.json"
    fit = jg.fit(model, cohort)
    fit.save(path)
    assert str(jg.load(path)) == str(fit)
    with pytest.raises(jg.ModelError, match="model=your_model"):
        jg.load(path, cohort)
    assert jg.load(path, cohort, model=model).loglik == fit.loglik

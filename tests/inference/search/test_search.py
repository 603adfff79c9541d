import json
from dataclasses import replace

import numpy as np
import pytest

import jaxgrowth as jg
from jaxgrowth.engine.likelihood.padded import Padded
from jaxgrowth.inference.maximum_likelihood.fitting import fit_with_normal_errors
from jaxgrowth.inference.optimise.problem import make_marginal
from jaxgrowth.inference.search import driver
from jaxgrowth.inference.search.families import LMMs, SDEs
from jaxgrowth.inference.search.procedure import Procedure, Trial
from jaxgrowth.inference.search.rivals import best_rival
from jaxgrowth.models.specification import bind
from tests.oracles import as_cohort, simulate_ou

SMALL = {"max_degree": 0, "measurement_error": False, "residuals": "ar1", "max_noise_degree": 0}
ONE_LMM = SMALL | {"families": "lmm"}


@pytest.fixture(scope="module")
def frame():
    """An OU process with uneven gaps, whose level depends on the site and not on `group`."""
    frame = simulate_ou(2, n=150, visits=10, jitter=0.45)
    site = frame["id"] % 3
    frame = frame.assign(zwfl=frame["zwfl"] + site * (frame["agedays"] > 0))
    frame["the site"] = site.map(dict(enumerate("abc"))).where(frame["id"] != 0)
    frame.loc[15, "the site"] = None
    return frame


@pytest.fixture(scope="module")
def found(frame):
    return jg.search(as_cohort(frame), covariates=["the site", "group"], **SMALL)


def test_an_sde_is_found_with_its_covariate(found):
    assert isinstance(found.best.model, jg.PolynomialSDE)
    assert "the site" in found.best.model.covariates["a2"]
    assert found.best.model.child_columns() == ["the site"]
    assert found.best.bic == found.table["bic"].iloc[0] == found.table["bic"].min()
    assert found.best_of("lmm").model.visit_columns() == ["the site"]


def test_every_model_has_the_same_rows_and_can_be_repeated(found):
    assert jg.compare(found.fits).loc["sde", "delta_bic"] == 0
    assert found.best.n_visits == 1490 and len(found.audit) == 10
    assert "10 rows" in str(found) and "10 rows" in str(found.best)
    assert jg.fit(found.models[1], found.cohort).aic == pytest.approx(found.table.loc[1, "aic"])
    record = json.loads(json.dumps(found.to_dict(), allow_nan=False))
    assert len(record["models"]) == len(found.models) and record["best"]["family"] == "sde"


SITE = {"a2": "`the site`"}
PAIRS = {
    "degree": (jg.PolynomialSDE(0, covariates=SITE), jg.PolynomialSDE(2)),
    "correlation": (
        jg.PolynomialSDE(0, random=["a2", "log_sigma"], measurement_error=False),
        jg.PolynomialSDE(1, random=["a2", "log_sigma"], correlated=True),
    ),
    "tables": (jg.LMM("I(t**2) + t:group"), jg.LMM("t + I(t**2) + t:group + I(t**2):group")),
    "outliers": (jg.GrowthSDE("t", measurement_error="robust"), jg.GrowthSDE("I(t**2) + t")),
}


@pytest.mark.parametrize(
    ("pair", "cluster"), [*((pair, None) for pair in PAIRS), ("tables", "village")]
)
def test_a_fit_on_a_larger_models_kernel_is_the_fit_on_its_own(frame, pair, cluster):
    frame = frame.assign(group=frame["id"] % 5, village=frame["id"] // 6).dropna()
    (model, larger), cohort = PAIRS[pair], as_cohort(frame, cluster=cluster)
    own, padded = (fit_with_normal_errors(model, cohort, "cpu", x) for x in (None, larger))
    assert isinstance(make_marginal(padded.data, 0.0, "cpu").parts[0].packed.block, Padded)
    assert padded.loglik == pytest.approx(own.loglik, abs=1e-7)
    np.testing.assert_allclose(padded.table(), own.table(), rtol=1e-4, atol=1e-6)


def test_a_model_with_other_effects_lends_no_kernel(frame):
    cohort, models = as_cohort(frame), (jg.LMM("t"), jg.LMM("t", "1 + t"), jg.LMM("I(t**2)"))
    own, *others = (bind(model, cohort).spec.structure for model in models)
    assert [own.slots_among(other) for other in others] == [None, None]


def test_an_lmm_is_found_for_errors_that_run_over_visit_order(frame):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(150, 10))
    for k in range(1, 10):
        z[:, k] = 0.6 * z[:, k - 1] + 0.8 * z[:, k]
    z += rng.normal(size=(150, 1))
    result = jg.search(as_cohort(frame.assign(zwfl=z.ravel())), criterion="aic", **SMALL)
    assert isinstance(result.best.model, jg.LMM)
    assert result.table["aic"].is_monotonic_increasing


def test_failures_are_listed_and_never_win(frame, monkeypatch):
    def spoilt(model, cohort, *options):
        result = jg.fit(model, cohort)
        return replace(result, loglik=0.0, failure="stalled") if "group" in model.fixed else result

    monkeypatch.setattr(driver, "fit_with_normal_errors", spoilt)
    result = jg.search(as_cohort(frame), covariates=["group", "the site"], **ONE_LMM)
    failed = result.table[~result.table["converged"]]
    assert len(failed) == 2 and failed["bic"].isna().all()
    assert result.best.model.visit_columns() == ["the site"]
    assert "stalled" in str(result)


def test_a_search_in_which_nothing_fits_says_why(frame):
    result = jg.search(as_cohort(frame[frame["agedays"] == 0]), **SMALL)
    assert not result.table["converged"].any() and result.to_dict()["best"] is None
    assert "two visits" in str(result)
    with pytest.raises(jg.JaxgrowthError, match="two visits"):
        _ = result.best


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": "x"}, "changes within"),
        ({"covariates": "grup"}, "Did you mean 'group'"),
        ({"families": []}, "family"),
        ({"first_visit": "drop"}, "first_visit"),
        ({"criterion": "dic"}, "criterion"),
        ({"max_degree": -1}, "degree"),
        ({"trim": 10}, "p-value"),
    ],
)
def test_bad_options_are_refused(frame, options, message):
    with pytest.raises(jg.JaxgrowthError, match=message):
        jg.search(as_cohort(frame), **options)


def test_the_terms_of_an_lmm_are_traced_to_their_coefficients(frame):
    family = LMMs(1, ("ar1",), ("the site",), "model", 365.25, False)
    terms = frozenset([(1, "the site"), (0, "the site")])
    candidate = driver.Candidate("lmm", 1, "independent", terms=terms)
    fit = jg.fit(family.model(candidate), as_cohort(frame))
    assert family.coefficients(fit, (1, "the site")) == ["t:the site[T.b]", "t:the site[T.c]"]
    assert family.coefficients(fit, (0, "the site")) == ["the site[T.b]", "the site[T.c]"]


@pytest.mark.parametrize("seed", range(30))
def test_the_procedure_reaches_a_planted_model(seed):
    """Each missing feature costs 50, and each needless one 5."""
    rng, errors = np.random.default_rng(seed), ("constant", "linear")
    family = SDEs(3, errors, ("site", "sex"), "model", 365.25, False)
    degree = int(rng.integers(4))
    random = {
        *range(rng.integers(degree + 1) + 1),
        *(x for x in family.nonlinear if rng.random() < 0.5),
    }
    terms = {(p, c) for p in family.parts(degree) for c in family.covariates if rng.random() < 0.3}
    correlated = len(random) > 1 and rng.random() < 0.5
    truth = driver.Candidate(
        "sde", degree, errors[seed % 2], frozenset(random), frozenset(terms), correlated
    )

    def features(c):
        flags = [*["noise"] * (c.errors == errors[1]), *["cor"] * c.correlated]
        return {*flags, *c.terms, *c.random, *(f"power {k}" for k in range(c.degree + 1))}

    trials = {}
    procedure = Procedure(family, trials, "bic", 0.1)
    for step, candidates in procedure.run():
        for c in candidates:
            cost = 50 * len(features(truth) - features(c)) + 5 * len(features(c) - features(truth))
            p = {term: 0.001 if term in terms else rng.uniform(0.02, 1) for term in c.terms}
            trials[c] = Trial(step, family.model(c), "", {"bic": cost}, p)
    assert procedure.best == truth


def test_noise_that_falls_with_age_is_found_and_measurement_error_is_kept():
    frame = simulate_ou(3, n=200, visits=10, half_life=5, between=0)
    frame["zwfl"] = (frame["zwfl"] - 0.3) * (1 - frame["agedays"] / 400) + frame["id"] % 2
    best = jg.search(as_cohort(frame), families="sde", max_degree=0, max_noise_degree=1).best
    assert best.model.diffusion_degree == 1 and best.params["g1"] < 0
    assert best.model.measurement_error is True


def test_a_rival_lmm_has_the_errors_that_suit_the_data():
    frame = simulate_ou(4, n=300, visits=10, jitter=0.45, half_life=60, error=0.3)
    sde = jg.fit(jg.OU(), as_cohort(frame))
    rival = best_rival("lmm", sde)
    assert rival.model.residual == "car1"
    assert rival.params["measurement_sd"] == pytest.approx(0.3, abs=3 * rival.se["measurement_sd"])
